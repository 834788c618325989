"""`tvm.contrib.debugger.debug_runtime`, the earlier name of `debug_executor`."""

from tenloom.classic.tvm.contrib.debugger.debug_executor import *  # noqa: F403
