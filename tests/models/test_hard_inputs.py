"""`tenloom.check` finds the faults that ordinary inputs hide, and does not take rounding for a fault."""

import warnings

import numpy as np
import pytest
from support import needs_package
from support.models import miscompile, small_cnn
from support.onnx_models import expected, normal, parsed

import tenloom
from tenloom import MismatchError, relay, te
from tenloom.api.hard_inputs import HARDENINGS
from tenloom.api.references.onnx_variants import with_wide_sums
from tenloom.api.rounding import nudges
from tenloom.runtime.samples import random_inputs


@pytest.fixture(autouse=True)
def runtime():
    needs_package("onnxruntime")


def _leaking(x):
    """As Winograd does: a little of the largest value reaches all others."""
    return x + relay.max(relay.abs(x)) * relay.const(1e-7)


def _variance_in_one_pass(x):
    mean = relay.mean(x, (0, 2, 3), keepdims=True)
    return (x - mean) / relay.sqrt(relay.abs(relay.mean(x * x, (0, 2, 3), keepdims=True) - mean * mean))


def _fused_square_less(a, b):
    return (a.astype("float64") * a.astype("float64") - b.astype("float64")).astype("float32")


# The graph, the operator that is miscompiled and how, and the inputs that show it.
FAULTS = {
    "noise for a zero": (
        "(float[2, 9, 11] x) => (y) { a = Abs(x)  y = Sqrt(a) }",
        ("Abs", lambda x: relay.abs(x) - relay.const(1e-9), "regions of zeros"),
    ),
    "a spreading outlier": ("(float[40, 50] x) => (y) { y = Neg(x) }", ("Neg", lambda x: -_leaking(x), "outliers")),
    "cancellation": (
        "(float[2, 3, 5, 7] x) => (y) { y = MeanVarianceNormalization(x) }",
        ("MeanVarianceNormalization", _variance_in_one_pass, "a large mean"),
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_that_ordinary_inputs_hide_is_found(monkeypatch, name):
    text, (operator, replacement, title) = FAULTS[name]
    tenloom.check(tenloom.compile(parsed(f"g {text}")))
    miscompile(monkeypatch, operator, replacement)
    model = tenloom.compile(parsed(f"g {text}"))
    tenloom.check(model, random_inputs(model.inputs, {}))
    with pytest.raises(MismatchError, match=rf"(?s)with {title}, the output.*first layer that differs is .*{operator}"):
        tenloom.check(model)


def test_a_product_with_two_values_is_found_on_equal_inputs(monkeypatch):
    source = parsed("g (float[50] a, float[50] b) => (y) { p = Mul(a, a)  q = Mul(b, b)  d = Sub(p, q)  y = Sign(d) }")
    miscompile(monkeypatch, "Sub", lambda p, q: _fused_square_less(p.args[0], q))
    with pytest.raises(MismatchError, match="with equal inputs"):
        tenloom.check(tenloom.compile(source))


def test_a_fault_at_a_size_of_one_is_found_unless_the_size_is_given(monkeypatch):
    def wrong_for_one_row(x):
        return relay.where(relay.sum(relay.ones_like(x), 0) > relay.const(1.0), -x, x)

    miscompile(monkeypatch, "Neg", wrong_for_one_row)
    model = tenloom.compile(parsed("g (float[n, 20] x) => (y) { y = Neg(x) }"))
    with pytest.raises(MismatchError, match="with n = 1"):
        tenloom.check(model)
    assert "n = 1" not in tenloom.check(model, sizes={"n": 3}).hard_inputs


def test_merged_constants_are_not_excused_by_being_more_exact(monkeypatch):
    text = "g (float[4, 8] x) => (y) { m = MatMul(x, w)  up = Add(m, big)  y = Sub(up, big) }"
    miscompile(monkeypatch, "Sub", lambda up, big: up.args[0])
    with pytest.raises(MismatchError):
        tenloom.check(tenloom.compile(parsed(text, w=normal(8, 16), big=np.float32(3 << 22))))


def test_the_report_names_the_hard_inputs():
    model = tenloom.compile(small_cnn())
    titles = ("regions of zeros", "nonnegative data", "masks", "outliers", "a large mean", "batch = 1")
    assert tenloom.check(model).hard_inputs == titles
    assert tenloom.check(model, {"image": normal(2, 3, 9, 11)}).hard_inputs == ()


@pytest.mark.parametrize("against", ["onnxruntime", "reference"])
@pytest.mark.parametrize("last", ["ReduceSum(d, a)", "ReduceMean(d, a)"])
def test_an_output_that_is_zero_but_for_rounding_passes(against, last):
    source = parsed(f"g (float[4, 33] x) => (y) {{ m = ReduceMean(x, a)  d = Sub(x, m)  y = {last} }}", a=np.array([1]))
    assert tenloom.check(tenloom.compile(source), against=against).beyond_rounding


def test_rounding_is_found_out_from_the_weights_when_inputs_are_tokens():
    body = "x = Gather(t, ids)  n = LayerNormalization(x, g)  y = ReduceSum(n, a)"
    text = f"g (int64[3, 9] ids) => (y) {{ {body} }}"
    source = parsed(text, t=normal(2, 70), g=np.ones(70, "f"), a=np.array([2]))
    assert tenloom.check(tenloom.compile(source)).beyond_rounding


def test_the_references_own_long_sum_is_not_held_against_a_model(monkeypatch):
    """ONNX Runtime adds up a column one term at a time."""
    source = parsed("g (float[400000, 2] x) => (y) { y = ReduceMean(x, a) }", a=np.array([0]))
    inputs = {"x": np.full((400_000, 2), 0.7, "f")}
    miscompile(monkeypatch, "ReduceMean", lambda x, _: relay.mean(x.astype("float64"), 0, True).astype("float32"))
    assert tenloom.check(tenloom.compile(source), inputs).beyond_rounding
    miscompile(monkeypatch, "ReduceMean", lambda x, _: relay.max(x, 0, True) * relay.const(1.001))
    with pytest.raises(MismatchError):
        tenloom.check(tenloom.compile(source), inputs)


@pytest.mark.parametrize("opset", [13, 21])
def test_a_large_pool_in_float64_still_runs_in_onnx_runtime(opset):
    source = parsed("g (float[1, 2, h, 300] x) => (y) { r = Relu(x)  y = GlobalAveragePool(r) }", opset)
    inputs = {"x": np.full((1, 2, 900, 300), 0.7, "f")}
    np.testing.assert_array_equal(expected(with_wide_sums(source, inputs), inputs)[0].ravel(), np.float32([0.7, 0.7]))


def test_the_references_coarse_sines_are_not_held_against_a_model():
    report = tenloom.check(tenloom.compile(parsed("g (float[1, 10, 10, 1] x) => (y) { y = DFT <axis = 1> (x) }", 19)))
    assert "outliers" in report.hard_inputs


@pytest.mark.parametrize("seed", range(3))
def test_the_references_leaking_gate_is_not_held_against_a_model(seed):
    body = "y, last = GRU <hidden_size = 32, linear_before_reset = 1> (x, w, r, , , h)"
    weights = {"w": normal(1, 96, 32) / 6, "r": normal(1, 96, 32)[:, ::-1] / 6}
    source = parsed(f"g (float[4, 2, 32] x, float[1, 2, 32] h) => (y, last) {{ {body} }}", **weights)
    assert "outliers" in tenloom.check(tenloom.compile(source), seed=seed).hard_inputs


def test_a_graphs_reference_does_not_share_its_accumulator():
    @relay.operator("tests.serial_sum")
    def serial_sum(x):
        add = te.comm_reducer(lambda a, b: te.max(a + b, a), lambda dtype: te.const(0, dtype))
        k = te.reduce_axis((0, x.shape[1]))
        return te.compute(x.shape[:1], lambda i: add(te.abs(x[i, k]), axis=k))

    model = tenloom.compile(serial_sum(relay.var("x", shape=(1, 400_000))))
    with pytest.raises(MismatchError, match="serial_sum"):
        tenloom.check(model, {"x": np.full((1, 400_000), 0.7, "f")})


def test_to_refuse_what_the_reference_runs_is_a_fault(monkeypatch):
    source = parsed("g (float[n] x, int64[20] at) => (y) { y = Gather(x, at) }")
    miscompile(monkeypatch, "Gather", lambda x, at: relay.take(x, at + relay.const(1, "int64"), 0, mode="raise"))
    model = tenloom.compile(source)
    with pytest.raises(MismatchError, match="refuses inputs that onnxruntime runs"):
        tenloom.check(model)
    with pytest.raises(tenloom.BoundsError):  # Nothing runs these.
        tenloom.check(model, {"x": normal(2), "at": np.full(20, 5)})


def test_an_image_too_small_for_a_window_may_be_refused():
    text = "g (float[1, 2, h, 8] x) => (y) { y = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (x) }"
    assert "h = 1" not in tenloom.check(tenloom.compile(parsed(text))).hard_inputs


@pytest.mark.parametrize("shape", [(37,), (2, 37), (1, 1, 40), (2, 2, 9), (2, 37, 8), (1, 3, 9, 11), (1, 9, 11, 3)])
def test_a_mask_leaves_something_of_each_example(shape):
    mask = HARDENINGS["masks"](normal(*shape), None)
    assert not mask.all() and mask.reshape(shape[0] if len(shape) > 1 else 1, -1).any(1).all()


def test_a_nudge_keeps_zeros_signs_and_equalities():
    values = np.float32([0, -0.0, 0.3, -0.3, 0.3, np.inf, *normal(20)])
    for nudge in nudges():
        nudged = nudge.data(values)
        np.testing.assert_allclose(nudged, values, rtol=2e-6)
        assert nudged[2] == -nudged[3] == nudged[4] and (nudged != values).any()


@pytest.fixture
def torch():
    with warnings.catch_warnings(action="ignore"):
        return needs_package("torch")


def test_a_module_is_compared_with_itself_not_with_its_trace(torch):
    class Net(torch.nn.Module):
        def forward(self, x, pair):
            return {"sum": x + pair[0] * pair[1], "odd": x * (2 if torch.compiler.is_exporting() else 3)}

    model = tenloom.compile(Net(), example_inputs=(torch.ones(12), [torch.ones(12), torch.ones(1)]))
    assert tenloom.check(model, against="reference").reference == "reference"
    with pytest.raises(MismatchError, match=r"(?s)differs from pytorch.*No layer differs from the module's import"):
        tenloom.check(model)


def test_a_module_is_left_as_it_was(torch):
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Linear(20, 30), torch.nn.Dropout(), torch.nn.LayerNorm(30))
    module.register_forward_hook(lambda module, inputs, output: output.sum(1))  # Zero but for rounding.
    before = [each.clone() for each in module.parameters()]
    report = tenloom.check(tenloom.compile(module, {"input": ("n", 20)}))
    assert report.reference == "pytorch" and report.beyond_rounding and "n = 1" in report.hard_inputs
    assert module[1].training and all(map(torch.equal, before, module.parameters()))
