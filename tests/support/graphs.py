"""Builds and runs relay graphs in one call, and lists what is in them."""

import collections

import numpy as np

import tenloom
from tenloom import relay
from tenloom.relay.visit import post_order


def normal(*shape, seed=0):
    """Signed float32 values."""
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape), "float32")


def run_graph(graph, *arrays, **context):
    """The outputs for one array for each free variable, from a second run in an arena full of NaNs."""
    with tenloom.PassContext(**context):
        model = relay.build(graph)
    inputs = {spec.name: np.asarray(array) for spec, array in zip(model.inputs, arrays, strict=True)}
    model.run(inputs)
    for scratch in model._executor.spare:
        scratch.arena[:] = 0xFF
    return model.run(inputs)


def operators(graph):
    """How many calls of each operator there are."""
    return collections.Counter(node.op.name for node in post_order(graph) if isinstance(node, relay.Call))
