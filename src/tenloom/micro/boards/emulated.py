"""QEMU's mps2-an386: a Cortex-M4 that counts instructions exactly."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from tenloom.base.text import size_text
from tenloom.micro.boards.board import DEFAULT_TIMEOUT, DEFAULT_TOOL_TIMEOUT, Board, words
from tenloom.micro.boards.errors import BoardError
from tenloom.micro.boards.processes import Process, require_programs, run_tool
from tenloom.micro.boards.project import firmware_file
from tenloom.micro.boards.protocol import Line
from tenloom.runtime.c.sources import Sources

_COMPILER, _EMULATOR = "arm-none-eabi-gcc", "qemu-system-arm"
_INSTALL = "On Debian or Ubuntu: apt-get install qemu-system-arm gcc-arm-none-eabi libnewlib-arm-none-eabi"

# A Cortex-M4 has all the instructions of these, so code for them is compiled and counted as theirs.
_LESSER_CPUS = ("cortex-m0", "cortex-m0plus", "cortex-m3")
_M4 = ["-mcpu=cortex-m4", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"]
_BUILD = [
    "-mthumb", "-O2", "-g1", "-DTENLOOM_MEASURES_STACK", "--specs=nano.specs", "-nostartfiles", "-Wl,--gc-sections",
    "-T", "mps2.ld", "-o", "firmware.elf", "harness.c", "model.c", "mps2.c",
]  # fmt: skip
_RUN = [
    _EMULATOR, "-M", "mps2-an386", "-display", "none", "-monitor", "none", "-serial", "none", "-nic", "none",
    "-semihosting-config", "enable=on,target=native", "-icount", "shift=7,sleep=off", "-kernel", "firmware.elf",
]  # fmt: skip
_MEMORIES = {"FLASH": "4 MiB of flash", "RAM": "16 MiB of RAM"}


class EmulatedBoard(Board):
    """QEMU's mps2-an386, a Cortex-M4 with an FPU. `flags` go to the compiler, after its `-O2`."""

    name, unit = "mps2-an386", "instructions"

    def __init__(
        self, *, flags: Sequence[str] = (), timeout: float = DEFAULT_TIMEOUT, tool_timeout: float = DEFAULT_TOOL_TIMEOUT
    ) -> None:
        super().__init__(timeout, tool_timeout)
        self._flags = words("flags", flags)

    def _files(self) -> Mapping[str, bytes]:
        return {name: firmware_file(name).encode() for name in ("mps2.c", "mps2.ld")}

    def _require(self) -> None:
        require_programs([_COMPILER, _EMULATOR], _INSTALL)

    def _build(self, folder: Path, sources: Sources) -> None:
        cpu = [f"-mcpu={sources.cpu}"] if sources.cpu in _LESSER_CPUS else _M4
        try:
            run_tool(
                [_COMPILER, *cpu, *_BUILD, *self._flags, "-lm"], folder, "building the firmware", self.tool_timeout
            )
        except BoardError as error:
            if found := re.search(r"region .(FLASH|RAM). overflowed", str(error)):
                ram = sources.arena_bytes + sum(port.bytes for port in sources.ports)
                needs = f"Its constants take {size_text(sources.constant_bytes)}, and its tensors {size_text(ram)}."
                what = f"{sources.name} does not fit the emulated board's {_MEMORIES[found[1]]}"
                raise BoardError.here(what, needs) from None
            if re.search(r"(nano\.specs|string\.h)'?: No such file", str(error)):
                raise BoardError.here(f"{_COMPILER} has no C library", _INSTALL) from None
            raise

    def _connect(self, folder: Path) -> Line:
        return Process(_RUN, folder, is_line=True)

    def _locate(self, folder: Path, address: int) -> str:
        command = ["arm-none-eabi-addr2line", "--functions", "--exe=firmware.elf", hex(address)]
        try:
            function, place = run_tool(command, folder, "finding the fault", self.timeout).splitlines()[:2]
        except (BoardError, ValueError):
            return ""
        return "" if function == "??" else f", in {function} ({os.path.basename(place).split()[0]})"
