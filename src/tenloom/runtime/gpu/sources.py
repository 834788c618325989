"""Reading a module's GPU kernels."""

import os
from pathlib import Path

from tenloom.base.errors import ArgumentError, explain, user_line
from tenloom.base.files import extension, replacing
from tenloom.runtime.gpu import nvrtc
from tenloom.runtime.gpu.code import GpuCode

_SOURCE_FORMATS = {"cuda": ("cu", "ptx"), "opencl": ("cl",)}


class DeviceModule:
    """The kernels that a module launches. `type_key` is "cuda" or "opencl"."""

    def __init__(self, code: GpuCode) -> None:
        self._code, self.type_key = code, code.kind
        self._formats = (*_SOURCE_FORMATS[code.kind], *["cubin"] * bool(code.binary))

    def __repr__(self) -> str:
        return f"<DeviceModule {self.type_key}: {', '.join(kernel.name for kernel in self._code.kernels)}>"

    def get_source(self, fmt: str = "") -> str:
        """Return the source (`cu` or `cl`, the default), or for CUDA the `ptx` that it compiles to."""
        formats = _SOURCE_FORMATS[self.type_key]
        if fmt not in ("", *formats):
            remedy = f"The formats are: {', '.join(formats)}."
            raise ArgumentError(explain(f"there is no source in the format {fmt!r}", user_line(), remedy))
        if fmt == "ptx":
            return nvrtc.compiled(self._code.source, self._code.arch, "PTX").rstrip(b"\0").decode()
        return self._code.source

    def _stored(self, fmt: str) -> bytes:
        return self._code.binary if fmt == "cubin" and fmt in self._formats else self.get_source(fmt).encode()

    def save(self, file_name: str | os.PathLike[str], fmt: str = "") -> None:
        """Write a source, or for CUDA the `cubin`. The default is the file's suffix."""
        data = self._stored(fmt or extension(file_name).lstrip("."))
        with replacing(Path(file_name)) as scratch:
            scratch.write_bytes(data)
