"""A pytest plugin that puts driver.cpp in the place of the NVIDIA driver, beneath the real `cuda.bindings`.

A C++ compiler takes NVRTC's place, and traps on a misaligned vector or a signed overflow.
"""

import ctypes
import hashlib
import re
import subprocess
import tempfile
from pathlib import Path

from tenloom.runtime.gpu import nvrtc

_HERE, _SCRATCH = Path(__file__).parent, tempfile.TemporaryDirectory()
_TRAPS = "-fsanitize=alignment,signed-integer-overflow,shift-exponent,integer-divide-by-zero,bounds"
_real_compiler = nvrtc.compiled


def _library(name, text, *flags):
    path = Path(_SCRATCH.name, name)
    if not path.exists():
        command = ["g++", "-std=c++20", "-w", "-shared", "-fPIC", *flags, "-o", path, "-x", "c++", "-"]
        subprocess.run(command, input=text.encode(), check=True)
    return path


def _compiled(source, arch, product="CUBIN"):
    if product != "CUBIN" or "no_such_function" in source:
        return _real_compiler(source, arch, product)
    text = re.sub(r"#include <mma.h>|extern __shared__.*", "", re.sub(r'asm\("cvt.*', "convert(result, a);", source))
    exports = "".join(f"EXPORT({name})" for name in re.findall(r"__global__.*\n(\w+)\(", source))
    flags = "-include", _HERE / "device.h", _TRAPS, "-fsanitize-undefined-trap-on-error"
    return b"\x7fELF%s\0" % bytes(_library(hashlib.sha256(source.encode()).hexdigest(), text + exports, *flags))


nvrtc.compiled = _compiled
driver = ctypes.CDLL(_library("libcuda.so.1", (_HERE / "driver.cpp").read_text(), "-Wl,-soname,libcuda.so.1"))
driver.fake_take_calls.restype = ctypes.c_char_p


def take_calls():
    """The calls since the last time, less those that enter and leave a context."""
    return [name for name in driver.fake_take_calls().decode().split() if not name.startswith("cuCtx")]
