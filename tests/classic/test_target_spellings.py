"""Presets, tags and the classic members of `Target`."""

import importlib

import numpy as np
import pytest
from support.programs import plain, vector_add

import tenloom.classic  # noqa: F401

tvm = importlib.import_module("tvm")
Target, codegen = tvm.target.Target, tvm.target.codegen


@pytest.mark.parametrize(
    ("target", "triple"),
    [
        (tvm.target.rasp(), "armv7l-unknown-linux-gnueabihf"),
        (tvm.target.arm_cpu("pynq", "-mfloat-abi=soft"), "armv7l-unknown-linux-gnueabi"),
        (tvm.target.riscv_cpu(), "riscv64-unknown-linux-gnu"),
        ("raspberry-pi/4b-aarch64", "aarch64-linux-gnu"),
    ],
)
def test_a_board_gets_its_own_code(target, triple):
    assert f'target triple = "{triple}"' in plain(vector_add(4), target).get_source()


def test_tags():
    assert Target("aws/cpu/c5.9xlarge").machine.cores == 18
    assert Target("nvidia/nvidia-a100").arch == "sm_80"
    assert all(each.machine for each in tvm.target.list_tags().values() if each.kind.name == "llvm")
    with pytest.raises(ValueError, match="include: nvidia/nvidia-a100"):
        Target("nvidia/nvidia-a1000")


@pytest.mark.parametrize("options", ["-jit=orcjit -system-lib", "-opt-level=0"])
def test_options_keep_the_result(options):
    x, out = np.arange(4, dtype="float32"), np.empty(4, "float32")
    plain(vector_add(4), f"llvm {options}")(x, x, out)
    assert (out == 2 * x).all()
    with pytest.raises(ValueError, match="-jit cannot be other"):
        Target("llvm -jit=other")


def test_members():
    target, host = Target.canon_target_and_host("cuda", "llvm")
    assert Target(target.export()) == target == Target("cuda").with_host(host)
    features = Target("llvm -mtriple=aarch64-linux-gnu -mattr=+dotprod").features
    assert (features.is_aarch64, features.has_dotprod, features.has_matmul_i8) == (True, True, False)
    with pytest.raises(ValueError, match="no back end for rocm"):
        plain(vector_add(4), tvm.target.rocm())


def test_questions_about_llvm():
    haswell = "llvm -mtriple=x86_64-linux-gnu -mcpu=haswell"
    assert [codegen.target_has_features(each, haswell) for each in ("avx2", ["fma", "avx512f"])] == [True, False]
    names = "llvm.x86.sse2.pause", "llvm.x86.avx2.pmadd.wd", "llvm.ctpop.i8", "llvm.no.such", "sin"
    assert [bool(codegen.llvm_lookup_intrinsic_id(name)) for name in names] == [True, True, True, False, False]


def test_a_generic_function_follows_the_targets_keys():
    function = tvm.target.generic_func(lambda x: x)
    function.register(["cpu", "gpu"])(lambda x: x + 1)
    function.register("arm_cpu", lambda x: x + 2)
    with Target("cuda"):
        on_gpu = function(0)
    with Target("llvm -device=arm_cpu"):
        on_arm = function(0)
    assert (function(0), on_gpu, on_arm) == (0, 1, 2)
