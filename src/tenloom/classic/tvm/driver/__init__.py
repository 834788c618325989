"""`tvm.driver`."""

from tenloom.classic.tvm.driver import build_module
from tenloom.classic.tvm.driver._callbacks import postprocessed
from tenloom.classic.tvm.driver.build_module import build, lower
from tenloom.driver.backends import SOURCE_REWRITERS

__all__ = ["build", "build_module", "lower"]

SOURCE_REWRITERS.append(postprocessed)
