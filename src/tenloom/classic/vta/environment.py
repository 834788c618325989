"""`vta.environment`, with the classic names that Tenloom's own environment does without."""

from types import SimpleNamespace
from typing import Any

from tenloom.target import Target
from tenloom.vta import Environment, get_env
from tenloom.vta.intrinsics import SKIP, gemm_intrinsic

__all__ = ["Environment", "get_env"]

DEBUG_FLAGS = {
    f"DEBUG_{name}": 1 << bit
    for bit, name in enumerate(("DUMP_INSN", "DUMP_UOP", "SKIP_READ_BARRIER", "SKIP_WRITE_BARRIER", "FORCE_SERIAL"), 1)
}


def _mock(env: Environment) -> SimpleNamespace:
    """Pragmas and an intrinsic that make no instructions, so that the other stages can be measured alone."""
    gemm = gemm_intrinsic(env.BATCH, env.BLOCK_IN, env.inp_dtype, env.wgt_dtype, env.acc_dtype, SKIP)
    return SimpleNamespace(dma_copy=SKIP + env.dma_copy, alu=SKIP + env.alu, gemm=gemm)


def _block_size(kind: str, unit: int) -> property:
    def size(env: Environment) -> int:
        rows = env.BLOCK_OUT if kind == "WGT" else env.BATCH
        return int(rows * env.BLOCK_IN * getattr(env, f"{kind}_WIDTH") // unit)

    return property(size)


_ADDED: dict[str, Any] = {
    **DEBUG_FLAGS,
    **{
        f"{kind}_ELEM_{name}": _block_size(kind, unit)
        for kind in ("INP", "WGT", "ACC", "OUT")
        for name, unit in (("BITS", 1), ("BYTES", 8))
    },
    **dict.fromkeys(("LOG_BLOCK_IN", "LOG_BLOCK_OUT"), property(lambda env: env.LOG_BLOCK)),
    "LOG_OUT_WIDTH": property(lambda env: env.LOG_INP_WIDTH),
    "OUT_BUFF_SIZE": property(lambda env: env.ACC_BUFF_SIZE * env.OUT_WIDTH // env.ACC_WIDTH),
    "mock": property(_mock),
    "target_vta_cpu": property(lambda env: Target("llvm -device=arm_cpu")),
}
for _name, _member in _ADDED.items():
    setattr(Environment, _name, _member)
