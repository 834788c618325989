"""Classic passes, visitors and analyses."""

import pickle

import numpy as np
import pytest

from tenloom.classic import tvm
from tenloom.classic.tvm import relay
from tenloom.classic.tvm.relay import analysis, transform
from tenloom.classic.tvm.relay.testing import count_ops, run_infer_type, run_opt_pass
from tenloom.topi.testing import conv2d_nchw_python

RANDOM = np.random.default_rng(0)
IMAGE, KERNEL, MIXING = (
    RANDOM.standard_normal(shape, "float32") for shape in [(1, 8, 6, 6), (8, 8, 3, 3), (4, 16, 1, 1)]
)
VECTOR = RANDOM.uniform(1, 2, 8).astype("float32")


def network():
    x, vector = relay.var("x", shape=IMAGE.shape), relay.const(VECTOR)
    y = relay.nn.bias_add(relay.nn.conv2d(x, relay.const(KERNEL), padding=(1, 1)), vector)
    y = relay.nn.dropout(relay.nn.batch_norm(y, vector, vector, vector, vector, epsilon=0)[0])
    y = relay.concatenate([relay.nn.relu(y), relay.nn.relu(y) * relay.const(VECTOR[:6])], axis=1)
    return relay.Function([x], relay.nn.conv2d(relay.nn.max_pool2d(y, (2, 2), (2, 2)), relay.const(MIXING)))


def evaluated(function, *arrays):
    return relay.create_executor("graph").evaluate(function)(*arrays).numpy()


def expected():
    vector = VECTOR[:, None, None]
    y = np.maximum(conv2d_nchw_python(IMAGE, KERNEL, 1, 1) * np.sqrt(vector) + vector, 0)
    y = np.concatenate([y, y * VECTOR[:6]], 1).reshape(1, 16, 3, 2, 3, 2).max((3, 5))
    return conv2d_nchw_python(y, MIXING, 1, 0)


@pytest.mark.parametrize(
    ("passes", "counts"),
    [
        ([transform.SimplifyInference()], {"nn.batch_norm": 0, "nn.dropout": 0, "sqrt": 1}),
        ([transform.SimplifyInference(), transform.FoldConstant()], {"sqrt": 0, "multiply": 2}),
        ([transform.SimplifyInference(), transform.FoldScaleAxis(), transform.FoldConstant()], {"multiply": 1}),
        ([transform.EliminateCommonSubexpr(), transform.CanonicalizeOps()], {"nn.relu": 1, "nn.bias_add": 0}),
        (
            [transform.ConvertLayout({"nn.conv2d": ["NHWC", "default"]}), transform.FoldConstant()],
            {"layout_transform": 2},
        ),
        ([transform.FuseOps(), transform.DefuseOps()], {"nn.conv2d": 2, "nn.relu": 2}),
    ],
    ids=lambda value: "+".join(each.info.name for each in value) if isinstance(value, list) else "",
)
def test_a_pass_changes_the_graph_and_keeps_its_result(passes, counts):
    module = tvm.IRModule.from_expr(network())
    before = module["main"]
    with tvm.transform.PassContext(opt_level=3):
        changed = tvm.transform.Sequential(passes)(module)
    assert module["main"] is before
    assert {name: count_ops(changed["main"])[name] for name in counts} == counts
    actual = relay.create_executor("graph", changed).evaluate()(IMAGE).numpy()
    np.testing.assert_allclose(actual, expected(), rtol=1e-4, atol=1e-3)


def test_converting_a_layout_gives_the_graph_written_in_it():
    def convolved(x, weight, data_layout, kernel_layout):
        return relay.nn.relu(relay.nn.conv2d(x, weight, data_layout=data_layout, kernel_layout=kernel_layout))

    x, w = relay.var("x", shape=(1, 6, 6, 8)), relay.var("w", shape=(3, 3, 8, 4))
    moved = convolved(
        relay.layout_transform(x, "NHWC", "NCHW"), relay.layout_transform(w, "HWIO", "OIHW"), "NCHW", "OIHW"
    )
    convert = transform.ConvertLayout({"nn.conv2d": ["NCHW", "default"]})
    actual = run_opt_pass(relay.Function([x, w], convolved(x, w, "NHWC", "HWIO")), convert)
    tvm.ir.assert_structural_equal(actual, relay.Function([x, w], relay.layout_transform(moved, "NCHW", "NHWC")))
    with pytest.raises(tvm.TVMError, match="Give the layout of the data"):
        run_opt_pass(actual, transform.ConvertLayout({"nn.conv2d": "NHWC"}))


def test_a_sequence_skips_passes_above_the_level():
    sequence = tvm.transform.Sequential([transform.EliminateCommonSubexpr()])
    assert count_ops(run_opt_pass(network(), sequence))["nn.relu"] == 2


def test_a_user_s_pass_with_a_mutator_reaches_any_depth():
    @transform.function_pass(opt_level=1)
    class Scale:
        def __init__(self, factor):
            self.factor = relay.const(factor)

        def transform_function(self, func, mod, ctx):
            factor = self.factor

            class Scaler(relay.ExprMutator):
                def visit_constant(self, constant):
                    return constant * factor

                def visit_call(self, call):
                    args = [self.visit(arg) for arg in call.args]
                    return relay.Call(self.visit(call.op), args, call.attrs, call.type_args, call.span)

            return Scaler().visit(func)

    total = relay.const(0)
    for _ in range(600):
        total += relay.const(1)
    assert run_opt_pass(total, [Scale(3), transform.FoldConstant()]).data.numpy() == 1800
    function = network()
    assert relay.ExprMutator().visit(function) is function


def test_analyses():
    function, seen = run_infer_type(network()), []
    analysis.post_order_visit(function, seen.append)
    assert seen[-1] is function and seen.count(relay.op.get("nn.relu")) == 1
    assert analysis.all_vars(function) == analysis.bound_vars(function) == analysis.free_vars(function.body)
    assert analysis.get_total_mac_number(function) == 8 * 36 * 72 + 4 * 9 * 16
    assert analysis.count_layers(function, ["nn.conv2d", "nn.relu"]) == 3
    assert analysis.all_dtypes(function) == {"float32"}
    assert analysis.list_op_freqs(analysis.extract_intermdeiate_expr(function, 1)) == {"nn.conv2d": 1, "nn.bias_add": 1}
    assert analysis.well_formed(function) and not analysis.check_constant(function.body)


def groups_of(function):
    nodes = []
    analysis.post_order_visit(function.body, nodes.append)
    return [list(count_ops(node)) for node in nodes if isinstance(node, relay.Function) and node.attrs["Primitive"]]


def test_fusion_gives_calls_of_primitive_functions():
    fused = run_opt_pass(network(), transform.FuseOps())
    assert isinstance(fused.body, relay.Call) and ["nn.conv2d", "nn.bias_add"] in groups_of(fused)
    assert groups_of(run_opt_pass(network(), transform.FuseOps(0))).count(["nn.conv2d"]) == 2
    np.testing.assert_allclose(evaluated(fused, IMAGE), expected(), rtol=1e-4, atol=1e-3)
    tvm.ir.assert_structural_equal(relay.parse(fused.astext())["main"], fused)


def test_optimize_gives_the_kernels_that_build_compiles():
    module, _ = relay.optimize(network(), "llvm")
    assert groups_of(module["main"]) and "sqrt" not in module.astext()
    np.testing.assert_allclose(evaluated(module["main"], IMAGE), expected(), rtol=1e-4, atol=1e-3)


def branches(layer, shape, *weight_shapes):
    x = relay.var("x", shape=shape)
    weights = [relay.const(RANDOM.standard_normal(each, "float32")) for each in weight_shapes]
    return relay.Function([x], relay.concatenate([relay.reshape(layer(x, w), [-1]) for w in weights], 0))


CONVOLUTIONS = branches(relay.nn.conv2d, (1, 2, 5, 5), (3, 2, 3, 3), (1, 2, 1, 1), (2, 2, 3, 3), (5, 2, 3, 3))
PRODUCTS = branches(relay.nn.dense, (2, 3), (4, 3), (4, 3), (5, 3))


@pytest.mark.parametrize(
    ("function", "combine", "counts"),
    [
        (CONVOLUTIONS, transform.CombineParallelConv2D(), {"nn.conv2d": 2}),
        (CONVOLUTIONS, transform.CombineParallelConv2D(4), {"nn.conv2d": 4}),
        (PRODUCTS, transform.CombineParallelDense(2), {"nn.dense": 1, "nn.batch_matmul": 1}),
        (PRODUCTS, transform.CombineParallelDense(3, to_batch=False), {"nn.dense": 1, "nn.batch_matmul": 0}),
        (
            branches(relay.nn.batch_matmul, (2, 3, 4), (2, 5, 4), (2, 1, 4)),
            transform.CombineParallelBatchMatmul(2),
            {"nn.batch_matmul": 1},
        ),
    ],
)
def test_parallel_layers_are_joined(function, combine, counts):
    joined, data = (
        run_opt_pass(function, combine),
        RANDOM.standard_normal(function.params[0].checked_type.concrete_shape),
    )
    assert {name: count_ops(joined)[name] for name in counts} == counts
    np.testing.assert_allclose(evaluated(joined, data), evaluated(function, data), rtol=1e-4, atol=1e-4)


def test_a_layer_whose_weight_another_computes_is_not_joined():
    x, w = relay.var("x", shape=(3, 3)), relay.var("w", shape=(3, 3))
    chained = relay.Function([x, w], relay.nn.dense(x, relay.nn.dense(x, w)))
    assert run_opt_pass(chained, transform.CombineParallelDense(2)) is chained


X, SMALL = relay.var("x", shape=(2, 3, 4)), relay.var("i", shape=(4,), dtype="int8")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (relay.reshape(relay.reshape(X, (6, 4)), (0, 2, -1)), relay.reshape(X, (6, 2, 2))),
        (relay.transpose(relay.transpose(X, (1, 2, 0)), (0, -1, 1)), relay.transpose(X, (1, 0, 2))),
        (relay.transpose(relay.layout_transform(X, "NCW", "NWC"), (0, 2, 1)), X),
        (relay.zeros_like(X) + X * relay.const(1.0), X),
        (relay.ones((3, 4)) / X, relay.const(1.0) / X),
        (relay.const(0.0) - X, None),
        (SMALL.astype("int32").astype("int8"), SMALL),
        (SMALL.astype("uint8").astype("int32"), None),
        (relay.clip(relay.clip(X, 0, 6), -1, 2), relay.clip(X, 0, 2)),
        (relay.clip(relay.clip(X, 0, 1), 2, 3), None),
    ],
)
def test_simplification(before, after):
    tvm.ir.assert_structural_equal(run_opt_pass(before, transform.SimplifyExpr()), before if after is None else after)


def test_quantized_operators_are_folded_only_when_asked():
    real = relay.qnn.op.dequantize(relay.const(np.int8([3, 5])), relay.const(0.25) * relay.const(2.0), relay.const(1))
    assert run_opt_pass(real, transform.FoldConstant()).op is relay.op.get("qnn.dequantize")
    assert run_opt_pass(real, transform.FoldConstant(fold_qnn=True)).data.numpy().tolist() == [1, 2]


def test_fake_quantization_can_be_required_to_succeed():
    def module(between):
        numbers = relay.const(0.5), relay.const(0)
        return tvm.IRModule.from_expr(
            relay.qnn.op.quantize(between(relay.qnn.op.dequantize(SMALL, *numbers)), *numbers)
        )

    strict = transform.FakeQuantizationToInteger(hard_fail=True)
    assert analysis.all_dtypes(strict(module(relay.nn.relu))["main"]).isdisjoint(["float32"])
    with pytest.raises(tvm.TVMError, match="floats remain"):
        strict(module(relay.cumsum))
    with pytest.raises(tvm.TVMError, match="has no use_qat"):
        transform.FakeQuantizationToInteger(use_qat=True)


def test_a_module_keeps_its_attributes_through_passes_and_pickles():
    module = tvm.IRModule.from_expr(relay.exp(X)).with_attr("note", 1)
    changed = pickle.loads(pickle.dumps(transform.ChangeBatch({X: 0}, 7)(module)))
    assert changed.attrs["note"] == 1 and changed["main"].ret_type == relay.TensorType((7, 3, 4))


def test_instruments_and_renderers_are_told_of_passes():
    timing, seen = tvm.ir.instrument.PassTimingInstrument(), []
    with tvm.transform.PassContext(instruments=[timing]):
        run_opt_pass(X, tvm.transform.Sequential([transform.FoldConstant()]))
        assert "\tFoldConstant: " in timing.render()
    tvm.ir.diagnostics.override_renderer(lambda context: seen.extend(context.diagnostics))
    with pytest.raises(tvm.error.DiagnosticError):
        run_infer_type(X + SMALL)
    tvm.ir.diagnostics.override_renderer(None)
    assert "add(" in seen[0].message and not timing.render()


def test_an_optimized_graph_builds_again():
    x = relay.var("x", shape=(1, 32, 8, 8))
    weight, data = (RANDOM.standard_normal(shape, "float32") for shape in [(32, 32, 3, 3), (1, 32, 8, 8)])
    strided = relay.nn.conv2d(x, relay.const(weight), strides=2, padding=1)
    function = relay.Function([x], relay.nn.conv2d(strided, relay.const(weight), padding=1) + strided)
    first = conv2d_nchw_python(data, weight, 2, 1)
    for again in (relay.optimize(function)[0]["main"], run_opt_pass(function, transform.AlterOpLayout())):
        np.testing.assert_allclose(evaluated(again, data), conv2d_nchw_python(first, weight, 1, 1) + first, atol=1e-2)
