"""The converters, a module for each family of operators."""

from tenloom.frontend.onnx.operators import (
    activations,
    arithmetic,
    control,
    convolution,
    creation,
    features,
    gguf,
    indexing,
    linear,
    microsoft,
    normalization,
    optimizers,
    pooling,
    quantization,
    random,
    recurrent,
    reductions,
    resizing,
    sampling,
    selection,
    sequences,
    shaping,
    signals,
    slicing,
)

__all__ = [
    "activations", "arithmetic", "control", "convolution", "creation", "features", "gguf", "indexing", "linear",
    "microsoft", "normalization", "optimizers", "pooling", "quantization", "random", "recurrent", "reductions",
    "resizing", "sampling", "selection", "sequences", "shaping", "signals", "slicing",
]  # fmt: skip
