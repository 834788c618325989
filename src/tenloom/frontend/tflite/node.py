"""What a converter is given: an operator's operands, its options and the declarations of its results."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tenloom import relay
from tenloom.base import dtypes
from tenloom.base.errors import ProgramError
from tenloom.frontend.data_sizes import is_size
from tenloom.frontend.errors import UnsupportedError
from tenloom.frontend.shaping import reshape
from tenloom.frontend.sizes import Shape, Size, is_fixed, shape_of
from tenloom.frontend.tflite.files import Array, Tensor, names_of
from tenloom.relay import qnn
from tenloom.relay.qnn.tensors import centered
from tenloom.topi.qnn.fixed_point import rounded

if TYPE_CHECKING:
    from tenloom.frontend.tflite.graph import Import

_CLAMPS = {"NONE": (-np.inf, np.inf), "RELU": (0, np.inf), "RELU_N1_TO_1": (-1, 1), "RELU6": (0, 6)}


def _parameters(tensor: Tensor) -> tuple[Array, Array]:
    if tensor.scale is None:
        raise UnsupportedError(f"of {tensor.dtype} with no scale")
    return tensor.scale, tensor.zero_point


class Value(NamedTuple):
    """A tensor in the graph, and its declaration."""

    expr: relay.Expr
    declared: Tensor

    @property
    def shape(self) -> Shape:
        """The shape that it has, which for another batch is not the declared one."""
        return shape_of(self.expr)

    @property
    def dtype(self) -> str:
        """The type of its elements."""
        return self.declared.dtype

    @property
    def is_quantized(self) -> bool:
        """Whether its integers stand for real numbers."""
        return self.declared.scale is not None and dtypes.BITS[self.dtype] <= 16

    @property
    def quantized(self) -> qnn.Quantized:
        """The tensor with its scale and zero point."""
        return qnn.Quantized(self.expr, *_parameters(self.declared), self.declared.axis)

    @property
    def real(self) -> relay.Expr:
        """The numbers that it stands for."""
        return qnn.dequantize(self.quantized) if self.is_quantized else self.expr

    @property
    def scale(self) -> float:
        """Its one scale."""
        return self.quantized._per_tensor("an operator")[0]

    @property
    def zero_point(self) -> int:
        """Its one zero point."""
        return self.quantized._per_tensor("an operator")[1]

    @property
    def centered(self) -> relay.Expr:
        """Its integers less their zero point, as int32."""
        return centered(self.quantized, "int32")

    def integers(self, role: str) -> Any:
        """Return the elements, as numbers in nested lists, of a tensor that must be known while compiling."""
        if not isinstance(self.expr, relay.Constant):
            raise UnsupportedError(f"with {role} computed while the model runs")
        if self.dtype not in dtypes.INTEGERS:
            raise ProgramError(f"it has {role} of {self.dtype}")
        return self.expr.numpy().tolist()

    def vector(self, role: str, length: int | None = None) -> list[int]:
        """Return the elements, in one list, of a tensor that must be known while compiling."""
        found: list[int] = np.ravel(self.integers(role)).astype("int64").tolist()
        if length not in (None, len(found)):
            raise ProgramError(f"it has {role} of {len(found)} numbers, not {length}")
        return found


class Node:
    """An operator that is being converted. `model` has what all of them share."""

    def __init__(
        self, options: Any, outputs: Sequence[Tensor], intermediates: Sequence[Tensor], model: "Import"
    ) -> None:
        self.options, self.outputs, self.intermediates, self.model = options, outputs, intermediates, model
        self.reader, self.sizes = model.reader, model.reader.sizes

    @property
    def dtype(self) -> str:
        """The first result's."""
        return self.outputs[0].dtype

    def is_read(self, x: Value) -> bool:
        """Tell whether a tensor's integers are known only as the model runs."""
        known = self.reader.evaluate(x.expr)
        return known is None or (known.dtype == object and not all(map(is_size, known.flat)))

    def counted(self, x: Value, role: str, length: int | None = None) -> Value:
        """Return a tensor of integers as a vector, whose length must be known while compiling."""
        if x.dtype not in dtypes.INTEGERS:
            raise ProgramError(f"it has {role} of {x.dtype}")
        if length is None and not is_fixed(*x.shape):
            raise UnsupportedError(f"with {role} whose length is computed while the model runs")
        count = self.sizes.product(x.shape)
        if is_fixed(count) and length not in (None, count):
            raise ProgramError(f"it has {role} of {count} numbers, not {length}")
        return x._replace(expr=self.reader.folded(reshape(self.sizes, x.expr, [count if length is None else length])))

    def numbers(self, x: Value, role: str, length: int | None = None, *, signed: bool = True) -> list[Size]:
        """Return the integers in a tensor, which may be symbolic sizes or be read as the model runs."""
        x = self.counted(x, role, length)
        found = x.vector(role) if isinstance(x.expr, relay.Constant) else self.reader.read(x.expr, signed=signed)
        for number in () if signed else found:
            self.sizes.require(number >= 0, f"for {role} to be {found}")
        return found

    def fitted(self, x: Value, shape: Sequence[Size]) -> Value:
        """Return an operand with a shape that it must have. None stands for any size."""
        if len(shape) != len(x.shape):
            raise ProgramError(f"{x.declared.name!r} has the shape {list(x.shape)}, not {len(shape)} axes")
        shape = [own if size is None else size for size, own in zip(shape, x.shape, strict=True)]
        return x._replace(expr=self.sizes.conform(x.expr, shape, repr(x.declared.name)))

    def aligned(self, *operands: Value) -> list[Value]:
        """Return operands that are ready to be broadcast together."""
        exprs = self.sizes.aligned(*(x.expr for x in operands))
        return [x._replace(expr=expr) for x, expr in zip(operands, exprs, strict=True)]

    @property
    def scale(self) -> float:
        """The result's one scale."""
        return float(qnn.Encoding(self._one(_parameters(self.outputs[0])[0])).scale)

    @property
    def zero_point(self) -> int:
        """The result's one zero point."""
        return int(self._one(_parameters(self.outputs[0])[1]))

    @staticmethod
    def _one(numbers: Array) -> Any:
        if np.any(numbers != numbers[0]):
            raise UnsupportedError("with a scale for each channel of its result")
        return numbers[0]

    def named(self, enumeration: str, code: int) -> str:
        """Return the name of an option's value."""
        if code not in names_of(enumeration):
            raise ProgramError(f"{code} is no {enumeration}")
        return names_of(enumeration)[code]

    def clamp(self) -> tuple[float, float]:
        """Return the real range of the fused activation."""
        name = self.named("ActivationFunctionType", getattr(self.options, "fused_activation_function", 0))
        if name not in _CLAMPS:
            raise UnsupportedError(f"with a fused {name}")
        return _CLAMPS[name]

    def encoding(self, clamp: tuple[float, float] | None = None) -> qnn.Encoding:
        """Return how the result is stored, limited to a real range: by default, that of the fused activation."""
        with np.errstate(over="ignore"):
            ends = rounded(np.array(clamp or self.clamp(), "float32") / self.scale).astype("float64")
        low, high = (ends + self.zero_point).clip(*dtypes.integer_range(self.dtype))
        return qnn.Encoding(self.scale, self.zero_point, self.dtype, (low, high))

    def activated(self, x: relay.Expr) -> relay.Expr:
        """Apply the fused activation to values that are as the result stores them."""
        low, high = self.clamp()
        if low == -np.inf:
            return x
        if self.dtype in dtypes.INTEGERS and self.outputs[0].scale is not None:
            return relay.clip(x, *self.encoding().limits or ())
        return relay.nn.relu(x) if high == np.inf else relay.clip(x, low, high)


class Converter(NamedTuple):
    """A function of a node and its operands, and the name of the node's options in the schema."""

    convert: Callable[..., Any]
    options: str
    broadcasts: bool  # Whether its operands are broadcast together.


CONVERTERS: dict[str, Converter] = {}


def converter(
    kind: str, options: str = "", *, broadcasts: bool = False
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Register a function that returns an operator's result, quantized or not, or a list of them."""

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        CONVERTERS[kind] = Converter(function, options and f"{options}Options", broadcasts)
        return function

    return register


def need_dtype(x: Value, *allowed: str) -> None:
    """Refuse an operand of any other dtype."""
    if x.dtype not in allowed:
        raise UnsupportedError(f"of {x.dtype}")
