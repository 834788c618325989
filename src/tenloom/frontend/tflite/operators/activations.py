"""Functions of each element, and softmax."""

from typing import Any

from tenloom import relay
from tenloom.frontend.tensors import scalar_like
from tenloom.frontend.tflite.node import Node, Value, converter, need_dtype
from tenloom.relay import qnn


@converter("SOFTMAX", "Softmax")
def softmax(node: Node, x: Value) -> Any:
    beta = node.options.beta
    if not x.is_quantized:
        return relay.nn.softmax(x.expr if beta == 1 else x.expr * scalar_like(x.expr, beta))
    need_dtype(x, "int8", "uint8")
    return qnn.softmax(x.quantized, -1, beta, node.dtype)
