"""From a TFLite model to a graph function."""

from collections.abc import Mapping, Sequence
from typing import Any

from tenloom import relay
from tenloom.frontend.arguments import by_name, given_shape, require_inputs
from tenloom.frontend.data_sizes import SizeReader
from tenloom.frontend.options import DEFAULT_OPTIONS, ImportOptions
from tenloom.frontend.sizes import Sizes
from tenloom.frontend.tflite import files
from tenloom.frontend.tflite.files import Graph
from tenloom.frontend.tflite.graph import Import
from tenloom.frontend.tflite.operators import CONVERTERS
from tenloom.frontend.tflite.variables import Variables


def distinct_names(graph: Graph, numbers: tuple[int, ...], role: str) -> list[str]:
    """Return names for the inputs or the outputs: their own, or their positions where those are absent or repeated."""
    names = [graph.tensors[number].name for number in numbers]
    return names if all(names) and len(set(names)) == len(names) else [f"{role}_{n}" for n in range(len(names))]


def _inputs(model: Import, shapes: Mapping[str, Any]) -> dict[int, relay.Var]:
    graph = model.main
    names, symbols, variables = distinct_names(graph, graph.inputs, "input"), dict[str, Any](), []
    require_inputs(shapes, names)
    for name, number in zip(names, graph.inputs, strict=True):
        declared = graph.tensors[number]
        shape = given_shape(name, shapes.get(name, declared.shape), declared.shape, symbols)
        if declared.unsupported or declared.dtype == "resource":
            model.note_unsupported(f"{declared.unsupported or 'a resource'} as an input", name)
        else:
            variables.append((number, relay.var(name, shape=shape, dtype=declared.dtype)))
    model.reader.sizes.inputs.update(symbols.values())
    return dict(variables)


def _encodings(graph: Graph, names: Sequence[str]) -> tuple[tuple[str, float, int], ...]:
    """Return what the integers of each input and output stand for, which exported C tells its caller."""
    ends = zip([*distinct_names(graph, graph.inputs, "input"), *names], [*graph.inputs, *graph.outputs], strict=True)
    tensors = [(name, graph.tensors[number]) for name, number in ends]
    return tuple(
        (name, each.scale.item(), each.zero_point.item())
        for name, each in tensors
        if each.scale is not None and each.scale.size == each.zero_point.size == 1 and "int" in each.dtype
    )


def from_graph(graph: Graph, shapes: Mapping[str, Any] | None, options: ImportOptions) -> relay.Function:
    """Import a file that has been read."""
    # No other build is made for sizes that break an assumption, so none is made.
    sizes = Sizes(options._replace(assumptions=False))
    names = distinct_names(graph, graph.outputs, "output")
    variables = Variables(sizes, [*distinct_names(graph, graph.inputs, "input"), *names])
    model = Import(graph, SizeReader(sizes), variables, CONVERTERS)
    inputs = _inputs(model, by_name("shapes", shapes))
    outputs = model.outputs(inputs)
    states = model.variables.states([*outputs, *sizes.definitions])
    attrs: dict[str, Any] = {"encodings": _encodings(graph, names)}
    pairs = {param.name_hint: f"{param.name_hint}.next" for param in states.kept}
    attrs |= {"output_names": (*names, *pairs.values())} | (
        {"state": pairs, "hidden_state": tuple(pairs)} if pairs else {}
    )
    results = [*outputs, *states.kept.values()]
    function = relay.Function(
        [*inputs.values(), *states.kept, *states.replaced],
        relay.Tuple(results) if len(results) > 1 else results[0],
        attrs=attrs,
        requirements=sizes.requirements,
        definitions=sizes.definitions,
    )
    bound: relay.Function = relay.bind(function, states.replaced) if states.replaced else function
    return bound


def from_tflite(
    model: Any, shapes: Mapping[str, Any] | None = None, options: ImportOptions = DEFAULT_OPTIONS
) -> relay.Function:
    """Import a model, given as a path, as bytes or as a `tflite.Model`. Its weights become constants.

    `shapes` replaces the declared shapes of inputs, and a string in one names a symbolic size.
    A quantized input or output is the integers that the file declares. Variables become state.
    """
    return from_graph(files.read(model), shapes, options)
