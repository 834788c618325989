"""`tvm.target.target`."""

import importlib
from collections.abc import Callable, Sequence

from tenloom.base.errors import TargetError
from tenloom.target import Target
from tenloom.target.target import TargetKind

__all__ = [
    "Target", "TargetKind", "adreno", "arm_cpu", "bifrost", "create", "cuda", "current_target", "intel_graphics",
    "mali", "micro", "rasp", "riscv_cpu", "rocm", "vta",
]  # fmt: skip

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

_LINUX, _ANDROID, _LINUX_32 = "aarch64-linux-gnu", "arm64-linux-android", "armv7l-linux-gnueabihf"
# The chip, the triple and the CPU of each board that `arm_cpu` knows.
_BOARDS = {
    **dict.fromkeys(("mate10", "mate10pro", "p20", "p20pro"), ("kirin970", _ANDROID, "cortex-a73")),
    "pixel2": ("snapdragon835", _ANDROID, "cortex-a73"),
    "rasp4b64": ("bcm2711", _LINUX, "cortex-a72"),
    "rk3399": ("rk3399", _LINUX, "cortex-a72"),
    "thunderx": ("thunderx", _LINUX, "generic"),
    "ultra96": ("ultra96", _LINUX, "cortex-a53"),
    "beagleai": ("beagleai", _LINUX_32, "cortex-a15"),
    "pynq": ("pynq", _LINUX_32, "cortex-a9"),
    "rasp3b": ("bcm2837", _LINUX_32, "cortex-a53"),
    "rasp4b": ("bcm2711", _LINUX_32, "cortex-a72"),
    "stm32mp1": ("stm32mp1", _LINUX_32, "cortex-a7"),
}
_RISCV_CHIPS = ("sifive-u54", "sifive-u74")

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
    """Return the target of an Arm board. With no board, it is `llvm -device=arm_cpu`, which is this machine."""
    given = _with_options(f"llvm -device=arm_cpu -model={model}", options)
    if model in _BOARDS:
        chip, triple, cpu = _BOARDS[model]
        return _with_options(f"llvm -device=arm_cpu -model={chip} -mtriple={triple} -mcpu={cpu} -mattr=+neon", options)
    if model == "unknown" or "mtriple" in given.attrs:
        return given
    remedy = f'For a 64-bit system, give options="-mtriple={_LINUX}".'
    if not given.mcpu and not given.mattr:
        raise TargetError.here(f"there is no Arm board {model!r}", f"There are: {', '.join(_BOARDS)}.", remedy)
    return _with_options(f"{given} -mtriple={_LINUX}", None)


def riscv_cpu(model: str = "sifive-u54", options: str | Sequence[str] | None = None) -> Target:
    """Return the target of a RISC-V chip that runs Linux."""
    if model not in _RISCV_CHIPS:
        remedy = 'For a microcontroller, use Target("c").'
        raise TargetError.here(f"there is no RISC-V chip {model!r}", f"There are: {', '.join(_RISCV_CHIPS)}.", remedy)
    machine = f"-mtriple=riscv64-unknown-linux-gnu -mcpu={model} -mabi=lp64d"
    return _with_options(f"llvm -keys=arm_cpu,cpu -device=arm_cpu -model={model} {machine}", options)


def _preset(text: str) -> Callable[..., Target]:
    def preset(model: str = "unknown", options: str | Sequence[str] | None = None) -> Target:
        """Return the target of one family of GPUs."""
        return _with_options(f"{text} -model={model}", options)

    return preset


adreno, bifrost, mali = (_preset(f"opencl -device={name}") for name in ("adreno", "bifrost", "mali"))
intel_graphics, rocm = _preset("opencl -device=intel_graphics"), _preset("rocm")


def rasp(options: str | Sequence[str] | None = None) -> Target:
    """Return the target of a Raspberry Pi 3B."""
    return arm_cpu("rasp3b", options)


def micro(model: str = "unknown", options: str | Sequence[str] | None = None) -> Target:
    """Return the C target for a microcontroller, or for "host"."""
    cpus = {chip: cpu for cpu, chips in _CHIPS.items() for chip in chips}
    if model not in cpus:
        remedy = 'For any other, name its CPU: Target("c -mcpu=cortex-m4").'
        raise TargetError.here(
            f"there is no microcontroller {model!r}", f"There are: {', '.join(sorted(cpus))}.", remedy
        )
    return _with_options(f"c -model={model}" + (f" -mcpu={cpus[model]}" if cpus[model] else ""), options)
