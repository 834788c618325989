"""Decorators that skip tests, or say which targets they are for."""

import importlib.util
import platform
import sys
from collections.abc import Callable
from typing import Any

import pytest

from tenloom.classic.tvm.runtime import enabled
from tenloom.classic.tvm.testing.utils import DEVICE_KINDS, device_enabled, kind_of
from tenloom.runtime import llvm
from tenloom.target.machine import host

__all__ = [
    "exclude_targets", "known_failing_targets", "parametrize_targets", "requires_llvm_minimum_version",
    "requires_package", "skip_if_32bit", "skip_parameterizations", "slow", "uses_gpu", "xfail_parameterizations",
]  # fmt: skip

_INSTRUCTIONS = {"x86_vnni": "avx512vnni", "x86_avx512": "avx512bw", "x86_amx": "amx-int8", "arm_dot": "dotprod"}
_GPU_FEATURES = (*DEVICE_KINDS, "gpu", "tensorcore", "nvptx", "cudnn", "cublas", "cudagraph")


class Marks:
    """Pytest marks as one decorator, which is used with or without parentheses."""

    def __init__(self, *marks: pytest.MarkDecorator) -> None:
        self._marks = marks

    def marks(self, support_required: str = "compile-and-run") -> list[pytest.MarkDecorator]:
        """Return the marks, for `pytest.param`. Code that cannot run here cannot be compiled here either."""
        return [] if support_required == "optional" else list(self._marks)

    def __call__(self, *args: Any, support_required: str = "compile-and-run", **details: Any) -> Any:
        marks = self.marks(support_required)
        if len(args) != 1 or not callable(args[0]):
            return Marks(*marks)
        test = args[0]
        for mark in marks:
            test = mark(test)
        return test


def _skip_unless(available: bool, reason: str) -> pytest.MarkDecorator:
    return pytest.mark.skipif(not available, reason=reason)


def _is_available(name: str) -> bool:
    if name in ("llvm", *DEVICE_KINDS):
        return device_enabled(name)
    if name in _INSTRUCTIONS:
        return _INSTRUCTIONS[name] in host().features
    if name in ("tensorcore", "cudagraph"):
        return device_enabled("cuda")
    if name == "micro":
        return enabled("c")
    if name == "gpu":
        return any(map(device_enabled, DEVICE_KINDS))
    return platform.machine().lower() in {"x86": ("x86_64", "amd64"), "aarch64": ("aarch64", "arm64")}.get(name, ())


def feature(name: str) -> Marks:
    """Return `requires_<name>`. A feature that Tenloom has never heard of is missing, so its tests are skipped."""
    gpu = [pytest.mark.gpu] if name in _GPU_FEATURES else []
    return Marks(_skip_unless(_is_available(name), f"needs {name}"), *gpu)


def uses_gpu(*args: Any) -> Any:
    """Mark a test that uses a GPU if there is one."""
    return Marks(pytest.mark.gpu)(*args)


def slow(*args: Any) -> Any:
    """Mark a test that takes long."""
    return Marks(pytest.mark.slow)(*args)


def requires_llvm_minimum_version(major_version: int) -> Marks:
    """Skip a test unless LLVM is this recent."""
    return Marks(_skip_unless(llvm.binding().llvm_version_info[0] >= major_version, f"needs LLVM {major_version}"))


def _is_installed(package: str) -> bool:
    try:
        return importlib.util.find_spec(package) is not None
    except ImportError:
        return False


def requires_package(*packages: str) -> Marks:
    """Skip a test unless some Python packages are installed."""
    return Marks(*[_skip_unless(_is_installed(package), f"needs the package {package}") for package in packages])


def skip_if_32bit(reason: str) -> Marks:
    """Skip a test in a 32-bit process."""
    return Marks(_skip_unless(sys.maxsize >= 2**32, reason))


def parametrize_targets(*targets: Any) -> Any:
    """Run a test on these targets only, skipping those that are not enabled. Bare, it changes nothing."""
    if len(targets) == 1 and callable(targets[0]):
        return targets[0]
    if not targets:
        return Marks()
    cases = [pytest.param(each, id=str(each), marks=target_marks(each)) for each in targets]
    return Marks(pytest.mark.parametrize("target", cases))


def target_marks(target: Any) -> list[pytest.MarkDecorator]:
    """Return the marks of a test on a target."""
    gpu = [] if kind_of(target) in ("llvm", "c") else [pytest.mark.gpu]
    return [_skip_unless(device_enabled(target), f"{kind_of(target)} is not enabled"), *gpu]


def _noting(attribute: str) -> Callable[..., Callable[[Any], Any]]:
    def note(*values: Any, reason: str = "") -> Callable[[Any], Any]:
        def decorate(test: Any) -> Any:
            setattr(test, attribute, {**getattr(test, attribute, {}), **dict.fromkeys(values, reason)})
            return test

        return decorate

    return note


# The plugin reads these from the test. The first two take kinds of target, and the others the ids of cases.
exclude_targets = _noting("excluded_targets")
known_failing_targets = _noting("failing_targets")
skip_parameterizations = _noting("skipped_cases")
xfail_parameterizations = _noting("failing_cases")
