"""The `T.` forms that shape a function. Each only describes itself, and the parser acts on the description."""

import functools
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from tenloom.ir import calls, ops, syntax, vectors
from tenloom.ir.equality import IGNORED_ATTRIBUTES, plain_value
from tenloom.ir.expr import INDEX_DTYPES, ZERO, Expr, Load, Var
from tenloom.ir.stmt import (
    THREAD_TAGS,
    Buffer,
    BufferRegion,
    Evaluate,
    For,
    LoopKind,
    Range,
    Requirement,
    Stmt,
    assignment,
    checked_scope,
)
from tenloom.script import buffers
from tenloom.script.buffers import BufferType, describe, layout, position, span_between
from tenloom.script.source import refusal
from tenloom.target import Target


@dataclass(frozen=True)
class Loops:
    """Nested loops: the range and the dtype of each, and the fields of `For` that they share."""

    spans: list[tuple[Range, str]]
    options: dict[str, Any] = field(default_factory=dict)
    described_as = "a loop's range"


@dataclass(frozen=True)
class Axis:
    """An axis of a block. Without a domain it has that of the loop it follows. An opaque one claims nothing."""

    kind: Literal["spatial", "reduce", "opaque"]
    domain: Range | None
    value: Expr
    dtype: str
    described_as = "an axis"


@dataclass(frozen=True)
class Region:
    """What `with` opens: a block, a block's init, or a plain scope."""

    kind: Literal["block", "init", "scope"]
    name: str = ""
    described_as = "a form that needs `with`"


@dataclass(frozen=True)
class Property:
    """One thing said about the enclosing block or function."""

    form: str
    value: Any
    described_as = "a declaration"


@dataclass(frozen=True)
class Allocation:
    """A new buffer. One that `hoists` belongs to the whole of the enclosing block or function."""

    layout: BufferType
    hoists: bool = False
    window: tuple[Range, ...] | None = None
    values: tuple[Expr, ...] = ()  # What it starts with, in row-major order.
    described_as = "an allocation with no name"


@dataclass(frozen=True, eq=False)
class Handle:
    """A parameter that waits for its `match_buffer`."""

    name: str
    dtype: str | None = None  # Of what it points at, if that was said.
    described_as = "a handle"


@dataclass(frozen=True)
class Match:
    """A buffer that is a parameter, or a view of a region."""

    source: Handle | BufferRegion
    layout: BufferType
    described_as = "a matched buffer with no name"


@dataclass(frozen=True)
class Thread:
    """A thread index with its extent."""

    var: Var
    tag: str
    extent: Expr
    described_as = "a thread"


@dataclass(frozen=True)
class Pragma:
    """Annotations for the statements that follow, which a loop of one iteration then holds."""

    annotations: dict[str, Any]
    described_as = "a pragma"


@dataclass(frozen=True)
class Binding:
    """A value to name: as it is, or `evaluated` once into a variable."""

    value: Any
    evaluated: bool = False
    var: Var | None = None  # The declared variable that is to stand for it.
    described_as = "a value with no name"


@dataclass(frozen=True)
class Scoped:
    """A value in which some declared variables have been given their meanings, for that expression alone."""

    value: Any
    variables: tuple[Var, ...]


def _index_dtype(dtype: Any, *bounds: Any) -> str:
    if dtype is None:
        return "int64" if any(ops.convert(bound).dtype == "int64" for bound in bounds) else "int32"
    if buffers.dtype_of(dtype) not in INDEX_DTYPES:
        raise refusal(f"an index is int32 or int64, not {dtype}")
    return buffers.dtype_of(dtype)


def _span(start: Any, stop: Any, dtype: Any = None) -> tuple[Range, str]:
    start, stop = (0, start) if stop is None else (start, stop)
    return span_between(start, stop), _index_dtype(dtype, start, stop)


def _attribute_value(value: Any) -> Any:
    if isinstance(value, dict):
        return _attributes(value)
    if isinstance(value, list):
        return [_attribute_value(item) for item in value]
    if value is not None and not isinstance(value, int | float | str | Expr | Buffer | Target):
        raise refusal(f"{describe(value)} cannot be an attribute", "Use numbers, text, lists and dictionaries.")
    return value


def _attributes(attrs: Any) -> dict[str, Any]:
    if not isinstance(attrs, Mapping) or not all(isinstance(key, str) for key in attrs):
        raise refusal("attributes are a dictionary whose keys are text")
    for key in (IGNORED_ATTRIBUTES - {"global_symbol"}) & attrs.keys():
        raise refusal(f"the attribute {key} cannot be set, since it is the compiler's own record")
    return {key: _attribute_value(plain_value(value)) for key, value in attrs.items()}


def _loop(kind: LoopKind, meaning: str) -> Callable[..., Loops]:
    def form(start: Any, stop: Any = None, *, annotations: Any = None, limit: Any = None, dtype: Any = None) -> Loops:
        options = {"kind": kind, "pragmas": _attributes({} if annotations is None else annotations)}
        return Loops([_span(start, stop, dtype)], options | {"limit": None if limit is None else buffers.whole(limit)})

    form.__name__ = form.__qualname__ = kind.value
    form.__doc__ = f"Loop up to `start`, or from `start` up to `stop`, {meaning}. `limit` bounds a variable extent."
    return form


serial = _loop(LoopKind.SERIAL, "in order")
parallel = _loop(LoopKind.PARALLEL, "on several cores")
vectorized = _loop(LoopKind.VECTORIZED, "in vector lanes")
unroll = _loop(LoopKind.UNROLLED, "unrolled")
lane_reduced = _loop(LoopKind.LANE_REDUCED, "in vector lanes that are then combined")


def _thread_tag(tag: Any) -> str:
    if not isinstance(tag, str) or tag not in THREAD_TAGS:
        raise refusal(f"{describe(tag)} is not a thread", f"The threads are: {', '.join(THREAD_TAGS)}.")
    return tag


def thread_binding(start: Any, stop: Any = None, thread: str | None = None, **options: Any) -> Loops:
    """Loop with one GPU block, thread or virtual thread for each iteration."""
    if thread is None and isinstance(stop, str):
        stop, thread = None, stop
    loops = serial(start, stop, **options)
    return Loops(loops.spans, loops.options | {"kind": LoopKind.THREAD, "thread": _thread_tag(thread)})


def grid(*extents: Any) -> Loops:
    """Nest a serial loop for each extent."""
    return Loops([_span(extent, None) for extent in extents])


_thread_tags: weakref.WeakKeyDictionary[Var, str] = weakref.WeakKeyDictionary()


def env_thread(thread_tag: str, dtype: Any = "int32") -> Var:
    """Declare a thread index, for `launch_thread`."""
    return as_thread(Var("", _index_dtype(dtype)), thread_tag)


def as_thread(var: Var, thread_tag: str) -> Var:
    """Make a declared variable a thread index."""
    _thread_tags[var] = _thread_tag(thread_tag)
    return var


def launch_thread(thread: Any, extent: Any) -> Thread:
    """Run the rest of the scope, or the body of a `with`, once for each value of a thread index."""
    known = isinstance(thread, Var) and thread in _thread_tags
    var = thread if known else env_thread(thread, _index_dtype(None, extent))
    return Thread(var, _thread_tags[var], position(extent, "a number of threads"))


def attr(node: Any, attr_key: str, value: Any) -> Thread | Pragma:
    """Launch threads, or set a pragma, for the rest of the scope or the body of a `with`."""
    if attr_key in ("thread_extent", "virtual_thread"):
        return launch_thread(node, value)
    if not isinstance(attr_key, str) or not attr_key.startswith("pragma_"):
        raise refusal(f"unknown attribute {describe(attr_key)}", "Use thread_extent, virtual_thread or pragma_<name>.")
    return Pragma(_attributes({attr_key: value}))


def block(name: str = "") -> Region:
    """Open a block: one computation, apart from the loops that drive it."""
    if not isinstance(name, str):
        raise refusal("a block takes only its name", "Declare its axes inside it, with T.axis.")
    return Region("block", name)


def init() -> Region:
    """Open what a block runs first, where all its reducing axes are at their start."""
    return Region("init")


def scope() -> Region:
    """Limit the buffers and variables that are defined inside to the statements inside."""
    return Region("scope")


def _axis(kind: Any, dom: Any, binding: Any, dtype: Any = None) -> Axis:
    if isinstance(dom, Range):
        dom = dom.min, dom.min + dom.extent
    if isinstance(dom, tuple | list) and len(dom) != 2:
        raise refusal("the domain of an axis is its extent, or (start, stop)")
    start, stop = dom if isinstance(dom, tuple | list) else (0, dom)
    value = position(binding, "the value of an axis")
    return Axis(kind, span_between(start, stop), value, _index_dtype(dtype, start, stop, binding))


class axis:
    """The axes of a block: `vi = T.axis.spatial(extent, value)`, where the extent may be (start, stop)."""

    spatial = S = staticmethod(functools.partial(_axis, "spatial"))
    reduce = R = staticmethod(functools.partial(_axis, "reduce"))
    opaque = scan = staticmethod(functools.partial(_axis, "opaque"))

    @staticmethod
    def remap(kinds: str, bindings: Sequence[Any], dtype: Any = None) -> Axis | list[Axis]:
        """Make an axis of each loop variable: spatial for "S", reducing for "R"."""
        if not isinstance(kinds, str) or set(kinds) - {"S", "R"}:
            raise refusal(f'the kinds of axis are "S" and "R", not {describe(kinds)}')
        if not isinstance(bindings, list | tuple) or len(bindings) != len(kinds):
            raise refusal(f'"{kinds}" needs a list of {len(kinds)} loop variables')
        values = [ops.convert(value) for value in bindings]
        axes = [
            Axis("spatial" if kind == "S" else "reduce", None, value, _index_dtype(dtype, value))
            for kind, value in zip(kinds, values, strict=True)
        ]
        return axes[0] if len(axes) == 1 else axes


def _regions(values: Sequence[Any]) -> tuple[BufferRegion, ...]:
    items = [item for value in values for item in (value if isinstance(value, list | tuple) else [value])]
    return tuple(map(buffers.as_region, items))


def condition(value: Any) -> Expr:
    """Convert a value to a condition."""
    return ops.cast("bool", syntax.number(value))


def _over(data: Any, described: BufferType) -> Any:
    return Match(data, described) if isinstance(data, Handle) else described.seen(buffers.over(data, described.buffer))


def reads(*regions: Any) -> Property:
    """Declare what one instance of the block reads."""
    return Property("reads", _regions(regions))


def writes(*regions: Any) -> Property:
    """Declare what one instance of the block writes."""
    return Property("writes", _regions(regions))


def where(predicate: Any) -> Property:
    """Run the block only where a condition holds."""
    return Property("where", condition(predicate))


def block_attr(attrs: Mapping[str, Any]) -> Property:
    """Give the block attributes."""
    return Property("block_attr", _attributes(attrs))


def func_attr(attrs: Mapping[str, Any]) -> Property:
    """Give the function attributes."""
    return Property("func_attr", _attributes(attrs))


def require(holds: Any, message: str) -> Property:
    """Check a condition on sizes when the function is entered."""
    if condition(holds).reads or not isinstance(message, str):
        raise refusal("T.require takes a condition on sizes, and a message", "Check data with `assert`.")
    return Property("require", Requirement(condition(holds), message))


class _BufferType:
    """`T.Buffer(shape, dtype)`: the type of a parameter or, given `data`, another shape for a buffer."""

    described_as = "T.Buffer"

    def __call__(self, shape: Any, dtype: Any = "float32", data: Any = None, *args: Any, **options: Any) -> Any:
        described = layout(shape, dtype, *args, **options)
        return described if data is None else _over(data, described)

    def __getitem__(self, key: Any) -> Any:
        typed = isinstance(key, tuple) and len(key) == 2 and isinstance(key[1], str)
        return self(*key) if typed else self(key)


class _HandleType:
    """`T.handle`, or `T.handle(dtype)`: a parameter that `match_buffer` or `decl_buffer` makes a buffer of."""

    described_as = "T.handle"

    def __call__(self, dtype: Any = None, storage_scope: str = "global") -> Handle:
        checked_scope(storage_scope or "global")
        return Handle("", None if dtype is None else buffers.dtype_of(vectors.split_dtype(dtype)[0]))

    def __getitem__(self, key: Any) -> Handle:
        return self(*key) if isinstance(key, tuple) else self(key)


buffer_type, handle = _BufferType(), _HandleType()


def address(value: Any, dtype: str | None) -> Expr:
    """Return a value that must be an address: of a dtype, if one is given."""
    buffer = buffers.pointee(value)[0]
    if dtype not in (None, buffer.dtype):
        raise refusal(f"{buffer.name} holds {buffer.dtype}, not {dtype}")
    return buffer.data if isinstance(value, Buffer) else ops.convert(value)


def alloc_buffer(shape: Any, dtype: Any = "float32", *, window: Any = None, **options: Any) -> Allocation:
    """Allocate a buffer. Only its `window`, a (start, extent) for each dimension, gets memory."""
    described = layout(shape, dtype, **options)
    if window is None:
        return Allocation(described, hoists=True)
    spans = tuple(Range(position(start, "a window"), position(extent, "a window")) for start, extent in window)
    if len(spans) != len(described.buffer.shape):
        raise refusal("a window needs a (start, extent) for each dimension")
    return Allocation(described, True, spans)


def allocate(extents: Any, dtype: Any, scope: str = "global") -> Allocation:
    """Allocate a buffer for the rest of the scope, or for the body of a `with`."""
    return Allocation(layout(extents, dtype, scope=scope))


def allocate_const(data: Any, dtype: Any, extents: Any) -> Allocation:
    """Allocate a buffer that starts with some constants, for the rest of the scope or the body of a `with`."""
    described = layout(extents, dtype)
    values = np.asarray(data.numpy() if hasattr(data, "numpy") else data, object).ravel()
    if len(values) != (size := buffers.whole(ops.product(described.buffer.shape))):
        raise refusal(f"the buffer has {size} elements, but is given {len(values)} values")
    return Allocation(described, values=tuple(ops.const(each, described.buffer.dtype) for each in values))


def decl_buffer(shape: Any, dtype: Any = "float32", data: Any = None, **options: Any) -> Any:
    """Give another shape to the elements that `data` points at. Without `data`, allocate."""
    described = layout(shape, dtype, **options)
    return Allocation(described) if data is None else _over(data, described)


def match_buffer(param: Any, shape: Any = None, dtype: Any = None, **options: Any) -> Match:
    """Make a buffer of a handle parameter, or a view of a region. New variables in its layout get their values."""
    if isinstance(param, Handle):
        if shape is None:
            raise refusal(f"matching {param.name} needs a shape")
        return Match(param, layout(shape, "float32" if dtype is None else dtype, **options))
    region = buffers.as_region(param)
    whole = region.buffer
    shape = [span.extent for span in region.region] if shape is None else shape
    described = layout(shape, whole.dtype if dtype is None else dtype, **{"scope": whole.scope, **options})
    if described.buffer.dtype != whole.dtype:
        raise refusal(f"{whole.name} holds {whole.dtype}, not {described.buffer.dtype}")
    if len(described.buffer.shape) > len(whole.shape):
        raise refusal(f"a view of {whole.name} has at most {len(whole.shape)} dimensions")
    return Match(region, described)


def meta_var(value: Any) -> Binding:
    """Name a value for the parser alone: each use of the name is replaced by the value."""
    return Binding(value)


def let(value: Any, type_annotation: Any = None, *, var: Any = None) -> Binding:
    """Evaluate a value once, for the rest of the scope or the body of a `with`. A declared `var` then stands for it."""
    if var is not None and not isinstance(var, Var):
        raise refusal(f"{describe(var)} is not a variable", "Declare one first, as in j = T.int32().")
    dtype = var.dtype if var is not None else type_annotation and buffers.dtype_of(type_annotation)
    value = syntax.number(value)
    return Binding(ops.convert(value) if dtype is None else ops.cast(dtype, value), evaluated=True, var=var)


def evaluate(value: Any) -> Stmt:
    """Evaluate an expression for its effect."""
    if isinstance(value := buffers.as_value(value), vectors.Vector):
        lane = Var("lane")
        return For(lane, ZERO, value.lanes, Evaluate(value.lane(lane)))
    return value if isinstance(value, Stmt) else Evaluate(ops.convert(value))


def assertion(holds: Any, message: Any = "an assertion failed") -> Stmt:
    """Stop the kernel with an error unless a condition holds."""
    if not isinstance(message, str):
        raise refusal(f"the message of an assertion is text, not {describe(message)}")
    return Evaluate(calls.assertion(condition(holds), message))


def store(element: Any, value: Any) -> Stmt:
    """Return the statement that writes a value to an element, converting it to the buffer's dtype."""
    element, value = buffers.as_value(element), buffers.as_value(value)
    first = element.lane(ZERO) if isinstance(element, vectors.Vector) else element
    if type(first) is not Load or not isinstance(first.source, Buffer):
        raise refusal(f"{describe(element)} cannot be assigned to", "Assign to one element of a buffer, or to a slice.")
    exact = type(value) is int and first.dtype != "bool"  # A literal that does not fit is refused, not wrapped.
    stored = (
        ops.const(value, first.dtype)
        if exact
        else vectors.lanewise(lambda x: ops.cast(first.dtype, syntax.number(x)), value)
    )
    return assignment(element, stored)


def buffer_store(buffer: Any, value: Any, indices: Any) -> Stmt:
    """Write one element."""
    return store(buffers.subscripted(buffer, indices) if isinstance(buffer, Buffer) else buffer[indices], value)
