"""A pytest plugin that puts driver.cpp in the place of the NVIDIA driver, beneath the real `cuda.bindings`.

A C++ compiler takes NVRTC's place, and traps on a misaligned vector or a signed overflow.
"""

import ctypes
import functools
import hashlib
import re
import subprocess
import tempfile
from pathlib import Path

from tenloom.runtime.gpu import nvrtc

_HERE, _SCRATCH = Path(__file__).parent, tempfile.TemporaryDirectory()
_COMPILER = ["g++", "-std=c++20", "-w", "-Wno-psabi", "-fPIC"]
_TRAPS = [
    "-fsanitize=alignment,signed-integer-overflow,shift-exponent,integer-divide-by-zero,bounds",
    "-fsanitize-undefined-trap-on-error",
]
_ASM = r'(?s)asm(?: volatile)?\("(?P<text>[^"]*)"(?P<operands>.*?)\);'
_INSTRUCTIONS = r"cvt|cp.async(.bulk|.commit_group|.wait_group)?|mbarrier.\w+|wgmma.mma_async"
_real_compiler = nvrtc.compiled


def _library(name, text, *flags):
    path = Path(_SCRATCH.name, name)
    if not path.exists():
        command = [*_COMPILER, "-shared", *flags, "-o", path, "-x", "c++", "-"]
        subprocess.run(command, input=text.encode(), check=True)
    return path


@functools.cache
def _header():
    path = Path(_SCRATCH.name, "device.h")
    subprocess.run([*_COMPILER, *_TRAPS, "-o", f"{path}.gch", _HERE / "device.h"], check=True)
    return path


def _emulated(asm):
    """Turns an asm statement into a call of ptx.h."""
    text, outputs, inputs = asm["text"], [], []
    for kind, operand in re.findall(r'"([=+]?)\w"(\(.*?\))(?=, "|\s*:|$)', asm["operands"]):
        (outputs if kind else inputs).append(f"&{operand}" if kind else operand)
    name = re.sub(r"\W", "_", found[0]) if (found := re.search(_INSTRUCTIONS, text)) else "nothing"
    assert found or re.match(r"$|fence.proxy|wgmma.(fence|commit_group|wait_group)", text), text
    listed = ", ".join([f'"{text}"', f"{{{', '.join(outputs)}}}", *inputs])
    return f"ptx::{name}({listed});"


def _compiled(source, arch, product="CUBIN"):
    if product != "CUBIN" or "no_such_function" in source:
        return _real_compiler(source, arch, product)
    text = re.sub(r"#include <mma.h>|extern __shared__.*", "", re.sub(_ASM, _emulated, source))
    exports = "".join(f"EXPORT({name})" for name in re.findall(r"__global__.*\n(\w+)\(", source))
    flags = "-include", _header(), *_TRAPS
    return b"\x7fELF%s\0" % bytes(_library(hashlib.sha256(source.encode()).hexdigest(), text + exports, *flags))


nvrtc.compiled = _compiled
driver = ctypes.CDLL(_library("libcuda.so.1", (_HERE / "driver.cpp").read_text(), "-Wl,-soname,libcuda.so.1"))
driver.fake_take_calls.restype = ctypes.c_char_p


def take_calls():
    """The calls since the last time, less those that enter and leave a context."""
    return [name for name in driver.fake_take_calls().decode().split() if not name.startswith("cuCtxP")]
