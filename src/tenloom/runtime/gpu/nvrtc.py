"""Compiles CUDA source with NVRTC, which needs no GPU and no driver."""

import functools
import os
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tenloom.base.errors import TargetError, explain, user_line
from tenloom.runtime import cache
from tenloom.runtime.gpu.driver import library

_FIRST_WITH_HEADERS = (13, 5)
_HEADERS = ("mma.h", "crt/mma.h")


@functools.cache
def _loaded() -> tuple[Any, tuple[int, int]]:
    nvrtc = library("cuda.bindings.nvrtc", "cuda")
    try:
        return nvrtc, tuple(_checked(nvrtc.nvrtcVersion()))
    except RuntimeError as error:
        remedy = 'Install it with: pip install "tenloom[cuda]"'
        raise TargetError(
            explain("cuda needs NVRTC, which cannot be loaded", user_line(), str(error), remedy)
        ) from None


def _checked(outcome: tuple[Any, ...]) -> Any:
    status, *results = outcome
    if status:
        raise TargetError(f"NVRTC failed with {status.name}")
    return results[0] if len(results) == 1 else results


def _fetched(program: Any, what: str) -> bytes:
    nvrtc = _loaded()[0]
    data = bytearray(_checked(getattr(nvrtc, f"nvrtcGet{what}Size")(program)))
    _checked(getattr(nvrtc, f"nvrtcGet{what}")(program, data))
    return bytes(data)


@functools.cache
def _temporary_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="tenloom-")


def _header_folder(version: tuple[int, int]) -> Path:
    """Return where NVRTC may unpack its headers: in the compile cache, if that can be written."""
    folder = cache.cache_folder() / "cuda-{}.{}".format(*version)
    try:
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder if folder.exists() else folder.parent).close()
    except OSError:
        return Path(_temporary_folder().name, folder.name)
    return folder


def _header_options(version: tuple[int, int]) -> list[str]:
    """Say where `mma.h` is. An older NVRTC, such as PyTorch brings, has no headers of its own."""
    if version >= _FIRST_WITH_HEADERS:
        return [f"--use-bundled-headers={_header_folder(version)}"]
    roots = [Path(each, "nvidia", f"cu{version[0]}") for each in sys.path]
    roots += map(Path, filter(None, [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]))
    holders = [next((root for root in roots if (root / "include" / name).exists()), None) for name in _HEADERS]
    if None in holders:
        what = "wmma needs CUDA's headers, and NVRTC {}.{} has none".format(*version)
        remedy = "Set CUDA_HOME to a toolkit, or: pip install nvidia-cuda-runtime nvidia-cuda-crt"
        raise TargetError(explain(what, user_line(), remedy))
    return [f"--include-path={root}/include" for root in dict.fromkeys(holders)]


def compiled(source: str, arch: str, product: str = "CUBIN", extra: Sequence[str] = ()) -> bytes:
    """Return a source's `CUBIN` or `PTX` for an architecture, from the compile cache if it is there."""
    nvrtc, version = _loaded()
    options = [f"--gpu-architecture={arch}", "--std=c++17", "--fmad=false", "--disable-warnings"]
    replaced = {f"--{each.lstrip('-').partition('=')[0]}" for each in extra}
    options = [*(each for each in options if each.partition("=")[0] not in replaced), *extra]
    key = repr(("nvrtc", version, options, product, source))
    if (known := cache.recall(key)) is not None:
        return known
    if "#include" in source:
        options += _header_options(version)
    program = _checked(nvrtc.nvrtcCreateProgram(source.encode(), b"kernels.cu", 0, [], []))
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
        if status:
            log = _fetched(program, "ProgramLog").rstrip(b"\0").decode(errors="replace").strip().splitlines()
            raise TargetError(
                explain(f"NVRTC cannot compile the kernels for {arch}: {status.name}", user_line(), *log[:20])
            )
        result = _fetched(program, product)
    finally:
        _checked(nvrtc.nvrtcDestroyProgram(program))
    cache.remember(key, result)
    return result
