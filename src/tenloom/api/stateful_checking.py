"""Shows a model that keeps state to `check` as its source has it, with that state among the inputs and outputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tenloom.api.references import NoReferenceError
from tenloom.base import dtypes
from tenloom.base.precision import Precision
from tenloom.runtime.error_report import ErrorReport
from tenloom.runtime.model import Array, Inputs, Model
from tenloom.runtime.program import TensorSpec


class OneStep(Model):
    """Each run is the first of a new session. State that the source keeps to itself starts as it does there.

    So that such state matters, it is the last of `runs` on the same inputs.
    """

    def __init__(self, model: Model, runs: int = 1) -> None:
        self._runs = runs
        self._model, self._definition, self._is_for_gpu = model, model._definition, model._is_for_gpu
        positions = model._state_outputs
        self._shown = sorted(
            (spec for spec in model.states if spec.name in positions), key=lambda x: positions[x.name][1]
        )
        self._outputs = list(model.outputs)
        for spec in self._shown:
            name, position = positions[spec.name]
            self._outputs.insert(position, spec._replace(name=name))

    @property
    def inputs(self) -> tuple[TensorSpec, ...]:
        return *self._model.inputs, *self._shown

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        return tuple(self._outputs)

    @property
    def _precision(self) -> Precision:
        return self._model._precision

    @property
    def error_report(self) -> ErrorReport | None:
        return self._model.error_report

    def completed(self, inputs: Inputs) -> Inputs:
        """Add the state that some inputs leave out, as it is at the first run."""
        missing = [spec for spec in self._shown if spec.name not in inputs]
        if not missing:
            return inputs
        session = self._model.session()
        session.run({spec.name: inputs[spec.name] for spec in self._model.inputs if spec.name in inputs})
        after, grows = session.state, {spec.tensor.name: spec.axis for spec in self._model._states}
        shapes = {
            x.name: [0 if axis == grows.get(x.name) else n for axis, n in enumerate(after[x.name].shape)]
            for x in missing
        }
        return {**inputs, **{spec.name: np.zeros(shapes[spec.name], dtypes.to_numpy(spec.dtype)) for spec in missing}}

    def run(self, inputs: Inputs, out: Sequence[Any] | None = None) -> list[Array]:
        state = {spec.name: inputs[spec.name] for spec in self._shown}
        session, own = self._model.session(state), {name: x for name, x in inputs.items() if name not in state}
        for _ in range(self._runs - 1):
            session.run(own)
            if state:
                session.reset(session.state | state)
        outputs, after = session.run(own), session.state
        if random := {name: x for name, x in after.items() if name.startswith("random.")}:
            session.reset(state | random)
            if not all(
                np.array_equal(a, b, equal_nan=a.dtype.kind == "f")
                for a, b in zip(outputs, session.run(own), strict=True)
            ):
                raise NoReferenceError("on these inputs the outputs are random, so no other runtime gives the same")
        for spec in self._shown:
            outputs.insert(self._model._state_outputs[spec.name][1], after[spec.name])
        return outputs
