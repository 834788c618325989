"""`tvm.meta_schedule`: tuning by sampled traces, on Tenloom's engine. See docs/classic-tuning.md."""

from tenloom.classic import absent, paths
from tenloom.classic.tvm.meta_schedule import database, relay_integration, runner, space_generator, tir_integration
from tenloom.classic.tvm.meta_schedule.database import Database
from tenloom.classic.tvm.meta_schedule.relay_integration import ExtractedTask, compile_relay, tune_relay
from tenloom.classic.tvm.meta_schedule.space_generator import TuneContext
from tenloom.classic.tvm.meta_schedule.tir_integration import compile_tir, tune_tir

__all__ = [
    "Database", "ExtractedTask", "TuneContext", "compile_relay", "compile_tir", "database", "relay_integration",
    "runner", "space_generator", "tir_integration", "tune_relay", "tune_tir",
]  # fmt: skip

paths.add_submodule(__name__, "builder", runner)


__getattr__ = absent.attributes(__name__)
