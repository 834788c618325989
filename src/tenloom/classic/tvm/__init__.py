"""Classic TVM's top level."""

from tenloom.classic import absent as _absent
from tenloom.classic.tvm import driver, error, ir, nd, runtime, target, te, tir, transform
from tenloom.classic.tvm.contrib import cblas as _cblas  # noqa: F401  (It registers global functions.)
from tenloom.classic.tvm.contrib import random as _random  # noqa: F401  (It registers global functions.)
from tenloom.classic.tvm.contrib import sort as _sort  # noqa: F401  (It registers global functions.)
from tenloom.classic.tvm.driver import build, lower
from tenloom.classic.tvm.error import TVMError
from tenloom.classic.tvm.runtime import (
    DataType,
    DataTypeCode,
    cl,
    context,
    cpu,
    cuda,
    device,
    ext_dev,
    gpu,
    hexagon,
    metal,
    mtl,
    opencl,
    rocm,
    vpi,
    vulkan,
)
from tenloom.classic.tvm.tir import transform as _transform  # noqa: F401  (`tvm.tir.transform` needs no import.)
from tenloom.ir.stmt import IRModule
from tenloom.runtime.registry import get_global_func, register_func

# The last release whose interface this follows.
__version__ = "0.18.0"

__all__ = [
    "DataType", "IRModule", "TVMError", "build", "cl", "context", "cpu", "cuda", "device", "driver", "error", "ext_dev",
    "get_global_func", "gpu", "ir", "lower", "metal", "nd", "opencl", "register_func", "rocm", "runtime", "target",
    "te", "tir", "transform", "vulkan",
]  # fmt: skip
__all__ += ["DataTypeCode", "hexagon", "mtl", "vpi"]

# Programs write `tvm.testing.x` after a bare `import tvm`.
__getattr__ = _absent.attributes(__name__)
