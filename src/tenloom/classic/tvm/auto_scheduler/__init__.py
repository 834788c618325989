"""`tvm.auto_scheduler`: tuning without templates, on Tenloom's engine. See docs/classic-tuning.md."""

from tenloom.classic import absent, paths
from tenloom.classic.tvm.auto_scheduler import utils
from tenloom.classic.tvm.auto_scheduler.compute_dag import ComputeDAG, LayoutRewriteOption
from tenloom.classic.tvm.auto_scheduler.cost_model import RandomModel, XGBModel
from tenloom.classic.tvm.auto_scheduler.dispatcher import ApplyHistoryBest, is_auto_scheduler_enabled
from tenloom.classic.tvm.auto_scheduler.measure import (
    LocalBuilder,
    LocalRPCMeasureContext,
    LocalRunner,
    MeasureInput,
    MeasureResult,
    RPCRunner,
)
from tenloom.classic.tvm.auto_scheduler.measure_record import (
    RecordReader,
    RecordToFile,
    load_best_record,
    load_records,
    save_records,
)
from tenloom.classic.tvm.auto_scheduler.search_policy import EmptyPolicy, PreloadMeasuredStates, SketchPolicy
from tenloom.classic.tvm.auto_scheduler.search_task import HardwareParams, SearchTask, auto_schedule, create_task
from tenloom.classic.tvm.auto_scheduler.searching import TuningOptions
from tenloom.classic.tvm.auto_scheduler.sketch_rules import PreloadCustomSketchRule
from tenloom.classic.tvm.auto_scheduler.task_scheduler import TaskScheduler, extract_tasks
from tenloom.classic.tvm.auto_scheduler.workload_registry import make_workload_key, register_workload

load_best = load_best_record

__all__ = [
    "ApplyHistoryBest",
    "ComputeDAG",
    "EmptyPolicy",
    "HardwareParams",
    "LayoutRewriteOption",
    "LocalBuilder",
    "LocalRPCMeasureContext",
    "LocalRunner",
    "MeasureInput",
    "MeasureResult",
    "PreloadCustomSketchRule",
    "PreloadMeasuredStates",
    "RPCRunner",
    "RandomModel",
    "RecordReader",
    "RecordToFile",
    "SearchTask",
    "SketchPolicy",
    "TaskScheduler",
    "TuningOptions",
    "XGBModel",
    "auto_schedule",
    "create_task",
    "extract_tasks",
    "is_auto_scheduler_enabled",
    "load_best",
    "load_best_record",
    "load_records",
    "make_workload_key",
    "register_workload",
    "save_records",
    "utils",
]  # fmt: skip

paths.add_submodules(__name__, "relay_integration")


__getattr__ = absent.attributes(__name__)
