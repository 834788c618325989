"""This machine's roofline: its peak rate for each arithmetic, and the rate at which it reads memory."""

import functools
import timeit
from collections.abc import Sequence

import numpy as np

from tenloom import te
from tenloom.auto.scheduler import schedule_for
from tenloom.driver import build
from tenloom.runtime.model import LayerProfile, _limited
from tenloom.runtime.module import Module
from tenloom.runtime.peak import peak_gflops
from tenloom.target.machine import Machine, host
from tenloom.view.content import Roof, Roofline, Usage

# The dot products that each arithmetic may use.
_INSTRUCTIONS = {"int8": ("dot_u8s8", "dot_s8s8", "dot_s16s16"), "int16": ("dot_s16s16",), "bfloat16": ("dot_bf16",)}
_ROW = 4096


@functools.cache
def summing() -> Module:
    """Return a kernel that only reads: it sums rows of 4,096 floats."""
    data, k = te.placeholder((te.size_var("rows"), _ROW), name="data"), te.reduce_axis((0, _ROW), "k")
    sums = te.compute(data.shape[:1], lambda row: te.sum(data[row, k], axis=k))
    return build(schedule_for([sums], host()), [data, sums], "llvm")


@functools.cache
def bandwidth(doublings: int, threads: int | None = None) -> float:
    """Return the bytes a second at which a working set of 2 to some power is read."""
    data = np.ones((max(1, 2**doublings // (4 * _ROW)), _ROW), "float32")
    call = functools.partial(summing(), data, np.empty(len(data), "float32"))
    number = max(1, (4 << 20) // data.nbytes)
    return data.nbytes * number / min(_limited(threads, lambda: timeit.repeat(call, number=number, repeat=7)))


def bandwidth_for(layers: Sequence[LayerProfile], threads: int | None = None) -> float:
    """Return the bandwidth of the level of memory that holds all that some layers read and write."""
    return bandwidth(min(28, max(16, sum(each.bytes for each in layers).bit_length() - 1)), threads)


def _relative_rate(arithmetic: str, machine: Machine) -> float:
    """Return an arithmetic's peak as a multiple of float32's."""
    if arithmetic == "float64":
        return 0.5
    return max((machine.dot_product_rate(each) for each in _INSTRUCTIONS.get(arithmetic, ())), default=0) or 1


def roofline_of(layers: Sequence[LayerProfile], machine: Machine, threads: int) -> Roofline:
    """Measure the float32 peak and the bandwidth. Other peaks follow from the CPU's table of dot products."""
    used = {each.arithmetic for each in layers if each.operations}
    rates = {name: _relative_rate(name, machine) for name in sorted(used)}
    rates = {"float32": 1.0} | {name: rate for name, rate in rates.items() if rate != 1}
    roofs = tuple(Roof(name, rate * peak_gflops(threads)) for name, rate in rates.items())
    return Roofline(bandwidth_for(layers, threads) / 1e9, roofs)


def measured(usage: Usage, calls: Sequence[LayerProfile], roofline: Roofline | None) -> Usage:
    """Add to a kernel's usage its time, its rate, and how near that is to its roof."""
    seconds, operations = sum(each.seconds for each in calls), sum(each.operations for each in calls)
    size = sum(each.bytes for each in calls)
    usage = usage._replace(seconds=seconds, gflops=operations / seconds / 1e9 if operations and seconds else None)
    if roofline is None or not seconds or not size:
        return usage
    peak = dict(roofline.roofs).get(usage.arithmetic, roofline.roofs[0].gflops)
    least, bound = max((operations / peak, "compute"), (size / roofline.bandwidth, "memory"))
    return usage._replace(intensity=operations / size, of_roofline=least / 1e9 / seconds, bound=bound)
