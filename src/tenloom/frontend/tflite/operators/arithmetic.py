"""Elementwise arithmetic, with broadcasting."""

from typing import Any

from tenloom.frontend.tflite.node import Node, Value, converter
from tenloom.relay import qnn


@converter("ADD", "Add")
def add(node: Node, a: Value, b: Value) -> Any:
    if a.is_quantized:
        return qnn.add(a.quantized, b.quantized, node.encoding(), "double")
    return node.activated(a.expr + b.expr)
