"""A model's page: for each of its builds, the graph, how fast each kernel runs, and each kernel's history."""

import copy
import os
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tenloom.base import progress
from tenloom.base.errors import ArgumentError, TargetError, TenloomError, citing
from tenloom.base.text import counted, duration_text, shortened
from tenloom.driver.c import C_PASSES, sources_of
from tenloom.model.blueprint import Blueprint, Branch, Loop
from tenloom.model.kernels import Kernel
from tenloom.passes.pipeline import PASSES, lower_function
from tenloom.runtime.model import Inputs, LayerProfile, Model, Variant
from tenloom.runtime.program import TensorSpec
from tenloom.runtime.samples import TIMED_SIZES, random_inputs
from tenloom.target.machine import host, thread_count
from tenloom.target.target import Target
from tenloom.view import host_program, te_steps
from tenloom.view.content import Code, Content, History, Overview, Roofline, Snapshot, Usage
from tenloom.view.roofline import measured, roofline_of
from tenloom.view.steps import native_code, steps_of
from tenloom.view.timing import Stopwatch, check_sizes

_LONGEST_VALUE = 60


class Build(NamedTuple):
    """One build of a model, and what it is for if there are several."""

    model: Model
    purpose: str
    threads: int


def _purpose(variant: Variant) -> str:
    parts = [f"{name} = {shortened(str(value.tolist()), _LONGEST_VALUE)}" for name, value in variant.values.items()]
    parts += [str(spec) for spec in variant.model.inputs]
    return ", ".join(parts + ["no assumptions"] * (not variant.assumes))


def builds_of(model: Model) -> list[Build]:
    """Return a model's own build, if it has one, and the variants that its runs have compiled."""
    variants, threads = (
        model._variants.built() if model._variants else [],
        min(model._threads or thread_count(), thread_count()),
    )
    builds = [Build(each.model, f"Variant {at}: {_purpose(each)}", threads) for at, each in enumerate(variants, 1)]
    if model._variants is None or "_program" in vars(model):
        purpose = f"Main build: {', '.join(map(str, model.inputs))}" * bool(variants)
        builds.insert(0, Build(model._with_schedules(), purpose, threads))
    if not builds:
        what = "this model is compiled when it runs, so it has no build to show yet"
        raise ArgumentError.here(what, "Run it first, or compile it with values= or shapes=.")
    return builds


def check_target(model: Model, target: Target) -> None:
    """Refuse unless a model has its schedules, and they are for this target."""
    blueprint: Blueprint | None = model._blueprint
    if blueprint is None:
        raise ArgumentError.here("a saved model has no steps to build", "View its source.")
    if any(kernel._machine != target.machine for kernel in blueprint.kernels):
        what = f"this model was not compiled for {target}"
        raise ArgumentError.here(what, "Pass the target that it was compiled for.")


def _symbols(model: Model) -> set[str]:
    return {size for spec in model.inputs for size in spec.shape if isinstance(size, str)}


class _Timing(NamedTuple):
    """A profile of one build. If it cannot run here, there are no layers, and a note says why."""

    sizes: Mapping[str, int]
    layers: Sequence[LayerProfile] = ()
    roofline: Roofline | None = None
    facts: Sequence[str] = ()
    notes: Sequence[str] = ()


def _fits(spec: TensorSpec, array: Any) -> bool:
    shape = np.shape(array)
    return len(shape) == len(spec.shape) and all(
        isinstance(a, str) or a == b for a, b in zip(spec.shape, shape, strict=True)
    )


def _sizes_in(specs: Sequence[TensorSpec], inputs: Inputs) -> dict[str, int]:
    known = [spec for spec in specs if spec.name in inputs and _fits(spec, inputs[spec.name])]
    pairs = [pair for spec in known for pair in zip(spec.shape, np.shape(inputs[spec.name]), strict=True)]
    return {size: value for size, value in pairs if isinstance(size, str)}


def _inputs(build: Build, sizes: Mapping[str, int], given: Inputs) -> Inputs:
    """Return the given inputs, and random ones for the rest. One of several builds takes only those that fit it."""
    specs = build.model.inputs
    own = {x.name: given[x.name] for x in specs if x.name in given and (not build.purpose or _fits(x, given[x.name]))}
    known = {name: sizes[name] for name in sizes.keys() & _symbols(build.model)} | _sizes_in(specs, own)
    return random_inputs(specs, known, defaults=TIMED_SIZES) | own


def _timing(build: Build, inputs: Inputs) -> _Timing:
    # With its variants, a model might profile another build than the one that is shown.
    model, sizes = copy.copy(build.model), _sizes_in(build.model.inputs, inputs)
    model._variants, model._own_session, model._threads = None, None, build.threads
    try:
        with citing(None):
            layers = model.profile(inputs)
    except TenloomError as error:
        remedy = "\n  To time it on other inputs, pass inputs= or --input." * (not isinstance(error, TargetError))
        return _Timing(sizes, notes=[f"Nothing is timed: {error}{remedy}"])
    total, facts = duration_text(sum(each.seconds for each in layers)), [f"{x} = {sizes[x]}" for x in sizes]
    if model._is_for_gpu:
        return _Timing(sizes, layers, None, [*facts, f"{total} on the GPU"])
    blueprint: Blueprint | None = model._blueprint
    machine = blueprint.kernels[0]._machine if blueprint and blueprint.kernels else host()
    roofline = roofline_of(layers, machine, build.threads) if any(each.bytes for each in layers) else None
    return _Timing(sizes, layers, roofline, [*facts, f"{total} on {counted(build.threads, 'thread')}"])


def _usage(model: Model, formats: frozenset[str], layers: Sequence[int], timing: _Timing) -> Usage:
    first, *_ = own = [model._layers[at] for at in layers]
    name = " + ".join(each.removeprefix("nn.") for each in first.operators)
    usage = Usage(name, tuple(layer.name for layer in own), first.result, first.arithmetic, ", ".join(sorted(formats)))
    return measured(usage, [timing.layers[at] for at in layers], timing.roofline) if timing.layers else usage


def _facts(model: Model, kernels: int) -> list[str]:
    facts = [counted(len(model._layers), "layer"), counted(kernels, "kernel")]
    steps = list(host_program.all_steps(model._blueprint.steps)) if model._blueprint else []
    branches, loops = (sum(isinstance(each, kind) for each in steps) for kind in (Branch, Loop))
    facts += [f"{branches} branch{'es' * (branches > 1)}"] * bool(branches) + [counted(loops, "loop")] * bool(loops)
    facts += [f"{model.precision} precision"] * (model.precision != "highest")
    facts += [f"{model.weights} weights"] * bool(model.weights)
    return facts + ([f"the {model.cpus[0]} build, of {len(model.cpus)}"] if len(model.cpus) > 1 else [])


def _code_of(model: Model, kernel: Kernel, layer: int) -> Sequence[Code]:
    passes = C_PASSES if kernel._machine.is_plain_c else PASSES
    with kernel._context:
        function = kernel.function()[0]
        lowered = Code("Lowered", "python", lower_function(function, kernel._machine, passes).script())
        if kernel._machine.is_plain_c:
            return lowered, Code("C", "c", sources_of(function, kernel._machine).text)
    return lowered, *native_code(model._program.kernels[model._layers[layer].kernel])


class _Gatherer:
    """Describes the builds of one model. Those that share a kernel share the work of replaying it."""

    def __init__(self, title: str, measured_for: Target | None) -> None:
        self._title, self._measured_for = title, measured_for
        self._replayed: dict[Hashable, tuple[tuple[Snapshot, ...], tuple[Code, ...]]] = {}

    def _history(self, model: Model, layer: int, usage: Usage, sizes: Mapping[str, int]) -> History:
        kernel: Kernel = model._blueprint.kernels[layer]
        key = kernel.key or kernel, kernel.name, self._measured_for and tuple(sizes.items())
        if key not in self._replayed:
            stopwatch = None if self._measured_for is None else Stopwatch(self._measured_for, sizes)
            states = te_steps.states_of(kernel.schedule, kernel.definition.args, kernel.definition)
            with kernel._context:
                self._replayed[key] = steps_of(states, stopwatch), tuple(_code_of(model, kernel, layer))
        tuned = f", as tuned in {os.path.basename(kernel.tuned.origin)}" if kernel.tuned else ""
        return History(usage.name, f"{usage.layers[0]}: {usage.result}{tuned}", *self._replayed[key])

    def content(self, build: Build, inputs: Inputs) -> Content:
        model, timing = build.model, _timing(build, inputs)
        blueprint: Blueprint | None = model._blueprint
        keys: Sequence[Any] = blueprint.kernels if blueprint else [layer.kernel for layer in model._layers]
        layers_of: dict[Any, list[int]] = {}
        for at, key in enumerate(keys):
            layers_of.setdefault(key, []).append(at)
        usages = tuple(
            _usage(model, blueprint.weight_formats[layers[0]] if blueprint else frozenset(), layers, timing)
            for layers in layers_of.values()
        )
        facts, overview = (*_facts(model, len(usages)), *timing.facts), Overview(usages, timing.roofline)
        if blueprint is None:
            note = "A saved model holds no graph and no schedules. View its source to see them."
            return Content(self._title, facts, (*timing.notes, note), overview=overview)

        histories = list[History]()
        for layers, usage in zip(layers_of.values(), usages, strict=True):
            progress.report("replaying schedules", len(histories), len(usages))
            histories.append(self._history(model, layers[0], usage, timing.sizes))
        progress.report("replaying schedules", len(histories), len(usages))
        numbers = {key: number for number, key in enumerate(layers_of)}
        times = [duration_text(each.seconds) if each.seconds else "not run" for each in timing.layers]
        calls = [
            host_program.Call(numbers[key], usages[numbers[key]].name, times[at] if times else "")
            for at, key in enumerate(keys)
        ]
        graph, program = host_program.graph_of(model, calls), host_program.listing_of(model, calls)
        overview = overview._replace(graph=graph, program=program)
        return Content(self._title, facts, tuple(timing.notes), tuple(histories), overview, build=build.purpose)


def content_of(
    builds: Sequence[Build], title: str, sizes: Mapping[str, int], inputs: Inputs, measured_for: Target | None
) -> Content:
    """Describe a model. One that was loaded from a file has no graph or histories, since a file holds no schedules."""
    check_sizes(sizes, {name for each in builds for name in _symbols(each.model)})
    names = dict.fromkeys(spec.name for each in builds for spec in each.model.inputs)
    for name in (name for name in inputs if name not in names):
        raise ArgumentError.here(f"there is no input {name!r}", f"The inputs are: {', '.join(names) or 'none'}.")
    gatherer = _Gatherer(title, measured_for)
    first, *others = (gatherer.content(each, _inputs(each, sizes, inputs)) for each in builds)
    return first._replace(variants=tuple(others))
