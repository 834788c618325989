"""Tenloom, a tensor compiler. `kernel` makes fast native code of `te` expressions, and `compile` of models."""

import importlib
from typing import TYPE_CHECKING, Any

from tenloom import te
from tenloom.api import auto_schedule, check, kernel
from tenloom.base.context import PassContext
from tenloom.base.errors import (
    ArgumentError,
    BoundsError,
    FormatError,
    MismatchError,
    ProgramError,
    ScheduleError,
    TargetError,
    TenloomError,
)
from tenloom.driver import build, lower
from tenloom.runtime import cpu, device, load_module, nd
from tenloom.runtime.registry import get_global_func, register_func
from tenloom.search.library import Records
from tenloom.target import Target

if TYPE_CHECKING:
    from tenloom import relay, script, tir, topi
    from tenloom.api.models import compile
    from tenloom.api.tuning import TuningResult, tune
    from tenloom.language.model import LanguageModel, LanguageSession
    from tenloom.language.sources import language_model, load
    from tenloom.runtime.model import Model, Session
    from tenloom.search.cluster import Cluster
    from tenloom.view import view

__version__ = "0.1.0"

__all__ = [
    "ArgumentError", "BoundsError", "Cluster", "FormatError", "LanguageModel", "LanguageSession", "MismatchError",
    "Model", "PassContext", "ProgramError", "Records", "ScheduleError", "Session", "Target", "TargetError",
    "TenloomError", "TuningResult", "auto_schedule", "build", "check", "compile", "cpu", "device", "get_global_func",
    "kernel", "language_model", "load", "load_module", "lower", "nd", "register_func", "relay", "script", "te", "tir",
    "topi", "tune", "view",
]  # fmt: skip

_LATER = {
    "compile": "api.models",
    "load": "language.sources",
    "language_model": "language.sources",
    "LanguageModel": "language.model",
    "LanguageSession": "language.model",
    "Model": "runtime.model",
    "Session": "runtime.model",
    "tune": "api.tuning",
    "TuningResult": "api.tuning",
    "Cluster": "search.cluster",
}


def __getattr__(name: str) -> Any:
    """Import on first use what a plain kernel does not need, which keeps `import tenloom` quick."""
    if name not in __all__:
        raise AttributeError(f"module 'tenloom' has no attribute {name!r}")
    module = importlib.import_module(f"tenloom.{_LATER.get(name, name)}")
    return getattr(module, name) if name in _LATER else module
