"""Operators at the edges that ONNX's node tests leave out."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from support.onnx_models import assert_agrees, is_one_build, normal, parsed

import tenloom
from tenloom import relay, te
from tenloom.frontend import UnsupportedError
from tenloom.frontend.onnx import converter, from_onnx, node
from tenloom.relay.visit import post_order


def floats(*values):
    return np.array(values, "float32")


def run(model, **inputs):
    return tenloom.compile(model).run(inputs)


def test_nan_passes_through_relu_and_max():
    model = parsed("g (float[3] x, float[3] y) => (r, a, b) { r = Relu(x) a = Max(x, y) b = Max(y, x) }")
    relu, one_way, other_way = run(model, x=floats(np.nan, 1, -2), y=floats(0, np.nan, 3))
    np.testing.assert_array_equal(relu, [np.nan, 1, 0])
    np.testing.assert_array_equal([one_way, other_way], [[np.nan, np.nan, 3]] * 2)


@pytest.mark.parametrize("depth", ["0", "k"])
def test_a_product_over_nothing_is_zero(depth):
    model = tenloom.compile(parsed(f"g (float[2, {depth}] a, float[{depth}, 3] b) => (y) {{ y = MatMul(a, b) }}"))
    poisoned = np.full((2, 3), np.nan, "float32")
    model.run(dict(zip((each.name for each in model.inputs), [normal(2, 0), normal(0, 3)], strict=True)), [poisoned])
    np.testing.assert_array_equal(poisoned, np.zeros((2, 3)))


@pytest.mark.parametrize("x, rounded", [([0.5, 1.5, 2.5, -2.5], [0, 2, 2, -2]), ([2.5], [2])])
def test_ties_round_to_even_as_inputs_and_as_constants(x, rounded):
    model = parsed(f"g (float[{len(x)}] x) => (y, z) {{ y = Round(x) z = Round(c) }}", c=floats(*x))
    np.testing.assert_array_equal(run(model, x=floats(*x)), [rounded] * 2)


def test_no_window_starts_in_the_trailing_padding():
    pool = "AveragePool <kernel_shape=[2, 2], strides=[2, 2], pads=[1, 1, 1, 1], ceil_mode=1>"
    model = assert_agrees(parsed(f"g (float[1, 1, 5, 5] x) => (y) {{ y = {pool} (x) }}"), {"x": normal(1, 1, 5, 5)})
    assert model.outputs[0].shape == (1, 1, 3, 3)


def test_an_overhanging_window_counts_only_what_it_covers():
    pool = "AveragePool <kernel_shape=[1, 2], strides=[1, 2], ceil_mode=1, count_include_pad=1>"
    model = parsed(f"g (float[1, 1, 1, 5] x) => (y) {{ y = {pool} (x) }}")
    assert run(model, x=floats([[[1, 2, 3, 4, 5]]]))[0].ravel().tolist() == [1.5, 3.5, 5]


@pytest.mark.parametrize("token", [10, -11, 2**32 + 1])
def test_a_token_beyond_the_vocabulary_names_the_node_and_the_value(token):
    model = parsed("g (int64[n] ids) => (y) { [embedding] y = Gather(table, ids) }", table=normal(10, 4))
    compiled = assert_agrees(model, {"ids": np.array([0, 9, -10])})
    with pytest.raises(tenloom.BoundsError, match=f"(?s)embedding.*{token}"):
        compiled.run({"ids": np.array([3, token])})


def test_a_log_softmax_in_steps_keeps_tiny_results():
    steps = "m = ReduceMax(x, last) d = Sub(x, m) e = Exp(d) s = ReduceSum(e, {}) l = Log(s) y = Sub(d, l)"
    x = floats([0, -18, -18], [1, 2, 3])
    whole, other = (
        parsed(f"g (float[2, 3] x) => (y) {{ {steps.format(axis)} }}", last=[1], first=[0])
        for axis in ("last", "first")
    )
    np.testing.assert_allclose(run(whole, x=x)[0][0, 0], -2 * np.exp(-18), rtol=1e-5)
    assert_agrees(other, {"x": x})


@pytest.mark.parametrize(
    "opset, nodes",
    [
        (11, "y = Softmax <axis=1> (x)"),
        (11, "u = Unsqueeze <axes=[-1, 0]> (x) y = Squeeze <axes=[0]> (u)"),
        (11, "y, z = Split <axis=1, split=[1, 3]> (x)"),
        (11, "y = ReduceSum <axes=[0, -1], keepdims=0> (x)"),
        (11, 'y = Resize <mode="linear"> (x, empty, scales)'),
        (9, "y = Slice <starts=[1], ends=[-1], axes=[2]> (x)"),
        (9, 'y = Pad <pads=[0, 0, 1, 2, 0, 0, 2, 0], mode="reflect"> (x)'),
        (9, "y = Clip <min=-0.5> (x)"),
        (9, "y = Upsample (x, scales)"),
    ],
)
def test_older_forms(opset, nodes):
    model = parsed(f"g (float[2, 4, 5, 6] x) => (y) {{ {nodes} }}", opset, empty=floats(), scales=floats(1, 1, 2, 1.5))
    assert_agrees(model, {"x": normal(2, 4, 5, 6)})


@pytest.mark.parametrize(
    "kind, gates, attributes",
    [
        ("RNN", 1, 'activations=["Relu", "Tanh"]'),
        ("GRU", 3, "linear_before_reset=0"),
        ("GRU", 3, "linear_before_reset=1, clip=0.7"),
        ("LSTM", 4, "input_forget=0"),
    ],
)
def test_recurrent_layers_take_any_length_and_batch(kind, gates, attributes):
    layer = f'{kind} <hidden_size=11, direction="bidirectional", {attributes}> (x, w, r, b, lengths, h)'
    signature = "g (float[steps, batch, 5] x, int32[batch] lengths, float[2, batch, 11] h) => (y, last)"
    weights = {"w": normal(2, gates * 11, 5), "r": normal(2, gates * 11, 11) / 4, "b": normal(2, gates * 22)}
    inputs = [
        {"x": normal(max(each), len(each), 5), "lengths": np.int32(each), "h": normal(2, len(each), 11)}
        for each in ([1], [7, 3, 5])
    ]
    assert is_one_build(assert_agrees(parsed(f"{signature} {{ y, last = {layer} }}", **weights), *inputs))


def test_a_branch_on_data_runs_only_the_side_that_is_taken():
    model = parsed(
        """g (float[n, 3] x, int64[2] rows) => (y) {
            total = ReduceSum <keepdims=0> (x)
            positive = Greater(total, zero)
            y = If (positive) <
                then_branch = a () => (float[2, 3] t) { t = Gather(x, rows) },
                else_branch = b () => (float[2, 3] e) { e = Mul(table, total) }
            >
        }""",
        zero=np.float32(0),
        table=normal(2, 3),
    )
    x = abs(normal(4, 3))
    assert is_one_build(assert_agrees(model, {"x": x, "rows": np.array([3, 0])}, {"x": -x, "rows": np.array([99, 0])}))


def test_a_loop_that_may_stop_early():
    model = parsed(
        """g (float[100] x) => (y) {
            y = Loop (most, yes, x) <body = b (int64 i, bool going, float[100] v) => (bool again, float[100] w) {
                w = Add(v, v)
                top = ReduceMax <keepdims=0> (w)
                again = Less(top, limit)
            }>
        }""",
        most=np.int64(5),
        yes=np.True_,
        limit=np.float32(10),
    )
    assert is_one_build(assert_agrees(model, *({"x": normal(100) * scale} for scale in (0.01, 1, 100))))


def test_functions_nest_and_pass_attributes_on():
    model = parsed(
        """g (float[5] x) => (float[5] y) { a = mine.Twice <slope=0.5> (x) y = mine.Leak <rate=0.1> (a) }
        <domain: "mine", opset_import: ["" : 21]>
        Leak <rate> (p) => (q) { q = LeakyRelu <alpha: float = @rate> (p) }
        <domain: "mine", opset_import: ["" : 21, "mine" : 1]>
        Twice <slope> (p) => (q) {
            m = mine.Leak <rate: float = @slope> (p)
            q = mine.Leak <rate: float = @slope> (m)
        }"""
    )
    assert_agrees(model, {"x": normal(5)})


def test_nodes_may_come_in_any_order():
    model = parsed("g (float[5] x) => (y) { y = Neg(b) b = Exp(a) a = Relu(x) }")
    np.testing.assert_allclose(run(model, x=normal(5))[0], -np.exp(np.maximum(normal(5), 0)), rtol=1e-6)


def test_outputs_may_be_inputs_weights_and_each_other():
    model = parsed("g (float[5] x, float[2] unused) => (x, w, y, y) { y = Identity(x) }", w=normal(3))
    inputs = {"x": normal(5), "unused": normal(2)}
    for ours, theirs in zip(run(model, **inputs), ReferenceEvaluator(model).run(None, inputs), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
        assert not np.shares_memory(ours, inputs["x"])


def test_what_changes_nothing_leaves_no_call():
    nodes = "s = Shape(x) a = Expand(x, s) b = Cast <to=1> (a) c = Reshape(b, s) d = Dropout(c) y = Relu(d)"
    function = from_onnx(parsed(f"g (float[n, 3] x) => (y) {{ {nodes} }}"))
    assert [each.op.name for each in post_order(function.body) if isinstance(each, relay.Call)] == ["nn.relu"]


def test_a_user_adds_an_operator(monkeypatch):
    model = parsed("g (float[n, 3] x) => (y) { y = mine.Snake <alpha=0.5> (x) }")
    with pytest.raises(UnsupportedError, match=r"mine\.Snake"):
        tenloom.compile(model)

    @relay.operator("snake")
    def snake(x, alpha):
        return te.compute(x.shape, lambda *at: x(*at) + te.sin(alpha * x(*at)))

    monkeypatch.setitem(node.CONVERTERS, ("mine", "Snake"), None)  # So that it is forgotten afterwards.
    converter("Snake", domain="mine")(lambda node, x, alpha=1.0: snake(x, alpha))
    x = normal(4, 3)
    np.testing.assert_allclose(run(model, x=x)[0], x + np.sin(0.5 * x), rtol=1e-5)


@pytest.mark.parametrize("scales", [(0.5, 2), (1.3, 0.8), (0.6, 0.7), (1, 2.5)])
def test_resize_10_rounds_each_axis_by_its_own_scale(scales):
    model = parsed("g (float[1, 2, 5, 7] x) => (y) { y = Resize(x, s) }", 10, s=floats(1, 1, *scales))
    assert_agrees(model, {"x": normal(1, 2, 5, 7)})


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_range_of_floats_has_onnx_runtimes_length(dtype):
    for ends in [(0, 7, 0.7), (0, 1, 0.1), (0.3, 0.9, 0.2), (1, 1.3, 0.1), (2.1, -0.7, -0.7), (1, 0, 0.3)]:
        weights = dict(zip("abc", np.array(ends, dtype), strict=True))
        assert_agrees(parsed("g () => (y) { y = Range(a, b, c) }", **weights), {})


@pytest.mark.parametrize(
    "opset, clip",
    [(9, "Clip(x)"), (9, "Clip <min=0.0> (x)"), (9, "Clip <max=1.0> (x)"), (13, "Clip(x, b)"), (13, "Clip(x, , b)")],
)
def test_a_limit_that_clip_leaves_out_is_finite(opset, clip):
    model = parsed(f"g (float[5] x, float b) => (y) {{ y = {clip} }}", opset)
    assert_agrees(model, {"x": floats(np.inf, -np.inf, np.nan, -3, 3), "b": np.array(0.5, "float32")})


@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize("size", [(1, 1, 2, 2), (2, 3, 1, 7), (1, 2, 3, 49, 2)])
def test_affine_grid(size, align_corners):
    rank = len(size) - 2
    grid = f"AffineGrid <align_corners={align_corners}> (t, s)"
    model = parsed(f"g (float[{size[0]}, {rank}, {rank + 1}] t) => (y) {{ y = {grid} }}", s=size)
    assert_agrees(model, {"t": normal(size[0], rank, rank + 1)})


def test_a_batch_norm_with_statistics_for_each_element():
    text = "g (float[n, 3, 4, 5] x) => (y) { y = BatchNormalization <spatial=0> (x, g, b, m, v) }"
    g, b, m, v = normal(4, 3, 4, 5)
    assert_agrees(parsed(text, 7, g=g, b=b, m=m, v=v * v), {"x": normal(2, 3, 4, 5)})


def test_a_choice_between_equal_values_after_a_convolution():
    text = "g (float[1, 16, 4, 4] x, bool[1, 16, 4, 4] m) => (y) { c = Conv(x, w, b) y = Where(m, c, c) }"
    x = normal(1, 16, 4, 4)
    assert_agrees(parsed(text, w=normal(16, 16, 1, 1), b=normal(16)), {"x": x, "m": x > 0})


def test_the_exported_phase_of_a_real_frequency_is_that_of_arctan2():
    network = parsed(
        """g (float[2, 8, 1] x) => (y) { s = DFT <onesided=1> (x)  re = Gather <axis=2> (s, k0)
            im = Gather <axis=2> (s, k1)  q = Div(im, re)  t = Atan(q)  up = Add(t, pi)  down = Sub(t, pi)
            above = Greater(im, zero)  left = Less(re, zero)  far = Where(above, up, down)
            y = Where(left, far, t) }""",
        k0=np.int64(0), k1=np.int64(1), pi=np.float32(np.pi), zero=np.float32(0),
    )  # fmt: skip
    x = normal(2, 8, 1) - 3
    np.testing.assert_allclose(*tenloom.compile(network).run({"x": x}), np.angle(np.fft.rfft(x[..., 0])), atol=1e-5)
