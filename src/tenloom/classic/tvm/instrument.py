"""`tvm.instrument`."""

from tenloom.classic.tvm.ir.instrument import *  # noqa: F403
