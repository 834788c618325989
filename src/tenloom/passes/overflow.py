"""Checks that index arithmetic cannot overflow 64 bits.

Sums and products may wrap on the way to an address or a stored integer, which come out the same. Wherever else an
index is used, its true value must fit. That is proved, or else checked on entry, or else the function is refused.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tenloom.arith.linear import Linear, form_of, margin
from tenloom.arith.magnitudes import Magnitudes, Polynomial
from tenloom.base import dtypes
from tenloom.base.errors import ProgramError
from tenloom.ir import ops
from tenloom.ir.expr import COMPARISONS, Expr, StringImm, node
from tenloom.ir.stmt import Allocate, Buffer, Evaluate, For, Let, PrimFunc, Requirement, Stmt, sequence
from tenloom.ir.visit import children, map_children, map_own_expressions, own_expressions, rewrite, subexpressions
from tenloom.passes.simplify import entry_analyzer
from tenloom.target.machine import Machine

_LEAST, _GREATEST = dtypes.integer_range("int64")
# Leaves room for rounding in the check, and for a vector's lanes past the end of its loop.
_LIMIT = 2.0**63 - 2.0**32
# The limit on 64-bit data that takes part in index arithmetic.
_LARGEST_FROM_DATA = 1 << 40
_WRAP_THE_SAME = ("add", "sub", "mul", "cast", "select", "if_then_else", "index")


def _exact_operands(*roots: Expr) -> Iterator[Linear]:
    """Yield each index whose true value an operation depends on."""
    for expr in subexpressions(*roots):
        if expr.op in COMPARISONS and ops.on_indices(expr):
            yield margin(expr) or form_of(expr.args[0]) - form_of(expr.args[1])
        elif (
            (expr.op not in _WRAP_THE_SAME)
            if expr.is_index
            else expr.op == "cast" and expr.dtype not in dtypes.INTEGERS
        ):
            yield from (form_of(arg) for arg in expr.args if arg.is_index)


def _exact_indices(stmt: Stmt, bounds: Magnitudes) -> Iterator[tuple[Linear, Magnitudes]]:
    forms = list(_exact_operands(*own_expressions(stmt)))
    inside = bounds
    if isinstance(stmt, For):
        start, count = form_of(stmt.min), form_of(stmt.extent)
        forms += start, count, start + count
        inside = bounds.between(stmt.var, start, start + (count if stmt.limit is None else Linear(stmt.limit)) - 1)
    elif isinstance(stmt, Let) and stmt.var.is_index:
        value = form_of(ops.as_index(stmt.value))
        inside = bounds.between(stmt.var, value, value)
    elif isinstance(stmt, Allocate):
        forms += (form_of(ops.product(each.shape)) * dtypes.size_of(each.dtype) for each in stmt.buffers)
    yield from ((form, bounds) for form in forms)
    for child in children(stmt):
        yield from _exact_indices(child, inside)


def _unproved(function: PrimFunc) -> Iterator[tuple[Linear, Polynomial]]:
    """Yield each index that some arguments could make overflow, with its bound."""
    entry = Magnitudes(entry_analyzer(replace(function, requirements=())))
    extents = [extent for each in function.params if isinstance(each, Buffer) for extent in each.shape]
    first = *map(form_of, extents), *_exact_operands(*extents, *(each.condition for each in function.requirements))
    for form, bounds in (*((form, entry) for form in first), *_exact_indices(function.body, entry)):
        if not form.terms and _LEAST < form.const <= _GREATEST:
            continue
        for side, room in ((form, _GREATEST), (-form, -_LEAST)):
            bound = bounds.above(side)
            if bound.at(bounds.largest_sizes(bound), room) > room:
                yield form, bound


def _with_data_checked(stmt: Stmt) -> Stmt:
    def checked(expr: Expr) -> Expr:
        if expr.op != "index" or dtypes.BITS[expr.args[0].dtype] < 64:
            return expr
        message = StringImm(f"{expr.args[0]}, plus {_LARGEST_FROM_DATA}, is too large for index arithmetic")
        shifted, extent = expr.args[0] + _LARGEST_FROM_DATA, ops.convert(2 * _LARGEST_FROM_DATA)
        return node("checked", "int64", shifted, extent, message) - _LARGEST_FROM_DATA

    stmt = map_own_expressions(stmt, lambda expr: rewrite(expr, checked))
    return map_children(stmt, _with_data_checked)


def _guard(unproved: Sequence[tuple[Linear, Polynomial]]) -> Requirement | None:
    total = Polynomial({})
    for form, bound in unproved:
        if bound.terms.get((), 0) >= _LIMIT:
            remedy = "Indices are exact. For arithmetic that wraps, convert one to uint64 with .astype first."
            raise ProgramError.here(f"the index `{form}` may not fit 64 bits", remedy)
        total |= bound
    if not total.terms:
        return None
    return Requirement(total.to_expr() < ops.const(_LIMIT, "float64"), "the sizes are too large for 64-bit indices")


def overflow_guard(exprs: Sequence[Expr]) -> Requirement | None:
    """Return the run-time checks, if any, that some sizes and conditions on sizes do not overflow 64 bits."""
    used = sorted(frozenset().union(*(each.free for each in exprs)), key=lambda var: var.serial)
    body = sequence(Evaluate(each > 0 if each.is_index else each) for each in exprs if each.free)
    return _guard(list(_unproved(PrimFunc(tuple(used), body)))) if used else None


def check_overflow(function: PrimFunc, machine: Machine) -> PrimFunc:
    """Run the pass."""
    unproved = list(_unproved(function))
    if any(bound.at({}, 1) >= _LIMIT for _, bound in unproved):
        function = replace(function, body=_with_data_checked(function.body))
        unproved = list(_unproved(function))
    if (fits := _guard(unproved)) is None:
        return function
    others = (each for each in function.requirements if each.message != fits.message)
    return replace(function, requirements=(fits, *others))
