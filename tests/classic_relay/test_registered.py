"""Passes that call what a program registers, and those that change precision."""

import numpy as np
import pytest

from tenloom.classic import tvm
from tenloom.classic.tvm import relay, topi

RNG = np.random.default_rng(0)
X, W = RNG.standard_normal((1, 8, 5, 5), "float32"), RNG.standard_normal((8, 8, 3, 3), "float32")
EXPECTED = topi.testing.conv2d_nchw_python(X, W, 1, 0)


def network(then=lambda y: y):
    x = relay.var("x", shape=X.shape)
    return tvm.IRModule.from_expr(then(relay.nn.conv2d(x, relay.const(W))))


def run(module):
    return relay.create_executor("graph", module).evaluate()(X).numpy()


def test_a_registered_layout_gets_conversions():
    @relay.op.register_alter_op_layout("nn.conv2d", level=101)
    def blocked(attrs, inputs, tensors, result_type):
        assert [tensor.ndim for tensor in tensors] == [4, 4] and result_type.concrete_shape == EXPECTED.shape
        return relay.nn.conv2d(*inputs, **{**attrs, "data_layout": "NCHW4c", "kernel_layout": "OIHW4i4o"})

    try:
        module = relay.transform.AlterOpLayout()(network())
        with pytest.raises(tvm.TVMError, match="level 101 already"):
            relay.op.register_alter_op_layout("nn.conv2d", blocked, level=101)
    finally:
        relay.op.get("nn.conv2d").reset_attr("FTVMAlterOpLayout")
    assert "NCHW4c" in module.astext()
    np.testing.assert_allclose(run(module), EXPECTED, atol=1e-4)


def test_a_build_legalizes():
    with relay.testing.TempOpAttr("nn.relu", "FTVMLegalize", lambda attrs, inputs, types: -inputs[0]):
        np.testing.assert_allclose(run(network(relay.nn.relu)), -EXPECTED, atol=1e-4)
    assert not relay.op.get("nn.relu").has_attr("FTVMLegalize")
    with pytest.raises(tvm.TVMError, match="follows from what an operator computes"):
        tvm.ir.register_op_attr("nn.relu", "TOpPattern", 8)


def test_mixed_precision_ends_at_an_operator_that_needs_range():
    module = relay.transform.ToMixedPrecision()(network(lambda y: relay.sum(relay.nn.relu(y + relay.const(1.0)), 1)))
    widened = module["main"].body.args[0]
    assert (widened.op.name, widened.args[0].checked_type.dtype) == ("cast", "float16")
    np.testing.assert_allclose(run(module), (EXPECTED + 1).clip(0).sum(1), rtol=5e-3)


def test_passes_that_a_build_has_no_need_of():
    passes = [relay.transform.FastMath(), relay.transform.CombineParallelBatchMatmul(min_num_branches=2)]
    with tvm.transform.PassContext(opt_level=4):
        np.testing.assert_allclose(
            run(tvm.transform.Sequential(passes)(network(relay.tanh))), np.tanh(EXPECTED), atol=1e-4
        )
    x, once = relay.var("x", shape=(2,)), relay.var("once", shape=(2,))
    bound = tvm.IRModule.from_expr(relay.Let(once, relay.exp(x), relay.abs(once)))
    inlined = relay.transform.DeadCodeElimination(inline_once=True)(bound)
    tvm.ir.assert_structural_equal(inlined, tvm.IRModule.from_expr(relay.abs(relay.exp(x))))


def test_calls_may_be_kept_apart():
    x = relay.var("x", shape=(2,))
    merging = relay.transform.EliminateCommonSubexpr(lambda call: call.op.name == "exp")
    kept = relay.testing.run_opt_pass(relay.exp(-x) + relay.exp(-x), merging)
    assert relay.testing.count_ops(kept) == {"negative": 1, "exp": 2, "add": 1}


def test_what_importers_and_tools_ask_of_a_graph():
    module, common = network(relay.nn.relu), relay.frontend.common
    assert common.infer_shape(module["main"].body) == EXPECTED.shape
    np.testing.assert_allclose(common.infer_value(module["main"].body, {"x": X}).numpy(), EXPECTED.clip(0), atol=1e-4)
    (group,) = relay.analysis.extract_fused_functions(module).values()
    assert relay.testing.count_ops(group) == {"nn.conv2d": 1, "nn.relu": 1}
    tvm.ir.assert_structural_equal(tvm.ir.load_json(tvm.ir.save_json(module)), module)
    with pytest.raises(tvm.TVMError, match="for one target"):
        relay.transform.PartitionGraph()
