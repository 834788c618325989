"""Symbolic sizes, the arithmetic that models do on them, and inputs whose value is a shape."""

import numpy as np
import pytest
from support.onnx_models import assert_agrees, is_one_build, normal, parsed

import tenloom
from tenloom import relay
from tenloom.api import specializing
from tenloom.frontend import UnsupportedError

NUMBERS = {"zero": [0], "one": [1], "two": [2], "minus": [-1], "end": [2**63 - 1], "start": [-(2**63)]}
SIZES = "s = Shape(x) b = Gather(s, zero) n = Gather(s, one)"
PAIR = parsed("g (float[n, 3] a, float[m, 3] b) => (y) { y = Add(a, b) }")
RESHAPE = parsed("g (float[n, 6] x, int64[2] shape) => (float[p, q] y) { r = Reshape(x, shape) y = Softmax(r) }")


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
    made, build = [], relay.build
    monkeypatch.setattr(
        relay, "build", lambda *args, **more: made.append(tenloom.PassContext.current()) or build(*args, **more)
    )
    return made


def reshaping(rows, *shape):
    return {"x": normal(rows, 6), "shape": np.array(shape)}


def test_a_shape_input_compiles_once_for_each_value(builds):
    assert_agrees(RESHAPE, reshaping(2, -1, 3), reshaping(2, 2, -1), reshaping(5, -1, 3), reshaping(3, 2, -1))
    assert len(builds) == 2


def test_only_recent_variants_are_kept(builds, monkeypatch):
    monkeypatch.setattr(specializing, "MAX_VARIANTS", 2)
    assert_agrees(RESHAPE, *(reshaping(2, -1, columns) for columns in (1, 2, 1, 3, 1, 2)))
    assert len(builds) == 4


def test_variants_are_compiled_under_the_options_of_the_first_call(builds):
    with tenloom.PassContext(opt_level=1) as options:
        model = tenloom.compile(RESHAPE)
    model.run(reshaping(2, -1, 3))
    assert builds == [options]


def test_a_specialising_model_checks_its_inputs_and_recovers():
    model = tenloom.compile(RESHAPE)
    with pytest.raises(tenloom.ArgumentError, match="'shape' is missing"):
        model.run({"x": normal(2, 6)})
    with pytest.raises(tenloom.TenloomError, match="Reshape 'r'"):
        model.run(reshaping(2, 5, 5))
    assert model.run(reshaping(2, 4, 3))[0].shape == (4, 3)
    assert [layer.name for layer in model.profile(reshaping(2, 4, 3), runs=1)] == ["y"]


def test_a_model_is_saved_once_its_shape_input_is_fixed(tmp_path):
    with pytest.raises(UnsupportedError, match=r"(?s)cannot be saved.*Reshape 'r'.*'shape'.*values="):
        tenloom.compile(RESHAPE).save(tmp_path / "net.tlm")
    assert list(tmp_path.iterdir()) == []
    tenloom.compile(RESHAPE, values={"shape": [-1, 3]}).save(tmp_path / "net.tlm")
    assert tenloom.load(tmp_path / "net.tlm").run({"x": normal(5, 6)})[0].shape == (10, 3)


def test_a_size_that_decides_the_rank_is_specialised_on():
    model = parsed("g (float[n, m, 3] x) => (y) { y = Squeeze(x) }")
    assert_agrees(model, *({"x": normal(n, m, 3)} for n, m in [(1, 2), (2, 1), (1, 1), (2, 2)]))


def test_a_shape_that_depends_on_data_is_refused_by_name():
    model = parsed("g (float[9, 9] x) => (y) { top = ArgMax <keepdims=0> (x) [maker] y = ConstantOfShape(top) }")
    with pytest.raises(UnsupportedError, match="ConstantOfShape 'maker': its shape depends on the data in 'x'"):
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
