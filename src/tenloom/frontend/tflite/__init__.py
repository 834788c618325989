"""Imports TFLite models, float and quantized."""

from tenloom.frontend.tflite.importer import from_tflite

__all__ = ["from_tflite"]
