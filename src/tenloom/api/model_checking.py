"""Compares a compiled model with a reference, and finds the first layer that differs."""

import bisect
import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from tenloom.api.references import Definition, Graph, Inputs, NoReferenceError, OnnxGraph, graph_of, run_reference
from tenloom.api.rounded_checking import check_stepwise
from tenloom.base import dtypes, progress
from tenloom.base.errors import ArgumentError, MismatchError, TenloomError, explain, user_line
from tenloom.runtime.model import Array, Model
from tenloom.runtime.samples import random_inputs

if TYPE_CHECKING:
    from tenloom.micro.boards import Board

# In relative norm. The coarsest dtype that a model takes or gives decides.
_TOLERANCES = {"bfloat16": 5e-2, "float16": 1e-2}
_USUAL_TOLERANCE = 1e-4


@dataclass(frozen=True)
class ModelReport:
    """What `check` compared. `errors` has each output's distance from the reference's, in relative norm."""

    reference: str
    shapes: dict[str, tuple[int, ...]]
    errors: tuple[float, ...]
    tolerance: float


class ModelMismatchError(MismatchError):
    """A model disagrees with its reference. `layer` is the first that does, if it could be found."""

    def __init__(self, message: str, report: ModelReport, layer: str | None) -> None:
        super().__init__(message)
        self.report, self.layer = report, layer


def _refuse(what: str, *details: str) -> ArgumentError:
    return ArgumentError.here(f"check: {what}", *details)


def distance(actual: Array, expected: Array) -> float:
    """Return the norm of the difference over that of `expected`. What is not a finite float must match exactly."""
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return math.inf
    if actual.dtype.name not in dtypes.FLOATS:
        return 0.0 if np.array_equal(actual, expected) else math.inf
    ours, theirs = actual.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(theirs)
    if not np.array_equal(ours[~finite], theirs[~finite], equal_nan=True) or not np.isfinite(ours[finite]).all():
        return math.inf
    ours, theirs = ours[finite], theirs[finite]
    scale = max(np.abs(ours).max(initial=0), np.abs(theirs).max(initial=0)) or 1.0  # So that no square overflows.
    difference, size = (math.sqrt(np.square(each).sum()) for each in (ours / scale - theirs / scale, theirs / scale))
    return difference / size if size else math.inf if difference else 0.0


def _how_it_differs(actual: Array, expected: Array, error: float) -> str:
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return f"It is {actual.dtype}{list(actual.shape)}, and should be {expected.dtype}{list(expected.shape)}."
    with np.errstate(all="ignore"):
        same = (actual == expected) | ((actual != actual) & (expected != expected))
        gaps = np.where(same, -1, np.nan_to_num(np.abs(actual.astype(np.float64) - expected), nan=np.inf))
    at = tuple(map(int, np.unravel_index(gaps.argmax(), gaps.shape)))
    overall = f"It is off by {error:.1e} in relative norm. " if math.isfinite(error) else ""
    return f"{overall}At {list(at)} it is {actual[at]}, and should be {expected[at]}."


def _first_wrong_layer(
    definition: Definition, graph: Graph, inputs: Inputs, report: ModelReport
) -> tuple[str | None, str]:
    """Return the layer, if one is found, and a sentence that says so.

    This bisects over the graph's beginnings. Exposing every result at once would undo the fusion under suspicion.
    """
    layers, tried = graph.layers, 0

    def differs(position: int) -> bool:
        nonlocal tried
        progress.report("finding the first layer that differs", tried, len(layers).bit_length())
        tried, part = tried + 1, graph.start(position + 1)
        if part is None:
            return False
        _, expected = run_reference(part, graph.with_values(inputs, definition.values), report.reference)
        actual = definition.compile(part.source).run(inputs)
        return any(distance(*pair) > report.tolerance for pair in zip(actual, expected, strict=True))

    try:
        position = bisect.bisect_left(range(len(layers)), True, key=differs)
    except TenloomError as error:  # Some beginning is no model by itself: it ends in a sequence, say.
        return None, f"The search for the first layer that differs stopped: {error}"
    if position == len(layers):
        return None, "No layer differs when the source is compiled afresh."
    return layers[position], f"The first layer that differs is {layers[position]}."


def _on_board(model: Model, board: "Board") -> Model:
    """Return a model that runs on a board, as do the parts of it that are compiled to find a wrong layer."""
    from tenloom.micro.boards.board import sources_in
    from tenloom.micro.boards.model import BoardModel

    sources, own = sources_in(model), model._definition
    definition = own and own._replace(compile=lambda part: _on_board(own.compile(part), board))
    return BoardModel(sources, functools.partial(board.run, sources), definition)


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
    """Run a model and a reference on the same inputs, random by default. Raise `MismatchError` if they differ.

    `against` is "onnxruntime", "litert" or "reference", and by default the first of them that can run the model.
    """
    if board is not None:
        model = _on_board(model, board)
    definition: Definition | None = model._definition
    if definition is None:
        raise _refuse("this model does not know its source", "Check what `tenloom.compile` returns.")
    graph = graph_of(definition)
    if against is not None and against not in graph.runners:
        raise _refuse(f"this model has no reference {against!r}", f"It has: {', '.join(graph.runners)}.")
    if inputs is not None and sizes:
        raise _refuse("got both inputs and sizes=", "The inputs decide the sizes, so give one or the other.")
    if tolerance is None:
        used = {spec.dtype for spec in (*model.inputs, *model.outputs)}
        tolerance = max(_TOLERANCES.get(dtype, _USUAL_TOLERANCE) for dtype in {*used, "float32"})
        tolerance = max(tolerance, getattr(graph, "tolerance", 0))
    elif not 0 <= tolerance < math.inf:
        raise _refuse(f"the tolerance is {tolerance}", "Give zero or a finite, positive number.")
    given = random_inputs(model.inputs, sizes or {}, seed) if inputs is None else inputs
    arrays = dict(zip((spec.name for spec in model.inputs), model._arrays(given), strict=True))

    actual = model.run(arrays)
    progress.report("running the reference", 0, 1)
    name, expected = run_reference(graph, graph.with_values(arrays, definition.values), against)
    progress.report("running the reference", 1, 1)
    if len(actual) != len(expected):
        raise _refuse(f"the model has {len(actual)} outputs, and its source has {len(expected)}")
    stepwise = None
    if isinstance(graph, OnnxGraph) and max(map(distance, actual, expected), default=0) > tolerance:
        stepwise = check_stepwise(definition, graph, arrays, name)
    if stepwise is not None and stepwise.layer is None:
        expected = stepwise.outputs
    errors = tuple(map(distance, actual, expected))
    report = ModelReport(name, {key: array.shape for key, array in arrays.items()}, errors, tolerance)
    for spec, ours, theirs, error in zip(model.outputs, actual, expected, errors, strict=True):
        if error > tolerance:
            if stepwise is None:
                layer, where = _first_wrong_layer(definition, graph, arrays, report)
            else:
                layer, where = stepwise.layer, stepwise.verdict
            what = f"check: the output {spec.name!r} differs from {name} by more than {tolerance:g}"
            message = explain(what, user_line(), _how_it_differs(ours, theirs, error), where)
            raise ModelMismatchError(message, report, layer)
    if not any((each == each).any() for each in expected):
        raise NoReferenceError("on these inputs every result is NaN or empty, so nothing was compared. Pass others.")
    return report
