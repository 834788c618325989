"""Chooses a layer's tiles. Every tiling that fits the buffers is priced at once, by a rough copy of the cycle model."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tenloom.arith.linear import form_of
from tenloom.auto.choices import Choices
from tenloom.auto.structure import ceildiv, size_of
from tenloom.base import dtypes
from tenloom.ir.expr import Expr, Load, Var, constant_value
from tenloom.ir.visit import loads
from tenloom.te import IterVar, Tensor
from tenloom.vta.decode import Array
from tenloom.vta.environment import Environment
from tenloom.vta.packing import Packed, extents_of, op_of
from tenloom.vta.timing import PIPELINE_CYCLES
from tenloom.vta.work import Chain, refusal, unchained

_THREADS = (1, 2)
_MOST_TILINGS = 200_000


class Tiling(NamedTuple):
    """How many virtual threads take turns, and the blocks that a tile has along each outer axis of the sum."""

    threads: int
    sizes: dict[IterVar, int]


def _candidates(extents: Mapping[Var, int]) -> dict[Var, list[int]]:
    """Return the sizes that cut each axis evenly, thinned out if there are too many together."""
    found = {}
    for var, extent in extents.items():
        counts = range(1, math.isqrt(extent) + 2)
        found[var] = sorted({ceildiv(extent, parts) for n in counts for parts in (n, ceildiv(extent, n))})
    while math.prod(map(len, found.values())) > _MOST_TILINGS:
        longest = max(found, key=lambda var: len(found[var]))
        found[longest] = sorted({1, *found[longest][::-2]}) if len(found[longest]) > 2 else [1]
    return found


class _Window(NamedTuple):
    """What one tile needs of a tensor."""

    blocks: Array
    copies: Array


def _window(indices: Sequence[Expr], shape: Sequence[Expr], sizes: Mapping[Var, Array], padded: bool) -> _Window:
    # From the innermost dimension out, a copy has its row, then its rows, and is then repeated.
    blocks, copies, level = np.array(1), np.array(1), np.array(0)
    for index, extent in zip(reversed(indices[:-2]), reversed(shape[:-2]), strict=True):
        reach = sum(abs(c) * (sizes[atom] - 1) for atom, c in form_of(index).terms.items() if isinstance(atom, Var))
        span = np.minimum(1 + reach, constant_value(extent) or 1)
        blocks, copies = blocks * span, copies * np.where(level == 2, span, 1)
        ends = np.where(level == 0, padded or span < constant_value(extent), span > 1)
        level = np.minimum(2, level + ends)
    return _Window(blocks, copies)


class _Model:
    def __init__(
        self, packed: Packed, env: Environment, extents: Mapping[Var, int], sizes: Mapping[Var, Array]
    ) -> None:
        self._packed, self._env, self._extents, self._sizes = packed, env, extents, sizes
        self._spatial = [axis.var for axis in op_of(packed.total).axis[:-2]]

    def _loading(self, read: Load, sizes: Mapping[Var, Array]) -> tuple[Array, Array]:
        """Return the blocks that a tile needs of a buffer, and the cycles to load them."""
        buffer: Tensor = read.source
        value = op_of(buffer).body[0]
        blocks, copies = _window(read.indices, buffer.shape, sizes, value.op == "if_then_else")
        block = math.prod(extents_of(buffer)[-2:]) * dtypes.size_of(loads(value)[0].dtype)
        return blocks, copies * self._env.DRAM_LATENCY + blocks * (8 * block / self._env.BUS_WIDTH)

    def _ending(self, tile: Array) -> tuple[Array, Array]:
        """Return the accumulator blocks that a tile takes, and the compute unit's cycles apart from its products."""
        packed, blocks, cycles = self._packed, tile, tile + PIPELINE_CYCLES
        if packed.ending is None:
            return blocks, cycles
        op = op_of(packed.ending)
        chain = unchained(op.body[0])
        assert not isinstance(chain, str)
        sweeps = [1 + step.operand.reads for step in chain[1]]
        heads = [each.head for each in Chain(Load(packed.ending, ()), *chain).variants()]
        if self._planes > 1 or not any(isinstance(each, Load) and each.source is packed.total for each in heads):
            blocks, sweeps = 2 * tile, [1, 2, *sweeps]  # It works on a copy.
        cycles = cycles + self._planes * (sum(sweeps) * tile + len(sweeps) * PIPELINE_CYCLES)
        sizes = {axis.var: self._sizes[var] for axis, var in zip(op.axis, self._spatial, strict=False)}
        for read in (each for each in loads(op.body[0]) if each.source is not packed.total):
            more, loading = self._loading(read, sizes)
            blocks, cycles = blocks + more, cycles + loading
        return blocks, cycles

    @property
    def _planes(self) -> int:
        ending = self._packed.ending
        return extents_of(ending)[0] if ending is not None and ending.ndim > self._packed.total.ndim else 1

    def cycles(self, threads: Array) -> Array:
        """Return the estimate for each tiling, which is infinite if it does not fit."""
        env, total, sizes = self._env, self._packed.total, self._sizes
        counts = {var: -(-extent // sizes[var]) for var, extent in self._extents.items()}
        tiles, tile = (math.prod((each[var] for var in self._spatial), start=np.array(1)) for each in (counts, sizes))
        steps = math.prod(counts.values()) // tiles
        (inp, inp_cycles), (wgt, wgt_cycles) = (
            self._loading(read, sizes) for read in loads(*op_of(total).formula.values)
        )
        acc, ending = self._ending(tile)
        copies = _window([*self._spatial, *self._spatial[:1] * 2], total.shape, sizes, False).copies
        for var in [var for var in self._spatial if self._extents[var] > 1][-1:]:
            # A store cannot skip blocks, so a tail along its rows is stored a row at a time.
            copies = copies + (self._extents[var] % sizes[var] > 0) * tile / sizes[var] / counts[var]
        store = self._planes * (
            copies * env.DRAM_LATENCY + tile * env.BATCH * env.BLOCK_OUT * env.OUT_WIDTH / env.BUS_WIDTH
        )
        load = inp_cycles + wgt_cycles
        filled = math.prod(self._extents[var] for var in self._spatial) / (tiles * tile)
        compute = steps * PIPELINE_CYCLES + ending * filled + math.prod(self._extents.values()) / tiles
        alone = compute + steps * load + store
        # Threads hide each other's copies, but for the first and the last. A tile that is left over has no partner.
        shared = np.maximum(np.maximum(compute, steps * load), alone / threads)
        cycles = np.where(
            threads == 1, tiles * alone, tiles * shared + load + store + tiles % threads * (alone - shared)
        )
        fits = threads <= tiles
        for name, blocks in (("inp", inp), ("wgt", wgt), ("acc", acc)):
            fits = fits & (blocks * threads <= env._memories[name].depth)
        return np.where(fits, cycles, np.inf)


def choose_tiling(packed: Packed, env: Environment, choices: Choices) -> Tiling:
    """Decide on one size after another. Each default is that of the best tiling that agrees with those before it."""
    op = op_of(packed.total)
    axes = [*op.axis[:-2], *op.reduce_axis[:-1]]
    extents = {axis.var: size_of(axis) for axis in axes}
    # A tile's window is a box only along axes that move it evenly.
    atoms = [atom for read in loads(*op.formula.values) for at in read.indices for atom in form_of(at).terms]
    uneven = {var for atom in atoms if not isinstance(atom, Var) for var in atom.free}
    candidates = [list(_THREADS), *_candidates({v: 1 if v in uneven else n for v, n in extents.items()}).values()]
    threads, *grids = np.ix_(*candidates)
    cycles = _Model(packed, env, extents, dict(zip(extents, grids, strict=True))).cycles(threads)
    cycles = np.broadcast_to(cycles, tuple(map(len, candidates)))
    if np.isinf(cycles).all():
        raise refusal(packed.unpacked.name, "not even a tile of one block fits the accumulator buffer")
    chosen = []
    for name, sizes in zip(["threads", *(f"tile{at}" for at in range(len(axes)))], candidates, strict=True):
        best = cycles.reshape(len(sizes), -1).min(axis=1)
        legal = [size for size, each in zip(sizes, best, strict=True) if each < np.inf]
        chosen.append(choices.pick(name, sizes[int(best.argmin())], legal))
        cycles = cycles[sizes.index(chosen[-1])]
    return Tiling(chosen[0], dict(zip(axes, chosen[1:], strict=True)))
