"""`tvm.contrib`: folders, clang and products."""

import ctypes
import importlib
import shutil

import numpy as np
import pytest
from support.needs import needs_program

import tenloom.classic  # noqa: F401

tvm = importlib.import_module("tvm")
te, contrib = tvm.te, tvm.contrib


def test_a_folder_kept_for_debugging_stays():
    with contrib.utils.TempDirectory.set_keep_for_debug():
        kept = contrib.utils.tempdir()
    other = contrib.utils.tempdir()
    kept.remove(), other.remove()
    assert (kept.path.exists(), other.path.exists()) == (True, False)
    shutil.rmtree(kept.path)


@pytest.mark.parametrize("transposed", [False, True])
def test_products(transposed):
    rng = np.random.default_rng(0)
    x, y = rng.random((3, 5, 7), "float32"), rng.random((1, 9, 7) if transposed else (1, 7, 9), "float32")
    a, b, out = te.placeholder(x.shape), te.placeholder(y.shape), np.empty((3, 5, 9), "float32")
    c = contrib.cblas.batch_matmul(a, b, False, transposed)
    tvm.build(te.create_schedule(c.op), [a, b, c])(x, y, out)
    np.testing.assert_allclose(out, x @ (y.mT if transposed else y), rtol=1e-5)
    square = tvm.nd.empty((7, 7))
    tvm.get_global_func("tvm.contrib.cblas.matmul")(tvm.nd.array(x[0]), tvm.nd.array(x[1]), square, True, False)
    np.testing.assert_allclose(square.numpy(), x[0].T @ x[1], rtol=1e-5)
    with pytest.raises(ValueError, match="rows of 3 elements"):
        contrib.cblas.matmul(te.placeholder((2, 3)), te.placeholder((4, 2)))


def test_clang_feeds_import_llvm(tmp_path):
    needs_program("clang")
    (tmp_path / "twice.c").write_text("float twice(float x) { return 2 * x; }")
    source = 'extern "C" float twice(float); extern "C" float odd(float x) { return twice(x) + 1; }'
    text = contrib.clang.create_llvm([source, str(tmp_path / "twice.c")], output=tmp_path / "both.ll")
    assert (tmp_path / "both.ll").read_text() == text
    a = te.placeholder((4,))
    b = te.compute((4,), lambda i: tvm.tir.call_pure_extern("float32", "odd", a[i]))
    schedule, out = te.create_schedule(b.op), np.empty(4, "float32")
    schedule[b].pragma(b.op.axis[0], "import_llvm", text)
    tvm.build(schedule, [a, b])(np.arange(4, dtype="float32"), out)
    assert out.tolist() == [1, 3, 5, 7]
    with pytest.raises(tvm.TVMError, match="undeclared"):
        contrib.clang.create_llvm("int f() { return x; }")


def test_the_ndk_links_with_the_named_compiler(tmp_path, monkeypatch):
    (tmp_path / "one.c").write_text("int one(void) { return 1; }")
    monkeypatch.setenv("TVM_NDK_CC", needs_program("cc"))
    contrib.ndk.create_shared(tmp_path / "one.so", [tmp_path / "one.c"])
    assert ctypes.CDLL(str(tmp_path / "one.so")).one() == 1
