"""`tvm.relay.ty`."""

from tenloom.base.errors import ProgramError
from tenloom.relay.types import Any, FuncType, TensorType, TupleType, Type, tensor_types

__all__ = ["Any", "FuncType", "IncompleteType", "TensorType", "TupleType", "Type", "is_dynamic", "scalar_type"]


def IncompleteType() -> None:
    """Return what stands for a type that is left to inference."""


def scalar_type(dtype: str) -> TensorType:
    """Return the type of a single number."""
    return TensorType((), dtype)


def dtype_of(value: object) -> str | None:
    """Return the dtype of a tensor of a graph, unless its type has to wait for weights or for sizes."""
    try:
        return getattr(getattr(value, "checked_type", None), "dtype", None)
    except ProgramError:
        return None


def is_dynamic(tensor_type: Type) -> bool:
    """Tell whether a type has a symbolic size."""
    return not all(kind.is_static for kind in tensor_types(tensor_type))
