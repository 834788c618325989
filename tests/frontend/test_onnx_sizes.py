"""Symbolic sizes, the arithmetic that models do on them, and inputs whose value is a shape."""

import numpy as np
import onnx
import pytest
from support.onnx_models import assert_agrees, assert_saved_agrees, is_one_build, normal, parsed

import tenloom
from tenloom.api import models, variants
from tenloom.frontend import UnsupportedError

NUMBERS = {"zero": [0], "one": [1], "two": [2], "minus": [-1], "end": [2**63 - 1], "start": [-(2**63)]}
SIZES = "s = Shape(x) b = Gather(s, zero) n = Gather(s, one)"
PAIR = parsed("g (float[n, 3] a, float[m, 3] b) => (y) { y = Add(a, b) }")
SUM = parsed(
    "g (float[n, 6, 4] x, int64[1] axes) => (float[p, q] y) { r = ReduceSum <keepdims=0> (x, axes) y = Exp(r) }"
)


@pytest.mark.parametrize(
    "nodes",
    [
        "t = Concat <axis=0> (b, n, two, minus) r = Reshape(x, t) y = Transpose <perm=[0, 2, 1, 3]> (r)",
        "rows = Mul(b, n) again = Div(rows, b) t = Concat <axis=0> (again, minus) y = Reshape(x, t)",
        "k = Add(n, one) p = Slice(table, one, k) y = Add(x, p)",
        "y = Slice(x, minus, end, one)",
        "y = Slice(x, minus, start, one, minus)",
        "y = Slice(x, one, end, one, two)",
        "h = Div(n, two) y = Slice(x, zero, h, one)",
        "f = Cast <to=1> (n) h = Mul(f, half) c = Ceil(h) k = Cast <to=7> (c) y = Slice(x, zero, k, one)",
        "i = Cast <to=6> (s) d = Add(i, i) t = Cast <to=7> (d) y = ConstantOfShape(t)",
        "t = Concat <axis=0> (b, minus, minus) e = Equal(t, minus) w = Where(e, one, t) y = Expand(table, w)",
        "a = Squeeze(zero) z = Squeeze(n) d = Squeeze(one) y = Range(a, z, d)",
        "m = Mod(n, two) p = Concat <axis=0> (zero, m) y = Pad(x, p, , one)",
        "f = Cast <to=1> (n) q = Sqrt(f) y = Div(x, q)",
        "y = Concat <axis=1> (x, x)",
        "t = Concat <axis=0> (one, b, one) y = Tile(x, t)",
    ],
)
def test_arithmetic_on_sizes_needs_one_build(nodes):
    model = parsed(
        f"g (float[b, n, 6] x) => (y) {{ {SIZES} {nodes} }}", table=normal(9, 6), half=np.float32(0.5), **NUMBERS
    )
    assert is_one_build(assert_agrees(model, *({"x": normal(b, n, 6)} for b, n in [(1, 1), (3, 7), (2, 8)])))


def test_one_build_takes_any_image():
    model = parsed(
        """g (float[b, 3, h, w] x) => (y) {
            c = Conv <auto_pad="SAME_UPPER", strides=[2, 2]> (x, k)
            p = MaxPool <kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1> (c)
            s = Shape <start=2> (x)
            u = Resize <mode="linear", axes=[2, 3]> (p, , , s)
            y = Concat <axis=1> (u, x)
        }""",
        k=normal(8, 3, 3, 3),
    )
    assert is_one_build(assert_agrees(model, {"x": normal(1, 3, 9, 16)}, {"x": normal(2, 3, 22, 11)}))


def test_a_cache_grows_from_nothing():
    model = parsed(
        """g (float[n, 4] new, float[past, 4] old, float[total] mask) => (y, keys) {
            keys = Concat <axis=0> (old, new)
            scores = Gemm <transB=1> (new, keys, mask)
            y = Softmax(scores)
        }"""
    )
    steps = [{"new": normal(n, 4), "old": normal(past, 4), "mask": normal(n + past)} for n, past in [(5, 0), (1, 5)]]
    compiled = assert_agrees(model, *steps)
    with pytest.raises(tenloom.ArgumentError, match=r"Gemm 'scores' needs .*total"):
        compiled.run(steps[0] | {"mask": normal(4)})


@pytest.mark.parametrize(
    "shapes, a, b",
    [
        (None, ("n", 3), ("m", 3)),
        ({"n": 4, "m": 1}, (4, 3), (1, 3)),
        ({"a": (2, 3), "b": ["rows", None]}, (2, 3), ("rows", 3)),
        ({"a": np.array([2, 3]), "m": "rows"}, (2, 3), ("rows", 3)),
    ],
)
def test_shapes_fix_and_rename_sizes(shapes, a, b):
    assert [spec.shape for spec in tenloom.compile(PAIR, shapes).inputs] == [a, b]


@pytest.mark.parametrize(
    "options, message",
    [
        ({"shapes": {"c": (1, 3)}}, r"(?s)no input 'c'.*'a', 'b'"),
        ({"shapes": {"k": 1}}, r"(?s)no input or symbolic size 'k'.*'n', 'm'"),
        ({"shapes": {"a": (1, 4)}}, r"\[1, 4\], but the model declares \['n', 3\]"),
        ({"shapes": {"a": (3,)}}, "declares"),
        ({"shapes": {"a": (-1, 3)}}, "-1, given for 'a', is not a size"),
        ({"shapes": {"a": (1.5, 3)}}, "not a size"),
        ({"shapes": [(1, 3)]}, "shapes is a list"),
        ({"values": {"c": 1}}, "no input 'c'"),
        ({"values": {"a": np.zeros((1, 3))}}, "float64, but the model takes float32"),
        ({"values": {"a": normal(3)}}, r"shape \[3\]"),
        ({"example_inputs": normal(3)}, "only to a PyTorch module"),
    ],
)
def test_arguments_that_do_not_fit(options, message):
    with pytest.raises(tenloom.ArgumentError, match=message):
        tenloom.compile(PAIR, **options)


def test_sizes_that_cannot_agree_name_the_node():
    with pytest.raises(tenloom.ProgramError, match=r"Add 'y'.*broadcast \[2, 3\] with \[5, 3\]"):
        tenloom.compile(PAIR, {"n": 2, "m": 5})


def test_an_input_without_a_shape_must_be_given_one():
    model = parsed("g (float[] x) => (y) { y = Relu(x) }")
    with pytest.raises(tenloom.ArgumentError, match="shapes="):
        tenloom.compile(model)
    assert_agrees(model, {"x": normal(2, 5)}, shapes={"x": (2, None)})


@pytest.fixture
def builds(monkeypatch):
    made, build = [], models.build_graph
    monkeypatch.setattr(models, "build_graph", lambda *args: made.append(tenloom.PassContext.current()) or build(*args))
    return made


def summing(rows, axis):
    return {"x": normal(rows, 6, 4), "axes": np.array([axis])}


def test_an_input_that_decides_the_axes_compiles_once_for_each_value(builds):
    assert_agrees(SUM, summing(2, 0), summing(2, 1), summing(5, 0), summing(3, 1))
    assert len(builds) == 2


def test_only_recent_variants_are_kept(builds, monkeypatch):
    monkeypatch.setattr(variants, "MAX_VARIANTS", 2)
    assert_agrees(SUM, *(summing(2, axis) for axis in (0, 1, 0, 2, 0, 1)))
    assert len(builds) == 4


def test_variants_are_compiled_under_the_options_of_the_first_call(builds):
    with tenloom.PassContext(opt_level=1) as options:
        model = tenloom.compile(SUM)
    model.run(summing(2, 1))
    assert builds == [options]


def test_a_specialising_model_checks_its_inputs_and_recovers():
    model = tenloom.compile(SUM)
    with pytest.raises(tenloom.ArgumentError, match="'axes' is missing"):
        model.run({"x": normal(2, 6, 4)})
    with pytest.raises(tenloom.TenloomError, match="ReduceSum 'r'"):
        model.run(summing(2, 5))
    assert model.run(summing(2, 1))[0].shape == (2, 4)
    assert [layer.name for layer in model.profile(summing(2, 1), runs=1)] == ["r"]


def test_a_model_is_saved_once_the_input_that_decides_its_axes_is_fixed(tmp_path):
    with pytest.raises(UnsupportedError, match=r"(?s)cannot be saved.*ReduceSum 'r'.*'axes'.*values="):
        tenloom.compile(SUM).save(tmp_path / "net.tlm")
    assert list(tmp_path.iterdir()) == []
    tenloom.compile(SUM, values={"axes": [1]}).save(tmp_path / "net.tlm")
    assert tenloom.load(tmp_path / "net.tlm").run({"x": normal(5, 6, 4)})[0].shape == (5, 4)


def saved_outside(path, text, value):
    (path.parent / "weights.bin").unlink(missing_ok=True)
    onnx.save(parsed(text, w=np.full(4096, value, "f")), path, save_as_external_data=True, location="weights.bin")


def test_a_later_build_never_has_other_weights_than_the_first(tmp_path):
    path, x = tmp_path / "net.onnx", np.ones((2, 4096), "f")
    saved_outside(path, text := "g (float[2, 4096] x, int64[1] a) => (y) { p = Mul(x, w)  y = ReduceMax(p, a) }", 2)
    on_demand = tenloom.compile(path)
    saved_outside(path, text, 7)
    assert (on_demand.run({"x": x, "a": np.array([0])})[0] == 2).all()

    saved_outside(path, text := "g (float[n, 4096] x, float[m, 4096] z) => (y) { p = Mul(x, w)  y = Add(p, z) }", 2)
    in_memory = onnx.load(path)
    builds = [tenloom.compile(each) for each in (path, path, in_memory)]  # The second is from the cache.
    saved_outside(path, text, 7)
    in_memory.graph.initializer[0].raw_data = np.full(4096, 7, "f").tobytes()
    for model in builds:
        assert (model.run({"x": x, "z": x})[0] == 3).all()
        with pytest.raises(tenloom.FormatError, match=r"need another build, but .* has changed"):
            model.run({"x": x, "z": x[:1]})
    assert (tenloom.compile(path).run({"x": x, "z": x})[0] == 8).all()


ASSUMING = {
    "g (float[n, 3] a, float[m, 3] b) => (y) { s = Add(a, b)  y = Mul(s, a) }": [(4, 4), (4, 1), (1, 5), (0, 1)],
    "g (float[n, 3] a, float[n, 3] b) => (y) { y = Gemm <transB=1> (a, b) }": [(4, 4), (2, 5)],
    "g (float[n, 3] a, float[m, 3] b) => (y) { l = Slice(a, minus, end)  y = Concat <axis=0> (l, b) }": [
        (4, 2),
        (0, 2),
    ],
    "g (float[n, 3] a, float[m, 3] b) => (y) { l = Slice(a, two, end)  y = Add(l, b) }": [(6, 4), (3, 4)],
    "g (float[n, 3] a, float[m, 3] b) => (y) { s = Shape <end=1> (a)  y = Slice(two, zero, s) }": [(1, 1), (3, 1)],
}


@pytest.mark.parametrize("text", ASSUMING)
def test_inputs_that_break_an_assumption_get_another_build_or_the_option_for_one(text, tmp_path):
    network = parsed(text, **{name: np.array(value) for name, value in NUMBERS.items() if name in text})
    inputs = [{"a": normal(n, 3), "b": normal(m, 3)} for n, m in ASSUMING[text]]
    assert_agrees(network, *inputs, *inputs).save(tmp_path / "net.tlm")
    with pytest.raises(tenloom.ArgumentError, match="compile it with assumptions=False"):
        tenloom.load(tmp_path / "net.tlm").run(inputs[1])
    assert_saved_agrees(network, tmp_path, *inputs, assumptions=False)


def test_sizes_that_the_model_forbids_compile_nothing(builds):
    model = tenloom.compile(PAIR)
    with pytest.raises(tenloom.ArgumentError, match="Add 'y' needs n == m"):
        model.run({"a": normal(2, 3), "b": normal(5, 3)})
    assert len(builds) == 1


def test_an_input_that_has_an_initializer_may_be_fed(tmp_path):
    network = parsed("g (float[n] x, float[1] gain) => (y) { y = Mul(x, gain) }", gain=np.float32([2]))
    inputs = {"x": normal(4)}, {"x": normal(4), "gain": np.float32([5])}
    assert_agrees(network, *inputs, *inputs).save(tmp_path / "net.tlm")
    with pytest.raises(tenloom.ArgumentError, match=r"compile with shapes=\{'gain': \(1,\)\}"):
        tenloom.load(tmp_path / "net.tlm").run(inputs[1])
    assert_saved_agrees(network, tmp_path, *inputs, shapes={"gain": (1,)})


def test_errors_write_sizes_as_people_do():
    network = parsed(
        "g (float[n] a, float[3] b) => (y) { s = Slice(a, one, five)  y = Add(s, b) }",
        one=np.array([1]),
        five=np.array([5]),
    )
    with pytest.raises(tenloom.ArgumentError, match=r"min\(") as caught:
        tenloom.compile(network).run({"a": normal(3), "b": normal(3)})
    assert "T." not in str(caught.value)


def test_a_size_that_decides_the_rank_is_specialised_on():
    model = parsed("g (float[n, m, 3] x) => (y) { y = Squeeze(x) }")
    assert_agrees(model, *({"x": normal(n, m, 3)} for n, m in [(1, 2), (2, 1), (1, 1), (2, 2)]))


def test_axes_that_depend_on_data_are_refused_by_name():
    model = parsed("g (float[1, 99] x) => (y) { top = ArgMax <axis=1, keepdims=0> (x) [user] y = ReduceSum(x, top) }")
    with pytest.raises(UnsupportedError, match="ReduceSum 'user': its list of axes depends on the data in 'x'"):
        tenloom.compile(model)


@pytest.mark.parametrize("cores", [1, 2, 16])
def test_a_recurrence_over_a_batch_that_was_sliced_to_its_end(cores):
    network = parsed(
        """g (float[batch, 128] x) => (y) {
            s = Slice(x, zero, end, zero)  u = Unsqueeze(s, zero)  y = RNN <hidden_size=128> (u, w, r, , , u) }""",
        w=normal(1, 128, 128) / 9,
        r=normal(1, 128, 128) / -9,
        zero=np.array([0]),
        end=np.array([2**63 - 1]),
    )
    model = assert_agrees(network, {"x": normal(5, 128)}, target=f"llvm -num-cores={cores}")
    assert model.outputs[0].shape == (1, 1, "batch", 128)


@pytest.mark.parametrize(
    ("start", "stop", "step"), [(1, 2**63 - 1, 1), (0, -1, 1), (-3, 2**31 - 1, 1), (2, -2, 2), (-1, -(2**63), -1)]
)
def test_slices_of_an_empty_or_short_symbolic_axis(start, stop, step):
    ends = {name: np.array([value]) for name, value in {"a": start, "b": stop, "axis": 1, "step": step}.items()}
    network = parsed("g (float[2, n] x) => (y) { y = Slice(x, a, b, axis, step) }", **ends)
    assert_agrees(network, *({"x": normal(2, n)} for n in (0, 1, 2, 3, 7)))
