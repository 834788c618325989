"""Constant folding during an import: evaluates small tensors of constants and symbolic dimensions.

Models compute their shapes with ordinary operators. Each operator's own definition is evaluated here element by
element, so none needs a separate shape function.
"""

import contextlib
import itertools
import math
import operator
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from tenloom import relay, te
from tenloom.base import dtypes
from tenloom.base.errors import ProgramError
from tenloom.frontend.sizes import Shape, Sizes, dtype_of, is_fixed, shape_of
from tenloom.ir import ops, semantics
from tenloom.ir.expr import CONDITIONALS, INDEX_DTYPES, Expr, FloatImm, IntImm, Load, Var
from tenloom.ir.expr import node as raw_node
from tenloom.ir.visit import rebuilt
from tenloom.relay.control import HostOp
from tenloom.relay.inference import flattened, instance_of
from tenloom.relay.visit import post_order
from tenloom.te.reduction import Reduce
from tenloom.topi.sizes import lowest_terms

Array = np.ndarray[Any, Any]

_MOST_STEPS = 20_000  # Elements and terms of reductions, for one call.
_MOST_FOLDED = 32  # Elements of a tensor that is evaluated before anything asks for it.
_EXACT_IN_FLOAT32 = 2**24


class NotEvaluable(Exception):
    """A value cannot be worked out before the model runs."""


class InnerVar(relay.Var):
    """A variable that is no input of the model, so that a caller cannot fix its value."""


# Stands for the inputs behind what a branch or a loop makes of weights alone.
OPAQUE = InnerVar("a branch or a loop")


@relay.operator("sizes")
def _sizes(values: tuple[Any, ...], shape: Shape, dtype: str) -> Any:
    def element(*at: Expr) -> Expr:
        position, result = ops.row_major(at, map(ops.convert, shape)), ops.cast(dtype, values[-1])
        for index, value in enumerate(values[:-1]):
            result = te.if_then_else(position == index, ops.cast(dtype, value), result)
        return result

    return te.compute(shape, element, "sizes")


def _packed(values: Sequence[Any], shape: Shape, dtype: str) -> Array:
    """Return numbers as an array of their dtype, or as one of objects if any is symbolic."""
    values = [value.value if isinstance(value, IntImm | FloatImm) else value for value in values]
    if any(isinstance(value, Expr) for value in values):
        return np.fromiter(values, object).reshape(shape)
    if dtype not in dtypes.FLOATS:
        values = [dtypes.wrap(value, dtype) for value in values]
    return np.array(values, dtypes.to_numpy(dtype)).reshape(shape)


def tensor_of(values: Sequence[Any], shape: Shape, dtype: str = "int64") -> relay.Expr:
    """Return the tensor that holds some numbers or symbolic sizes, in row-major order."""
    array = _packed(values, shape, dtype)
    return _sizes(tuple(array.flat), shape, dtype) if array.dtype == object else relay.Constant(array)


def _as_ratio(value: Expr) -> tuple[Expr, Fraction] | None:
    """Return a float as `index * factor`, if it is a size scaled by one constant that rounds nothing."""
    if value.op == "cast" and value.args[0].is_index:
        return value.args[0], Fraction(1)
    if value.op not in ("mul", "div"):
        return None
    size, constant = value.args[::-1] if value.op == "mul" and isinstance(value.args[0], FloatImm) else value.args
    if size.op != "cast" or not size.args[0].is_index or not isinstance(constant, FloatImm):
        return None
    if not 0 < constant.value < _EXACT_IN_FLOAT32 or Fraction(constant.value).denominator > 256:
        return None
    return size.args[0], Fraction(constant.value) ** (1 if value.op == "mul" else -1)


class _Evaluation:
    """One call's computation, on known operands."""

    def __init__(self, operands: Mapping[te.Tensor, Array], sizes: Sizes) -> None:
        self._operands, self._sizes, self._steps = operands, sizes, 0
        self._elements: dict[tuple[te.Tensor, tuple[int, ...]], Expr] = {}

    def array(self, tensor: te.Tensor) -> Array:
        shape = tuple(map(self._integer, tensor.shape))
        if math.prod(shape) > _MOST_STEPS:
            raise NotEvaluable
        values = [self._element(tensor, at) for at in np.ndindex(shape)]
        return _packed([self._sizes.simplify(value) for value in values], shape, tensor.dtype)

    def _step(self) -> None:
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise NotEvaluable

    def _integer(self, index: Expr) -> int:
        value = self._sizes.simplify(index)
        if not isinstance(value, int):
            raise NotEvaluable
        return value

    def _element(self, tensor: te.Tensor, at: tuple[int, ...]) -> Expr:
        if tensor in self._operands:
            value = self._operands[tensor][at]
            return value if isinstance(value, Expr) else ops.const(value, tensor.dtype)
        if (tensor, at) not in self._elements:
            if not isinstance(tensor.op, te.ComputeOp):
                raise NotEvaluable
            self._step()
            point = {axis.var: ops.convert(index) for axis, index in zip(tensor.op.axis, at, strict=True)}
            self._elements[tensor, at] = self._value(tensor.op.body[tensor.value_index], point)
        return self._elements[tensor, at]

    def _index(self, index: Expr, extent: Expr) -> int:
        position, size = self._integer(index), self._integer(extent)
        if not 0 <= position < size:
            raise ProgramError(f"the index {position} is outside a dimension of the size {size}")
        return position

    def _value(self, expr: Expr, point: Mapping[Var, Expr]) -> Expr:
        if isinstance(expr, Var):
            return point.get(expr, expr)
        if isinstance(expr, Reduce):
            return self._reduction(expr, point)
        if isinstance(expr, Load):
            indices = [self._value(index, point) for index in expr.indices]
            return self._element(expr.source, tuple(map(self._index, indices, expr.source.shape)))
        if not expr.args:
            return expr
        first = self._value(expr.args[0], point)
        if expr.op == "checked":
            return ops.convert(self._index(first, self._value(expr.args[1], point)))
        if expr.op == "index":
            return first
        if expr.op in CONDITIONALS or (expr.dtype == "bool" and expr.op in ("and", "or")):
            decided = self._sizes.simplify(first)
            if isinstance(decided, int) and expr.op in CONDITIONALS:
                return self._value(expr.args[1 if decided else 2], point)
            if isinstance(decided, int) and bool(decided) == (expr.op == "or"):
                return ops.const(decided, "bool")
        args = [first, *(self._value(arg, point) for arg in expr.args[1:])]
        if not any(arg.free for arg in args):
            return self._folded(rebuilt(expr, args))
        # Sizes are far from overflowing 64 bits, so arithmetic on them is exact, where that on data would wrap.
        exact = self._cancelled(ops.fold(raw_node(expr.op, expr.dtype, *args)))
        if exact.is_index and not expr.is_index and expr.dtype == "int32":
            self._require_int32(exact)
        return self._folded(exact)

    def _require_int32(self, size: Expr) -> None:
        for bound in (size < 2**31, size >= -(2**31)):
            self._sizes.require(bound, "to hold a size in int32")

    def _cancelled(self, expr: Expr) -> Expr:
        """Return a quotient of sizes without the factors that they share."""
        if not expr.is_index or expr.op not in ("div", "floordiv") or not expr.args[1].free:
            return expr
        dividend, divisor = map(self._sizes.simplify, expr.args)
        if not self._sizes.holds(dividend >= 0) or not self._sizes.holds(divisor >= 0):
            return expr
        self._sizes.require(divisor >= 1, "to divide by a size")
        return ops.convert(operator.floordiv(*lowest_terms([dividend], [divisor])))

    def _folded(self, expr: Expr) -> Expr:
        """Go on where `ops.fold` stops: with approximate functions, and with sizes that change their dtype."""
        constants = [arg.value for arg in expr.args if isinstance(arg, FloatImm)]
        if expr.op in semantics.APPROXIMATE and len(constants) == len(expr.args):
            with np.errstate(all="ignore"):
                operands = [semantics.convert(value, expr.dtype) for value in constants]
                return FloatImm(expr.dtype, float(semantics.apply(expr.op, expr.dtype, *operands)))
        to_index = expr.op == "cast" and expr.dtype in INDEX_DTYPES
        if to_index and not expr.is_index and expr.args[0].is_index:
            self._require_int32(expr.args[0])
            return expr.args[0]
        if (to_index or expr.op in ("floor", "ceil")) and expr.args[0].dtype in ("float32", "float64"):
            size, factor = _as_ratio(expr.args[0]) or (None, Fraction())
            if size is not None and self._sizes.holds(size >= 0):
                self._sizes.require(size * factor.numerator < _EXACT_IN_FLOAT32, "to hold a size in a float")
                divide = te.ceildiv if expr.op == "ceil" else te.floordiv
                whole = divide(size * factor.numerator, factor.denominator)
                return whole if to_index else ops.cast(expr.dtype, whole)
        return expr

    def _reduction(self, expr: Reduce, point: Mapping[Var, Expr]) -> Expr:
        combiner, terms = expr.combiner.widened(expr.source)
        starts = zip(combiner.lhs, expr.init or combiner.identity_element, strict=True)
        total = [ops.cast(var.dtype, self._value(value, point)) for var, value in starts]
        spans = [(axis.dom.min, axis.dom.min + axis.dom.extent) for axis in expr.axis if axis.dom is not None]
        ranges = [range(*(self._integer(self._value(end, point)) for end in span)) for span in spans]
        if math.prod(map(len, ranges)) > _MOST_STEPS:
            raise NotEvaluable
        for at in itertools.product(*ranges):
            self._step()
            inner = {**point, **{axis.var: ops.convert(index) for axis, index in zip(expr.axis, at, strict=True)}}
            if self._integer(self._value(expr.condition, inner)):
                total = combiner.combine(total, [self._value(value, inner) for value in terms])
        return ops.cast(expr.dtype, total[expr.value_index])


class Folder:
    """Works out the values that depend on nothing but constants and sizes."""

    def __init__(self, sizes: Sizes) -> None:
        self._sizes = sizes
        self._inputs: dict[relay.Expr, frozenset[relay.Var]] = {}
        self._values: dict[relay.Expr, Any] = {}  # An array, a list of them for a tuple, or None.

    def _forget_after(self, count: int) -> None:
        while len(self._values) > count:
            self._values.popitem()

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Forget afterwards the values that are worked out inside, where more may be known of the sizes."""
        count = len(self._values)
        try:
            yield
        finally:
            self._forget_after(count)

    def inputs_behind(self, value: relay.Expr) -> frozenset[relay.Var]:
        """Return the inputs whose elements a value depends on."""
        for node in post_order(value, lambda each: each not in self._inputs):
            found = frozenset([node] if isinstance(node, relay.Var) else [])
            for operand in node._operands:
                behind = self._inputs[operand]
                found = behind if found <= behind else found | behind
            self._inputs[node] = found or frozenset([OPAQUE] * isinstance(node, HostOp))
        return self._inputs[value]

    def evaluate(self, value: relay.Expr) -> Array | None:
        """Return a tensor's elements, if they are known. The array holds objects if any is symbolic."""
        if isinstance(value, relay.Constant):
            return value.numpy()
        if self.inputs_behind(value):
            return None
        for node in post_order(value, lambda each: each not in self._values):
            try:
                self._values[node] = self._evaluate(node, [self._values[operand] for operand in node._operands])
            except NotEvaluable:
                self._values[node] = None
        found: Array | None = self._values[value]
        return found

    def _evaluate(self, node: relay.Expr, operands: list[Any]) -> Any:
        if any(operand is None for operand in operands):
            raise NotEvaluable
        match node:
            case relay.Constant():
                return node.numpy()
            case relay.Tuple():
                return operands
            case relay.TupleGetItem():
                return operands[0][node.index]
            case relay.Call():
                instance = instance_of(node)
                evaluation = _Evaluation(dict(zip(instance.inputs, flattened(operands), strict=True)), self._sizes)
                arrays = [evaluation.array(tensor) for tensor in instance.outputs]
                return arrays if isinstance(instance.type, relay.TupleType) else arrays[0]
        raise NotEvaluable

    def folded(self, value: relay.Expr) -> relay.Expr:
        """Return a tensor as a single node, if it is empty, or is known and is a scalar or a few integers."""
        shape, dtype = shape_of(value), dtype_of(value)
        if isinstance(value, relay.Constant | relay.Var) or not is_fixed(*shape):
            return value
        count = math.prod(shape)
        if count == 0:
            return tensor_of([], shape, dtype)
        array = self.evaluate(value) if count <= (1 if dtype in dtypes.FLOATS else _MOST_FOLDED) else None
        if array is None:
            return value
        return tensor_of(list(array.flat), shape, dtype) if array.dtype == object else relay.Constant(array)
