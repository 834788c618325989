"""Backpropagation through time: the adjoints of a scan's states are a scan that runs the other way."""

from collections.abc import Callable, Mapping, Sequence

from tenloom.arith.analyzer import Analyzer
from tenloom.arith.linear import form_of
from tenloom.base.errors import ProgramError
from tenloom.ir.expr import ONE, ZERO, Expr, Load, constant_value
from tenloom.ir.stmt import Range
from tenloom.ir.visit import rewrite_loads, substitute
from tenloom.te.axis import IterVar
from tenloom.te.define import compute, placeholder
from tenloom.te.scan import ScanOp, scan
from tenloom.te.tensor import ComputeOp, Operation, Tensor, post_order

# Reads what stands for a tensor, given a position in that tensor.
Reader = Callable[[Sequence[Expr]], Expr]
# From some outputs with their heads, and some inputs, the inputs' gradients.
Differentiate = Callable[[Sequence[tuple[Tensor, Tensor]], Sequence[Tensor]], Sequence[Tensor | None]]


def _refusal(op: Operation, scanned: ScanOp) -> ProgramError:
    return ProgramError.here(f"{scanned.name} has no gradient, since {op.name} is not computed a step at a time")


def _retimed(
    op: ComputeOp, dimension: int, span: Range, readers: dict[Tensor, Reader], *, backwards: bool
) -> ComputeOp:
    """Redefine a stage over part of one dimension, perhaps reversed. It reads, and is read, through `readers`."""
    axes, old = op.axis, op.axis[dimension].var
    axes[dimension] = time = IterVar(old.name, Range(ZERO, Analyzer().simplify(span.extent)))
    last = span.min + span.extent - 1

    def redirected(load: Load) -> Expr:
        return readers[load.source](load.indices) if load.source in readers else load

    def reader(tensor: Tensor) -> Reader:
        def read(at: Sequence[Expr]) -> Expr:
            step = last - at[dimension] if backwards else at[dimension] - span.min
            return tensor(*at[:dimension], Analyzer().simplify(step), *at[dimension + 1 :])

        return read

    moved = {old: last - time.var if backwards else time.var + span.min}
    formula = op.formula.map(lambda expr: rewrite_loads(substitute(expr, moved), redirected))
    new = ComputeOp(op.name, axes, formula, [each.dtype for each in op._outputs])
    readers.update(zip(op._outputs, map(reader, new._outputs), strict=True))
    return new


def _as_reader(tensor: Tensor) -> Reader:
    return lambda at: tensor(*at)


class Steps:
    """A scan's steps as ordinary `stages`, which read copies of its finished `states`. `updates` begin at the first."""

    def __init__(self, op: ScanOp) -> None:
        self._op = op
        self.states = [_tabulated(each.shape, _as_reader(each), each.name) for each in op._outputs]
        # A single step reads only the inits, so nothing recurs.
        self._recurs = constant_value(op._span.extent) not in (0, 1)
        earlier = self.states if self._recurs else op.init
        readers = dict(zip(op.state_placeholder, map(_as_reader, earlier), strict=True))
        self.stages: list[Operation] = []
        for stage in filter(op._recurrent.__contains__, op._body):
            if not isinstance(stage, ComputeOp) or stage not in op._timings:
                raise _refusal(stage, op)
            (span,) = op._limits(stage).values()
            self.stages.append(_retimed(stage, op._timings[stage].dimension, span, readers, backwards=False))

        def rows(update: Tensor) -> Tensor:
            read = readers.get(update, _as_reader(update))
            shape = op._span.extent, *update.shape[1:]
            result: Tensor = compute(shape, lambda step, *at: read([step + op._span.min, *at]), update.name)
            return result

        self.updates = list(map(rows, op.update))
        self.stages += [each.op for each in self.updates]

    def adjoints(
        self, given: Mapping[int, Tensor], varying: Sequence[int], leading: Sequence[Expr], differentiate: Differentiate
    ) -> list[tuple[Tensor, Tensor]]:
        """From the adjoints that some outputs have outside the scan, return those of the inits and the updates."""
        op, rank = self._op, len(leading)
        start, last = op._span.min, op.shape[0] - 1

        def parts(at: int, read: Reader) -> list[tuple[Tensor, Tensor]]:
            def rows_from(first: Expr, like: Tensor) -> Tensor:
                def element(place: Sequence[Expr]) -> Expr:
                    return read([*place[:rank], place[rank] + first, *place[rank + 1 :]])

                return _tabulated([*leading, *like.shape], element, f"{like.name}.grad")

            return [(each, rows_from(first, each)) for each, first in ((op.init[at], ZERO), (self.updates[at], start))]

        if not self._recurs:
            return [pair for at, adjoint in given.items() for pair in parts(at, _as_reader(adjoint))]
        outputs = [op.output(at) for at in varying]
        # Row u of these is the whole adjoint of step `last - u`.
        states = [placeholder([x.shape[0], *leading, *x.shape[1:]], x.dtype, f"{x.name}.grad") for x in outputs]

        def from_step(first: Expr, flipped: Tensor) -> Reader:
            return lambda at: flipped(Analyzer().simplify(last - first - at[rank]), *at[:rank], *at[rank + 1 :])

        heads = [placeholder([*leading, *self.updates[at].shape], self.updates[at].dtype) for at in varying]
        pairs = [(self.updates[at], head) for at, head in zip(varying, heads, strict=True)]
        carried = differentiate(pairs, [self.states[at] for at in varying])
        readers = {head: from_step(start, state) for head, state in zip(heads, states, strict=True)}
        self._flip([each for each in carried if each is not None], dict.fromkeys(heads, rank), readers)

        def rows(state: Tensor, count: Expr, outside: Tensor | None, inside: Tensor | None) -> Tensor:
            def element(step: Expr, *others: Expr) -> Expr:
                at = [*others[:rank], last - step, *others[rank:]]
                value = ZERO.astype(state.dtype) if outside is None else outside(*at)
                return value if inside is None else value + readers[inside](at)

            result: Tensor = compute([count, *state.shape[1:]], element, state.name)
            return result

        sources = list(zip(states, map(given.get, varying), carried, strict=True))
        inits = [rows(state, ONE, outside, None) for state, outside, _ in sources]
        updates = [rows(state, state.shape[0], outside, inside) for state, outside, inside in sources]
        totals = scan(inits, updates, states, name=f"{op.name}.grad")
        listed = totals if isinstance(totals, Sequence) else [totals]
        return [pair for at, total in zip(varying, listed, strict=True) for pair in parts(at, from_step(ZERO, total))]

    def _flip(self, outputs: Sequence[Tensor], times: dict[Tensor, int], readers: dict[Tensor, Reader]) -> None:
        """Reverse time in each stage that depends on the tensors in `times`, which gives their dimensions of time."""
        for stage in post_order(each.op for each in outputs):
            if times.keys().isdisjoint(stage.input_tensors):
                continue
            if not isinstance(stage, ComputeOp):
                raise _refusal(stage, self._op)
            steps = [load.indices[times[load.source]] for load in stage.formula.loads() if load.source in times]
            shifts = [[form_of(step) - form_of(axis.var) for step in steps] for axis in stage.axis]
            dimension = next((at for at, each in enumerate(shifts) if not any(x.terms for x in each)), None)
            if dimension is None:
                raise _refusal(stage, self._op)
            _retimed(stage, dimension, Range(ZERO, stage.shape[dimension]), readers, backwards=True)
            times.update(dict.fromkeys(stage._outputs, dimension))


def _tabulated(shape: Sequence[Expr], read: Reader, name: str) -> Tensor:
    result: Tensor = compute(shape, lambda *at: read(at), name)
    return result
