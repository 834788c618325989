"""`tvm.relay.ty`."""

from collections.abc import Iterable

from tenloom.base.errors import ProgramError
from tenloom.classic import absent
from tenloom.classic.spellings import stands_for
from tenloom.classic.tvm.relay._outlines import is_any
from tenloom.relay import types
from tenloom.relay.types import TensorType, TupleType, Type, tensor_types

__all__ = ["Any", "FuncType", "IncompleteType", "TensorType", "TupleType", "Type", "is_dynamic", "scalar_type"]

Any = stands_for(lambda size: any(map(is_any, getattr(size, "free", ()))))(types.Any)


@stands_for(lambda value: isinstance(value, types.FuncType))
def FuncType(
    arg_types: Iterable[Type], ret_type: Type, type_params: object = None, type_constraints: object = None
) -> types.FuncType:
    """The type of a function."""
    absent.options("relay.FuncType", type_params=type_params, type_constraints=type_constraints)
    return types.FuncType(arg_types, ret_type)


@stands_for(lambda value: value is None)
def IncompleteType() -> None:
    """Return what stands for a type that is left to inference."""


def scalar_type(dtype: str) -> TensorType:
    """Return the type of a single number."""
    return TensorType((), dtype)


def type_of(value: object) -> Type | None:
    """Return the type of a value of a graph, unless that has to wait for weights or for sizes."""
    try:
        return getattr(value, "checked_type", None)
    except ProgramError:
        return None


def dtype_of(value: object) -> str | None:
    """Return the dtype of a tensor, if its type is known."""
    return getattr(type_of(value), "dtype", None)


def is_dynamic(tensor_type: Type) -> bool:
    """Tell whether a type has a symbolic size."""
    return not all(kind.is_static for kind in tensor_types(tensor_type))


__getattr__ = absent.attributes(__name__)
