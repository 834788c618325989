"""Rewrites a layer in blocks: the CPU packs its operands, the accelerator computes, and the CPU unpacks.

A packed tensor has its original's dimensions, with one block for every so many rows and channels, and then
the two of a block. Channels that do not fill a block are zeros. What is laid out like that already is not copied.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tenloom import te
from tenloom.arith.analyzer import Analyzer
from tenloom.arith.linear import form_of
from tenloom.auto.structure import ceildiv
from tenloom.ir import ops
from tenloom.ir.expr import TRUE, ZERO, Expr, Load, Var, constant_value
from tenloom.ir.visit import rewrite, substitute
from tenloom.te import Tensor
from tenloom.te.tensor import ComputeOp
from tenloom.vta.environment import Environment
from tenloom.vta.layers import Layer, ending_operands
from tenloom.vta.work import unpadded

# For each of a block's two dimensions: the dimension of a tensor that fills it, if any does, and its size.
_Lanes = Sequence[tuple[int | None, int]]


@dataclass
class Packed:
    """A layer's stages. `unpacked` stands for its result."""

    data: Tensor
    weights: Tensor
    total: Tensor
    operands: list[Tensor] = field(default_factory=list)  # Of the ALU.
    ending: Tensor | None = None
    stored: Any = None
    unpacked: Any = None
    views: list[Tensor] = field(default_factory=list)  # Packed tensors that are their originals under another shape.


def op_of(tensor: Tensor) -> ComputeOp:
    """Return the operation of one of a layer's stages."""
    assert isinstance(tensor.op, ComputeOp)
    return tensor.op


def extents_of(tensor: Tensor) -> list[int]:
    """Return a shape that is known to be constant."""
    return [constant_value(extent) or 0 for extent in tensor.shape]


def _blocked(shape: Sequence[int], lanes: _Lanes) -> list[int]:
    sizes = dict(lanes)
    return [*(ceildiv(extent, sizes.get(at, 1)) for at, extent in enumerate(shape)), *(size for _, size in lanes)]


def _joined(position: Sequence[Expr], lanes: _Lanes) -> list[Expr]:
    """Return the original's indices for a position in a packed tensor."""
    indices = list(position[:-2])
    for (dimension, size), lane in zip(lanes, position[-2:], strict=True):
        if dimension is not None:
            indices[dimension] = indices[dimension] * size + lane
    return indices


def _parted(indices: Sequence[Expr], lanes: _Lanes) -> list[Expr]:
    """Return the position in a packed tensor of an element of its original."""
    sizes = dict(lanes)
    blocks = [index // sizes.get(at, 1) for at, index in enumerate(indices)]
    return [*blocks, *(ZERO if dimension is None else indices[dimension] % size for dimension, size in lanes)]


def _ranging(tensor: Tensor) -> Analyzer:
    analyzer = Analyzer()
    for axis, extent in zip(op_of(tensor).axis, tensor.shape, strict=True):
        analyzer = analyzer.within(axis.var, ZERO, extent)
    return analyzer


def _keeps_order(tensor: Tensor) -> bool:
    """Tell whether a stage copies memory as it lies."""
    analyzer = _ranging(tensor)
    value, own = analyzer.simplify(op_of(tensor).body[0]), [axis.var for axis in op_of(tensor).axis]
    if not isinstance(value, Load):
        return False
    return (
        analyzer.simplify(ops.row_major(value.indices, value.source.shape) - ops.row_major(own, tensor.shape)) is ZERO
    )


def _without_padding(
    tensor: Tensor, lanes: _Lanes
) -> tuple[Tensor, Callable[[Sequence[Expr]], tuple[list[Expr], Expr]]]:
    """Return what a tensor pads by whole blocks, or else itself, and where and whether a position lies in that."""
    op = tensor.op
    if isinstance(op, ComputeOp) and not op.reduce_axis and op.num_outputs == 1:
        (read, inside), own = unpadded(op.formula.values[0]), [axis.var for axis in op.axis]
        if isinstance(read, Load) and len(read.indices) == len(own) and not any(at.reads for at in read.indices):
            shifts = [form_of(index - var) for index, var in zip(read.indices, own, strict=True)]
            kept = [at for at, _ in lanes if at is not None]
            same = all(not shifts[at].const and read.source.shape[at] is tensor.shape[at] for at in kept)
            if same and not any(each.terms for each in shifts) and inside.free.isdisjoint(own[at] for at in kept):
                return read.source, lambda at: (
                    [index + shift.const for index, shift in zip(at, shifts, strict=True)],
                    substitute(inside, dict(zip(own, at, strict=True))),
                )
    return tensor, lambda at: (list(at), TRUE)


class _Packer:
    def __init__(self, layer: Layer, env: Environment, current: Callable[[Tensor], Tensor]) -> None:
        self._layer, self._env, self._current = layer, env, current
        self._views: list[Tensor] = []
        self._lanes = self._lanes_in(list(layer.spatial), (layer.row, env.BATCH), (layer.column, env.BLOCK_OUT))
        self._shape = _blocked(list(layer.spatial.values()), self._lanes)

    @staticmethod
    def _lanes_in(indices: Sequence[Expr], *lanes: tuple[Var | None, int]) -> _Lanes:
        return [(next((at for at, index in enumerate(indices) if index is var), None), size) for var, size in lanes]

    def _table(self, name: str, shape: Sequence[int], lanes: _Lanes, element: Callable[[list[Expr]], Expr]) -> Tensor:
        def packed(*position: Expr) -> Expr:
            indices = _joined(position, lanes)
            inside = [indices[at] < shape[at] for at, size in lanes if at is not None and shape[at] % size]
            value = element(indices)
            return ops.conditional("if_then_else", ops.all_of(inside), value, ops.const(0, value.dtype))

        table: Tensor = te.compute(_blocked(shape, lanes), packed, f"{name}.packed")
        self._views += [table] * _keeps_order(table)
        return table

    def _factor(self, read: Load, lanes: _Lanes, memory: str) -> Tensor:
        original, locate = _without_padding(read.source, lanes)
        source = self._current(original)
        table = self._table(source.name, extents_of(source), lanes, lambda indices: Load(source, indices))

        def loaded(*position: Expr) -> Expr:
            indices, inside = locate(position[:-2])
            value = Load(table, [*indices, *position[-2:]])
            return ops.conditional("if_then_else", inside, value, ops.const(0, value.dtype))

        buffer: Tensor = te.compute(_blocked(extents_of(read.source), lanes), loaded, f"{source.name}.{memory}")
        return buffer

    def _sum(self) -> Packed:
        layer, env = self._layer, self._env
        depth = layer.depth, env.BLOCK_IN
        data = self._factor(layer.data, self._lanes_in(layer.data.indices, (layer.row, env.BATCH), depth), "inp")
        lanes = self._lanes_in(layer.weights.indices, (layer.column, env.BLOCK_OUT), depth)
        weights = self._factor(layer.weights, lanes, "wgt")
        outer = {
            var: te.reduce_axis((0, ceildiv(extent, env.BLOCK_IN if var is layer.depth else 1)), var.name)
            for var, extent in layer.reducing.items()
        }
        lane = te.reduce_axis((0, env.BLOCK_IN), "lane")

        def total(*position: Expr) -> Any:
            axes = dict(zip(layer.spatial, position, strict=False)) | {var: axis.var for var, axis in outer.items()}
            left, right = (
                Load(tensor, [*(substitute(at, axes) for at in read.indices), own, lane.var]).astype(env.acc_dtype)
                for tensor, read, own in ((data, layer.data, position[-2]), (weights, layer.weights, position[-1]))
            )
            return te.sum(left * right, axis=[*outer.values(), lane])

        return Packed(
            data, weights, te.compute(self._shape, total, f"{layer.total.source.name}.acc"), views=self._views
        )

    def _operand(self, read: Load) -> tuple[Tensor, list[int]]:
        """Return the stage that loads an operand of the ALU, and which of the sum's dimensions it has."""
        layer, env, source = self._layer, self._env, self._current(read.source)
        axes = [var for var in layer.spatial if var in read.free]
        lanes = self._lanes_in(axes, (layer.row, env.BATCH), (layer.column, env.BLOCK_OUT))

        def element(indices: list[Expr]) -> Expr:
            return Load(source, [substitute(at, dict(zip(axes, indices, strict=True))) for at in read.indices])

        table = self._table(source.name, [layer.spatial[var] for var in axes], lanes, element)
        loaded = te.compute(table.shape, lambda *at: table(*at).astype(env.acc_dtype), f"{source.name}.acc")
        return loaded, [at for at, var in enumerate(layer.spatial) if var in read.free]

    def _narrowed(self, packed: Packed, ending: Expr) -> None:
        layer, env, name = self._layer, self._env, self._layer.result.name
        operands = {read: self._operand(read) for read in ending_operands(ending, layer.total)}
        operands[layer.total] = packed.total, list(range(len(layer.spatial)))

        def value(*position: Expr) -> Expr:
            def on_chip(part: Expr) -> Expr:
                if isinstance(part, Load):
                    tensor, dimensions = operands[part]
                    return Load(tensor, [*(position[at] for at in dimensions), *position[-2:]])
                return part.args[0] if part.op == "cast" and part.args[0].dtype == part.dtype else part

            return rewrite(ending, on_chip, lambda part: part.reads)

        packed.operands = [tensor for tensor, _ in operands.values() if tensor is not packed.total]
        packed.ending = None if ending is layer.total else te.compute(self._shape, value, f"{name}.alu")
        wide = packed.total if packed.ending is None else packed.ending
        packed.stored = te.compute(self._shape, lambda *at: wide(*at).astype(env.out_dtype), f"{name}.packed")
        packed.unpacked = te.compute(layer.result.shape, lambda *at: packed.stored(*_parted(at, self._lanes)), name)
        if _keeps_order(packed.unpacked) and math.prod(self._shape) == math.prod(layer.spatial.values()):
            packed.views.append(packed.stored)
            packed.stored = packed.unpacked

    def _in_planes(self, packed: Packed) -> None:
        """A store keeps only the low bits, so each part of the sums is shifted down and stored in turn."""
        env, result = self._env, self._layer.result
        width, shape = env.OUT_WIDTH, [env.ACC_WIDTH // env.OUT_WIDTH, *self._shape]
        shifted = packed.ending = te.compute(
            shape, lambda part, *at: packed.total(*at) >> (part * width).astype(env.acc_dtype), f"{result.name}.alu"
        )
        packed.stored = te.compute(shape, lambda *at: shifted(*at).astype(env.out_dtype), f"{result.name}.parts")

        def whole(*at: Expr) -> Expr:
            parts = [packed.stored(part, *_parted(at, self._lanes)) for part in range(shape[0])]
            value: Expr = parts.pop().astype(env.acc_dtype)
            for part in reversed(parts):
                value = value << ops.const(width, env.acc_dtype) | part.astype(f"u{env.out_dtype}").astype(
                    env.acc_dtype
                )
            return value

        packed.unpacked = te.compute(result.shape, whole, result.name)

    def run(self) -> Packed:
        packed = self._sum()
        self._in_planes(packed) if self._layer.ending is None else self._narrowed(packed, self._layer.ending)
        return packed


def pack(layer: Layer, env: Environment, replaced: Mapping[Tensor, Tensor]) -> Packed:
    """Define a layer in blocks. It reads the tensors that have `replaced` others."""
    return _Packer(layer, env, lambda tensor: replaced.get(tensor, tensor)).run()
