"""`tvm.contrib.utils`, under its name before v0.8."""

from tenloom.classic.tvm.contrib.utils import *  # noqa: F403
