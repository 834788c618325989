"""What the compiler knows about a GPU. Rules and code generation read this, never a GPU's name."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from tenloom.base.errors import TargetError, explain, user_line

MAX_LOCAL_BYTES = 512 * 1024  # For one buffer of one thread.

# For each generation of CUDA: the KiB of shared memory that a block may have, and a typical count of multiprocessors.
_GENERATIONS = {
    75: (64, 40),
    80: (163, 108),
    86: (99, 84),
    87: (163, 16),
    89: (99, 128),
    90: (227, 132),
    100: (227, 148),
    103: (227, 148),
    110: (227, 20),
    120: (99, 170),
    121: (99, 48),
}
DEFAULT_ARCH = "sm_90"

# The target's options, and the fields that they set.
OPTIONS = {
    "max_num_threads": "max_threads",
    "max_shared_memory_per_block": "shared_bytes",
    "max_threads_per_block": "max_threads",
    "multiprocessors": "multiprocessors",
}
# The options that only describe the device, for programs to read.
FACTS = ("l2_cache_size_bytes", "registers_per_block", "thread_warp_size")


@dataclass(frozen=True)
class Gpu:
    """A GPU: its threads, shared memory and instructions."""

    kind: str  # "cuda" or "opencl".
    arch: str = ""  # For CUDA, such as "sm_90".
    max_threads: int = 1024  # In a block.
    shared_bytes: int = 48 * 1024  # For a block.
    warp_size: int = 1  # The threads that can exchange registers.
    multiprocessors: int = 16
    max_block: tuple[int, int, int] = (1024, 1024, 1024)
    max_grid: tuple[int, int, int] = (2**31 - 1, 2**31 - 1, 2**31 - 1)

    @property
    def generation(self) -> int:
        """The number in `arch`, such as 90. For OpenCL, 0."""
        return int(re.sub(r"\D", "", self.arch) or 0)

    @property
    def copies_asynchronously(self) -> bool:
        """Whether a thread can carry on while its copy from global to shared memory is under way."""
        return self.generation >= 80

    @property
    def has_tensor_cores(self) -> bool:
        """Whether there are instructions that multiply float16 matrices."""
        return self.kind == "cuda"

    @property
    def has_warpgroups(self) -> bool:
        """Whether four warps can multiply matrices in shared memory together. Only Hopper's can."""
        return self.generation == 90


def shared_bytes_of(arch: str) -> int:
    """Return the shared memory that a block may have, also on a generation that is too old to build for."""
    return _GENERATIONS.get(int(arch.removeprefix("sm_")), (48,))[0] * 1024


def typical_cuda(arch: str) -> Gpu:
    """Return a GPU of some generation."""
    found = re.fullmatch(r"sm_(\d+)[af]?", arch)
    if found is None or int(found[1]) not in _GENERATIONS:
        known = ", ".join(f"sm_{number}" for number in _GENERATIONS)
        raise TargetError(explain(f"unknown CUDA architecture {arch!r}", user_line(), f"The known ones are: {known}."))
    return cuda_gpu(arch, _GENERATIONS[int(found[1])][0] * 1024, _GENERATIONS[int(found[1])][1])


def cuda_gpu(arch: str, shared_bytes: int, multiprocessors: int) -> Gpu:
    """Return a CUDA GPU, with the limits that all of them share."""
    return Gpu("cuda", arch, 1024, shared_bytes, 32, multiprocessors, (1024, 1024, 64), (2**31 - 1, 65535, 65535))


# Each gives the first GPU of a kind that is present, if there is one. Only the runtime can ask, so it adds its own.
PROBES: list[Callable[[str], Gpu | None]] = []


def present(kind: str) -> Gpu | None:
    """Return this machine's first GPU of a kind."""
    return next(filter(None, (probe(kind) for probe in PROBES)), None)


def describe(kind: str, options: Mapping[str, Any], present: Gpu | None) -> Gpu:
    """Return the GPU that target options name. What they leave out is taken from the one present, if there is one."""
    arch = options.get("arch")
    if kind != "cuda":
        if arch:
            raise TargetError(explain(f"-arch={arch} does not apply to {kind}", user_line(), "Leave it out."))
        gpu = present or Gpu(kind)
    elif present is not None and (arch or present.arch).rstrip("af") == present.arch:
        gpu = replace(present, arch=arch or present.arch)
    else:
        gpu = typical_cuda(arch or DEFAULT_ARCH)
    if kind == "cuda" and options.get("thread_warp_size", gpu.warp_size) != gpu.warp_size:
        raise TargetError(explain(f"a CUDA warp has {gpu.warp_size} threads", user_line(), "Leave the option out."))
    for option in OPTIONS.keys() & options.keys():
        if options[option] < 1:
            raise TargetError(explain(f"-{option} must be at least 1", user_line()))
    given = sorted(((options[option], field) for option, field in OPTIONS.items() if option in options), reverse=True)
    return replace(gpu, **{field: value for value, field in given})  # Of two limits on one thing, the lower holds.
