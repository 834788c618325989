"""The table of converters, and what a converter may ask of the node that it converts."""

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from tenloom import relay
from tenloom.base.dtypes import HALVES
from tenloom.base.extensions import note_registration
from tenloom.frontend.data_sizes import SizeReader
from tenloom.frontend.errors import UnsupportedError
from tenloom.frontend.pytorch.aten.symbols import Symbols, as_tensor
from tenloom.frontend.pytorch.aten.tensors import dtype_name
from tenloom.frontend.randomness import Randomness
from tenloom.frontend.sizes import Shape, Size, Sizes, rank_of, shape_of
from tenloom.frontend.tensors import cast

_Function = TypeVar("_Function", bound=Callable[..., Any])

# The traced result says all that these do.
_IMPLIED = frozenset(["dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking", "half_to_float"])
_NUMBERS = {torch.SymInt: 1, torch.SymFloat: 1.0, torch.SymBool: True}


def traced(argument: Any) -> Any:
    """Return an argument with each node replaced by the fake tensor or the symbolic number that it was traced with."""
    return torch.fx.node.map_arg(argument, lambda node: node.meta.get("val"))


class Call:
    """A node that calls an operator. Its arguments are attributes, by their names in the schema, as traced."""

    def __init__(self, fx: torch.fx.Node) -> None:
        self.fx = fx

    @property
    def name(self) -> str:
        """The operator's name, without its namespace and its overload."""
        return str(self.fx.target.__name__).partition(".")[0]

    @property
    def result(self) -> Any:
        """The result, as traced."""
        return self.fx.meta.get("val")

    @functools.cached_property
    def arguments(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The positional arguments and the keyword-only ones, by name and with their defaults."""
        fx, schema = self.fx, getattr(self.fx.target, "_schema", None)
        if schema is None:
            return {str(at): each for at, each in enumerate(fx.args)}, dict(fx.kwargs)
        found: tuple[dict[str, Any], dict[str, Any]] = {}, {}
        for at, each in enumerate(schema.arguments):
            if each.name not in _IMPLIED:
                given = fx.args[at] if at < len(fx.args) else fx.kwargs.get(each.name, each.default_value)
                found[each.kwarg_only][each.name] = given
        return found

    def __getitem__(self, name: str) -> Any:
        positional, keywords = self.arguments
        return traced(positional[name] if name in positional else keywords.get(name))

    def wants(self, output: int) -> bool:
        """Tell whether the graph reads one of several results."""
        return any(
            user.target is not operator.getitem or (user.args[1] == output and user.users) for user in self.fx.users
        )


@dataclass(frozen=True)
class Converter:
    """Makes graph values of one operator."""

    convert: Callable[..., Any]
    widened: bool
    is_random: bool
    refuses: Callable[[Call], Any] | None


# By "namespace.operator", or by "namespace.operator.overload".
CONVERTERS: dict[str, Converter] = {}


def converter(
    *names: str, widened: bool = False, is_random: bool = False, refuses: Callable[[Call], Any] | None = None
) -> Callable[[_Function], _Function]:
    """Register a function as the meaning of some operators: "add" for all its functional overloads, or "add.Tensor".

    It takes the `Node` and then the schema's arguments, less those such as `dtype` that the traced result implies.
    It returns a tensor, or a sequence of them that may leave out those not wanted. Each is then cast to its traced
    dtype. With `widened`, 16-bit floats reach it as float32. `refuses` returns why a call is not supported, if it is
    not. A name outside `aten` is written "prims::iota".
    """

    def register(function: _Function) -> _Function:
        note_registration()
        for name in names:
            key = name.replace("::", ".") if "::" in name else f"aten.{name}"
            CONVERTERS[key] = Converter(function, widened, is_random, refuses)
        return function

    return register


def converter_of(target: Any) -> Converter | None:
    """Return an operator's converter. One that writes to an argument has none."""
    if isinstance(target, torch._ops.HigherOrderOperator):
        return CONVERTERS.get(f"higher_order.{target.name()}")
    if not isinstance(target, torch._ops.OpOverload) or target._schema.is_mutable:
        return None
    return CONVERTERS.get(str(target)) or CONVERTERS.get(str(target.overloadpacket))


def widened(dtype: str) -> str:
    """Return the dtype that PyTorch computes in, for a result of a dtype."""
    return "float32" if dtype in HALVES else "uint8" if dtype == "bool" else dtype


class Node(Call):
    """The node that is being converted."""

    def __init__(self, fx: torch.fx.Node, reader: SizeReader, symbols: Symbols, randomness: Randomness) -> None:
        super().__init__(fx)
        self.reader, self.symbols, self.randomness = reader, symbols, randomness
        self.sizes: Sizes = reader.sizes

    @property
    def _first(self) -> torch.Tensor:
        return self.result[0] if isinstance(self.result, list | tuple) else self.result

    @property
    def dtype(self) -> str:
        """The dtype of the result, or of the first."""
        return dtype_name(self._first.dtype)

    @property
    def shape(self) -> Shape:
        """The shape of the result, or of the first."""
        return self.symbols.shape(self._first)

    @property
    def promoted(self) -> str:
        """The dtype that the first two arguments are compared in."""
        stand_ins = [
            torch.empty([1] * bool(x.ndim), dtype=x.dtype, device="meta")
            if isinstance(x, torch.Tensor)
            else _NUMBERS.get(type(x), x)
            for x in traced(self.fx.args[:2])
        ]
        return dtype_name(torch.result_type(*stand_ins))

    def agreed(self, shape: Sequence[Size]) -> Shape:
        """Return the traced form of the result's shape, which is simpler, and require that it is this one."""
        return tuple(map(self.symbols.agreed, self._first.shape, shape))

    def operands(self, *values: Any, dtype: str | None = None) -> list[relay.Expr]:
        """Return tensors and numbers rounded to a dtype, by default the result's, widened and ready to broadcast."""
        dtype = dtype or self.dtype
        return self.sizes.aligned(*(cast(as_tensor(value, dtype), widened(dtype)) for value in values))

    def expanded(self, value: relay.Expr, shape: Sequence[Size]) -> relay.Expr:
        """Broadcast a tensor to a shape."""
        self.sizes.broadcast_shape(shape, shape_of(value))
        value = self.sizes.fitted(value, tuple(shape))
        return value if shape_of(value) == tuple(shape) else relay.broadcast_to(value, shape)

    def fixed(self, number: Any, role: str) -> Any:
        """Return a number that must not be symbolic."""
        if not isinstance(number, int | float):
            raise UnsupportedError(f"its {role} is symbolic, but must be a constant")
        return number


def axis_of(dim: int, x: relay.Expr) -> int:
    """Return an axis counted from the first. A scalar counts as a vector."""
    return dim % max(rank_of(x), 1)


def axes_of(dims: Any, x: relay.Expr) -> list[int]:
    """Return the axes to reduce, in order. None or an empty list means all."""
    dims = [dims] if isinstance(dims, int) else dims
    return sorted(axis_of(dim, x) for dim in dims) if dims and rank_of(x) else list(range(rank_of(x)))


def per_axis(values: Any, rank: int) -> list[Any]:
    """Return an argument that may give one value for all the spatial axes."""
    given = list(values) if isinstance(values, list | tuple) else [values]
    return given * rank if len(given) == 1 else given
