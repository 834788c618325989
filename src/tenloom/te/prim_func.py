"""`create_prim_func`: a program as plain loops and blocks, ready for `tir.Schedule`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tenloom.arith.analyzer import Analyzer
from tenloom.base.errors import ProgramError
from tenloom.base.limits import deep_recursion
from tenloom.ir.expr import ONE, ZERO, Expr, Load, Var
from tenloom.ir.stmt import (
    NOTHING,
    Allocate,
    Block,
    BlockAxis,
    Buffer,
    For,
    PrimFunc,
    Range,
    Stmt,
    Store,
    guarded,
    sequence,
)
from tenloom.ir.visit import rewrite_loads, substitute
from tenloom.te.axis import IterVar
from tenloom.te.emit import to_function
from tenloom.te.extern import ExternOp, over_tensors
from tenloom.te.scan import ScanOp
from tenloom.te.schedule import create_schedule
from tenloom.te.statements import simultaneous_stores, stores
from tenloom.te.tensor import ComputeOp, Operation, PlaceholderOp, Tensor, post_order


class _Converter:
    def __init__(self, buffers: Mapping[Tensor, Buffer]) -> None:
        self._buffers = buffers
        self._names = {"root"}
        self._analyzer = Analyzer().with_sizes(extent for buffer in buffers.values() for extent in buffer.shape)

    def _fresh(self, stem: str) -> str:
        name, count = stem, 0
        while name in self._names:
            count += 1
            name = f"{stem}_{count}"
        self._names.add(name)
        return name

    def _in_terms_of(self, expr: Expr, values: Mapping[Var, Expr]) -> Expr:
        return rewrite_loads(substitute(expr, values), lambda load: Load(self._buffers[load.source], load.indices))

    def _attribute(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self._attribute(each) for each in value]
        return self._buffers.get(value, value) if isinstance(value, Tensor) else value

    def _block(self, op: ComputeOp, name: str, loops: Mapping[Var, Var], part: str, value_index: int = 0) -> Block:
        """Return one `part` of a compute: "value", or of a reduction its "init", its "update" or the "whole"."""
        formula, buffers = op.formula, [self._buffers[tensor] for tensor in op._outputs]
        spans = {axis: span for axis, span in op._ranges().items() if part != "init" or not axis.reduces}
        own = {axis.var: Var(f"v_{axis.name}", axis.dtype) for axis in spans}
        axes = tuple(
            BlockAxis(own[axis.var], self._range(span, own), loops[axis.var], axis.reduces)
            for axis, span in spans.items()
        )
        axes = axes or (BlockAxis(Var("vi"), Range(ZERO, ONE), ZERO),)
        formula, cell = formula.map(lambda expr: self._in_terms_of(expr, own)), tuple(own[axis.var] for axis in op.axis)
        attrs = {key: self._attribute(value) for key, value in op.attrs.items()}
        if formula.combiner is None:
            store = Store(buffers[value_index], cell, formula.values[value_index])
            return Block(self._fresh(name), axes, store, attrs=attrs)
        cells = [(buffer, cell) for buffer in buffers]
        init = stores(cells, formula.init or formula.combiner.identity_element)
        if part == "init":
            return Block(self._fresh(name), axes, init)
        totals = formula.combiner.combine([Load(buffer, cell) for buffer in buffers], formula.values)
        update = guarded(formula.where, simultaneous_stores(cells, totals))
        return Block(self._fresh(name), axes, update, init=init if part == "whole" else None, attrs=attrs)

    def _range(self, span: Range, values: Mapping[Var, Expr]) -> Range:
        return Range(self._in_terms_of(span.min, values), self._in_terms_of(span.extent, values))

    def _inside(self, spans: Mapping[IterVar, Range], loops: Mapping[Var, Var], body: Stmt) -> Stmt:
        for axis, span in reversed(list(spans.items())):
            own = self._range(span, loops)
            body = For(loops[axis.var], own.min, own.extent, body)
        return body

    def _may_be_empty(self, op: ComputeOp) -> bool:
        """Tell whether some element may have no terms, for a reason other than a size that is given as zero."""
        analyzer, axes = self._analyzer, {axis.var for axis in op._ranges()}
        for axis, span in op._ranges().items():
            varies = span.extent.reads or span.min.reads or not axes.isdisjoint(span.extent.free)
            if axis.reduces and (varies or not span.extent.free) and not analyzer.holds(span.extent > 0):
                return True
            analyzer = analyzer.within(axis.var, span.min, span.extent)
        return False

    def statement(self, op: Operation) -> Stmt:
        if isinstance(op, ExternOp):
            attrs = {key: self._attribute(value) for key, value in op.attrs.items()}
            return Block(self._fresh(op.name), (), over_tensors(op, self._buffers.__getitem__), attrs=attrs)
        return self._compute(op) if isinstance(op, ComputeOp) else NOTHING

    def _compute(self, op: ComputeOp) -> Stmt:
        ranges = op._ranges()
        loops = {axis.var: Var(axis.name, axis.dtype) for axis in ranges}
        if op.formula.combiner is None:
            blocks = [self._block(op, each.name, loops, "value", each.value_index) for each in op._outputs]
            return self._inside(ranges, loops, sequence(blocks))
        if not self._may_be_empty(op):
            return self._inside(ranges, loops, self._block(op, op.name, loops, "whole"))
        # A block's `init` runs with its first term, which here may not exist.
        update = self._inside(op.formula.spans, loops, self._block(op, op.name, loops, "update"))
        body = sequence([self._block(op, f"{op.name}_init", loops, "init"), update])
        return self._inside({axis: ranges[axis] for axis in op.axis}, loops, body)


@deep_recursion()
def create_prim_func(ops: Sequence[Tensor | Var]) -> PrimFunc:
    """Return the function that takes these tensors and variables in order, with one block for each compute."""
    args: list[Any] = list(ops) if isinstance(ops, list | tuple) else [ops]
    for position, arg in enumerate(args):
        if not isinstance(arg, Tensor | Var) or any(arg is other for other in args[:position]):
            raise ProgramError.here(f"{arg!r} cannot be an argument", "Pass tensors and variables, each once.")
    given = [arg for arg in args if isinstance(arg, Tensor)]
    definitions = post_order(tensor.op for tensor in given)
    attrs = {"global_symbol": "main", "tir.noalias": True}
    if any(isinstance(op, ScanOp) for op in definitions):
        # Its steps have to be interleaved, which only a schedule's lowering can do.
        return replace(to_function(create_schedule(given), args), attrs=attrs)
    buffers = {each: Buffer(each.name, each.shape, each.dtype) for op in definitions for each in op._outputs}
    arguments = set(given)
    temporaries = [tensor for tensor in buffers if tensor not in arguments]
    for tensor in temporaries:
        if isinstance(tensor.op, PlaceholderOp):
            raise ProgramError.here(f"the input {tensor.name} is missing from the arguments", "Add it to the list.")
    converter = _Converter(buffers)
    body = sequence(map(converter.statement, definitions))
    if temporaries:
        body = Allocate(tuple(buffers[tensor] for tensor in temporaries), body)
    params = tuple(buffers[arg] if isinstance(arg, Tensor) else arg for arg in args)
    return PrimFunc(params, body, attrs=attrs)
