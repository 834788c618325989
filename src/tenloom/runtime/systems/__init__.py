"""All that native code asks of the operating system that it is built for. `base/system` has the same for Python.

The `.ll` files serve the thread pool and the workspace, and the `.c` files an exported model.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tenloom.base.errors import TargetError
from tenloom.target.machine import system_of


class System(NamedTuple):
    """An operating system, with its format of object code."""

    files: tuple[str, ...]  # The stems of its `.ll` and `.c` files.
    constants: Mapping[str, int]  # Those of its C headers that the `.ll` files use.
    library_suffix: str
    link_flags: tuple[str, ...]  # For an exported model.
    data_section: str  # Directives of the assembler that enter a section for weights, and leave it.
    end_section: str
    object_format: str
    symbol_prefix: str = ""

    def source(self, suffix: str) -> str:
        """Return the text of its files in one language."""
        return "\n".join(Path(__file__).with_name(stem + suffix).read_text(encoding="utf-8") for stem in self.files)

    def visibility(self, *, hidden: Sequence[str] = (), exported: Sequence[str] = ()) -> list[str]:
        """Return the assembly that says which symbols other libraries can see."""
        if self.object_format == "ELF":
            return [f".hidden {symbol}" for symbol in hidden]
        if self.object_format == "COFF":
            return ['.section .drectve,"yn"', *(f'.ascii " -export:{symbol}"' for symbol in exported), self.end_section]
        return []  # Mach-O binds a library's calls to its own definitions, whatever others define.


_LINUX = System(
    files=("posix", "linux"),
    constants={"CLOCK": 1, "_SC_PHYS_PAGES": 85, "_SC_PAGESIZE": 30, "MADV_HUGEPAGE": 14},
    library_suffix=".so",
    link_flags=("-pthread", "-Wl,-z,nodelete"),
    data_section='.pushsection .lrodata,"a",%progbits',
    end_section=".popsection",
    object_format="ELF",
)
_ANDROID_CONSTANTS = {"_SC_PHYS_PAGES": 98, "_SC_PAGESIZE": 39}
_MACOS = System(
    files=("posix", "macos"),
    constants={"CLOCK": 8, "_SC_PHYS_PAGES": 200, "_SC_PAGESIZE": 29},  # CLOCK_MONOTONIC has only microseconds.
    library_suffix=".dylib",
    link_flags=(),
    data_section=".pushsection __WEIGHTS,__const",
    end_section=".popsection",
    object_format="Mach-O",
    symbol_prefix="_",
)
_WINDOWS = System(
    files=("windows",),
    constants={},
    library_suffix=".dll",
    link_flags=("-static",),  # So that it needs none of MinGW's own DLLs.
    data_section='.section .weights,"dr"',
    end_section=".text",
    object_format="COFF",
)
_SYSTEMS = {"linux": _LINUX, "macos": _MACOS, "windows": _WINDOWS}

LIBRARY_SUFFIXES = tuple(each.library_suffix for each in _SYSTEMS.values())


def system_for(triple: str) -> System:
    """Return a triple's system, or raise if the runtime is not written for it."""
    if (name := system_of(triple)) not in _SYSTEMS:
        raise TargetError.here(f"Tenloom's runtime is for Linux, macOS and Windows, and not for {triple}")
    found = _SYSTEMS[name]
    if name == "linux" and triple.startswith("x86"):  # Its linkers put a large section after all others.
        found = found._replace(data_section='.pushsection .lrodata,"al",%progbits')
    return found._replace(constants={**found.constants, **_ANDROID_CONSTANTS}) if "android" in triple else found
