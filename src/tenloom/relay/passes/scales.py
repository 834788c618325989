"""Folds a constant scale, such as a batch norm's, into the weights of the layer before it.

This changes rounding, by about a unit in the last place for each term. So a scale stays put where the graph may
count on an exact result: after a bias, or after weights whose sums can be exact. A power of two rounds nothing.
"""

from typing import Any

import numpy as np

from tenloom.ir.expr import Load
from tenloom.relay.expr import Call, Constant, Expr, Function
from tenloom.relay.inference import instance_of
from tenloom.relay.narrow import NarrowConstant
from tenloom.relay.types import TensorType
from tenloom.relay.visit import rewrite, users
from tenloom.te.tensor import ComputeOp

Array = np.ndarray[Any, Any]

# A greater scale could make terms overflow that would have cancelled.
_LARGEST_SCALE = 2.0**16
# Products with weights of no more significant bits, such as a Laplacian's, are often exact, and so are their sums.
_FEW_BITS = 12


def _with_constant(node: Expr, name: str) -> tuple[Expr, Array] | None:
    """Match a commutative operation on a value and a constant that leaves the value's type as it is."""
    if isinstance(node, Call) and node.op.name == name and len(node.args) == 2:
        for value, other in (node.args, node.args[::-1]):
            if isinstance(other, Constant) and value.checked_type == node.checked_type:
                return (value, other._array) if other.checked_type.dtype == node.checked_type.dtype else None
    return None


def _weight_dimensions(node: Expr) -> dict[int, int] | None:
    """If a call is a sum of products with constant weights, map its dimensions to those of the weights."""
    if not isinstance(node, Call) or len(node.args) != 2 or not isinstance(node.args[1], Constant):
        return None
    instance, result = instance_of(node), node.checked_type
    op, weights = instance.outputs[0].op, instance.inputs[-1]
    if not isinstance(result, TensorType) or not isinstance(op, ComputeOp) or weights.dtype != result.dtype:
        return None
    formula = op.formula
    reads = [load for load in formula.loads() if load.source is weights]
    if formula.combiner is None or formula.combiner.operator != "add" or formula.init or len(reads) != 1:
        return None
    term, others = formula.values[0], [each for each in op.input_tensors if each is not weights]
    if term.op != "mul" or not any(isinstance(factor, Load) and factor is reads[0] for factor in term.args):
        return None
    if term.args[0] is term.args[1] or any(_reads(each, weights) for each in others):
        return None
    pairs = [
        (at, own) for at, axis in enumerate(op.axis) for own, index in enumerate(reads[0].args) if index is axis.var
    ]
    return {at: own for at, own in pairs if op.shape[at] is weights.shape[own]}


def _reads(tensor: Any, source: Any) -> bool:
    return tensor is source or any(_reads(each, source) for each in tensor.op.input_tensors)


def _has_few_bits(values: Array, bits: int) -> Array:
    return np.asarray(np.frexp(values)[0] * 2**bits % 1 == 0)


def _times(values: Array, scale: Array) -> Array | None:
    """Return a product, unless it overflows or underflows."""
    with np.errstate(all="ignore"):
        product: Array = values * scale
    is_normal = np.isfinite(product) & (np.abs(product) >= np.finfo(product.dtype).tiny)
    return product if np.all(is_normal | (values == 0) | (scale == 0)) else None


def _scaled(layer: Expr, scale: Array) -> Expr | None:
    dimensions = _weight_dimensions(layer)
    if dimensions is None or layer.checked_type.dtype not in ("float32", "float64"):
        return None
    data, weights = layer._operands
    if not isinstance(weights, Constant) or isinstance(weights, NarrowConstant):
        return None
    varying = [at for at, size in enumerate(scale.shape, len(layer.checked_type.shape) - scale.ndim) if size != 1]
    if len(varying) > 1 or not dimensions.keys() >= set(varying) or not np.all(np.abs(scale) <= _LARGEST_SCALE):
        return None
    array, along = weights._array, [dimensions[at] for at in varying]
    product = _times(array, scale.reshape([scale.size if own in along else 1 for own in range(array.ndim)]))
    if product is None or not np.isfinite(product).all():
        return None
    summed = tuple(own for own in range(array.ndim) if own not in dimensions.values())
    sums_exactly = _has_few_bits(array, _FEW_BITS).all(summed) & array.any(summed)
    if sums_exactly.any() and not _has_few_bits(scale, 1).all():
        return None
    return layer._with_operands([data, Constant(product)])


def fold_scales(function: Function) -> Function:
    """Run the pass."""
    readers = users(function)
    shared: set[Expr] = set()

    def folded(product: Expr, *, keeps_sign_of_zero: bool) -> Expr | None:
        value, scale = _with_constant(product, "multiply") or (None, None)
        if value is None or scale is None or value in shared or scale.dtype.kind != "f":
            return None
        # A sum of zeros is +0 whatever its weights are, so only a positive scale leaves its sign as it was.
        if keeps_sign_of_zero and not np.all(scale > 0):
            return None
        layer, bias = _with_constant(value, "add") or (value, None)
        if bias is None:
            return _scaled(layer, scale)
        if layer in shared or not np.isfinite(scale).all() or not _has_few_bits(scale, 1).all():
            return None
        scaled, shift = _scaled(layer, scale), _times(bias, scale)
        return None if scaled is None or shift is None else scaled + Constant(shift)

    def simplified(node: Expr) -> Expr | None:
        product, addend = _with_constant(node, "add") or (None, None)
        if product is None or addend is None:
            return folded(node, keeps_sign_of_zero=True)
        # Adding anything but -0 hides the sign of a zero.
        if product in shared or addend.dtype.kind != "f" or np.any((addend == 0) & np.signbit(addend)):
            return None
        scaled = folded(product, keeps_sign_of_zero=False)
        return None if scaled is None else scaled + Constant(addend)

    def rule(node: Expr, original: Expr) -> Expr:
        new = simplified(node)
        node = node if new is None else new
        if len(readers[original]) > 1:
            shared.add(node)
        return node

    result: Function = rewrite(function, rule)
    return result
