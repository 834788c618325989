"""Keeps slices of a tensor from costing a copy, or a kernel each."""

from __future__ import annotations

import collections
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from tenloom.ir import ops
from tenloom.ir.expr import Expr as Scalar
from tenloom.relay.expr import Call, Constant, Expr, Function, Tuple
from tenloom.relay.operator import Operator, attribute_key
from tenloom.relay.passes.movement import PREFIX, is_call
from tenloom.relay.passes.permuted import is_permuted
from tenloom.relay.visit import post_order, rebuilt, rewrite
from tenloom.te.define import compute
from tenloom.te.tensor import Tensor

# Fewer windows than this keep their constant starts, which make slightly better code.
_MANY = 16


def _shifted(
    data: Tensor, shifts: Tensor, axis: int, starts: Sequence[Any], steps: Sequence[int], shape: Any
) -> Tensor:
    room = data.shape[axis] - (shape[axis] - 1) * steps[axis]
    shift = ops.binary("max", ops.binary("min", ops.as_index(shifts(0)), room - 1), 0)

    def element(*at: Scalar) -> Scalar:
        return data(
            *(
                i * step + (shift if n == axis else start)
                for n, (i, start, step) in enumerate(zip(at, starts, steps, strict=True))
            )
        )

    result: Tensor = compute(shape, element, "window")
    return result


_SHIFTED = Operator("shifted_window", _shifted)


def _families(node: Expr) -> list[tuple[int, Hashable]]:
    """For each axis of a window, return what is equal for the windows that differ from it only in that start."""
    if not isinstance(node, Call) or node.op.name != "window" or is_permuted(node):
        return []
    starts, steps, shape = node.attrs.starts, node.attrs.steps, node.attrs.shape
    return [
        (axis, (axis, node.args[0].checked_type, attribute_key((starts[:axis], starts[axis + 1 :], steps, shape))))
        for axis, start in enumerate(starts)
        if isinstance(start, int)
        and isinstance(shape[axis], int)
        and shape[axis] > 0
        and isinstance(steps[axis], int)
        and steps[axis] > 0
    ]


def _with_own_prefixes(node: Expr) -> Expr:
    """Give a reader a prefix of its own, which then fuses into it."""

    def own(value: Expr) -> Expr:
        if isinstance(value, Tuple):
            return rebuilt(value, list(map(own, value.fields)))
        return value._with_operands(value._operands) if is_call(value, PREFIX) else value

    return rebuilt(node, list(map(own, node.args))) if isinstance(node, Call) else node


def share_windows(function: Function) -> Function:
    """Run the pass. Where many windows differ only in a start, that becomes data, so that one kernel serves all."""
    starts: dict[Hashable, set[int]] = collections.defaultdict(set)
    for node in post_order(function):
        for axis, family in _families(node):
            assert isinstance(node, Call)
            starts[family].add(node.attrs.starts[axis])

    def rule(node: Any, original: Expr) -> Expr:
        for axis, family in _families(node):
            if len(starts[family]) >= _MANY:
                own = list(node.attrs.starts)
                # Twice, since a constant of one element would be written into the code.
                shifts, own[axis] = Constant(np.full(2, own[axis], np.int32 if own[axis] < 2**31 else np.int64)), 0
                return _with_own_prefixes(_SHIFTED(node.args[0], shifts, axis, own, node.attrs.steps, node.attrs.shape))
        return _with_own_prefixes(node)

    result: Function = rewrite(function, rule)
    return result
