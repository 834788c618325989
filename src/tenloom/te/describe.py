"""A text that identifies a program: two with the same text compute the same, and report errors alike."""

from collections.abc import Sequence

from tenloom.ir.expr import EFFECTS, Expr, FloatImm, IntImm, Load, StringImm, Var
from tenloom.te.tensor import ComputeOp, Tensor, post_order


def describe(inputs: Sequence[Tensor], outputs: Sequence[Tensor], sizes: Sequence[Var]) -> str | None:
    """Return the text of a program, or None if it is more than formulas."""
    lines: list[str] = []
    numbers: dict[int, int] = {}
    foreign: list[Expr] = []

    def define(thing: object, *parts: object) -> int:
        numbers[id(thing)] = len(lines)
        lines.append(repr(parts))
        return numbers[id(thing)]

    def number(expr: Expr) -> int:
        if id(expr) in numbers:
            return numbers[id(expr)]
        detail: object = None
        if isinstance(expr, Var):
            detail = type(expr).__name__, expr.is_index, expr.name
        elif isinstance(expr, IntImm | FloatImm | StringImm):
            detail = expr.value
        elif isinstance(expr, Load):
            detail = numbers[id(expr.source)]
        elif expr.op in EFFECTS or expr.op.startswith("call"):
            foreign.append(expr)
        return define(expr, expr.op, expr.dtype, detail, listed(expr.args))

    def listed(exprs: Sequence[Expr]) -> list[int]:
        return [number(expr) for expr in exprs]

    listed(sizes)
    for tensor in inputs:
        define(tensor, "input", tensor.dtype, listed(tensor.shape))
    for op in post_order(tensor.op for tensor in outputs):
        if isinstance(op, ComputeOp):
            formula, combiner = op._formula, op._formula.combiner
            axes = listed([axis.var for axis in op.axis]), listed([axis.var for axis in op.reduce_axis])
            rule = combiner and listed([*combiner.lhs, *combiner.rhs, *combiner.result, *combiner.identity_element])
            stage = define(op, op.name, op.line, listed(op.shape), axes, rule, listed(formula.expressions()))
            for tensor in op._outputs:
                define(tensor, stage, tensor.value_index, tensor.dtype)
        elif id(op.output(0)) not in numbers:
            return None
    return None if foreign else "\n".join([*lines, repr([numbers[id(tensor)] for tensor in outputs])])
