"""`vta.build_module`."""

from collections.abc import Mapping
from typing import Any

from tenloom.base.context import PassContext
from tenloom.base.errors import ArgumentError
from tenloom.classic import tvm
from tenloom.classic.vta.environment import DEBUG_FLAGS, get_env
from tenloom.ir.stmt import IRModule
from tenloom.passes.pipeline import Pass
from tenloom.runtime import Module
from tenloom.vta.offload import OFFLOAD, listings_in

__all__ = ["build", "build_config", "lower"]


class _Dump:
    def run_after_pass(self, module: Mapping[str, Any], info: Pass) -> None:
        if info is OFFLOAD:
            print(*listings_in(module["main"]), sep="\n")


def build_config(debug_flag: int = 0, **kwargs: Any) -> PassContext:
    """Return a `PassContext`. With either flag that dumps, each instruction stream is printed when it is built."""
    if not isinstance(debug_flag, int) or debug_flag & ~(
        DEBUG_FLAGS["DEBUG_DUMP_INSN"] | DEBUG_FLAGS["DEBUG_DUMP_UOP"]
    ):
        raise ArgumentError.here(f"debug_flag is {debug_flag!r}", "The flags are DEBUG_DUMP_INSN and DEBUG_DUMP_UOP.")
    instruments = [*(kwargs.pop("instruments", None) or ()), *[_Dump()] * bool(debug_flag)]
    return PassContext(instruments=instruments, **kwargs)


def lower(*args: Any, **kwargs: Any) -> IRModule:
    """As `tvm.lower`, for the accelerator. The result holds the instruction stream."""
    with get_env().target:
        return tvm.lower(*args, **kwargs)


def build(*args: Any, **kwargs: Any) -> Module:
    """As `tvm.build`, with the accelerator as the default target."""
    with get_env().target:
        return tvm.build(*args, **kwargs)
