"""Importers, one for each model format."""

from tenloom.frontend.errors import UnsupportedError

__all__ = ["UnsupportedError"]
