"""Imports PyTorch modules, through PyTorch's own ONNX exporter."""

from tenloom.frontend.pytorch.export import from_torch

__all__ = ["from_torch"]
