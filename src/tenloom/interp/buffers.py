"""Gives a thread its buffers: arguments, allocations and views."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tenloom.analysis.layout import StridedLayout, layout_of
from tenloom.analysis.sizes import size_sources
from tenloom.base import dtypes
from tenloom.base.errors import ArgumentError, ProgramError
from tenloom.interp.memory import Allocation, Cells
from tenloom.interp.thread import Thread
from tenloom.ir.expr import ZERO, Expr, Var
from tenloom.ir.stmt import Buffer, PrimFunc, View


def _match(thread: Thread, name: str, what: str, declared: Expr, actual: int) -> list[Var]:
    """Give a new variable its value, and return it. Check anything else."""
    if isinstance(declared, Var) and declared not in thread.variables:
        thread.bind(declared, actual)
        return [declared]
    if thread.evaluate(declared) != actual:
        raise ProgramError(f"{name} declares {what} as {declared}, but it is {actual}")
    return []


def attach(thread: Thread, buffer: Buffer, cells: Cells, offset: int = 0) -> list[Var]:
    """Give a buffer its cells, and return the variables of its layout that get values from them."""
    thread.memory[buffer], bound = cells, []
    for dimension, declared in enumerate(buffer.strides):
        if declared.free or cells.shape[dimension] != 1:
            bound += _match(thread, buffer.name, f"stride {dimension}", declared, cells.strides[dimension])
    if buffer.elem_offset is not ZERO:
        bound += _match(thread, buffer.name, "its offset", buffer.elem_offset, offset)
    if offset % buffer.offset_factor:
        raise ProgramError(
            f"{buffer.name} must start at a multiple of {buffer.offset_factor} elements, but starts at {offset}"
        )
    return bound


def allocated(thread: Thread, buffer: Buffer, layout: StridedLayout, window: Sequence[range], *, shared: bool) -> Cells:
    """Return new cells that are not set."""
    data = np.zeros(max(0, thread.evaluate(layout.size)), dtypes.to_numpy(buffer.dtype))
    storage = Allocation(buffer.name, data, is_set=False, shared=shared)
    return Cells(buffer.name, thread.integers(buffer.shape), storage, thread.integers(layout.strides), window)


def enter_view(thread: Thread, view: View) -> list[Var]:
    """Give a thread a view, and return the variables that get values from it."""
    buffer, source = view.buffer, thread.memory[view.source.buffer]
    spans = [thread.span(span) for span in view.source.region]
    dropped, bound = len(spans) - len(buffer.shape), []
    if buffer.dtype != view.source.buffer.dtype or dropped < 0 or any(len(span) != 1 for span in spans[:dropped]):
        raise ProgramError(f"{buffer.name} does not have the shape and dtype of its part of {source.name}")
    for dimension, (declared, span) in enumerate(zip(buffer.shape, spans[dropped:], strict=True)):
        bound += _match(thread, buffer.name, f"extent {dropped + dimension}", declared, len(span))
    corner = [span.start for span in spans]
    cells = source.view(buffer.name, corner, [len(span) for span in spans[dropped:]])
    return bound + attach(thread, buffer, cells, source.address(corner))


def bind_arguments(thread: Thread, function: PrimFunc, arguments: Sequence[Any]) -> None:
    """Give the parameters and sizes their values. Arrays are copied."""
    if len(arguments) != len(function.params):
        raise ArgumentError(f"expected {len(function.params)} arguments, got {len(arguments)}")
    pairs = list(zip(function.params, arguments, strict=True))
    for param, value in pairs:
        if isinstance(param, Var):
            thread.bind(param, value)
        elif value.ndim != len(param.shape) or value.dtype.name != param.dtype:
            raise ArgumentError(f"{param.name} must be a {param.dtype} array of rank {len(param.shape)}")
    shapes = [param.shape if isinstance(param, Buffer) else () for param in function.params]
    for size in size_sources(shapes, list(thread.variables)):
        extent = arguments[size.argument].shape[size.dimension]
        thread.bind(size.var, (extent - thread.evaluate(size.offset)) // size.scale)
    for param, array in pairs:
        if isinstance(param, Buffer):
            shape = tuple(thread.integers(param.shape))
            if shape != array.shape:
                raise ArgumentError(f"{param.name} must have the shape {shape}, not {array.shape}")
            storage = Allocation(
                param.name, np.array(array, dtypes.to_numpy(param.dtype), order="C").ravel(), is_set=True
            )
            attach(thread, param, Cells(param.name, shape, storage, thread.integers(layout_of(param).strides)))
    for requirement in function.requirements:
        if not thread.evaluate(requirement.condition):
            raise ArgumentError(requirement.message)
