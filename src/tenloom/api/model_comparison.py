"""Compares a compiled model with a reference on given inputs, and finds the first layer that differs."""

import bisect
import contextlib
import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from tenloom.api.hard_inputs import Trial
from tenloom.api.kernel_checking import check_refusal
from tenloom.api.quantized_checking import Stepwise, StepwiseCheck
from tenloom.api.references import (
    Definition,
    Graph,
    Inputs,
    NoReferenceError,
    OnnxGraph,
    run_reference,
)
from tenloom.api.rounding import Expectation, errors_of, nudges, typical_size
from tenloom.api.stateful_checking import OneStep
from tenloom.api.tolerances import Allowance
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
from tenloom.runtime.model import Array, Model

# What a model raises for inputs that it does not take, as opposed to a machine or a board that cannot run it.
_REFUSALS = (ArgumentError, BoundsError, ProgramError)


@dataclass(frozen=True)
class ModelReport:
    """The result of a model's check.

    `errors` has the relative error of each of the `outputs`, against the `reference`, on inputs of the `shapes`. If
    `beyond_rounding` is set, the part that the reference's own rounding explains was subtracted first. `hard_inputs`
    names the further inputs that were compared.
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


class Checker:
    """Compares a model with its source. The first comparison decides which reference is used."""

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
            raise check_refusal(f"the model has {len(actual)} outputs, and its source has {len(values)}")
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
            model = stateless(self._definition.compile(part.source), part)
            checker = Checker(model, self._definition, part, None if is_eager else self._against, self._allowance)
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


def stateless(model: Model, graph: Graph) -> Model:
    """Return a model whose runs do not depend on one another."""
    keeps_state = model.states or (model._variants and model._own_session)
    return OneStep(model, graph.runs) if keeps_state else model
