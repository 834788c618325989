"""Makes a program anew, with some of its stages defined in another way."""

from collections.abc import Callable, Sequence

from tenloom.ir.expr import Expr, Load
from tenloom.ir.visit import rewrite_loads, substitute
from tenloom.te.axis import IterVar
from tenloom.te.formula import Formula
from tenloom.te.tensor import ComputeOp, PlaceholderOp, Tensor, post_order

Replacements = dict[Tensor, Tensor | Expr]


def redirected(op: ComputeOp, replaced: Replacements) -> ComputeOp:
    """Return a stage anew, reading other tensors or numbers, and note that it replaces the old."""

    def redirect(load: Load) -> Expr:
        source = replaced.get(load.source, load.source)
        return Load(source, load.indices) if isinstance(source, Tensor) else source

    axes = [IterVar(axis.name, axis.dom) for axis in op.axis]
    values = {old.var: new.asobject() for old, new in zip(op.axis, axes, strict=True)}
    formula = op.formula.map(lambda expr: rewrite_loads(substitute(expr, values), redirect))
    made = ComputeOp(op.name, axes, formula, [each.dtype for each in op._outputs], op.tag, op.attrs)
    made.line = op.line
    replaced.update(zip(op._outputs, made._outputs, strict=True))
    return made


def with_formula(op: ComputeOp, formula: Formula) -> Tensor:
    """Return the result of a stage like another, but for its formula."""
    return ComputeOp(op.name, op.axis, formula, [op.output(0).dtype], op.tag, op.attrs).output(0)


def replace_stages(outputs: Sequence[Tensor], change: Callable[[ComputeOp], Tensor | None]) -> list[Tensor]:
    """Replace each stage for which `change` gives a tensor. What a scan or an extern reads is left as it is."""
    stages = post_order(tensor.op for tensor in outputs)
    opaque = (op for op in stages if not isinstance(op, ComputeOp | PlaceholderOp))
    kept, replaced = set(post_order(opaque)), Replacements()
    for old in (op for op in stages if isinstance(op, ComputeOp) and op not in kept):
        op = redirected(old, replaced) if any(each in replaced for each in old.input_tensors) else old
        if (new := change(op)) is not None:
            new.op.line, replaced[old.output(0)] = old.line, new
    return [own if isinstance(own := replaced.get(tensor), Tensor) else tensor for tensor in outputs]
