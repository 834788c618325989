"""Dataflow patterns."""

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
