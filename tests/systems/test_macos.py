"""macOS on Apple silicon, as far as it can be checked on Linux. Zig has Apple's headers and its list of symbols."""

import ctypes
import subprocess
import sys

import pytest
from support import needs_package, needs_program
from support.models import small_cnn, text_model

import tenloom
from tenloom import te
from tenloom.base import system
from tenloom.runtime import cache, native
from tenloom.runtime.export import create_shared
from tenloom.runtime.systems import system_for
from tenloom.target import capabilities

pytestmark = pytest.mark.linux

TRIPLE = "arm64-apple-darwin"
TARGET = f"llvm -mtriple={TRIPLE} -mcpu=apple-m1"
MACH_O_FOR_ARM64 = bytes.fromhex("cffaedfe0c000001")
STRICT = ["-Wall", "-Wextra", "-Werror"]


@pytest.fixture(scope="module")
def cc():
    needs_package("ziglang")
    return f'"{sys.executable}" -m ziglang cc -target aarch64-macos'


def symbols(path, *options):
    listing = subprocess.check_output([needs_program("llvm-nm"), "--just-symbol-name", *options, path], text=True)
    return {name.removeprefix("_") for name in listing.split()}


def every_function():
    """All that might become a call of the C library or of a compiler's helper."""
    outputs, inputs = [], []
    for dtype in "float16", "bfloat16", "float32", "float64":
        inputs.append(x := te.placeholder((3,), dtype))
        for function in te.sin, te.cos, te.tan, te.exp, te.round, te.floor, lambda a: te.fmod(a, a + 1):
            outputs.append(te.compute((3,), lambda i, f=function, x=x: f(x[i])))
        for other in "float16", "bfloat16", "float64", "int64", "uint64":
            outputs.append(te.compute((3,), lambda i, other=other, x=x: x[i].astype(other)))
    outputs.append(te.compute((9999,), lambda i: te.const(1.5)))
    return tenloom.build(te.create_schedule([each.op for each in outputs]), [*inputs, *outputs], TARGET)


@pytest.mark.slow
@pytest.mark.parametrize("targets", [TARGET, [TARGET, f"{TARGET} -mattr=+i8mm"]], ids=["one", "fleet"])
def test_a_model_links_with_only_what_the_system_has(cc, targets, tmp_path):
    tenloom.compile(small_cnn(), target=targets).export_library(path := tmp_path / "net.dylib", cc=cc, options=STRICT)
    assert path.read_bytes().startswith(MACH_O_FOR_ARM64)
    assert "net_run" in symbols(path, "--extern-only", "--defined-only")
    with pytest.raises(tenloom.TargetError, match=f"it is built for {TRIPLE}"):
        tenloom.load(path)


@pytest.mark.slow
def test_kernels_link_with_only_what_the_system_has(cc, tmp_path):
    every_function().save(tmp_path / "kernel.o")
    create_shared(tmp_path / "kernel.dylib", [tmp_path / "kernel.o"], cc=cc)
    # What the linker took from its own helpers would not be among the library's imports.
    imports, needs = (symbols(tmp_path / name, "--undefined-only") for name in ("kernel.dylib", "kernel.o"))
    assert {"fmod", "tanf"} <= needs <= imports


@pytest.mark.slow
def test_the_runtime_needs_only_the_system_and_python_and_agrees_with_the_headers(cc, tmp_path):
    machine = tenloom.Target(TARGET).machine
    source = native.runtime_source(machine, native.WITH_PYTHON)
    (tmp_path / "runtime.o").write_bytes(cache.compiled(source, machine, optimize=False).code)
    of_python = [name for name in symbols(tmp_path / "runtime.o", "--undefined-only") if name.startswith("Py")]
    assert of_python and all(hasattr(ctypes.pythonapi, name) for name in of_python)
    facts = [
        f"{name.replace('CLOCK', 'CLOCK_UPTIME_RAW')} == {value}"
        for name, value in system_for(TRIPLE).constants.items()
    ]
    facts += ["QOS_CLASS_USER_INITIATED == 25", "sizeof(pthread_mutex_t) <= 128", "sizeof(pthread_cond_t) <= 128"]
    lines = [f"#include <{header}.h>" for header in ("pthread", "time", "unistd")]
    lines += [f'_Static_assert({fact}, "");' for fact in facts] + [f"void {name}(void) {{}}" for name in of_python]
    (tmp_path / "python.c").write_text("\n".join(lines))
    subprocess.run([*system.split_command(cc), "-shared", "runtime.o", "python.c"], cwd=tmp_path, check=True)


def test_jitlink_links_a_models_objects():
    """It links what it cannot run. Every import is given an address, under the name that Mach-O has for it."""
    import llvmlite.binding as llvm

    program = text_model(TARGET)._program
    machine = tenloom.Target(TARGET).machine
    runtime = cache.compiled(native.runtime_source(machine, native.STANDALONE), machine, optimize=False)
    library = llvm.JITLibraryBuilder()
    for artifact in program.entry, *program.kernels, runtime:
        assert artifact.code.startswith(MACH_O_FOR_ARM64)
        library.add_object_img(artifact.code)
    declared = [line.split("@")[1].split("(")[0] for line in runtime.source.splitlines() if line.startswith("declare")]
    for name in *declared, "memcpy", "memset", "bzero":
        library.import_symbol(f"_{name}", 1 << 46)
    wanted = [f"_{each.symbol}" for each in program.entry.signatures] + ["_tenloom_parallel_for"]
    for name in wanted:
        library.export_symbol(name)
    engine = llvm.create_lljit_compiler(use_jit_link=True)
    with engine, library.link(engine, "code") as linked:
        assert all(linked[name] for name in wanted)


def test_sysctl_gives_the_performance_cores_their_caches_and_their_features(monkeypatch):
    from tenloom.base.system import macos

    m2 = {"hw.physicalcpu": 8, "hw.l1dcachesize": 1 << 16, "hw.optional.arm.FEAT_DotProd": 1}
    m2 |= {"hw.optional.arm.FEAT_I8MM": 1, "hw.optional.arm.FEAT_BF16": 0}
    fastest = {"physicalcpu": 4, "l1dcachesize": 1 << 17, "l2cachesize": 16 << 20, "cpusperl2": 4}
    m2 |= {f"hw.perflevel0.{name}": value for name, value in fastest.items()}

    @ctypes.CFUNCTYPE(
        ctypes.c_int, ctypes.c_char_p, ctypes.POINTER(ctypes.c_int32), *[ctypes.c_void_p] * 2, ctypes.c_size_t
    )
    def sysctlbyname(name, value, *_):
        value[0] = m2.get(name.decode(), 99)
        return 0 if name.decode() in m2 else -1

    class Library:
        def sysctlbyname(self, name, value, *rest):
            return sysctlbyname(name, ctypes.cast(value, ctypes.POINTER(ctypes.c_int32)), *rest)

    monkeypatch.setattr(macos, "libc", Library())
    monkeypatch.setattr(system, "has_capability", macos.has_capability)
    assert (macos.usable_cores(), macos.data_cache_bytes(1), macos.data_cache_bytes(2)) == (4, 1 << 17, 4 << 20)
    assert sorted(capabilities.host_features("aarch64")) == ["dotprod", "i8mm", "neon"]
