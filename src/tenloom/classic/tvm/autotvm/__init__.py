"""`tvm.autotvm`: tuning of templates, on Tenloom's engine. See docs/classic-tuning.md."""

from tenloom.classic import absent, paths
from tenloom.classic.tvm.autotvm import measure, record, task, tophub, tuner, utils
from tenloom.classic.tvm.autotvm.measure import (
    LocalBuilder,
    LocalRunner,
    MeasureErrorNo,
    MeasureInput,
    MeasureResult,
    RPCRunner,
    measure_option,
)
from tenloom.classic.tvm.autotvm.task import (
    ConfigEntity,
    ConfigSpace,
    DispatchContext,
    FallbackContext,
    create,
    get_config,
    register_topi_compute,
    register_topi_schedule,
    template,
)
from tenloom.classic.tvm.autotvm.task.contexts import GLOBAL_SCOPE
from tenloom.classic.tvm.autotvm.task.task import TASK_PROVIDERS as _TASK_PROVIDERS
from tenloom.classic.tvm.autotvm.tuner import callback
from tenloom.classic.tvm.topi.backends import register_task as _register_topi_task

_TASK_PROVIDERS.append(_register_topi_task)

ApplyHistoryBest = apply_history_best = apply_graph_best = task.ApplyHistoryBest

__all__ = [
    "GLOBAL_SCOPE", "ConfigEntity", "ConfigSpace", "DispatchContext", "FallbackContext", "LocalBuilder", "LocalRunner",
    "MeasureErrorNo", "MeasureInput", "MeasureResult", "RPCRunner", "apply_graph_best", "apply_history_best",
    "callback", "create", "get_config", "measure", "measure_option", "record", "register_topi_compute",
    "register_topi_schedule", "task", "template", "tophub", "tuner", "utils",
]  # fmt: skip

__getattr__ = absent.attributes(__name__)
paths.add_submodules(__name__, "env")
paths.add_submodule(__name__, "util", utils)
paths.add_submodule(__name__, "callback", callback)
