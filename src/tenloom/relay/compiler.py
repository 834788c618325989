"""`build`: from a graph to a compiled model."""

import importlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np

from tenloom.base import progress
from tenloom.base.errors import ArgumentError, ProgramError
from tenloom.base.limits import collection_paused, deep_recursion
from tenloom.codegen.llvm.builder import Unit
from tenloom.codegen.llvm.program import define_entry
from tenloom.ir.call_plan import CallPlan, KernelCall, Place
from tenloom.ir.expr import ZERO, IntImm, SizeVar, index_const
from tenloom.ir.stmt import Buffer, IRModule
from tenloom.relay import gpu
from tenloom.relay.blueprint import Blueprint
from tenloom.relay.expr import Constant, Expr, Function
from tenloom.relay.inference import instance_of, key_of
from tenloom.relay.kernels import Compiled, Kernel
from tenloom.relay.memory import Life, plan_arena
from tenloom.relay.passes.fusion import Fused
from tenloom.relay.passes.pipeline import optimize
from tenloom.relay.steps import Step, Steps, Storage, Value
from tenloom.relay.types import TensorType
from tenloom.relay.visit import bind, free_vars, post_order
from tenloom.runtime import cache
from tenloom.runtime.model import Model
from tenloom.runtime.program import Layer, Program, TensorSpec, aligned_bytes
from tenloom.search.library import Records
from tenloom.search.tasks import Task
from tenloom.target.machine import CACHE_LINE_BYTES, Machine, thread_count
from tenloom.target.target import resolve
from tenloom.te.affine import AffineRead

Array = np.ndarray[Any, Any]


def main_function(source: Any) -> Function:
    """Return the graph that a module, a function or a bare value stands for."""
    if isinstance(source, IRModule) and isinstance(source.get("main"), Function):
        source = source["main"]
    if not isinstance(source, Expr):
        raise ProgramError.here(
            f"cannot build a {type(source).__name__}", "Pass a relay.Function, or a module with one as main."
        )
    return source._as_function()


def bind_parameters(function: Function, params: Mapping[str, Any]) -> Function:
    """Make the inputs that `params` names into constants. Other names in it are ignored."""
    if not isinstance(params, Mapping):
        raise ArgumentError.here(f"params is a {type(params).__name__}", "Give a dict of arrays by name.")
    values = {}
    for param in function.params:
        if param.name_hint in params:
            given = params[param.name_hint]
            value = values[param] = given if isinstance(given, Constant) else Constant(given)
            if param.type_annotation not in (None, value.checked_type):
                what = f"the parameter {param.name_hint} is {value.checked_type}, but must be {param.type_annotation}"
                raise ArgumentError.here(what)
    bound: Function = bind(function, values) if values else function
    return bound


def _check(function: Function) -> None:
    for var in free_vars(function):
        raise ProgramError.here(f"the variable {var.name_hint} is not a parameter", "List it, or use relay.free_vars.")
    if any(isinstance(node, Function) for node in post_order(function.body)):
        raise ProgramError.here("a function is used as a value", "Call it.")
    names: set[str] = set()
    for param in function.params:
        if param.name_hint in names:
            raise ProgramError.here(
                f"two inputs are named {param.name_hint!r}", "Inputs are given by name, so rename one."
            )
        names.add(param.name_hint)
    for param, kind in zip(function.params, function.checked_type.arg_types, strict=True):
        if not isinstance(kind, TensorType):
            raise ProgramError.here(
                f"the input {param.name_hint} is {kind}, not a tensor", "Make each tensor an input."
            )


def _spec(buffer: Buffer, function: Function) -> TensorSpec:
    shape = tuple(size.value if isinstance(size, IntImm) else str(size) for size in buffer.shape)
    return TensorSpec(buffer.name, dict(function.attrs.get("narrow_dtypes", ())).get(buffer.name, buffer.dtype), shape)


def operators_of(step: Step) -> tuple[str, ...]:
    """Return the names of the operators that a step's kernel computes."""
    op = step.call.op
    return op.members if isinstance(op, Fused) else (op.name,)


class _Constants:
    """The one block that holds every constant, each in the order that its kernel reads it."""

    def __init__(self, alignment: int) -> None:
        self.alignment = alignment
        self._placed: dict[Hashable, tuple[int, Array]] = {}
        self.size = 0

    def place(self, value: Value, packing: AffineRead | None) -> tuple[int, tuple[int, ...]]:
        constant = value.storage.source
        assert isinstance(constant, Constant)
        key = constant, value.type if packing else None, repr(packing)
        if key not in self._placed:
            array = packing.view(constant._array.reshape(value.type.concrete_shape)) if packing else constant._array
            self._placed[key] = self.size, array
            self.size += -(-array.nbytes // self.alignment) * self.alignment
        return self._placed[key][0], tuple(packing.shape) if packing else value.type.concrete_shape

    def block(self) -> Array:
        block = aligned_bytes(self.size)

        def copy(placed: tuple[int, Array]) -> None:
            offset, array = placed
            end = offset + array.nbytes
            block[offset:end].view(array.dtype).reshape(array.shape)[...] = array
            block[end : end + -end % self.alignment] = 0

        with ThreadPoolExecutor(thread_count()) as threads:  # NumPy copies without the interpreter's lock.
            list(threads.map(copy, sorted(self._placed.values(), key=lambda placed: -placed[1].nbytes)))
        return block


class Compilation:
    """A graph on its way to a model. `model` is the target's label, and `records` defaults to the entered ones."""

    @collection_paused()
    def __init__(self, function: Function, machine: Machine, model: str = "unknown", records: Any = None) -> None:
        records = Records._given_or_entered(records)
        _check(function)
        self.function, self._machine = optimize(function, gpu.skipped_passes(machine), machine), machine
        self._steps = Steps(self.function)
        self.kernels: list[Kernel] = []
        self._kernel_of: list[int] = []
        numbers: dict[Hashable, int] = {}
        for step in self._steps.steps:
            constants = frozenset(
                at for at, each in enumerate(step.inputs) if isinstance(each.storage.source, Constant)
            )
            self._kernel_of.append(numbers.setdefault((key_of(step.call), constants), len(numbers)))
            if len(numbers) > len(self.kernels):
                name = "_".join(["fused", *operators_of(step)[:8]]).replace(".", "_")
                kernel = Kernel(name, instance_of(step.call), constants, machine, model)
                kernel.record = kernel.space.choose(records, kernel.title)
                self.kernels.append(kernel)

    def tasks(self, sizes: Mapping[Any, Any] | None = None) -> list[Task]:
        """Return what there is to tune: a task for each distinct workload, with how often a run calls it."""
        storages = {value.storage for step in self._steps.steps for value in step.inputs}
        weights = sum(each.source._array.nbytes for each in storages if isinstance(each.source, Constant))
        tasks: dict[str, Task] = {}
        for number in self._kernel_of:
            kernel = self.kernels[number]
            task = Task.automatic(kernel.title, kernel.space, sizes=sizes or {}, calls=0, weight_bytes=weights)
            tasks.setdefault(kernel.space.workload.key, task).calls += 1
        return list(tasks.values())

    def _compile_kernels(self) -> list[Compiled]:
        with ThreadPoolExecutor(1) as background:
            waiting: list[Callable[[], Compiled]] = []
            for kernel in self.kernels:
                progress.report("compiling kernels", len(waiting), len(self.kernels))
                waiting.append(kernel.start(background))
            compiled = [wait() for wait in waiting]
        progress.report("compiling kernels", len(compiled), len(compiled))
        return compiled

    def _buffers(self) -> tuple[dict[Storage, Buffer], dict[Storage, Buffer]]:
        results = self._steps.results
        names = self.function.attrs.get("output_names") or [f"output{at}" for at in range(len(results))]
        if len(names) != len(results):
            raise ProgramError.here(f"there are {len(names)} output names for {len(results)} outputs")
        inputs = {s: Buffer(var.name_hint, s.type.shape, s.type.dtype) for var, s in self._steps.inputs.items()}
        outputs = {v.storage: Buffer(name, v.type.shape, v.type.dtype) for name, v in zip(names, results, strict=True)}
        known = frozenset().union(*(size.free for buffer in inputs.values() for size in buffer.shape))
        for var in {var for kernel in self.kernels for var in kernel.instance.sizes} - known:
            raise ProgramError.here(f"the size {var.name} is not a dimension of any input", "Give it a value.")
        return inputs, outputs

    def _lives(self, external: Mapping[Storage, Buffer]) -> dict[Storage, Life]:
        lives: dict[Storage, Life] = {}
        for number, step in enumerate(self._steps.steps):
            for storage, kind in step.outputs:
                if storage not in external:
                    lives[storage] = Life(kind._bytes(), number, number)
            for storage, _ in [*step.inputs, *(condition for condition, _ in step.guards)]:
                if storage in lives:
                    lives[storage].last = number
        return lives

    def _plan(self, compiled: Sequence[Compiled], constants: _Constants, buffers: Any) -> CallPlan:
        inputs, outputs = buffers
        external = {**inputs, **outputs}
        lives = self._lives(external)
        offsets, arena_bytes = plan_arena(list(lives.values()), constants.alignment)
        block, arena = (Buffer(name, (SizeVar(f"{name}_bytes", "int64"),), "uint8") for name in ("constants", "arena"))

        def place(value: Value, packing: AffineRead | None = None) -> Place:
            storage, kind = value
            if isinstance(storage.source, Constant):
                offset, shape = constants.place(value, packing)
                return Place(block, index_const(offset), tuple(map(index_const, shape)), kind.dtype)
            if storage in external:
                return Place(external[storage], ZERO, kind.shape, kind.dtype)
            return Place(arena, offsets[lives[storage]], kind.shape, kind.dtype)

        calls = []
        for step, number in zip(self._steps.steps, self._kernel_of, strict=True):
            (operands, artifact), kernel = compiled[number], self.kernels[number]
            places = [
                *(place(step.inputs[each.position], each.packing) for each in operands),
                *map(place, step.outputs),
            ]
            guards = tuple((place(condition), side) for condition, side in step.guards)
            symbol = artifact.signatures[0].symbol
            calls.append(KernelCall(symbol, (*places, *kernel.instance.sizes), guards, kernel.operations))
        parameters = tuple(inputs.values()), tuple(outputs.values()), block, arena
        return CallPlan(*parameters, arena_bytes, tuple(calls), self.function.requirements)

    @collection_paused()
    @deep_recursion()
    def program(self) -> Program:
        """Compile the kernels and the entry functions, and pack the constants."""
        device = self._machine.gpu
        buffers, constants = self._buffers(), _Constants(gpu.ALIGNMENT if device else CACHE_LINE_BYTES)
        compiled = self._compile_kernels()
        plan, unit = self._plan(compiled, constants, buffers), Unit(self._machine)
        signatures, calls = (
            gpu.define_device_entry(unit, plan, device.kind) if device else (define_entry(unit, plan), None)
        )
        entry = cache.compiled(unit.text(), self._machine, optimize=False)
        entry = replace(entry, signatures=signatures, faults=tuple(unit.faults))
        # Different calls can come to the same code, which must be linked once.
        artifacts = {each.identity: each.artifact for each in compiled}
        numbers = {identity: number for number, identity in enumerate(artifacts)}
        layers = tuple(
            Layer(step.call.origin, operators_of(step), numbers[compiled[number].identity], str(step.call.checked_type))
            for step, number in zip(self._steps.steps, self._kernel_of, strict=True)
        )
        inputs, outputs = (tuple(_spec(each, self.function) for each in side) for side in (plan.inputs, plan.outputs))
        blueprint = Blueprint.of(self._steps, [self.kernels[number] for number in self._kernel_of])
        return Program(
            inputs, outputs, layers, entry, tuple(artifacts.values()), constants.block(), blueprint=blueprint, gpu=calls
        )


def build(graph: Any, target: Any = None, params: Mapping[str, Any] | None = None, *, records: Any = None) -> Model:
    """Compile a function, or a module's `main`. The inputs that `params` names become constants.

    Kernels take their schedules from the tuning `records`, where those have any.
    """
    function = bind_parameters(main_function(graph), params or {})
    target = resolve(target)
    compilation = Compilation(function, target.machine, target.model, records)
    if target.machine.is_plain_c:  # That package is built on this one.
        model: Model = importlib.import_module("tenloom.micro.model").CModel(function, compilation)
        return model
    return Model(compilation.program())
