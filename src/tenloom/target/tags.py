"""Tags: short names for the targets of well-known machines."""

import difflib

from tenloom.base.errors import TargetError
from tenloom.target.gpu import shared_bytes_of

# For each architecture, its GPUs and their multiprocessors.
_NVIDIA = {
    "sm_37": {"tesla-k80": 13},
    "sm_53": {"jetson-nano": 1, "jetson-tx1": 2},
    "sm_60": {"tesla-p100": 56},
    "sm_61": {
        "geforce-gtx-1050": 5, "geforce-gtx-1060": 10, "geforce-gtx-1070": 15, "geforce-gtx-1070-ti": 19,
        "geforce-gtx-1080": 20, "geforce-gtx-1080-ti": 28, "nvidia-titan-xp": 30, "tesla-p4": 20, "tesla-p40": 30,
    },
    "sm_62": {"jetson-tx2": 2},
    "sm_70": {"nvidia-titan-v": 80, "nvidia-v100": 80},
    "sm_72": {"jetson-agx-xavier": 8},
    "sm_75": {
        "nvidia-t4": 40, "geforce-rtx-2060": 30, "geforce-rtx-2070": 36, "geforce-rtx-2080": 46,
        "geforce-rtx-2080-ti": 68, "nvidia-titan-rtx": 72, "quadro-rtx-6000": 72, "quadro-rtx-8000": 72,
    },
    "sm_80": {"nvidia-a100": 108, "nvidia-a30": 56},
    "sm_86": {
        "nvidia-a10": 72, "nvidia-a10g": 80, "nvidia-a40": 84, "rtx-a6000": 84, "geforce-rtx-3060": 28,
        "geforce-rtx-3060-ti": 38, "geforce-rtx-3070": 46, "geforce-rtx-3070-ti": 48, "geforce-rtx-3080": 68,
        "geforce-rtx-3080-ti": 80, "geforce-rtx-3090": 82, "geforce-rtx-3090-ti": 84, "nvidia-a2": 10,
        "rtx-a4000": 48, "rtx-a5000": 64,
    },
    "sm_87": {"jetson-orin-nano": 8, "jetson-agx-orin-32gb": 14, "jetson-agx-orin-64gb": 16},
    "sm_89": {
        "nvidia-l4": 58, "nvidia-l40": 142, "geforce-rtx-4070": 46, "geforce-rtx-4080": 76, "geforce-rtx-4090": 128,
    },
    "sm_90": {"nvidia-h100": 132, "nvidia-h200": 132},
}  # fmt: skip
_FEWER_REGISTERS = ("sm_53", "sm_62")
# The CPU and the cores of each board with a GPU.
_JETSONS = {
    "nano": ("cortex-a57", 4), "tx1": ("cortex-a57", 4), "tx2": ("cortex-a57", 4), "agx-xavier": ("generic", 8),
    "orin-nano": ("cortex-a78", 6), "agx-orin-32gb": ("cortex-a78", 8), "agx-orin-64gb": ("cortex-a78", 12),
}  # fmt: skip
# Each size of instance, with its CPU and physical cores.
_AWS_C5 = {
    "large": ("skylake-avx512", 1), "xlarge": ("skylake-avx512", 2), "2xlarge": ("skylake-avx512", 4),
    "4xlarge": ("skylake-avx512", 8), "9xlarge": ("skylake-avx512", 18), "12xlarge": ("cascadelake", 24),
    "18xlarge": ("skylake-avx512", 36), "24xlarge": ("cascadelake", 48),
}  # fmt: skip

TAGS = {
    **{
        f"nvidia/{name}": f"cuda -arch={arch} -max_num_threads=1024 -max_threads_per_block=1024 -thread_warp_size=32 "
        f"-max_shared_memory_per_block={shared_bytes_of(arch)} -multiprocessors={count} "
        f"-registers_per_block={32768 if arch in _FEWER_REGISTERS else 65536}"
        for arch, gpus in _NVIDIA.items()
        for name, count in gpus.items()
    },
    **{
        f"aws/cpu/c5.{size}": f"llvm -keys=x86,cpu -mtriple=x86_64-linux-gnu -mcpu={cpu} -num-cores={cores}"
        for size, (cpu, cores) in _AWS_C5.items()
    },
    **{
        f"raspberry-pi/{name}": f"llvm -keys=arm_cpu,cpu -mtriple={triple} -mcpu={cpu} -mattr=+neon -num-cores=4"
        for name, triple, cpu in (
            ("3b-armv7l", "armv7l-linux-gnueabihf", "cortex-a53"),
            ("4b-armv7l", "armv7l-linux-gnueabihf", "cortex-a72"),
            ("4b-aarch64", "aarch64-linux-gnu", "cortex-a72"),
            ("5-aarch64", "aarch64-linux-gnu", "cortex-a76"),
        )
    },
}
# The host of each tag that has one.
HOSTS: dict[str, object] = {
    f"nvidia/jetson-{name}": f"llvm -mtriple=aarch64-linux-gnu -mcpu={cpu} -num-cores={cores}"
    for name, (cpu, cores) in _JETSONS.items()
}


def target_of(tag: str) -> str:
    """Return the target string that a tag stands for."""
    if tag not in TAGS:
        closest = difflib.get_close_matches(str(tag), TAGS, n=4, cutoff=0)
        raise TargetError.here(f"unknown target tag {tag!r}", f"Known ones include: {', '.join(closest)}.")
    return TAGS[tag]
