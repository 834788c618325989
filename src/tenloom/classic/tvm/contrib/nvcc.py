"""`tvm.contrib.nvcc`: what a generation of GPU can do. Kernels compile with NVRTC, so nothing here runs nvcc."""

from typing import Any

from tenloom.base.errors import ArgumentError
from tenloom.target import Target

__all__ = [
    "get_target_compute_version",
    "have_bf16",
    "have_fp16",
    "have_int8",
    "have_tensorcore",
    "parse_compute_version",
]


def parse_compute_version(compute_version: str) -> tuple[int, int]:
    """Return the two numbers of a version such as "9.0"."""
    major, _, minor = str(compute_version).partition(".")
    if not (major.isdecimal() and minor.isdecimal()):
        raise ArgumentError(f'{compute_version!r} is not a compute version, such as "9.0"')
    return int(major), int(minor)


def get_target_compute_version(target: Any = None) -> str:
    """Return the version of a CUDA target: the one given, or else the enclosing one, or else the GPU present."""
    gpu = Target(target or Target.current() or "cuda").machine.gpu
    if gpu is None or gpu.kind != "cuda":
        raise ArgumentError("only a cuda target has a compute version")
    return "{}.{}".format(*divmod(gpu.generation, 10))


def have_fp16(compute_version: str) -> bool:
    """Tell whether there is float16 arithmetic."""
    return parse_compute_version(compute_version) >= (5, 3)


def have_int8(compute_version: str) -> bool:
    """Tell whether there are dot products of int8."""
    return parse_compute_version(compute_version) >= (6, 1)


def have_bf16(compute_version: str) -> bool:
    """Tell whether there is bfloat16 arithmetic."""
    return parse_compute_version(compute_version) >= (8, 0)


def have_tensorcore(compute_version: str | None = None, target: Any = None) -> bool:
    """Tell whether there are tensor cores."""
    return parse_compute_version(compute_version or get_target_compute_version(target)) >= (7, 0)
