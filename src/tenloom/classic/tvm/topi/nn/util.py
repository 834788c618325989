"""The old name of `utils`."""

from tenloom.classic.tvm.topi.nn.utils import *  # noqa: F403
