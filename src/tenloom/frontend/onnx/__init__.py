"""Imports ONNX models."""

from tenloom.frontend.onnx.importer import from_onnx
from tenloom.frontend.onnx.node import Node, converter

__all__ = ["Node", "converter", "from_onnx"]
