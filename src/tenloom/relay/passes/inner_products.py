"""Computes products with constant weights by Winograd's inner product, where only their rounding can tell.

Each result then has the rounding error of a typical one in its row and column. That is as good as the direct sum's if
every input counts toward every output, so the direct sum stays for weights that are sparse, uneven, exact or of one
sign.
"""

import functools
from collections.abc import Collection, Hashable
from typing import NamedTuple

import numpy as np

from tenloom.auto.arithmetic import longest_axis, suits_inner_product
from tenloom.auto.attention import attention_in
from tenloom.auto.structure import ceildiv, size_of, uses
from tenloom.ir.expr import Expr as Scalar
from tenloom.ir.expr import Load, index_const
from tenloom.relay.conditioning import are_fixed_point
from tenloom.relay.expr import Call, Constant, Expr, Function
from tenloom.relay.inference import instance_of, key_of
from tenloom.relay.narrow import Array, NarrowConstant
from tenloom.relay.passes.precision import tied_weights
from tenloom.relay.passes.precompute import Precomputed
from tenloom.relay.types import TensorType
from tenloom.relay.visit import rewrite
from tenloom.target.machine import Machine
from tenloom.te.axis import IterVar
from tenloom.te.define import placeholder
from tenloom.te.inner_products import CORRECTIONS, Columns, blocks_for, in_pairs, third_of
from tenloom.te.narrow.products import Blocks, Product, dimension_along
from tenloom.te.replacing import replace_stages
from tenloom.te.schedule import create_schedule
from tenloom.te.tensor import ComputeOp, Tensor

# Inputs are scaled down and columns up by at most this.
_LEAST_SCALE = 2.0**-100
# Larger weights would turn an input that underflows when it is scaled into a result of ordinary size.
_GREATEST_SCALE = 2.0**16
# A pair's product is added and then taken away, which leaves its rounding error. Trained weights reach half of this.
_GREATEST_PAIR = 2.0**9
# Balanced weights are about 1. A bell curve has nearly this share of them below that size.
_SMALL, _NEGLIGIBLE = 2.0**-4, 2.0**-16
# So many times that share may still be chance.
_CHANCE = 16
# This many weights clear nearly every column of being fixed-point. A few columns of bfloat16 values are so by chance.
_SAMPLE, _MOST_EXACT_COLUMNS = 32, 1 / 16
# A narrow, tall register tile reads the fewest weights for its work.
_STRIP_VECTORS = 2


class _Tables(NamedTuple):
    """The weights as (strip, ..., block, step, third, column), each block's scales, and each input's gain."""

    elements: Array
    scales: Array
    gains: Array


def _power_of_two(sizes: Array) -> Array:
    """Return one near each size, so that dividing by it is exact. That of zero is zero."""
    result: Array = np.ldexp(np.sign(sizes), np.frexp(np.maximum(sizes * 0.85, _LEAST_SCALE))[1])
    return result


def _inverse(values: Array) -> Array:
    result: Array = np.divide(1, values, out=np.zeros_like(values), where=values != 0)
    return result


def _signs(count: int) -> Array:
    """Return signs with no pattern, under which the products of pairs cancel, even for data of one sign."""
    return np.random.RandomState(0).choice(np.array([-1, 1], "float32"), count)


def _is_dense(sizes: Array, is_live: Array, is_read: Array) -> bool:
    """Tell whether small weights are as rare as chance makes them: in all, for each input and for each column."""
    large = (sizes >= _SMALL).view(np.uint8)
    columns, inputs = is_live.sum(-1, keepdims=True), is_read.sum(-1, keepdims=True)
    if (4 * large.sum(-1, np.uint32) < columns * is_read).any() or (
        4 * large.sum(-2, np.uint16) < 3 * inputs * is_live
    ).any():
        return False
    live = int((columns * inputs).sum())
    return bool(live - np.count_nonzero(sizes >= _NEGLIGIBLE) <= _CHANCE * _NEGLIGIBLE * live + 1)


def _has_exact_sums(weights: Array) -> bool:
    """Tell whether the columns are of small integers or fixed-point numbers."""

    def are_exact(columns: Array) -> Array:
        peaks = np.abs(columns).max(-1, keepdims=True)
        result: Array = are_fixed_point(columns, peaks).all(-1) & (peaks[..., 0] > 0)
        return result

    columns = weights.swapaxes(-1, -2)
    suspects = are_exact(columns[..., :_SAMPLE])
    return bool(are_exact(columns[suspects]).sum() > _MOST_EXACT_COLUMNS * suspects.size)


def _in_blocks(weights: Array, blocks: Blocks, strip: int) -> Array:
    """Copy weights into blocks with room for their corrections, without transposing them in memory."""
    *others, length, width = weights.shape
    count, positions, room = -(-length // blocks.size), 3 * third_of(blocks), width + -width % strip
    if weights.strides[-2] < weights.strides[-1]:
        elements = np.moveaxis(np.zeros((*others, room, count, positions), "float32"), -3, -1)
    else:
        elements = np.zeros((*others, count, positions, room), "float32")
    for block in range(count):
        own = weights[..., block * blocks.size : (block + 1) * blocks.size, :]
        elements[..., block, : own.shape[-2], :width] = own
    return elements


def _tables(weights: Array, blocks: Blocks, strip: int) -> _Tables | None:
    """Balance weights of the shape (..., input, column). Return None if they need the direct sum."""
    if _has_exact_sums(weights):
        return None
    elements, third = _in_blocks(weights, blocks, strip), third_of(blocks)
    balanced = elements[..., : blocks.size, : weights.shape[-1]]
    sizes = np.abs(balanced)
    totals, signed = (np.einsum("...bkn->...n", each) for each in (sizes, balanced))
    if not 0 < totals.max() < 1 / _LEAST_SCALE or (np.abs(signed) > 0.99 * totals).any():
        return None
    shares = np.einsum("...bkn,...n->...bk", sizes, _inverse(_power_of_two(totals)))
    shares = shares.reshape(-1, *shares.shape[-2:]).sum(0)
    gains = _power_of_two(shares / shares.max())
    scales = _power_of_two(np.einsum("...bkn,bk->...bn", sizes, _inverse(gains)) / blocks.size)
    if scales[scales > 0].min(initial=1) <= 2 * _LEAST_SCALE or scales.max() > _GREATEST_SCALE:
        return None
    gains *= _signs(gains.size).reshape(gains.shape)
    balanced *= _inverse(gains)[..., None]
    balanced *= _inverse(scales)[..., None, :]
    if not _is_dense(np.abs(balanced, out=sizes), scales > 0, gains != 0):
        return None
    pairs = elements[..., :third, :], elements[..., third : 2 * third, :]
    if np.abs(pairs[0] * pairs[1]).max() > _GREATEST_PAIR:
        return None
    elements[..., -CORRECTIONS, :], elements[..., -1, :] = -np.einsum("...kn,...kn->...n", *pairs, dtype="float64"), 1
    strips = elements.reshape(*elements.shape[:-2], 3, third, -1, strip).swapaxes(-3, -4)
    return _Tables(np.moveaxis(strips, -2, 0), scales, gains.reshape(-1))


class _Plan(NamedTuple):
    """An operator whose last operands are the tables of one constant, with its dimensions in some order."""

    operator: Precomputed
    position: int
    order: tuple[int, ...]
    size: int  # Of a block.
    strip: int


def _first_use(index: Scalar, product: Product) -> int:
    """Order a window's taps as the reduction's loops do."""
    return next((at for at, axis in enumerate(product.op.reduce_axis) if axis.var in index.free), -1)


def _planned(call: Call, known: Collection[int], machine: Machine) -> _Plan | None:
    instance, found = instance_of(call), list[tuple[int, tuple[int, ...], int, int]]()
    inputs, places = list(instance.inputs), {instance.inputs[at]: at for at in known}

    def rewritten(product: Product, axis: IterVar, read: Load) -> Tensor | None:
        *rows, columns = product.op.axis
        summed, column = (dimension_along(read, each) for each in (axis, columns))
        if summed is None or column is None or uses(read, rows) or not suits_inner_product(product, axis, machine):
            return None
        taps = sorted(
            set(range(len(read.indices))) - {summed, column}, key=lambda at: _first_use(read.indices[at], product)
        )
        shape, tap = [read.source.shape[at] for at in taps], [read.indices[at] for at in taps]
        blocks, strip, n = blocks_for(size_of(axis)), _STRIP_VECTORS * machine.lanes("float32"), columns.var
        elements = placeholder(
            [ceildiv(size_of(columns), strip), *shape, blocks.number, third_of(blocks), 3, strip], name=read.source.name
        )
        scales = placeholder([*shape, blocks.number, size_of(columns)], name="scales")
        gains = placeholder([blocks.number * blocks.size], name="gains")
        inputs.extend((elements, scales, gains))
        found.append((places[read.source], (*taps, summed, column), blocks.size, strip))
        weights = Columns(
            lambda *at: elements(n // strip, *tap, *at, n % strip), lambda block: scales(*tap, block, n), gains
        )
        return in_pairs(product, axis, blocks, weights)

    def stage(op: ComputeOp) -> Tensor | None:
        product = None if found else Product.of(op)
        if product is None or (axis := longest_axis(product)) is None:
            return None
        for data, read in (product.factors, product.factors[::-1]):
            if isinstance(read, Load) and read.source in places and not uses(data, op.axis[-1:]):
                return rewritten(Product(op, (data, read)), axis, read)
        return None

    (result,) = replace_stages(instance.outputs, stage)
    if not found or attention_in(create_schedule(instance.outputs), instance.outputs[0]):
        return None
    return _Plan(Precomputed.replacing(call, result, inputs, set()), *found[0])


def use_inner_products(function: Function, machine: Machine) -> Function:
    """Run the pass."""
    if machine.inner_product_rate <= 1:
        return function
    plans, tied = dict[Hashable, _Plan | None](), tied_weights(function)

    @functools.cache
    def operands(weights: Constant, order: tuple[int, ...], size: int, strip: int) -> list[Constant]:
        array = weights._array.transpose(order)
        with np.errstate(all="ignore"):
            tables = _tables(array, Blocks(index_const(array.shape[-2]), size), strip)
        return list(map(Constant, tables or ()))

    def is_weight(value: Expr) -> bool:
        """An embedding that is tied to a product would be stored twice."""
        is_plain = isinstance(value, Constant) and not isinstance(value, NarrowConstant) and value not in tied
        return is_plain and len(value.checked_type.shape) > 1 and value.checked_type.dtype == "float32"

    def rule(node: Expr, original: Expr) -> Expr:
        if not isinstance(node, Call) or not isinstance(node.checked_type, TensorType):
            return node
        known = tuple(at for at, each in enumerate(node.args) if is_weight(each))
        if not known or len(instance_of(node).inputs) != len(node.args):
            return node
        if (key := (key_of(node), known)) not in plans:
            plans[key] = _planned(node, known, machine)
        if (plan := plans[key]) is None:
            return node
        tables = operands(node.args[plan.position], plan.order, plan.size, plan.strip)
        return plan.operator.call([*node.args, *tables], node.attrs) if tables else node

    result: Function = rewrite(function, rule)
    return result
