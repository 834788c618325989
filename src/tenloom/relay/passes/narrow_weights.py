"""Makes kernels read 16-bit and quantized weights as they are stored, or as `weights=` quantizes them."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tenloom.auto.arithmetic import longest_axis, suits_int16
from tenloom.base.context import PassContext
from tenloom.base.precision import Precision
from tenloom.ir.expr import Expr as Scalar
from tenloom.ir.expr import Load
from tenloom.ir.visit import rewrite_loads
from tenloom.relay.block_rounding import in_blocks
from tenloom.relay.expr import Call, Constant, Expr, Function
from tenloom.relay.inference import Instance, instance_of, is_looked_up, key_of
from tenloom.relay.narrow import FEWEST_NARROW, Array, Blocks, NarrowConstant, is_finite
from tenloom.relay.passes.precision import apply_precision, tied_weights
from tenloom.relay.passes.precompute import Precomputed
from tenloom.relay.types import TensorType
from tenloom.relay.visit import rewrite
from tenloom.relay.weight_tables import block_size, byte_tables, element_of_bytes, element_of_words, word_tables
from tenloom.target.machine import Machine
from tenloom.te.axis import IterVar
from tenloom.te.define import placeholder
from tenloom.te.narrow import fields
from tenloom.te.narrow.products import Product, dimension_along
from tenloom.te.replacing import replace_stages, with_formula
from tenloom.te.tensor import ComputeOp, Tensor

BITS = {"int8": 8, "int4": 4}
# As a required pass, it keeps the rounded values but stores them as float32. `check` compares with such a build.
DEQUANTIZE = "DequantizeWeights"
# In shorter rows, the scales and the padding would take what is saved.
_SHORTEST_ROW = 16

Tables = Callable[[Constant], Sequence[Array]]


def _format_of(constant: Constant) -> Hashable:
    stored = constant.stored if isinstance(constant, NarrowConstant) else None
    if not isinstance(stored, Blocks):
        return None if stored is None else stored.dtype
    return stored.bits, tuple(stored.sizes), stored.scales.dtype, stored.zeros is None


class _Plan(NamedTuple):
    """An operator whose last operands are tables, with the position of each one's constant and what makes them."""

    operator: Precomputed
    makers: list[tuple[int, tuple[Any, ...], Tables]]


class _Pass:
    def __init__(self, function: Function, precision: Precision, machine: Machine) -> None:
        self._precision, self._machine, self._tied = precision, machine, tied_weights(function)
        self._made: dict[Hashable, list[Constant]] = {}
        self._dequantizes = DEQUANTIZE in PassContext.current().required_pass

    def run(self, function: Function, *, in_sums: bool) -> Function:
        """Rewrite the sums that can scale a block at once, or else any reader, which widens an element at a time."""
        self._in_sums, self._plans = in_sums, dict[Hashable, _Plan | None]()
        result: Function = rewrite(function, self._rule)
        return result

    def _rule(self, node: Expr, original: Expr) -> Expr:
        if not isinstance(node, Call) or not isinstance(node.checked_type, TensorType):
            return node
        constants = {at: each for at, each in enumerate(node.args) if isinstance(each, Constant) and self._suits(each)}
        if not constants or len(instance_of(node).inputs) != len(node.args):
            return node
        level = self._precision.of_layer(node.origin)
        formats = tuple((at, _format_of(each), self._bits(each), is_finite(each)) for at, each in constants.items())
        if (key := (key_of(node), formats, level)) not in self._plans:
            self._plans[key] = self._planned(node, instance_of(node), constants, level)
        if (plan := self._plans[key]) is None:
            return node
        if self._dequantizes:
            rounded = {at: self._dequantized(constants[at], kind[0]) for at, kind, _ in plan.makers}
            return Call(node.op, [rounded.get(at, each) for at, each in enumerate(node.args)], node.attrs)
        tables = [table for at, kind, make in plan.makers for table in self._tables(constants[at], kind, make)]
        return plan.operator.call([*node.args, *tables], node.attrs)

    def _suits(self, constant: Constant) -> bool:
        is_large = constant._size >= FEWEST_NARROW and constant.checked_type.dtype == "float32"
        return isinstance(constant, NarrowConstant) or (self._bits(constant) is not None and is_large)

    def _tables(self, constant: Constant, kind: Hashable, make: Tables) -> list[Constant]:
        if (constant, kind) not in self._made:
            self._made[constant, kind] = list(map(Constant, make(constant)))
        return self._made[constant, kind]

    def _bits(self, constant: Constant) -> int | None:
        """Return the width that is asked for. A tied embedding gives the logits, which 4 bits would blur."""
        bits = BITS.get(self._precision.weights or "")
        return 8 if bits and constant in self._tied else bits

    def _stored(self, constant: Constant, axis: int | None) -> Any:
        """Return a constant's narrow form, if it has one. It may be rounded in blocks along an axis."""
        stored, bits = constant.stored if isinstance(constant, NarrowConstant) else None, self._bits(constant)
        if axis is None or bits is None or (isinstance(stored, Blocks) and stored.bits <= bits):
            return stored
        if constant.checked_type.concrete_shape[axis] < _SHORTEST_ROW or not is_finite(constant):
            return stored
        return in_blocks(stored if isinstance(stored, np.ndarray) else constant._array, axis, bits)

    def _dequantized(self, constant: Constant, axis: int | None) -> Constant:
        """Return the rounded weights in float32, clipped to what rounding can do, so that a wrong rounding shows."""
        exact, blocks = constant._array, self._stored(constant, axis)
        if axis is None or not isinstance(blocks, Blocks):
            return Constant(exact)
        reach = np.abs(exact).max(axis, keepdims=True) * 2.0 ** (2 - blocks.bits)
        return Constant(np.clip(blocks.widened(), exact - reach, exact + reach))

    def _planned(self, call: Call, instance: Instance, constants: dict[int, Constant], level: str) -> _Plan | None:
        makers, inputs = list[tuple[int, tuple[Any, ...], Tables]](), list(instance.inputs)
        places, formats = {instance.inputs[at]: at for at in constants}, set[str]()

        def declared(source: Tensor, stored: Any, axis: int | None, layout: Callable[[Any], Any], *kind: Any) -> Any:
            tables = self._tables(constants[places[source]], (axis, *kind), lambda _: layout(stored))
            makers.append((places[source], (axis, *kind), lambda constant: layout(self._stored(constant, axis))))
            inputs.extend(placeholder(each._array.shape, each.checked_type.dtype, source.name) for each in tables)
            formats.add(f"int{stored.bits}" if isinstance(stored, Blocks) else stored.dtype.name)
            return inputs[-len(tables) :]

        def summed(op: ComputeOp) -> Tensor | None:
            product = Product.of(op)
            axis = None if product is None else longest_axis(product)
            if product is None or axis is None:
                return None
            for data, read in (product.factors, product.factors[::-1]):
                if isinstance(read, Load) and read.source in places and (at := dimension_along(read, axis)) is not None:
                    return from_words(Product(op, (data, read)), axis, read, at)
            return None

        def from_words(product: Product, axis: IterVar, read: Load, at: int) -> Tensor | None:
            constant = constants[places[read.source]]
            blocks = self._stored(constant, at)
            if not isinstance(blocks, Blocks) or (size := block_size(blocks, at)) is None or not is_finite(constant):
                return None
            is_int16 = suits_int16(product, self._machine, level)
            layout = functools.partial(word_tables, axis=at, size=size)
            tables = declared(read.source, blocks, at, layout, size)
            row = [*read.indices[:at], *read.indices[at + 1 :]]
            word, scale, *zero = (functools.partial(table, *row) for table in tables)
            weights = fields.Fields(blocks.bits, size, word, scale, zero[0] if zero else None)
            return (fields.in_int16 if is_int16 else fields.in_float32)(product, axis, product.factors[0], weights)

        @functools.cache
        def widening(source: Tensor) -> Callable[[Sequence[Scalar]], Scalar] | None:
            axis = 1 if source.ndim == 2 and is_looked_up(instance, places[source]) else None
            stored = self._stored(constants[places[source]], axis)
            if isinstance(stored, Blocks) and axis and (size := block_size(stored, axis)):
                # These are the tables that a product with the same weights reads.
                tables = declared(source, stored, axis, functools.partial(word_tables, axis=axis, size=size), size)
                return functools.partial(element_of_words, stored.bits, size, tables)
            if isinstance(stored, Blocks):
                tables = declared(source, stored, axis, byte_tables)
                return functools.partial(element_of_bytes, stored.bits, stored.sizes, tables)
            if stored is None:
                return None
            (halves,) = declared(source, stored, None, lambda array: [array])
            return lambda at: halves(*at).astype("float32")

        def widened(load: Load) -> Scalar:
            element = widening(load.source) if load.source in places else None
            return load if element is None else element(load.indices)

        def elementwise(op: ComputeOp) -> Tensor | None:
            if len(op._outputs) > 1 or not any(each in places and widening(each) for each in op.input_tensors):
                return None
            return with_formula(op, op.formula.map(lambda expr: rewrite_loads(expr, widened)))

        (result,) = replace_stages(instance.outputs, summed if self._in_sums else elementwise)
        if not makers:
            return None
        operator = Precomputed.replacing(call, result, inputs, set())
        operator.weight_formats |= formats
        return _Plan(operator, makers)


def widen_weights(function: Function) -> Function:
    """Make every narrow constant a plain one."""

    def rule(node: Expr, original: Expr) -> Expr:
        return Constant(node._array) if isinstance(node, NarrowConstant) else node

    result: Function = rewrite(function, rule)
    return result


def narrow(function: Function, precision: Precision, machine: Machine) -> Function:
    """Give each kernel its arithmetic, and its weights in their width."""
    weights = _Pass(function, precision, machine)
    return weights.run(apply_precision(weights.run(function, in_sums=True), precision, machine), in_sums=False)
