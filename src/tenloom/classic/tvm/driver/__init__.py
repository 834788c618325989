"""`tvm.driver`."""

from tenloom.classic.tvm.driver import build_module
from tenloom.classic.tvm.driver.build_module import build, lower

__all__ = ["build", "build_module", "lower"]
