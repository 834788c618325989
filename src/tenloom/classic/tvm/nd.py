"""`tvm.nd`."""

from tenloom.classic.tvm.runtime.ndarray import *  # noqa: F403
