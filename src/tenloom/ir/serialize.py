"""IR as JSON: a table of nodes, in which each refers to those before it. Loading evaluates nothing."""

import dataclasses
import functools
import hashlib
import json
import types
import typing
from collections.abc import Mapping
from typing import Any

from tenloom.base import dtypes
from tenloom.base.errors import FormatError, ProgramError, TenloomError
from tenloom.base.limits import deep_recursion
from tenloom.ir import ops, stmt, syntax
from tenloom.ir.equality import IGNORED_ATTRIBUTES, parts_of, plain_value
from tenloom.ir.expr import VSCALE, Expr, FloatImm, IntImm, Load, Pointer, SizeVar, StringImm, Var
from tenloom.ir.visit import expressions, statements, subexpressions

__all__ = ["load_json", "save_json", "structural_hash"]

FORMAT, FORMAT_VERSION = "tenloom.ir", 1

_RECORDS: dict[str, Any] = {
    name: kind for name, kind in vars(stmt).items() if dataclasses.is_dataclass(kind) and isinstance(kind, type)
}
# A file cannot vouch for itself.
_DROPPED_ATTRIBUTES = IGNORED_ATTRIBUTES - {"global_symbol"}


def _kept(name: str, value: Any) -> Any:
    return {key: value[key] for key in value if key not in _DROPPED_ATTRIBUTES} if name == "attrs" else value


class NodeTable:
    """Lists each distinct node once, in terms of those before it."""

    def __init__(self) -> None:
        self.nodes: list[list[Any]] = []
        self._numbers: dict[int, int] = {}

    def value(self, value: Any) -> Any:
        """Return a value as JSON, having listed the nodes that it holds."""
        if value is None or isinstance(value, int | str):
            return value
        if isinstance(value, float):
            return {"float": repr(float(value))}
        if isinstance(value, stmt.LoopKind):
            return {"loop": value.value}
        if isinstance(value, list | tuple):
            return {"list" if isinstance(value, list) else "tuple": [self.value(item) for item in value]}
        if isinstance(value, Mapping):
            pairs = [[self.value(key), self.value(item)] for key, item in value.items()]
            return {"module" if isinstance(value, stmt.IRModule) else "map": pairs}
        if id(value) not in self._numbers:
            kind, parts = self._parts(value)
            self.nodes.append([kind, {name: self.value(part) for name, part in parts.items()}])
            self._numbers[id(value)] = len(self.nodes) - 1
        return {"node": self._numbers[id(value)]}

    def _parts(self, value: Any) -> tuple[str, dict[str, Any]]:
        kind = type(value).__name__
        if _RECORDS.get(kind) is type(value):
            return kind, {each.name: _kept(each.name, getattr(value, each.name)) for each in dataclasses.fields(value)}
        if value is VSCALE:
            return "VectorScale", {}
        if isinstance(value, Var):  # A thread's index is a plain variable here, since its loop has the tag.
            kind = "SizeVar" if isinstance(value, SizeVar) else "Var"
            return kind, {"name": value.name, "dtype": value.dtype, "holds_data": not value.is_index}
        if isinstance(value, IntImm | FloatImm):
            return "Constant", {"value": value.value, "dtype": value.dtype}
        if isinstance(value, StringImm):
            return "Text", {"value": value.value}
        if isinstance(value, Load):
            access = {"access": value.access} if isinstance(value, Pointer) else {}
            return "Access", {"buffer": value.source, "indices": value.indices, **access}
        if type(value) is Expr:
            return "Operation", {"op": value.op, "dtype": value.dtype, "args": value.args}
        remedy = "Expressions, statements, functions and modules of loops can. For tensors, use te.create_prim_func."
        raise ProgramError.here(f"a {kind} cannot be saved as JSON", remedy)


def _conforms(value: Any, hint: Any) -> bool:
    origin, args = typing.get_origin(hint), typing.get_args(hint)
    if origin is types.UnionType:
        return any(_conforms(value, arg) for arg in args)
    if origin in (tuple, list) and isinstance(value, tuple | list):
        hints = args[:1] * len(value) if origin is list or args[-1] is ... else args
        return len(hints) == len(value) and all(map(_conforms, value, hints))
    if origin is Mapping and isinstance(value, dict):
        return all(_conforms(key, args[0]) and _conforms(item, args[1]) for key, item in value.items())
    return hint is Any or (origin is None and isinstance(value, hint))


def _access(buffer: stmt.Buffer, indices: tuple[Expr, ...], access: str | None = None) -> Expr:
    _check_indices(buffer, indices)
    if access not in (None, "", "r", "w", "rw"):
        raise ValueError(f"{access!r} is not an access mask")
    return Load(buffer, indices) if access is None else Pointer(buffer, indices, access)


def _check_indices(buffer: stmt.Buffer, indices: tuple[Expr, ...]) -> None:
    if len(indices) not in (1, len(buffer.shape)) or any(index.dtype not in dtypes.INTEGERS for index in indices):
        raise ValueError(f"an access to {buffer.name} has the wrong indices")


def _operation(op: str, dtype: str, args: tuple[Expr, ...]) -> Expr:
    return syntax.exact_node(op, dtype, *args)


def _constant(value: Any, dtype: str) -> Expr:
    """Indices are unbounded, so folding them can leave an int32 that only an int64 holds."""
    made = ops.const(value, "int64" if dtype == "int32" else dtype)
    return IntImm(dtype, made.value) if dtype == "int32" and isinstance(made, IntImm) else made


def _text(value: str) -> Expr:
    return StringImm(value)


_BUILDERS: dict[str, Any] = {
    **_RECORDS, "Var": Var, "SizeVar": SizeVar, "Constant": _constant, "Text": _text, "Access": _access,
    "Operation": _operation, "VectorScale": lambda: VSCALE,
}  # fmt: skip
_hints = functools.cache(typing.get_type_hints)


def _node(kind: str, build: Any, parts: dict[str, Any]) -> Any:
    hints = {} if build in (Var, SizeVar) else _hints(build)
    for name, part in parts.items():
        if not _conforms(part, hints.get(name, Any)):
            raise ValueError(f"the {name} of a {kind} is of the wrong type")
    made = build(**{name: _kept(name, part) for name, part in parts.items()})
    if isinstance(made, stmt.Buffer) and made.dtype not in dtypes.BITS:
        raise ValueError(f"{made.dtype!r} is not a dtype")
    if isinstance(made, stmt.Store):
        _check_indices(made.buffer, made.indices)
    if isinstance(made, stmt.BufferRegion) and len(made.region) != len(made.buffer.shape):
        raise ValueError(f"a region of {made.buffer.name} has the wrong number of dimensions")
    return made


def _read(value: Any, nodes: list[Any]) -> Any:
    match value:
        case None | int() | str():
            return value
        case {"node": int(number)} if number >= 0:
            return nodes[number]
        case {"float": str(digits)}:
            return float(digits)
        case {"loop": str(kind)}:
            return stmt.LoopKind(kind)
        case {"list": list(items)} | {"tuple": list(items)}:
            return (list if "list" in value else tuple)([_read(item, nodes) for item in items])
        case {"map": list(pairs)} | {"module": list(pairs)}:
            found = {_read(key, nodes): _read(item, nodes) for key, item in pairs}
            if "map" in value or _conforms(found, Mapping[str, stmt.PrimFunc]):
                return found if "map" in value else stmt.IRModule(found)
    raise ValueError(f"{str(value)[:60]} is not a value")


@deep_recursion()
def save_json(node: Any, *, table: NodeTable | None = None) -> str:
    """Return an expression, a statement, a function, a module or a collection of them as JSON."""
    table = table or NodeTable()
    root = table.value(node)
    return json.dumps({"format": FORMAT, "version": FORMAT_VERSION, "nodes": table.nodes, "root": root})


def load_json(json_str: str | bytes, *, builders: Mapping[str, Any] | None = None) -> Any:
    """Return what `save_json` was given. `builders` make the kinds of node that a higher layer's table lists."""
    known = {**_BUILDERS, **(builders or {})}
    try:
        stored = json.loads(json_str.removeprefix("\ufeff") if isinstance(json_str, str) else json_str)
        if not isinstance(stored, dict) or stored.get("format") != FORMAT:
            raise ValueError("save_json did not write it")
        if stored["version"] != FORMAT_VERSION:
            raise ValueError(f"it is of version {stored['version']}, and this release reads version {FORMAT_VERSION}")
        nodes: list[Any] = []
        for kind, parts in stored["nodes"]:
            nodes.append(_node(kind, known[kind], {name: _read(part, nodes) for name, part in parts.items()}))
        return _read(stored["root"], nodes)
    except (TenloomError, ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
        cause = f"{error} is unknown or missing" if isinstance(error, KeyError) else str(error).partition("\n")[0]
        raise FormatError.here("this JSON is not Tenloom IR", cause) from None


def _fingerprint(value: Any) -> Any:
    """Return some of what structural equality compares, and nothing that it overlooks."""
    value = plain_value(value)
    if isinstance(value, Expr):
        parts = [part for part in subexpressions(value) if part.op not in ("cast", "index", "var")]
        return sorted({repr(_fingerprint(part)) if part.op == "const" else part.op for part in parts})
    if isinstance(value, stmt.Stmt):
        real = [each for each in statements(value) if parts_of(each) == [each] and not isinstance(each, stmt.Allocate)]
        kinds = [each.kind.value if isinstance(each, stmt.For) else type(each).__name__ for each in real]
        leaves = [each for each in real if isinstance(each, stmt.Store | stmt.Evaluate)]
        extents = [each.extent for each in real if isinstance(each, stmt.For)]
        return kinds, _fingerprint([*extents, *[expr for each in leaves for expr in expressions(each)]])
    if isinstance(value, stmt.PrimFunc):
        return _fingerprint([*value.params, value.body])
    if isinstance(value, stmt.Buffer):
        return value.dtype, _fingerprint(value.shape)
    if isinstance(value, dict):
        return sorted(repr(_fingerprint(item)) for item in value.values())
    if isinstance(value, list):
        return [_fingerprint(item) for item in value]
    if isinstance(value, int | float):
        return repr(float(value) + 0.0) if abs(value) < 2**64 else "large"
    return value if isinstance(value, str) else type(value).__name__


@deep_recursion()
def structural_hash(node: Any) -> int:
    """Return a number that structurally equal IR shares, in every process. No variable's identity counts."""
    return int.from_bytes(hashlib.sha256(ascii(_fingerprint(node)).encode()).digest()[:8], signed=True)
