"""Builds statements with Python's `with`, for `te.extern` and for the bodies of intrinsics."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from tenloom.base import dtypes
from tenloom.base.errors import ProgramError, user_line
from tenloom.base.limits import deep_recursion
from tenloom.ir import ops
from tenloom.ir.expr import ONE, ZERO, Arithmetic, Expr, SizeVar, Var
from tenloom.ir.stmt import (
    PARALLEL_PRAGMAS,
    PRAGMAS,
    THREAD_TAGS,
    Allocate,
    Buffer,
    Evaluate,
    For,
    If,
    Let,
    LoopKind,
    Stmt,
    While,
    checked_scope,
    sequence,
)
from tenloom.ir.vectors import Vector
from tenloom.ir.visit import substitute_in

__all__ = ["BufferVar", "IRBuilder", "create"]

_KINDS = {
    "serial": LoopKind.SERIAL,
    "parallel": LoopKind.PARALLEL,
    "vectorize": LoopKind.VECTORIZED,
    "unroll": LoopKind.UNROLLED,
}
_LAUNCHES = ("thread_extent", "virtual_thread")
_PRAGMAS = tuple(f"pragma_{name}" for name in (*PRAGMAS, *PARALLEL_PRAGMAS))


def _index(value: Any, role: str) -> Expr:
    return ops.as_index(ops.convert_index(value, role))


class BufferVar(Arithmetic):
    """A buffer to read and assign to. One index counts in row-major order. As a value, it is the address."""

    def __init__(self, builder: "IRBuilder", buffer: Buffer) -> None:
        self._builder, self.buffer, self.dtype = builder, buffer, buffer.dtype

    def asobject(self) -> Expr:
        return self.buffer.access_ptr("rw")

    def __getitem__(self, index: Any) -> Expr:
        return self.buffer[index]

    def __setitem__(self, index: Any, value: Any) -> None:
        first = value.lane(ZERO) if isinstance(value, Vector) else value
        if isinstance(first, Arithmetic) and ops.convert(first).dtype != self.dtype and not ops.convert(first).is_index:
            given = ops.convert(first).dtype
            raise ProgramError.here(
                f"{self.buffer.name} holds {self.dtype}, but is given {given}", "Convert it with .astype()."
            )
        self._builder.emit(self.buffer.vstore(index, value))

    def access_ptr(self, access_mask: str | int, offset: Any = 0) -> Expr:
        """Return an element's address, for a call that reads ("r") or writes ("w")."""
        return self.buffer.access_ptr(access_mask, offset)

    __iter__ = None


class IRBuilder:
    """Collects statements. `get` returns them as one."""

    def __init__(self) -> None:
        # In each open scope: statements, and functions that wrap all that follows them there.
        self._scopes: list[list[Stmt | Callable[[Stmt], Stmt]]] = [[]]

    def emit(self, stmt: Any) -> None:
        """Add a statement, or an expression to evaluate for its effect."""
        self._scopes[-1].append(stmt if isinstance(stmt, Stmt) else Evaluate(ops.convert(stmt)))

    @deep_recursion()
    def _close(self) -> Stmt:
        backwards: list[Stmt] = []
        for item in reversed(self._scopes.pop()):
            if not isinstance(item, Stmt):
                item, backwards = item(sequence(reversed(backwards))), []
            backwards.append(item)
        return sequence(reversed(backwards))

    @contextlib.contextmanager
    def _scope(self, wrap: Callable[[Stmt], Stmt], value: Any = None) -> Iterator[Any]:
        self._scopes.append([])
        try:
            yield value
        finally:
            body = self._close()
        self.emit(wrap(body))

    def new_scope(self) -> contextlib.AbstractContextManager[None]:
        """Limit the allocations and attributes made inside to the statements inside."""
        return self._scope(lambda body: body)

    def for_range(
        self, begin: Any, end: Any, name: str = "i", dtype: Any = None, kind: str = "serial"
    ) -> contextlib.AbstractContextManager[Var]:
        """Loop from `begin` up to `end`. `kind` is serial, parallel, vectorize or unroll."""
        if kind not in _KINDS:
            raise ProgramError.here(f"unknown kind of loop {kind!r}", f"The kinds are: {', '.join(_KINDS)}.")
        var, start = Var(name, dtype or "int32"), _index(begin, "a loop's start")
        if not var.is_index:
            raise ProgramError.here(f"a loop counts in int32 or int64, not {var.dtype}")
        extent, origin = _index(end, "a loop's end") - start, user_line()
        return self._scope(lambda body: For(var, start, extent, body, _KINDS[kind], origin=origin), var)

    def while_loop(self, condition: Any) -> contextlib.AbstractContextManager[None]:
        """Loop while a condition holds."""
        return self._scope(functools.partial(While, ops.cast("bool", condition)))

    def if_scope(self, cond: Any) -> contextlib.AbstractContextManager[None]:
        """Run the statements inside only if a condition holds."""
        return self._scope(functools.partial(If, ops.cast("bool", cond)))

    def else_scope(self) -> contextlib.AbstractContextManager[None]:
        """Run the statements inside only if the `if_scope` just before did not run."""
        previous = self._scopes[-1][-1] if self._scopes[-1] else None
        if not isinstance(previous, If) or previous.otherwise is not None:
            raise ProgramError.here("else_scope must come straight after an if_scope")
        self._scopes[-1].pop()
        return self._scope(lambda body: replace(previous, otherwise=body))

    def let(self, var_name: str, value: Any) -> Var:
        """Evaluate a value once, and name it for the rest of the scope."""
        expr = ops.convert(value)
        var = Var(var_name, expr.dtype, holds_data=not expr.is_index)
        self._scopes[-1].append(functools.partial(Let, var, expr))
        return var

    def allocate(self, dtype: Any, shape: Any, name: str = "buf", scope: str = "") -> BufferVar:
        """Allocate a buffer for the rest of the scope."""
        buffer = Buffer(name, ops.convert_shape(shape, name), dtypes.canonical(dtype), checked_scope(scope or "global"))
        self._scopes[-1].append(functools.partial(Allocate, (buffer,)))
        return BufferVar(self, buffer)

    def buffer_ptr(self, buf: Buffer) -> BufferVar:
        """Make a buffer assignable."""
        if not isinstance(buf, Buffer):
            raise ProgramError.here(f"{buf!r} is not a buffer")
        return BufferVar(self, buf)

    def pointer(self, content_type: Any, name: str = "ptr", scope: str = "") -> BufferVar:
        """Return outside memory of any length. Its `buffer` can be a function's parameter."""
        dtype = dtypes.canonical(content_type)
        return BufferVar(self, Buffer(name, (SizeVar(f"{name}_size"),), dtype, checked_scope(scope or "global")))

    def likely(self, expr: Any) -> Expr:
        """Return a condition as it is. Lowering finds for itself the iterations in which a guard holds."""
        return ops.convert(expr)

    def scope_attr(self, node: Any, attr_key: str, value: Any) -> None:
        """Set something for the rest of the scope.

        `thread_extent` and `virtual_thread` start `value` threads along a `te.thread_axis`. The other keys are
        `pragma_import_llvm`, `pragma_auto_unroll_max_step` and `pragma_unroll_explicit`.
        """
        origin = user_line()
        if attr_key in _PRAGMAS:
            pragmas = {attr_key.removeprefix("pragma_"): value}
            self._scopes[-1].append(functools.partial(For, Var("scope"), ZERO, ONE, pragmas=pragmas, origin=origin))
            return
        if attr_key not in _LAUNCHES:
            raise ProgramError.here(
                f"unknown attribute {attr_key!r}", f"The attributes are: {', '.join(_LAUNCHES + _PRAGMAS)}."
            )
        if getattr(node, "thread_tag", "") not in THREAD_TAGS:
            raise ProgramError.here(f"{attr_key} is given to {node!r}", "Give it to a te.thread_axis.")
        extent = _index(value, "a number of threads")

        def launch(body: Stmt) -> Stmt:
            # A variable of its own, since one axis may be started again inside itself.
            var = Var(node.var.name, node.var.dtype)
            body = substitute_in(body, {node.var: var})
            return For(var, ZERO, extent, body, LoopKind.THREAD, origin=origin, thread=node.thread_tag)

        self._scopes[-1].append(launch)

    def get(self) -> Stmt:
        """Return all that was emitted, and start afresh."""
        if len(self._scopes) != 1:
            raise ProgramError.here("get() is called inside a scope that is still open")
        body, self._scopes = self._close(), [[]]
        return body


def create() -> IRBuilder:
    """Return an empty builder."""
    return IRBuilder()
