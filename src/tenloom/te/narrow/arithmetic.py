"""Tells from a program's definition which arithmetic it works in, and how much that rounds its products."""

from collections.abc import Iterator, Sequence

from tenloom.base import dtypes
from tenloom.ir.expr import Expr, Load
from tenloom.ir.semantics import DOT_PRODUCTS
from tenloom.ir.visit import subexpressions
from tenloom.target.machine import Machine
from tenloom.te.tensor import ComputeOp, Tensor, post_order

# The most that each changes a sum of products of float32, as a share of the product of its factors' norms.
ROUNDING = {"int16": 2.0**-11, "tf32": 2.0**-10, "bfloat16": 2.0**-7, "int8": 2.0**-4}
_NARROWEST_FIRST = ("int8", "int16", "bfloat16", "tf32")


def _computes(outputs: Sequence[Tensor]) -> list[ComputeOp]:
    return [op for op in post_order(each.op for each in outputs) if isinstance(op, ComputeOp)]


def _terms(outputs: Sequence[Tensor]) -> Iterator[Expr]:
    """Yield the term of each sum."""
    for op in _computes(outputs):
        if op.formula.combiner is not None and op.formula.combiner.operator == "add":
            yield op.formula.values[0]


def _integer_width(factor: Expr) -> int:
    """Return the bits of the values that a factor is widened from. A zero point does not count."""
    if factor.op in ("cast", "sub", "add") and factor.args[0].dtype in dtypes.INTEGERS:
        return min(dtypes.BITS[factor.dtype], _integer_width(factor.args[0]))
    op = factor.source.op if isinstance(factor, Load) else None
    if isinstance(op, ComputeOp) and op.formula.combiner is None and len(op.formula.values) == 1:
        return min(dtypes.BITS[factor.dtype], _integer_width(op.formula.values[0]))
    return dtypes.BITS[factor.dtype]


def unscaled(term: Expr) -> Expr:
    """Return a sum's term apart from its scales and conversions."""
    while term.op in ("scale", "cast"):
        term = term.args[0]
    return term


def _of_term(term: Expr, machine: Machine) -> str | None:
    term = unscaled(term)
    if term.op in DOT_PRODUCTS:
        return DOT_PRODUCTS[term.op][1]
    if term.op == "mul" and term.dtype in dtypes.INTEGERS:
        return f"int{max(map(_integer_width, term.args))}"
    return {"dot_bf16": "bfloat16", "loose_mul": "tf32" if machine.gpu else "int16"}.get(term.op)


def arithmetic_of(outputs: Sequence[Tensor], machine: Machine) -> str:
    """Return the narrowest type in which some tensors' products are taken, or else that in which they are computed."""
    products = {_of_term(term, machine) for term in _terms(outputs)}
    for name in filter(products.__contains__, _NARROWEST_FIRST):
        return name
    values = [value for op in _computes(outputs) for value in op.formula.values]
    used = {each.dtype for each in outputs} | {part.dtype for part in subexpressions(*values)}
    return "float64" if "float64" in used else "float32" if used.intersection(dtypes.FLOATS) else outputs[0].dtype


def rounding_of(outputs: Sequence[Tensor], machine: Machine) -> float:
    """Return the `ROUNDING` of the coarsest arithmetic that stands for float32 in some tensors, or 0."""
    names = (_of_term(term, machine) for term in _terms(outputs) if term.dtype == "float32" and term.op != "cast")
    return max((ROUNDING.get(name or "", 0.0) for name in names), default=0.0)


def is_quantized(outputs: Sequence[Tensor]) -> bool:
    """Tell whether some tensors are defined through words of rounded floats, whose bits hang on each rounding."""
    return any(term.op in ("scale", "dot_bf16") for term in _terms(outputs))
