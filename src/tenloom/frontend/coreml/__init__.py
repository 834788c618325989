"""Imports CoreML neural networks."""

from tenloom.frontend.coreml.importer import from_coreml

__all__ = ["from_coreml"]
