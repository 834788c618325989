"""Turns a fused graph into a host program."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tenloom.base import dtypes
from tenloom.base.errors import ProgramError
from tenloom.base.limits import MAX_SIZE, deep_recursion
from tenloom.ir import ops
from tenloom.ir.expr import ONE, ZERO, SizeVar
from tenloom.ir.expr import Expr as Scalar
from tenloom.ir.expr import Var as Size
from tenloom.model import host
from tenloom.model.host import Bind, Cell, Copy, Element, Kind, Port, Region, Require, Storage, Store, Value
from tenloom.model.state import State
from tenloom.model.state_writer import StateWriter
from tenloom.model.writer import HostWriter, guards, sizes_in
from tenloom.relay import limits
from tenloom.relay.control import Append, Branch, HostOp, Loop, Overwrite, ReadSizes
from tenloom.relay.expr import Call, Constant, Expr, Function, Tuple, TupleGetItem, Var, layer
from tenloom.relay.inference import instance_of
from tenloom.relay.operator import Operator
from tenloom.relay.passes.movement import VIEW
from tenloom.relay.types import TensorType, nested, tensor_types
from tenloom.relay.visit import post_order
from tenloom.target.machine import Machine

_COPY = Operator("copy", lambda data: data)


def _leaves(value: Any) -> list[Value]:
    return [leaf for each in value for leaf in _leaves(each)] if isinstance(value, list) else [value]


def output_names(function: Function) -> Sequence[str]:
    """Return a name for each tensor that a function gives."""
    count = len(list(tensor_types(function.ret_type)))
    names: Sequence[str] = function.attrs.get("output_names") or [f"output{at}" for at in range(count)]
    if len(names) != count:
        raise ProgramError.here(f"there are {len(names)} output names for {count} outputs")
    return names


class Lowering(HostWriter):
    """Evaluates a graph node by node. The value of a tuple is a list."""

    @deep_recursion()
    def __init__(self, function: Function, states: Sequence[State], machine: Machine) -> None:
        held = {state.param for state in states}
        inputs = [param for param in function.params if param not in held]
        super().__init__(machine, [param.checked_type for param in inputs], function.requirements)
        values = {each: Value(Storage(Kind.INPUT, each.checked_type, each), each.checked_type) for each in inputs}
        self.program.inputs = [Port(param.name_hint, value) for param, value in values.items()]
        self._keeper = keeper = StateWriter(self, states)
        values |= keeper.open()
        results, kept = (
            self._body(function, [values[param] for param in function.params]),
            {each.result for each in states},
        )
        for position, (name, value) in enumerate(zip(output_names(function), results, strict=True)):
            if position not in kept:
                self._output(name, value)
        keeper.store(results)
        # After all that writes an arena, so that what they point at lives to the end.
        self.emit(*(Store(port.cell, port.value.storage) for port in self.program.outputs if port.cell))
        self.finish_scope()

    def _output(self, name: str, value: Value) -> None:
        if not sizes_in([value.type]) <= self.input_sizes:
            address, *dimensions = self.cells(1 + len(value.type.shape))
            self.emit(*map(Store, dimensions, value.type.shape))
            self.program.outputs.append(Port(name, value, address))
            return
        target = Storage(Kind.OUTPUT, value.type)
        if not self.redirect(value, target):
            with layer(_COPY.name):
                self.redirect(self._call(_COPY(Var("", value.type)), [value]), target)
        self.program.outputs.append(Port(name, Value(target, value.type)))

    def _body(self, function: Function, arguments: Sequence[Any]) -> list[Value]:
        values: dict[Expr, Any] = dict(zip(function.params, arguments, strict=True))
        for node in post_order(function, lambda each: each not in values)[:-1]:
            values[node] = self._evaluate(node, [values[operand] for operand in node._operands])
        return _leaves(values[function.body])

    def _evaluate(self, node: Expr, operands: list[Any]) -> Any:
        if isinstance(node, HostOp):
            self.from_data.update(node.sizes)
        match node:
            case Constant():
                return Value(Storage(Kind.WEIGHT, node.checked_type, node), node.checked_type)
            case Tuple():
                return operands
            case TupleGetItem():
                return operands[0][node.index]
            case ReadSizes():
                return self._read_sizes(node, *operands)
            case Append():
                return self._append(node, *operands)
            case Overwrite():
                return self._keeper.overwrite(*operands)
            case Branch():
                return self._branch(node, operands)
            case Loop():
                return self._loop(node, operands)
        assert isinstance(node, Call)
        if node.op is VIEW:
            return Value(operands[0].storage, node.checked_type)
        return self._call(node, _leaves(operands))

    def _call(self, call: Call, inputs: list[Value]) -> Any:
        self.need_known(instance_of(call).sizes)
        outputs = [self.scratch(kind, call.origin) for kind in tensor_types(call.checked_type)]
        for _, kind in outputs:
            self.require_extents(kind, call.origin)
            if kind.is_static and math.prod(kind.concrete_shape) > limits.MAX_ELEMENTS:
                raise limits.too_large(f"{call.origin} makes {kind}, of more than {limits.MAX_ELEMENTS} elements")
        self.program.calls.append(host.Call(len(self.program.calls), call, inputs, outputs))
        self.emit(self.program.calls[-1])
        return nested(call.checked_type, iter(outputs))

    def _read_sizes(self, node: ReadSizes, source: Value) -> list[Value]:
        self.need_allocation(node.subject, "a shape that depends on data")
        for size, position in node.positions.items():
            read = Size(size.name, "int64")
            self.emit(Bind(read, Element(source, position)))
            if isinstance(size, SizeVar):
                parts = (
                    f"{node.subject} is given the size ",
                    f", but one from data must be from 0 to {limits.MAX_ELEMENTS}",
                )
                self.emit(
                    Require(ops.all_of([read >= 0, read <= limits.MAX_ELEMENTS]), parts, (read,), "data"),
                    Bind(size, read),
                )
            else:
                self.emit(Bind(size, ops.binary("max", ops.binary("min", read, MAX_SIZE), -MAX_SIZE)))
        self.defined(node.sizes)
        return []

    def _append(self, node: Append, buffer: Value, rows: Value) -> Value:
        shape, axis = buffer.type.shape, node.axis
        step = ops.product(shape[axis + 1 :]) * dtypes.size_of(buffer.type.dtype)
        size, count = rows.type.shape[axis] * step, ops.product(shape[:axis])
        self.emit(Copy(buffer.storage, rows.storage, size, node.start * step, count, shape[axis] * step))
        return buffer

    def _variable(self, kind: TensorType, changing: Sequence[Size], origin: str) -> Value:
        """Return a tensor that a branch or a loop assigns. It has a region if its size is not known beforehand."""
        if sizes_in([kind]).isdisjoint(changing):
            return self.scratch(kind, origin)
        self.need_allocation(origin, "a shape that depends on the branch or the trips that are taken")
        return Value(Storage(Kind.SCRATCH, kind, home=self.region()), kind)

    def _assign(self, target: Value, value: Value, cells: dict[Size, Cell], origin: str) -> None:
        if isinstance(target.storage.home, Region):
            self.reserve(target.storage.home, value.type._bytes(), origin)
            pairs = zip(target.type.shape, value.type.shape, strict=True)
            self.emit(*(Store(cells[var], size) for var, size in pairs if isinstance(var, Size) and var in cells))
        self.copy(target.storage, value)

    def _branch(self, node: Branch, operands: list[Any]) -> list[Value]:
        condition = Element(operands.pop(0)) if node.test is None else node.test
        cells = dict(zip(node.sizes, self.cells(len(node.sizes)), strict=True))
        targets, sides = [self._variable(kind, node.sizes, node.origin) for kind in node.checked_type.fields], []
        for function in node.functions:
            with self.nested(function.requirements) as statements:
                self.defined(())
                # A side that always fails gives nothing.
                for target, value in zip(targets, self._body(function, operands), strict=False):
                    if isinstance(target.storage.home, Region) or not self.redirect(value, target.storage):
                        self._assign(target, value, cells, node.origin)
            sides.append(statements)
        self.emit(*(() if node.test is None else guards(node.test)), host.If(condition, *sides))
        self.load(cells)
        return targets

    def _loop(self, node: Loop, operands: list[Any]) -> list[Value]:
        (body,), count, origin = node.functions, node.carried, node.origin
        cells = dict(zip(node.sizes, self.cells(len(node.sizes)), strict=True))
        targets = [self._variable(kind, node.sizes, origin) for kind in node.checked_type.fields]
        carried, collected = targets[:count], targets[count:]
        self.emit(*(Store(cell, ZERO) for cell in cells.values()))
        for target, value in zip(carried, operands, strict=False):
            self._assign(target, value, cells, origin)
        with self.nested(body.requirements) as statements:
            self.emit(*(Bind(var, cells[var]) for var in (*node.changing, *node.row_sizes)))
            self.defined([node.counter, *node.changing, *node.row_sizes])
            results = self._body(body, [*carried, *operands[count:]])
            self._collect(node, collected, results[count:], cells)
            # Each carried tensor is overwritten in turn, so one that moves to another is set aside first.
            stored = {each.storage for each in carried}
            moves = [(a, b) for a, b in zip(carried, results, strict=False) if a != b]
            for target, value in [(a, self._set_aside(b, origin) if b.storage in stored else b) for a, b in moves]:
                self._assign(target, value, cells, origin)
        flag = Element(carried[0]) if node.stops else None
        self.emit(*(() if node.trips is None else guards(node.trips)))
        self.emit(host.While(node.counter, node.trips, flag, statements, [each.storage for each in collected]))
        self.load(cells)
        return targets

    def _set_aside(self, value: Value, origin: str) -> Value:
        spare = self.scratch(value.type, origin)
        self.copy(spare.storage, value)
        return spare

    def _collect(self, node: Loop, targets: Sequence[Value], rows: Sequence[Value], cells: dict[Size, Cell]) -> None:
        trip: Scalar = node.counter
        for earlier, size in node.row_sizes.items():
            parts = f"{node.origin} collects outputs of one shape, but a size of ", " is followed by ", ""
            self.emit(
                Require(trip.equal(ZERO) | size.equal(earlier), parts, (earlier, size), "data"),
                Store(cells[earlier], size),
            )
        if node.count is not None:
            self.emit(Store(cells[node.count], trip + ONE))
        for target, row in zip(targets, rows, strict=True):
            offset = row.type._bytes() * trip
            if isinstance(target.storage.home, Region):
                self.reserve(target.storage.home, offset + row.type._bytes(), node.origin, kept=offset)
            self.copy(target.storage, row, offset)
