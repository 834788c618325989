"""Chooses the fastest arithmetic (float32, int16, bfloat16) that a precision allows for each GEMM or convolution.

Times are in float32 multiply-adds of one vector.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tenloom.auto.attention import attention_in
from tenloom.auto.gpu.precision import with_tf32
from tenloom.auto.structure import FEW_FILTERS, TYPICAL_EXTENT, ceildiv, extent_of, moving, size_of, slides, uses
from tenloom.ir.expr import Expr, constant_value
from tenloom.ir.visit import loads
from tenloom.target.machine import Machine
from tenloom.te import inner_products
from tenloom.te.attention.matching import Attention
from tenloom.te.axis import IterVar
from tenloom.te.narrow import bfloat16, int16
from tenloom.te.narrow.products import Product
from tenloom.te.replacing import replace_stages
from tenloom.te.schedule import create_schedule
from tenloom.te.tensor import ComputeOp, Tensor


class _Costs(NamedTuple):
    """Of an arithmetic: converting a vector, preparing a block, and scaling a vector of a block's sums."""

    instruction: str
    vector: float
    block: float
    sums: float


_INT16, _BFLOAT16 = _Costs("dot_s16s16", 5, 14, 3), _Costs("dot_bf16", 5, 0, 0)
_INNER_PRODUCT = _Costs("", 12, 60, 5)
_ALLOWED = {"highest": {}, "high": {"int16": _INT16}, "medium": {"int16": _INT16, "bfloat16": _BFLOAT16}}
# Bringing a vector of weights from memory.
_FETCH = 18
# The model is rough, so a smaller gain than this is not taken.
_LEAST_GAIN = 1.12
_TYPICAL_ROWS = 128
# With fewer queries, or fewer of them times their features and channels, quantizing costs what it saves.
_FEWEST_QUERIES, _LEAST_ATTENTION = 40, 8192


def _count(shape: Sequence[Expr]) -> int:
    fixed = [constant_value(extent) for extent in shape]
    return math.prod(max(1, size or 1) for size in fixed) * (_TYPICAL_ROWS if None in fixed else 1)


def longest_axis(product: Product) -> IterVar | None:
    """Return the reduction axis to cut into blocks, if rows share one factor and columns the other."""
    op, spatial = product.op, moving(product.op.axis)
    shared = [[axis for axis in spatial if not uses(factor, [axis])] for factor in product.factors]
    along = [axis for axis in moving(op.reduce_axis) if all(uses(factor, [axis]) for factor in product.factors)]
    is_contraction = any(axis in set(spatial[-1:]) for axes in shared for axis in axes)
    windows = [any(slides(load, op) for load in loads(factor)) for factor in product.factors]
    has_few_filters = any(size_of(*axes) < FEW_FILTERS for axes in itertools.compress(shared, windows))
    return max(along, key=size_of) if along and is_contraction and not has_few_filters else None


def _gain(
    product: Product, axis: IterVar, machine: Machine, size: int, rate: float, costs: _Costs, fetched: float
) -> float:
    """Estimate how many times as fast as float32 a sum in blocks is. Constant weights take a share of their bytes."""
    op, lanes = product.op, machine.lanes("float32")
    length = constant_value(extent_of(axis)) or TYPICAL_EXTENT
    outer = [extent_of(each) for each in op.reduce_axis if each is not axis]
    results = _count(op.shape[:-1]) * ceildiv(size_of(op.axis[-1]), lanes) * _count(outer)
    rows = [_count(product.rows_of(factor, axis).shape) for factor in product.factors]
    fetching, count = rows.pop() * length / lanes * _FETCH if fetched else 0, ceildiv(length, size)
    summing = results * count * (size / rate + costs.sums)
    converting = sum(rows) * count * (ceildiv(size, lanes) * costs.vector + costs.block)
    return math.hypot(results * length, fetching) / (math.hypot(summing, fetching * fetched) + converting)


def gains(product: Product, machine: Machine, level: str, *, is_constant: bool) -> dict[str, float]:
    """Estimate how many times as fast as float32 each allowed arithmetic is. The second factor may be constant."""
    if (axis := longest_axis(product)) is None:
        return {}
    size = int16.blocks_for(extent_of(axis)).size
    return {
        name: _gain(product, axis, machine, size, rate, costs, is_constant / 2)
        for name, costs in _ALLOWED[level].items()
        if (rate := machine.dot_product_rate(costs.instruction)) > 1
    }


def suits_inner_product(product: Product, axis: IterVar, machine: Machine) -> bool:
    """Tell whether a GEMM with constant weights is faster by Winograd's inner product."""
    size = inner_products.blocks_for(size_of(axis)).size
    return _gain(product, axis, machine, size, machine.inner_product_rate, _INNER_PRODUCT, 1) >= _LEAST_GAIN


def fastest(product: Product, machine: Machine, level: str, *, is_constant: bool) -> Tensor | None:
    """Return a GEMM in narrower arithmetic, if that is faster. The second factor may be constant, and finite."""
    found, axis = gains(product, machine, level, is_constant=is_constant), longest_axis(product)
    if axis is None or max(found.values(), default=0) < _LEAST_GAIN:
        return None
    if found.get("bfloat16", 0) > found.get("int16", 0) * _LEAST_GAIN or "int16" not in found:
        return bfloat16.in_bfloat16(product, axis)
    return int16.in_int16(product, axis, *product.factors, is_constant=is_constant)


def suits_int16(product: Product, machine: Machine, level: str) -> bool:
    """Tell whether a GEMM with constant weights is allowed, and faster, in int16."""
    is_cpu = machine.gpu is None and not machine.is_plain_c
    return is_cpu and gains(product, machine, level, is_constant=True).get("int16", 0) >= _LEAST_GAIN


def _has_many_queries(found: Attention) -> bool:
    """A step of decoding has too few to repay quantizing the keys and the values."""
    extents = found.queries.values()
    fewest = math.prod(constant_value(extent) or 1 for extent in extents)
    is_large = fewest >= _FEWEST_QUERIES and fewest * (found.features + found.channels) >= _LEAST_ATTENTION
    return is_large or any(extent.free and extent is found.keys for extent in extents)


def with_precision(
    outputs: Sequence[Tensor],
    machine: Machine,
    level: str,
    rewrite: Callable[[Product], Tensor | None] | None = None,
) -> list[Tensor]:
    """Return some tensors, computed as quickly as a level of precision allows. `rewrite` may know their constants."""
    if machine.gpu is not None and level != "highest":
        return with_tf32(outputs, machine)
    if machine.gpu is not None or machine.is_plain_c:
        return list(outputs)
    is_fast = level != "highest" and machine.dot_product_rate("dot_s16s16") > 1
    attention = attention_in(create_schedule(outputs), outputs[0]) if len(outputs) == 1 else None

    def stage(op: ComputeOp) -> Tensor | None:
        if (product := Product.of(op)) is None:
            return None
        if attention is None:
            return rewrite(product) if rewrite else fastest(product, machine, level, is_constant=False)
        marked = product.loosened()
        return marked if is_fast and _has_many_queries(attention) else None

    return replace_stages(outputs, stage)
