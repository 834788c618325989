"""Operators that only move elements."""

from typing import Any

from tenloom import relay
from tenloom.frontend.tflite.node import Node, Value, converter


@converter("RESHAPE", "Reshape")
def reshape(node: Node, x: Value, shape: Value | None = None) -> Any:
    is_vector = shape is not None and len(shape.shape) == 1
    return relay.reshape(x.expr, shape.vector("a shape") if shape and is_vector else node.options.new_shape)
