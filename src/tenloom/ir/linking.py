"""Calls from one function of a module to another. Linking puts the callee's body in the place of each."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tenloom.base.errors import ProgramError
from tenloom.base.limits import deep_recursion
from tenloom.ir import ops
from tenloom.ir.calls import assertion, has_effects, text_of
from tenloom.ir.equality import structural_equal
from tenloom.ir.expr import CONDITIONALS, ZERO, Expr, IntImm, Load, StringImm, Var, node
from tenloom.ir.matrices import Address, address_in
from tenloom.ir.returns import result_dtype, storing_result
from tenloom.ir.serialize import load_json, save_json
from tenloom.ir.specializing import with_values
from tenloom.ir.stmt import (
    ROOT_ATTRS,
    Allocate,
    Block,
    Buffer,
    Evaluate,
    If,
    Let,
    PrimFunc,
    Stmt,
    Store,
    View,
    sequence,
)
from tenloom.ir.visit import (
    Access,
    expressions,
    map_children,
    map_own_expressions,
    own_expressions,
    redirect_own_accesses,
    replace_buffers,
    rewrite,
    subexpressions,
)

# Such a call is an external one whose name begins with this, which no C function's can.
_PREFIX = "module."


def call_function(name: str, callee: PrimFunc, args: Sequence[Any]) -> Expr:
    """Call a function of the same module, with a buffer or an address for each of its arrays."""
    if len(args) != len(callee.params):
        raise ProgramError.here(f"{name} takes {len(callee.params)} arguments, not {len(args)}")
    operands = []
    for param, arg in zip(callee.params, args, strict=True):
        if isinstance(param, Buffer):
            operands.append(arg.access_ptr("rw") if hasattr(arg, "access_ptr") else ops.convert(arg))
            _address(name, param, operands[-1])
        else:
            is_exact = param.is_index and ops.convert(arg).is_index
            operands.append(ops.convert(arg) if is_exact else ops.cast(param.dtype, arg))
    operands = [node("argument", each.dtype, each) if each.is_index else each for each in operands]
    return node("call_extern", result_dtype(callee) or "void", StringImm(_PREFIX + name), *operands)


def _address(name: str, param: Buffer, operand: Expr) -> Address:
    address = address_in(name, operand)
    if address.buffer.dtype != param.dtype:
        raise ProgramError.here(f"{name} takes {param.dtype} for {param.name}, not {address.buffer.dtype}")
    return address


def _callee(expr: Expr) -> str | None:
    name = text_of(expr.args[0]) if expr.op == "call_extern" else ""
    return name.removeprefix(_PREFIX) if name.startswith(_PREFIX) else None


def _calls(*roots: Expr) -> list[Expr]:
    return [part for part in subexpressions(*roots, reading=True) if _callee(part) is not None]


def _maybe_skipped(*roots: Expr) -> Iterator[Expr]:
    for part in subexpressions(*roots, reading=True):
        if part.op in CONDITIONALS or (part.dtype == "bool" and part.op in ("and", "or")):
            yield from part.args[1:]


def _over(body: Stmt, param: Buffer, address: Address, name: str) -> Stmt:
    """Return a callee's body with one of its arrays in the caller's memory."""
    source, at = address.buffer, address.pointer.indices
    start = (at[0] if len(at) == 1 else ops.row_major(at, source.shape)) + ops.as_index(address.distance)
    if isinstance(start, IntImm) and start.value == 0 and structural_equal(param.shape, source.shape):
        return replace_buffers(body, {param: source})
    if source.strides or source.alignments:
        raise ProgramError.here(f"{source.name} is not dense, so {name} cannot take a part of it")
    first = Var(f"{param.name}_start", "int64")

    def moved(buffer: Buffer, indices: tuple[Expr, ...]) -> Access:
        if buffer is not param:
            return buffer, indices
        position = ops.as_index(indices[0]) if len(indices) == 1 else ops.row_major(indices, param.shape)
        return source, (first + position,)

    def visit(stmt: Stmt) -> Stmt:
        if isinstance(stmt, View) and stmt.source.buffer is param:
            raise ProgramError.here(f"{name} makes a view of {param.name}, so it must be given a buffer of that shape")
        stmt = replace(stmt, reads=None, writes=None) if isinstance(stmt, Block) else stmt
        return map_children(redirect_own_accesses(stmt, moved), visit)

    return Let(first, ops.as_index(start), visit(body))


def _inlined(name: str, callee: PrimFunc, call: Expr, result: Buffer | None) -> Stmt:
    """Return the statement that does a call's work."""
    root = callee.attrs.get(ROOT_ATTRS)
    body = Block(name, (), callee.body, attrs=root) if root else callee.body
    own: PrimFunc = load_json(save_json(replace(callee, body=body, attrs={})))  # Each call has its own variables.
    args = [arg.args[0] if arg.op == "argument" else arg for arg in call.args[1:]]
    if len(args) != len(own.params):
        raise ProgramError.here(f"{name} takes {len(own.params)} arguments, not {len(args)}")
    values: dict[Var, Expr] = {}
    lets: list[tuple[Var, Expr]] = []
    addresses: list[Address] = []
    for param, arg in zip(own.params, args, strict=True):
        if isinstance(param, Buffer):
            addresses.append(_address(name, param, arg))
        elif param.is_index and arg.is_index and not arg.reads:
            values[param] = arg
        else:
            values[param] = held = Var(param.name, param.dtype, holds_data=not param.is_index)
            lets.append((held, ops.as_index(arg) if held.is_index else arg))
    for param, address in zip([each for each in own.params if isinstance(each, Buffer)], addresses, strict=True):
        if param.strides or param.elem_offset is not ZERO:
            raise ProgramError.here(f"{name} declares strides or an offset for {param.name}, so it cannot be called")
        is_whole = address.distance is ZERO and all(at is ZERO for at in address.pointer.indices)
        if is_whole and len(param.shape) == len(address.buffer.shape):
            for size, actual in zip(param.shape, address.buffer.shape, strict=True):
                values = {size: actual, **values} if isinstance(size, Var) else values
        for var in {var for size in param.shape for var in size.free} - values.keys():
            raise ProgramError.here(f"nothing gives the size {var.name} of {name} a value", "Make it a parameter.")
    own = with_values(own, values)
    body = own.body if result is None else storing_result(own.body, result)
    for param, address in zip(own.params, addresses, strict=True):
        assert isinstance(param, Buffer)
        body = _over(body, param, address, name)
    body = sequence([*(Evaluate(assertion(each.condition, each.message)) for each in own.requirements), body])
    for var, value in reversed(lets):
        body = Let(var, value, body)
    return body


class _Linker:
    def __init__(self, functions: Mapping[str, PrimFunc]) -> None:
        self._functions = functions
        self._open: list[str] = []
        self.called: set[str] = set()

    def function(self, name: str) -> PrimFunc:
        if name in self._open:
            raise ProgramError.here(f"{name} calls itself, by way of {', '.join(self._open)}", "Use a loop.")
        if name not in self._functions:
            raise ProgramError.here(f"{self._open[-1]} calls {name}, which is not here", "Build the whole module.")
        function = self._functions[name]
        if not _calls(*expressions(function.body)):
            return function
        self._open.append(name)
        body = self._statement(function.body)
        self._open.pop()
        return function.with_body(body)

    def _statement(self, stmt: Stmt) -> Stmt:
        roots = list(own_expressions(stmt))
        found = _calls(*roots)
        if not found:
            return map_children(stmt, self._statement)
        call = next(each for each in found if not _calls(*each.args))
        name = _callee(call) or ""
        if not isinstance(stmt, Store | Let | Evaluate | If) or _calls(*_maybe_skipped(*roots)):
            what = f"the call to {name} is in an expression that may be evaluated several times, or not at all"
            raise ProgramError.here(what, "Give its result a name first.")
        callee = self.function(name)
        self.called.add(name)
        dtype = result_dtype(callee)
        result = None if dtype is None else Buffer(f"{name}_result", (), dtype)
        work = _inlined(name, callee, call, result)
        if result is None:
            if not isinstance(stmt, Evaluate) or stmt.value is not call:
                raise ProgramError.here(f"{name} returns nothing, so a call to it has no value")
            return work
        value = Load(result, ())
        rest = map_own_expressions(stmt, lambda expr: rewrite(expr, lambda part: value if part is call else part))
        is_unused = isinstance(rest, Evaluate) and not has_effects(rest.value)
        return Allocate((result,), work if is_unused else sequence([work, self._statement(rest)]))


@deep_recursion()
def linked(functions: Mapping[str, PrimFunc]) -> dict[str, PrimFunc]:
    """Return functions that make no calls to each other. A private one that is called is then left out."""
    linker = _Linker(functions)
    whole = {name: linker.function(name) for name in functions}
    return {name: each for name, each in whole.items() if name not in linker.called or "global_symbol" in each.attrs}
