"""Replaces a derived symbolic dimension, such as `(height + 1) // 8`, by a variable, so that layers share a kernel.

The kernel's indices get simpler, and layers that differ only in their stride share their code.
"""

from collections.abc import Mapping

from tenloom.arith.analyzer import Analyzer
from tenloom.arith.linear import form_of
from tenloom.ir.expr import Expr, IntImm, Load, SizeVar, Var, constant_value
from tenloom.ir.stmt import Range
from tenloom.ir.visit import rewrite
from tenloom.relay.inference import Instance
from tenloom.te.axis import IterVar
from tenloom.te.formula import Formula
from tenloom.te.tensor import ComputeOp, PlaceholderOp, Tensor, post_order


def _quotients(instance: Instance) -> dict[Var, Expr]:
    """Return, for each size that the arguments' shapes hold only in one quotient, that quotient."""
    extents = [extent for tensor in (*instance.inputs, *instance.outputs) for extent in tensor.shape if extent.free]
    atoms, found = {atom for extent in extents for atom in form_of(extent).terms}, {}
    for size in instance.sizes:
        atom, *others = [each for each in atoms if size in each.free] or [size]
        is_quotient = atom.op == "floordiv" and isinstance(atom.args[1], IntImm) and len(atom.free) == 1
        if is_quotient and not others and Analyzer().atom_interval(atom)[0] == 0:
            found[size] = atom
    return found


def _in_terms_of(coarse: Expr, quotient: Expr, var: Var) -> Expr | None:
    """Write `(n + 7) // 8` as `(var + 1) // 2`, where `var` is the quotient `(n + 3) // 4`."""
    offset, divisor = form_of(coarse.args[0]) - form_of(quotient.args[0]), constant_value(quotient.args[1]) or 1
    ratio, rest = divmod(constant_value(coarse.args[1]) or 0, divisor)
    if offset.terms or offset.const % divisor or rest or ratio < 1:
        return None
    return (var + offset.const // divisor) // ratio


class _Renaming:
    def __init__(self, new: Mapping[Expr, Var]) -> None:
        self._quotients, self._new = new, dict[Expr, Var](new)
        self.tensors: dict[Tensor, Tensor] = {}
        self.used: set[Var] = set()

    def _rule(self, part: Expr) -> Expr:
        if isinstance(part, Load):
            return part.moved(self.tensors[part.source], part.indices)
        if part in self._new or not part.free:
            return self._new.get(part, part)
        coarser = (_in_terms_of(part, *pair) for pair in self._quotients.items() if part.op == "floordiv")
        return next((each for each in coarser if each is not None), part)

    def _expression(self, expr: Expr) -> Expr:
        result = rewrite(expr, self._rule)
        self.used |= result.free
        return result

    def _axis(self, axis: IterVar, span: Range) -> IterVar:
        new = IterVar(axis.name, Range(self._expression(span.min), self._expression(span.extent)), reduces=axis.reduces)
        self._new[axis.var] = new.var
        return new

    def add(self, op: ComputeOp | PlaceholderOp) -> None:
        dtypes = [tensor.dtype for tensor in op._outputs]
        new: ComputeOp | PlaceholderOp
        if isinstance(op, ComputeOp):
            axes, old = [self._axis(*pair) for pair in op._ranges().items()], op.formula
            spans = {axis: axis.dom for axis in axes[len(op.shape) :] if axis.dom is not None}
            values, init = (tuple(map(self._expression, each)) for each in (old.values, old.init))
            where, domain = self._expression(old.where), self._expression(old.domain)
            formula = Formula(values, old.combiner, spans, where, init, domain)
            new = ComputeOp(op.name, axes[: len(op.shape)], formula, dtypes, op.tag, op.attrs)
        else:
            new = PlaceholderOp(op.name, tuple(map(self._expression, op.shape)), dtypes, op.tag, op.attrs)
        new.line = op.line
        self.tensors.update(zip(op._outputs, new._outputs, strict=True))


def with_scaled_sizes(instance: Instance) -> tuple[Instance, tuple[Expr, ...]] | None:
    """Return the same computation with variables for such sizes, if it has any, and the value of each of its sizes."""
    quotients = _quotients(instance)
    ops = post_order(tensor.op for tensor in (*instance.inputs, *instance.outputs))
    while quotients:
        new = {atom: SizeVar(f"scaled_{size.name}", atom.dtype) for size, atom in quotients.items()}
        renaming = _Renaming(new)
        for op in ops:
            if not isinstance(op, ComputeOp | PlaceholderOp):
                return None
            renaming.add(op)
        if renaming.used.isdisjoint(quotients):
            inputs, outputs = (tuple(map(renaming.tensors.__getitem__, x)) for x in (instance.inputs, instance.outputs))
            values = tuple(quotients.get(size, size) for size in instance.sizes)
            sizes = tuple(new[quotients[size]] if size in quotients else size for size in instance.sizes)
            return Instance(inputs, outputs, instance.type, sizes), values
        quotients = {size: atom for size, atom in quotients.items() if size not in renaming.used}
    return None
