"""Dataflow patterns."""

import numpy as np
import pytest

from tenloom.classic import tvm
from tenloom.classic.tvm import relay
from tenloom.classic.tvm.relay import dataflow_pattern as dp

X, Y = relay.var("x", shape=(2, 3)), relay.var("y", shape=(2, 3))
ONE = relay.const(1.0)
ANY, RELU = dp.wildcard(), dp.is_op("nn.relu")


@pytest.mark.parametrize(
    ("pattern", "matches", "differs"),
    [
        (ANY * ANY, X * X, X * Y),
        (dp.is_constant() + dp.is_var("x"), X + ONE, Y + ONE),
        (dp.is_constant() - ANY, ONE - X, X - ONE),
        ((dp.is_op("exp") | RELU)(None), relay.nn.relu(X), relay.log(X)),
        (dp.is_op("exp")(ANY).optional(RELU), relay.nn.relu(relay.exp(X)), relay.nn.relu(X)),
        (dp.is_op("sum")(ANY).has_attr({"axis": [1]}), relay.sum(X, (1,)), relay.sum(X, (0,))),
        (dp.has_shape((2, 3)).has_dtype("float32"), X + ONE, X.astype("int8")),
        (dp.is_tuple_get_item(dp.is_op("split")(ANY), 1), relay.split(X, 2)[1], relay.split(X, 2)[0]),
        (dp.is_tuple([ANY, dp.is_expr(relay.const(1.0))]), relay.Tuple([X, ONE]), relay.Tuple([X, ONE, ONE])),
        (ANY * dp.is_constant() / dp.is_var(), ONE * (X / Y), Y * (X / ONE)),
        # The first way to match the sum is the wrong one.
        ((ANY + dp.wildcard()) / ANY, (Y + X) / X, (Y + Y) / X),
    ],
)
def test_matching(pattern, matches, differs):
    assert pattern.match(matches) and not dp.match(pattern, differs)


class Replace(dp.DFPatternCallback):
    def __init__(self, pattern, make, **options):
        super().__init__(**options)
        self.pattern, self.make = pattern, make

    def callback(self, pre, post, node_map):
        return self.make(node_map[ANY][0])


def test_rewriting_goes_on_until_nothing_changes():
    negation = dp.is_op("negative")
    callbacks = [Replace(negation(negation(ANY)), lambda x: x), Replace(RELU(ANY), lambda x: -x)]
    rewritten = dp.rewrite(callbacks, relay.Function([X], relay.exp(-relay.nn.relu(X))))
    tvm.ir.assert_structural_equal(rewritten, relay.Function([X], relay.exp(X)))


def test_a_rewrite_that_never_ends_is_stopped():
    def wrapped(x):
        return -relay.nn.relu(x)

    once = Replace(RELU(ANY), wrapped, rewrite_once=True).rewrite(relay.nn.relu(X))
    tvm.ir.assert_structural_equal(once, wrapped(X))
    with pytest.raises(tvm.TVMError, match="rewrite_once"):
        Replace(RELU(ANY), wrapped).rewrite(relay.nn.relu(X))


def test_patterns_are_classes_with_their_parts():
    pattern = (RELU | dp.is_op("exp"))(dp.is_var("x")).has_dtype("float32")
    assert isinstance(pattern, dp.DataTypePattern) and isinstance(pattern.pattern, dp.CallPattern)
    assert pattern.pattern.op.left.expr is relay.op.get("nn.relu") and pattern.pattern.args[0].name == "x"
    assert dp.FunctionPattern([ANY], RELU(ANY)).match(relay.Function([X], relay.nn.relu(X)))
    assert not dp.FunctionPattern([ANY], RELU(ANY)).match(relay.Function([X], relay.nn.relu(Y)))


def test_a_dominator_matches_every_path_from_its_parent():
    elementwise = dp.wildcard().has_attr({"TOpPattern": relay.op.OpPattern.ELEMWISE})(dp.wildcard())
    diamond = dp.dominates(dp.is_op("nn.dense")(None), elementwise, dp.wildcard() + dp.wildcard())
    product = relay.nn.dense(X, Y)
    whole = relay.tanh(relay.exp(product)) + relay.nn.relu(product)
    assert diamond.match(whole)
    assert not diamond.match(relay.transpose(product) + product) and not diamond.match(relay.nn.dense(Y, X) + product)
    assert diamond.partition(whole).args == (X, Y)


def test_the_outermost_match_is_rewritten_first():
    fused = Replace(dp.is_op("exp")(ANY).optional(RELU), relay.tanh)
    tvm.ir.assert_structural_equal(fused.rewrite(relay.nn.relu(relay.exp(X))), relay.tanh(X))


def test_partitioning_outlines_matches_that_nothing_else_reads():
    pattern, inner = RELU(ANY * dp.is_constant()), X * ONE
    x = relay.var("x")
    outlined = relay.Function([x], relay.nn.relu(x * ONE)).with_attr("PartitionedFromPattern", "multiply_nn.relu_")
    tvm.ir.assert_structural_equal(pattern.partition(-relay.nn.relu(inner)), -outlined(X))
    assert not tvm.ir.structural_equal(outlined(X), relay.nn.relu(inner))
    for graph, check in [(relay.nn.relu(inner) + inner, bool), (relay.nn.relu(inner), lambda node: False)]:
        assert pattern.partition(graph, check=check) is graph


def test_composite_functions_are_typed_visited_and_built():
    table = [("both", RELU(ANY + dp.wildcard())), ("one", RELU(ANY))]
    graph = relay.Function([X, Y], relay.nn.relu(-relay.nn.relu(X + Y) + ONE - Y))
    merged = relay.transform.MergeComposite(table)(tvm.IRModule.from_expr(graph))["main"]
    assert merged.body.op.attrs["Composite"] == "one" and merged.body.op.params[0].checked_type == X.checked_type
    assert relay.ExprMutator().visit(merged) is merged and 'Composite="both"' in str(merged)
    x, y = np.random.default_rng(0).standard_normal((2, 2, 3), "float32")
    actual = relay.create_executor("graph").evaluate(merged)(x, y).numpy()
    np.testing.assert_allclose(actual, np.maximum(1 - np.maximum(x + y, 0) - y, 0), atol=1e-6)
