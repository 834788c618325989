"""`tvm.relay.op.annotation`, also `tvm.relay.annotation`."""

from tenloom import topi
from tenloom.relay.op.defining import from_topi
from tenloom.relay.operator import operator
from tenloom.te import Tensor
from tenloom.tir.ir_builder import BufferVar, IRBuilder
from tenloom.topi.loops import by_loops, positions

__all__ = ["checkpoint", "stop_fusion"]

checkpoint = from_topi("annotation.checkpoint", topi.identity, "data")


@operator("annotation.stop_fusion")
def stop_fusion(data: Tensor) -> Tensor:
    """Return a copy. It is written as loops, which nothing fuses with."""

    def write(builder: IRBuilder, source: BufferVar, out: BufferVar) -> None:
        with positions(builder, data.shape, 1, in_vectors=True) as at:
            out[at] = source[at]

    return by_loops("T_stop_fusion", [data], [(data.shape, data.dtype)], write)[0]
