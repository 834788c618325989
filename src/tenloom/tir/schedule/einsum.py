"""Padding a sum of products, so that tiles of any size divide its axes."""

from collections.abc import Sequence
from dataclasses import replace

from tenloom.ir import ops
from tenloom.ir.expr import TRUE, ZERO, Expr, Load, Var
from tenloom.ir.stmt import NOTHING, Block, BlockAxis, Buffer, For, Stmt, Store, sequence
from tenloom.ir.visit import loads, replace_buffers
from tenloom.tir.schedule import dataflow
from tenloom.tir.schedule.dependence import accumulation
from tenloom.tir.schedule.rewriting import from_zero, nest
from tenloom.tir.schedule.tree import BlockName, Refusal, Site, Tree, allocating

_REMEDY = "Write the block as `C[i, j] = C[i, j] + A[i, k] * B[k, j]`, with one plain loop for each axis."


def _factors(term: Expr) -> list[Load] | None:
    """Return the loads that a term is the product of, if it is zero wherever they all are."""
    if term.op not in ("mul", "cast"):
        return [term] if isinstance(term, Load) else None
    parts = [_factors(arg) for arg in term.args]
    return None if None in parts else [load for part in parts for load in part or ()]


def _require_einsum(block: Site, multiples: Sequence[int]) -> list[Load]:
    old: Block = block.stmt
    if len(multiples) != len(old.axes) or min(multiples, default=1) < 1:
        raise Refusal(
            f"The padding is {list(multiples)}.", f"Give {len(old.axes)} positive multiples, one for each axis."
        )
    dataflow.require_function(block)
    dataflow.require_accumulating(block)
    loops = [loop.stmt for loop in block.loops]
    plain = len(loops) == len(old.axes) and old.predicate is TRUE and block.loops[0].units == [block]
    for loop, axis in zip(loops, old.axes, strict=False):
        plain = (
            plain
            and axis.value is loop.var
            and loop.min is axis.domain.min is ZERO
            and loop.extent is axis.domain.extent
        )
    if not plain:
        raise Refusal(f"The loops of {block} are not just its axes.", "Take this step before reshaping them.")
    found = accumulation(old.body)
    factors = _factors(found[1][0]) if found and found[0] == "add" and len(found[1]) == 1 else None
    if factors is None or not isinstance(old.init, Store) or old.init.value.reads:
        raise Refusal(f"The {block} is not a sum of products.", _REMEDY)
    assert isinstance(old.body, Store)
    accesses = loads(old.body.value)
    extents = {axis.var: axis.domain.extent for axis in old.axes}
    for load in accesses:
        pairs = zip(load.indices, load.source.shape, strict=False)
        whole = all(isinstance(at, Var) and extents.get(at) is size for at, size in pairs)
        if not whole or sum(other.source is load.source for other in accesses) > 1:
            raise Refusal(f"`{load}` is not the one use of all of {load.source.name}, by plain axes.", _REMEDY)
    for axis in old.axes:
        # Every factor is then zero in a padded step, so none meets an infinity of another.
        if axis.reduces and not all(axis.var in load.free for load in factors):
            raise Refusal(f"Not every factor uses the reducing axis {axis.var}.", _REMEDY)
    return accesses


def _copy(buffer: Buffer, padded: Buffer, *, inwards: bool) -> Stmt:
    loops = [For(Var(f"i{n}"), ZERO, size, NOTHING) for n, size in enumerate((padded if inwards else buffer).shape)]
    axes = tuple(BlockAxis(Var(f"v{n}"), from_zero(loop.extent), loop.var) for n, loop in enumerate(loops))
    cell = tuple(axis.var for axis in axes)
    real = ops.all_of(at < old for at, old, new in zip(cell, buffer.shape, padded.shape, strict=True) if old is not new)
    value = ops.conditional("if_then_else", real, Load(buffer, cell), ops.const(0, buffer.dtype))
    store = Store(padded, cell, value) if inwards else Store(buffer, cell, Load(padded, cell))
    return nest(loops, Block(BlockName(padded.name), axes, store))


def pad_einsum(block: Site, multiples: Sequence[int]) -> Tree:
    """Round each axis up to a multiple, reading from copies that are padded with zeros and writing to one."""
    accesses, analyzer = _require_einsum(block, multiples), block.scope.place.analyzer
    extents: dict[Expr, Expr] = {}
    for axis, multiple in zip(block.stmt.axes, multiples, strict=True):
        old = axis.domain.extent
        extents[axis.var] = old if analyzer.holds((old % multiple).equal(0)) else ops.ceildiv(old, multiple) * multiple
    changed: Stmt = replace(
        block.stmt, axes=tuple(replace(axis, domain=from_zero(extents[axis.var])) for axis in block.stmt.axes)
    )
    before, after, copies = list[Stmt](), list[Stmt](), list[Buffer]()
    for load in sorted(accesses, key=lambda load: load.source in block.written):
        buffer, shape = load.source, tuple(extents[at] for at in load.indices)
        if any(old is not new for old, new in zip(buffer.shape, shape, strict=True)):
            copies.append(Buffer(f"{buffer.name}_pad", shape, buffer.dtype, buffer.scope))
            is_input = buffer not in block.written
            (before if is_input else after).append(_copy(buffer, copies[-1], inwards=is_input))
            changed = replace_buffers(changed, {buffer: copies[-1]})
    loops = [replace(loop.stmt, extent=extent) for loop, extent in zip(block.loops, extents.values(), strict=True)]
    body = sequence([*before, nest(loops, changed), *after])
    return block.tree.edited([(block.loops[0], lambda old: body)] + [allocating(block.scope, each) for each in copies])
