"""`relay.qnn.op` and `relay.frontend.from_tflite`."""

import numpy as np
import pytest
import tflite
from support.tflite_models import Builder, Reference

from tenloom.base.errors import ProgramError
from tenloom.classic import tvm
from tenloom.classic.tvm import relay
from tenloom.classic.tvm.contrib import graph_executor
from tenloom.topi.testing import conv2d_nchw_python

RNG = np.random.default_rng(0)
const, op = relay.const, relay.qnn.op


def run(make, *arrays):
    inputs = [relay.var(f"x{n}", shape=each.shape, dtype=each.dtype.name) for n, each in enumerate(arrays)]
    module = tvm.IRModule.from_expr(relay.Function(inputs, make(*inputs)))
    return relay.create_executor("graph", module).evaluate()(*arrays).numpy()


def test_requantize_rounds_upward_unless_told_otherwise():
    x, scales = np.array([-24, -8, 7, 8, 9000], "int32"), (const(1.0), const(0), const(16.0), const(1))
    assert run(lambda x: op.requantize(x, *scales), x).tolist() == [0, 1, 1, 2, 127]
    with op.requantize_config(rounding="TONEAREST"):
        assert run(lambda x: op.requantize(x, *scales), x).tolist() == [-1, 0, 1, 2, 127]
    assert run(lambda x: relay.fixed_point_multiply(x, 1583594044, -9), np.full(8, 7984, "int32")).tolist() == [11] * 8


@pytest.mark.parametrize(("groups", "shape"), [(1, (6, 3, 2, 2)), (3, (3, 2, 2, 2))])
def test_conv2d(groups, shape):
    x, w = RNG.integers(0, 256, (1, 3, 5, 4), "uint8"), RNG.integers(0, 256, shape, "uint8")
    scales = const(7), const(130), const(0.5), const(0.25)
    actual = run(lambda x, w: op.conv2d(x, w, *scales, (2, 2), 6, padding=(1, 1), groups=groups), x, w)
    expected = conv2d_nchw_python(x - 7.0, (w - 130.0).reshape(6, -1, 2, 2), 1, 1, groups)
    np.testing.assert_array_equal(actual, expected.astype("int32"), strict=True)
    with pytest.raises(ProgramError, match="channels is 5"):
        op.conv2d(const(x), const(w), *scales, (2, 2), 5, groups=groups).checked_type  # noqa: B018


def test_products():
    x, w = RNG.integers(-128, 128, (2, 1, 3, 3), "int8")
    scales, exact = (const(1), const(-2), const(1.0), const(1.0)), (x[0] - 1.0) @ (w[0] + 2.0).T

    def three_ways(x, w):
        dense = op.dense(relay.squeeze(x), relay.squeeze(w), *scales, 3)
        image, filters = relay.reshape(x, (3, 3, 1, 1)), relay.reshape(w, (3, 3, 1, 1))
        spread = op.conv2d_transpose(image, filters, *scales, kernel_layout="OIHW")
        return relay.stack([dense, relay.squeeze(op.batch_matmul(x, w, *scales)), relay.squeeze(spread)], 0)

    np.testing.assert_array_equal(run(three_ways, x, w), [exact] * 3)


def test_elementwise_operators_follow_the_real_ones():
    real = RNG.uniform(-2, 2, (2, 9)).astype("float32")
    given, wanted = (const(1 / 32), const(100)), (const(1 / 16), const(120))

    def results(x):
        a, b = (op.quantize(each, *given, out_dtype="uint8") for each in (x, relay.reverse(x, 0)))
        each = [function(a, b, *given, *given, *wanted) for function in (op.add, op.subtract, op.mul)]
        each += [op.tanh(a, *given, *wanted), op.leaky_relu(a, 0.5, *given, *wanted), op.softmax(a, *given, *wanted)]
        scales, zeros = zip(given, *[wanted] * len(each), strict=True)
        return op.dequantize(op.concatenate([a, *each], scales, zeros, *wanted, 0), *wanted)

    x = np.round(real * 32) / 32
    softmax = np.exp(x) / np.exp(x).sum(1, keepdims=True)
    expected = [x, x + x[::-1], x - x[::-1], x * x[::-1], np.tanh(x), np.maximum(x, x / 2), softmax]
    np.testing.assert_allclose(run(results, real), np.concatenate(expected), atol=1 / 16)


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_from_tflite(dtype):
    builder = Builder()
    content = builder.finish(builder.dense(builder.input((1, 5), dtype, 0.1, 3), 4))
    module, params = relay.frontend.from_tflite(tflite.Model.GetRootAsModel(content, 0), {"t0": (5,)}, {"t0": dtype})
    executor = graph_executor.GraphModule(relay.build(module, "llvm", params=params)["default"](tvm.cpu()))
    inputs = Reference(content).random_inputs()
    executor.run(t0=inputs["t0"][0])
    np.testing.assert_allclose(executor.get_output(0).numpy(), Reference(content).run(inputs)[0], 1e-5, strict=True)


def test_scales_and_zero_points_may_be_computed():
    real = np.float32([[-70, -1.25, -0.25], [0.25, 3.1, 200]])
    scales, zeros = np.float32([0.5, 0.25]), np.int32([1, -2])
    x, s, z = (
        relay.var(name, shape=a.shape, dtype=a.dtype) for name, a in zip("xsz", (real, scales, zeros), strict=True)
    )

    def results(scale, zero):
        stored = relay.qnn.op.quantize(x, scale, zero, axis=0)
        moved = relay.qnn.op.requantize(stored, scale, zero, relay.const(1.0), relay.const(3), axis=0)
        sums = relay.qnn.op.dense(stored, stored, relay.const(2), zero, scale, scale, 2)
        floats = relay.qnn.op.simulated_quantize(x, scale, zero, axis=0)
        values = [stored, moved, sums, relay.qnn.op.dequantize(stored, scale, zero, axis=0), floats]
        values.append(relay.qnn.op.simulated_dequantize(floats, scale, zero, axis=0))
        run = relay.create_executor("graph").evaluate(relay.Function([x, s, z], relay.Tuple(values)))
        return [each.numpy().tolist() for each in run(real, scales, zeros)]

    computed = results(s, z)
    assert computed == results(relay.const(scales), relay.const(zeros))
    assert computed[0] == computed[4] == [[-128, -2, 0], [-1, 10, 127]] and computed[3] == computed[5]


def test_a_quantized_operator_is_one_call_until_it_is_canonicalized():
    numbers = [relay.const(0.5), relay.const(1)] * 3
    x = relay.var("x", shape=(4,), dtype="int8")
    with relay.qnn.op.requantize_config(rounding="TONEAREST"):
        module = tvm.IRModule.from_expr(relay.qnn.op.add(x, x, *numbers))
    assert relay.analysis.list_op_freqs(module) == {"qnn.add": 1} and module["main"].body.attrs.rounding == "TONEAREST"
    tvm.ir.assert_structural_equal(tvm.ir.load_json(tvm.ir.save_json(module)), module)
    assert "qnn.add" not in relay.analysis.list_op_freqs(relay.qnn.transform.CanonicalizeOps()(module))
