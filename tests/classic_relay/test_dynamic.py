"""Shapes that are known only when a function runs."""

import numpy as np
import pytest

from tenloom.classic import tvm
from tenloom.classic.tvm import relay

X = np.random.default_rng(0).standard_normal((4, 6), "float32")


def compiled(inputs, result):
    return tvm.runtime.vm.VirtualMachine(relay.vm.compile(relay.Function(inputs, result), "llvm"), tvm.cpu()).run


def test_each_use_of_any_is_its_own_size(tmp_path):
    x = relay.var("x", shape=[relay.Any()] * 2)
    _, library = relay.vm.compile(relay.Function([x], relay.abs(x))).save()
    np.testing.assert_array_equal(tvm.runtime.vm.VirtualMachine(library, tvm.cpu()).run(X).numpy(), abs(X))
    shape = [relay.Any()] * 2
    x, y = relay.var("x", shape=shape), relay.Var("y", relay.TensorType(shape))
    run = compiled([x, y], x + y)
    for first, second in [(X[:, :4], X[:, 2:]), (X, X[:1]), (X[:, :1], X)]:
        np.testing.assert_array_equal(run(first, second).numpy(), first + second)


def test_named_and_fixed_sizes_are_still_checked():
    n = tvm.te.size_var("n")
    x, y = relay.var("x", shape=(n, relay.Any())), relay.var("y", shape=(n, 6))
    run = compiled([x, y], relay.reshape(x + y, relay.shape_of(y)))
    np.testing.assert_array_equal(run(X[:, :1], X).numpy(), X[:, :1] + X)
    with pytest.raises(tvm.TVMError, match="size n is given as each of"):
        run(X[:1], X)
    with pytest.raises(tvm.TVMError, match=r"given the shape \(4, 1\)"):
        run(X, X[:, :1])


CASES = {
    "reshape": (lambda x, s: relay.reshape(x, s), lambda s: X.reshape(s), [3, -1], [2, 12]),
    "zeros": (lambda x, s: relay.ones(s + s, "int8"), lambda s: np.ones(2 * s, "int8"), [1, 2], [0, 1]),
    "tile": (relay.tile, lambda s: np.tile(X, s), [1, 2], [2, 1]),
    "topk": (lambda x, k: relay.topk(x, k)[0], lambda k: -np.sort(-X)[:, : k[0]], [1], [3]),
    "slice": (lambda x, s: relay.strided_slice(x, s, [4, 6], s), lambda s: X[s[0] :: s[0], s[1] :: s[1]], [1, 2]),
    "pad": (relay.nn.pad, lambda s: np.pad(X, s), [[1, 0], [0, 2]]),
    "arange": (lambda x, n: relay.arange(n, dtype="int32"), lambda n: np.arange(n, dtype="int32"), 3, 5),
    "chain": (lambda x, n: relay.zeros(relay.shape_of(relay.arange(n)) * n), lambda n: np.zeros(n * n, "f"), 2, 3),
}


@pytest.mark.parametrize("name", CASES)
def test_a_shape_from_data(name):
    operator, reference, *each = CASES[name]
    x, deciding = relay.var("x", shape=X.shape), relay.var("s", shape=np.shape(each[0]), dtype="int32")
    run = compiled([x, deciding], operator(x, deciding))
    for value in map(np.int32, each):
        np.testing.assert_array_equal(run(X, value).numpy(), reference(value), strict=True)


def test_what_can_be_built_ahead_of_time():
    x, shape = relay.var("x", shape=X.shape), relay.var("shape", shape=(2,), dtype="int32")
    function = relay.Function([x, shape], relay.reshape(x, shape))
    tvm.ir.assert_structural_equal(function.ret_type, relay.TensorType([relay.Any()] * 2))
    with pytest.raises(tvm.TVMError, match="depends on data"):
        relay.build(function)
    with pytest.raises(tvm.TVMError, match="no one library"):
        relay.vm.compile(function).save()
    assert relay.build(function, params={"shape": np.int32([8, 3])}).model.outputs[0].shape == (8, 3)
    turned = relay.reshape(x, relay.reverse(relay.shape_of(x), 0))
    static = relay.testing.run_opt_pass(turned, relay.transform.DynamicToStatic())
    tvm.ir.assert_structural_equal(static, relay.reshape(x, (6, 4)))


@pytest.mark.parametrize(
    ("operator", "left", "right", "result"),
    [
        (relay.add, (None, 6), (4, None), (4, 6)),
        (relay.add, (None, None), (None, None), (None, None)),
        (relay.nn.dense, (None, None), (4, None), (None, 4)),
    ],
)
def test_types_are_inferred_for_sizes_that_agree_only_at_run_time(operator, left, right, result):
    left, right, result = (relay.TensorType([size or relay.Any() for size in x]) for x in (left, right, result))
    x, y = relay.Var("x", left), relay.Var("y", right)
    typed = relay.testing.run_infer_type(relay.Function([x, y], relay.exp(operator(x, y))))
    assert typed.body.args[0].checked_type == result and typed.body.args[0].op is operator
    expected = np.exp(X + X if operator is relay.add else X @ X.T)
    np.testing.assert_allclose(compiled(typed.params, typed.body)(X, X).numpy(), expected, rtol=1e-5)


def test_sizes_that_can_never_agree_are_refused():
    x, y = relay.var("x", shape=(relay.Any(), 2)), relay.var("y", shape=(relay.Any(), 3))
    with pytest.raises(tvm.TVMError, match="cannot broadcast"):
        relay.testing.run_infer_type(x + y)


def test_a_dynamic_call_has_an_operator_and_a_rank():
    x, axes = relay.var("x", shape=(1, 3, 1)), relay.var("axes", shape=(2,), dtype="int64")
    squeezed = relay.squeeze(x, axes)
    assert isinstance(squeezed, relay.Call) and squeezed.op.name == "dyn.squeeze"
    assert squeezed.checked_type == relay.TensorType([relay.Any()])
    assert isinstance(squeezed.checked_type.shape[0], relay.Any) and not isinstance(x.checked_type.shape[0], relay.Any)


def test_a_gradient_is_checked_at_a_given_shape():
    x, shape = relay.var("x", shape=(2, 3), dtype="float64"), relay.var("shape", shape=(2,), dtype="int64")
    function = relay.Function([x, shape], relay.cumsum(relay.reshape(x * x, shape), 0))
    relay.testing.check_grad(function, [X[:2, :3].astype("float64"), np.int64([3, 2])])


def test_a_shape_from_data_after_sizes_that_agree_only_at_run_time():
    x, y = (relay.var(name, shape=[relay.Any(), relay.Any()]) for name in "xy")
    shape = relay.var("shape", shape=[relay.Any()], dtype="int64")
    run = compiled([x, y, shape], relay.tile(relay.reshape(x + y, shape) * relay.reshape(y, shape), shape))
    for sizes in ([3, 8], [2, 3, 4]):
        np.testing.assert_array_equal(run(X, X, np.int64(sizes)).numpy(), np.tile((2 * X * X).reshape(sizes), sizes))
