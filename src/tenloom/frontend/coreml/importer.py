"""From a CoreML neural network to a graph function."""

from collections.abc import Mapping, Sequence
from typing import Any

from tenloom import relay
from tenloom.base.errors import ProgramError, TenloomError, explain
from tenloom.frontend.coreml import features
from tenloom.frontend.coreml.files import read
from tenloom.frontend.coreml.layers import KINDS, unsupported
from tenloom.frontend.errors import UnsupportedError, unsupported_layers

MAX_LAYERS = 100_000
_MAKE_VECTORS = ("flatten", "innerProduct", "softmax")


def _survey(layers: Sequence[Any]) -> None:
    if len(layers) > MAX_LAYERS:
        raise UnsupportedError(f"the model has {len(layers)} layers, and the limit is {MAX_LAYERS}")
    missing: dict[str, list[str]] = {}
    for layer in layers:
        if what := unsupported(layer):
            missing.setdefault(what, []).append(layer.name)
    if missing:
        raise unsupported_layers("layers", missing)


def _results(layer: Any, blobs: Mapping[str, relay.Expr]) -> list[relay.Expr]:
    kind = layer.WhichOneof("layer")
    for name in layer.input:
        if name not in blobs:
            raise ProgramError(f"it reads {name!r}, which no input or earlier layer gives")
    if not layer.input or (len(layer.input) > 1 and not KINDS[kind].takes_several):
        raise ProgramError(f"it has {len(layer.input)} inputs")
    result = KINDS[kind].convert(getattr(layer, kind), *(blobs[name] for name in layer.input))
    results = list(result) if isinstance(result.checked_type, relay.TupleType) else [result]
    if len(results) != len(layer.output):
        raise ProgramError(f"it names {len(layer.output)} outputs, but makes {len(results)}")
    return results


def _blob_name(feature: Any, network: Any, blobs: Mapping[str, relay.Expr]) -> str:
    name = feature.name
    if feature.type.HasField("dictionaryType") and network.layers:
        name = getattr(network, "labelProbabilityLayerName", "") or network.layers[-1].output[0]
    if name not in blobs:
        raise ProgramError(f"no layer gives the output {name!r}")
    return str(name)


def from_coreml(model: Any, shapes: Mapping[str, Any] | None = None) -> relay.Function:
    """Import a neural network, given as a path, an `MLModel` or its specification. Its weights become constants.

    `shapes` replaces the declared shapes of inputs. Extra axes at the front are a batch, and a string names a
    symbolic size. Every input and output is float32. A classifier gives its probabilities, and no label.
    """
    spec = read(model)
    network, description = getattr(spec, spec.WhichOneof("Type")), spec.description
    _survey(network.layers)
    inputs = features.Inputs(description.input, network, shapes)
    blobs = {name: inputs.blob(name) for name in inputs.variables}
    vectors: set[str] = set()
    for layer in network.layers:
        if layer.WhichOneof("layer") in _MAKE_VECTORS or vectors.issuperset(layer.input):
            vectors.update(layer.output)
        try:
            with relay.layer(layer.name):
                blobs.update(zip(layer.output, _results(layer, blobs), strict=True))
        except TenloomError as error:
            what = f"the {layer.WhichOneof('layer')} layer {layer.name!r} is malformed"
            raise ProgramError(explain(what, "", str(error))) from error

    label = description.predictedFeatureName if spec.HasField("neuralNetworkClassifier") else None
    outputs = {}
    for feature in description.output:
        if feature.name != label:
            name = _blob_name(feature, network, blobs)
            outputs[feature.name] = features.output(feature, blobs[name], inputs.batch, name in vectors)
    if not outputs:
        raise ProgramError("the model declares no array, image or probabilities as an output")
    body = relay.Tuple(outputs.values()) if len(outputs) > 1 else next(iter(outputs.values()))
    return relay.Function(inputs.variables.values(), body, attrs={"output_names": tuple(outputs)})
