"""Buffers in script: declaring them, and what subscripts on them mean."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tenloom.arith.linear import form_of
from tenloom.base import dtypes
from tenloom.ir import ops
from tenloom.ir.equality import as_position, structural_equal
from tenloom.ir.expr import ONE, ZERO, Expr, IntImm, Load, Pointer, Var, index_const
from tenloom.ir.stmt import REGISTER_SCOPE, Buffer, BufferRegion, Range, checked_scope
from tenloom.ir.vectors import Vector, lanewise, ramp, split_dtype
from tenloom.script.source import refusal


def position(value: Any, role: str) -> Expr:
    """Convert a bound to an exact index."""
    return ops.as_index(ops.convert_index(value, role))


def span_between(start: Any, stop: Any) -> Range:
    """Return the range from `start` up to `stop`. In `a:a + n`, the extent is `n` as it is written."""
    first, last = position(start, "the start of a range"), position(stop, "the end of a range")
    if first is ZERO:
        return Range(first, last)
    if last.op == "add":
        left, right = last.args
        if as_position(left) is as_position(first) or (isinstance(left, IntImm) and index_const(left.value) is first):
            return Range(first, position(right, "an extent"))
    return Range(first, (form_of(last) - form_of(first)).to_expr())


@dataclass(frozen=True, eq=False)
class Alias:
    """Another shape for a buffer's elements. Its accesses become accesses to that buffer by a single index."""

    buffer: Buffer
    shape: tuple[Expr, ...]
    strides: tuple[Expr, ...] = ()
    elem_offset: Expr = ZERO

    @property
    def dtype(self) -> str:
        """The type of the elements."""
        return self.buffer.dtype

    @property
    def data(self) -> Expr:
        """The address that `elem_offset` counts from."""
        return self.buffer.access_ptr("rw")

    def access_ptr(self, access_mask: str | int, offset: Any = 0) -> Expr:
        """Return the address `offset` elements past the first."""
        return self.buffer.access_ptr(access_mask, self.elem_offset + offset)

    def __getitem__(self, subscript: Any) -> Any:
        items = zip(_subscripts(self, "the buffer", subscript), self.shape, strict=True)
        return lanewise(self._element, *_with_ramps(items))

    def _element(self, *items: Any) -> Load:
        indices = _indices("the buffer", items)
        if self.strides:
            flat = sum((ops.as_index(i) * stride for i, stride in zip(indices, self.strides, strict=True)), start=ZERO)
        else:
            flat = indices[0] if len(indices) == 1 else ops.row_major(indices, self.shape)
        flat = flat if self.elem_offset is ZERO else ops.as_index(flat) + self.elem_offset
        return Load(self.buffer, [flat])

    __iter__ = None


@dataclass(frozen=True, eq=False)
class VectorBuffer:
    """A buffer of a vector dtype. The lanes are the last dimension of the one beneath."""

    elements: Buffer | Alias
    described_as = "a buffer of vectors"

    @property
    def shape(self) -> tuple[Expr, ...]:
        """The number of vectors along each dimension."""
        return self.elements.shape[:-1]

    @property
    def dtype(self) -> str:
        """The dtype of the lanes, then `x` and their number."""
        return f"{self.elements.dtype}x{self.elements.shape[-1]}"

    @property
    def data(self) -> Expr:
        """The address of the first lane."""
        return self.elements.data

    def __getitem__(self, subscript: Any) -> Any:
        items = list(subscript) if isinstance(subscript, tuple | list) else [subscript]
        if len(items) != len(self.shape):
            raise refusal(f"the buffer has {len(self.shape)} dimensions, but is given {len(items)} indices")
        if isinstance(self.elements, Alias):
            return self.elements[*items, :]
        return subscripted(self.elements, [*items, slice(None)])

    __iter__ = None


def flat(buffer: Buffer) -> Alias:
    """Return a buffer's elements in one row."""
    return Alias(buffer, (ops.product(buffer.shape),))


def pointer_into(
    buffer: Buffer | Alias, access_mask: Any, ptr_type: str = "handle", *, offset: Any = 0, extent: Any = None
) -> Expr:
    """`A.access_ptr`. A call may touch the whole buffer through it, which covers any `extent`."""
    if ptr_type != "handle":
        raise refusal(f"a pointer is a handle, not {describe(ptr_type)}", "Pass an offset as offset=.")
    if extent is not None:
        position(extent, "the extent of an access")
    return buffer.access_ptr(access_mask, offset)


def _subscripts(buffer: Buffer | Alias, name: str, subscript: Any) -> list[Any]:
    items = list(subscript) if isinstance(subscript, tuple | list) else [subscript]
    if len(items) != len(buffer.shape):
        remedy = [f"To count elements in row-major order, write {name}.flat[i]."] * (len(items) == 1)
        raise refusal(f"{name} has {len(buffer.shape)} dimensions, but is given {len(items)} indices", *remedy)
    return items


def _indices(name: str, items: Sequence[Any]) -> list[Expr]:
    return [ops.convert_index(item, f"an index of {name}") for item in items]


def _with_ramps(items: Iterable[tuple[Any, Expr]]) -> list[Any]:
    """Return subscripts, each given with its dimension's size, with a vector of indices in place of a slice."""
    found: list[Any] = []
    for item, size in items:
        if isinstance(item, slice):
            span = span_between(0 if item.start is None else item.start, size if item.stop is None else item.stop)
            step = 1 if item.step is None else whole(item.step)
            if step < 1 or any(isinstance(each, Vector) for each in found):
                raise refusal("a vector is one slice, with a positive step")
            item = ramp(span.min, step, ops.ceildiv(span.extent, step))
        found.append(item)
    return found


def as_value(value: Any) -> Any:
    """Return a slice of a buffer as the vector of its elements, and anything else as it is."""
    if not isinstance(value, BufferRegion):
        return value
    wide = [at for at, span in enumerate(value.region) if span.extent is not ONE] or [len(value.region) - 1]
    if len(wide) > 1:
        raise refusal(f"this region of {value.buffer.name} is not a vector, since it spans {len(wide)} dimensions")
    indices = [ramp(span.min, 1, span.extent) if at in wide else span.min for at, span in enumerate(value.region)]
    return value.buffer.vload(indices)


def subscripted(buffer: Buffer, subscript: Any) -> Any:
    """Return an element of a buffer, a region if there is a slice, or a vector if there is a step or a vector."""
    items = [as_value(item) for item in _subscripts(buffer, buffer.name, subscript)]
    steps = [item.step for item in items if isinstance(item, slice)]
    if not steps or any(step is not None and ops.convert_index(step, "a step") is not ONE for step in steps):
        return buffer.vload(_with_ramps(zip(items, buffer.shape, strict=True)))
    spans = []
    for item, extent in zip(items, buffer.shape, strict=True):
        if not isinstance(item, slice):
            spans.append(Range(position(item, f"an index of {buffer.name}"), ONE))
        else:
            start, stop = 0 if item.start is None else item.start, extent if item.stop is None else item.stop
            spans.append(span_between(start, stop))
    return BufferRegion(buffer, tuple(spans))


def as_region(value: Any) -> BufferRegion:
    """Return the region that a buffer, an element or a slice stands for."""
    if isinstance(value, BufferRegion):
        return value
    if isinstance(value, Buffer):
        return value._whole()
    if isinstance(value, Vector):
        raise refusal("a region cannot have a step, or be of another shape for a buffer")
    if type(value) is not Load or not isinstance(value.source, Buffer):
        raise refusal(f"{describe(value)} is not a region of a buffer", "Write A[i, j], A[i, 0:4] or A.")
    if len(value.indices) != len(value.source.shape):
        return as_region(value.source)
    return BufferRegion(value.source, tuple(Range(ops.as_index(index), ONE) for index in value.indices))


def describe(value: Any) -> str:
    """Name a value for a message."""
    if isinstance(value, Buffer | BufferRegion):
        return f"the buffer {value.name}" if isinstance(value, Buffer) else f"a region of {value.buffer.name}"
    if value is None or isinstance(value, Expr | int | float | str):
        return f"`{repr(value)[:80]}`"
    return getattr(value, "described_as", None) or f"a {type(value).__name__}"


@dataclass(frozen=True, eq=False)
class BufferType:
    """A buffer that has no name and no memory yet."""

    buffer: Buffer
    own_offset: bool = False  # Whether each buffer made from this gets a new variable for its offset.
    holds_vectors: bool = False  # Whether the last dimension is the lanes of a vector dtype.
    described_as = "a buffer's type"

    def seen(self, buffer: Buffer | Alias) -> Any:
        """Return what the name of a buffer with this layout stands for."""
        return VectorBuffer(buffer) if self.holds_vectors else buffer

    def named(self, name: str) -> Buffer:
        """Return a new buffer with this layout."""
        offset = Var(f"{name}_elem_offset") if self.own_offset else self.buffer.elem_offset
        return replace(self.buffer, name=name, elem_offset=offset)


def layout(
    shape: Any,
    dtype: Any = "float32",
    strides: Sequence[Any] | None = None,
    elem_offset: Any = None,
    scope: str = "global",
    align: int = 0,
    offset_factor: int = 0,
    buffer_type: str = "",
    alignments: Sequence[Sequence[int]] = (),
    axis_separators: Sequence[int] | None = None,
) -> BufferType:
    """Check and convert the description of a buffer. A stride given as text is a new variable of that name.

    `align` is a promise that no generated code needs. Memory is flat, so `axis_separators` move no element.
    """
    if isinstance(shape, str) or not isinstance(scope, str):
        raise refusal("a buffer takes its shape, then its dtype, and `scope` as text")
    if buffer_type not in ("", "default", "auto"):
        raise refusal(f"there is no buffer_type {buffer_type!r}", "Broadcast with indices.")
    extents = ops.convert_shape(shape, "the buffer")
    steps = tuple(Var(each) if isinstance(each, str) else position(each, "a stride") for each in strides or ())
    if (ends := [0, *map(whole, axis_separators or ()), len(extents)])[1:-1] and ends != sorted(set(ends)):
        raise refusal("axis_separators must rise, and lie between the dimensions of the buffer")
    dtype, lanes = split_dtype(getattr(dtype, "scalar_dtype", dtype))
    if lanes is not None:
        if steps or alignments or elem_offset is not None or offset_factor:
            raise refusal("a buffer of vectors is dense, with no offset")
        extents = (*extents, index_const(lanes))
    if steps and len(steps) != len(extents):
        raise refusal(f"the buffer has {len(extents)} dimensions and {len(steps)} strides")
    padding = tuple((whole(axis), whole(factor), whole(offset)) for axis, factor, offset in alignments)
    if whole(offset_factor) < 0 or whole(align) < -1 or any(not 0 <= d < len(extents) or f < 1 for d, f, _ in padding):
        raise refusal("an alignment needs a dimension of the buffer, and factors must be positive")
    offset = ZERO if elem_offset is None else position(elem_offset, "an offset")
    scope = scope if scope == REGISTER_SCOPE else checked_scope(scope or "global")
    buffer = Buffer("", extents, dtype_of(dtype), scope, padding, steps, offset, whole(offset_factor) or 1)
    return BufferType(buffer, elem_offset is None and whole(offset_factor) > 0, lanes is not None)


def whole(value: Any) -> int:
    """Return a constant integer."""
    expr = ops.convert_index(value, "this")
    if not isinstance(expr, IntImm):
        raise refusal(f"`{expr}` must be a constant")
    return expr.value


def dtype_of(dtype: Any) -> str:
    """Return the name of a dtype, which may be given as `T.float32`."""
    if isinstance(dtype, Expr | list | tuple | dict) or dtype is None:
        raise refusal(f"{describe(dtype)} is not a dtype", 'Name one, such as "float32".')
    return dtypes.canonical(getattr(dtype, "scalar_dtype", dtype))


def pointee(data: Any) -> tuple[Buffer, Expr]:
    """Return the buffer that `A.data` or `T.allocate` points into, and how many elements past its first."""
    if isinstance(data, Buffer):
        return data, ZERO
    if isinstance(data, Expr) and data.op == "offset_pointer":
        buffer, offset = pointee(data.args[0])
        return buffer, offset + data.args[1]
    if isinstance(data, Pointer) and all(index is ZERO for index in data.indices):
        return data.source, ZERO
    if not isinstance(data, Pointer) or data.source.strides or any(index.reads for index in data.indices):
        raise refusal(f"{describe(data)} is not the data of a buffer", "Pass A.data, or what T.allocate gives.")
    is_flat = len(data.indices) != len(data.source.shape)
    return data.source, ops.as_index(data.indices[0]) if is_flat else ops.row_major(data.indices, data.source.shape)


def over(data: Any, wanted: Buffer) -> Buffer | Alias:
    """Return a buffer with the layout of `wanted` over the elements of another."""
    buffer, offset = pointee(data)
    if buffer.dtype != wanted.dtype:
        raise refusal(f"{buffer.name} holds {buffer.dtype}, not {wanted.dtype}", "Use T.reinterpret on its elements.")
    if buffer.strides or buffer.alignments:
        raise refusal(f"{buffer.name} is not dense, so it cannot be given another shape")
    offset = form_of(offset + wanted.elem_offset).to_expr()
    if offset is ZERO and not wanted.strides and structural_equal(buffer.shape, wanted.shape):
        return buffer
    return Alias(buffer, wanted.shape, wanted.strides, offset)
