"""Compiles one fused call. The cache is asked first, by what the call computes, so a hit schedules nothing."""

from __future__ import annotations

import functools
import hashlib
import json
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import NamedTuple

from tenloom.auto.cpu import schedule_for
from tenloom.base.context import PassContext
from tenloom.base.limits import deep_recursion
from tenloom.codegen.llvm.builder import Unit
from tenloom.codegen.llvm.entry import define_kernel
from tenloom.ir import ops
from tenloom.ir.expr import ZERO, Expr, Load
from tenloom.ir.stmt import Allocate, Buffer, PrimFunc, Seq, Stmt, sequence
from tenloom.ir.visit import buffers_read, buffers_written, subexpressions
from tenloom.passes.pipeline import lower_function
from tenloom.relay.evaluate import AffineRead
from tenloom.relay.inference import Instance
from tenloom.runtime import cache
from tenloom.runtime.artifact import Artifact, find_artifacts
from tenloom.target.machine import Machine
from tenloom.te.define import compute
from tenloom.te.describe import describe
from tenloom.te.emit import to_function
from tenloom.te.schedule import Schedule
from tenloom.te.tensor import ComputeOp, PlaceholderOp, Tensor, post_order


class Operand(NamedTuple):
    """A kernel's input: one of the call's, as it is or, if it is a constant, packed while compiling."""

    position: int
    packing: AffineRead | None


class Compiled(NamedTuple):
    """A kernel's code. It takes its operands, then the call's outputs, then the symbolic sizes."""

    operands: Sequence[Operand]
    artifact: Artifact


def _copy(tensor: Tensor) -> Tensor:
    copy: Tensor = compute(tensor.shape, lambda *at: tensor(*at), "copy")
    return copy


def _without_writes(stmt: Stmt, buffers: set[Buffer]) -> Stmt:
    """Drop the outermost nests that fill some buffers."""
    if isinstance(stmt, Allocate):
        return replace(stmt, body=_without_writes(stmt.body, buffers))
    parts = stmt.stmts if isinstance(stmt, Seq) else (stmt,)
    return sequence(part for part in parts if buffers.isdisjoint(buffers_written(part)))


class Kernel:
    """A computation, of which the inputs at some positions are constants, for one machine."""

    def __init__(self, name: str, instance: Instance, constants: frozenset[int], machine: Machine) -> None:
        self.name, self.instance, self._constants, self._machine = name, instance, constants, machine
        self._context = PassContext.current()
        self.outputs: list[Tensor] = []
        for tensor in instance.outputs:
            fresh = not isinstance(tensor.op, PlaceholderOp) and tensor not in self.outputs
            self.outputs.append(tensor if fresh else _copy(tensor))

    @functools.cached_property
    def _scheduled(self) -> tuple[Schedule, list[Tensor]]:
        with self._context:
            return schedule_for(self.outputs, self._machine, {self.instance.inputs[at] for at in self._constants})

    @property
    def schedule(self) -> Schedule:
        """The automatic schedule."""
        return self._scheduled[0]

    @functools.cached_property
    def operations(self) -> Expr:
        """How many arithmetic operations on data the definition asks for."""
        total: Expr = ZERO
        for op in post_order(each.op for each in self.outputs):
            if isinstance(op, ComputeOp):
                formula = op._formula
                parts = [each for each in subexpressions(*formula.values) if each.reads and not each.is_index]
                count = sum(not isinstance(each, Load) and each.op != "if_then_else" for each in parts)
                extents = [span.extent for span in formula.spans.values()]
                fixed = [each for each in extents if not each.reads and each.free <= set(self.instance.sizes)]
                total += ops.product([*op.shape, *fixed]) * (count + (formula.combiner is not None))
        return total

    def function(self) -> tuple[PrimFunc, list[Operand]]:
        """Return the scheduled function, less what is packed while compiling, and its operands."""
        (schedule, tables), inputs = self._scheduled, self.instance.inputs
        packed: dict[Tensor, Operand] = {}
        for table in tables:
            op = schedule[table].op
            load = op._formula.values[0]
            if isinstance(load, Load) and load.source in inputs and (read := AffineRead.of(load, op)):
                packed[table] = Operand(inputs.index(load.source), read)
        function = to_function(schedule, [*inputs, *packed, *self.outputs, *self.instance.sizes])
        operands = [*(Operand(position, None) for position in range(len(inputs))), *packed.values()]
        given, rest = function.params[: len(operands)], function.params[len(operands) :]
        body = _without_writes(function.body, {each for each in given if isinstance(each, Buffer)})
        read_from = buffers_read(body)
        used = [(param, operand) for param, operand in zip(given, operands, strict=True) if param in read_from]
        return replace(function, params=(*(param for param, _ in used), *rest), body=body), [each for _, each in used]

    def _cache_key(self) -> str | None:
        context = self._context
        text = describe(self.instance.inputs, self.outputs, self.instance.sizes)
        if text is None or context.instruments or context._option("tir.add_lower_pass"):
            return None
        options = context.opt_level, context.required_pass, context.disabled_pass, context.config
        machine = replace(self._machine, features=frozenset()), sorted(self._machine.features)
        return repr((cache.compiler_version(), machine, options, sorted(self._constants), text))

    @deep_recursion()
    def start(self, background: Executor) -> Callable[[], Compiled]:
        """Begin compiling, and return what waits for the result. LLVM runs in the background."""
        key = self._cache_key()
        stored = None if key is None else cache.recall(key)
        if stored is not None:
            listed = json.loads(stored.partition(b"\n")[0])
            known = [Operand(position, packing and AffineRead(*packing)) for position, packing in listed]
            return lambda: Compiled(known, next(find_artifacts(stored, self.name)))

        function, operands = self.function()
        unit, symbol = Unit(self._machine), "tenloom_kernel_of_a_model"
        signature = define_kernel(unit, lower_function(function, self._machine), self.name, symbol, ())
        # Named by its content, so that kernels compiled at different times link together.
        text = unit.text()
        unique = f"tenloom_kernel_{hashlib.sha256(text.encode()).hexdigest()[:32]}"

        def finish() -> Compiled:
            code = cache.compiled(text.replace(symbol, unique), self._machine, auto_vectorize=not unit.has_vectors)
            artifact = replace(code, signatures=(signature._replace(symbol=unique),), faults=tuple(unit.faults))
            if key is not None:
                cache.remember(key, json.dumps(operands).encode() + b"\n" + artifact.to_bytes())
            return Compiled(operands, artifact)

        return background.submit(finish).result
