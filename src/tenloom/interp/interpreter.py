"""Runs a function one scalar at a time, before or after any lowering pass."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tenloom.analysis.sizes import size_sources
from tenloom.base.errors import ArgumentError, BoundsError, InternalError
from tenloom.base.limits import deep_recursion
from tenloom.interp.memory import Cells, Concurrency
from tenloom.ir import semantics
from tenloom.ir.expr import CONDITIONALS, Expr, FloatImm, IntImm, Load, StringImm, Var
from tenloom.ir.ops import operand_dtype
from tenloom.ir.stmt import Allocate, Block, Buffer, Evaluate, For, If, Let, LoopKind, PrimFunc, Seq, Stmt, Store
from tenloom.ir.visit import buffers_written


class _Interpreter:
    def __init__(self) -> None:
        self.variables: dict[Var, Any] = {}
        self.memory: dict[Buffer, Cells] = {}
        self._concurrent: list[Concurrency] = []
        self._values: dict[Expr, Any] = {}

    def evaluate(self, expr: Expr) -> Any:
        """Return a Python integer for an index, and a NumPy scalar for data."""
        self._values = {}
        return self._value(expr)

    def _value(self, expr: Expr) -> Any:
        if isinstance(expr, Var):
            return self.variables[expr]
        if isinstance(expr, IntImm | FloatImm):
            return expr.value if expr.is_index else semantics.convert(expr.value, expr.dtype)
        if expr not in self._values:
            self._values[expr] = self._compute(expr)
        return self._values[expr]

    def _data(self, expr: Expr, dtype: str) -> Any:
        value = self._value(expr)
        return semantics.convert(value, dtype) if expr.is_index else value

    def _compute(self, expr: Expr) -> Any:
        op, args = expr.op, expr.args
        if op == "prefetch":
            return None
        if isinstance(expr, Load):
            cells = self.memory[expr.source]
            position = cells.position([int(self._value(index)) for index in args])
            for loop in self._concurrent:
                loop.read(cells, position)
            return cells.read(position)
        if op in CONDITIONALS:
            if op == "select":
                self._value(args[1]), self._value(args[2])  # Both sides must be valid.
            chosen = args[1] if self._value(args[0]) else args[2]
            return self._value(chosen) if expr.is_index else self._data(chosen, expr.dtype)
        if expr.dtype == "bool" and op in ("and", "or"):
            first = self._value(args[0])
            return self._value(args[1]) if bool(first) == (op == "and") else first
        if op == "checked":
            index, extent = int(self._value(args[0])), self._value(args[1])
            assert isinstance(args[2], StringImm)
            if not 0 <= index < extent:
                raise BoundsError(f"{args[2].value}: the index is {index} and the extent is {extent}")
            return index
        if expr.is_index and len(args) == 1:
            return int(self._value(args[0]))
        if op in semantics.INDEX_OPERATORS and args[0].is_index and args[1].is_index:
            result = semantics.INDEX_OPERATORS[op](self._value(args[0]), self._value(args[1]))
            return result if expr.is_index else np.bool_(result)
        return semantics.apply(op, expr.dtype, *[self._data(arg, operand_dtype(expr)) for arg in args])

    def run(self, stmt: Stmt) -> None:
        match stmt:
            case Seq():
                for part in stmt.stmts:
                    self.run(part)
            case Store():
                self._store(stmt)
            case Evaluate():
                self.evaluate(stmt.value)
            case For():
                self._loop(stmt)
            case If():
                branch = stmt.body if self.evaluate(stmt.condition) else stmt.otherwise
                if branch is not None:
                    self.run(branch)
            case Let():
                value = self.evaluate(stmt.value)
                self.variables[stmt.var] = int(value) if stmt.var.is_index else semantics.convert(value, stmt.var.dtype)
                self.run(stmt.body)
            case Allocate():
                for buffer in stmt.buffers:
                    window = [self._range(span.min, span.extent) for span in stmt.windows.get(buffer, ())]
                    shape = [self.evaluate(extent) for extent in buffer.shape]
                    self.memory[buffer] = Cells(buffer.name, shape, {}, window)
                self.run(stmt.body)
            case Block():
                self._block(stmt)

    def _range(self, start: Expr, extent: Expr) -> range:
        first = self.evaluate(start)
        return range(first, first + self.evaluate(extent))

    def _store(self, store: Store) -> None:
        cells = self.memory[store.buffer]
        value = semantics.convert(self.evaluate(store.value), store.buffer.dtype)
        position = cells.position([int(self._value(index)) for index in store.indices])
        for loop in self._concurrent:
            changes = position not in cells.values or cells.values[position].tobytes() != value.tobytes()
            loop.write(cells, position, changes)
        cells.values[position] = value

    def _loop(self, loop: For) -> None:
        iterations = self._range(loop.min, loop.extent)
        if loop.limit is not None and len(iterations) > loop.limit:
            raise InternalError(f"the loop {loop.var} runs {len(iterations)} times, past its limit of {loop.limit}")
        concurrency = Concurrency(loop.var.name)
        at_once = loop.kind in (LoopKind.PARALLEL, LoopKind.VECTORIZED)
        if at_once:
            self._concurrent.append(concurrency)
        for iteration in iterations:
            self.variables[loop.var] = concurrency.iteration = iteration
            self.run(loop.body)
        if at_once:
            self._concurrent.pop()

    def _block(self, block: Block) -> None:
        if not self.evaluate(block.predicate):
            return
        for axis in block.axes:
            value = self.variables[axis.var] = self.evaluate(axis.value)
            if value not in self._range(axis.domain.min, axis.domain.extent):
                raise BoundsError(f"the axis {axis.var} of {block.name} is {value}, outside its domain")
        first = all(self.variables[axis.var] == self.evaluate(axis.domain.min) for axis in block.axes if axis.reduces)
        if block.init is not None and first:
            self.run(block.init)
        self.run(block.body)

    def bind(self, function: PrimFunc, arguments: Sequence[Any]) -> None:
        """Give the parameters and sizes their values."""
        if len(arguments) != len(function.params):
            raise ArgumentError(f"expected {len(function.params)} arguments, got {len(arguments)}")
        pairs = list(zip(function.params, arguments, strict=True))
        for param, value in pairs:
            if isinstance(param, Var):
                self.variables[param] = int(value) if param.is_index else semantics.convert(value, param.dtype)
            elif value.ndim != len(param.shape) or value.dtype.name != param.dtype:
                raise ArgumentError(f"{param.name} must be a {param.dtype} array of rank {len(param.shape)}")
        shapes = [param.shape if isinstance(param, Buffer) else () for param in function.params]
        for size in size_sources(shapes, list(self.variables)):
            extent = arguments[size.argument].shape[size.dimension]
            self.variables[size.var] = (extent - self.evaluate(size.offset)) // size.scale
        for param, array in pairs:
            if isinstance(param, Buffer):
                shape = tuple(self.evaluate(extent) for extent in param.shape)
                if shape != array.shape:
                    raise ArgumentError(f"{param.name} must have the shape {shape}, not {array.shape}")
                self.memory[param] = Cells(param.name, shape, dict(enumerate(array.flat)))
        for requirement in function.requirements:
            if not self.evaluate(requirement.condition):
                raise ArgumentError(requirement.message)


@deep_recursion()
def interpret(function: PrimFunc, *arguments: Any) -> None:
    """Run a function on NumPy arrays and scalars, writing its outputs in place.

    Raises on an access out of range, a read of an unset cell, or a race.
    """
    interpreter = _Interpreter()
    interpreter.bind(function, arguments)
    with np.errstate(all="ignore"):
        interpreter.run(function.body)
    written = buffers_written(function.body)
    for param, array in zip(function.params, arguments, strict=True):
        if isinstance(param, Buffer) and param in written:
            values = list(interpreter.memory[param].values.values())
            array[...] = np.array(values, array.dtype).reshape(array.shape)
