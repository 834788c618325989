"""ONNX Runtime's own operators, which its optimizers and quantizers write. Most are in the domain `com.microsoft`."""

from tenloom.frontend.onnx.operators.microsoft import attention, blocks, fused, quantized

__all__ = ["attention", "blocks", "fused", "quantized"]
