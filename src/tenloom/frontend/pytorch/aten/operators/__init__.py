"""The converters, a family of operators to a module."""

from tenloom.frontend.pytorch.aten.operators import (
    activations,
    arithmetic,
    attention,
    control,
    convolution,
    creation,
    indexing,
    linear,
    normalization,
    ordering,
    pooling,
    random,
    recurrent,
    reductions,
    resizing,
    scalars,
    shaping,
    slicing,
)

__all__ = [
    "activations", "arithmetic", "attention", "control", "convolution", "creation", "indexing", "linear",
    "normalization", "ordering", "pooling", "random", "recurrent", "reductions", "resizing", "scalars", "shaping",
    "slicing",
]  # fmt: skip
