"""Generates calls out of a kernel, and assertions. Lowering has taken them out of vector loops."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

from tenloom.analysis.layout import dense_strides
from tenloom.base import dtypes
from tenloom.base.errors import ProgramError
from tenloom.codegen.llvm import casts, values
from tenloom.codegen.llvm.builder import Builder
from tenloom.codegen.llvm.scope import Scope, Service, failing, service
from tenloom.codegen.llvm.values import Value
from tenloom.ir.calls import NATIVE_CALLS, array_parts, text_of
from tenloom.ir.expr import Expr, Pointer, StringImm
from tenloom.runtime.signature import Fault

if TYPE_CHECKING:
    from tenloom.codegen.llvm.expressions import Evaluator

CALLS = NATIVE_CALLS | {"call_packed", "assert"}


class Caller:
    """Writes the calls of one statement."""

    def __init__(self, builder: Builder, scope: Scope, evaluator: Evaluator) -> None:
        self._builder, self._scope, self._evaluator = builder, scope, evaluator

    def emit(self, call: Expr, *, discarded: bool) -> Value:
        """Make a call or an assertion. `discarded` says that nothing uses its result."""
        builder = self._builder
        if call.op == "assert":
            with failing(builder, self._scope, self._evaluator.value(~call.args[0]).ref) as report:
                report(Fault("assertion", (text_of(call.args[1]),)), 0, 0)
            return Value("", "void")
        builder.unit.needs_all_passes = True  # To inline what is imported.
        result = self._packed(call, discarded) if call.op == "call_packed" else self._native(call, discarded)
        builder.calls += call.op != "call_pure_extern"
        return Value(result, call.dtype)

    def _address(self, handle: Expr) -> tuple[str, str]:
        """Return a handle's value, and the dtype of what it points at."""
        if isinstance(handle, Pointer):
            return self._evaluator.address(handle), handle.source.dtype
        if handle.op == "offset_pointer":
            base, dtype = self._address(handle.args[0])
            element = values.element_type(values.stored_as(dtype))
            distance = self._evaluator.value(handle.args[1], "int64")
            return self._builder.pure(f"getelementptr {element}, ptr {base}, {distance.typed}"), dtype
        if isinstance(handle, StringImm):
            return self._builder.unit.text_constant(handle.value), "uint8"
        if handle.op not in NATIVE_CALLS:
            raise ProgramError(f"`{handle}` is not an address that a native function can be given")
        return self.emit(handle, discarded=False).ref, "uint8"

    def _native(self, call: Expr, discarded: bool) -> str:
        builder = self._builder
        args = [
            (arg.dtype, self._address(arg)[0] if arg.dtype == "handle" else self._evaluator.value(arg).ref)
            for arg in call.args[1:]
        ]
        declaration, text = builder.unit.foreign.call(text_of(call.args[0]), call.dtype, args, discarded=discarded)
        builder.unit.declare(declaration)
        if discarded or call.dtype == "void":
            builder.do(text) if text.startswith("call void") else builder.value(text)
            return ""
        return builder.value(text)

    def _encoded(self, arg: Expr) -> tuple[list[Any], list[str]]:
        """Return an argument's description and its words, as `runtime/callback.py` reads them."""
        evaluator = self._evaluator
        if isinstance(arg, StringImm):
            return ["text", arg.value], []
        if (parts := array_parts(arg)) is not None:
            first, shape, strides = parts
            sizes = [evaluator.value(size, "int64").typed for size in (*shape, *(strides or dense_strides(shape)))]
            kind = ["array", first.source.dtype, len(shape), "w" in first.access]
            return kind, [f"ptr {evaluator.address(first)}", *sizes]
        if arg.dtype == "handle":
            return ["handle"], [f"ptr {self._address(arg)[0]}"]
        if arg.dtype in dtypes.FLOATS:
            return ["float"], [casts.cast(self._builder, evaluator.value(arg), "float64").typed]
        return [{"bool": "bool", "uint64": "uint"}.get(arg.dtype, "int")], [evaluator.value(arg, "int64").typed]

    def _packed(self, call: Expr, discarded: bool) -> str:
        builder, encoded = self._builder, [self._encoded(arg) for arg in call.args[1:]]
        words = [word for _, each in encoded for word in each]
        memory = builder.alloca(f"[{max(1, len(words))} x i64]", "words")
        for position, word in enumerate(words):
            builder.do(f"store {word}, ptr {builder.pure(f'getelementptr i64, ptr {memory}, i64 {position}')}")
        description = json.dumps([text_of(call.args[0]), not discarded, [kind for kind, _ in encoded]])
        operands = f"ptr %context, ptr {builder.unit.text_constant(description)}, ptr {memory}"
        ticket = builder.value(f"call i64 {service(builder, Service.CALL_PYTHON)}({operands})")
        with failing(builder, self._scope, builder.value(f"icmp ne i64 {ticket}, 0")) as report:
            report(Fault("python", ("a registered function raised an exception",)), ticket, 0)
        return builder.value(f"trunc i64 {builder.value(f'load i64, ptr {memory}')} to i32")
