"""Target strings, such as `llvm -mcpu=skylake-avx512`."""

from __future__ import annotations

import json
import warnings
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, NamedTuple

from tenloom.base.errors import TargetError, explain, user_line
from tenloom.target import gpu, tags
from tenloom.target.machine import MAX_THREADS, Machine, describe, describe_for_c, with_abi

_GPU_LIMITS = {
    "cuda": {"max_num_threads": 1024, "thread_warp_size": 32},
    "opencl": {"max_num_threads": 256, "thread_warp_size": 1},
}


def _list(value: Any) -> list[str]:
    return [str(item) for item in value] if isinstance(value, list | tuple) else str(value).split(",")


_Options = dict[str, Callable[[Any], Any]]
_COMMON_OPTIONS: _Options = {"device": str, "keys": _list, "libs": _list, "model": str}
_CPU_OPTIONS: _Options = {
    **_COMMON_OPTIONS, "mtriple": str, "mcpu": str, "mattr": _list, "num-cores": int, "mfloat-abi": str, "mabi": str,
    "opt-level": int, "jit": str, "system-lib": int,
}  # fmt: skip
_GPU_OPTIONS: _Options = {**_COMMON_OPTIONS, "arch": str, **dict.fromkeys([*gpu.OPTIONS, *gpu.FACTS], int)}

# For each kind of target: its keys, and what reads each of its options.
_KINDS: dict[str, tuple[list[str], _Options]] = {
    "llvm": (["cpu"], _CPU_OPTIONS),
    "c": (["cpu"], {**_COMMON_OPTIONS, "mcpu": str, "march": str, "mattr": _list, "system-lib": int}),
    "cuda": (["cuda", "gpu"], _GPU_OPTIONS),
    "opencl": (["opencl", "gpu"], _GPU_OPTIONS),
}

# Options of old target strings, which survive in tuning logs. Off, they ask for nothing.
_RETIRED_SWITCHES = ("link-params", "system-lib", "unpacked-api")
_VALUES: dict[str, tuple[Any, ...]] = {"opt-level": (0, 1, 2, 3), "jit": ("mcjit", "orcjit"), "system-lib": (1,)}
_RENAMED = {"target": "mtriple"}

_entered: ContextVar[tuple[Target, ...]] = ContextVar("targets", default=())


class TargetKind(NamedTuple):
    """A family of targets."""

    name: str


def register_kind(name: str, keys: list[str], options: _Options) -> None:
    """Add a kind of target. `options` maps each of its own options to what converts the value."""
    _KINDS[name] = keys, {**_COMMON_OPTIONS, **options}


def _refuse(what: str, *details: str) -> TargetError:
    return TargetError(explain(what, user_line(), *details))


def _parse(text: str) -> dict[str, Any]:
    if text.lstrip().startswith("{"):
        try:
            return dict(json.loads(text))
        except ValueError as error:
            raise _refuse(f"the target {text!r} is not valid JSON: {error}") from None
    kind, *words = text.split() or [""]
    if "/" in kind or kind in tags.TAGS:
        return {"tag": kind, "host": tags.HOSTS.get(kind), **_parse(" ".join([tags.target_of(kind), *words]))}
    options: dict[str, Any] = {"kind": "c", "mcpu": kind} if kind.startswith("cortex-m") else {"kind": kind}
    while words:
        word = words.pop(0)
        if not word.startswith("-"):
            raise _refuse(f"{word!r} in the target {text!r} is not an option", "Write options as -name=value.")
        name, equals, value = word.lstrip("-").partition("=")
        if not equals:
            value = words.pop(0) if words and not words[0].startswith("-") else "1"
        options[name] = value
    return options


class Target:
    """What to compile for. Plain `llvm` is the machine that this process runs on.

    `c` is portable C, and `cortex-m4` is short for `c -mcpu=cortex-m4`. A tag, such as
    `raspberry-pi/4b-aarch64`, is short for a known machine's options.
    Inside `with Target(...)`, it is the default for `build`, `kernel` and `auto_schedule`.
    """

    kind: TargetKind
    tag: str
    keys: list[str]
    attrs: dict[str, Any]

    def __init__(self, target: Any, host: Any = None) -> None:
        if isinstance(target, Target):
            known = {"kind": target.kind.name, "keys": target.keys, "host": target.host, "tag": target.tag}
            target = {**known, **target.attrs}
        if not isinstance(target, str | Mapping):
            raise _refuse(f"{target!r} is not a target", 'Pass a string such as "llvm".')
        options = _parse(target) if isinstance(target, str) else dict(target)
        if "tag" in options and "kind" not in options:
            tags.target_of(options["tag"])
            options = {**_parse(options["tag"]), **options}
        self.tag = str(options.pop("tag", ""))
        kind = options.pop("kind", "")
        if not isinstance(kind, str) or kind not in _KINDS:
            raise _refuse(f"unknown kind of target {kind!r}", f"The kinds are: {', '.join(_KINDS)}.")
        inherited = options.pop("host", None)
        self.kind = TargetKind(kind)
        self.host: Target | None = Target(host or inherited) if host or inherited else None
        self.attrs = _converted(options, _KINDS[kind][1])
        explicit, device = self.attrs.pop("keys", None), [self.attrs["device"]] if "device" in self.attrs else []
        self.keys = list(dict.fromkeys([*explicit, *device] if explicit else [*device, *_KINDS[kind][0]]))
        if not 1 <= self.attrs.get("num-cores", 1) <= MAX_THREADS:
            raise _refuse(f"-num-cores must be from 1 to {MAX_THREADS}")

    @property
    def mcpu(self) -> str:
        """The CPU's name, or an empty string."""
        return str(self.attrs.get("mcpu", ""))

    @property
    def model(self) -> str:
        """A label for the device, which tuning records are filed under."""
        return str(self.attrs.get("model", "unknown"))

    @property
    def mattr(self) -> list[str]:
        """The features that `-mattr` turns on and off."""
        return list(self.attrs.get("mattr", ()))

    @property
    def device_name(self) -> str:
        """The value of `-device`, or an empty string."""
        return str(self.attrs.get("device", ""))

    @property
    def libs(self) -> list[str]:
        """The vendor libraries that `-libs` allows. None is ever called, since every kernel is generated."""
        return list(self.attrs.get("libs", ()))

    @property
    def max_num_threads(self) -> int:
        """The most threads in a GPU's block."""
        return self._gpu_limit("max_num_threads")

    @property
    def thread_warp_size(self) -> int:
        """How many of a GPU's threads run in step."""
        return self._gpu_limit("thread_warp_size")

    @property
    def is_gpu(self) -> bool:
        """Whether the code runs in blocks of threads."""
        return self.kind.name in _GPU_LIMITS

    def _gpu_limit(self, name: str) -> int:
        if not self.is_gpu:
            raise AttributeError(f"{name} describes a GPU, and {self.kind.name} targets are CPUs")
        return int(self.attrs.get(name, _GPU_LIMITS[self.kind.name][name]))

    @property
    def host_machine(self) -> Machine:
        """The CPU that the code runs on, or that launches it on a device."""
        if self.kind.name == "c":
            return self.machine
        cpus = [each for each in (self, self.host) if each is not None and each.kind.name == "llvm"]
        return (cpus[0] if cpus else Target("llvm")).machine

    @property
    def machine(self) -> Machine:
        """The description that schedules and code are derived from.

        A GPU is as the options say, or else as the first that is present.
        """
        if self.is_gpu:
            kind = self.kind.name
            return replace(self.host_machine, gpu=gpu.describe(kind, self.attrs, gpu.present(kind)))
        if self.kind.name == "c":
            return describe_for_c(self.mcpu, self.mattr, self.attrs.get("march"))
        if self.kind.name != "llvm":
            raise _refuse(f"this needs a CPU or a GPU target, not {self.kind.name}", 'Use "llvm".')
        attrs = self.attrs
        machine = describe(attrs.get("mtriple"), attrs.get("mcpu"), attrs.get("mattr", ()), attrs.get("num-cores"))
        machine = with_abi(machine, attrs.get("mfloat-abi"), attrs.get("mabi"))
        return replace(machine, optimizes=attrs.get("opt-level") != 0)

    @staticmethod
    def current(allow_none: bool = True) -> Target | None:
        """Return the target of the innermost `with` block."""
        entered = _entered.get()
        if not entered and not allow_none:
            raise _refuse("no target is set", 'Wrap the call in `with Target("llvm"):`.')
        return entered[-1] if entered else None

    def __enter__(self) -> Target:
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        _entered.set(_entered.get()[:-1])

    def __repr__(self) -> str:
        options = [("keys", self.keys), *sorted(self.attrs.items())]
        words = [f"-{name}={','.join(value) if isinstance(value, list) else value}" for name, value in options]
        return " ".join([self.kind.name, *words])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Target) and (str(self), self.host) == (str(other), other.host)

    def __hash__(self) -> int:
        return hash(str(self))


def _converted(options: Mapping[str, Any], known: Mapping[str, Callable[[Any], Any]]) -> dict[str, Any]:
    converted = {}
    for given, value in options.items():
        name = _RENAMED.get(given, given)
        if name in _RETIRED_SWITCHES and str(value).lower() in ("0", "false"):
            continue
        if name not in known:
            raise _refuse(f"unsupported target option -{name}", f"The options are: -{', -'.join(known)}.")
        try:
            converted[name] = known[name](value)
        except (TypeError, ValueError):
            raise _refuse(f"-{name} must be an integer, not {value!r}") from None
        if converted[name] not in _VALUES.get(name, [converted[name]]):
            raise _refuse(f"-{name} cannot be {value}", f"It can be: {', '.join(map(str, _VALUES[name]))}.")
    return converted


def resolve(target: Any) -> Target:
    """Return the given target, or else the enclosing one, or else the host."""
    found = Target(target) if target is not None else Target.current() or Target("llvm")
    if found.libs:
        warnings.warn(f"-libs={','.join(found.libs)} calls no library: Tenloom generates every kernel", stacklevel=1)
    return found
