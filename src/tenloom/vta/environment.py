"""The machine's design: its sizes, its clock and which simulator runs it."""

from __future__ import annotations

import functools
import json
import os
from collections.abc import Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple

from tenloom.base import dtypes
from tenloom.base.errors import TargetError
from tenloom.ir.stmt import Buffer
from tenloom.target.target import Target
from tenloom.te import TensorIntrin
from tenloom.vta.intrinsics import gemm_intrinsic

SIMULATORS = ("sim", "tsim")
DMA_COPY, ALU = "dma_copy", "alu"
UOP_BYTES = 4

# For each setting: its default, its least value and its greatest.
_SETTINGS = {
    "LOG_INP_WIDTH": (3, 3, 4),
    "LOG_WGT_WIDTH": (3, 3, 4),
    "LOG_ACC_WIDTH": (5, 4, 5),
    "LOG_BATCH": (0, 0, 6),
    "LOG_BLOCK": (4, 0, 7),
    "LOG_UOP_BUFF_SIZE": (15, 2, 24),
    "LOG_INP_BUFF_SIZE": (15, 0, 24),
    "LOG_WGT_BUFF_SIZE": (18, 0, 24),
    "LOG_ACC_BUFF_SIZE": (17, 0, 24),
    "LOG_BUS_WIDTH": (6, 3, 12),
    "DRAM_LATENCY": (32, 0, 10_000),
    "CLOCK_MHZ": (100, 1, 100_000),
}
_LABELS = {"TARGET": "sim", "HW_VER": "0.0.2"}

_entered: ContextVar[tuple[Environment, ...]] = ContextVar("vta_environments", default=())


class Memory(NamedTuple):
    """An on-chip buffer. It is addressed in blocks."""

    name: str
    title: str
    dtype: str
    block: int  # Elements.
    depth: int  # Blocks.

    @property
    def scope(self) -> str:
        """The scope that puts a stage here."""
        return f"local.{self.name}_buffer"

    @property
    def block_bytes(self) -> int:
        """The size of a block."""
        return self.block * dtypes.size_of(self.dtype)


def _checked(config: Mapping[str, Any]) -> dict[str, Any]:
    for key, value in config.items():
        if key in _SETTINGS:
            _, least, greatest = _SETTINGS[key]
            if type(value) is not int or not least <= value <= greatest:
                raise TargetError.here(f"{key} is {value!r:.40}", f"Give a whole number from {least} to {greatest}.")
        elif key not in _LABELS:
            known = ", ".join([*_LABELS, *_SETTINGS])
            raise TargetError.here(f"VTA has no setting {key!r:.40}", f"The settings are: {known}.")
        elif not isinstance(value, str):
            raise TargetError.here(f"{key} is {value!r:.40}", "Give a string.")
    return {**_LABELS, **{key: default for key, (default, _, _) in _SETTINGS.items()}, **config}


class Environment:
    """One design of the machine. Settings that are left out take their defaults. Enter it with `with`."""

    dma_copy, alu = DMA_COPY, ALU
    target_host = "llvm"

    def __init__(self, cfg: Mapping[str, Any] | None = None, /, **settings: Any) -> None:
        if not isinstance(cfg, Mapping | None):
            raise TargetError.here(f"{cfg!r:.40} is not a configuration", "Give a dict of settings.")
        config = self._config = _checked({**(cfg or {}), **settings})
        self.TARGET: str = config["TARGET"]
        self.BATCH: int = 1 << config["LOG_BATCH"]
        self.BLOCK_IN: int = 1 << config["LOG_BLOCK"]
        self.BLOCK_OUT = self.BLOCK_IN
        self.INP_WIDTH, self.WGT_WIDTH, self.ACC_WIDTH, self.BUS_WIDTH = (
            1 << int(config[f"LOG_{name}_WIDTH"]) for name in ("INP", "WGT", "ACC", "BUS")
        )
        self.OUT_WIDTH = self.INP_WIDTH
        self.INP_BUFF_SIZE, self.WGT_BUFF_SIZE, self.ACC_BUFF_SIZE, self.UOP_BUFF_SIZE = (
            1 << int(config[f"LOG_{name}_BUFF_SIZE"]) for name in ("INP", "WGT", "ACC", "UOP")
        )
        self.inp_dtype, self.wgt_dtype, self.acc_dtype, self.out_dtype = (
            f"int{width}" for width in (self.INP_WIDTH, self.WGT_WIDTH, self.ACC_WIDTH, self.OUT_WIDTH)
        )
        self._memories: dict[str, Memory] = {}
        self.inp_scope = self._add("inp", "input", self.inp_dtype, self.BATCH * self.BLOCK_IN)
        self.wgt_scope = self._add("wgt", "weight", self.wgt_dtype, self.BLOCK_OUT * self.BLOCK_IN)
        self.acc_scope = self._add("acc", "accumulator", self.acc_dtype, self.BATCH * self.BLOCK_OUT)
        self._scopes = {memory.scope: memory for memory in self._memories.values()}
        self._add("uop", "micro-op", f"uint{8 * UOP_BYTES}", 1)

    def _add(self, name: str, title: str, dtype: str, block: int) -> str:
        setting = f"LOG_{name.upper()}_BUFF_SIZE"
        size, block_bytes = 1 << self._config[setting], block * dtypes.size_of(dtype)
        if size < block_bytes:
            raise TargetError.here(f"{setting} gives {size} bytes, and one block takes {block_bytes}")
        self._memories[name] = Memory(name, title, dtype, block, size // block_bytes)
        return self._memories[name].scope

    def _memory_of(self, buffer: Buffer) -> Memory | None:
        return self._scopes.get(buffer.scope)

    def __getattr__(self, name: str) -> Any:
        if name not in _SETTINGS and name not in _LABELS:
            raise AttributeError(f"a VTA environment has no attribute {name!r}")
        return self._config[name]

    @property
    def cfg_dict(self) -> dict[str, Any]:
        """Every setting."""
        return dict(self._config)

    @property
    def _design(self) -> dict[str, int]:
        """The settings that describe the hardware."""
        return {key: self._config[key] for key in _SETTINGS}

    @property
    def MODEL(self) -> str:
        """A name for the hardware, which differs if any setting does."""
        return "vta_" + "_".join(map(str, self._design.values()))

    @property
    def target(self) -> Target:
        """What to build for."""
        return Target(f"ext_dev -device=vta -model={self.MODEL}")

    @property
    def gemm(self) -> TensorIntrin:
        """The product of a (BATCH, BLOCK_IN) block of inputs and a (BLOCK_OUT, BLOCK_IN) block of weights."""
        return gemm_intrinsic(self.BATCH, self.BLOCK_IN, self.inp_dtype, self.wgt_dtype, self.acc_dtype)

    def __enter__(self) -> Environment:
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        _entered.set(_entered.get()[:-1])

    def __repr__(self) -> str:
        return f"Environment({', '.join(f'{key}={value!r}' for key, value in self._config.items())})"


@functools.cache
def _configured(folder: str | None) -> Environment:
    if not folder:
        return Environment()
    path = Path(folder, "config", "vta_config.json")
    try:
        config = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise TargetError(f"VTA_HW_PATH is set, but {path} cannot be read: {error}") from None
    return Environment(config)


def get_env() -> Environment:
    """Return the innermost entered environment, or that of `$VTA_HW_PATH/config/vta_config.json`, or the default."""
    entered = _entered.get()
    return entered[-1] if entered else _configured(os.environ.get("VTA_HW_PATH"))
