"""`te.gradient`: takes the stages from the output back, and gives each tensor its adjoint."""

import functools
import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tenloom.arith.linear import form_of
from tenloom.base import dtypes
from tenloom.base.errors import ProgramError
from tenloom.base.limits import deep_recursion
from tenloom.ir import ops
from tenloom.ir.expr import Expr, Load, Var
from tenloom.ir.visit import substitute
from tenloom.te.formula import Formula
from tenloom.te.gradients.boxes import Box, box_of, boxed, inside, tabulate
from tenloom.te.gradients.derivatives import backpropagate
from tenloom.te.gradients.layouts import with_channels_last
from tenloom.te.gradients.reducers import seeds_of
from tenloom.te.gradients.scans import Steps
from tenloom.te.gradients.transposition import transposed
from tenloom.te.hand_written import same_shape
from tenloom.te.scan import ScanOp
from tenloom.te.tensor import ComputeOp, Operation, Tensor, post_order


def _positions(shape: Sequence[Expr], prefix: str = "ax") -> Box:
    return box_of([f"{prefix}{n}" for n in range(len(shape))], shape)


def _cropped(tensor: Tensor, made: Mapping[Tensor, Tensor]) -> Tensor:
    """Where a stage only crops a sum, as the adjoint of padding does, sum only the part that is kept."""
    op = tensor.op
    if not isinstance(op, ComputeOp) or op.reduce_axis or not isinstance(read := op.formula.values[0], Load):
        return tensor
    source = made.get(read.source, tensor).op
    if source is op or not isinstance(source, ComputeOp) or len(source.axis) != len(op.axis):
        return tensor
    if any((form_of(at) - form_of(axis.var)).terms and at.free for at, axis in zip(read.indices, op.axis, strict=True)):
        return tensor
    box = {axis.var: extent for axis, extent in zip(op.axis, op.shape, strict=True)}
    places: dict[Var, Expr] = {axis.var: at for axis, at in zip(source.axis, read.indices, strict=True)}
    analyzer = inside(box)
    formula = source.formula.map(lambda expr: analyzer.simplify(substitute(expr, places)))
    return ComputeOp(op.name, op.axis, formula, [tensor.dtype]).output(0)


def _spread(active: set[Tensor], stages: Sequence[Operation]) -> None:
    """Add the floats that depend on active tensors."""
    for op in stages:
        if not active.isdisjoint(op.input_tensors):
            active.update(each for each in op._outputs if each.dtype in dtypes.FLOATS)


class _Backward:
    """The adjoint of a tensor has the head's leading dimensions, and then the tensor's own."""

    def __init__(self, active: set[Tensor], leading: Sequence[Expr]) -> None:
        self._active, self._leading = active, _positions(leading, "head")
        self._shares: dict[Tensor, list[Tensor]] = {}
        self._made: dict[Tensor, Tensor] = {}  # Each share, as it was before it was laid out.

    def add(self, tensor: Tensor, share: Tensor) -> None:
        self._shares.setdefault(tensor, []).append(share)

    def adjoint(self, tensor: Tensor) -> Tensor | None:
        """Return the sum of a tensor's shares, once all its readers have given theirs."""
        shares = self._shares.get(tensor, [])
        if len(shares) > 1:
            box = _positions(shares[0].shape)
            total = functools.reduce(operator.add, [share(*box) for share in shares])
            shares[:] = tabulate(f"{tensor.name}.grad", box, [total])
        return shares[0] if shares else None

    def visit(self, op: Operation) -> None:
        adjoints = {at: found for at, each in enumerate(op._outputs) if (found := self.adjoint(each)) is not None}
        if not adjoints or self._active.isdisjoint(op.input_tensors):
            return
        if isinstance(op, ScanOp):
            self._visit_scan(op, adjoints)
            return
        if not isinstance(op, ComputeOp):
            what = f"{op.name} has no gradient, since it has loops of its own"
            raise ProgramError.here(what, "Write it with te.compute, or in a graph use relay.register_gradient.")
        if op.formula.init:
            self._visit_with_init(op, adjoints)
            return
        kept, over, formula = boxed(op)
        seeds = seeds_of(op, kept, over, formula, {at: each(*self._leading, *kept) for at, each in adjoints.items()})
        box, reads = {**self._leading, **kept, **over}, list(backpropagate(seeds, self._active, op.name))
        for load, adjoint in reads:
            source, shape = load.source, [*self._leading.values(), *load.source.shape]
            share = transposed(f"{op.name}.{source.name}.grad", box, [*self._leading, *load.indices], adjoint, shape)
            share = _cropped(share, self._made) if len(reads) == 1 else share
            self._made[laid_out := with_channels_last(share)] = share
            self.add(source, laid_out)

    def _visit_scan(self, op: ScanOp, adjoints: Mapping[int, Tensor]) -> None:
        steps = Steps(op)
        varying = [at for at, each in enumerate(op._outputs) if each in self._active]
        for tensor, adjoint in steps.adjoints(adjoints, varying, list(self._leading.values()), adjoints_of):
            self.add(tensor, adjoint)
        _spread(self._active, steps.stages)
        for stage in reversed(steps.stages):
            self.visit(stage)

    def _visit_with_init(self, op: ComputeOp, adjoints: Mapping[int, Tensor]) -> None:
        """Take a reduction apart: one of its terms alone, and then a stage that combines `init` with that."""
        formula, types = op.formula, [each.dtype for each in op._outputs]
        assert formula.combiner is not None
        terms = ComputeOp(op.name, op.axis, replace(formula, init=()), types)
        values = formula.combiner.combine(formula.init, [each(*op.axis) for each in terms._outputs])
        whole = ComputeOp(op.name, op.axis, Formula(tuple(values)), types)
        self._active.update(each for each in terms._outputs if each.dtype in dtypes.FLOATS)
        for at, adjoint in adjoints.items():
            self.add(whole.output(at), adjoint)
        self.visit(whole)
        self.visit(terms)


@deep_recursion()
def adjoints_of(heads: Sequence[tuple[Tensor, Tensor]], inputs: Sequence[Tensor]) -> list[Tensor | None]:
    """Given some outputs, each with its head, return each input's gradient, or None where nothing reaches it."""
    stages = post_order(output.op for output, _ in heads)
    for scan in (op for op in stages if isinstance(op, ScanOp)):
        for each in inputs:
            if each.op in scan._recurrent or each in scan.state_placeholder:
                raise ProgramError.here(f"gradient: the input {each.name} exists only inside the steps of {scan.name}")
    active = set(inputs)
    _spread(active, stages)
    output, head = heads[0]
    backward = _Backward(active, head.shape[: head.ndim - output.ndim])
    for output, head in heads:
        backward.add(output, head)
    for op in reversed(stages):
        backward.visit(op)
    return [backward.adjoint(each) for each in inputs]


def _identity(output: Tensor) -> Tensor:
    rows, columns = _positions(output.shape, "head"), _positions(output.shape)
    on_diagonal = ops.all_of(row.equal(column) for row, column in zip(rows, columns, strict=True))
    return tabulate("identity", {**rows, **columns}, [on_diagonal.astype(output.dtype)])[0]


def _need_floats(role: str, tensor: object) -> None:
    if not isinstance(tensor, Tensor):
        raise ProgramError.here(f"gradient: {role} is a {type(tensor).__name__}, not a tensor")
    if tensor.dtype not in dtypes.FLOATS:
        raise ProgramError.here(f"gradient: {role}, {tensor.name}, is {tensor.dtype}", "Only floats have gradients.")


def gradient(output: Tensor, inputs: Tensor | Sequence[Tensor], head: Tensor | None = None) -> list[Tensor]:
    """Return, for each input, the derivative of `output` contracted with `head`.

    The head's shape ends with the output's. A result has the head's other dimensions, and then the input's.
    With no head it is the whole Jacobian, which for a scalar output is the gradient.
    """
    listed = list(inputs) if isinstance(inputs, Sequence) else [inputs]
    _need_floats("the output", output)
    for each in listed:
        _need_floats("an input", each)
    head = _identity(output) if head is None else head
    _need_floats("the head", head)
    extra = head.ndim - output.ndim
    if extra < 0 or not same_shape(head.shape[extra:], output.shape) or head.dtype != output.dtype:
        what = f"gradient: the head {head!r} does not suit the output {output!r}"
        raise ProgramError.here(what, "It needs the output's dtype, and a shape that ends with the output's.")
    results: list[Tensor] = []
    for tensor, found in zip(listed, adjoints_of([(output, head)], listed), strict=True):
        # Each result is a stage of its own, so that it can be an output of a kernel.
        if found is None or found is head or any(found is each for each in results):
            box = _positions([*head.shape[:extra], *tensor.shape])
            value = ops.const(0, tensor.dtype) if found is None else found(*box)
            (found,) = tabulate(f"{tensor.name}.grad", box, [value])
        results.append(found)
    return results
