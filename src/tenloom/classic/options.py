"""The options of a `PassContext` that only classic programs set."""

import warnings
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

from tenloom.base.context import OPTION_FILTERS, register_option
from tenloom.classic import absent

USE_AUTO_SCHEDULER, USE_META_SCHEDULE = "relay.backend.use_auto_scheduler", "relay.backend.use_meta_schedule"
KEEP_OUTPUT_DTYPE = "relay.ToMixedPrecision.keep_orig_output_dtype"

# Options that ask, with this value, for what Tenloom always does.
_ALWAYS = {
    "relay.FuseOps.link_params": False, "relay.backend.tir_converter": "default", "relay.fallback_device_type": 1,
    "tir.disable_cse_tir": True, "tir.instrument_bound_checkers": True, "tir.merge_static_smem": True,
}  # fmt: skip
# Options that tune or turn off a step of classic TVM's compiler, and cannot change the result of a valid program.
_HINTS = (
    "relay.FuseOps.link_params relay.backend.disable_compile_engine_cache relay.backend.use_meta_schedule_dispatch "
    "relay.fallback_device_type tir.HoistExpression tir.HoistIfThenElse tir.InjectDoubleBuffer "
    "tir.LoopPartition.*unroll* tir.ReduceBranchingThroughOvercompute tir.RemoveNoOp tir.Simplify "
    "tir.UnrollLoop.unroll_local_access tir.debug_keep_trivial_loop tir.disable_assert tir.disable_cse_tir "
    "tir.enable_equiv_terms_in_cse_tir tir.instrument_bound_checkers tir.is_entry_func tir.merge_static_smem "
    "tir.noalias tir.ptx_ldg32 tir.use_async_copy"
)


def _is_settled(name: str, value: Any) -> bool:
    """Tell whether an option needs nothing of the compiler. One that it does not follow warns, or is refused."""
    is_hint = any(fnmatchcase(name, pattern) for pattern in _HINTS.split())
    if name in _ALWAYS and value == _ALWAYS[name]:
        return True
    if is_hint and (value or name in _ALWAYS or name == "tir.noalias"):
        warnings.warn(f"{name}={value!r} has no effect in Tenloom, and no result depends on it", stacklevel=1)
    elif not is_hint and absent.is_option(path := f"PassContext.{name}"):
        if value:
            absent.refuse(path, f"Tenloom's PassContext has no option {name}")
        return True
    return is_hint


def _unsettled(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    left = {name: value for name, value in config.items() if not _is_settled(f"{prefix}{name}", value)}
    return {name: _unsettled(each, f"{name}.") if isinstance(each, Mapping) else each for name, each in left.items()}


def install() -> None:
    """Make the options known."""
    for name in (USE_AUTO_SCHEDULER, USE_META_SCHEDULE, KEEP_OUTPUT_DTYPE):
        register_option(name, False)
    OPTION_FILTERS.append(_unsettled)
