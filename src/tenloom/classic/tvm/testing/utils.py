"""`tvm.testing.utils`."""

import importlib
import os
from typing import Any

import numpy as np

from tenloom.base.errors import TargetError
from tenloom.classic.tvm import runtime

__all__ = ["assert_allclose", "device_enabled", "enabled_targets"]

DEVICE_KINDS = ("cuda", "opencl", "vulkan", "metal", "rocm")


def assert_allclose(actual: Any, desired: Any, rtol: float = 1e-7, atol: float = 1e-7) -> None:
    """Assert that two arrays have one shape and nearly the same elements. NumPy's own would broadcast them."""
    arrays = [np.asarray(each) for each in (actual, desired)]
    if arrays[0].shape != arrays[1].shape:
        raise AssertionError(f"the shape is {arrays[0].shape}, and should be {arrays[1].shape}")
    found, wanted = (each.astype(np.float32) if each.dtype.name == "bfloat16" else each for each in arrays)
    np.testing.assert_allclose(found, wanted, rtol=rtol, atol=atol)


def kind_of(target: Any) -> str:
    """Return the first word of a target, which need not be one that Tenloom knows."""
    return str(target["kind"] if isinstance(target, dict) else target).strip().partition(" ")[0]


def chosen_targets() -> list[str]:
    """Return the targets in `TVM_TEST_TARGETS`, which `;` separates, or else one of each kind."""
    named = [each.strip() for each in os.environ.get("TVM_TEST_TARGETS", "").split(";") if each.strip()]
    return list(dict.fromkeys(named or ("llvm", *DEVICE_KINDS)))


def device_enabled(target: Any) -> bool:
    """Tell whether tests run on targets of this kind."""
    return kind_of(target) in map(kind_of, chosen_targets()) and runtime.enabled(kind_of(target))


def enabled_targets() -> list[tuple[str, Any]]:
    """Return each chosen target that can run here, with its device."""
    found = [(target, runtime.device(kind_of(target))) for target in chosen_targets() if device_enabled(target)]
    if not found:
        raise TargetError(f"none of TVM_TEST_TARGETS can run here: {'; '.join(chosen_targets())}. Add llvm.")
    return found


def __getattr__(name: str) -> Any:
    """Find a name among those that are imported on first use."""
    if not name.startswith("_"):
        package = __name__.rpartition(".")[0]
        if name == "plugin":
            return importlib.import_module(f"{package}.plugin")
        for part in ("_numerical", "_features", "_fixtures"):
            module = importlib.import_module(f"{package}.{part}")
            if name in module.__all__:
                return getattr(module, name)
        if name.startswith("requires_"):
            return importlib.import_module(f"{package}._features").feature(name.removeprefix("requires_"))
    raise AttributeError(f"Tenloom has no tvm.testing.{name}. docs/classic.md lists what it has.")
