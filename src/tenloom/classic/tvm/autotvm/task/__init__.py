"""`tvm.autotvm.task`."""

from tenloom.classic.tvm.autotvm.task import dispatcher, relay_integration, space, task, topi_integration
from tenloom.classic.tvm.autotvm.task.dispatcher import (
    ApplyConfig,
    ApplyHistoryBest,
    DispatchContext,
    FallbackContext,
    clear_fallback_cache,
)
from tenloom.classic.tvm.autotvm.task.relay_integration import extract_from_multiple_program, extract_from_program
from tenloom.classic.tvm.autotvm.task.space import ConfigEntity, ConfigSpace
from tenloom.classic.tvm.autotvm.task.task import (
    Task,
    args_to_workload,
    create,
    deserialize_args,
    get_config,
    serialize_args,
    template,
)
from tenloom.classic.tvm.autotvm.task.topi_integration import (
    get_workload,
    register_topi_compute,
    register_topi_schedule,
)

__all__ = [
    "ApplyConfig", "ApplyHistoryBest", "ConfigEntity", "ConfigSpace", "DispatchContext", "FallbackContext", "Task",
    "args_to_workload", "clear_fallback_cache", "create", "deserialize_args", "dispatcher",
    "extract_from_multiple_program", "extract_from_program", "get_config", "get_workload", "register_topi_compute",
    "register_topi_schedule", "relay_integration", "serialize_args", "space", "task", "template", "topi_integration",
]  # fmt: skip
