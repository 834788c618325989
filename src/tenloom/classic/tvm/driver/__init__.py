"""`tvm.driver`."""

from tenloom.classic.tvm.driver import build_module
from tenloom.classic.tvm.driver._callbacks import are_registered, compiled, postprocessed
from tenloom.classic.tvm.driver.build_module import build, lower
from tenloom.driver.backends import CUDA_COMPILERS, GPU_HOOKS_IN_USE, SOURCE_REWRITERS

__all__ = ["build", "build_module", "lower"]

SOURCE_REWRITERS.append(postprocessed)
CUDA_COMPILERS.append(compiled)
GPU_HOOKS_IN_USE.append(are_registered)
