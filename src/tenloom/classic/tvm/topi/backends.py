"""`topi.x86`, `topi.cuda` and the other per-target modules.

Classic TVM has a compute and a schedule for each operator, target and algorithm. Here each such compute is the
plain one, and each `schedule_*` is the automatic schedule, which goes by structure and not by name.
Convolutions and matrix products are AutoTVM tasks, such as `dense_pack.x86`, whose knobs are its decisions.
"""

import functools
import inspect
import re
import sys
import warnings
from collections.abc import Callable
from types import ModuleType
from typing import Any

from tenloom.auto.choices import Choices
from tenloom.classic.paths import add_submodule, make_importable
from tenloom.classic.tvm.te.schedule import AutoInlineInjective
from tenloom.classic.tvm.topi import nn
from tenloom.search.automatic import AutomaticSpace
from tenloom.target.target import resolve
from tenloom.te import Operation, Schedule, Tensor, create_schedule
from tenloom.te.tensor import post_order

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
_TUNABLE = re.compile(r"(depthwise_|group_)?conv[123]d(?!.*(transform|layout|legalize))|dense|batch_matmul|matmul")


def _listed(outs: Any) -> list[Tensor]:
    listed = [outs] if isinstance(outs, Tensor | Operation) else list(outs)
    return [each.output(0) if isinstance(each, Operation) else each for each in listed]


def _automatic(outs: Any, choices: Choices) -> Schedule:
    return AutomaticSpace(_listed(outs), resolve(None).machine).by_rules(choices)


def schedule(outs: Any) -> Schedule:
    """Return the automatic schedule of a tensor or a list of them, for the current target."""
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
def _task(name: str, plain: Callable[..., Any]) -> Callable[..., Any]:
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
        getattr(sys.modules[f"{__name__.rpartition('.')[0]}.{target}"], compute, None)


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
                target = self.__name__.rpartition(".")[2]
                is_task = target != "generic" and _TUNABLE.match(plain)
                return _task(f"{name}.{target}", getattr(home, plain)) if is_task else getattr(home, plain)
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
