"""`check` for models: chooses the reference, the tolerance and the inputs."""

import contextlib
import functools
import math
import numbers
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tenloom.api.hard_inputs import hard_inputs
from tenloom.api.kernel_checking import check_refusal
from tenloom.api.model_comparison import Checker, ModelMismatchError, ModelReport, stateless
from tenloom.api.references import (
    Definition,
    Graph,
    Inputs,
    NoReferenceError,
    TorchGraph,
    graph_of,
)
from tenloom.api.references.dequantized import DequantizedGraph
from tenloom.api.stateful_checking import OneStep
from tenloom.api.tolerances import Allowance, allowance_for
from tenloom.base import progress
from tenloom.base.precision import FULL_PRECISION, Precision
from tenloom.relay.passes.narrow_weights import BITS
from tenloom.runtime.model import Model
from tenloom.runtime.samples import random_inputs

if TYPE_CHECKING:
    from tenloom.micro.boards import Board

__all__ = ["ModelMismatchError", "ModelReport", "check_model"]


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
    if not isinstance(tolerance, numbers.Real) or not 0 <= float(tolerance) < math.inf:
        raise check_refusal(f"the tolerance is {tolerance!r:.80}", "Give zero or a finite, positive number.")
    return usual._replace(tolerance=tolerance, counts_integers=budget is not None)


def _check_rounded_weights(model: Model, definition: Definition, graph: Graph, against: str, inputs: Inputs) -> None:
    """Rounding the weights moves the outputs so far that a wrong layer can hide. So compare on each side of it.

    The model must match a build with its rounded weights in float32, and a build with no rounding the reference.
    """

    def in_float32(weights: str | None, part: Graph) -> Model:
        return stateless(definition.compile_in_float32(part.source, weights), part)

    # A saved model may come from a CPU on which a few blocks got another scale, so "highest" is too strict.
    level = "high" if model.precision == "highest" else model.precision
    allowance = allowance_for((spec.dtype for spec in (*model.inputs, *model.outputs)), Precision(level))
    allowance = allowance._replace(tolerance=max(allowance.tolerance, graph.tolerance))
    rounded = DequantizedGraph(graph, functools.partial(in_float32, model.weights))
    Checker(model, definition, rounded, None, allowance).ordinary(inputs)
    unrounded = definition._replace(compile=lambda source: definition.compile_in_float32(source, None))
    Checker(in_float32(None, graph), unrounded, graph, against, allowance).ordinary(inputs)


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
        raise check_refusal("this model does not know its source", "Check what `tenloom.compile` returns.")
    graph = graph_of(definition)
    if inputs is None and model.error_report is not None:
        if sizes or definition.held_out is None:
            raise check_refusal(
                "an error budget holds for inputs like its samples, and not for random ones", "Give inputs."
            )
        inputs = definition.held_out
    if isinstance(model := stateless(model, graph), OneStep):
        inputs = inputs and model.completed(inputs)
    if against is not None and against not in graph.runners:
        raise check_refusal(f"this model has no reference {against!r}", f"It has: {', '.join(graph.runners)}.")
    if isinstance(graph, TorchGraph):  # Its other reference shares the trace, so that is never a fallback.
        against = against or "pytorch"
    if inputs is not None and sizes:
        raise check_refusal("got both inputs and sizes=", "The inputs decide the sizes, so give one or the other.")
    checker = Checker(model, definition, graph, against, _allowance(model, graph, tolerance))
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
