"""`tvm.target.target`."""

import importlib
from collections.abc import Sequence

from tenloom.base.errors import TargetError
from tenloom.target import Target

__all__ = ["Target", "arm_cpu", "create", "cuda", "current_target", "micro", "vta"]

# The chips that `micro` knows, by their CPU. Those with none get portable C.
_CHIPS = {
    "": ("esp32", "host", "zynq_mp_r5"),
    "cortex-m0plus": ("rp2040",),
    "cortex-m3": ("sam3x8e",),
    "cortex-m4": ("atsamd51", "cxd5602gg", "mps2_an386", "nrf52840", "stm32l4r5zi"),
    "cortex-m7": ("imxrt10xx", "stm32f746xx", "stm32h7xx"),
    "cortex-m33": ("mps2_an521", "nrf5340dk", "stm32u5xx"),
    "cortex-m55": ("mps3_an547",),
}

create, current_target = Target, Target.current


def _with_options(text: str, options: str | Sequence[str] | None) -> Target:
    return Target(" ".join([text, *([options] if isinstance(options, str) else options or [])]))


def cuda(model: str = "unknown", arch: str | None = None, options: str | Sequence[str] | None = None) -> Target:
    """Return a CUDA target."""
    return _with_options(f"cuda -model={model}" + (f" -arch={arch}" if arch else ""), options)


def vta(model: str = "unknown", options: str | Sequence[str] | None = None) -> Target:
    """Return the accelerator's target."""
    importlib.import_module("tenloom.vta")
    return _with_options(f"ext_dev -device=vta -model={model}", options)


def arm_cpu(model: str = "unknown", options: str | Sequence[str] | None = None) -> Target:
    """Return a target labelled as an Arm CPU. It is for this machine unless `options` give `-mtriple`."""
    return _with_options(f"llvm -device=arm_cpu -model={model}", options)


def micro(model: str = "unknown", options: str | Sequence[str] | None = None) -> Target:
    """Return the C target for a microcontroller, or for "host"."""
    cpus = {chip: cpu for cpu, chips in _CHIPS.items() for chip in chips}
    if model not in cpus:
        remedy = 'For any other, name its CPU: Target("c -mcpu=cortex-m4").'
        raise TargetError.here(
            f"there is no microcontroller {model!r}", f"There are: {', '.join(sorted(cpus))}.", remedy
        )
    return _with_options(f"c -model={model}" + (f" -mcpu={cpus[model]}" if cpus[model] else ""), options)
