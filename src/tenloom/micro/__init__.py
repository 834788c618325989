"""Models as plain C for microcontrollers, and the boards that run them."""

from tenloom.micro.model import CModel
from tenloom.runtime.c.sources import Sources

__all__ = ["CModel", "Sources"]
