"""`tvm.te`."""

from tenloom import te as _te
from tenloom.classic.tvm.te import schedule, tensor
from tenloom.te import *  # noqa: F403

__all__ = ["schedule", "tensor"]
__all__ += _te.__all__
