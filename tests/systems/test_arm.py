"""The features of AArch64 CPUs, from the hardware capabilities that Linux reports."""

import pytest

from tenloom import Target
from tenloom.base import system
from tenloom.runtime import module
from tenloom.target import capabilities, cpus, machine

pytestmark = pytest.mark.linux

# AT_HWCAP and AT_HWCAP2 of QEMU's models of these CPUs.
WORDS = {"cortex-a53": (0x8FB, 0x0), "cortex-a76": (0x119FFB, 0x0), "max": (0xECFFFFFB, 0x7F877FFF)}


def detected(cpu, monkeypatch):
    words = dict(zip(("AT_HWCAP", "AT_HWCAP2"), WORDS[cpu], strict=True))
    monkeypatch.setattr(system, "has_capability", lambda word, mask, _: words[word] & mask == mask)
    return set(capabilities.host_features("aarch64"))


def test_each_cpu_has_its_features_and_no_more(monkeypatch):
    first = {"neon", "v8a", "fp-armv8", "crc"}
    assert detected("cortex-a53", monkeypatch) == first
    assert detected("cortex-a76", monkeypatch) == first | {"v8.1a", "v8.2a", "dotprod", "fullfp16"}
    assert detected("max", monkeypatch) == cpus.FEATURES["aarch64"].keys()


@pytest.mark.parametrize(
    ("cpu", "obstacle"), [("max", None), ("cortex-a76", "it needs bf16, i8mm, which this CPU lacks")]
)
def test_code_for_a_neoverse_v1_runs_where_its_features_are(cpu, obstacle, monkeypatch):
    here = machine.Machine("aarch64-unknown-linux-gnu", "generic", frozenset(detected(cpu, monkeypatch)), 1, 1, 1)
    monkeypatch.setattr(module, "host", lambda: here)
    assert module.obstacle(Target("llvm -mtriple=aarch64-linux-gnu -mcpu=neoverse-v1").machine) == obstacle
