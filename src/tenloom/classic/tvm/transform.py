"""`tvm.transform`."""

from tenloom.classic.tvm.ir.transform import *  # noqa: F403
