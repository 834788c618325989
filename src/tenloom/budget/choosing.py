"""Finds the fastest build of a graph that holds an error budget.

1. A float32 build gives the reference, and the statistics that int8 layers are fitted to.
2. One build with a switch for each int8 layer gives the error that each causes alone.
3. Builds that are all float32, all int16 and all int8 give each layer's times.
4. Those order the plans, and whole builds of a few find the first that holds on the validation samples.
5. It must hold on the held-out samples too, or else a wider one is taken.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tenloom.base import progress
from tenloom.base.errors import ArgumentError
from tenloom.base.precision import Precision
from tenloom.budget import timing
from tenloom.budget.calibration import Statistics
from tenloom.budget.distance import distances, is_float, with_margin
from tenloom.budget.dynamic import DynamicInt8
from tenloom.budget.graphs import Int8, floats_behind_integers, with_outputs, with_switches
from tenloom.budget.layers import Layer, layers_of, with_distinct_names
from tenloom.budget.plans import FLOAT32, INT8, LEAST_GAIN, Option, Plan, plans_for
from tenloom.budget.samples import Budget, Samples
from tenloom.budget.static import StaticInt8, float_operators, tensors_to_calibrate
from tenloom.model.compiler import Compilation
from tenloom.relay.expr import Expr, Function
from tenloom.relay.functions import check_buildable
from tenloom.relay.passes.pipeline import simplified_graph
from tenloom.runtime.error_report import ErrorReport, LayerChoice
from tenloom.runtime.model import Array, Inputs, Model
from tenloom.runtime.module import obstacle
from tenloom.target.machine import Machine
from tenloom.target.target import Target

_HIGH = "high"
# Each layer's error is taken from at most so many samples, and from fewer if that is more operations than this.
_MOST_PROBES, _PROBING_OPERATIONS = 4, 1e12
_MOST_TRIALS = 5
# Where nothing is timed: about how many times as fast as float32 each arithmetic is.
_USUAL_GAINS = {_HIGH: 1.7, INT8: 3.2}


class Chosen(NamedTuple):
    """A graph that carries its report, and a sample that it was verified on."""

    function: Function
    held_out: Inputs


def _int8_dtype(machine: Machine) -> str | None:
    """Return the dtype in which a machine takes quantized data, if it gains by that."""
    if machine.dot_product_rate("dot_u8s8") > 1:
        return "uint8"
    return "int8" if machine.is_plain_c or machine.gpu or machine.dot_product_rate("dot_s8s8") > 1 else None


class _Chooser:
    """Code that cannot run here is measured by a build of the same graph for this machine."""

    def __init__(self, function: Function, budget: Budget, target: Target, build: Callable[..., Model]) -> None:
        check_buildable(function)
        self._machine, self._max_error = target.machine, budget.max_error
        self._is_timed = target.is_gpu or not (self._machine.is_plain_c or obstacle(self._machine))
        self._build = functools.partial(build, target=target if self._is_timed else Target("llvm"))
        self._plain = with_distinct_names(simplified_graph(function))
        self._float32 = self._build(self._plain)
        self.samples = Samples(self._float32, budget.samples)
        self._judged = with_outputs(self._plain, floats_behind_integers(self._plain))
        self._expected = self._reference()
        self._floats = np.array([is_float(each) for each in self._expected[self.samples.held_out[0]]], bool)
        self._operations = timing.layer_operations(self._plain)
        self._layers, self._int8 = self._calibrated()
        self._latest: tuple[Plan, Function, Model] | None = None

    def _reference(self) -> dict[int, list[Array]]:
        model = self._float32 if self._judged is self._plain else self._build(self._judged)
        expected, everything = {}, range(len(self.samples.inputs))
        for position, outputs in enumerate(self.samples.run(model, everything)):
            for spec, output in zip(self._float32.outputs, outputs, strict=False):
                if is_float(output) and np.isnan(output).any():
                    what = f"samples[{position}]: in float32, the output {spec.name!r} has a NaN"
                    raise ArgumentError.here(what, "No error can be measured against that. Give other samples.")
            if position in self.samples.validation or position in self.samples.held_out:
                expected[position] = outputs
        if not any(each.size for at in self.samples.held_out for each in expected[at]):
            raise ArgumentError.here("on the samples that are held out, every output is empty", "Give other samples.")
        return expected

    def _calibrated(self) -> tuple[list[Layer], Int8]:
        dtype, is_micro = _int8_dtype(self._machine), self._machine.is_plain_c
        # Between float32 tensors, a depthwise convolution costs more to quantize than to compute.
        layers = [each for each in layers_of(self._judged) if dtype and (is_micro or each.weights.shape[-1] > 1)]
        wanted: list[tuple[Expr, int]] = [(each.source, each.axis) for each in layers]
        wanted += [(each, -1) for each in tensors_to_calibrate(self._judged, layers)] if is_micro else []
        seen = {key: Statistics(key[1], len(self.samples.calibration)) for key in wanted}
        values = list(dict.fromkeys(value for value, _ in seen))
        runs = self.samples.run(self._build(with_outputs(self._plain, values)), self.samples.calibration)
        for done, outputs in enumerate(runs if values else ()):
            progress.report("calibrating", done, len(self.samples.calibration))
            arrays = dict(zip(values, outputs[-len(values) :], strict=True))
            for (value, _), statistics in seen.items():
                statistics.add(arrays[value])
        layers = [each for each in layers if seen[each.source, each.axis].is_usable]
        if is_micro:
            return layers, StaticInt8(self._judged, layers, seen)
        return layers, DynamicInt8(layers, lambda each: seen[each.source, each.axis], dtype or INT8)

    def _graph(self, function: Function, in_int8: Sequence[str], in_high: Sequence[str]) -> Function:
        graph = self._int8.applied(function, [each for each in self._layers if each.name in in_int8])
        # The int8 layers are listed too, so that the graph passes do not guard float32's accuracy before them.
        levels = dict.fromkeys(in_int8, "highest") | dict.fromkeys(in_high, _HIGH)
        return graph.with_attr("precision", Precision(layers=levels)) if levels else graph

    def _planned(self, function: Function, plan: Plan) -> Function:
        others = [name for name, each in plan.options.items() if each.arithmetic not in (FLOAT32, INT8)]
        return self._graph(function, plan.named(INT8), others)

    def _errors(self, model: Model, which: Sequence[int]) -> Array:
        runs = list(self.samples.run(model, which))
        return distances(runs, [self._expected[at][: len(runs[0])] for at in which])

    def _int8_variances(self) -> dict[str, Array]:
        if not self._layers:
            return {}
        graph, names = with_switches(self._judged, self._layers, self._int8)
        probe, off = self._build(graph), dict.fromkeys(names, np.array(False))
        affordable = _PROBING_OPERATIONS / (sum(self._operations.values()) * len(names))
        which = self.samples.validation[: int(min(max(1, affordable), _MOST_PROBES))]
        base, found = list(self.samples.run(probe, which, **off)), {}
        for done, (each, name) in enumerate(zip(self._layers, names, strict=True)):
            progress.report("measuring each layer's error", done, len(names))
            runs = list(self.samples.run(probe, which, **(off | {name: np.array(True)})))
            found[each.name] = np.square(distances(runs, base)).mean(0) * self._floats
        return found

    def _times(self, high: Model | None) -> list[Mapping[str, float]]:
        """Return the layers' times in float32, in what "high" allows, and in int8."""
        if not self._is_timed:
            gains = 1, *_USUAL_GAINS.values()
            return [{name: count / gain for name, count in self._operations.items()} for gain in gains]
        int8 = self._build(self._graph(self._plain, [each.name for each in self._layers], []))
        return timing.layer_times([self._float32, high or self._float32, int8], self.samples.typical)

    def options(self) -> dict[str, list[Option]]:
        """Return each layer's options, from the widest."""
        names = [] if self._machine.is_plain_c else [*{*self._operations, *(x.name for x in self._float32._layers)}]
        graph, high, exact = self._graph(self._judged, [], sorted(names)), None, np.zeros(len(self._floats))
        built = self._build(graph) if self._is_timed or names else self._float32
        kernels = built._layers
        if not self._is_timed and names:
            compilation = Compilation(graph, self._machine)
            kernels = compilation.layers(compilation.kernel_of)
        usual = {(each.name, each.arithmetic) for each in self._float32._layers}
        narrow = {
            each.name: each.arithmetic
            for each in kernels
            if each.arithmetic not in (FLOAT32, INT8)
            and (each.name, each.arithmetic) not in usual
            and each.name in names
        }
        total = exact
        if narrow:
            high, total = built, np.square(self._errors(built, self.samples.validation)).mean(0) * self._floats
        variances, (wide_times, high_times, int8_times) = self._int8_variances(), self._times(high)
        # A layer's share of int16's error is taken to be its share of int8's.
        typical = np.mean(list(variances.values()), 0) if variances else exact
        shares = {name: variances.get(name, typical) + typical * 1e-3 + 1e-30 for name in narrow}
        options, kernel_names = {}, {each.name for each in kernels}
        for name in dict.fromkeys([*self._operations, *narrow]):
            if name in kernel_names or name in variances:
                options[name] = [Option(FLOAT32, wide_times.get(name, 0), exact)]
            if name in narrow:
                share = shares[name] / sum(shares.values())
                options[name].append(Option(narrow[name], high_times.get(name, 0), total * share))
            if name in variances:
                options[name].append(Option(INT8, int8_times.get(name, 0), variances[name]))
        return options

    def _built(self, function: Function, plan: Plan) -> Model:
        if self._latest is None or self._latest[0] is not plan or self._latest[1] is not function:
            self._latest = plan, function, self._build(self._planned(function, plan))
        return self._latest[2]

    def _bound(self, errors: Array) -> float:
        """Integers count over all the samples at once, since one may be a single label."""
        return float(np.where(self._floats, with_margin(errors), errors.mean(0)).max())

    def _next(self, plans: Sequence[Plan], tried: int, bound: float, among: range) -> int:
        """Return the first plan that should hold, if estimates are as far off as that of one which was tried."""
        allowed = plans[tried].error * self._max_error / bound if bound else np.inf
        return next((at for at in among if plans[at].error < allowed), among.stop)

    def first_that_holds(self, plans: Sequence[Plan]) -> int:
        """Search the plans on the validation samples."""
        low, high = 0, len(plans) - 1
        at = next(at for at, each in enumerate(plans) if self._bound(np.sqrt(each.variances)[None]) <= self._max_error)
        at = 0 if plans[0].error < self._max_error else at
        for done in range(_MOST_TRIALS):
            if at >= high:
                break
            progress.report("trying builds", done, _MOST_TRIALS)
            bound = self._bound(self._errors(self._built(self._judged, plans[at]), self.samples.validation))
            low, high = (low, at) if bound <= self._max_error else (at + 1, high)
            following = self._next(plans, at, bound, range(low, high))
            # Estimates that keep failing give way to halving.
            is_lost = bound > self._max_error and (done >= _MOST_TRIALS // 2 or following == len(plans) - 1)
            at = (low + high) // 2 if is_lost else following
        return high

    def verified(self, plans: Sequence[Plan], at: int) -> tuple[Plan, Array]:
        """Return the first plan from one on that holds on the held-out samples, and its errors there."""
        last, step = len(plans) - 1, 1
        while at < last:
            errors = self._errors(self._built(self._judged, plans[at]), self.samples.held_out)
            if self._judged is not self._plain:  # The model's own outputs are those of the very build that is kept.
                own = self._errors(self._built(self._plain, plans[at]), self.samples.held_out)
                errors[:, : own.shape[1]] = own
            if (bound := self._bound(errors)) <= self._max_error:
                return plans[at], errors
            at, step = self._next(plans, at, bound, range(min(at + step, last), last)), step * 2
        return plans[last], np.zeros((1, len(self._floats)))

    def chosen(self) -> Chosen:
        """Return the graph to build, with its report."""
        options = self.options()
        plans = plans_for(options)
        if not any(each.any() for at in self.samples.held_out for each in self._expected[at]):
            plans = plans[-1:]  # Outputs of zeros pass in any arithmetic, so they verify none but float32.
        plan, errors = self.verified(plans, self.first_that_holds(plans))
        seconds: Sequence[float | None] = None, None
        if self._is_timed:
            models = [self._float32] if plan is plans[-1] else [self._float32, self._built(self._plain, plan)]
            seconds = times = [sum(each.values()) for each in timing.layer_times(models, self.samples.typical)]
            if times[-1] * LEAST_GAIN > times[0]:
                plan, errors, seconds = plans[-1], errors * 0, times[:1]
        graph = self._planned(self._plain, plan)

        def choice(name: str, own: Option) -> LayerChoice:
            gain = (
                options[name][0].time / own.time if self._is_timed and own.arithmetic != FLOAT32 and own.time else None
            )
            return LayerChoice(name, own.arithmetic, float(np.sqrt(own.variances.max())), gain)

        worst = np.where(self._floats, errors.max(0), errors.mean(0))
        report = ErrorReport(
            self._max_error,
            {spec.name: float(error) for spec, error in zip(self._float32.outputs, worst, strict=False)},
            len(self.samples.inputs),
            tuple(self.samples.held_out),
            seconds[-1],
            seconds[0],
            tuple(choice(*pair) for pair in plan.options.items()),
            float_operators(graph) if self._machine.is_plain_c else (),
        )
        # The hardest sample, among those whose integers are within the budget by themselves.
        hardness = np.where(errors.max(1) <= self._max_error, errors.max(1), -1)
        hardest = self.samples.inputs[self.samples.held_out[int(hardness.argmax())]]
        held_out = {name: array.copy() for name, array in hardest.items()}  # The caller may reuse its arrays.
        return Chosen(graph.with_attr("notes", {**graph.attrs.get("notes", {}), **report.as_notes()}), held_out)


def within_budget(function: Function, budget: Budget, target: Target, build: Callable[..., Model]) -> Chosen:
    """Choose each layer's arithmetic. `build(function, target=...)` compiles a graph."""
    return _Chooser(function, budget, target, build).chosen()
