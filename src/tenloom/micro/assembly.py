"""From a fused graph to a C project: a function for each distinct kernel, its constants, and the arena."""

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
from tenloom.codegen.c.functions import WrittenFunction
from tenloom.codegen.c.project import Argument, Call, InArena, Project, alignment_of
from tenloom.driver.c import C_PASSES
from tenloom.ir.expr import constant_value
from tenloom.ir.stmt import Buffer
from tenloom.micro import arena
from tenloom.micro.arena import Block
from tenloom.passes.pipeline import lower_function
from tenloom.relay.compiler import Compilation, operators_of
from tenloom.relay.expr import Constant
from tenloom.relay.kernels import Kernel
from tenloom.relay.steps import Step, Storage, Value
from tenloom.relay.types import TensorType
from tenloom.runtime.c.sources import LayerCost, Port
from tenloom.search.spaces import Operand
from tenloom.te.affine import AffineRead
from tenloom.te.schedule import create_schedule
from tenloom.te.tensor import ComputeOp, post_order


class _Written(NamedTuple):
    """A kernel's function. `in_place` pairs an input with an output that may overwrite it, by their positions."""

    function: WrittenFunction
    operands: Sequence[Operand]
    in_place: Sequence[tuple[int, int]]


def _bytes(kind: TensorType) -> int:
    return math.prod(kind.concrete_shape) * dtypes.size_of(kind.dtype)


def _multiply_adds(kernel: Kernel) -> int:
    """Count the terms of the sums of products in a definition, those of padding too."""
    total = 0
    for op in post_order(each.op for each in kernel.outputs):
        formula = op._formula if isinstance(op, ComputeOp) else None
        if formula and formula.combiner and (formula.combiner.operator, formula.values[0].op) == ("add", "mul"):
            extents = [*op.output(0).shape, *(span.extent for span in formula.spans.values())]
            total += math.prod(constant_value(extent) or 0 for extent in extents)
    return total


def _bounds(values: Sequence[Value], operand: Operand) -> Interval | None:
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
    other.record = None
    other.schedule = kernel.space._by_rules(Choices({"lean": 1})) if scheduled else create_schedule(outputs)
    return other


class Assembly:
    """`lean` lists the kernels that give up speed for scratch. Unless `scheduled`, every kernel is plain loops."""

    @collection_paused()
    @deep_recursion()
    def __init__(self, compilation: Compilation, *, lean: Collection[int] = (), scheduled: bool = True) -> None:
        self._compilation, self._steps = compilation, compilation._steps.steps
        self.kernels = [_variant(each, at in lean, scheduled) for at, each in enumerate(compilation.kernels)]
        self.project = Project(compilation._machine)
        self._ports = self._declare_ports()
        self._constants: dict[Hashable, str] = {}
        written = []
        for number in range(len(compilation.kernels)):
            progress.report("writing kernels", number, len(compilation.kernels))
            with compilation.kernels[number]._context:
                written.append(self._write(number))
        progress.report("writing kernels", len(written), len(written))
        self._call([written[number] for number in compilation._kernel_of])

    def _declare_ports(self) -> dict[Storage, int]:
        inputs, outputs = self._compilation._buffers()
        ports = []
        for storage, buffer in (*inputs.items(), *outputs.items()):
            shape = tuple(size for extent in buffer.shape if (size := constant_value(extent)) is not None)
            if len(shape) < len(buffer.shape):
                what = f"{buffer.name} has the shape {list(buffer.shape)}, and C needs every size to be known"
                raise TargetError.here(what, "Fix the sizes with shapes=, or --shape.")
            ports.append(Port(buffer.name, buffer.dtype, shape, storage in outputs))
        for requirement in self._compilation.function.requirements:
            if constant_value(requirement.condition) == 0:
                raise ProgramError.here(requirement.message)
        encodings = self._compilation.function.attrs.get("encodings", ())
        self.project.ports, self.project.encodings = ports, {name: (scale, zero) for name, scale, zero in encodings}
        return {storage: position for position, storage in enumerate((*inputs, *outputs))}

    def _write(self, number: int) -> _Written:
        compilation, kernel = self._compilation, self.kernels[number]
        layers = [at for at, each in enumerate(compilation._kernel_of) if each == number]
        steps, count = [self._steps[at] for at in layers], len(kernel.instance.inputs)
        function, _, given = kernel.space.emit(kernel.schedule)
        operands = dict(zip(function.params, given or (), strict=True))
        pairs = [(a, b) for a, b in in_place_pairs(function) if dtypes.size_of(a.dtype) == dtypes.size_of(b.dtype)]
        known = {
            param: bounds
            for param, operand in operands.items()
            if isinstance(param, Buffer) and operand.position < count
            if (bounds := _bounds([step.inputs[operand.position] for step in steps], operand))
        }
        pairs = [(a, b) for a, b in pairs if kernel.instance.inputs[operands[a].position] not in kernel.space.constants]
        names = operators_of(steps[0])
        made = self.project.add_function(
            f"layer{layers[0]}_{names[0]}",
            lower_function(function, compilation._machine, C_PASSES),
            {each for pair in pairs for each in pair},
            known,
            f"{', '.join(names)}: {kernel.instance.type}",
        )
        in_place = sorted((operands[a].position, operands[b].position - count) for a, b in pairs)
        return _Written(made, [each for each in operands.values() if each.position < count], in_place)

    def _blocks(self, written: Sequence[_Written]) -> dict[Storage, Block]:
        """Return the block of each intermediate tensor. One that can overwrite a dying input has the same."""
        last = {}
        for number, step in enumerate(self._steps):
            for value in (*step.outputs, *step.inputs, *(condition for condition, _ in step.guards)):
                last[value.storage] = number
        blocks: dict[Storage, Block] = {}
        for number, (step, kernel) in enumerate(zip(self._steps, written, strict=True)):
            for position, (storage, kind) in enumerate(step.outputs):
                if storage in self._ports:
                    continue
                block = self._overwritten(step, kernel, position, blocks, number)
                blocks[storage] = block or Block(_bytes(kind), alignment_of(kind.dtype), number, number)
                blocks[storage].last = last[storage]
        return blocks

    @staticmethod
    def _overwritten(
        step: Step, kernel: _Written, output: int, blocks: dict[Storage, Block], number: int
    ) -> Block | None:
        for position, _ in (pair for pair in kernel.in_place if pair[1] == output):
            storage, kind = step.inputs[position]
            uses = {at for at, each in enumerate(step.inputs) if each.storage is storage}
            block = blocks.get(storage)
            # Memory that is written as one type and read as another in one function would break C's aliasing rules.
            alike = kind.dtype == step.outputs[output].type.dtype and not step.guards
            if block and block.last == number and alike and all((at, output) in kernel.in_place for at in uses):
                return block
        return None

    def _constant(self, name: str, value: Value, packing: AffineRead | None) -> str:
        constant = value.storage.source
        assert isinstance(constant, Constant)
        key = constant, value.type if packing else None, repr(packing)
        if key not in self._constants:
            array = constant._array.reshape(value.type.concrete_shape)
            self._constants[key] = self.project.add_constant(name, packing.view(array) if packing else array)
        return self._constants[key]

    def _call(self, written: Sequence[_Written]) -> None:
        project, blocks = self.project, self._blocks(written)
        scratch = [
            [(Block(size, alignment_of(dtype), at, at), dtype) for dtype, size in kernel.function.scratch]
            for at, kernel in enumerate(written)
        ]
        every = [*dict.fromkeys(blocks.values()), *(block for own in scratch for block, _ in own)]
        offsets, project.arena_bytes = arena.plan(every)
        live = arena.live_bytes(every, len(written))

        def place(value: Value, name: str, packing: AffineRead | None = None) -> Argument:
            if isinstance(value.storage.source, Constant):
                return self._constant(name, value, packing)
            if value.storage in self._ports:
                return self._ports[value.storage]
            return InArena(offsets[blocks[value.storage]], value.type.dtype)

        for at, (step, kernel) in enumerate(zip(self._steps, written, strict=True)):
            before = project.constant_bytes
            arguments = [
                *(
                    place(step.inputs[each.position], f"layer{at}_input{each.position}", each.packing)
                    for each in kernel.operands
                ),
                *(place(value, "") for value in step.outputs),
                *(InArena(offsets[block], dtype) for block, dtype in scratch[at]),
            ]
            guards = [(place(condition, f"layer{at}_condition"), side) for condition, side in step.guards]
            cost = LayerCost(
                step.call.origin,
                str(step.call.checked_type),
                _multiply_adds(self._compilation.kernels[self._compilation._kernel_of[at]]),
                live[at],
                sum(block.size for block, _ in scratch[at]),
                project.constant_bytes - before,
            )
            project.calls.append(Call(kernel.function, arguments, cost, guards))
