"""Files as they are saved, damaged and hostile ones, and the limits."""

import random

import numpy as np
import onnx
import pytest
from onnx import helper
from support.onnx_models import normal, parsed

import tenloom
from tenloom.frontend import UnsupportedError
from tenloom.frontend.onnx import from_onnx, survey


def layer():
    return parsed("g (float[2, 5] x) => (y) { m = MatMul(x, w) y = Add(m, b) }", w=normal(5, 7), b=normal(7))


def assert_is_the_layer(model):
    (y,) = model.run({model.inputs[0].name: normal(2, 5)})
    np.testing.assert_allclose(y, normal(2, 5) @ normal(5, 7) + normal(7), rtol=1e-5, atol=1e-6)


@pytest.fixture
def split(tmp_path):
    """The path of a model whose weights are in `weights.bin` beside it."""
    path = tmp_path / "model" / "net.onnx"
    path.parent.mkdir()
    onnx.save(layer(), path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    return path


def relocate(path, location):
    model = onnx.load(path, load_external_data=False)
    for weight in model.graph.initializer:
        next(entry for entry in weight.external_data if entry.key == "location").value = location
    path.write_bytes(model.SerializeToString())


def test_external_data_is_found_from_any_folder(split, monkeypatch):
    monkeypatch.chdir(split.parents[1])
    assert_is_the_layer(tenloom.compile("model/net.onnx"))


@pytest.mark.posix
def test_a_download_cache_links_both_files_into_one_folder(split, tmp_path):
    for name in ("net.onnx", "weights.bin"):
        (tmp_path / "snapshot").mkdir(exist_ok=True)
        (tmp_path / "snapshot" / name).symlink_to((split.parent / name).rename(split.parent / f"blob-{name}"))
    assert_is_the_layer(tenloom.compile(tmp_path / "snapshot" / "net.onnx"))


@pytest.mark.parametrize("way", ["relative", "absolute", pytest.param("link", marks=pytest.mark.posix)])
def test_external_data_outside_the_folder_is_refused(split, tmp_path, way):
    outside = (split.parent / "weights.bin").rename(tmp_path / "weights.bin")
    if way == "link":
        (split.parent / "weights.bin").symlink_to(outside)
    else:
        relocate(split, str(outside) if way == "absolute" else "../weights.bin")
    with pytest.raises(tenloom.FormatError, match=r"weights\.bin' of the tensor 'w' lies outside the model's folder"):
        tenloom.compile(split)


def test_external_data_that_is_cut_missing_or_not_loaded(split):
    data = split.parent / "weights.bin"
    with pytest.raises(tenloom.FormatError, match="is not loaded"):
        tenloom.compile(onnx.load(split, load_external_data=False))
    data.write_bytes(data.read_bytes()[:-1])
    with pytest.raises(tenloom.FormatError, match="'b' is truncated"):
        tenloom.compile(split)
    data.unlink()
    with pytest.raises(tenloom.FormatError, match=r"'weights\.bin'.* is missing"):
        tenloom.compile(split)


def test_a_file_cut_anywhere_is_refused(tmp_path):
    model, path = layer(), tmp_path / "net.onnx"
    del model.opset_import[1]  # Without the unused domain, no shorter file is a whole model.
    data = model.SerializeToString()
    for length in range(len(data)):
        path.write_bytes(data[:length])
        with pytest.raises(tenloom.FormatError, match=r"net\.onnx"):
            tenloom.compile(path)


def test_changed_bytes_give_a_graph_or_a_clear_error(tmp_path):
    model = parsed(
        """g (float[n, 2, 4, 4] x) => (y) {
            c = Conv <pads=[1, 1, 1, 1]> (x, w) p = MaxPool <kernel_shape=[2, 2]> (c) r = Reshape(p, s) y = Softmax(r)
        }""",
        w=normal(1, 2, 1, 1),
        s=[-1, 5],
    )
    data, path, choose, refused = model.SerializeToString(), tmp_path / "net.onnx", random.Random(0), 0
    for _ in range(300):
        changed = bytearray(data)
        changed[choose.randrange(len(data))] = choose.choice([0, 1, 2, 8, 127, 255, choose.randrange(256)])
        path.write_bytes(changed)
        try:
            from_onnx(path)
        except tenloom.TenloomError:
            refused += 1
    assert 150 < refused < 300


@pytest.mark.parametrize(
    "content, message",
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS pointer"),
        (b"PK\x03\x04" + bytes(60), "ZIP archive"),
        (b"<!DOCTYPE html><title>Not found</title>", "not an ONNX model"),
    ],
)
def test_other_files_are_named(tmp_path, content, message):
    (tmp_path / "net.onnx").write_bytes(content)
    with pytest.raises(tenloom.FormatError, match=message):
        tenloom.compile(tmp_path / "net.onnx")


def test_a_compiled_model_is_pointed_to_load(tmp_path):
    tenloom.compile(layer()).save(tmp_path / "net.tlm")
    with pytest.raises(tenloom.FormatError, match=r"tenloom\.load"):
        tenloom.compile(tmp_path / "net.tlm")


def test_what_is_no_model_at_all(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.onnx"):
        tenloom.compile(tmp_path / "absent.onnx")
    with pytest.raises(tenloom.ArgumentError, match="dict"):
        tenloom.compile({})


def test_all_unsupported_operators_are_in_one_error():
    model = parsed(
        """g (float[3] x, bool c) => (y) {
            a = mine.Odd(x) b = mine.Odd(a) d = StringSplit(b) e = mine.Outer(d)
            y = If (c) <then_branch = t () => (p) { p = Unseen(e) }, else_branch = f () => (q) { q = Relu(e) }>
        }
        <domain: "mine", opset_import: ["" : 21]> Outer (p) => (q) { q = Unheard(p) }"""
    )
    listed = r"StringSplit \(it works on text\), Unheard, Unseen, mine\.Odd in 2 nodes"
    with pytest.raises(UnsupportedError, match=listed):
        tenloom.compile(model)


@pytest.mark.parametrize(
    "nodes, message",
    [
        ("y = Relu(nothing)", "Relu 'y' reads 'nothing', which is not defined"),
        ("y = Relu(x) y = Neg(x)", "defines 'y' twice"),
        ("x = Relu(i) y = Neg(x)", "defines 'x' twice"),
        ("a = Relu(y) y = Neg(a)", "cycle"),
        ("y = Add(x, i)", "Add 'y'.*float32 and int64"),
        ("y = Add(x)", "Add 'y': it has 1 inputs"),
        ("y = Relu <speed=3> (x)", "attribute 'speed'"),
        ("y = Softmax <axis=2> (x)", r"Softmax 'y': \[2\] are not distinct axes"),
        ("a = Cast <to=17> (x) y = Relu(a)", "Relu .y.*float8_e4m3fn"),
        ("s = Constant <value_ints=[1000000, 1000000]> () y = ConstantOfShape(s)", "past the limit"),
    ],
)
def test_malformed_graphs(nodes, message):
    with pytest.raises(tenloom.TenloomError, match=message):
        tenloom.compile(parsed(f"g (float[3] x, int64[3] i) => (y) {{ {nodes} }}"))


def test_a_newer_opset_is_refused():
    with pytest.raises(UnsupportedError, match="opset 99"):
        tenloom.compile(parsed("g (float[3] x) => (y) { y = Relu(x) }", 99))


def tower(height, body):
    """Functions that each call the one below."""
    header = '<domain: "mine", opset_import: ["" : 21, "mine" : 1]>'
    functions = [f"{header} F{n + 1} (p) => (q) {{ {body.format(f'mine.F{n}')} }}" for n in range(height)]
    bottom = f"{header} F0 (p) => (q) {{ q = Neg(p) }}"
    return parsed(f"g (float[3] x) => (y) {{ y = mine.F{height}(x) }} {bottom} {' '.join(functions)}")


def test_limits_of_size_and_nesting():
    assert from_onnx(tower(survey.MAX_NESTING - 1, "q = {0}(p)")).body.op.name == "negative"
    with pytest.raises(UnsupportedError, match=f"nested more than {survey.MAX_NESTING} deep"):
        from_onnx(tower(2000, "q = {0}(p)"))
    with pytest.raises(UnsupportedError, match=f"more than {survey.MAX_NODES} nodes"):
        from_onnx(tower(28, "m = {0}(p) q = {0}(m)"))
    with pytest.raises(tenloom.FormatError, match="'F1' calls itself"):
        from_onnx(tower(1, "q = mine.F1(p)"))


def test_a_long_chain_needs_no_deep_stack():
    model = parsed("g (float[3] v0) => (v1500) {}")
    model.graph.node.extend(helper.make_node("Neg", [f"v{n}"], [f"v{n + 1}"]) for n in range(1500))
    np.testing.assert_array_equal(tenloom.compile(model).run({"v0": normal(3)})[0], normal(3))


@pytest.mark.parametrize(
    "name", ['a/b:0 "c" \\', "x\n*/ %1 = {0} @main", "入力\u2028\0é", "constants", "n" * 5000], ids=len
)
def test_names_stay_data(name, tmp_path):
    model = layer()
    graph = model.graph
    graph.input[0].name = graph.node[0].input[0] = graph.node[0].name = graph.node[1].name = name
    graph.input[0].type.tensor_type.shape.dim[0].dim_param = name
    graph.output[0].name = graph.node[1].output[0] = name + name
    tenloom.compile(model).save(tmp_path / "net.tlm")
    loaded = tenloom.load(tmp_path / "net.tlm")
    assert [spec.name for spec in (*loaded.inputs, *loaded.outputs)] == [name, name + name]
    assert_is_the_layer(loaded)
