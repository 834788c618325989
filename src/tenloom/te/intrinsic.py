"""Tensor intrinsics: a small compute, and the statements that do its work."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tenloom.base.errors import ProgramError
from tenloom.ir.expr import Var
from tenloom.ir.stmt import Buffer, Stmt
from tenloom.ir.visit import replace_buffers
from tenloom.te.hand_written import as_statement, check_fit
from tenloom.te.intrinsic_calls import IntrinsicCall
from tenloom.te.tensor import ComputeOp, PlaceholderOp, Tensor
from tenloom.tir.buffers import decl_buffer

_BUFFER_PARAMETERS = ("strides", "elem_offset", "scope", "offset_factor")


@dataclass(frozen=True, eq=False, repr=False)
class TensorIntrin:
    """`body` computes `op` on `buffers`. For a reduction, `reduce_init` resets and `reduce_update` accumulates."""

    name: str
    op: ComputeOp
    inputs: list[Tensor]
    buffers: list[Buffer]  # For the inputs, and then for the outputs.
    scalar_params: list[Var]
    body: Stmt | None
    reduce_init: Stmt | None
    reduce_update: Stmt | None

    def __call__(self, *args: Any, reduce_axis: Any = ()) -> IntrinsicCall:
        """As the body of a compute: apply it to regions such as `A[i, 0:16]`, and to numbers for its scalars."""
        return IntrinsicCall(self, args, reduce_axis)

    def __repr__(self) -> str:
        return f"intrinsic({self.name})"


def decl_tensor_intrin(
    op: ComputeOp,
    fcompute: Callable[..., Any],
    name: str = "tensor_intrin",
    binds: Mapping[Tensor, Buffer] | None = None,
    scalar_params: Sequence[Var] | None = None,
    default_buffer_params: Mapping[str, Any] | None = None,
) -> TensorIntrin:
    """Declare that the statement `fcompute(ins, outs)` computes `op`, for use with `tensorize`.

    For a reduction it may return (body, reset, update), of which any that is not needed may be None.
    With `scalar_params`, it is also given those variables. A tensor that `binds` leaves out gets a dense
    buffer that may lie anywhere, unless `default_buffer_params` says otherwise.
    """
    if not isinstance(op, ComputeOp):
        raise ProgramError.here(f"{op!r} is not a compute", "Pass the op of the tensor that the intrinsic computes.")
    inputs, binds, scalars = op.input_tensors, dict(binds or {}), list(scalar_params or ())
    for tensor in inputs:
        if not isinstance(tensor.op, PlaceholderOp):
            raise ProgramError.here(
                f"{op.name} reads {tensor.name}, which is computed", "An intrinsic reads only placeholders."
            )
    if not all(isinstance(scalar, Var) for scalar in scalars):
        raise ProgramError.here("scalar_params must be a list of variables")
    # No generated code relies on a promise of alignment.
    options = {key: value for key, value in (default_buffer_params or {}).items() if key != "data_alignment"}
    for key in options.keys() - set(_BUFFER_PARAMETERS):
        raise ProgramError.here(
            f"{key!r} is not a parameter of a buffer", f"They are: {', '.join(_BUFFER_PARAMETERS)}."
        )

    tensors = [*inputs, *op._outputs]
    buffers = [binds.get(each) or decl_buffer(each.shape, each.dtype, each.name, **options) for each in tensors]
    for buffer, tensor in zip(buffers, tensors, strict=True):
        if not isinstance(buffer, Buffer):
            raise ProgramError.here(f"{tensor.name} is bound to {buffer!r}", "Make a buffer with tir.decl_buffer.")
        check_fit(buffer, tensor)
    result = fcompute(buffers[: len(inputs)], buffers[len(inputs) :], *([scalars] if scalars else []))
    given = list(result) if isinstance(result, list | tuple) else [result]
    if len(given) == 1:
        given += [None, None]
    if len(given) != 3 or (given[0] is None and (given[2] is None or op.formula.combiner is None)):
        raise ProgramError.here(f"the function of {name} must return a statement, or (body, reset, update)")

    # Addresses are taken from a buffer's first element, so one that never asks for its offset may have any.
    placed = {
        buffer: replace(buffer, elem_offset=Var(f"{buffer.name}_elem_offset"))
        for buffer, tensor in zip(buffers, tensors, strict=True)
        if tensor not in binds and not options.keys() & {"elem_offset", "offset_factor"}
    }
    body, reset, update = (
        None if each is None else replace_buffers(as_statement(each, name), placed) for each in given
    )
    return TensorIntrin(name, op, inputs, [placed.get(each, each) for each in buffers], scalars, body, reset, update)
