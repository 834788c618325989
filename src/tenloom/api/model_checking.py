"""Compares a compiled model with a reference, and finds the first layer that differs."""

import bisect
import contextlib
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from tenloom.api.hard_inputs import Trial, hard_inputs
from tenloom.api.quantized_checking import Stepwise, StepwiseCheck
from tenloom.api.references import (
    Definition,
    Graph,
    Inputs,
    NoReferenceError,
    OnnxGraph,
    TorchGraph,
    graph_of,
    run_reference,
)
from tenloom.api.references.dequantized import DequantizedGraph
from tenloom.api.rounding import Expectation, errors_of, nudges, typical_size
from tenloom.api.stateful_checking import OneStep
from tenloom.api.tolerances import Allowance, allowance_for
from tenloom.base import progress
from tenloom.base.errors import (
    ArgumentError,
    BoundsError,
    MismatchError,
    ProgramError,
    TenloomError,
    explain,
    user_line,
)
from tenloom.base.precision import FULL_PRECISION, Precision
from tenloom.relay.passes.narrow_weights import BITS
from tenloom.runtime.model import Array, Model
from tenloom.runtime.samples import random_inputs

if TYPE_CHECKING:
    from tenloom.micro.boards import Board

# What a model raises for inputs that it does not take, as opposed to a machine or a board that cannot run it.
_REFUSALS = (ArgumentError, BoundsError, ProgramError)


@dataclass(frozen=True)
class ModelReport:
    """What `check` compared.

    `errors` has each output's distance from the reference's in relative norm, on the inputs of `shapes`. If
    `beyond_rounding` is set, what the reference's own rounding explains was taken off first. `hard_inputs` names
    the further inputs that were compared.
    """

    reference: str
    shapes: dict[str, tuple[int, ...]]
    errors: tuple[float, ...]
    tolerance: float
    beyond_rounding: bool = False
    hard_inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()  # Their names. Those that are state are among them.


class ModelMismatchError(MismatchError):
    """A model disagrees with its reference. `layer` is the first that does, if it could be found."""

    def __init__(self, message: str, report: ModelReport, layer: str | None) -> None:
        super().__init__(message)
        self.report, self.layer = report, layer


def _refuse(what: str, *details: str) -> ArgumentError:
    return ArgumentError.here(f"check: {what}", *details)


class _Comparison(NamedTuple):
    actual: list[Array]
    expected: list[Expectation]
    report: ModelReport
    stepwise: Stepwise | None = None

    @property
    def agrees(self) -> bool:
        return all(error <= self.report.tolerance for error in self.report.errors)

    @property
    def says_something(self) -> bool:
        return any((each.value == each.value).any() for each in self.expected)

    def expecting(self, expected: list[Expectation], *, beyond_rounding: bool) -> "_Comparison":
        report = replace(self.report, errors=errors_of(self.actual, expected), beyond_rounding=beyond_rounding)
        return self._replace(expected=expected, report=report)


class _Checker:
    """A model beside its source. The first comparison settles which reference is used."""

    def __init__(self, model: Model, definition: Definition, graph: Graph, against: str | None, allowance: Allowance):
        self._model, self._definition, self._graph = model, definition, graph
        self._against, self._allowance = against, allowance

    @functools.cached_property
    def _stepwise(self) -> StepwiseCheck | None:
        if not isinstance(self._graph, OnnxGraph):
            return None
        return StepwiseCheck(self._definition, self._graph)

    def _reference(self, inputs: Inputs) -> list[Array]:
        given = self._graph.with_values(inputs, self._definition.values)
        self._against, outputs = run_reference(self._graph, given, self._against)
        return outputs

    def _report(self, inputs: Inputs, errors: tuple[float, ...]) -> ModelReport:
        shapes, names = {name: x.shape for name, x in inputs.items()}, tuple(spec.name for spec in self._model.outputs)
        return ModelReport(str(self._against), shapes, errors, self._allowance.tolerance, outputs=names)

    def _refused(self, refusal: TenloomError, inputs: Inputs, where: str) -> ModelMismatchError:
        what = f"check: {where}the model refuses inputs that {self._against} runs"
        report = self._report(inputs, (math.inf,) * len(self._model.outputs))
        return ModelMismatchError(explain(what, user_line(), str(refusal)), report, None)

    def _nudged_runs(self, inputs: Inputs) -> Iterator[list[Array]]:
        """Yield the reference's outputs on nudged data. The first pair keeps the weights, which is quicker."""
        for nudge in nudges(self._allowance):
            nudged = {name: nudge.data(array) for name, array in inputs.items()}
            given = self._graph.with_values(nudged, self._definition.values)
            with contextlib.suppress(NoReferenceError):
                graph = self._graph.with_weights(nudge.weights) if nudge.seed else self._graph
                yield run_reference(graph, given, self._against)[1]

    def _judged(self, found: _Comparison, inputs: Inputs) -> _Comparison:
        """Return a comparison less what the reference's rounding explains, with no more runs than that takes."""
        for outputs in self._nudged_runs(inputs):
            for expectation, nudged in zip(found.expected, outputs, strict=True):
                expectation.allow(nudged)
            if (found := found.expecting(found.expected, beyond_rounding=True)).agrees:
                return found
        # A long sum of like terms is biased, and alike in every nudged run.
        given, precise = self._graph.with_values(inputs, self._definition.values), None
        with contextlib.suppress(TenloomError):
            precise = self._graph.with_wide_sums(given, [each.value for each in found.expected])
        if precise is None:
            return found
        second = found.expecting(list(map(Expectation.moved_to, found.expected, precise)), beyond_rounding=True)
        return second if second.agrees else found

    def _compare(self, inputs: Inputs, actual: list[Array], values: list[Array], usual: Sequence[Any]) -> _Comparison:
        if len(actual) != len(values):
            raise _refuse(f"the model has {len(actual)} outputs, and its source has {len(values)}")
        expect = functools.partial(
            Expectation, is_narrow=self._allowance.is_narrow, counts=self._allowance.counts_integers
        )
        expected = list(map(expect, values, usual))
        found = _Comparison(actual, expected, self._report(inputs, errors_of(actual, expected)))
        if found.agrees:
            return found
        stepwise = self._stepwise.run(inputs, self._against) if self._stepwise else None
        if stepwise is None:
            return self._judged(found, inputs)
        found = found._replace(stepwise=stepwise)
        if stepwise.layer is None:
            given_ours = found.expecting(list(map(expect, stepwise.outputs, usual)), beyond_rounding=False)
            found = given_ours if given_ours.agrees or usual[0] is None else found
        # Nudged runs would excuse a wrong way of rounding. But in a constant region, all values tie if one does.
        return found if found.agrees or usual[0] is None else self._judged(found, inputs)

    def ordinary(self, inputs: Inputs) -> _Comparison:
        """Compare on the first inputs."""
        try:
            actual = self._model.run(inputs)
        except _REFUSALS as refusal:
            sizes = (pair for x in self._model.inputs for pair in zip(x.shape, inputs[x.name].shape, strict=True))
            if all(isinstance(declared, str) or declared == given for declared, given in sizes):
                with contextlib.suppress(NoReferenceError):
                    if any(each.size for each in self._reference(inputs)):
                        raise self._refused(refusal, inputs, "") from None
            raise
        return self._verdict(self._compare(inputs, actual, self._reference(inputs), [None] * len(actual)), inputs, "")

    def hard(self, trial: Trial, first: _Comparison) -> _Comparison | None:
        """Compare on hard inputs. None if they do not suit the model."""
        inputs, where = trial.inputs, f"with {trial.title}, "
        try:
            values = self._reference(inputs)
        except NoReferenceError:
            return None
        if not any(each.size for each in values):
            return None
        try:
            actual = self._model.run(inputs)
        except _REFUSALS as refusal:
            if trial.may_be_refused:
                return None
            raise self._refused(refusal, inputs, where) from None
        usual = [typical_size(each.value) for each in first.expected]
        return self._verdict(self._compare(inputs, actual, values, usual), inputs, where)

    def _verdict(self, found: _Comparison, inputs: Inputs, where: str) -> _Comparison:
        report = found.report
        for spec, ours, theirs, error in zip(self._model.outputs, *found[:2], report.errors, strict=True):
            if error > report.tolerance:
                if found.stepwise:
                    _, layer, cause = found.stepwise
                else:
                    layer, cause = self._first_wrong(inputs, is_hard=bool(where))
                what = f"check: {where}the output {spec.name!r} differs from {report.reference}"
                what += f" by more than {report.tolerance:g}"
                raise ModelMismatchError(explain(what, user_line(), theirs.how_it_differs(ours), cause), report, layer)
        return found

    def _first_wrong(self, inputs: Inputs, *, is_hard: bool) -> tuple[str | None, str]:
        """Return the first layer that differs, if one is found, and a sentence that says so.

        This bisects over the graph's prefixes. Exposing every result at once would undo the fusion under suspicion.
        """
        layers, tried, is_eager = self._graph.layers, 0, self._against == "pytorch"

        def differs(position: int) -> bool:
            nonlocal tried
            progress.report("finding the first layer that differs", tried, len(layers).bit_length())
            tried, part = tried + 1, self._graph.prefix(position + 1)
            if part is None:
                return False
            model = _as_its_source(self._definition.compile(part.source), part)
            checker = _Checker(model, self._definition, part, None if is_eager else self._against, self._allowance)
            values = checker._reference(inputs)
            usual = [0 if is_hard else None] * len(values)
            return not checker._compare(inputs, model.run(inputs), values, usual).agrees

        try:
            position = bisect.bisect_left(range(len(layers)), True, key=differs)
        except TenloomError as error:  # Some prefix is no model by itself: it ends in a sequence, say.
            return None, f"The search for the first layer that differs stopped: {error}"
        if position < len(layers):
            return layers[position], f"The first layer that differs is {layers[position]}."
        if self._model.error_report is not None:
            return None, "No layer differs in float32, so these inputs exceed the budget. Add such ones to the samples."
        if is_eager:
            return None, "No layer differs from the module's import: that is wrong, or the module has changed since."
        return None, "No layer differs when the source is compiled afresh."


def _as_its_source(model: Model, graph: Graph) -> Model:
    """Return a model whose runs do not depend on one another."""
    keeps_state = model.states or (model._variants and model._own_session)
    return OneStep(model, graph.runs) if keeps_state else model


def _on_board(model: Model, board: "Board", sessions: contextlib.ExitStack | None) -> Model:
    """Return a model that runs on a board, as do the parts of it that are compiled to find a wrong layer.

    With `sessions`, the board is flashed once for all of the model's runs.
    """
    from tenloom.micro.boards.board import sources_in
    from tenloom.micro.boards.model import ModelOnBoard

    sources, own = sources_in(model), model._definition
    if sessions is None:
        return ModelOnBoard(model, functools.partial(board.open, sources), None)
    session = functools.cache(lambda: sessions.enter_context(board.open(sources)))

    def compile_part(part: Any) -> Model:
        sessions.close()  # A board holds one program at a time.
        session.cache_clear()
        return _on_board(own.compile(part), board, None)

    return ModelOnBoard(model, lambda: contextlib.nullcontext(session()), own and own._replace(compile=compile_part))


def _allowance(model: Model, graph: Graph, tolerance: float | None) -> Allowance:
    usual = allowance_for((spec.dtype for spec in (*model.inputs, *model.outputs)), model._precision)
    own, budget = graph.tolerance, model.error_report
    if budget is not None:
        # The budget is all the allowance that narrow arithmetic gets.
        usual = allowance_for((spec.dtype for spec in (*model.inputs, *model.outputs)), FULL_PRECISION)
    if tolerance is None:
        tolerance = max(own, usual.tolerance, budget.max_error if budget else 0)
    if not 0 <= tolerance < math.inf:
        raise _refuse(f"the tolerance is {tolerance}", "Give zero or a finite, positive number.")
    return usual._replace(tolerance=tolerance, counts_integers=budget is not None)


def _check_rounded_weights(model: Model, definition: Definition, graph: Graph, against: str, inputs: Inputs) -> None:
    """Rounding the weights moves the outputs so far that a wrong layer can hide. So compare on each side of it.

    The model must match a build with its rounded weights in float32, and a build with no rounding the reference.
    """

    def in_float32(weights: str | None, part: Graph) -> Model:
        return _as_its_source(definition.compile_in_float32(part.source, weights), part)

    # A saved model may come from a CPU on which a few blocks got another scale, so "highest" is too strict.
    level = "high" if model.precision == "highest" else model.precision
    allowance = allowance_for((spec.dtype for spec in (*model.inputs, *model.outputs)), Precision(level))
    allowance = allowance._replace(tolerance=max(allowance.tolerance, graph.tolerance))
    rounded = DequantizedGraph(graph, functools.partial(in_float32, model.weights))
    _Checker(model, definition, rounded, None, allowance).ordinary(inputs)
    unrounded = definition._replace(compile=lambda source: definition.compile_in_float32(source, None))
    _Checker(in_float32(None, graph), unrounded, graph, against, allowance).ordinary(inputs)


def check_model(
    model: Model,
    inputs: Mapping[str, Any] | None = None,
    *,
    sizes: Mapping[str, int] | None = None,
    seed: int = 0,
    against: str | None = None,
    tolerance: float | None = None,
    board: "Board | None" = None,
) -> ModelReport:
    """Run a model and a reference on some inputs, or on random and hard ones. Raise `MismatchError` if they differ.

    `against` is "onnxruntime", "litert", "pytorch" or "reference", and by default the first that can run the model.
    """
    if board is not None:
        with contextlib.ExitStack() as sessions:
            on_board = _on_board(model, board, sessions)
            return check_model(on_board, inputs, sizes=sizes, seed=seed, against=against, tolerance=tolerance)
    definition: Definition | None = model._definition
    if definition is None:
        raise _refuse("this model does not know its source", "Check what `tenloom.compile` returns.")
    graph = graph_of(definition)
    if inputs is None and model.error_report is not None:
        if sizes or definition.held_out is None:
            raise _refuse("an error budget holds for inputs like its samples, and not for random ones", "Give inputs.")
        inputs = definition.held_out
    if isinstance(model := _as_its_source(model, graph), OneStep):
        inputs = inputs and model.completed(inputs)
    if against is not None and against not in graph.runners:
        raise _refuse(f"this model has no reference {against!r}", f"It has: {', '.join(graph.runners)}.")
    if isinstance(graph, TorchGraph):  # Its other reference shares the trace, so that is never a fallback.
        against = against or "pytorch"
    if inputs is not None and sizes:
        raise _refuse("got both inputs and sizes=", "The inputs decide the sizes, so give one or the other.")
    checker = _Checker(model, definition, graph, against, _allowance(model, graph, tolerance))
    given = random_inputs(model.inputs, sizes or {}, seed) if inputs is None else inputs
    arrays = dict(zip((spec.name for spec in model.inputs), model._arrays(given), strict=True))

    progress.report("running the reference", 0, 1)
    first, compared = checker.ordinary(arrays), []
    for trial in hard_inputs(model.inputs, arrays, sizes or {}, seed) if inputs is None else ():
        if (found := checker.hard(trial, first)) and found.says_something:
            compared.append(trial.title)
    if model.weights in BITS:
        _check_rounded_weights(model, definition, graph, first.report.reference, arrays)
    progress.report("running the reference", 1, 1)
    if not first.says_something and not compared:
        raise NoReferenceError("on these inputs every result is NaN or empty, so nothing was compared. Pass others.")
    return replace(first.report, hard_inputs=tuple(compared))
