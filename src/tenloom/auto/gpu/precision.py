"""Marks the sums of products of float32 that tensor cores may compute in TF32."""

from collections.abc import Sequence

from tenloom.auto.gpu import tensor_cores
from tenloom.auto.gpu.contraction import match_tiled
from tenloom.auto.gpu.graph import GpuGraph
from tenloom.target.machine import Machine
from tenloom.te.narrow.products import Product
from tenloom.te.replacing import replace_stages
from tenloom.te.schedule import create_schedule
from tenloom.te.tensor import ComputeOp, Tensor


def with_tf32(outputs: Sequence[Tensor], machine: Machine) -> list[Tensor]:
    """Return some tensors, with each product that suits the machine's tensor cores allowed to round its factors."""

    def stage(op: ComputeOp) -> Tensor | None:
        if machine.gpu is None or (product := Product.of(op)) is None:
            return None
        marked = product.loosened()
        trial = create_schedule(marked)
        found = match_tiled(GpuGraph(trial, machine, {trial[marked]}, ()), trial[marked])
        return marked if found is not None and tensor_cores.suits(machine.gpu, found) else None

    return replace_stages(outputs, stage)
