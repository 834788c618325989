"""Finds where a graph would notice another rounding error: in exact sums, and where it could grow without bound.

Such a value reaches a function that jumps or has a pole, such as a comparison, a square root or a reciprocal,
with no sum on the way. A sum has rounding errors of its own, so what reads it must bear those already.
"""

import functools
import itertools
from collections.abc import Iterator
from typing import TypeGuard

import numpy as np

from tenloom.base import dtypes
from tenloom.ir.expr import COMPARISONS, CONDITIONALS, FloatImm, Load
from tenloom.ir.expr import Expr as Scalar
from tenloom.relay.expr import Call, Constant, Expr, Function
from tenloom.relay.inference import Instance, instance_of
from tenloom.relay.narrow import Array
from tenloom.relay.types import TupleType, Type
from tenloom.relay.visit import post_order
from tenloom.te.tensor import ComputeOp, Tensor
from tenloom.te.tensor import post_order as stages_of

_ZERO_AT_ZERO = frozenset({"neg", "abs", "tanh", "erf", "sin", "atan", "asinh", "sinh", "expm1"})
_WELL_CONDITIONED = _ZERO_AT_ZERO | {"add", "sub", "mul", "fma", "min", "max", "exp", "exp2", "sigmoid", "cos", "cosh"}
# Sums of fixed-point weights of this many bits can be exact.
_FIXED_POINT_BITS = 15


def are_fixed_point(weights: Array, peaks: Array) -> Array:
    """Tell of each weight whether it is a short fixed-point number, in a format that holds its peak."""
    steps = np.ldexp(weights, _FIXED_POINT_BITS - np.frexp(peaks)[1])
    result: Array = steps == np.rint(steps)
    return result


def _has_no_root(expr: Scalar) -> bool:
    """Tell whether a divisor is one of those of activation functions, such as `1 + exp(x)`, which are never zero."""
    if expr.op not in ("add", "sub"):
        return False
    left, right = sorted(expr.args, key=lambda arg: not isinstance(arg, FloatImm))
    bounded = ("tanh", "abs", "exp") if expr.op == "add" else ("tanh",)
    return isinstance(left, FloatImm) and left.value >= 1 and right.op in bounded


def _vanishes_with(expr: Scalar, root: Scalar) -> bool:
    """Tell whether an expression is zero where `root` is."""
    if expr.op == "mul" or expr.op in _ZERO_AT_ZERO:
        return any(_vanishes_with(arg, root) for arg in expr.args)
    if expr.op == "div" and _has_no_root(expr.args[1]):
        return _vanishes_with(expr.args[0], root)
    return expr is root


def _sides_meet(choice: Scalar) -> bool:
    """Tell whether a conditional is continuous, as a leaky ReLU is."""
    condition, *sides = choice.args
    if condition.op not in COMPARISONS:
        return False
    value, threshold = condition.args
    at_zero = isinstance(threshold, FloatImm) and threshold.value == 0
    return at_zero and all(_vanishes_with(side, value) for side in sides)


def _operands(expr: Scalar) -> Iterator[tuple[Scalar, bool]]:
    """Yield the operands that an expression's value depends on, each with whether it magnifies their errors."""
    smooth = expr.op in _WELL_CONDITIONED or (expr.op == "cast" and expr.dtype in dtypes.FLOATS)
    smooth = smooth or expr.op in CONDITIONALS or (expr.op == "log1p" and expr.args[0].op == "exp")
    for position, arg in enumerate(expr.args):
        if position > 0 or expr.op not in CONDITIONALS or not _sides_meet(expr):
            yield arg, not (smooth or (expr.op == "div" and (position == 0 or _has_no_root(arg))))


def _sensitive_reads(op: ComputeOp, is_sensitive: bool) -> Iterator[Tensor]:
    formula = op.formula
    if formula.combiner is not None and formula.combiner.operator not in ("min", "max", "mul"):
        is_sensitive = formula.combiner.operator != "add"
    pending = [(expr, is_sensitive) for expr in formula.expressions()]
    seen = set()
    while pending:
        expr, sensitive = pending.pop()
        if expr.reads and (id(expr), sensitive) not in seen:
            seen.add((id(expr), sensitive))
            if sensitive and isinstance(expr, Load):
                yield expr.source
            pending += [(arg, sensitive or magnifies) for arg, magnifies in _operands(expr)]


def _sensitive_inputs(instance: Instance, is_sensitive: bool) -> list[bool]:
    found = set(instance.outputs if is_sensitive else ())
    for op in reversed(stages_of(each.op for each in instance.outputs)):
        if isinstance(op, ComputeOp):
            found.update(_sensitive_reads(op, not found.isdisjoint(op._outputs)))
        else:
            found.update(op.input_tensors)
    return [each in found for each in instance.inputs]


def _tensors_in(whole: Type) -> int:
    return sum(map(_tensors_in, whole.fields)) if isinstance(whole, TupleType) else 1


def _is_call(node: Expr, *names: str) -> TypeGuard[Call]:
    return isinstance(node, Call) and node.op.name in names


def _is_rectifier(node: Expr) -> bool:
    """Tell whether a node is `where(x < 0, x * slope, x)` or the like, which is continuous. PReLU is imported so."""
    if not _is_call(node, "where"):
        return False
    condition, *sides = node.args
    if not _is_call(condition, "less", "less_equal", "greater", "greater_equal"):
        return False
    value, threshold = condition.args
    at_zero = isinstance(threshold, Constant) and not threshold._array.any()
    return at_zero and all(side is value or (_is_call(side, "multiply") and value in set(side.args)) for side in sides)


def sensitive_values(function: Function) -> set[Expr]:
    """Return the values whose errors some reader could magnify. The fields of a tuple count as one."""
    found: set[Expr] = set()
    sensitive_inputs = functools.cache(_sensitive_inputs)
    matter: set[Expr] = {function}
    for node in reversed(post_order(function)):
        if node not in matter:
            continue
        operands = node._operands[1:] if _is_rectifier(node) else node._operands
        matter.update(operands)
        if isinstance(node, Call):
            owners = [arg for arg in node.args for _ in range(_tensors_in(arg.checked_type))]
            found.update(itertools.compress(owners, sensitive_inputs(instance_of(node), node in found)))
        elif node in found:
            found.update(node._operands)
    return found
