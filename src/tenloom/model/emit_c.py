"""Writes a host program as a C project: a function for each distinct kernel, its constants, and the arena."""

from __future__ import annotations

import copy
import math
from collections.abc import Collection, Hashable, Sequence
from typing import NamedTuple

from tenloom.analysis.in_place import in_place_pairs
from tenloom.arith.values import Interval
from tenloom.auto.choices import Choices
from tenloom.base import dtypes, progress
from tenloom.base.errors import ProgramError, TargetError
from tenloom.base.limits import collection_paused, deep_recursion
from tenloom.base.text import shortened
from tenloom.codegen.c.entry import Argument, EntryWriter, InArena
from tenloom.codegen.c.functions import WrittenFunction
from tenloom.codegen.c.plain_dialect import STRING
from tenloom.codegen.c.project import Project, alignment_of, comment
from tenloom.driver.c import C_PASSES
from tenloom.ir.expr import FALSE, ZERO, Expr, constant_value
from tenloom.ir.stmt import Buffer
from tenloom.model import host
from tenloom.model.compiler import Compilation
from tenloom.model.definition import KernelOperand
from tenloom.model.host import Element, Kind, Statement, Storage, Value
from tenloom.model.kernels import Kernel
from tenloom.model.memory import MemoryPlan, Policy
from tenloom.model.weights import identity_of, packed
from tenloom.passes.pipeline import lower_function
from tenloom.relay.expr import Constant
from tenloom.runtime.c.sources import LayerCost, Port
from tenloom.runtime.signature import Fault
from tenloom.te.affine import AffineRead
from tenloom.te.schedule import create_schedule
from tenloom.te.tensor import ComputeOp, post_order

# The effort keeps the search for a small arena to a fraction of a second.
_POLICY = Policy(alignment_of, effort=400_000)


class _Written(NamedTuple):
    """A kernel's function. `in_place` pairs an input with an output that may overwrite it, by their positions."""

    function: WrittenFunction
    operands: Sequence[KernelOperand]
    in_place: Sequence[tuple[int, int]]


def _fixed(size: Expr) -> int:
    value = constant_value(size)
    assert value is not None
    return value


def _multiply_adds(kernel: Kernel) -> int:
    """Count the terms of the sums of products in a definition, those of padding too."""
    total = 0
    for op in post_order(each.op for each in kernel.outputs):
        formula = op.formula if isinstance(op, ComputeOp) else None
        if formula and formula.combiner and (formula.combiner.operator, formula.values[0].op) == ("add", "mul"):
            extents = [*op.output(0).shape, *(span.extent for span in formula.spans.values())]
            total += math.prod(constant_value(extent) or 0 for extent in extents)
    return total


def _bounds(values: Sequence[Value], operand: KernelOperand) -> Interval | None:
    """Return an interval that holds the elements of some integer constants, and the zeros that packing adds."""
    arrays = [each.storage.source._array for each in values if isinstance(each.storage.source, Constant)]
    if not arrays or arrays[0].dtype.name not in dtypes.INTEGERS or not arrays[0].size:
        return None
    ends = [int(end) for array in arrays for end in (array.min(), array.max())] + [0] * bool(operand.packing)
    return min(ends), max(ends)


def _variant(kernel: Kernel, lean: bool, scheduled: bool) -> Kernel:
    """Return a kernel, or a copy of it with another schedule."""
    if scheduled and not lean:
        return kernel
    other, outputs = copy.copy(kernel), [each.op for each in kernel.outputs]
    other.tuned = None
    other.schedule = kernel.definition.by_rules(Choices({"lean": 1})) if scheduled else create_schedule(outputs)
    return other


class Assembly:
    """`lean` lists the kernels that give up speed for scratch. Unless `scheduled`, every kernel is plain loops."""

    @collection_paused()
    @deep_recursion()
    def __init__(self, compilation: Compilation, *, lean: Collection[int] = (), scheduled: bool = True) -> None:
        self._compilation, self._steps = compilation, compilation.host.calls
        self.kernels = [_variant(each, at in lean, scheduled) for at, each in enumerate(compilation.kernels)]
        self.project = Project(compilation.machine)
        self._ports = self._declare_ports()
        self._constants: dict[Hashable, str] = {}
        loops = compilation.host.loops()
        self._trips = {loop.counter: loop.trips for loop in loops if loop.trips is not None and not loop.trips.free}
        written = []
        for number in range(len(compilation.kernels)):
            progress.report("writing kernels", number, len(compilation.kernels))
            with compilation.kernels[number]._context:
                written.append(self._write(number))
        progress.report("writing kernels", len(written), len(written))
        self._written = [written[number] for number in compilation.kernel_of]
        self._memory = MemoryPlan(
            compilation.host,
            _POLICY,
            lambda call: self._written[call.layer].in_place,
            lambda call: self._written[call.layer].function.scratch,
        )
        self._packing = self._memory.arenas[compilation.host.arena]
        self.project.arena_bytes = _fixed(self._packing.size)
        for name, (storage, kind), _ in compilation.host.states:
            port = Port(name, kind.dtype, kind.concrete_shape, True)
            self.project.states.append((port, _fixed(self._memory.offset(storage))))
        self._repeats = compilation.host.repeats()
        self._arguments = list(map(self._layer, self._steps))
        self.project.write_entry = lambda writer: self._emit(writer, compilation.host.body)
        # What is only copied or tested is defined before anything is written.
        for statement in host.walk(compilation.host.body):
            for storage in () if isinstance(statement, host.Call) else host.storages_of(statement):
                self._place(Value(storage, storage.type), "constant")

    def _declare_ports(self) -> dict[Storage, int]:
        program, ports = self._compilation.host, []
        for name, (storage, kind), _ in (*program.inputs, *program.outputs):
            if not kind.is_static:
                what = f"{name} has the shape {list(kind.shape)}, and C needs every size to be known"
                raise TargetError.here(what, "Fix the sizes with shapes=, or --shape.")
            ports.append(Port(name, kind.dtype, kind.concrete_shape, storage.kind is Kind.OUTPUT))
        for check in program.checks:
            if isinstance(check, host.Require) and check.condition is FALSE:
                raise ProgramError.here(check.parts[0])
        if "entropy" in self._compilation.function.attrs:
            raise TargetError.here("plain C has no source of entropy for the random operators", "Compile with seed=.")
        encodings = self._compilation.function.attrs.get("encodings", ())
        self.project.ports, self.project.encodings = ports, {name: (scale, zero) for name, scale, zero in encodings}
        return {port.value.storage: position for position, port in enumerate((*program.inputs, *program.outputs))}

    def _write(self, number: int) -> _Written:
        compilation, kernel = self._compilation, self.kernels[number]
        layers = [at for at, each in enumerate(compilation.kernel_of) if each == number]
        steps, count = [self._steps[at] for at in layers], len(kernel.instance.inputs)
        function, given = kernel.definition.packed_function(kernel.schedule)
        operands = dict(zip(function.params, given, strict=True))
        pairs = [(a, b) for a, b in in_place_pairs(function) if dtypes.size_of(a.dtype) == dtypes.size_of(b.dtype)]
        known = {
            param: bounds
            for param, operand in operands.items()
            if isinstance(param, Buffer) and operand.position < count
            if (bounds := _bounds([step.inputs[operand.position] for step in steps], operand))
        }
        pairs = [
            (a, b) for a, b in pairs if kernel.instance.inputs[operands[a].position] not in kernel.definition.constants
        ]
        names = steps[0].operators
        made = self.project.add_function(
            f"layer{layers[0]}_{names[0]}",
            lower_function(function, compilation.machine, C_PASSES),
            {each for pair in pairs for each in pair},
            known,
            f"{', '.join(names)}: {kernel.instance.type}",
            self._trips,
        )
        in_place = sorted((operands[a].position, operands[b].position - count) for a, b in pairs)
        return _Written(made, [each for each in operands.values() if each.position < count], in_place)

    def _place(self, value: Value, name: str = "", packing: AffineRead | None = None) -> Argument:
        owner = value.storage.owner
        if owner.kind is Kind.WEIGHT:
            key = identity_of(value, packing)
            if key not in self._constants:
                self._constants[key] = self.project.add_constant(name, packed(value, packing))
            return self._constants[key]
        return (
            self._ports[owner]
            if owner in self._ports
            else InArena(_fixed(self._memory.offset(owner)), value.type.dtype)
        )

    def _layer(self, call: host.Call) -> list[Argument]:
        """Note what a layer costs, and return its arguments."""
        at, project, kernel = call.layer, self.project, self.kernels[self._compilation.kernel_of[call.layer]]
        written, scratch, before = self._written[at], self._memory.temporaries[at], project.constant_bytes
        arguments = [self._place(call.inputs[n], f"layer{at}_input{n}", packing) for n, packing in written.operands]
        arguments += [*map(self._place, call.outputs), *kernel.instance.sizes]
        for block, (dtype, _) in zip(scratch, written.function.scratch, strict=True):
            arguments.append(InArena(_fixed(self._packing.offsets[block]), dtype))
        sizes = self._memory.live[at], sum(block.typical for block in scratch), project.constant_bytes - before
        work = self._repeats[at] * _multiply_adds(kernel)
        project.costs.append(LayerCost(call.call.origin, str(call.call.checked_type), work, *sizes))
        return arguments

    def _holds(self, writer: EntryWriter, condition: Expr | Element) -> str:
        if isinstance(condition, Element):
            return f"*({writer.spelled(self._place(condition.value))})"
        return writer.spelled(condition)

    def _emit(self, writer: EntryWriter, statements: Sequence[Statement]) -> None:
        lines = writer.lines
        for statement in statements:
            match statement:
                case host.Call(layer):
                    about = comment(
                        f"{shortened(self.project.costs[layer].name, 70)}: {self.project.costs[layer].result}"
                    )
                    writer.layer(layer, self._written[layer].function, self._arguments[layer], about)
                case host.Copy(target, source, size, offset):
                    writer.source.require(STRING)
                    to, start = (writer.spelled(self._place(Value(each, each.type))) for each in (target, source))
                    to = to if offset is ZERO else f"(char*)({to}) + {writer.spelled(offset)}"
                    lines.add(f"memcpy({to}, {start}, {_fixed(size)});")
                case host.Require(condition, parts):
                    status = writer.source.status_of(Fault("argument", ("".join(parts[:1]).partition(", but ")[0],)))
                    lines.add(f"if (!({writer.spelled(condition)})) return {status};")
                case host.If(condition, if_true, if_false):
                    with lines.block(f"if ({self._holds(writer, condition)})"):
                        self._emit(writer, if_true)
                    with lines.block("else"):
                        self._emit(writer, if_false)
                case _:
                    assert isinstance(statement, host.While)
                    self._loop(writer, statement)

    def _loop(self, writer: EntryWriter, loop: host.While) -> None:
        scope, trip = writer.scope, writer.lines.names.fresh("trip")
        tests = [f"{trip} < {writer.spelled(loop.trips)}"] if loop.trips is not None else []
        tests += [self._holds(writer, loop.flag)] if loop.flag is not None else []
        writer.scope = scope.bind(loop.counter, trip, "int64")
        with writer.lines.block(f"for (int64_t {trip} = 0; {' && '.join(tests)}; ++{trip})"):
            self._emit(writer, loop.body)
        writer.scope = scope
