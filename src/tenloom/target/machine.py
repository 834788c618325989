"""What the compiler knows about a CPU. Rules and code generation read this, never a CPU's name."""

import difflib
import functools
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from tenloom.base import dtypes, system
from tenloom.base.errors import TargetError, TenloomError, explain, user_line
from tenloom.target import capabilities, cpus, embedded
from tenloom.target.gpu import Gpu

MAX_THREADS = 256
PLANNED_THREADS = 16
CACHE_LINE_BYTES = 64

_ARCH_ALIASES = {"amd64": "x86_64", "arm64": "aarch64", **dict.fromkeys(("armv7", "armv7a", "armv7l", "armv8l"), "arm")}
# What may follow the architecture. LLVM aborts on some other systems, and some have 32-bit pointers.
_PLATFORM = re.compile(
    r"(-(unknown|pc|apple|none|redhat|suse|alpine|conda|poky|w64))?"
    r"-(linux|darwin|macosx?|ios|freebsd|windows|none)[0-9.]*(-(gnu|musl|android[0-9]*|msvc|elf))?"
)
_PLATFORMS = {
    "arm": re.compile(r"(-(unknown|none|poky))?-linux-((gnu|musl)?eabi(hf)?|android(eabi)?[0-9]*)"),
    "riscv64": re.compile(r"(-(unknown|poky))?-linux(-(gnu|musl))?"),
}


@dataclass(frozen=True)
class Machine:
    """A CPU: its instructions, registers, caches and cores."""

    triple: str
    cpu: str  # Only tunes instruction choice.
    features: frozenset[str]
    l1_bytes: int
    l2_bytes: int
    cores: int = field(compare=False, repr=False)  # Those that tuning measures on. No code depends on them.
    gpu: Gpu | None = None  # The one that it launches kernels on, if they do not run on itself.
    threads: int = PLANNED_THREADS  # What the automatic rules cut work for. It is 1 within a task.
    optimizes: bool = True  # Whether LLVM's optimizer runs.

    @property
    def arch(self) -> str:
        """`x86_64`, `aarch64`, `arm`, `riscv64`, or `c` for whatever compiles the C."""
        return arch_of(self.triple)

    @property
    def system(self) -> str:
        """Its operating system, as `system_of` names it."""
        return system_of(self.triple)

    @property
    def is_plain_c(self) -> bool:
        """Whether its code is C source, which uses one core and no vectors."""
        return self.triple == embedded.TRIPLE

    @property
    def vector_bytes(self) -> int:
        """The width of a vector register."""
        return 64 if "avx512f" in self.features else 32 if "avx" in self.features else 16

    @property
    def vector_registers(self) -> int:
        """How many vector registers there are."""
        if self.arch == "riscv64":
            return 32 if "v" in self.features else 8  # Four scalar registers then stand for each.
        return 32 if "avx512f" in self.features or self.arch == "aarch64" else 16

    @property
    def has_fma(self) -> bool:
        """Whether a multiply and an add can be one instruction."""
        return "fma" in self.features or self.arch in ("aarch64", "riscv64")

    @property
    def converts_half(self) -> bool:
        """Whether there are instructions that convert between float16 and float32."""
        return bool(self.features & {"f16c", "neon"})

    @property
    def dot_products(self) -> dict[str, tuple[int, ...]]:
        """The dot products that are one instruction, quickest first, with the lanes that each can have."""
        has = self.features.issuperset
        short_vnni = has({"avxvnni"}) or has({"avx512vnni", "avx512vl"})
        available = {
            "dot_u8s8": {4: short_vnni, 8: short_vnni, 16: has({"avx512vnni", "avx512bw"})},
            "dot_s8s8": dict.fromkeys((2, 4), has({"dotprod"})),
            "dot_s16s16": {4: has({"sse2"}), 8: has({"avx2"}), 16: has({"avx512bw"})},
            "dot_bf16": dict.fromkeys((4, 8, 16), has({"avx512bf16"})) | ({4: True} if has({"bf16"}) else {}),
        }
        found = {name: tuple(lanes for lanes in widths if widths[lanes]) for name, widths in available.items()}
        return {name: widths for name, widths in found.items() if widths}

    @functools.cached_property
    def matrix_products(self) -> tuple[str, ...]:
        """The dot products of which one instruction takes two steps, for two rows and two columns."""
        return tuple(name for name, needs in (("dot_s8s8", "i8mm"), ("dot_bf16", "bf16")) if needs in self.features)

    def accumulates_int16(self, lanes: int) -> bool:
        """Whether one instruction also adds a dot product of int16 to a total."""
        return lanes in self.dot_products.get("dot_u8s8", ())

    def dot_product_rate(self, instruction: str) -> float:
        """Return how many times as many products it sums in some time as float32 does. It is 0 if it is missing."""
        if self.lanes("float32") not in self.dot_products.get(instruction, ()):
            return 0.0
        return cpus.rate_of(instruction, self.cpu, self.features)

    @property
    def inner_product_rate(self) -> float:
        """How many times as fast as the direct sum Winograd's inner product runs."""
        return 1.0 if self.gpu else cpus.inner_product_rate(self.cpu, self.features)

    def masks_loads(self, element_bytes: int) -> bool:
        """Whether loading only some lanes is quick."""
        return "avx512bw" in self.features or ("avx" in self.features and element_bytes >= 4)

    def masks_stores(self, element_bytes: int) -> bool:
        """Whether storing only some lanes is quick."""
        return "avx512bw" in self.features or ("avx512f" in self.features and element_bytes >= 4)

    def lanes(self, dtype: str) -> int:
        """Return how many values of a dtype fit a register. 16-bit floats are computed as float32."""
        return self.vector_bytes // (4 if dtype.endswith("float16") else dtypes.size_of(dtype))


def arch_of(triple: str) -> str:
    """Return a triple's architecture."""
    arch = triple.split("-")[0]
    return _ARCH_ALIASES.get(arch, arch)


def system_of(triple: str) -> str:
    """Return a triple's operating system: `linux`, `macos`, `windows`, `ios`, `freebsd` or `none`."""
    found = re.search(r"-(linux|darwin|macos|windows|ios|freebsd)", triple)
    return found[1].replace("darwin", "macos") if found else "none"


def thread_count() -> int:
    """Return the threads that kernels use: as the environment says, or one for each usable physical core."""
    for variable in ("TENLOOM_NUM_THREADS", "TVM_NUM_THREADS"):
        text = os.environ.get(variable, "").strip()
        if text:
            if not text.isdecimal() or not 1 <= int(text) <= MAX_THREADS:
                raise TenloomError(f"{variable} is {text!r}. It must be a whole number from 1 to {MAX_THREADS}.")
            return int(text)
    return min(system.usable_cores(), MAX_THREADS)


@functools.cache
def _detected() -> Machine:
    import llvmlite.binding as llvm  # Slow to import.

    triple = llvm.get_process_triple()
    arch, name = _supported_arch(triple), llvm.get_host_cpu_name()
    name = name if name in cpus.CPUS[arch] else cpus.BASELINE_CPU[arch]
    typical_cache = cpus.CPUS[arch][name][1]
    if arch in capabilities.CAPABILITIES:
        present = capabilities.host_features(arch)
    else:
        present = list(filter(llvm.get_host_cpu_features().get, cpus.FEATURES[arch]))
    features = cpus.with_implied(arch, [*cpus.BASELINE_FEATURES[arch], *present])
    return Machine(
        triple, name, features, system.data_cache_bytes(1) or 32768, system.data_cache_bytes(2) or typical_cache, 1
    )


def host() -> Machine:
    """Return the machine that this process runs on."""
    return replace(_detected(), cores=thread_count())


def _unknown(kind: str, name: str, known: Iterable[str]) -> TargetError:
    names = list(known)
    closest = difflib.get_close_matches(name, names, n=4, cutoff=0.5) or names
    return TargetError(explain(f"unknown {kind} {name!r}", user_line(), f"Known ones include: {', '.join(closest)}."))


def _supported_arch(triple: str) -> str:
    if arch_of(triple) not in cpus.CPUS:
        raise _unknown("architecture", arch_of(triple), cpus.CPUS)
    return arch_of(triple)


def describe_for_c(cpu: str | None, attributes: Sequence[str], architecture: str | None = None) -> Machine:
    """Return the machine that the options of a `c` target name."""
    if architecture is not None and architecture not in embedded.ARCHITECTURES:
        raise _unknown("architecture for C", architecture, embedded.ARCHITECTURES)
    if cpu and cpu.endswith("+nodsp"):  # As GCC spells it.
        cpu, attributes = cpu.removesuffix("+nodsp"), ["-dsp", *attributes]
    if (cpu := cpu or embedded.ARCHITECTURES.get(architecture or "", "generic")) not in embedded.CPUS:
        raise _unknown("CPU for C", cpu, embedded.CPUS)
    features = embedded.CPUS[cpu]
    for attribute in attributes:
        if (feature := attribute.lstrip("+-")) not in embedded.FEATURES:
            raise _unknown("feature for C", feature, embedded.FEATURES)
        features = features - {feature} if attribute.startswith("-") else features | {feature}
    return Machine(embedded.TRIPLE, cpu, features, 32768, 32768, 1)


def with_abi(machine: Machine, float_abi: str | None, abi: str | None) -> Machine:
    """Return a machine whose calls pass floats as `-mfloat-abi` and `-mabi` say."""
    if abi is not None and (machine.arch, abi) != ("riscv64", cpus.RISCV_ABI):
        raise TargetError.here(f"-mabi={abi} is not supported", f"It can only be {cpus.RISCV_ABI}, for riscv64.")
    if float_abi not in (None, "hard", "soft", "softfp"):
        raise _unknown("float ABI", str(float_abi), ("hard", "soft", "softfp"))
    if float_abi is None or (machine.arch != "arm" and float_abi == "hard"):
        return machine
    if machine.arch != "arm" or ("android" in machine.triple and float_abi == "hard"):
        raise TargetError.here(f"-mfloat-abi={float_abi} does not apply to {machine.triple}", "Leave it out.")
    return replace(machine, triple=machine.triple.removesuffix("hf") + ("hf" if float_abi == "hard" else ""))


def describe(triple: str | None, cpu: str | None, attributes: Sequence[str], cores: int | None) -> Machine:
    """Return the machine that target options name. What they leave out is taken from the host."""
    machine = host()
    triple = triple or machine.triple
    arch = _supported_arch(triple)
    spelled, dash, platform = triple.partition("-")
    if triple != machine.triple and not _PLATFORMS.get(arch, _PLATFORM).fullmatch(dash + platform):
        example = "armv7l-linux-gnueabihf" if arch == "arm" else f"{arch}-linux-gnu"
        raise TargetError(explain(f"unsupported triple {triple!r}", user_line(), f"Write it like {example}."))
    if spelled in ("arm", "armv8l"):  # LLVM takes the version from the triple, and the baseline is Armv7-A.
        triple = f"armv7l-{platform}"
    if cpu == "native" and arch != machine.arch:
        raise TargetError(explain(f"-mcpu=native does not apply to {triple}", user_line(), "Name the CPU."))
    if cpu not in (None, "native") or arch != machine.arch:
        name = cpus.BASELINE_CPU[arch] if cpu in (None, "generic") else cpu
        if name not in cpus.CPUS[arch]:
            raise _unknown(f"{arch} CPU", str(name), cpus.CPUS[arch])
        listed, cache = cpus.CPUS[arch][name]
        features = cpus.with_implied(arch, [*cpus.BASELINE_FEATURES[arch], *listed])
        machine = Machine(triple, name, features, 32768, cache, machine.cores)
    features = machine.features
    for attribute in attributes:
        feature = attribute.lstrip("+-")
        if feature not in cpus.FEATURES[arch]:
            raise _unknown(f"{arch} feature", feature, cpus.FEATURES[arch])
        if not attribute.startswith("-"):
            features |= cpus.with_implied(arch, [feature])
        elif feature in cpus.BASELINE_FEATURES[arch]:
            raise TargetError(explain(f"{feature} cannot be turned off", user_line(), f"Every {arch} CPU has it."))
        else:
            features = frozenset(other for other in features if feature not in cpus.with_implied(arch, [other]))
    return replace(machine, triple=triple, features=features, cores=cores or machine.cores)
