"""Writes a host program for a GPU: the runtime takes its steps, and the CPU's code only works out their numbers."""

from __future__ import annotations

from collections.abc import Sequence

from tenloom.codegen.llvm.builder import Unit
from tenloom.ir import ops
from tenloom.ir.expr import ZERO, Expr, Var, index_const
from tenloom.ir.visit import substitute
from tenloom.model import host
from tenloom.model.emit_llvm import define_numbers, define_sizes
from tenloom.model.host import Element, Kind, Statement, Storage, Value
from tenloom.model.linking import Linked, Tensor
from tenloom.model.memory import Policy
from tenloom.runtime.gpu import plan
from tenloom.runtime.signature import Signature

# OpenCL starts a buffer inside another only at a multiple of the device's own figure, which is at most this.
POLICY = Policy(lambda dtype: 512, effort=20_000)


class _Planner:
    def __init__(self, linked: Linked) -> None:
        self._linked, ports = linked, [*linked.program.inputs, *linked.program.outputs]
        self._blocks = {port.value.storage: at for at, port in enumerate(ports)}
        self.numbers: list[Expr] = []
        self.counters: list[Var] = []

    def _size(self, size: Expr) -> plan.Operand:
        self.numbers.append(size)
        return plan.Operand(None, "int64", 0, len(self.numbers) - 1)

    def _tensor(self, tensor: Tensor, further: Expr = ZERO) -> plan.Operand:
        owner, weights = tensor.storage.owner, len(self._blocks)
        if tensor.weight_offset is not None:
            block, offset = weights, index_const(tensor.weight_offset) + further
        elif owner.kind is Kind.SCRATCH:
            block, offset = weights + 1, self._linked.memory.offset(owner) + further
        else:
            block, offset = self._blocks[owner], further
        self.numbers += offset, *tensor.shape
        return plan.Operand(block, tensor.dtype, len(tensor.shape), len(self.numbers) - 1 - len(tensor.shape))

    def _bytes(self, storage: Storage, size: Expr, offset: Expr = ZERO) -> plan.Operand:
        whole = self._linked.tensor(Value(storage, storage.type))
        return self._tensor(whole._replace(shape=(size,), dtype="uint8"), offset)

    def _condition(self, condition: Expr | Element) -> plan.Operand:
        if isinstance(condition, Element):
            return self._tensor(self._linked.tensor(condition.value))
        return self._size(ops.cast("int64", condition))

    def steps(self, statements: Sequence[Statement]) -> list[plan.Step]:
        return list(map(self._step, statements))

    def _step(self, statement: Statement) -> plan.Step:
        match statement:
            case host.Call():
                given = self._linked.arguments(statement)
                return plan.Launch(
                    statement.layer, [self._size(x) if isinstance(x, Expr) else self._tensor(x) for x in given]
                )
            case host.Copy(target, source, size, offset):
                return plan.Copy(self._bytes(target, size, offset), self._bytes(source, size))
            case host.Require(condition, parts, values):
                return plan.Check(self._condition(condition), parts, list(map(self._size, values)))
            case host.If(condition, if_true, if_false):
                return plan.Branch(self._condition(condition), self.steps(if_true), self.steps(if_false))
        assert isinstance(statement, host.While)
        self.counters.append(statement.counter)
        trips = None if statement.trips is None else self._size(statement.trips)
        flag = None if statement.flag is None else self._condition(statement.flag)
        return plan.Loop(len(self.counters) - 1, trips, flag, self.steps(statement.body))


def define_device_entry(unit: Unit, linked: Linked, kind: str) -> tuple[tuple[Signature, Signature], plan.DevicePlan]:
    """Add `places` and `sizes`, as `runtime.program.Program` describes them, to a module. Also return the steps."""
    planner = _Planner(linked)
    steps = planner.steps(linked.program.body)
    places = define_numbers(unit, linked, "places", planner.numbers, planner.counters)
    # The count for one call. That of a layer whose work varies with a loop's counter is taken at the first trip.
    first = dict.fromkeys(planner.counters, ZERO)
    sizes = define_sizes(unit, linked, [substitute(linked.operations(call), first) for call in linked.program.calls])
    return (places, sizes), plan.DevicePlan(kind, steps, len(planner.numbers), len(planner.counters))
