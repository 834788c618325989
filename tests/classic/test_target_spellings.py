"""Presets, tags and the classic members of `Target`."""

import importlib

import numpy as np
import pytest
from support.programs import plain, vector_add

import tenloom.classic  # noqa: F401
from tenloom.target import tags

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


def test_libs_are_named_and_a_build_says_that_none_is_called():
    target = Target("llvm -libs=cblas,mkl")
    assert target.libs == ["cblas", "mkl"] and Target(str(target)) == target
    x = tvm.relay.var("x", shape=(2,))
    with pytest.warns(UserWarning, match="calls no library"):
        plain(vector_add(4), target)
    with pytest.warns(UserWarning, match="calls no library"):
        double = tvm.relay.create_executor("graph", target=target).evaluate(tvm.relay.Function([x], x + x))
    assert double(np.float32([1, 2])).numpy().tolist() == [2, 4]


def test_tags_have_their_attributes_and_their_hosts(monkeypatch):
    nano = Target("nvidia/jetson-nano")
    expected = {"arch": "sm_53", "max_shared_memory_per_block": 49152, "registers_per_block": 32768}
    assert expected.items() <= nano.attrs.items() and nano.attrs["max_threads_per_block"] == 1024
    assert Target(nano.export()).tag == "nvidia/jetson-nano" and nano.max_shared_memory_per_block == 49152
    assert Target({"tag": "nvidia/jetson-orin-nano"}).machine.arch == "aarch64"
    assert Target("nvidia/jetson-orin-nano", "llvm").host == Target("llvm")
    assert Target("nvidia/nvidia-a100 -max_num_threads=256").machine.gpu.max_threads == 256
    assert all(each.host_machine for each in tvm.target.list_tags().values())
    with pytest.raises(tvm.TVMError, match="sm_53"):
        nano.machine  # noqa: B018
    for table in (tags.TAGS, tags.HOSTS):
        monkeypatch.setitem(table, "own/board", "")
    tvm.target.register_tag("own/board", {"kind": "cuda", "arch": "sm_80", "host": "raspberry-pi/5-aarch64"}, True)
    assert Target("own/board").host.mcpu == "cortex-a76"


def test_what_a_target_says_of_its_device_and_its_kind():
    gpu = Target("cuda -arch=sm_80 -l2_cache_size_bytes=4096")
    assert (gpu.max_block_size_x, gpu.l2_cache_size_bytes, gpu.supports_integer_dot_product) == (1024, 4096, True)
    assert gpu.kind.default_keys == ["cuda", "gpu"] and gpu.kind.options["max_num_threads"] == "IntImm"
    assert Target.from_device(tvm.cpu()).machine.cpu == Target("llvm").machine.cpu
    with pytest.raises(tvm.TVMError, match="no target can be read"):
        Target.from_device("vulkan")
    targets, host = Target.canon_target_map_and_host({"cuda": 1}, "llvm")
    assert targets == {Target("cuda", "llvm"): 1} and host == Target("llvm")
