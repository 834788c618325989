"""A model's page: its fused graph, how fast each kernel runs, and each kernel's history."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from tenloom.base import progress
from tenloom.base.errors import ArgumentError, TenloomError
from tenloom.base.text import counted, duration_text
from tenloom.driver.c import C_PASSES, sources_of
from tenloom.model.blueprint import Blueprint, Producer
from tenloom.model.kernels import Kernel
from tenloom.passes.pipeline import PASSES, lower_function
from tenloom.runtime.model import Array, LayerProfile, Model
from tenloom.runtime.peak import peak_gflops
from tenloom.runtime.samples import TIMED_SIZES, random_inputs
from tenloom.target.machine import thread_count
from tenloom.target.target import Target
from tenloom.view import te_steps
from tenloom.view.content import Code, Content, Edge, Graph, History, Node, Overview, Row, Usage
from tenloom.view.steps import native_code, steps_of
from tenloom.view.timing import Stopwatch


def _inputs(model: Model, sizes: Mapping[str, int]) -> tuple[dict[str, Array], dict[str, int]]:
    """Return the inputs to time with, and the value that each symbolic size has in them."""
    inputs = random_inputs(model.inputs, sizes, defaults=TIMED_SIZES)
    pairs = [pair for spec in model.inputs for pair in zip(spec.shape, inputs[spec.name].shape, strict=True)]
    return inputs, {size: value for size, value in pairs if isinstance(size, str)}


def _usage(model: Model, layers: Sequence[int], profile: Sequence[LayerProfile], peak: float) -> Usage:
    own = [model._layers[at] for at in layers]
    seconds = sum(profile[at].seconds for at in layers) if profile else None
    operations = sum(profile[at].operations for at in layers) if profile else 0
    gflops = operations / seconds / 1e9 if operations and seconds else None
    name = " + ".join(each.removeprefix("nn.") for each in own[0].operators)
    names, share = tuple(layer.name for layer in own), gflops and gflops / peak
    return Usage(name, names, own[0].result, seconds, gflops, share, own[0].arithmetic)


def _graph(model: Model, numbers: Sequence[int], usages: Sequence[Usage], profile: Sequence[LayerProfile]) -> Graph:
    blueprint: Blueprint = model._blueprint
    nodes = []
    for at, (layer, number) in enumerate(zip(model._layers, numbers, strict=True)):
        rows = (
            Row(usages[number].name, "", "heading"),
            Row(layer.result, duration_text(profile[at].seconds) if profile else ""),
        )
        nodes.append(Node(rows, "temporary", layer.name, number))
    places: dict[Producer, int] = {at: at for at in range(len(nodes))}
    places |= {spec.name: at for at, spec in enumerate((*model.inputs, *model.states), len(nodes))}
    for role, specs in (("input", model.inputs), ("state", model.states), ("output", model.outputs)):
        for spec in specs:
            shape = ", ".join(map(str, spec.shape))
            nodes.append(Node((Row(spec.name, role, "heading"), Row(f"{spec.dtype}[{shape}]")), role))
    edges = [Edge(places[source], at) for at, sources in enumerate(blueprint.reads) for source in sources]
    results = enumerate(blueprint.results, len(nodes) - len(model.outputs))
    edges += [Edge(places[source], at) for at, sources in results for source in sources]
    return Graph("", tuple(nodes), tuple(dict.fromkeys(edges)))


def _code_of(model: Model, kernel: Kernel, layer: int) -> Sequence[Code]:
    if not kernel._machine.is_plain_c:
        return native_code(model._program.kernels[model._layers[layer].kernel])
    with kernel._context:
        return [Code("C", "c", sources_of(kernel.function()[0], kernel._machine).text)]


def _history(kernel: Kernel, usage: Usage, code: Sequence[Code], stopwatch: Stopwatch | None) -> History:
    states = te_steps.states_of(kernel.schedule, kernel.definition.args, kernel.definition)
    with kernel._context:
        steps = steps_of(states, stopwatch)
        passes = C_PASSES if kernel._machine.is_plain_c else PASSES
        lowered = Code("Lowered", "python", lower_function(kernel.function()[0], kernel._machine, passes).script())
    tuned = f", as tuned in {os.path.basename(kernel.tuned.origin)}" if kernel.tuned else ""
    return History(usage.name, f"{usage.layers[0]}: {usage.result}{tuned}", steps, (lowered, *code))


def check_target(model: Model, target: Target) -> None:
    """Refuse unless a model has its schedules, and they are for this target."""
    blueprint: Blueprint | None = model._blueprint
    if blueprint is None:
        raise ArgumentError.here("a saved model has no steps to build", "View its source.")
    if any(kernel._machine != target.machine for kernel in blueprint.kernels):
        what = f"this model was not compiled for {target}"
        raise ArgumentError.here(what, "Pass the target that it was compiled for.")


def content_of(model: Model, title: str, sizes: Mapping[str, int], measured_for: Target | None) -> Content:
    """Describe a model. One that was loaded from a file has only its table, since a file holds no schedules."""
    blueprint: Blueprint | None = model._blueprint
    keys: Sequence[Any] = blueprint.kernels if blueprint else [layer.kernel for layer in model._layers]
    calls: dict[Any, list[int]] = {}
    for at, key in enumerate(keys):
        calls.setdefault(key, []).append(at)

    inputs, sizes = _inputs(model, sizes)
    facts, notes = [counted(len(model._layers), "layer"), counted(len(calls), "kernel")], []
    facts += [f"{model.precision} precision"] * (model.precision != "highest")
    facts += [f"{model.weights} weights"] * bool(model.weights)
    try:
        profile, threads = model.profile(inputs), thread_count()
    except TenloomError as error:
        profile, peak = [], 0.0
        notes.append(f"Nothing is timed: {error}")
    else:
        peak, total = peak_gflops(threads), duration_text(sum(each.seconds for each in profile))
        facts += [f"{name} = {value}" for name, value in sizes.items()]
        facts += [f"{total} on {counted(threads, 'thread')}", f"float32 peak {peak:.0f} GFLOP/s"]
    usages = tuple(_usage(model, layers, profile, peak) for layers in calls.values())
    if blueprint is None:
        notes.append("A saved model holds no graph and no schedules. View its source to see them.")
        return Content(title, tuple(facts), tuple(notes), overview=Overview(None, usages))

    histories, stopwatch = list[History](), None if measured_for is None else Stopwatch(measured_for, sizes)
    for (kernel, layers), usage in zip(calls.items(), usages, strict=True):
        progress.report("replaying schedules", len(histories), len(usages))
        histories.append(_history(kernel, usage, _code_of(model, kernel, layers[0]), stopwatch))
    progress.report("replaying schedules", len(histories), len(usages))
    numbers = {key: number for number, key in enumerate(calls)}
    graph = _graph(model, [numbers[key] for key in keys], usages, profile)
    return Content(title, tuple(facts), tuple(notes), tuple(histories), Overview(graph, usages))
