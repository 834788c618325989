"""What each instruction does to the data. A whole instruction is a few NumPy calls."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tenloom.ir import semantics
from tenloom.vta import isa
from tenloom.vta.decode import Array
from tenloom.vta.environment import Environment

# What the buffers hold when a program starts, so that reading a block that was never written shows.
_JUNK = 0x5B
_STEPS_AT_ONCE = 4096


class State:
    """The on-chip buffers, and the tensors as rows of elements."""

    def __init__(self, env: Environment, tensors: Mapping[str, Array]) -> None:
        self.env, self.tensors = env, tensors
        self.buffers = {
            name: np.full((memory.depth, memory.block), _JUNK, memory.dtype) for name, memory in env._memories.items()
        }
        self.acc = self.buffers["acc"]

    def rows(self, copy: isa.Load | isa.Store, block: int) -> Array:
        """View the blocks of a tensor that a copy names."""
        tensor = self.tensors[copy.tensor]
        size = tensor.itemsize
        strides = copy.stride * block * size, block * size, size
        return np.ndarray((copy.rows, copy.width, block), tensor.dtype, tensor, copy.dram * block * size, strides)


Action = Callable[[State], None]


def _load(load: isa.Load, state: State) -> None:
    buffer, (rows, columns), (above, _, left, _) = state.buffers[load.buffer], load.shape, load.pad
    block = buffer.shape[1]
    target = buffer[load.sram : load.sram + rows * columns].reshape(rows, columns, block)
    if any(load.pad):
        target[...] = 0
    if load.rows * load.width:
        target[above : above + load.rows, left : left + load.width] = state.rows(load, block)


def _store(store: isa.Store, state: State) -> None:
    if count := store.rows * store.width:
        target = state.rows(store, state.acc.shape[1])
        target[...] = state.acc[store.sram : store.sram + count].reshape(target.shape)


def _reset(dst: Array, state: State) -> None:
    state.acc[dst] = 0


def _operands(state: State, inp: Array, wgt: Array) -> tuple[Array, Array]:
    env = state.env
    inputs = state.buffers["inp"][inp].reshape(*inp.shape, env.BATCH, env.BLOCK_IN)
    return inputs, state.buffers["wgt"][wgt].reshape(*wgt.shape, env.BLOCK_OUT, env.BLOCK_IN)


def _multiply(left: Array, right: Array, env: Environment) -> Array:
    """Multiply integer matrices exactly, in the narrowest floats that hold every partial sum."""
    bits = env.INP_WIDTH + env.WGT_WIDTH - 2 + left.shape[-1].bit_length()
    kind: Any = np.float32 if bits <= 24 else np.float64 if bits <= 53 else np.int64
    product: Array = left.astype(kind, order="C") @ right.astype(kind, order="C")
    return product.astype(np.int64).astype(env.acc_dtype)


def _one_product(dst: Array, inp: Array, wgt: Array, row: Array, column: Array, state: State) -> None:
    """Add to each `dst` the product of one `row` of `inp` and one `column` of `wgt`, which are lists of blocks."""
    env = state.env
    inputs, weights = (each.transpose(0, 2, 1, 3) for each in _operands(state, inp, wgt))
    left, right = inputs.reshape(len(inp) * env.BATCH, -1), weights.reshape(len(wgt) * env.BLOCK_OUT, -1)
    product = _multiply(left, right.T, env).reshape(len(inp), env.BATCH, len(wgt), env.BLOCK_OUT)
    state.acc[dst] += product[row, :, column].reshape(len(dst), -1)


def _many_products(steps: Array, state: State) -> None:
    for start in range(0, len(steps), _STEPS_AT_ONCE):
        dst, inp, wgt = steps[start : start + _STEPS_AT_ONCE].T
        inputs, weights = _operands(state, inp, wgt)
        np.add.at(state.acc, dst, _multiply(inputs, weights.transpose(0, 2, 1), state.env).reshape(len(dst), -1))


def _distinct_rows(table: Array) -> tuple[Array, Array]:
    numbers: dict[bytes, int] = {}
    which = np.array([numbers.setdefault(row.tobytes(), len(numbers)) for row in table])
    return table[np.unique(which, return_index=True)[1]], which


def _gemm(steps: Array) -> Action:
    """Sums wrap, so their order does not matter. Those of a tile are then one product of two large matrices."""
    dst, counts = np.unique(steps[:, 0], return_counts=True)
    if counts.min() == counts.max():
        terms = steps[np.argsort(steps[:, 0], kind="stable")].reshape(len(dst), -1, 3)
        (inp, row), (wgt, column) = _distinct_rows(terms[..., 1]), _distinct_rows(terms[..., 2])
        if len(inp) * len(wgt) <= 4 * len(dst):
            return functools.partial(_one_product, dst, inp, wgt, row, column)
    return functools.partial(_many_products, steps)


def _independent_runs(dst: Array, src: Array) -> list[slice]:
    """Cut steps into runs in which none uses a block that an earlier one wrote."""
    if len(np.unique(dst)) == len(dst) and ((src == dst) | ~np.isin(src, dst)).all():
        return [slice(None)]
    runs, start, written = [], 0, set[int]()
    for at, (target, source) in enumerate(zip(dst.tolist(), src.tolist(), strict=True)):
        if target in written or source in written:
            runs.append(slice(start, at))
            start, written = at, set()
        written.add(target)
    return [*runs, slice(start, None)]


def _alu(alu: isa.Alu, steps: Array) -> Action:
    operator, dst = semantics.OPERATORS[alu.op], steps[:, 0]
    src = steps[:, 1] if alu.imm is None else dst
    runs = [(dst[run], src[run]) for run in _independent_runs(dst, src)]

    def act(state: State) -> None:
        acc = state.acc
        for targets, sources in runs:
            acc[targets] = operator(acc[targets], acc[sources] if alu.imm is None else alu.imm)

    return act


def action_of(operation: isa.Operation, steps: Array | None) -> Action | None:
    """Prepare an operation, if it changes any data."""
    if isinstance(operation, isa.Load):
        return None if operation.buffer == "uop" else functools.partial(_load, operation)
    if isinstance(operation, isa.Store):
        return functools.partial(_store, operation)
    if steps is None:
        return None
    if isinstance(operation, isa.Alu):
        return _alu(operation, steps)
    assert isinstance(operation, isa.Gemm)
    return functools.partial(_reset, steps[:, 0]) if operation.reset else _gemm(steps)
