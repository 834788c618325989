"""Old names for the parts of functions, modules, buffers and stages, added to Tenloom's own classes."""

import copy
import importlib
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from tenloom.base.errors import ArgumentError
from tenloom.ir import ops
from tenloom.ir.expr import Expr, Pointer, StringImm
from tenloom.ir.returns import result_dtype
from tenloom.ir.stmt import Buffer, IRModule, LoopKind, PrimFunc, Seq, Stmt
from tenloom.script.buffers import pointer_into
from tenloom.te import IterVar, Stage, TensorIntrin
from tenloom.te.plan import Fuse, Marks

_ITER_TYPES = [
    "DataPar",
    "ThreadIndex",
    "CommReduce",
    "Ordered",
    "Opaque",
    "Unrolled",
    "Vectorized",
    "Parallelized",
    "Tensorized",
]
_MARKED = {LoopKind.UNROLLED: "Unrolled", LoopKind.VECTORIZED: "Vectorized", LoopKind.PARALLEL: "Parallelized"}


class PrimType(NamedTuple):
    """The type of a number."""

    dtype: str


class PointerType(NamedTuple):
    """The type of an address."""

    element_type: PrimType
    storage_scope: str = ""


class IterVarAttr(NamedTuple):
    """What has been asked of one loop of a stage."""

    iter_type: int
    bind_thread: IterVar | None
    tensor_intrin: TensorIntrin | None
    pragma_keys: list[Expr]
    pragma_values: list[Any]


class _Int(int):
    value = property(int)


class _Float(float):
    value = property(float)


class _Text(str):
    __slots__ = ()
    value = property(str)


def _with_value(value: Any) -> Any:
    """Return a number or a text that also has a `value`, as classic TVM's constants do."""
    if type(value) in (list, dict):
        return FunctionAttributes(value) if isinstance(value, dict) else list(map(_with_value, value))
    kinds: dict[type, type] = {bool: _Int, int: _Int, float: _Float, str: _Text}
    return kinds[type(value)](value) if type(value) in kinds else value


class FunctionAttributes(dict[str, Any]):
    """A function's attributes, read by subscript or by name."""

    def __getitem__(self, key: str) -> Any:
        return _with_value(super().__getitem__(key))

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"there is no attribute {name!r}")
        return self[name]


_own_attrs = vars(PrimFunc)["attrs"]


def _loop_attributes(marks: Marks) -> IterVarAttr:
    kind = "Tensorized" if marks.intrinsic else _MARKED.get(marks.kind, "DataPar")
    keys: list[Expr] = [StringImm(key) for key in marks.pragmas]
    values = [StringImm(each) if isinstance(each, str) else ops.const(each) for each in marks.pragmas.values()]
    return IterVarAttr(_ITER_TYPES.index(kind), marks.thread, marks.intrinsic, keys, values)


def _return_type(function: PrimFunc) -> Any:
    dtype = result_dtype(function)
    return importlib.import_module("tenloom.relay.types").TupleType(()) if dtype is None else PrimType(dtype)


def _with_attributes(module: Any, attrs: Mapping[str, Any]) -> IRModule:
    other: Any = copy.copy(module)
    other.functions, other.attrs = copy.copy(module.functions), FunctionAttributes(attrs)
    result: IRModule = other
    return result


def _module_with_attr(module: Any, attr_key: Any, attr_value: Any = None) -> IRModule:
    return _with_attributes(
        module, {**module.attrs, **({attr_key: attr_value} if isinstance(attr_key, str) else attr_key)}
    )


# The choices of classic TVM's printer that describe Tenloom's text. Nothing is held back as metadata.
_PRINTING = {"show_meta": (True, False), "black_format": (False, None), "style": (None,), "syntax_sugar": (True,)}


def _printing(method: Callable[[Any], Any]) -> Callable[..., Any]:
    def with_options(node: Any, **options: Any) -> Any:
        for key, value in options.items():
            if value not in _PRINTING.get(key, ()):
                raise ArgumentError.here(f"script is printed in one plain style, so it takes no {key}={value!r}")
        return method(node)

    return with_options


_plain_access_ptr = Buffer.access_ptr


def _access_ptr(
    buffer: Buffer, access_mask: Any, ptr_type: Any = "handle", content_lanes: int = 1, **place: Any
) -> Expr:
    if not isinstance(ptr_type, str):  # Tenloom's own second parameter is the offset.
        return _plain_access_ptr(buffer, access_mask, ptr_type)
    if ptr_type != "handle" or "extent" in place:
        pointer_into(buffer, access_mask, ptr_type, extent=place.pop("extent", None))
    return _plain_access_ptr(buffer, access_mask, place.pop("offset", 0) * content_lanes, **place)


def _data_name(expr: Expr) -> str:
    """`A.data` is a variable in classic TVM, which has the buffer's name."""
    first = expr.args[0] if expr.op == "offset_pointer" else expr
    if not isinstance(first, Pointer) or not isinstance(first.source, Buffer) or first.source.data is not expr:
        raise AttributeError("only a variable, or a buffer's data, has a name")
    return first.source.name


def _text(expr: Expr) -> str:
    return getattr(expr, "name", repr(expr)) if expr.dtype == "handle" else repr(expr)


ADDED: dict[type, dict[str, Any]] = {
    PrimFunc: {
        # A buffer is its own handle.
        "buffer_map": property(lambda function: {each: each for each in function.params if isinstance(each, Buffer)}),
        "attrs": property(lambda function: FunctionAttributes(_own_attrs.__get__(function)), _own_attrs.__set__),
        "ret_type": property(_return_type),
        "with_attrs": PrimFunc.with_attr,
        "script": _printing(PrimFunc.script),
        "show": _printing(PrimFunc.show),
    },
    IRModule: {
        "script": _printing(IRModule.script),
        "show": _printing(IRModule.show),
        "attrs": MappingProxyType(FunctionAttributes()),
        "with_attr": _module_with_attr,
        "with_attrs": _module_with_attr,
        "without_attr": lambda module, key: _with_attributes(
            module, {k: v for k, v in module.attrs.items() if k != key}
        ),
        "get_attr": lambda module, attr_key: module.attrs.get(attr_key),
        "functions_items": lambda module: sorted(module.functions.items(), key=lambda item: item[0]),
    },
    Buffer: {"access_ptr": _access_ptr},
    Expr: {"name": property(_data_name), "__str__": _text, "script": _printing(repr), "show": _printing(print)},
    Stmt: {"script": _printing(repr), "show": _printing(print)},
    Seq: {
        "__getitem__": lambda seq, at: seq.stmts[at],
        "__len__": lambda seq: len(seq.stmts),
        "__bool__": lambda _: True,
    },
    IterVar: {name: number for number, name in enumerate(_ITER_TYPES)},
    Stage: {
        "iter_var_attrs": property(
            lambda stage: {axis: _loop_attributes(each) for axis, each in stage._plan.marks.items()}
        ),
    },
    Fuse: {
        "outer": property(lambda relation: relation.parts[0]),
        "inner": property(lambda relation: relation.parts[-1]),
        "iter": property(lambda relation: relation.fused),
    },
}
