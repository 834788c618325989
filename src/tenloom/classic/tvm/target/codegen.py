"""`tvm.target.codegen`: questions about LLVM and about CPUs."""

import functools
import subprocess
import sys
import zlib
from collections.abc import Sequence
from typing import Any

from tenloom.base.errors import TenloomError
from tenloom.runtime import llvm
from tenloom.target import cpus
from tenloom.target.machine import Machine, host
from tenloom.target.target import resolve

__all__ = [
    "llvm_cpu_has_features", "llvm_get_cpu_archlist", "llvm_get_cpu_features", "llvm_get_intrinsic_name",
    "llvm_get_system_cpu", "llvm_get_system_triple", "llvm_lookup_intrinsic_id", "llvm_version_major",
    "target_has_features",
]  # fmt: skip

_PARSE = "import sys, llvmlite.binding as llvm; print(flush=True); llvm.parse_assembly(sys.argv[1])"

_intrinsics: dict[int, str] = {}


def llvm_version_major(allow_none: bool = False) -> int:
    """Return LLVM's version. It is always there, so the answer is never None."""
    return int(llvm.binding().llvm_version_info[0])


def _machine(target: Any) -> Machine:
    return resolve(target).host_machine


def llvm_get_cpu_features(target: Any = None) -> list[str]:
    """Return the features that code for a target may use."""
    return sorted(_machine(target).features)


def target_has_features(cpu_features: str | Sequence[str], target: Any = None) -> bool:
    """Tell whether code for a target, by default the enclosing one, may use all of some features."""
    return _machine(target).features.issuperset([cpu_features] if isinstance(cpu_features, str) else cpu_features)


llvm_cpu_has_features = target_has_features


def llvm_get_cpu_archlist(target: Any = None) -> list[str]:
    """Return what `-mcpu` can be, for a target's architecture."""
    return sorted(cpus.CPUS.get(_machine(target).arch, ()))


def llvm_get_system_cpu() -> str:
    """Return the name of this machine's CPU."""
    return host().cpu


def llvm_get_system_triple() -> str:
    """Return this machine's triple."""
    return host().triple


@functools.cache
def llvm_lookup_intrinsic_id(name: str) -> int:
    """Return a number for an intrinsic, or 0 if LLVM has none of that name. It is not LLVM's own number."""
    if not name.startswith("llvm.") or not name.replace(".", "_").isidentifier():
        return 0
    # Only LLVM's parser can be asked. It may abort on a known intrinsic with the wrong signature, so it runs apart.
    text = f"define void @f() {{ call void @{name}() ret void }}"
    trial = subprocess.run([sys.executable, "-c", _PARSE, text], capture_output=True, text=True, check=False)
    if "unknown intrinsic" in trial.stderr:
        return 0
    if not trial.stdout:
        raise TenloomError.here(f"LLVM could not be asked about {name}", *trial.stderr.splitlines()[-1:])
    _intrinsics[number := zlib.crc32(name.encode()) >> 1 | 1] = name
    return number


def llvm_get_intrinsic_name(intrin_id: int) -> str:
    """Return the name for a number from `llvm_lookup_intrinsic_id`."""
    return _intrinsics[intrin_id]
