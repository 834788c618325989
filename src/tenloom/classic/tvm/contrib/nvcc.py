"""`tvm.contrib.nvcc`: compiling CUDA source, and what a generation of GPU can do. NVRTC stands in for nvcc."""

import re
from pathlib import Path
from typing import Any

from tenloom.base.errors import ArgumentError
from tenloom.classic import absent
from tenloom.runtime.gpu import nvrtc
from tenloom.target import Target

__all__ = [
    "compile_cuda",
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


def compile_cuda(
    code: str, target_format: str = "ptx", arch: Any = None, options: Any = None, path_target: Any = None,
    *, target: str | None = None,
) -> bytearray:  # fmt: skip
    """Return source as "ptx" or a "cubin". A "fatbin" is for one architecture, so it is a cubin too.

    `arch` is such as "sm_80", or nvcc's arguments that name one. `target` is the earlier name of `target_format`.
    """
    if (kind := target or target_format) not in ("ptx", "cubin", "fatbin"):
        raise ArgumentError.here(f"CUDA source cannot be compiled to {kind!r}", "Use ptx, cubin or fatbin.")
    named = set(re.findall(r"(?:sm|compute)_(\d+[af]?)", str(arch)))
    if arch and len(named) != 1:
        raise ArgumentError.here(f"arch is {arch!r}", 'Name one architecture, such as "sm_80".')
    enclosing = Target(Target.current() or "cuda")
    number = named.pop() if arch else enclosing.attrs.get("arch") or get_target_compute_version().replace(".", "")
    given = options.split() if isinstance(options, str) else list(options or ())
    # NVRTC always optimizes, and does not take nvcc's option for that.
    extra = [each for each in given if each not in ("-O2", "-O3")]
    result = nvrtc.compiled(code, f"sm_{number.removeprefix('sm_')}", "PTX" if kind == "ptx" else "CUBIN", extra)
    result = result.rstrip(b"\0") if kind == "ptx" else result
    if path_target is not None:
        Path(path_target).write_bytes(result)
    return bytearray(result)


__getattr__ = absent.attributes(__name__)
