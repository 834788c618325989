"""Tensors that are defined by statements, which the user writes."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tenloom.base import dtypes
from tenloom.base.errors import ProgramError
from tenloom.ir import ops
from tenloom.ir.expr import ZERO
from tenloom.ir.stmt import Buffer, Stmt
from tenloom.ir.visit import buffers_written, replace_buffers
from tenloom.te.define import tag_for
from tenloom.te.hand_written import as_statement, check_fit, viewing
from tenloom.te.tensor import Operation, Tensor


class ExternOp(Operation):
    """Fills its outputs by running `body`, in which placeholder buffers stand for the tensors."""

    is_trusted = False  # Whether Tenloom wrote the body, which then needs no more checks than a compute's loops.

    def __init__(
        self,
        name: str,
        inputs: Sequence[Tensor],
        input_placeholders: Sequence[Buffer],
        output_placeholders: Sequence[Buffer],
        body: Stmt,
        tag: str,
        attrs: Mapping[str, Any] | None,
    ) -> None:
        shapes = [buffer.shape for buffer in output_placeholders]
        super().__init__(name, shapes[0], [buffer.dtype for buffer in output_placeholders], tag, attrs, shapes)
        self.inputs, self.body = list(inputs), body
        self.input_placeholders, self.output_placeholders = list(input_placeholders), list(output_placeholders)

    @property
    def input_tensors(self) -> list[Tensor]:
        return list(dict.fromkeys(self.inputs))

    def _with_inputs(self, inputs: Sequence[Tensor]) -> "ExternOp":
        other = copy.copy(self)
        other.inputs = list(inputs)
        return other

    def __repr__(self) -> str:
        return f"extern({self.name})"


def over_tensors(op: ExternOp, buffer_of: Callable[[Tensor], Buffer]) -> Stmt:
    """Return an extern's body on the real buffers. Only a placeholder that asks about its layout needs a view."""
    placeholders = *op.input_placeholders, *op.output_placeholders
    buffers = dict(zip(placeholders, map(buffer_of, (*op.inputs, *op._outputs)), strict=True))
    asking = {own: real._whole() for own, real in buffers.items() if own.strides or own.elem_offset is not ZERO}
    return viewing(
        replace_buffers(op.body, {own: real for own, real in buffers.items() if own not in asking}), asking, {}
    )


def _given_buffers(given: Any, count: int, role: str) -> list[Buffer]:
    buffers = list(given) if isinstance(given, list | tuple) else [given]
    if len(buffers) != count or not all(isinstance(buffer, Buffer) for buffer in buffers):
        raise ProgramError.here(f"{role} must hold {count} buffers", "Make them with tir.decl_buffer.")
    return buffers


def _output_types(dtype: Any, inputs: Sequence[Tensor], count: int, name: str) -> list[str]:
    if dtype is None:
        found = {tensor.dtype for tensor in inputs}
        if len(found) != 1:
            raise ProgramError.here(f"the dtype of {name} does not follow from its inputs", "Give it as dtype=.")
        dtype = found.pop()
    given = list(dtype) if isinstance(dtype, list | tuple) else [dtype] * count
    if len(given) != count:
        raise ProgramError.here(f"{name} has {count} shapes and {len(given)} dtypes")
    return [dtypes.canonical(each) for each in given]


def extern(
    shape: Any,
    inputs: Sequence[Tensor],
    fcompute: Callable[[list[Buffer], list[Buffer]], Any],
    name: str = "extern",
    dtype: Any = None,
    in_buffers: Any = None,
    out_buffers: Any = None,
    tag: str = "",
    attrs: Mapping[str, Any] | None = None,
) -> Any:
    """Define a tensor by the statement or call that `fcompute(ins, outs)` returns for its buffers.

    A list of shapes defines a list of tensors.
    """
    several = isinstance(shape, list | tuple) and any(isinstance(each, list | tuple) for each in shape)
    shapes = [ops.convert_shape(each, name) for each in (shape if several else [shape])]
    if not isinstance(inputs, list | tuple) or not all(isinstance(tensor, Tensor) for tensor in inputs):
        raise ProgramError.here(f"the inputs of {name} must be a list of tensors")
    ins = [Buffer(tensor.name, tensor.shape, tensor.dtype) for tensor in inputs]
    if in_buffers is not None:
        ins = _given_buffers(in_buffers, len(inputs), "in_buffers")
    if out_buffers is None:
        types = _output_types(dtype, inputs, len(shapes), name)
        outs = [Buffer(name, extents, each) for extents, each in zip(shapes, types, strict=True)]
    else:
        outs = _given_buffers(out_buffers, len(shapes), "out_buffers")
    op = ExternOp(name, inputs, ins, outs, as_statement(fcompute(list(ins), list(outs)), name), tag_for(tag), attrs)
    for buffer, tensor in zip(ins, inputs, strict=True):
        check_fit(buffer, tensor)
    for buffer, extents in zip(outs, shapes, strict=True):
        check_fit(buffer, Buffer(name, extents, buffer.dtype))
    if len({*ins, *outs}) < len(ins) + len(outs):
        raise ProgramError.here(f"{name} is given one buffer for two tensors", "Declare a buffer for each.")
    written = buffers_written(op.body)
    for buffer in outs:
        if buffer not in written:
            raise ProgramError.here(
                f"{name} never writes its output {outs.index(buffer)}", "Store to it, or pass it to a call."
            )
    return op.output(0) if len(outs) == 1 else list(op._outputs)
