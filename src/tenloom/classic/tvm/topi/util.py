"""The old name of `utils`."""

from tenloom.classic.tvm.topi.utils import *  # noqa: F403
