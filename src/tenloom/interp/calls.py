"""Makes the interpreter's calls. Callees get its memory as generated code would give it.

What a callee does there is out of sight. Its writes are found by comparing memory, for races, and all of a
buffer that it may write counts as set. Its reads and its bounds are not checked.
"""

import ctypes
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tenloom.analysis.layout import dense_strides
from tenloom.base import dtypes
from tenloom.base.errors import BoundsError, ProgramError
from tenloom.interp.matrices import MatrixUnit
from tenloom.interp.memory import Cells
from tenloom.interp.thread import Thread
from tenloom.ir import semantics
from tenloom.ir.calls import NATIVE_CALLS, array_parts, imported_llvm, text_of
from tenloom.ir.expr import Expr, Pointer, StringImm
from tenloom.ir.matrices import matrix_call
from tenloom.ir.stmt import PrimFunc
from tenloom.runtime import cache, callback, foreign
from tenloom.runtime.llvm import LinkedCode
from tenloom.target.machine import host


class _Address(NamedTuple):
    value: int
    element_bytes: int


def _c_type(dtype: str) -> Any:
    return ctypes.c_void_p if dtype == "handle" else np.ctypeslib.as_ctypes_type(dtypes.to_numpy(dtype))


class _Call:
    """The arguments of one call."""

    def __init__(self, thread: Thread) -> None:
        self._thread = thread
        self._written: dict[Cells, tuple[Any, Any]] = {}
        self._texts: list[Any] = []

    def _element(self, pointer: Pointer) -> int:
        cells = self._thread.memory[pointer.source]
        position = cells.address([int(self._thread.value(index)) for index in pointer.indices])
        if pointer.access:
            if not 0 <= position <= len(cells.storage.data):
                raise BoundsError(f"a call is given {pointer}, which is outside {cells.storage.name}")
            reach = cells.positions()
            if "w" in pointer.access:
                self._written[cells] = reach, cells.storage.data[reach]
        return int(cells.storage.data.ctypes.data) + position * cells.storage.data.itemsize

    def _address(self, handle: Expr) -> _Address:
        if isinstance(handle, Pointer):
            return _Address(self._element(handle), dtypes.size_of(handle.source.dtype))
        if handle.op == "offset_pointer":
            base = self._address(handle.args[0])
            return base._replace(value=base.value + int(self._thread.value(handle.args[1])) * base.element_bytes)
        if isinstance(handle, StringImm):
            self._texts.append(ctypes.create_string_buffer(handle.value.encode(errors="surrogatepass")))
            return _Address(ctypes.addressof(self._texts[-1]), 1)
        if handle.op not in NATIVE_CALLS:
            raise ProgramError(f"`{handle}` is not an address that a native function can be given")
        return _Address(self._thread.value(handle) or 0, 1)

    def native(self, arg: Expr) -> Any:
        return self._address(arg).value if arg.dtype == "handle" else self._thread.data(arg, arg.dtype).item()

    def packed(self, arg: Expr) -> Any:
        thread = self._thread
        if isinstance(arg, StringImm):
            return arg.value
        if (parts := array_parts(arg)) is not None:
            first, shape, strides = parts
            cells, extents = thread.memory[first.source], [int(thread.value(extent)) for extent in shape]
            is_whole = not strides and len(first.indices) == len(shape) and list(cells.shape) == extents
            steps = cells.strides if is_whole else [int(thread.value(s)) for s in strides or dense_strides(shape)]
            if is_whole and all(extents):
                cells.position([0] * len(extents)), cells.position([extent - 1 for extent in extents])
            return callback.array_at(self._element(first), first.source.dtype, extents, steps, "w" in first.access)
        if arg.dtype == "handle":
            return ctypes.c_void_p(self._address(arg).value)
        value = thread.value(arg)
        return float(value) if arg.dtype in dtypes.FLOATS else bool(value) if arg.dtype == "bool" else int(value)

    def finish(self) -> None:
        for cells, (reach, before) in self._written.items():
            storage, bits = cells.storage, f"u{before.itemsize}"
            if self._thread.roles:
                for position in reach[storage.data[reach].view(bits) != before.view(bits)].tolist():
                    self._thread.note_write(storage, position, True)
            storage.is_set[reach] = True


class Caller:
    """Makes the calls of one function."""

    def __init__(self, function: PrimFunc) -> None:
        self._function, self._matrices, self._matrix_call = function, MatrixUnit(), functools.cache(matrix_call)
        self._stubs: dict[tuple[str, tuple[str, ...], bool], Callable[..., Any]] = {}

    def __call__(self, thread: Thread, expr: Expr, discarded: bool) -> Any:
        """Make a call, and return its result."""
        if instruction := self._matrix_call(expr):
            return self._matrices.run(thread, instruction)
        call, name, args = _Call(thread), text_of(expr.args[0]), expr.args[1:]
        if expr.op == "call_packed":
            result = callback.call_registered(name, [call.packed(arg) for arg in args], uses_result=not discarded)
        else:
            key = name, (expr.dtype, *(arg.dtype for arg in args)), discarded or expr.dtype == "void"
            if key not in self._stubs:
                self._stubs[key] = self._stub(*key)
            result = self._stubs[key](*[call.native(arg) for arg in args])
        call.finish()
        return result if discarded or expr.dtype in ("void", "handle") else semantics.convert(result, expr.dtype)

    @functools.cached_property
    def _foreign(self) -> foreign.Foreign:
        known = foreign.Foreign(host())
        for text in imported_llvm(self._function):
            known.add_import(text)
        return known

    def _stub(self, name: str, types: tuple[str, ...], discarded: bool) -> Callable[..., Any]:
        """Compile a function that only makes the call, so that it is checked and linked as a kernel's is."""
        machine, (result, *params) = host(), types
        args = [(dtype, f"%a{position}") for position, dtype in enumerate(params)]
        # An intrinsic's flag must be a constant, and is always false.
        passed = [(dtype, "false" if dtype == "bool" and name.startswith("llvm.") else ref) for dtype, ref in args]
        declaration, instruction = self._foreign.call(name, result, passed, discarded=discarded)
        for symbol in self._foreign.needed():
            if not foreign.is_loaded(symbol):
                raise foreign.missing_symbol(symbol)
        kind = "void" if discarded else foreign.native_type(result)
        header = ", ".join(f"{foreign.native_type(dtype)} {operand}" for dtype, operand in args)
        body = f"{instruction}\nret void" if discarded else f"%result = {instruction}\nret {kind} %result"
        widened = "zeroext " if kind == "i1" else ""
        text = f"{declaration}\ndefine {widened}{kind} @tenloom_stub({header}) {{\nstart:\n{body}\n}}\n"
        artifact = cache.compiled(self._foreign.linked(f'target triple = "{machine.triple}"\n{text}'), machine)
        code = LinkedCode(artifact.code, ["tenloom_stub"])
        prototype = ctypes.CFUNCTYPE(None if discarded else _c_type(result), *map(_c_type, params))
        stub = prototype(code.addresses["tenloom_stub"])
        vars(stub)["code"] = code  # Keeps it loaded.
        return stub
