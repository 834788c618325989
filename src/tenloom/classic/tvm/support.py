"""`tvm.support`."""

import collections

from tenloom.classic import absent
from tenloom.runtime import llvm

__all__ = ["describe", "libinfo"]

_PARTS = ("CUDA", "GRAPH_EXECUTOR", "LLVM", "MICRO", "OPENCL", "PROFILER", "RANDOM", "SORT")


def libinfo() -> dict[str, str]:
    """Return the parts that there are, as classic TVM's build options. Any other is "OFF"."""
    version = ".".join(map(str, llvm.binding().llvm_version_info))
    return collections.defaultdict(lambda: "OFF", {f"USE_{part}": "ON" for part in _PARTS}, LLVM_VERSION=version)


def describe() -> None:
    """Print `libinfo`."""
    for name, value in libinfo().items():
        print(f"{name}: {value}")


__getattr__ = absent.attributes(__name__)
