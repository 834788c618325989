"""Whole models in the compile cache: a hit reads no ONNX, and anything that matters misses."""

import os

import numpy as np
import onnx
import pytest
from support.onnx_models import normal, parsed

import tenloom
from tenloom import PassContext
from tenloom.frontend.onnx import converter, files, node

WEIGHT = normal(5, 3)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TENLOOM_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def saved(path, weight=WEIGHT, **options):
    text = "g (float[n, 5] x) => (float[n, 3] y) { p = MatMul(x, w) y = Relu(p) }"
    onnx.save(parsed(text, w=weight), path, **options)
    return path


def assert_right(model, weight=WEIGHT, rows=2):
    x = normal(rows, 5)
    np.testing.assert_allclose(model.run({"x": x})[0], np.maximum(x @ weight, 0), atol=1e-5)


def test_a_second_compile_reads_no_onnx_and_can_still_be_checked_and_viewed(folder, tmp_path, monkeypatch):
    tenloom.compile(saved(tmp_path / "a.onnx"))
    with monkeypatch.context() as patch:
        patch.delattr(files, "read")
        model = tenloom.compile(saved(tmp_path / "copy.onnx"))
    assert_right(model)
    assert tenloom.check(model).errors[0] < 1e-5
    tenloom.view(model, tmp_path / "page.html")
    assert "vectorize" in (tmp_path / "page.html").read_text()


def test_new_weights_of_the_same_size_and_age_miss(folder, tmp_path):
    path = saved(tmp_path / "a.onnx")
    assert_right(tenloom.compile(path))
    before = path.stat()
    os.utime(saved(path, -WEIGHT), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert_right(tenloom.compile(path), -WEIGHT)


def test_new_external_data_is_read(folder, tmp_path):
    path = saved(tmp_path / "a.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    assert_right(tenloom.compile(path))
    (tmp_path / "weights").write_bytes((-WEIGHT).tobytes())
    assert_right(tenloom.compile(path), -WEIGHT)


def test_shapes_and_passes_have_entries_of_their_own(folder, tmp_path):
    path = saved(tmp_path / "a.onnx")
    assert_right(tenloom.compile(path, {"n": 2}))
    assert_right(tenloom.compile(path, {"n": 7}), rows=7)
    with PassContext(disabled_pass=["FuseOps"]):
        assert len(tenloom.compile(path, {"n": 7}).profile({"x": normal(7, 5)}, 1)) == 2
    assert len(list(folder.glob("*.model"))) == 3


def test_a_converter_of_the_users_own_is_obeyed(folder, tmp_path, monkeypatch):
    path = saved(tmp_path / "a.onnx")
    assert_right(tenloom.compile(path))
    monkeypatch.setitem(node.CONVERTERS, ("", "Relu"), None)
    converter("Relu")(lambda node, x: tenloom.relay.nn.relu(-x))
    assert_right(tenloom.compile(path), -WEIGHT)


def test_a_damaged_entry_is_made_again(folder, tmp_path):
    tenloom.compile(path := saved(tmp_path / "a.onnx"))
    (entry,) = folder.glob("*.model")
    whole = entry.read_bytes()
    entry.write_bytes(whole[:-70] + b"\xff" * 70)
    assert_right(tenloom.compile(path))
    assert entry.read_bytes() == whole
