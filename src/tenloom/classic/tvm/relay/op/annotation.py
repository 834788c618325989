"""`tvm.relay.op.annotation`, also `tvm.relay.annotation`."""

from typing import Any

from tenloom import runtime, topi
from tenloom.classic import absent
from tenloom.relay.expr import Expr
from tenloom.relay.op.defining import from_topi
from tenloom.relay.operator import operator
from tenloom.te import Tensor
from tenloom.tir.ir_builder import BufferVar, IRBuilder
from tenloom.topi.loops import by_loops, positions

__all__ = ["checkpoint", "on_device", "stop_fusion"]

checkpoint = from_topi("annotation.checkpoint", topi.identity, "data")


@operator("annotation.stop_fusion")
def stop_fusion(data: Tensor) -> Tensor:
    """Return a copy. It is written as loops, which nothing fuses with."""

    def write(builder: IRBuilder, source: BufferVar, out: BufferVar) -> None:
        with positions(builder, data.shape, 1, in_vectors=True) as at:
            out[at] = source[at]

    return by_loops("T_stop_fusion", [data], [(data.shape, data.dtype)], write)[0]


def one_device(device: Any) -> runtime.Device:
    """Return the device of a name."""
    return device if isinstance(device, runtime.Device) else runtime.device(device)


def on_device(body: Expr, device: Any, constrain_result: bool = False, constrain_body: bool = True) -> Expr:
    """Return the value, which has to be on the CPU. A model for a GPU is on it as a whole."""
    if one_device(device) != runtime.cpu():
        absent.refuse("relay.devices", f"a part of a model cannot be placed on {device}")
    return body


__getattr__ = absent.attributes(__name__)
