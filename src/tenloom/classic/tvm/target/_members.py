"""The members that classic TVM's `Target` has beyond Tenloom's."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from tenloom.base.errors import TargetError
from tenloom.classic.spellings import add_members
from tenloom.runtime import device
from tenloom.target import Target
from tenloom.target.target import _KINDS


def _export(target: Target) -> dict[str, Any]:
    host = {} if target.host is None else {"host": _export(target.host)}
    return {"kind": target.kind.name, "keys": list(target.keys), **target.attrs, **host}


def _features(target: Target) -> SimpleNamespace:
    machine = target.machine if target.kind.name in ("llvm", "c") else None
    has = machine.features if machine else frozenset()
    names = {"asimd": "neon", "dotprod": "dotprod", "matmul_i8": "i8mm", "fp16_simd": "fullfp16", "dsp": "dsp"}
    found = {f"has_{name}": feature in has for name, feature in names.items()}
    # No code uses scalable or M-profile vectors, whatever the CPU.
    unused = dict.fromkeys(("has_sve", "has_sme", "has_mve"), False)
    return SimpleNamespace(is_aarch64=machine is not None and machine.arch == "aarch64", **found, **unused)


def _canon_target(target: Any) -> Target | None:
    return target if target is None or isinstance(target, Target) else Target(target)


def _canon_target_and_host(target: Any, target_host: Any = None, *, host: Any = None) -> tuple[Any, Any]:
    host = target_host or host
    if target is None:
        if host is not None:
            raise TargetError.here("a host is given, but no target")
        return None, None
    whole = Target(target, host)
    return whole, whole.host


def canon_multi_target(multi_targets: Any, target_host: Any = None) -> list[Target] | None:
    if multi_targets is None:
        return None
    if isinstance(multi_targets, Mapping) and "kind" not in multi_targets:
        multi_targets = list(multi_targets.values())
    return [
        Target(each, target_host)
        for each in (multi_targets if isinstance(multi_targets, list | tuple) else [multi_targets])
    ]


_MEMBERS = {
    "canon_multi_target": staticmethod(canon_multi_target),
    "canon_multi_target_and_host": staticmethod(canon_multi_target),
    "list_kinds": staticmethod(lambda: list(_KINDS)),
    "arch": property(lambda target: str(target.attrs.get("arch", ""))),
    "canon_target": staticmethod(_canon_target),
    "canon_target_and_host": staticmethod(_canon_target_and_host),
    "check_and_update_host_consist": staticmethod(_canon_target_and_host),
    "export": _export,
    "features": property(_features),
    "get_target_device_type": lambda target: device(target.kind.name).device_type,
    "max_shared_memory_per_block": property(lambda target: target.machine.gpu.shared_bytes),
    "with_host": lambda target, host=None: Target({**_export(target), "host": host}),
}


def install() -> None:
    """Add them."""
    add_members({Target: _MEMBERS})
