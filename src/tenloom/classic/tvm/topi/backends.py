"""`topi.x86`, `topi.cuda` and the other per-target modules.

Classic TVM has a compute and a schedule for each operator, target and algorithm. Here each such compute is the
plain one, and each `schedule_*` is the automatic schedule, which goes by structure and not by name.
"""

import re
import sys
from types import ModuleType
from typing import Any

from tenloom.auto import auto_schedule
from tenloom.classic.tvm.topi import nn
from tenloom.classic.tvm.topi.paths import add_submodule
from tenloom.te import Operation, Schedule, Tensor

_TARGETS = "adreno arm_cpu bifrost cuda generic gpu hexagon hls intel_graphics mali rocm x86"
_ALGORITHM = re.compile(
    r"^compute_|(_(spatial_pack|winograd|direct|tensorcore|nopack|pack|small_batch|large_batch|int8|thrust|gemm|"
    r"c?blas|cublas|rocblas|mkl|dnnl|cudnn|miopen))+$"
)


def schedule(outs: Any) -> Schedule:
    """Return the automatic schedule of a tensor or a list of them, for the current target."""
    listed = [outs] if isinstance(outs, Tensor | Operation) else list(outs)
    return auto_schedule([each.output(0) if isinstance(each, Operation) else each for each in listed])


class _Backend(ModuleType):
    """One target's names."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("schedule_"):
            return schedule
        library = sys.modules[self.__name__.rpartition(".")[0]]
        plain = _ALGORITHM.sub("", name)
        for home in (nn, library.image, library):
            if plain in home.__all__:
                return getattr(home, plain)
        raise AttributeError(f"Tenloom has no topi.{self.__name__.rpartition('.')[2]}.{name}")


def install(package: str) -> None:
    """Make a module for each target, inside a package."""
    for target in _TARGETS.split():
        add_submodule(package, target, _Backend(f"{package}.{target}", f"The operators under their {target} names."))
