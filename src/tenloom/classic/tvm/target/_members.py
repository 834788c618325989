"""The members that classic TVM's `Target` has beyond Tenloom's."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from tenloom.base.errors import TargetError
from tenloom.classic.spellings import add_members
from tenloom.runtime import Device, device
from tenloom.target import Target
from tenloom.target.gpu import OPTIONS as GPU_OPTIONS
from tenloom.target.gpu import Gpu
from tenloom.target.target import _KINDS, TargetKind


def _export(target: Target) -> dict[str, Any]:
    host = {} if target.host is None else {"host": _export(target.host)}
    return {"kind": target.kind.name, "tag": target.tag, "keys": list(target.keys), **target.attrs, **host}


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


def _canon_target_map_and_host(target_map: Mapping[Any, Any], target_host: Any = None) -> tuple[Any, Any]:
    whole = {Target(target, target_host): module for target, module in target_map.items()}
    return whole, next((each.host for each in whole if each.host), _canon_target(target_host))


def _from_device(given: str | Device) -> Target:
    """Return the target of a device that is present, with its limits written out."""
    found = device(given) if isinstance(given, str) else given
    kind = next((each for each in ("llvm", "cuda", "opencl") if device(each) == found), None)
    if kind is None or not found.exist:
        raise TargetError.here(f"no target can be read from {found}", "Give the CPU, or a first GPU that is present.")
    machine = Target(kind).machine
    if (gpu := machine.gpu) is None:
        return Target({"kind": kind, "mtriple": machine.triple, "mcpu": machine.cpu})
    limits = {option: getattr(gpu, field) for option, field in GPU_OPTIONS.items()}
    return Target(
        {"kind": kind, **limits, "thread_warp_size": gpu.warp_size} | ({"arch": gpu.arch} if gpu.arch else {})
    )


def _gpu(target: Target) -> Gpu:
    if (gpu := target.machine.gpu) is None:
        raise AttributeError(f"that describes a GPU, and {target.kind.name} targets are not GPUs")
    return gpu


def _shared_bytes(target: Target) -> int:
    return int(target.attrs.get("max_shared_memory_per_block") or _gpu(target).shared_bytes)


def _has_dot_product(target: Target) -> bool:
    return _gpu(target).generation >= 61 if target.is_gpu else bool(_features(target).has_dotprod)


def _kind_options(kind: str) -> dict[str, str]:
    types = {int: "IntImm", str: "runtime.String"}
    return {name: types.get(read, "Array") for name, read in _KINDS[kind][1].items()}  # type: ignore[call-overload]


_KIND_MEMBERS = {
    "default_keys": property(lambda kind: list(_KINDS[kind.name][0])),
    "options": property(lambda kind: _kind_options(kind.name)),
    "options_from_name": staticmethod(_kind_options),
    "__str__": lambda kind: kind.name,
}
_MEMBERS = {
    "canon_target_map_and_host": staticmethod(_canon_target_map_and_host),
    "from_device": staticmethod(_from_device),
    "get_kind_attr": lambda target, attr_name: None,  # Only external compilers register those.
    "l2_cache_size_bytes": property(lambda target: target.attrs.get("l2_cache_size_bytes", 0)),
    "max_block_size_x": property(lambda target: _gpu(target).max_block[0]),
    "max_block_size_y": property(lambda target: _gpu(target).max_block[1]),
    "max_function_args": 0,  # For no limit.
    "supports_cooperative_matrix": False,  # An extension of Vulkan.
    "supports_integer_dot_product": property(_has_dot_product),
    "vtcm_capacity": 0,  # Hexagon's memory.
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
    "max_shared_memory_per_block": property(_shared_bytes),
    "with_host": lambda target, host=None: Target({**_export(target), "host": host}),
}


def install() -> None:
    """Add them."""
    add_members({Target: _MEMBERS, TargetKind: _KIND_MEMBERS})
