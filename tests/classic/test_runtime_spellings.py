"""Classic TVM's runtime and targets, in old and new spellings."""

import os
from pathlib import Path

import numpy as np
import pytest
from support import needs_program
from support.programs import vector_add
from support.values import DTYPES, assert_identical, edge_values

from tenloom.classic import tvm
from tenloom.classic.tvm.contrib import cc, util, utils


@pytest.fixture(scope="module")
def add():
    args = vector_add(tvm.te.var("n"))
    return tvm.build(tvm.te.create_schedule(args[-1].op), args, "llvm", target_host="llvm", name="myadd")


def test_a_program_of_the_oldest_style(add):
    ctx = tvm.context("llvm", 0)
    a, c = tvm.nd.array(np.arange(5, dtype="float32"), ctx=ctx), tvm.nd.empty((5,), "float32", ctx=ctx)
    add(a, a, c)
    assert c.asnumpy().tolist() == [0, 2, 4, 6, 8]
    assert c.ctx == c.context == c.device == tvm.cpu(dev_id=0)
    assert len(add.time_evaluator(add.entry_name, ctx=ctx, number=2, repeat=3)(a, a, c).results) == 3
    assert add.get_function("myadd") is add["myadd"]
    assert np.shares_memory(tvm.nd.from_dlpack(c.to_dlpack()), c)


def test_errors_are_tvm_errors(add):
    assert tvm.TVMError is tvm.error.TVMError is tvm._ffi.base.TVMError
    with pytest.raises(tvm.TVMError, match="got 0 arguments"):
        add()
    with pytest.raises(tvm.TVMError, match="both ctx= and device="):
        tvm.nd.empty((1,), ctx=tvm.cpu(), device=tvm.cpu())
    with pytest.raises(RuntimeError, match="divides integers"):
        tvm.te.var() / 2


def test_devices():
    assert tvm.gpu(1) == tvm.cuda(dev_id=1) == tvm.device("cuda -arch=sm_90", 1) == tvm.device(2, 1)
    assert [make().device_type for make in (tvm.cpu, tvm.cuda, tvm.cl, tvm.ext_dev)] == [1, 2, 4, 12]
    assert [tvm.runtime.enabled(name) for name in ("llvm", "metal", "abacus")] == [True, False, False]
    assert (tvm.cpu().compute_version, tvm.cpu().max_threads_per_block, tvm.cpu().warp_size) == (None, None, 1)
    with pytest.raises(tvm.TVMError, match="not available"):
        tvm.metal().warp_size  # noqa: B018


@pytest.mark.parametrize(
    "board",
    [["rasp4b64"], ["pixel2"], ["thunderx"], ["mine", "-mattr=+neon"], ["rasp3b", "-mtriple=aarch64-linux-gnu"]],
)
def test_an_arm_board_gets_arm_code(board):
    A = tvm.te.placeholder((64,))
    B = tvm.te.compute((64,), lambda i: A[i] + 1)
    text = tvm.build(tvm.te.create_schedule(B.op), [A, B], tvm.target.arm_cpu(*board)).get_source("asm")
    assert "fadd" in text and "xmm" not in text


@pytest.mark.parametrize(("board", "why"), [("rasp9", "no Arm board")])
def test_an_arm_board_that_is_not_supported_is_refused(board, why):
    with pytest.raises(tvm.TVMError, match=why):
        tvm.target.arm_cpu(board)


def test_targets():
    arm, cuda = tvm.target.arm_cpu("board", "-mattr=+neon"), tvm.target.cuda(arch="sm_90")
    assert (arm.keys, arm.model, arm.device_name, arm.mattr) == (["arm_cpu", "cpu"], "board", "arm_cpu", ["+neon"])
    assert (cuda.kind.name, cuda.max_num_threads, cuda.thread_warp_size, cuda.libs) == ("cuda", 1024, 32, [])
    assert tvm.target.cuda(options=["-max_num_threads=256"]).max_num_threads == 256
    assert not hasattr(arm, "max_num_threads")
    assert tvm.target.target.Target(tvm.target.Target("cuda", host="llvm")).host == tvm.target.create("llvm")


@pytest.mark.parametrize(
    "export",
    [
        lambda module, path: module.export_library(path, cc.create_shared),
        lambda module, path: module.export_library(path, cc.cross_compiler("cc", ["-s"]), options=["-O1"]),
        lambda module, path: module.export_library(path, cc.cross_compiler(cc.create_shared)),
        lambda module, path: (module.save(f"{path}.o"), cc.create_shared(path, [f"{path}.o"])),
    ],
)
def test_ways_to_a_shared_library(add, export):
    needs_program("cc")
    temp, ones = utils.tempdir(), np.ones((3, 4), "float32")
    export(add, temp.relpath("add.so"))
    tvm.runtime.load_module(temp / "add.so")(*ones)
    assert ones[2].tolist() == [2] * 4


def test_temporary_folders_go_with_their_object(tmp_path):
    temp = util.tempdir()
    (temp / "file").write_text("")
    folder = temp.temp_dir
    assert temp.listdir() == ["file"]
    del temp
    assert not os.path.exists(folder)
    with utils.tempdir(tmp_path / "new"):
        assert (tmp_path / "new").is_dir()
    with pytest.raises(FileExistsError):
        utils.tempdir(tmp_path)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("dtype", DTYPES[1:])
def test_random_fill_stays_from_one_to_ten(dtype):
    array = tvm.nd.empty((50, 40), dtype)
    tvm.get_global_func("tvm.contrib.random.random_fill")(array)
    assert set(array.numpy().astype("int32").flat) == set(range(1, 10))


def test_data_types():
    parts = [(each.type_code, each.bits, each.lanes) for each in map(tvm.runtime.DataType, ("int8", "bool", "float"))]
    assert parts == [(0, 8, 1), (1, 1, 1), (2, 32, 1)]
    assert tvm.runtime.convert({"a": [1, 2.5]})["a"][1].dtype == "float32"


def test_parameters_survive_as_bytes():
    params = {dtype: edge_values(dtype) for dtype in DTYPES}
    params |= {"manifest": np.float32(1), "../größe": tvm.nd.empty((0, 2)), "file": np.arange(6).reshape(2, 3).T}
    loaded = tvm.runtime.load_param_dict(bytearray(tvm.runtime.save_param_dict(params)))
    assert list(loaded) == list(params)
    for name, array in params.items():
        assert_identical(loaded[name].numpy(), array)


def test_parameters_of_format_1_still_load_and_damaged_ones_do_not():
    data = Path(__file__).with_name("params_format_1.npz").read_bytes()
    loaded = tvm.runtime.load_param_dict(data)
    assert_identical(loaded["weight"].numpy(), np.array([[1.5, -2]], "bfloat16"))
    assert_identical(loaded["steps"].numpy(), np.int64(7))
    for damaged in (b"", b"other bytes", data[:-30], data.replace(b"\xc0\x3f", b"\xc1\x3f")):
        with pytest.raises(tvm.TVMError, match="damaged"):
            tvm.runtime.load_param_dict(damaged)
