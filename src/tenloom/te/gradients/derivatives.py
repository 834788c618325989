"""The chain rule within one scalar expression: from the adjoint of its value to that of each element it reads."""

import functools
import math
import operator
from collections.abc import Callable, Container, Iterator, Sequence
from typing import NamedTuple

from tenloom.arith.analyzer import negated
from tenloom.base import dtypes
from tenloom.base.errors import ProgramError
from tenloom.ir import functions as f
from tenloom.ir import ops
from tenloom.ir.expr import CONDITIONALS, Expr, FloatImm, Load, all_same
from tenloom.ir.semantics import MARKED_PRODUCTS
from tenloom.ir.visit import loads, subexpressions
from tenloom.te.tensor import Tensor


class Adjoint(NamedTuple):
    """A value that is zero, and may not be evaluated, unless each guard holds in turn."""

    value: Expr
    guards: tuple[Expr, ...] = ()


def or_zero(condition: Expr, value: Expr) -> Expr:
    """Return a value where a condition holds, and zero elsewhere."""
    return f.if_then_else(condition, value, ops.const(0, value.dtype))


def _select(condition: Expr, a: Expr, b: Expr) -> Expr:
    return ops.conditional("select", condition, a, b)


def _unless(condition: Expr, value: Expr) -> Expr:
    return _select(condition, ops.const(0, value.dtype), value)


def _of_power(g: Expr, y: Expr, a: Expr, b: Expr) -> list[Expr]:
    lowered = a if isinstance(b, FloatImm) and b.value == 2 else f.power(a, b - 1)
    return [_unless(b.equal(0), g * b * lowered), _unless(a.equal(0) & (b >= 0), g * y * f.log(a))]


def _of_extremum(g: Expr, a_loses: Expr, b_loses: Expr) -> list[Expr]:
    """Equal operands share. That keeps a smooth function right where its pieces meet, as in a stable softplus."""
    share = _select(a_loses | b_loses, g, g * 0.5)
    return [_unless(a_loses, share), _unless(b_loses, share)]


# From the adjoint, the result and the operands, the adjoint of each operand.
_RULES: dict[str, Callable[..., Sequence[Expr]]] = {
    "add": lambda g, y, a, b: [g, g],
    "sub": lambda g, y, a, b: [g, -g],
    **dict.fromkeys(("mul", *MARKED_PRODUCTS), lambda g, y, a, b: [g * b, a * g]),
    "fma": lambda g, y, a, b, c: [g * b, a * g, g],
    "div": lambda g, y, a, b: [g / b, -(g * y) / b],
    "mod": lambda g, y, a, b: [g, -g * f.round((a - y) / b)],
    "floormod": lambda g, y, a, b: [g, -g * f.round((a - y) / b)],
    "max": lambda g, y, a, b: _of_extremum(g, a < b, b < a),
    "min": lambda g, y, a, b: _of_extremum(g, a > b, b > a),
    "pow": _of_power,
    "atan2": lambda g, y, a, b: [g * b / (a * a + b * b), -g * a / (a * a + b * b)],
    "hypot": lambda g, y, a, b: [g * (a / y), g * (b / y)],
    "cast": lambda g, y, x: [g],
    "neg": lambda g, y, x: [-g],
    "abs": lambda g, y, x: [_unless(x.equal(0), _select(x < 0, -g, g))],
    "exp": lambda g, y, x: [g * y],
    "exp2": lambda g, y, x: [g * y * math.log(2)],
    "expm1": lambda g, y, x: [g * f.exp(x)],
    "log": lambda g, y, x: [g / x],
    "log2": lambda g, y, x: [g / (x * math.log(2))],
    "log10": lambda g, y, x: [g / (x * math.log(10))],
    "log1p": lambda g, y, x: [g / (1 + x)],
    "sqrt": lambda g, y, x: [g / (2 * y)],
    "rsqrt": lambda g, y, x: [g * y * y * y * -0.5],
    "cbrt": lambda g, y, x: [g / (3 * y * y)],
    "tanh": lambda g, y, x: [g * (1 - y * y)],
    "sigmoid": lambda g, y, x: [g * y * (1 - y)],
    "erf": lambda g, y, x: [g * f.exp(-x * x) * (2 / math.sqrt(math.pi))],
    "sin": lambda g, y, x: [g * f.cos(x)],
    "cos": lambda g, y, x: [-g * f.sin(x)],
    "tan": lambda g, y, x: [g * (1 + y * y)],
    "asin": lambda g, y, x: [g / f.sqrt((1 - x) * (1 + x))],
    "acos": lambda g, y, x: [-g / f.sqrt((1 - x) * (1 + x))],
    "atan": lambda g, y, x: [g / (1 + x * x)],
    "sinh": lambda g, y, x: [g * f.cosh(x)],
    "cosh": lambda g, y, x: [g * f.sinh(x)],
    "asinh": lambda g, y, x: [g / f.sqrt(x * x + 1)],
    "acosh": lambda g, y, x: [g / f.sqrt((x - 1) * (x + 1))],
    "atanh": lambda g, y, x: [g / ((1 - x) * (1 + x))],
}
_STEPS = frozenset({"floor", "ceil", "trunc", "round", "floordiv"})


def _varying(roots: Sequence[Expr], active: Container[Tensor]) -> list[Expr]:
    """Return the floats that change smoothly with an active tensor, each before its operands."""
    found: dict[Expr, None] = {}
    for part in sorted(subexpressions(*roots, reading=True), key=lambda each: each.depth):
        if part.dtype not in dtypes.FLOATS or part.op in _STEPS:
            continue
        if isinstance(part, Load):
            varies = part.source in active
        elif part.op in _RULES or part.op in CONDITIONALS:
            varies = any(arg in found for arg in part.args)
        else:
            varies = any(load.source in active for load in loads(part))
        if varies:
            found[part] = None
    return list(found)[::-1]


def _merged(parts: Sequence[Adjoint]) -> Adjoint:
    """Add the adjoints that reach one node, which keeps nested conditions from multiplying the work."""
    first, shared = parts[0].guards, 0
    while shared < len(first) and all(all_same(part.guards[: shared + 1], first[: shared + 1]) for part in parts):
        shared += 1
    own = [ops.all_of(part.guards[shared:]) for part in parts]
    total = functools.reduce(operator.add, [or_zero(test, part.value) for test, part in zip(own, parts, strict=True)])
    is_covered = any(negated(a) is b for a in own for b in own)
    return Adjoint(total, (*first[:shared], *([] if is_covered else ops.conjuncts(ops.any_of(own)))))


def _of_operands(expr: Expr, adjoint: Adjoint, where: str) -> list[tuple[Expr, Adjoint]]:
    value, guards = adjoint
    if expr.op in CONDITIONALS:
        condition, if_true, if_false = expr.args
        sides = (if_true, condition), (if_false, negated(condition))
        return [(side, Adjoint(value, (*guards, *ops.conjuncts(test)))) for side, test in sides]
    if expr.op not in _RULES:
        what = f"{where} has no gradient, since the derivative of `{expr.op}` is unknown"
        raise ProgramError.here(what, "Write it with arithmetic and the functions of te.")
    shares = _RULES[expr.op](value, expr, *expr.args)
    return [(arg, Adjoint(share.astype(arg.dtype), guards)) for arg, share in zip(expr.args, shares, strict=True)]


def backpropagate(
    seeds: Sequence[tuple[Expr, Adjoint]], active: Container[Tensor], where: str
) -> Iterator[tuple[Load, Adjoint]]:
    """Given the adjoints of some expressions, yield that of each read of an active tensor."""
    reaching: dict[Expr, list[Adjoint]] = {}
    for root, seed in seeds:
        reaching.setdefault(root, []).append(seed)
    for expr in _varying(list(reaching), active):
        if expr not in reaching:
            continue
        adjoint = _merged(reaching[expr])
        if isinstance(expr, Load):
            yield expr, adjoint
        else:
            for operand, share in _of_operands(expr, adjoint, where):
                reaching.setdefault(operand, []).append(share)
