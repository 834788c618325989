"""This machine as a board: the same firmware, as a process."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from tenloom.micro.boards.board import DEFAULT_TIMEOUT, DEFAULT_TOOL_TIMEOUT, Board, words
from tenloom.micro.boards.processes import Process, require_programs, run_tool
from tenloom.micro.boards.project import firmware_file
from tenloom.micro.boards.protocol import Line
from tenloom.runtime.c.host import compiler_command
from tenloom.runtime.c.sources import Sources

_SANITIZERS = ["-O1", "-g", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]


class HostBoard(Board):
    """This machine, through `$CC` or `cc`. With `sanitize`, a bad access or undefined behaviour is a fault."""

    name, unit = "host", "nanoseconds"

    def __init__(
        self,
        *,
        sanitize: bool = False,
        flags: Sequence[str] = (),
        timeout: float = DEFAULT_TIMEOUT,
        tool_timeout: float = DEFAULT_TOOL_TIMEOUT,
    ) -> None:
        super().__init__(timeout, tool_timeout)
        self._compiler = compiler_command()
        self._flags = [*(_SANITIZERS if sanitize else ["-O2"]), *words("flags", flags)]
        if sanitize:
            self.name = "host, under the sanitizers"
            self._guard_bytes = 0  # The sanitizer's own guards catch reads too.

    def _files(self) -> Mapping[str, bytes]:
        return {"host.c": firmware_file("host.c").encode()}

    def _require(self) -> None:
        require_programs(self._compiler[:1], "Name a C compiler in CC, or on Debian or Ubuntu: apt-get install gcc")

    def _build(self, folder: Path, sources: Sources) -> None:
        command = [*self._compiler, "-o", "firmware", "harness.c", "model.c", "host.c", *self._flags, "-lm"]
        run_tool(command, folder, "building the firmware", self.tool_timeout)

    def _connect(self, folder: Path) -> Line:
        return Process([str(folder / "firmware")], folder, is_line=True)
