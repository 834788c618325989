"""`ToMixedPrecision`: 16-bit floats from each convolution or product on, up to an operator that needs more range."""

import warnings
from typing import Any

from tenloom.base import dtypes
from tenloom.base.context import PassContext
from tenloom.base.errors import ArgumentError, ProgramError
from tenloom.classic.options import KEEP_OUTPUT_DTYPE
from tenloom.relay import op
from tenloom.relay.control import HostOp
from tenloom.relay.expr import Call, Constant, Expr, Function, If, Tuple
from tenloom.relay.macros import MacroCall
from tenloom.relay.passes.constants import leaves
from tenloom.relay.types import TensorType, TupleType, Type, tensor_types
from tenloom.relay.visit import rewrite

_ALWAYS = {
    *(f"nn.conv{rank}d{kind}" for rank in (1, 2, 3) for kind in ("", "_transpose")),
    "nn.dense", "nn.matmul", "nn.batch_matmul",
}  # fmt: skip
# Their results leave the range of a 16-bit float, or they sum many terms.
_NEVER = {
    "exp", "expm1", "power", "erf", "sum", "prod", "mean", "variance", "std", "logsumexp", "cumsum", "cumprod",
    "reinterpret", "nn.softmax", "nn.log_softmax", "nn.l2_normalize", "nn.layer_norm", "nn.nll_loss",
    *(f"nn.{kind}_avg_pool{rank}d" for kind in ("adaptive", "global") for rank in (1, 2, 3)),
}  # fmt: skip
_KNOWN = {getattr(getattr(home, name), "name", "") for home in (op, op.nn, op.image) for name in home.__all__}


def _cast(value: Expr, wanted: Type, dtype: str | None = None) -> Expr:
    """Return a value in the dtypes of a type, with `dtype` in the place of float32."""
    if isinstance(wanted, TupleType):
        fields = [_cast(each, kind, dtype) for each, kind in zip(value, wanted.fields, strict=True)]
        return value if Tuple(fields).checked_type == value.checked_type else Tuple(fields)
    assert isinstance(wanted, TensorType)
    target = dtype if dtype and wanted.dtype == "float32" else wanted.dtype
    return value if value.checked_type.dtype == target else value.astype(target)


def converted(function: Function, dtype: str, missing_op_mode: int) -> Function:
    """Run the pass. The inputs keep their dtypes."""
    if dtype not in dtypes.HALVES or missing_op_mode not in (0, 1, 2):
        what = f"cannot convert to {dtype} with missing_op_mode={missing_op_mode}"
        raise ArgumentError.here(what, "The dtype is float16 or bfloat16, and the mode 0, 1 or 2.")

    def follows(node: Call, original: Call) -> bool:
        """Tell whether all that was float32 is narrow now. Constants are converted as needed."""
        if node.op.name not in _KNOWN and missing_op_mode < 2:
            if not missing_op_mode:
                raise ProgramError.here(
                    f"there is no rule for the precision of {node.op.name}", "Pass missing_op_mode=2."
                )
            warnings.warn(f"{node.op.name} has no rule for its precision, so it follows its operands", stacklevel=2)
        pairs = zip(leaves(Tuple(node.args)), leaves(Tuple(original.args)), strict=False)
        now = {
            new_kind.dtype
            for new, old in pairs
            if not isinstance(new, Constant)
            for new_kind, kind in zip(tensor_types(new.checked_type), tensor_types(old.checked_type), strict=False)
            if kind.dtype == "float32"
        }
        return node.op.name not in _NEVER and now == {dtype}

    def rule(node: Any, original: Any) -> Any:
        if not isinstance(node, Call | If | HostOp | MacroCall):
            return node
        is_narrow = isinstance(node, Call) and (node.op.name in _ALWAYS or follows(node, original))
        pairs = zip(node._operands, original._operands, strict=True)
        operands = [_cast(new, old.checked_type, dtype if is_narrow else None) for new, old in pairs]
        return node._with_operands(operands)

    result: Function = rewrite(function._with(function.params), rule)
    if PassContext.current()._option(KEEP_OUTPUT_DTYPE):
        return result._with(result.params, [*result.definitions, _cast(result.body, function.ret_type)])
    return result
