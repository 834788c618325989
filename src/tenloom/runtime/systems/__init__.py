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
    hide: str  # The directive that keeps a symbol within its library. Without one, libraries list what they export.
    symbol_prefix: str = ""

    def source(self, suffix: str) -> str:
        """Return the text of its files in one language."""
        return "\n".join(Path(__file__).with_name(stem + suffix).read_text(encoding="utf-8") for stem in self.files)

    def visibility(self, *, hidden: Sequence[str] = (), exported: Sequence[str] = ()) -> list[str]:
        """Return the assembly that says which symbols other libraries can see."""
        if self.hide:
            return [f"{self.hide} {self.symbol_prefix}{symbol}" for symbol in hidden]
        return ['.section .drectve,"yn"', *(f'.ascii " -export:{symbol}"' for symbol in exported), self.end_section]


# The pool's threads run a library's code until the process ends, so none is ever unloaded. Here a flag says so.
_LINUX = System(
    files=("posix", "linux"),
    constants={"CLOCK": 1, "_SC_PHYS_PAGES": 85, "_SC_PAGESIZE": 30, "MADV_HUGEPAGE": 14},
    library_suffix=".so",
    link_flags=("-pthread", "-Wl,-z,nodelete"),
    data_section='.pushsection .lrodata,"a",%progbits',
    end_section=".popsection",
    hide=".hidden",
)
_ANDROID = _LINUX._replace(constants={**_LINUX.constants, "_SC_PHYS_PAGES": 98, "_SC_PAGESIZE": 39})
_LINUX_X86 = _LINUX._replace(data_section='.pushsection .lrodata,"al",%progbits')
_MACOS = System(
    files=("posix", "macos"),
    constants={"CLOCK": 8, "_SC_PHYS_PAGES": 200, "_SC_PAGESIZE": 29},  # CLOCK_MONOTONIC has only microseconds.
    library_suffix=".dylib",
    link_flags=(),
    data_section=".pushsection __WEIGHTS,__const",
    end_section=".popsection",
    hide=".private_extern",
    symbol_prefix="_",
)
_WINDOWS = System(
    files=("windows",),
    constants={},
    library_suffix=".dll",
    link_flags=("-static",),  # So that it needs none of MinGW's own DLLs.
    data_section='.section .weights,"dr"',
    end_section=".text",
    hide="",
)
_SYSTEMS = {"linux": _LINUX, "macos": _MACOS, "windows": _WINDOWS}

LIBRARY_SUFFIXES = tuple(each.library_suffix for each in _SYSTEMS.values())


def system_for(triple: str) -> System:
    """Return a triple's system, or raise if the runtime is not written for it."""
    if (name := system_of(triple)) not in _SYSTEMS:
        raise TargetError.here(f"Tenloom's runtime is for Linux, macOS and Windows, and not for {triple}")
    if name == "linux" and "android" in triple:
        return _ANDROID._replace(data_section=_LINUX_X86.data_section) if triple.startswith("x86") else _ANDROID
    return _LINUX_X86 if name == "linux" and triple.startswith("x86") else _SYSTEMS[name]
