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

    def suits(tensor: Tensor) -> bool:
        trial = create_schedule(tensor)
        found = match_tiled(GpuGraph(trial, machine, {trial[tensor]}, ()), trial[tensor])
        return found is not None and machine.gpu is not None and tensor_cores.suits(machine.gpu, found)

    def stage(op: ComputeOp) -> Tensor | None:
        product = Product.of(op)
        if product is None or suits(op.output(0)):  # Factors of 16 bits have faster instructions than TF32's.
            return None
        marked = product.loosened()
        return marked if suits(marked) else None

    return replace_stages(outputs, stage)
