"""Recurrences: tensors whose every step along the first dimension is computed from earlier steps."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from tenloom.arith.analyzer import Analyzer
from tenloom.arith.linear import form_of
from tenloom.base.errors import ProgramError
from tenloom.ir import ops
from tenloom.ir.expr import Expr, IntImm, Load
from tenloom.ir.stmt import Range
from tenloom.te.axis import IterVar
from tenloom.te.define import tag_for
from tenloom.te.hand_written import same_shape
from tenloom.te.tensor import ComputeOp, Operation, PlaceholderOp, Tensor, post_order


class _Timing(NamedTuple):
    """Step t of a scan needs a tensor only from `t + earliest` to `t + latest` along one dimension."""

    dimension: int
    earliest: int
    latest: int


def _timings_of(load: Load, reader: ComputeOp, timing: _Timing) -> Iterator[_Timing]:
    time = form_of(reader.axis[timing.dimension].var)
    for dimension, index in enumerate(load.indices):
        if index.is_index and not (shift := form_of(index) - time).terms:
            yield _Timing(dimension, timing.earliest + shift.const, timing.latest + shift.const)


def _joined(a: _Timing | None, b: _Timing | None) -> _Timing | None:
    if a is None or b is None or a.dimension != b.dimension:
        return None
    return _Timing(a.dimension, min(a.earliest, b.earliest), max(a.latest, b.latest))


def _depending_on(sources: Sequence[Tensor], ordered: Sequence[Operation]) -> set[Operation]:
    roots, found = {tensor.op for tensor in sources}, set[Operation]()
    for op in ordered:
        if any(tensor.op in roots or tensor.op in found for tensor in op.input_tensors):
            found.add(op)
    return found


class ScanOp(Operation):
    """Each output starts as its `init`. Step t is then row t of its `update`, which reads earlier rows."""

    def __init__(
        self,
        name: str,
        parts: Sequence[Sequence[Tensor]],
        inputs: Sequence[Tensor],
        tag: str,
        attrs: Mapping[str, Any] | None,
    ) -> None:
        self.init, self.update, self.state_placeholder = (list(part) for part in parts)
        self.inputs, states = list(inputs), self.state_placeholder
        super().__init__(name, states[0].shape, [s.dtype for s in states], tag, attrs, [s.shape for s in states])
        start = self.init[0].shape[0]
        self._span = Range(start, Analyzer().simplify(states[0].shape[0] - start))
        self.scan_axis = IterVar(f"{name}.idx", self._span)

        ordered = post_order(tensor.op for tensor in self.update)
        self._timings = self._time(ordered)
        recurrent = _depending_on(states, post_order(tensor.op for tensor in self.input_tensors))
        for tensor in self.init:
            if tensor.op in recurrent or tensor in states:
                raise ProgramError.here(f"the init {tensor.name} of {name} reads the state")
        for op in ordered:
            if any(tensor in states for tensor in op.input_tensors):
                self._check_reads_the_past(op)
        before = set(post_order(tensor.op for tensor in self.init))
        stepwise = {op for op in _depending_on(inputs, ordered) if op in self._timings and op not in before}
        self._body, self._recurrent = [op for op in ordered if op in recurrent or op in stepwise], recurrent

    @property
    def input_tensors(self) -> list[Tensor]:
        return list(dict.fromkeys([*self.init, *self.update]))

    def _time(self, ordered: Sequence[Operation]) -> dict[Operation, _Timing]:
        found: dict[Operation, _Timing | None] = {tensor.op: _Timing(0, 0, 0) for tensor in self.update}
        for op in reversed(ordered):
            timing = found[op]
            if timing is None or not isinstance(op, ComputeOp):
                found.update(dict.fromkeys([op, *(tensor.op for tensor in op.input_tensors)]))
                continue
            for load in op.formula.loads():
                own = next(_timings_of(load, op, timing), None)
                found[load.source.op] = _joined(found.get(load.source.op, own), own)
        return {op: timing for op, timing in found.items() if timing is not None}

    def _limits(self, op: ComputeOp) -> dict[IterVar, Range]:
        """Return the part of a compute that the steps need."""
        if op not in self._timings:
            return {}
        dimension, earliest, latest = self._timings[op]
        analyzer = Analyzer().with_sizes([*op.shape, self._span.min])
        start = analyzer.simplify(ops.binary("max", self._span.min + earliest, 0))
        stop = ops.binary("min", self.shape[0] + latest, op.shape[dimension])
        return {op.axis[dimension]: Range(start, analyzer.simplify(stop - start))}

    def _check_reads_the_past(self, op: Operation) -> None:
        if not isinstance(op, ComputeOp):
            raise ProgramError.here(
                f"{op.name} reads the whole state of {self.name}", "Only a compute can read a state."
            )
        timing, analyzer = self._timings.get(op), Analyzer()
        for axis, span in {**op._ranges(), **self._limits(op)}.items():
            analyzer = analyzer.within(axis.var, span.min, span.extent)
        analyzer = analyzer.assuming(op.formula.where)
        for load in op.formula.loads():
            if load.source in self.state_placeholder:
                row: Expr = ops.as_index(load.indices[0])
                bounds = [self._span.min, *([op.axis[timing.dimension] - timing.latest] if timing else [])]
                if not any(analyzer.holds(row < bound) for bound in bounds):
                    raise ProgramError.here(
                        f"{op.name} reads {load}, which may not be computed yet",
                        "Step t of a scan can read the state only before t.",
                    )

    def __repr__(self) -> str:
        return f"scan({self.name})"


def limited_to_steps(definitions: Sequence[Operation], outputs: Sequence[Operation]) -> dict[Operation, ComputeOp]:
    """Return, for each compute that only a scan's steps read, its version without the rows that they skip."""
    limited: dict[Operation, ComputeOp] = {}
    for recurrence in definitions:
        if not isinstance(recurrence, ScanOp):
            continue
        outside = set(outputs)
        for op in reversed(definitions):
            if op in outside:
                outside.update(tensor.op for tensor in (recurrence.init if op is recurrence else op.input_tensors))
        for op in outside & {*recurrence._recurrent, *(state.op for state in recurrence.state_placeholder)}:
            raise ProgramError.here(
                f"{op.name} exists only inside the steps of {recurrence.name}, but is used outside them",
                "Use the result of te.scan instead.",
            )
        for op in recurrence._timings.keys() - outside:
            assert isinstance(op, ComputeOp)
            ((axis, span),) = (limits := recurrence._limits(op)).items()
            checked = op._checked_within(limits)
            formula = replace(checked.formula, domain=(axis.var >= span.min) & (axis.var < span.min + span.extent))
            limited[op] = op._with_formula(formula)
            limited[op]._checked = replace(checked, formula=formula)
    return limited


def scan(
    init: Any,
    update: Any,
    state_placeholder: Any,
    inputs: Any = None,
    name: str = "scan",
    tag: str = "",
    attrs: Mapping[str, Any] | None = None,
) -> Any:
    """Define a recurrence along the first dimension. Lists define several that may read each other.

    `init` gives the first rows. `update` gives each later row, reading earlier ones from `state_placeholder`.
    What depends on `inputs` is computed a step at a time too.
    """
    *parts, extra = (
        list(each) if isinstance(each, list | tuple) else [each]
        for each in (init, update, state_placeholder, () if inputs is None else inputs)
    )
    if not all(isinstance(each, Tensor) and each.ndim for part in parts for each in part):
        raise ProgramError.here(f"the init, update and state of {name} must be tensors with at least one dimension")
    if len({len(part) for part in parts}) > 1 or not parts[0] or not all(isinstance(each, Tensor) for each in extra):
        raise ProgramError.here(f"{name} needs one init and one update for each state, and tensors as inputs")
    start, stop = parts[0][0].shape[0], parts[2][0].shape[0]
    for first, step, state in zip(*parts, strict=True):
        if not isinstance(state.op, PlaceholderOp) or parts[2].count(state) > 1 or step in parts[2]:
            raise ProgramError.here(
                f"the state {state.name} of {name} must be a placeholder that is used once, and not as update"
            )
        for tensor, rows in ((first, start), (step, stop), (state, stop)):
            if tensor.dtype != state.dtype or not same_shape(tensor.shape, (rows, *state.shape[1:])):
                raise ProgramError.here(
                    f"{tensor.name} is {tensor.dtype} of shape {list(tensor.shape)}",
                    f"{name} needs {state.dtype} of shape {[rows, *state.shape[1:]]}.",
                )
        if first in parts[1]:
            raise ProgramError.here(f"{first.name} is both an init and an update of {name}")
    if isinstance(steps := Analyzer().simplify(stop - start), IntImm) and steps.value < 0:
        raise ProgramError.here(f"the init of {name} has {start} rows, and its state only {stop}")
    op = ScanOp(name, parts, extra, tag_for(tag), attrs)
    return op.output(0) if op.num_outputs == 1 else list(op._outputs)
