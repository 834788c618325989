"""Tags: short names for the targets of well-known machines."""

import difflib

from tenloom.base.errors import TargetError

# For each architecture, its GPUs and their multiprocessors.
_NVIDIA = {
    "sm_61": {"geforce-gtx-1060": 10, "geforce-gtx-1070": 15, "geforce-gtx-1080": 20, "geforce-gtx-1080-ti": 28},
    "sm_70": {"nvidia-v100": 80},
    "sm_75": {
        "nvidia-t4": 40, "geforce-rtx-2060": 30, "geforce-rtx-2070": 36, "geforce-rtx-2080": 46,
        "geforce-rtx-2080-ti": 68, "nvidia-titan-rtx": 72,
    },
    "sm_80": {"nvidia-a100": 108, "nvidia-a30": 56},
    "sm_86": {
        "nvidia-a10": 72, "nvidia-a10g": 80, "nvidia-a40": 84, "rtx-a6000": 84, "geforce-rtx-3060": 28,
        "geforce-rtx-3060-ti": 38, "geforce-rtx-3070": 46, "geforce-rtx-3070-ti": 48, "geforce-rtx-3080": 68,
        "geforce-rtx-3080-ti": 80, "geforce-rtx-3090": 82, "geforce-rtx-3090-ti": 84,
    },
    "sm_87": {"jetson-orin-nano": 8, "jetson-agx-orin-32gb": 14, "jetson-agx-orin-64gb": 16},
    "sm_89": {"nvidia-l4": 58, "geforce-rtx-4080": 76, "geforce-rtx-4090": 128},
    "sm_90": {"nvidia-h100": 132, "nvidia-h200": 132},
}  # fmt: skip
# Each size of instance, with its CPU and physical cores.
_AWS_C5 = {
    "large": ("skylake-avx512", 1), "xlarge": ("skylake-avx512", 2), "2xlarge": ("skylake-avx512", 4),
    "4xlarge": ("skylake-avx512", 8), "9xlarge": ("skylake-avx512", 18), "12xlarge": ("cascadelake", 24),
    "18xlarge": ("skylake-avx512", 36), "24xlarge": ("cascadelake", 48),
}  # fmt: skip

TAGS = {
    **{
        f"nvidia/{name}": f"cuda -arch={arch} -max_num_threads=1024 -thread_warp_size=32 -multiprocessors={count}"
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


def target_of(tag: str) -> str:
    """Return the target string that a tag stands for."""
    if tag not in TAGS:
        closest = difflib.get_close_matches(str(tag), TAGS, n=4, cutoff=0)
        raise TargetError.here(f"unknown target tag {tag!r}", f"Known ones include: {', '.join(closest)}.")
    return TAGS[tag]
