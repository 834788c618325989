"""Target strings and the machines that they describe."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from support import run_python
from support.programs import NEON, X86_TARGETS, plain, vector_add

from tenloom import Target, TargetError

X86, ARM = "llvm -mtriple=x86_64-linux-gnu", "llvm -mtriple=aarch64-linux-gnu"


@pytest.mark.parametrize(
    ("given", "text"),
    [
        ("llvm", "llvm -keys=cpu"),
        ("  llvm\t-device=arm_cpu\n", "llvm -keys=arm_cpu,cpu -device=arm_cpu"),
        ("llvm -keys=a,b -device=c", "llvm -keys=a,b,c -device=c"),
        ("llvm -num-cores 4 --mcpu=haswell", "llvm -keys=cpu -mcpu=haswell -num-cores=4"),
        ("llvm -link-params=0 -target=aarch64-linux-gnu", "llvm -keys=cpu -mtriple=aarch64-linux-gnu"),
        ({"kind": "llvm", "mattr": ["+avx2", "-fma"]}, "llvm -keys=cpu -mattr=+avx2,-fma"),
        ('{"kind": "cuda", "arch": "sm_90"}', "cuda -keys=cuda,gpu -arch=sm_90"),
    ],
)
def test_targets_print_in_one_form_that_reads_back(given, text):
    target = Target(given)
    assert str(target) == text
    assert len({target, Target(text), Target(target)}) == 1


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("", "unknown kind of target ''"),
        ("lvm", "The kinds are: llvm"),
        ({"kind": ["llvm"]}, "unknown kind of target"),
        (3, "3 is not a target"),
        ("{llvm", "not valid JSON"),
        ("llvm haswell", "'haswell' in the target"),
        ("llvm -fast-math", "unsupported target option -fast-math"),
        ("llvm -num-cores=many", "must be an integer"),
        ("llvm -num-cores=0", "from 1 to 256"),
        (f"{X86} -mcpu=skylake-avx521", "unknown x86_64 CPU 'skylake-avx521'.*skylake-avx512"),
        (f"{X86} -mcpu=cortex-a53", "unknown x86_64 CPU"),
        (f"{ARM} -mcpu=haswell", "unknown aarch64 CPU"),
        (f"{X86} -mattr=+avx3", "unknown x86_64 feature 'avx3'"),
        (f"{X86} -mattr=-sse2", "sse2 cannot be turned off"),
        ("llvm -mtriple=vax-linux-gnu", "unknown architecture 'vax'"),
        ("llvm -mtriple=x86_64-linux-gnux32", "unsupported triple"),
        ("llvm -mtriple=x86_64-unknown-aix-xcoff", "unsupported triple"),
        ('llvm -mtriple=x86_64-"linux', "unsupported triple"),
    ],
)
def test_a_bad_target_is_refused_before_it_reaches_llvm(given, message):
    with pytest.raises(TargetError, match=f"(?s){message}") as raised:
        plain(vector_add(4), given)
    assert "test_targets.py" in str(raised.value) or "programs.py" in str(raised.value)


@pytest.mark.parametrize(
    ("target", "vector_bytes", "registers", "has_fma"),
    [
        (X86_TARGETS["sse2"], 16, 16, False),
        (X86_TARGETS["avx2"], 32, 16, True),
        (X86_TARGETS["avx512"], 64, 32, True),
        (NEON, 16, 32, True),
        (f"{X86} -mcpu=x86-64 -mattr=+avx2", 32, 16, False),
        (f"{X86} -mcpu=cascadelake -mattr=-avx512f", 32, 16, True),
        (f"{X86} -mcpu=cascadelake -mattr=-avx", 16, 16, False),
    ],
)
def test_descriptions(target, vector_bytes, registers, has_fma):
    machine = Target(target).machine
    assert (machine.vector_bytes, machine.vector_registers, machine.has_fma) == (vector_bytes, registers, has_fma)


def test_llvm_knows_every_cpu_feature_and_system_that_is_accepted():
    """LLVM aborts or only prints a warning, so this runs apart and watches what it prints."""
    script = """
        import os, tenloom
        from tenloom import te
        from tenloom.target import cpus
        os.dup2(1, 2)
        out = te.compute((), lambda: te.const(1.0))
        for arch in cpus.CPUS:
            options = [f"-mcpu={name}" for name in cpus.CPUS[arch]]
            options += [f"-mattr=+{name}" for name in cpus.FEATURES[arch]]
            options = [f"-mtriple={arch}-linux-gnu{'eabihf' * (arch == 'arm')} {option}" for option in options]
            systems = "apple-darwin23.1.0 pc-windows-msvc linux-android24 unknown-linux-musl none-elf unknown-freebsd"
            systems = {"arm": "linux-eabi linux-android linux-musleabihf", "riscv64": "linux-musl"}.get(arch, systems)
            for option in options + [f"-mtriple={arch}-{system}" for system in systems.split()]:
                tenloom.build(te.create_schedule(out.op), [out], f"llvm {option}")
    """
    assert run_python(script) == ""


def test_the_enclosing_target_is_the_default_in_its_own_thread():
    with Target("llvm"), Target(NEON) as inner:
        assert Target.current() is inner
        assert 'target triple = "aarch64' in plain(vector_add(4), None).get_source()
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(Target.current).result() is None
    with pytest.raises(TargetError, match="no target is set"):
        Target.current(allow_none=False)
