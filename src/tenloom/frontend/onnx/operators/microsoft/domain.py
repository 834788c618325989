"""What the converters of ONNX Runtime's operators share."""

from dataclasses import replace
from typing import Any

from tenloom.frontend.errors import UnsupportedError
from tenloom.frontend.onnx.node import CONVERTERS, Node

DOMAIN = "com.microsoft"


def standard(node: Node, op_type: str, *inputs: Any, opset: int = 21, **attributes: Any) -> Any:
    """Apply a standard operator."""
    return CONVERTERS["", op_type].convert(replace(node, op_type=op_type, opset=opset), *inputs, **attributes)


def refuse_inputs(**inputs: Any) -> None:
    """Refuse the optional inputs that are given, by name."""
    for name, value in inputs.items():
        if value is not None:
            raise UnsupportedError(f"its input {name} is not supported")
