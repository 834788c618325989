"""Each layer's time in each arithmetic: measured where the target is this machine, and estimated elsewhere."""

import collections
from collections.abc import Mapping, Sequence

from tenloom.auto.structure import TYPICAL_EXTENT
from tenloom.budget.layers import is_contraction
from tenloom.ir.expr import constant_value, index_const
from tenloom.ir.visit import substitute
from tenloom.model.operations import operations_of
from tenloom.relay.control import all_functions
from tenloom.relay.expr import Call, Function
from tenloom.relay.inference import instance_of
from tenloom.relay.visit import post_order
from tenloom.runtime.model import Inputs, Model

# Builds take turns, and each time is the least seen, so that other work on the machine matters little.
_TURNS = 12


def layer_times(models: Sequence[Model], inputs: Inputs) -> list[Mapping[str, float]]:
    """Return each model's seconds, by the names of its layers."""
    turns = [[each.profile(inputs, 1) for each in models] for _ in range(_TURNS)]
    times = [collections.defaultdict[str, float](float) for _ in models]
    for own, profiles in zip(times, zip(*turns, strict=True), strict=True):
        for kernel in zip(*profiles, strict=True):
            own[kernel[0].name] += min(each.seconds for each in kernel)
    return list(map(dict, times))


def layer_operations(function: Function) -> dict[str, float]:
    """Return how many operations each product or convolution has, at typical symbolic sizes."""
    counts = collections.defaultdict[str, float](float)
    for node in (node for each in all_functions(function) for node in post_order(each)):
        if isinstance(node, Call) and is_contraction(node):
            count = operations_of(instance_of(node))
            typical = substitute(count, dict.fromkeys(count.free, index_const(TYPICAL_EXTENT)))
            counts[node.origin] += constant_value(typical) or 1
    return dict(counts)
