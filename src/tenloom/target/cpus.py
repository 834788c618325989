"""The CPUs and instruction set features that Tenloom knows.

Code is built for an architecture's baseline plus an exact list of features, and a CPU's name only
tunes it. So what code needs is always known, and no unchecked name reaches LLVM, which would abort.
"""

import re
from collections.abc import Collection, Iterable

# Each feature, with those that it implies.
FEATURES: dict[str, dict[str, tuple[str, ...]]] = {
    "x86_64": {
        "sse2": (),
        "sse3": (),
        "ssse3": ("sse3",),
        "sse4.1": ("ssse3",),
        "sse4.2": ("sse4.1",),
        "popcnt": (),
        "avx": ("sse4.2",),
        "avx2": ("avx",),
        "fma": ("avx",),
        "f16c": ("avx",),
        "bmi": (),
        "bmi2": (),
        "avxvnni": ("avx2",),
        "avx512f": ("avx2", "fma", "f16c"),
        "avx512cd": ("avx512f",),
        "avx512dq": ("avx512f",),
        "avx512bw": ("avx512f",),
        "avx512vl": ("avx512f",),
        "avx512vnni": ("avx512f",),
        "avx512bf16": ("avx512bw", "avx512vl"),
    },
    "aarch64": {
        "neon": (),
        "v8a": (),
        "v8.1a": (),
        "v8.2a": ("v8.1a",),
        "v8.3a": ("v8.2a",),
        "v8.4a": ("v8.3a", "dotprod"),
        "fp-armv8": (),
        "crc": (),
        "fullfp16": ("neon",),
        "dotprod": ("neon",),
        "i8mm": ("neon",),
        "bf16": ("neon",),
    },
    "arm": {
        "neon": (),
        "v7": (),
        "vfp3": (),
        "thumb2": (),
        "vfp4": (),
        "hwdiv-arm": (),
    },
    "riscv64": {
        **dict.fromkeys(("64bit", "m", "a", "f", "d", "c"), ()),
        "unaligned-scalar-mem": (),  # Linux allows it on every CPU. Without it, arguments are read a byte at a time.
        "v": (),
    },
}

# Code needs these only if it names one of their instructions, so that it still runs on the CPUs just before them.
ON_DEMAND = frozenset({"avx512bf16", "bf16"})
_BFLOAT16_INSTRUCTION = re.compile(r"(@llvm\.| asm )[^(\n]*bf(16|cvt|dot|m)")

BASELINE_CPU = {"x86_64": "x86-64", "aarch64": "generic", "arm": "generic", "riscv64": "generic-rv64"}
BASELINE_FEATURES = {
    "x86_64": ("sse2",),
    "aarch64": ("neon",),
    "arm": ("neon", "v7", "vfp3", "thumb2"),
    "riscv64": ("64bit", "m", "a", "f", "d", "c", "unaligned-scalar-mem"),
}
RISCV_ABI = "lp64d"  # That of every Linux distribution.

_V2 = ("sse4.2", "popcnt")
_V3 = (*_V2, "avx2", "fma", "f16c", "bmi", "bmi2")
_V4 = (*_V3, "avx512cd", "avx512dq", "avx512bw", "avx512vl")
_KIB = 1024

# Names, features, and the bytes of level-2 cache for each core.
_FAMILIES: dict[str, list[tuple[str, tuple[str, ...], int]]] = {
    "x86_64": [
        ("x86-64 generic", (), 256 * _KIB),
        ("core2 penryn", ("ssse3",), 256 * _KIB),
        ("x86-64-v2 nehalem corei7 westmere silvermont goldmont tremont", _V2, 256 * _KIB),
        ("sandybridge corei7-avx", (*_V2, "avx"), 256 * _KIB),
        ("ivybridge core-avx-i", (*_V2, "f16c"), 256 * _KIB),
        ("x86-64-v3 haswell core-avx2 broadwell skylake", _V3, 256 * _KIB),
        ("znver1 znver2 znver3", _V3, 512 * _KIB),
        ("alderlake raptorlake meteorlake arrowlake lunarlake sierraforest", (*_V3, "avxvnni"), 1024 * _KIB),
        ("x86-64-v4 skylake-avx512 skx", _V4, 1024 * _KIB),
        ("icelake-client rocketlake", (*_V4, "avx512vnni"), 512 * _KIB),
        ("cascadelake cooperlake icelake-server tigerlake", (*_V4, "avx512vnni"), 1024 * _KIB),
        ("znver4 znver5", (*_V4, "avx512vnni", "avx512bf16"), 1024 * _KIB),
        ("sapphirerapids emeraldrapids graniterapids", (*_V4, "avx512vnni", "avxvnni"), 2048 * _KIB),
    ],
    "aarch64": [
        ("generic cortex-a35 cortex-a53 cortex-a57 cortex-a72 cortex-a73", (), 256 * _KIB),
        ("cortex-a55 cortex-a75 cortex-a76 cortex-a77 cortex-a78", ("dotprod", "fullfp16"), 256 * _KIB),
        ("cortex-x1 neoverse-n1 apple-m1 apple-m2 apple-m3 apple-m4", ("dotprod", "fullfp16"), 1024 * _KIB),
        ("neoverse-n2 neoverse-v1 neoverse-v2", ("dotprod", "fullfp16", "i8mm", "bf16"), 1024 * _KIB),
    ],
    "arm": [
        ("generic cortex-a8 cortex-a9", (), 256 * _KIB),
        ("cortex-a7 cortex-a15 cortex-a17 cortex-a35 cortex-a53 cortex-a72", ("vfp4", "hwdiv-arm"), 256 * _KIB),
    ],
    "riscv64": [
        ("generic-rv64 rocket-rv64 sifive-u54 sifive-u74", (), 256 * _KIB),
        ("sifive-x280 sifive-p670 spacemit-x60", ("v",), 256 * _KIB),
    ],
}

CPUS = {
    arch: {name: (features, cache) for names, features, cache in families for name in names.split()}
    for arch, families in _FAMILIES.items()
}


# Of a microkernel's vector instructions, the share that is `smmla` or `bfmmla`. The rest join two rows' words.
_MATRIX_SHARE = 24 / 27


def rate_of(instruction: str, cpu: str, features: Collection[str]) -> float:
    """Return the peak rate of a dot product that a CPU has, in products, as a multiple of float32's."""
    is_amd = cpu.startswith("znver")
    if instruction == "dot_bf16":
        # Intel's and Apple's are slower than float32. Arm's own cores have `bfmmla`.
        return 1.85 if is_amd else 4 * _MATRIX_SHARE if cpu.startswith("neoverse") else 0.5
    if instruction != "dot_s16s16":
        return 8 * _MATRIX_SHARE if "i8mm" in features and cpu.startswith("neoverse") else 4.0
    if "avx512vnni" in features or "avxvnni" in features or "fma" not in features:
        return 2.0
    # The addition is an instruction of its own, for which only some CPUs have other ports.
    return 1.75 if is_amd or cpu.startswith("x86-64-v3") else 1.0 if "avx512f" in features else 1.5


def inner_product_rate(cpu: str, features: Collection[str]) -> float:
    """Return the rate of Winograd's inner product as a multiple of the direct sum's. It needs adders and registers."""
    return 1.35 if cpu == "znver5" and "avx512f" in features else 1.0


def needed_by(text: str, features: frozenset[str]) -> frozenset[str]:
    """Return those of a machine's features that some LLVM IR is compiled with."""
    return features if features.isdisjoint(ON_DEMAND) or _BFLOAT16_INSTRUCTION.search(text) else features - ON_DEMAND


def with_implied(arch: str, features: Iterable[str]) -> frozenset[str]:
    """Return the features and all that they imply."""
    found: set[str] = set()
    pending = list(features)
    while pending:
        feature = pending.pop()
        found.add(feature)
        pending.extend(FEATURES[arch][feature])
    return frozenset(found)
