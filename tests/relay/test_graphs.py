"""The graph itself: types, binding, printing, operators of one's own, and what is refused."""

import numpy as np
import pytest
from support.graphs import normal, run_graph
from support.models import assert_outputs
from support.programs import NEON, X86_TARGETS, runs_here

import tenloom
from tenloom import ArgumentError, BoundsError, ProgramError, relay, te
from tenloom.relay import limits


def test_types_follow_symbolic_sizes():
    n = te.size_var("n")
    x = relay.var("x", shape=(n, 3, 2 * n))
    assert relay.concatenate([x, x], 0).checked_type == relay.TensorType((n + n, 3, n * 2))
    assert str(relay.sum(x, axis=1).astype("int8").checked_type) == "int8[n, n * 2]"
    assert relay.split(x, 3, 1)[2].checked_type == relay.TensorType((n, 1, 2 * n))
    assert relay.TensorType((n,)) != relay.TensorType((te.size_var("n"),))


def test_a_weight_takes_its_shape_from_its_layer():
    weight = relay.var("weight")
    y = relay.nn.conv2d(relay.var("x", shape=(1, 6, 9, 9)), weight, channels=4, kernel_size=(3, 1), groups=2)
    assert (str(y.checked_type), str(weight.checked_type)) == ("float32[1, 4, 7, 9]", "float32[4, 3, 3, 1]")


def test_a_graph_prints_each_value_once():
    x = relay.var("in/put", shape=(2,))
    y = relay.exp(x)
    function = relay.Function([x], y * y)
    assert function.ret_type == x.checked_type
    assert str(function).splitlines() == [
        'fn(%"in/put": float32[2]) {',
        '  %0 = exp(%"in/put")  // float32[2]',
        "  %1 = multiply(%0, %0)  // float32[2]",
        "  %1",
        "}",
    ]


def test_functions_are_called_and_parameters_bound():
    a, b, x = (relay.var(name, shape=(5,)) for name in "abx")
    difference = relay.Function([a, b], a - b)
    nested = difference(difference(x, b), x * x)
    assert relay.free_vars(nested) == [x, b]
    model = relay.build(nested, params={"b": normal(5, seed=1)})
    assert [spec.name for spec in model.inputs] == ["x"]
    assert_outputs(model.run({"x": normal(5)}), [normal(5) - normal(5, seed=1) - normal(5) ** 2], 1e-6)
    with pytest.raises(ArgumentError, match=r"the parameter b is float32\[4\], but must be float32\[5\]"):
        relay.build(nested, params={"b": normal(4)})


def test_outputs_are_arrays_of_their_own_even_if_they_are_inputs_constants_or_repeated():
    x, unused = relay.var("x", shape=(2, 3)), relay.var("unused", shape=(1,))
    y, data = -x, normal(2, 3)
    body = relay.Tuple([x, relay.Tuple([y, y]), relay.reshape(y, (6,)), relay.const([1, 2])])
    model = relay.build(relay.Function([x, unused], body))
    for _ in range(2):
        outputs = model.run({"x": data, "unused": normal(1)})
        assert_outputs(outputs, [data, -data, -data, -data.ravel(), np.int32([1, 2])])
        for output in outputs:
            output[...] = 0
    assert_outputs([data], [normal(2, 3)])


def test_an_operator_of_ones_own_is_a_few_lines_of_te():
    @relay.operator("tests.gram")
    def gram(data, scale=1.0):
        k = te.reduce_axis((0, data.shape[1]))
        return te.compute([data.shape[0]] * 2, lambda i, j: te.sum(data[i, k] * data[j, k] * scale, axis=k))

    x, data = relay.var("x", shape=(te.size_var("n"), 13)), normal(37, 13)
    expected = np.maximum(data @ data.T / 2, 0) + data @ data.T
    assert_outputs(run_graph(relay.nn.relu(gram(x, 0.5)) + gram(x), data), [expected], 1e-6)
    assert relay.get_operator("tests.gram") is gram


@pytest.mark.parametrize("opt_level", [0, 2])
def test_only_the_chosen_branch_runs(opt_level):
    outer, inner = (relay.var(name, shape=(), dtype="bool") for name in ("outer", "inner"))
    at, table = relay.var("at", shape=(2,), dtype="int32"), relay.const([10.0, 20.0, 30.0])
    shared = relay.negative(at).astype("float32")
    body = relay.If(outer, relay.If(inner, relay.take(table, at, 0, mode="raise"), shared), shared * shared)
    function, wild = relay.Function([outer, inner, at], body), np.int32([1, 7])
    for flags, indices, expected in [((1, 1), wild % 3, [20, 20]), ((1, 0), wild, [-1, -7]), ((0, 1), wild, [1, 49])]:
        assert run_graph(function, *np.bool_(flags), indices, opt_level=opt_level)[0].tolist() == expected
    with pytest.raises(BoundsError, match="the index is 7"):
        run_graph(function, True, True, wild, opt_level=opt_level)


X, FLAG = relay.var("x", shape=(2, 3)), relay.var("flag", shape=(), dtype="bool")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: X + relay.var("y", shape=(4,)), r"add\(float32\[2, 3\], float32\[4\]\) is malformed \(test_graphs"),
        (lambda: X + relay.var("y"), "the variable y has no shape"),
        (lambda: X + relay.var("x", shape=(2, 3)), "two inputs are named 'x'"),
        (lambda: relay.Function([], X), "the variable x is not a parameter"),
        (lambda: relay.Function([X, X], X), "each once"),
        (lambda: relay.Function([X], X, relay.TensorType((3,))), "is declared to return"),
        (lambda: relay.Tuple([relay.Function([X], X)]), "a function is used as a value"),
        (lambda: relay.If(X, X, X), "not a single boolean"),
        (lambda: relay.If(FLAG, X, relay.sum(X)), "have different types"),
        (lambda: relay.TupleGetItem(relay.Tuple([X]), 1), "has no field 1"),
        (lambda: X + relay.zeros((te.size_var("n"), 1, 1), "float32"), "the size n is not a dimension of any input"),
        (lambda: relay.const(2**40), "does not fit int32"),
        (lambda: relay.get_operator("nn.conv2"), "Similar ones: nn.conv2d"),
        (lambda: "x + 1", "cannot build a str"),
    ],
)
def test_a_malformed_graph_is_refused_with_the_reason(make, message):
    with pytest.raises(ProgramError, match=message):
        relay.build(make())


FLAG = relay.var("flag", shape=(), dtype="bool")


@pytest.mark.parametrize(
    ("grow", "times", "message"),
    [
        (relay.exp, 6000, "more than 5000 nodes"),
        (lambda y: relay.Tuple([y]), 3000, "tuples are nested more than 100 deep"),
        (lambda y: relay.Tuple([y, y]), 60, "a tuple holds more than 5000 values"),
        (lambda y: relay.If(FLAG, y, relay.const(0.0)), 600, "branches are nested more than 500 deep"),
        (lambda y: relay.broadcast_to(y, (2**32, 2**32)), 1, "of more than 68719476736 elements"),
    ],
)
def test_a_graph_past_a_limit_is_refused(grow, times, message, monkeypatch):
    monkeypatch.setattr(limits, "MAX_NODES", 5000)
    y = relay.var("x", shape=())
    for _ in range(times):
        y = grow(y)
    with pytest.raises(ProgramError, match=message):
        relay.build(y)


def test_an_input_of_a_graph_is_fixed_by_plain_numbers():
    x, y = relay.var("x", shape=(2,)), relay.var("y", shape=(2,))
    model = tenloom.compile(x - y, values={"y": [1, 2.5]})
    assert model.run({"x": np.float32([4, 4])})[0].tolist() == [3, 1.5]
    assert tenloom.check(model).errors == (0,)
    with pytest.raises(ArgumentError, match="values is a list"):
        tenloom.compile(x - y, values=[1])
    with pytest.raises(ArgumentError, match="params is a list"):
        relay.build(x - y, params=[1])


def test_a_model_is_compiled_for_the_enclosing_target():
    foreign = X86_TARGETS["sse2"] if runs_here(NEON) else NEON
    with tenloom.Target(foreign):
        model = tenloom.compile(relay.exp(relay.var("x", shape=())))
    with pytest.raises(tenloom.TargetError, match="cannot run here"):
        model.run({"x": np.float32(0)})
