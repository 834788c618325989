"""`topi.x86`, `topi.cuda` and the other per-target modules.

Classic TVM has a compute and a schedule for each operator, target and algorithm. Here each such compute is the
plain one, and each `schedule_*` is the automatic schedule, which goes by structure and not by name.
"""

import re
import sys
from types import ModuleType
from typing import Any

from tenloom.auto import auto_schedule
from tenloom.classic.paths import add_submodule, make_importable
from tenloom.classic.tvm.te.schedule import AutoInlineInjective
from tenloom.classic.tvm.topi import nn
from tenloom.te import Operation, Schedule, Tensor, create_schedule

_TARGETS = "adreno arm_cpu bifrost cuda generic gpu hexagon hls intel_graphics mali rocm x86"
_SUBMODULES = (
    "batch_matmul", "conv1d", "conv2d", "conv2d_transpose", "conv3d", "default", "dense", "depthwise_conv2d", "extern",
    "group_conv2d", "image", "injective", "nn", "pooling", "reduction", "scan", "scatter", "softmax", "sort",
)  # fmt: skip
_ALGORITHM = re.compile(
    r"^compute_|(_(spatial_pack|winograd|direct|tensorcore|nopack|pack|small_batch|large_batch|int8|thrust|gemm|native|hybrid|"
    r"interleaved|"
    r"c?blas|cublas|rocblas|mkl|dnnl|cudnn|miopen))+$"
)


def _listed(outs: Any) -> list[Tensor]:
    listed = [outs] if isinstance(outs, Tensor | Operation) else list(outs)
    return [each.output(0) if isinstance(each, Operation) else each for each in listed]


def schedule(outs: Any) -> Schedule:
    """Return the automatic schedule of a tensor or a list of them, for the current target."""
    return auto_schedule(_listed(outs))


def _default_schedule(outs: Any, auto_inline: bool = False) -> Schedule:
    """Return plain loops, perhaps with the injective stages inlined."""
    plain = create_schedule([each.op for each in _listed(outs)])
    if auto_inline:
        AutoInlineInjective(plain)
    return plain


class _Backend(ModuleType):
    """One target's names."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("schedule_"):
            return schedule
        if name == "default_schedule":
            return _default_schedule
        library = sys.modules[self.__name__.rpartition(".")[0]]
        plain = _ALGORITHM.sub("", name)
        for home in (nn, library.image, library):
            if plain in home.__all__ and not isinstance(getattr(home, plain), ModuleType):
                return getattr(home, plain)
        if name in _SUBMODULES:
            return self
        raise AttributeError(f"Tenloom has no topi.{self.__name__.rpartition('.')[2]}.{name}")


def install(package: str) -> None:
    """Make a module for each target, inside a package."""
    for target in _TARGETS.split():
        backend = _Backend(f"{package}.{target}", f"The operators under their {target} names.")
        add_submodule(package, target, backend)
        for name in _SUBMODULES:
            make_importable(f"{backend.__name__}.{name}", backend)
