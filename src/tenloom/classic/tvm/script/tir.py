"""`tvm.script.tir`."""

from tenloom.script import tir as _tir
from tenloom.script.tir import *  # noqa: F403

__all__: list[str] = []
__all__ += _tir.__all__
