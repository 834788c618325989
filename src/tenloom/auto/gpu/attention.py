"""The rule for attention: one kernel, in the largest tiles that fit shared memory and still fill the device."""

import math

from tenloom.auto.attention import attention_in
from tenloom.auto.choices import Choices
from tenloom.auto.gpu.threads import USUAL_THREADS, covering
from tenloom.auto.structure import TYPICAL_EXTENT, ceildiv
from tenloom.ir import ops
from tenloom.ir.expr import constant_value
from tenloom.target.gpu import Gpu
from tenloom.te.attention.gpu_kernel import GpuBlocking
from tenloom.te.attention.matching import Attention
from tenloom.te.schedule import Schedule
from tenloom.te.tensor import Tensor

# Rows times channels. A thread holds twice as many registers for them.
_MOST_ACCUMULATORS = 32
# Each array starts at a multiple of this many bytes.
_PADDING = 32


def _shared_bytes(found: Attention, blocking: GpuBlocking) -> int:
    return sum(4 * rows * columns + _PADDING for rows, columns in blocking.shared_shapes(found).values())


def _blockings(found: Attention, gpu: Gpu, queries: int) -> list[GpuBlocking]:
    """Return those that fit the device, and have no more rows than the queries need."""
    every = (
        GpuBlocking(groups, lanes, rows, columns)
        for groups in (1, 2, 4, 8, 16)
        for lanes in (16, 32, 64)
        for rows in (1, 2, 4)
        for columns in (1, 2, 4)
    )
    return [
        each
        for each in every
        if each.groups * each.lanes <= min(USUAL_THREADS, gpu.max_threads)
        and each.queries <= covering(queries)
        and each.keys <= 64
        and each.rows * each.channels(found) <= _MOST_ACCUMULATORS
        and _shared_bytes(found, each) <= gpu.shared_bytes
    ]


def use_online_softmax_on_gpu(schedule: Schedule, output: Tensor, gpu: Gpu, choices: Choices) -> None:
    """If a schedule's only output is attention, and its heads are small enough, compute it in one kernel."""
    found = attention_in(schedule, output)
    if found is None:
        return
    queries = constant_value(ops.product(found.queries.values())) or TYPICAL_EXTENT
    heads = math.prod(constant_value(extent) or 1 for extent in found.heads.values())
    fitting = _blockings(found, gpu, queries)
    if not fitting or not choices.flag("online_softmax", True):
        return
    sizes = {each.queries for each in fitting}
    # Fewer queries fetch each key more often, so a tile shrinks only so far to fill the device.
    filling = [size for size in sizes if heads * ceildiv(queries, size) >= gpu.multiprocessors or size <= 16]
    size = choices.pick("block_queries", max(filling), sizes)
    blocking = max(
        (each for each in fitting if each.queries == size),
        key=lambda each: (min(each.groups * each.lanes, USUAL_THREADS // 2), each.rows * each.columns, each.rows),
    )
    schedule.use_gpu_online_softmax(output, *blocking)
