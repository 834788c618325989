"""The least time that a layer could take: its arithmetic at the peak rate, or its bytes at the rate of memory."""

import collections

import numpy as np

from tenloom.runtime.peak import peak_gflops
from tenloom.view.roofline import bandwidth_for

# What any call of a kernel costs.
LAUNCH_SECONDS = 2e-7


def least_seconds(layers, threads):
    """Return each layer's roofline. Its bytes come from the level of memory that holds all the layers'."""
    rate = bandwidth_for(layers)
    peak = peak_gflops(threads) * 1e9
    return [max(each.operations / peak, each.bytes / rate) + LAUNCH_SECONDS for each in layers]


def print_losses(layers, threads, count):
    """List the kinds of layer that are furthest from their roofline, in seconds."""
    kinds = collections.defaultdict(lambda: np.zeros(5))
    for layer, least in zip(layers, least_seconds(layers, threads), strict=True):
        kinds[layer.operators, layer.result] += layer.seconds, least, 1, layer.operations, layer.bytes
    total, least, *_ = sum(kinds.values())
    print(f"    {len(layers)} layers in {total * 1e3:.3g} ms, at {least / total:.0%} of their roofline")
    for kind in sorted(kinds, key=lambda kind: kinds[kind][1] - kinds[kind][0])[:count]:
        seconds, least, calls, operations, size = kinds[kind]
        rates = f"{operations / max(seconds, 1e-9) / 1e9:4.0f} GFLOP/s {size / max(seconds, 1e-9) / 1e9:4.0f} GB/s"
        what = f"{calls:.0f} of {','.join(kind[0])[:90]} {kind[1][:70]}"
        print(f"    loses {(seconds - least) / total:4.0%} of {seconds / total:4.0%} {rates}  {what}")
