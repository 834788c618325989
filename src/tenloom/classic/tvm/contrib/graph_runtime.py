"""`tvm.contrib.graph_runtime`, the earlier name of `graph_executor`."""

from tenloom.classic.tvm.contrib.graph_executor import *  # noqa: F403
