"""The CPUs that plain C can be scheduled for."""

TRIPLE = "c"

# `dsp` multiplies two pairs of 16-bit numbers at once, `fpu` has 32 float registers, and `thumb1` has only eight
# registers that most instructions can use.
FEATURES = ("dsp", "fpu", "thumb1")

CPUS = {
    "generic": frozenset[str](),
    "cortex-m0": frozenset({"thumb1"}),
    "cortex-m0plus": frozenset({"thumb1"}),
    "cortex-m23": frozenset({"thumb1"}),
    "cortex-m3": frozenset[str](),
    **dict.fromkeys(("cortex-m4", "cortex-m7", "cortex-m33", "cortex-m55", "cortex-m85"), frozenset({"dsp", "fpu"})),
}

# The CPU that `-march` stands for, if `-mcpu` names none.
ARCHITECTURES = {
    "armv6-m": "cortex-m0",
    "armv7-m": "cortex-m3",
    "armv7e-m": "cortex-m4",
    "armv8-m.base": "cortex-m23",
    "armv8-m.main": "cortex-m33",
    "armv8.1-m.main": "cortex-m55",
}
