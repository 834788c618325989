"""A converter for each operator. Where it is quantized, it gives the bits that LiteRT's reference kernel does."""

from tenloom.frontend.tflite.node import CONVERTERS
from tenloom.frontend.tflite.operators import (
    activations,
    arithmetic,
    control,
    products,
    recurrent,
    reductions,
    resizing,
    selection,
    shaping,
    windows,
)

__all__ = [
    "CONVERTERS", "activations", "arithmetic", "control", "products", "recurrent", "reductions", "resizing",
    "selection", "shaping", "windows",
]  # fmt: skip
