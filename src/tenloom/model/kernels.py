"""Compiles fused calls. The cache is asked first, by what a call computes, so a hit schedules nothing."""

from __future__ import annotations

import functools
import hashlib
import json
from collections.abc import Callable, Collection, Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

from tenloom.auto.choices import Choices
from tenloom.base import dtypes, progress
from tenloom.base.context import PassContext
from tenloom.base.limits import deep_recursion
from tenloom.base.system import forking
from tenloom.codegen.llvm.builder import Unit
from tenloom.codegen.llvm.entry import CALLED_BY_A_MODEL, define_kernel
from tenloom.driver.backends import GPU_HOOKS_IN_USE
from tenloom.driver.build import compile_functions
from tenloom.ir import ops
from tenloom.ir.expr import ZERO, Expr
from tenloom.ir.stmt import PrimFunc
from tenloom.model.definition import KernelDefinition, KernelOperand
from tenloom.model.operations import operations_of
from tenloom.model.scaled_sizes import with_scaled_sizes
from tenloom.passes.pipeline import lower_function
from tenloom.relay.inference import Instance
from tenloom.runtime import cache
from tenloom.runtime.artifact import Artifact, find_artifacts
from tenloom.target.machine import Machine, thread_count
from tenloom.te.affine import AffineRead
from tenloom.te.define import compute
from tenloom.te.describe import Description, describe
from tenloom.te.narrow.arithmetic import arithmetic_of
from tenloom.te.schedule import Schedule
from tenloom.te.tensor import ComputeOp, PlaceholderOp, Tensor, post_order

# With fewer, starting a process costs about what it saves.
_KERNELS_PER_PROCESS = 2


class Compiled(NamedTuple):
    """A kernel's object code. It takes its operands, then the call's outputs, then the symbolic dimensions."""

    operands: Sequence[KernelOperand]
    artifact: Artifact

    @property
    def identity(self) -> Hashable:
        """A key that is equal for identical code. A CPU kernel's symbol is a hash of its content."""
        return self.artifact if self.artifact.device else self.artifact.signatures[0].symbol


class Tuned(NamedTuple):
    """What a tuner chose for a kernel."""

    schedule: Callable[[], Schedule]
    trace: object  # Identifies the schedule, for the cache.
    origin: str


def _copy(tensor: Tensor) -> Tensor:
    copy: Tensor = compute(tensor.shape, lambda *at: tensor(*at), "copy")
    return copy


def settings_key(machine: Machine) -> str | None:
    """Return what, beside a program, decides its code. None if users' own passes have a say."""
    context = PassContext.current()
    if context.instruments or context._option("tir.add_lower_pass"):
        return None
    if machine.gpu and any(in_use() for in_use in GPU_HOOKS_IN_USE):
        return None
    options = context.opt_level, context.required_pass, context.disabled_pass, context.config
    return repr((cache.compiler_version(), replace(machine, features=frozenset()), sorted(machine.features), options))


class Kernel:
    """A computation, of which the inputs at some positions are constants, for one machine.

    `original` is what it was before it was rewritten in narrower arithmetic.
    """

    def __init__(
        self, name: str, instance: Instance, constants: frozenset[int], machine: Machine,
        original: Instance | None = None,
    ) -> None:  # fmt: skip
        self._original = original or instance
        self.name, self.instance, self._constants, self._machine = name, instance, constants, machine
        self.tuned: Tuned | None = None
        self.packed_inputs: dict[int, AffineRead] = {}  # The constants that its definition takes packed.
        self._context, self._settings = PassContext.current(), settings_key(machine)
        self.outputs: list[Tensor] = []
        for tensor in instance.outputs:
            fresh = not isinstance(tensor.op, PlaceholderOp) and tensor not in self.outputs
            self.outputs.append(tensor if fresh else _copy(tensor))
        args = [*instance.inputs, *self.outputs, *instance.sizes]
        self.definition = KernelDefinition(args, machine, [instance.inputs[at] for at in constants])

    @property
    def title(self) -> str:
        """The name, and the type of the result."""
        return f"{self.name} {self.instance.type}"

    @functools.cached_property
    def schedule(self) -> Schedule:
        """The tuned schedule, or else the automatic one."""
        return self.tuned.schedule() if self.tuned else self.definition.by_rules(Choices())

    @functools.cached_property
    def operations(self) -> Expr:
        """How many arithmetic operations on data the definition asks for."""
        return operations_of(self._original)

    @functools.cached_property
    def arithmetic(self) -> str:
        """The dtype that it multiplies in, or else that it computes in."""
        allowed = arithmetic_of(self.outputs, self._machine)
        if allowed == "tf32" and not any(
            x.intrinsic for each in self.schedule.stages for x in each._plan.marks.values()
        ):
            return "float32"
        return allowed

    @functools.cached_property
    def traffic(self) -> Expr:
        """The memory traffic in bytes: operands and results. Of an embedding table, only the gathered rows count."""
        counts = {each: ops.product(each.shape) for each in (*self.instance.inputs, *self.outputs)}
        for op in post_order(each.op for each in self.outputs):
            if isinstance(op, ComputeOp) and not op.reduce_axis:
                for load in op.formula.loads():
                    if load.source in counts and any(index.reads for index in load.indices):
                        counts[load.source] = ops.binary("min", counts[load.source], ops.product(op.shape))
        return sum((count * dtypes.size_of(each.dtype) for each, count in counts.items()), ZERO)

    def function(self) -> tuple[PrimFunc, list[KernelOperand]]:
        """Return the scheduled function, less what is packed while compiling, and its operands."""
        function, operands = self.definition.packed_function(self.schedule)
        return function, [each for each in operands if each.position < len(self.instance.inputs)]

    def taking_packed(self, instance: Instance, at: int, packing: AffineRead) -> Kernel:
        """Return the kernel of a definition that differs only in taking one constant packed."""
        with self._context:
            kernel = Kernel(self.name, instance, self._constants - {at}, self._machine, self._original)
        kernel.packed_inputs = {**self.packed_inputs, at: packing}
        return kernel

    def generalized(self) -> tuple[Kernel, Sequence[Expr]]:
        """Return the kernel to compile for this one, which may serve others too, and the values of its sizes."""
        found = None if self.tuned or self._machine.gpu else with_scaled_sizes(self.instance)
        if found is None:
            return self, self.instance.sizes
        with self._context:
            return Kernel(self.name, found[0], self._constants, self._machine), found[1]

    @functools.cached_property
    def _description(self) -> Description | None:
        return None if self._settings is None else describe(self.instance.inputs, self.outputs, self.instance.sizes)

    @functools.cached_property
    def key(self) -> str | None:
        """The cache key of the code. None if the code depends on Python objects, whose effects must be seen."""
        text = self._description and self._description.text
        return text and repr((self._settings, sorted(self._constants), text, self.tuned and self.tuned.trace))

    def recalled(self) -> Compiled | None:
        """Return the code if it is in the cache."""
        stored = None if self.key is None else cache.recall(self.key)
        if stored is None or self._description is None:
            return None
        listed, lines = json.loads(stored.partition(b"\n")[0])
        operands = [KernelOperand(position, packing and AffineRead(*packing)) for position, packing in listed]
        artifact = next(find_artifacts(stored, self.name))
        return Compiled(operands, artifact.with_lines(dict(zip(lines, self._description.lines, strict=True))))

    @deep_recursion()
    def start(self) -> Callable[[], Compiled]:
        """Do the part of compiling that is Python. Return the rest, which another thread can run beside the next."""
        function, operands = self.function()

        def remembered(artifact: Artifact) -> Compiled:
            if self.key is not None and self._description is not None:
                header = json.dumps([operands, self._description.lines]).encode()
                cache.remember(self.key, header + b"\n" + artifact.to_bytes())
            return Compiled(operands, artifact)

        if self._machine.gpu is not None:
            compiled = remembered(compile_functions({self.name: function}, self._machine))
            return lambda: compiled
        unit, symbol = Unit(self._machine), "tenloom_kernel_of_a_model"
        lowered = lower_function(function, self._machine).with_attr(CALLED_BY_A_MODEL, True)
        signature = define_kernel(unit, lowered, self.name, symbol, ())
        # Named by its content, so that kernels compiled at different times link together.
        text = unit.text()
        content = f"{sorted(self._machine.features)}{text}"
        unique = f"tenloom_kernel_{hashlib.sha256(content.encode()).hexdigest()[:32]}"

        def finish() -> Compiled:
            code = cache.compiled(text.replace(symbol, unique), self._machine, passes=unit.passes)
            return remembered(replace(code, signatures=(signature._replace(symbol=unique),), faults=tuple(unit.faults)))

        return finish


def _compile_on_processes(kernels: Collection[Kernel], report: Callable[[int], None]) -> dict[Kernel, Compiled]:
    """Compile what other processes can help with, if that is worth their start."""
    # A GPU's compiler may use the driver, which a forked process cannot.
    shared = sorted((each for each in kernels if each.key and not each._machine.gpu), key=lambda k: -len(k.key or ""))
    processes = min(thread_count(), len(shared) // _KERNELS_PER_PROCESS)
    if processes < 2 or not forking.can_fork():
        return {}
    tasks = [functools.partial(lambda kernel: kernel.start()(), each) for each in shared]
    return {shared[at]: code for at, code in forking.share(tasks, processes, report).items()}


def compile_kernels(kernels: Sequence[Kernel]) -> list[Compiled]:
    """Return the code of each kernel."""

    def report(started: int) -> None:
        progress.report("compiling kernels", len(done) + started, len(first))

    first: dict[Hashable, Kernel] = {}
    distinct = [first.setdefault(each.key or each, each) for each in kernels]
    done = {each: code for each in first.values() if (code := each.recalled()) is not None}
    done |= _compile_on_processes([each for each in first.values() if each not in done], report)
    with ThreadPoolExecutor(1) as background:
        waiting: dict[Kernel, Future[Compiled]] = {}
        for kernel in (each for each in first.values() if each not in done):
            report(len(waiting))
            waiting[kernel] = background.submit(kernel.start())
        done |= {kernel: future.result() for kernel, future in waiting.items()}
    report(0)
    return [done[each] for each in distinct]
