"""Old names for the parts of blocks, buffers and block schedules, added to Tenloom's own classes."""

import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tenloom.analysis.layout import dense_strides
from tenloom.arith.analyzer import Analyzer
from tenloom.base.errors import ArgumentError, ProgramError
from tenloom.classic.ir_spellings import _printing
from tenloom.interp import interpret
from tenloom.ir import ops
from tenloom.ir.expr import ZERO, Builtin, Expr, Load, StringImm, Var
from tenloom.ir.stmt import (
    Allocate,
    Block,
    Buffer,
    BufferRegion,
    For,
    FunctionName,
    IRModule,
    LoopKind,
    PrimFunc,
    Range,
    Stmt,
    Store,
    View,
)
from tenloom.runtime import NDArray, nd
from tenloom.te import Stage
from tenloom.tir.schedule import IndexMap, Schedule, Trace

LOOP_KINDS = (LoopKind.SERIAL, LoopKind.PARALLEL, LoopKind.VECTORIZED, LoopKind.UNROLLED, LoopKind.THREAD)
# Classic TVM's numbers for where a stage is computed.
_AT_ROOT, _INLINED, _IN_A_LOOP = 1, 2, 4


class MatchBufferRegion(NamedTuple):
    """A view that a block declares."""

    buffer: Buffer
    source: BufferRegion


def as_nodes(value: Any) -> Any:
    """Return an attribute with a constant in place of each integer, so that it has a `value`."""
    if isinstance(value, Mapping):
        return {key: as_nodes(item) for key, item in value.items()}
    if isinstance(value, list):
        return [as_nodes(item) for item in value]
    return ops.const(value) if type(value) is int else value


def _declarations(block: Block, kind: type) -> list[Any]:
    found, stmt = [], block.body
    while isinstance(stmt, Allocate | View):
        found += [stmt] * isinstance(stmt, kind)
        stmt = stmt.body
    return found


def _block_of(stmt: Stmt) -> Block:
    """A block is its own `BlockRealize`, and a function's body stands for that of the implicit root."""
    return stmt if isinstance(stmt, Block) else Block("root", (), stmt)


def _operand(position: int, *operators: str) -> property:
    def get(expr: Expr) -> Expr:
        if expr.op not in operators:
            raise AttributeError(f"`{expr}` has no such operand")
        return expr.args[position]

    return property(get)


def _same_text(text: StringImm, other: Any) -> bool:
    return isinstance(other, StringImm | str) and text.value == getattr(other, "value", other)


class _Scope(str):
    """A buffer's storage scope, which classic programs get by calling it."""

    __slots__ = ()
    __call__ = str.__str__


_own_scope = vars(Buffer)["scope"]


def _offset_of(buffer: Buffer, indices: Sequence[Any]) -> list[Expr]:
    steps = zip(indices, buffer.strides or dense_strides(buffer.shape), strict=True)
    return [Analyzer().simplify(sum((ops.convert(at) * stride for at, stride in steps), buffer.elem_offset))]


_own_schedule, _own_map = Schedule.__init__, IndexMap.__init__
_own_inverse, _own_gaps = IndexMap.inverse, IndexMap.non_surjective_inverse


def _start_schedule(sch: Schedule, mod: Any, *, enable_check: bool = True, **options: Any) -> None:
    if not enable_check:
        raise ArgumentError.here("the steps of a schedule are always checked", "Leave enable_check out.")
    _own_schedule(sch, mod, **options)


def _require_inverse(index_map: IndexMap, inverse: Any) -> None:
    """Inverses are derived, so one that is given can only be checked for its shape."""
    if inverse is not None:
        given = inverse if isinstance(inverse, IndexMap) else IndexMap.from_func(inverse, len(index_map.final_indices))
        index_map.map_indices(given.map_indices(index_map.final_indices))


def _start_map(index_map: IndexMap, initial_indices: Any, final_indices: Any, inverse_index_map: Any = None) -> None:
    _own_map(index_map, tuple(initial_indices), tuple(map(ops.convert, final_indices)))
    _require_inverse(index_map, inverse_index_map)


def _traced(make: Callable[..., Any]) -> Any:
    def from_func(
        mapping_function: Any, ndim: int | None = None, inverse_index_map: Any = None, *, index_dtype: str = "int64"
    ) -> Any:
        require_index_dtype(index_dtype)
        made = make(mapping_function, ndim)
        _require_inverse(made if isinstance(made, IndexMap) else made[0], inverse_index_map)
        return made

    return staticmethod(from_func)


def require_index_dtype(dtype: Any) -> None:
    """Indices are exact, so either nominal width gives the same program."""
    if dtype not in (None, "int32", "int64"):
        raise ArgumentError.here(f"an index is int32 or int64, not {dtype}")


def _extents(shape: Sequence[Any]) -> list[Any]:
    if any(isinstance(each, Range) and each.min is not ZERO for each in shape):
        raise ProgramError.here("the ranges of an index map start at 0", "Add the start inside the map.")
    return [each.extent if isinstance(each, Range) else each for each in shape]


def _map_ndarray(index_map: IndexMap, arr_src: NDArray) -> NDArray:
    source = arr_src.numpy()
    old = Buffer("old", ops.convert_shape(source.shape, "the array"), arr_src.dtype)
    new = replace(old, name="new", shape=tuple(index_map.map_shape(old.shape)))
    at = [Var("at") for _ in old.shape]
    body: Stmt = Store(new, tuple(index_map.map_indices(at)), Load(old, at))
    for var, extent in zip(at, old.shape, strict=True):
        body = For(var, ZERO, extent, body)
    result = np.zeros([int(size) for size in new.shape], source.dtype)  # type: ignore[call-overload]
    interpret(PrimFunc((old, new), body), source, result)
    return nd.array(result, arr_src.device)


def _is(node: Any, other: Any) -> bool:
    return node is other


def _module_member(module: IRModule, name: str) -> Any:
    """The members that deal in global variables come with `tvm.relay`, which a program of blocks never imports."""
    if name in ("get_global_var", "get_global_vars", "update", "update_func"):
        importlib.import_module("tenloom.classic.tvm.relay")
    return object.__getattribute__(module, name)


def _attach_type(stage: Stage) -> int:
    return _INLINED if stage._plan.inlined else _AT_ROOT if stage.attach_stage is None else _IN_A_LOOP


ADDED: dict[type, dict[str, Any]] = {
    Stmt: {"block": property(_block_of)},
    Block: {
        "annotations": property(lambda block: as_nodes(block.attrs)),
        "iter_values": property(lambda block: [axis.value for axis in block.axes]),
        "alloc_buffers": property(lambda block: [b for each in _declarations(block, Allocate) for b in each.buffers]),
        "match_buffers": property(
            lambda block: [MatchBufferRegion(each.buffer, each.source) for each in _declarations(block, View)]
        ),
    },
    For: {"annotations": property(lambda loop: as_nodes(loop.pragmas))},
    LoopKind: {"__int__": lambda kind: LOOP_KINDS.index(LoopKind.VECTORIZED if kind.fills_lanes else kind)},
    Buffer: {
        "same_as": _is,
        "scope": property(lambda buffer: _Scope(_own_scope.__get__(buffer)), _own_scope.__set__),
        "offset_of": _offset_of,
        "axis_separators": (),
    },
    Expr: {
        "condition": _operand(0, "select"),
        "true_value": _operand(1, "select"),
        "false_value": _operand(2, "select"),
        "value": _operand(0, "cast"),
    },
    Builtin: {"same_as": str.__eq__},
    StringImm: {"__eq__": _same_text, "__ne__": lambda text, other: not _same_text(text, other)},
    Stage: {"attach_type": property(_attach_type), "same_as": _is},
    IRModule: {"__getattr__": _module_member},
    Schedule: {
        "__init__": _start_schedule,
        "_create_non_traced": staticmethod(Schedule),
        "func_working_on": property(lambda sch: sch._working_on and FunctionName(sch._working_on)),
        "show": _printing(Schedule.show),
    },
    Trace: {"show": _printing(Trace.show)},
    IndexMap: {
        "__init__": _start_map,
        "from_func": _traced(IndexMap.from_func),
        "from_func_with_separators": _traced(IndexMap.from_func_with_separators),
        "inverse": lambda index_map, shape: _own_inverse(index_map, _extents(shape)),
        "non_surjective_inverse": lambda index_map, shape: _own_gaps(index_map, _extents(shape)),
        "map_ndarray": _map_ndarray,
    },
}
