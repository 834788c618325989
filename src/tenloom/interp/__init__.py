"""The reference interpreter, which defines what programs mean."""

from tenloom.interp.interpreter import interpret
from tenloom.interp.memory import RaceError, UnsetReadError

__all__ = ["RaceError", "UnsetReadError", "interpret"]
