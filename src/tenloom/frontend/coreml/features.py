"""A model's inputs and outputs, which CoreML calls features, and the blobs that they stand for."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tenloom import relay
from tenloom.base.errors import ArgumentError, ProgramError
from tenloom.frontend.arguments import by_name, given_shape, require_inputs
from tenloom.frontend.coreml.values import choice, image_shape, number, reshaped, shape_of
from tenloom.frontend.errors import UnsupportedError
from tenloom.ir.expr import SizeVar

_COLOURS = {"RGB": ("red", "green", "blue"), "BGR": ("blue", "green", "red")}


def _colours(feature: Any) -> Sequence[str]:
    return _COLOURS.get(choice(feature.type.imageType, "colorSpace"), ("gray",))


def _declared_shape(feature: Any) -> list[int]:
    if feature.type.HasField("imageType"):
        return [len(_colours(feature)), feature.type.imageType.height, feature.type.imageType.width]
    return list(feature.type.multiArrayType.shape)


class Inputs:
    """The variables that a model takes. `batch` has the axes that were given before the first one's declared ones."""

    def __init__(self, features: Sequence[Any], network: Any, shapes: Mapping[str, Any] | None) -> None:
        self._features, self._network = {feature.name: feature for feature in features}, network
        shapes = by_name("shapes", shapes)
        require_inputs(shapes, self._features)
        symbols: dict[str, SizeVar] = {}
        self.variables: dict[str, relay.Var] = {}
        self.batch: list[Any] = []
        for name, feature in self._features.items():
            if (kind := feature.type.WhichOneof("Type")) not in ("multiArrayType", "imageType"):
                raise UnsupportedError(f"the input {name!r} is a {kind}, and only arrays and images are supported")
            declared = _declared_shape(feature)
            if not (shape := given_shape(name, shapes.get(name, declared), declared, symbols)):
                raise ArgumentError.here(f"the input {name!r} has no shape", "Give a tuple of sizes with shapes=.")
            self.variables[name] = relay.var(name, shape=shape)
            self.batch = self.batch or shape_of(self.variables[name])[: -len(declared)]

    def blob(self, name: str) -> relay.Expr:
        """Return what the layers see of an input."""
        feature, x = self._features[name], self.variables[name]
        shape, is_image = shape_of(x), feature.type.HasField("imageType")
        if is_image or choice(self._network, "arrayInputShapeMapping") == "RANK5_ARRAY_MAPPING":
            if len(_declared_shape(feature)) == 1 and len(shape) < 3:
                shape = [*shape, 1, 1]  # A vector lies along the channels.
            shape = [1, *shape] if len(shape) == 3 else shape
        blob = reshaped(x, shape)
        for step in self._network.preprocessing:
            if step.featureName == name or (not step.featureName and is_image):
                blob = _preprocessed(step, feature, blob)
        return blob


def _preprocessed(step: Any, feature: Any, x: relay.Expr) -> relay.Expr:
    if step.HasField("meanImage"):
        mean, shape = np.array(step.meanImage.meanImage, np.float32), image_shape(x)
        if mean.size != math.prod(shape):
            raise ProgramError(f"the mean image of {feature.name!r} has {mean.size} values, but the image is {shape}")
        return x - relay.Constant(mean.reshape(shape))
    if not step.HasField("scaler"):
        return x
    if not feature.type.HasField("imageType"):
        raise ProgramError(f"the input {feature.name!r} has an image scaler, but is not an image")
    biases = np.array([getattr(step.scaler, f"{colour}Bias") for colour in _colours(feature)], np.float32)
    return x * number(step.scaler.channelScale) + relay.Constant(biases.reshape(-1, 1, 1))


def _without_ones(shape: Sequence[Any]) -> list[Any]:
    return [size for size in shape if size != 1]


def output(feature: Any, blob: relay.Expr, batch: Sequence[Any], is_vector: bool) -> relay.Expr:
    """Return a blob with the batch and then the output's declared shape, if only axes of size 1 differ."""
    shape, declared = shape_of(blob), _declared_shape(feature)
    if len(declared) not in (1, 3) and list(declared[: len(batch)]) == [1] * len(batch):
        declared = declared[len(batch) :]  # It is neither a vector nor an image, so it has axes for the batch already.
    if declared and relay.TensorType(_without_ones([*batch, *declared])) == relay.TensorType(_without_ones(shape)):
        return reshaped(blob, [*batch, *declared])
    is_vector = is_vector or feature.type.HasField("dictionaryType")
    return reshaped(blob, shape[:-2]) if is_vector and len(shape) > 3 and shape[-2:] == [1, 1] else blob
