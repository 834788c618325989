"""Where classic programs expect something else of an operator than Tenloom's own give, or expect more."""

import numpy as np
import pytest
from topi.harness import agree, noise, run

from tenloom.classic import tvm
from tenloom.classic.tvm import relay, te, topi
from tenloom.classic.tvm.contrib import graph_executor
from tenloom.classic.tvm.testing.aot import generate_ref_data

X = noise(4, 6)


def evaluate(expr, *args):
    result = relay.create_executor("vm").evaluate(expr)
    return result(*args) if args else result


def test_a_sum_of_booleans_is_an_or():
    flags = np.array([[True, True], [False, False]])
    for result in (run(lambda x: topi.sum(x, 1), flags), evaluate(relay.sum(relay.const(flags), 1)).numpy()):
        assert result.dtype == bool and result.tolist() == [True, False]


def test_reference_data_has_the_names_of_the_outputs():
    x = relay.var("x", shape=(4, 6))
    pair = relay.Function([x], relay.Tuple([-x, x + x]))
    assert list(generate_ref_data(relay.Function([x], -x), {"x": X})) == ["output"]
    assert list(generate_ref_data(pair, {"x": X})) == ["output0", "output1"]
    named = generate_ref_data(pair.with_attr("output_tensor_names", ["a", "b"]), {"x": X})
    np.testing.assert_array_equal([named["a"], named["b"]], [-X, 2 * X])
    with pytest.raises(tvm.TVMError, match="2 different names"):
        generate_ref_data(pair.with_attr("output_tensor_names", ["a"]), {"x": X})


def test_blocked_layouts_are_told_apart():
    layouts = ["NCHW", "NCHW8c", "NCHW2n8c", "NHWC8c"]
    assert list(filter(topi.utils.nchw_pack_layout, layouts)) == ["NCHW2n8c"]
    assert list(filter(topi.utils.nchw_xc_layout, layouts)) == ["NCHW8c"]


@pytest.mark.parametrize(("counts", "padding"), [(True, 0), (False, np.finfo("float32").min)])
def test_the_reference_for_a_max_pool_counts_padding(counts, padding):
    pooled = topi.testing.poolnd_python(np.float32([[[-5, -7]]]), [1], [1], [1], [1], [0], "max", counts, layout="NCW")
    assert pooled.dtype == "float32" and pooled.ravel().tolist() == [padding, -5, -7]


def test_the_stages_of_argmax_are_named_after_the_data():
    index = topi.argmax(te.placeholder((4, 6), name="X"), 1)
    assert (index.op.input_tensors[0].op.name, index.op.name) == ("X_red_temp", "X_red")


def test_symbolic_pieces_have_the_sizes_asked_for():
    n = te.size_var("n")
    x, five = relay.var("x", shape=(n,)), relay.const(np.zeros(5, "float32"))
    pieces = relay.Tuple([*relay.split(x, (3,)), relay.slice_like(x, five), relay.slice_like(five, x)])
    assert pieces.checked_type == relay.TupleType([relay.TensorType([size]) for size in (3, n - 3, 5, n)])
    row = X[0, :5]
    for actual, expected in zip(evaluate(pieces, row), [row[:3], row[3:], row, 0 * row], strict=True):
        np.testing.assert_array_equal(actual.numpy(), expected)
    for piece, size in [(pieces[0], 2), (pieces[1], 2), (pieces[2], 4), (pieces[3], 6)]:
        with pytest.raises(tvm.TVMError):
            evaluate(piece, X[0, :size])


@pytest.mark.parametrize("scale", [2.0, 1.5])
def test_a_type_may_scale_a_size_in_floats(scale):
    h = te.size_var("h")
    scaled = tvm.tir.Cast("int32", te.round(h * tvm.tir.const(scale, "float64")))
    result = relay.nn.upsampling(relay.var("x", shape=(1, 2, h, 3)), scale_h=scale)
    assert result.checked_type == relay.TensorType((1, 2, scaled, 3))


def test_einsum_stretches_a_symbolic_size_of_one():
    a, b = (te.placeholder((te.var(name),), name=name) for name in "ab")
    total = topi.einsum("i,i->", a, b)
    for schedule in (te.create_schedule(total.op), topi.generic.schedule_einsum([total])):
        kernel, out = tvm.build(schedule, [a, b, total]), np.empty((), "float32")
        for x, y in [(X[0], X[1]), (X[0, :1], X[1]), (X[0], X[1, :1]), (X[0, :0], X[1, :1])]:
            kernel(x, y, out)
            np.testing.assert_allclose(out, (x * y).sum(), rtol=1e-5)
        with pytest.raises(tvm.TVMError):
            kernel(X[0, :3], X[1], out)


def test_segment_sum_leaves_out_rows_with_no_id():
    rows, ids = relay.const(np.float32([1, 2, 4])), relay.const(np.array([3, 0]))
    assert evaluate(relay.segment_sum(rows, ids, 4)).numpy().tolist() == [2, 0, 0, 1]


def test_a_slice_takes_its_bounds_from_tensors():
    bounds = np.array([3, -5]), np.array([-9, 99]), np.array([-2, 2])
    agree(lambda x, *held: topi.dynamic_strided_slice(x, *held, (2, 3)), lambda x, *_: x[3::-2, 1::2], X, *bounds)
    x, (begin, end) = te.placeholder((4, 6)), (te.placeholder((1,), "int64") for _ in range(2))
    part = topi.strided_slice(x, begin, end, [1])
    kernel, out = tvm.build(topi.generic.schedule_injective(part), [x, begin, end, part]), np.empty((2, 6), "float32")
    kernel(X, np.array([1]), np.array([3]), out)
    np.testing.assert_array_equal(out, X[1:3])
    with pytest.raises(tvm.TVMError, match="larger than the slice"):
        kernel(X, np.array([1]), np.array([2]), out)


@pytest.mark.parametrize("rounding", ["UPWARD", "TONEAREST"])
def test_requantize_in_floats(rounding):
    values = np.arange(-600, 600, dtype="int32")
    real = (values - 3) / 4
    whole = np.floor(real + 0.5) if rounding == "UPWARD" else np.sign(real) * np.floor(abs(real) + 0.5)
    x, scales = relay.var("x", shape=values.shape, dtype="int32"), [relay.const(each) for each in (0.5, 3, 2.0, -7)]
    results = [relay.qnn.op.requantize(x, *scales, -1, rounding, each) for each in ("int64", "float32", "float64")]
    for result in evaluate(relay.Tuple(results), values):
        np.testing.assert_array_equal(result.numpy(), (whole - 7).clip(-128, 127).astype("int8"), strict=True)


@pytest.mark.parametrize("target", ["llvm", "c"])
def test_a_cpp_compiler_links_a_library(target, tmp_path):
    x = relay.var("x", shape=(4, 6))
    library = relay.build(relay.Function([x], relay.nn.softmax(x + x)), target)
    library.export_library(tmp_path / "m.so", cc="g++", options=["-std=gnu++17"])
    executor = graph_executor.GraphModule(tvm.runtime.load_module(tmp_path / "m.so")["default"](tvm.cpu()))
    executor.run(x=X)
    np.testing.assert_allclose(executor.get_output(0).numpy(), topi.testing.softmax_python(2 * X), rtol=1e-5)
    with pytest.raises(tvm.TVMError, match="one device"):
        tvm.runtime.executor.AotModule(library["default"](tvm.cpu(), tvm.cpu()))


def test_a_quantized_average_pool():
    values, numbers = np.int8([1, 4, 9, 6]).reshape(1, 2, 2, 1), map(relay.const, (0.5, 1, 0.25, -3))
    pooled = relay.qnn.op.avg_pool2d(relay.const(values), *numbers, (2, 2), (1, 1), (0, 0), (1, 1))
    module = relay.qnn.transform.CanonicalizeOps()(tvm.IRModule.from_expr(pooled))
    assert evaluate(module["main"].body).numpy().item() == (values.mean() - 1) * 2 - 3


def test_attributes_have_one_form():
    x, span = relay.var("x", shape=(1, 2, 4, 4)), relay.Span(relay.SourceName("layer"), 3, 3, 0, 9)
    attrs = relay.nn.max_pool2d(x, 2, padding=(1, 0)).attrs
    assert [each.value for each in attrs.pool_size] == [2, 2] and attrs.padding == (1, 0, 1, 0)
    assert relay.sum(x, 1).attrs.axis == (1,) and isinstance(relay.nn.pad(x, [(0, 0)] * 4).args[1], relay.Constant)
    assert "axis=" not in relay.squeeze(x).astext() and "axis=[0]" in relay.squeeze(x, 0).astext()
    assert relay.Call(relay.op.get("exp"), [x], span=span).span.line == relay.Tuple([x], span).span.line == 3
