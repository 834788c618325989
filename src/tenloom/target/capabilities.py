"""How the operating system reports the features of Arm and RISC-V CPUs, most of which LLVM's host query leaves out."""

from typing import NamedTuple

from tenloom.base import system
from tenloom.target import cpus


class Capability(NamedTuple):
    """On Linux, a word of the auxiliary vector and the bits of it that must all be set. On macOS, a `sysctl`."""

    word: str
    mask: int
    sysctl: str = ""


def _hwcap(*bits: int, word: str = "AT_HWCAP", sysctl: str = "") -> Capability:
    return Capability(word, sum(1 << bit for bit in bits), sysctl and f"hw.optional.{sysctl}")


# A version of the architecture is known by the instructions that it made mandatory.
CAPABILITIES = {
    "aarch64": {
        "v8a": _hwcap(0, sysctl="arm64"),
        "fp-armv8": _hwcap(0, sysctl="floatingpoint"),
        "crc": _hwcap(7, sysctl="armv8_crc32"),
        "v8.1a": _hwcap(7, 8, 12, sysctl="arm.FEAT_RDM"),
        "v8.2a": _hwcap(16, sysctl="arm.FEAT_DPB"),
        "v8.3a": _hwcap(13, 14, 15, sysctl="arm.FEAT_JSCVT"),
        "v8.4a": _hwcap(26, 27, sysctl="arm.FEAT_LRCPC2"),
        "fullfp16": _hwcap(9, 10, sysctl="arm.FEAT_FP16"),
        "dotprod": _hwcap(20, sysctl="arm.FEAT_DotProd"),
        "i8mm": _hwcap(13, word="AT_HWCAP2", sysctl="arm.FEAT_I8MM"),
        "bf16": _hwcap(14, word="AT_HWCAP2", sysctl="arm.FEAT_BF16"),
    },
    "arm": {"neon": _hwcap(12), "vfp4": _hwcap(16), "hwdiv-arm": _hwcap(17)},
    "riscv64": {"v": _hwcap(21)},
}


def host_features(arch: str) -> list[str]:
    """Return the features that this CPU has, each with all that it implies."""
    found = {name for name, capability in CAPABILITIES[arch].items() if system.has_capability(*capability)}
    found.update(cpus.BASELINE_FEATURES[arch])
    return [name for name in found if cpus.with_implied(arch, [name]) <= found]
