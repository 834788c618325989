"""What `Executor` and `Runtime` share: a name from a table, with options."""

from collections.abc import Mapping
from typing import Any, ClassVar

from tenloom.base.errors import ArgumentError

_TYPE_NAMES = {bool: "IntImm", int: "IntImm", str: "runtime.String"}


class Configured:
    """A choice by name. Its options are read by subscript."""

    _OPTIONS: ClassVar[Mapping[str, Mapping[str, type]]]
    _DEFAULTS: ClassVar[Mapping[str, Any]] = {}

    def __init__(self, name: str, options: Mapping[str, Any] | None = None) -> None:
        known, kind = self._known(name), type(self).__name__
        for option, value in (options or {}).items():
            if option not in known:
                raise ArgumentError.here(f"{kind}({name!r}) has no option {option!r}", f"It has: {', '.join(known)}.")
            if not isinstance(value, str if known[option] is str else int):
                raise ArgumentError.here(
                    f"the option {option!r} of {kind} is {value!r}, not a {known[option].__name__}"
                )
        self.name, self._attrs = name, {**self._DEFAULTS, **(options or {})}

    @classmethod
    def _known(cls, name: str) -> Mapping[str, type]:
        if name not in cls._OPTIONS:
            raise ArgumentError.here(
                f"there is no {cls.__name__} named {name!r}", f"There are: {', '.join(cls._OPTIONS)}."
            )
        return cls._OPTIONS[name]

    @classmethod
    def list_registered(cls) -> list[str]:
        """Return the names to choose from."""
        return list(cls._OPTIONS)

    @classmethod
    def list_registered_options(cls, name: str) -> dict[str, str]:
        """Return the options of one choice, with classic TVM's names for their types."""
        return {option: _TYPE_NAMES[kind] for option, kind in cls._known(str(name)).items()}

    def __contains__(self, option: str) -> bool:
        return option in self._attrs

    def __getitem__(self, option: str) -> Any:
        return self._attrs[option]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and (self.name, self._attrs) == (other.name, other._attrs)

    def __hash__(self) -> int:
        return hash(self.name)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r}, {self._attrs})"


class Executor(Configured):
    """How a model's kernels are called. Both kinds compile to one native call, with the parameters linked in."""

    _OPTIONS: ClassVar = {
        "aot": {
            "link-params": bool,
            "interface-api": str,
            "unpacked-api": bool,
            "workspace-byte-alignment": int,
            "constant-byte-alignment": int,
        },
        "graph": {"link-params": bool},
    }
    _DEFAULTS: ClassVar = {"link-params": False}


class Runtime(Configured):
    """What a model runs on: `cpp`, an operating system, or `crt`, bare metal."""

    _OPTIONS: ClassVar = {"cpp": {"system-lib": bool}, "crt": {"system-lib": bool}}
