"""`topi.x86`, `topi.cuda` and the other per-target modules.

Classic TVM has a compute and a schedule for each operator, target and algorithm. Here each such compute is the
plain one, and each `schedule_*` is the automatic schedule, which goes by structure and not by name.
Convolutions and matrix products are AutoTVM tasks, such as `dense_pack.x86`, whose knobs are its decisions.
"""

import functools
import importlib
import importlib.abc
import inspect
import re
import sys
import warnings
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from tenloom.auto.choices import Choices
from tenloom.classic import absent
from tenloom.classic.paths import add_submodule
from tenloom.classic.tvm.target.x86 import get_simd_32bit_lanes
from tenloom.classic.tvm.te.schedule import AutoInlineInjective
from tenloom.classic.tvm.topi import nn
from tenloom.search.accelerators import space_for
from tenloom.target.target import resolve
from tenloom.te import Operation, Schedule, Tensor, create_schedule
from tenloom.te.tensor import post_order

_PACKAGE = __name__.rpartition(".")[0]
_TARGETS = "adreno arm_cpu bifrost cuda generic gpu hexagon hls intel_graphics mali rocm x86"
_SUBMODULES = (
    "batch_matmul", "conv1d", "conv2d", "conv2d_transpose", "conv3d", "default", "dense", "depthwise_conv2d", "extern",
    "group_conv2d", "image", "injective", "nn", "pooling", "rcnn", "reduction", "scan", "scatter", "softmax", "sort",
    "ssd", "utils",
)  # fmt: skip
_MODULES_FIRST = ("conv1d", "conv2d", "conv3d", "dense", "softmax")
_ALGORITHM = re.compile(
    r"^compute_|(_(spatial_pack|winograd|direct|tensorcore|nopack|pack|small_batch|large_batch|int8|thrust|gemm|native|hybrid|"
    r"interleaved|dynamic|dsp|SVE|SME|"
    r"c?blas|cublas|rocblas|mkl|dnnl|cudnn|miopen))+$"
)
_RESPELLED = {"conv2d_NHWC": "conv2d_nhwc"}
# Other names that the per-target schedules have. Programs often only put them in a table.
_HELPER = re.compile(
    r"^(compute_|_(get|fallback|infer|pack|schedule)_)|conv|dense|matmul|gemm|winograd|pool|sparse|intrin|dot_|int8|"
    r"thrust|nms|roi_|vision|ssd|rcnn|bitserial|binar|qnn|mprofile|_utils$"
)
_TUNABLE = re.compile(r"(depthwise_|group_)?conv[123]d(?!.*(transform|layout|legalize))|dense|batch_matmul|matmul")


def _listed(outs: Any) -> list[Tensor]:
    listed = [outs] if isinstance(outs, Tensor | Operation) else list(outs)
    return [each.output(0) if isinstance(each, Operation) else each for each in listed]


def _automatic(outs: Any, choices: Choices) -> Schedule:
    return space_for(_listed(outs), resolve(None)).by_rules(choices)


def schedule(outs: Any, layout: str | None = None) -> Schedule:
    """Return the automatic schedule of a tensor or a list of them, for the current target.

    The schedules of pools are also told the layout, which the rules read from the compute itself.
    """
    outputs = _listed(outs)
    if not any("workload" in op.attrs for op in post_order(each.op for each in outputs)):
        return _automatic(outputs, Choices())
    from tenloom.classic.tvm.autotvm.task.contexts import DispatchContext
    from tenloom.classic.tvm.autotvm.task.topi_integration import get_workload

    return _configured(DispatchContext.current.query(None, get_workload(outputs)), outputs)


def _configured(cfg: Any, outs: Any) -> Schedule:
    """Return the automatic schedule that makes the decisions in an AutoTVM configuration."""
    if cfg.is_fallback:
        return _automatic(outs, Choices())
    choices = Choices(cfg._choices())
    result = _automatic(outs, choices)
    if not hasattr(cfg, "index"):  # It is a space that collects the knobs.
        cfg._define_choices(choices.made)
    elif list(cfg) and choices.made.keys().isdisjoint(cfg):
        warnings.warn(f"the record {cfg} has other knobs than Tenloom's schedule, so it is not used", stacklevel=3)
    return result


@functools.cache
def as_task(name: str, plain: Callable[..., Any]) -> Callable[..., Any]:
    """Register a compute as an AutoTVM task, and return what looks its configuration up."""
    from tenloom.classic.tvm.autotvm.task.topi_integration import register_topi_compute, register_topi_schedule

    registered = register_topi_compute(name, lambda cfg, *args: plain(*args))
    register_topi_schedule(name, _configured)

    @functools.wraps(plain)
    def compute(*args: Any, **keywords: Any) -> Any:
        if keywords:
            bound = inspect.signature(plain).bind(*args, **keywords)
            bound.apply_defaults()
            args = bound.args
        return registered(*args)

    return compute


def register_task(name: str) -> None:
    """Make a task such as `dense_pack.x86` known to AutoTVM, if there is one of that name."""
    compute, _, target = name.rpartition(".")
    if target in _TARGETS.split():
        _find(target, compute)


def _default_schedule(outs: Any, auto_inline: bool = False) -> Schedule:
    """Return plain loops, perhaps with the injective stages inlined."""
    plain = create_schedule([each.op for each in _listed(outs)])
    if auto_inline:
        AutoInlineInjective(plain)
    return plain


_HELPERS = {"default_schedule": _default_schedule, "get_simd_32bit_lanes": get_simd_32bit_lanes}


def _find(target: str, name: str) -> Any:
    """Return the compute or the schedule that a name stands for under a target, if there is one."""
    if name.startswith("schedule_"):
        return schedule
    if name in _HELPERS:
        return _HELPERS[name]
    library = sys.modules[_PACKAGE]
    plain = _ALGORITHM.sub("", name)
    plain = _RESPELLED.get(plain, plain)
    for home in (nn, library.image, library.vision, library):
        if plain in home.__all__ and not isinstance(compute := getattr(home, plain), ModuleType):
            return as_task(f"{name}.{target}", compute) if target != "generic" and _TUNABLE.match(plain) else compute
    return None


class _Backend(ModuleType):
    """One target's names. Any module inside it has them all too."""

    def __init__(self, name: str) -> None:
        super().__init__(name, "The operators under the names that they have for one kind of target.")
        self.__path__ = []
        self._target, _, self._inside = name.removeprefix(f"{_PACKAGE}.").partition(".")

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("__"):
            found = _find(self._target, name)
            if name in _SUBMODULES and not self._inside and (found is None or name in _MODULES_FIRST):
                return importlib.import_module(f"{self.__name__}.{name}")
            if found is not None:
                return found
            if self._inside or _HELPER.search(name):
                return absent.schedule_helper(f"{self.__name__}.{name}")
        raise AttributeError(f"Tenloom has no topi.{self._target}.{name}")

    def __setattr__(self, name: str, value: Any) -> None:
        # Importing a module must not hide the function of its name.
        if not isinstance(value, _Backend) or _find(self._target, name) is None:
            super().__setattr__(name, value)

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        """Some names, such as `dense`, are a module for one target and a compute for another."""
        compute = _find(self._target, self._inside) or absent.schedule_helper(self.__name__)
        return compute(*args, **keywords)


class _Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        is_inside = fullname.startswith(_PACKAGE) and isinstance(sys.modules.get(fullname.rpartition(".")[0]), _Backend)
        return ModuleSpec(fullname, self, is_package=True) if is_inside else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _Backend(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        """There is nothing to run."""


def install(package: str) -> None:
    """Make a package for each target, inside another."""
    sys.meta_path.append(_Finder())
    for target in _TARGETS.split():
        add_submodule(package, target, _Backend(f"{package}.{target}"))
