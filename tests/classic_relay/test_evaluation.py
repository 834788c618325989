"""`create_executor`, the virtual machine, and the ways of writing a graph."""

import numpy as np
import pytest

from tenloom.classic import tvm
from tenloom.classic.tvm import relay

X, Y = np.random.default_rng(0).standard_normal((2, 4, 6), "float32")
MATRIX = relay.TensorType((4, 6))


def evaluate(expr, *args, **named):
    return relay.create_executor().evaluate(expr)(*args, **named)


@pytest.mark.parametrize("kind", ["debug", "graph", "vm", "aot"])
def test_every_kind_returns_new_arrays_in_the_function_s_tuples(kind):
    x, y = relay.var("x", MATRIX), relay.var("y", MATRIX)
    function = relay.Function([x, y], relay.Tuple([x - y, relay.Tuple([relay.split(x, 2).astuple(), x])]))
    run = relay.create_executor(kind, ctx=tvm.cpu(), target="llvm").evaluate(function)
    difference, ((top, bottom), same) = run(X, y=tvm.nd.array(Y))
    assert run(Y, X).tag == 0
    for actual, expected in [(difference, X - Y), (top, X[:2]), (bottom, X[2:]), (same, X)]:
        np.testing.assert_array_equal(actual.numpy(), expected)


def test_arguments_may_be_tuples_numbers_constants_and_alike_in_name():
    pair, first, second = (
        relay.var("x", relay.TupleType([MATRIX, MATRIX])),
        relay.var("x", "float32"),
        relay.var("x", MATRIX),
    )
    function = relay.Function([pair, first, second], (pair[0] - pair[1]) * first + second)
    np.testing.assert_allclose(evaluate(function, (X, Y), 2, relay.const(Y)).numpy(), 2 * X - Y, atol=1e-6)
    with pytest.raises(tvm.TVMError, match="tuple of 2"):
        evaluate(function, X, 2, Y)
    with pytest.raises(tvm.TVMError, match="given 1 of them"):
        evaluate(function, (X, Y))


def test_a_value_is_evaluated_at_once():
    x = relay.var("x", MATRIX)
    assert relay.create_executor().evaluate(relay.const(2) * relay.const(21)).numpy() == 42
    np.testing.assert_array_equal(relay.create_executor().evaluate(-x, {x: relay.const(X)}).numpy(), -X)


def test_the_virtual_machine_saves_and_loads(tmp_path):
    x, y = relay.var("x", shape=(relay.Any(), 6)), relay.var("y", shape=(6,))
    code, lib = relay.vm.compile(tvm.IRModule.from_expr(relay.Tuple([x * y])), "llvm", params={"y": Y[0]}).save()
    assert code == b'{"version": 1, "signature": {"parameters": [["x", null]], "result": [null]}}'  # As users store it.
    lib.export_library(tmp_path / "lib.tar")
    loaded = tvm.runtime.load_module(tmp_path / "lib.tar")
    machine = tvm.runtime.vm.VirtualMachine(tvm.runtime.vm.Executable.load_exec(code, loaded), tvm.cpu())
    with pytest.raises(tvm.TVMError, match="given 0 of them"):
        machine.run()
    for rows in (4, 1):
        (product,) = machine.invoke("main", X[:rows])
        np.testing.assert_array_equal(product.numpy(), X[:rows] * Y[0])
    machine.set_input("main", x=Y)
    assert len(machine.benchmark(tvm.cpu(), repeat=2).results) == 2
    np.testing.assert_array_equal(machine.get_outputs()[0].numpy(), Y * Y[0])
    with pytest.raises(tvm.TVMError, match="damaged"):
        tvm.runtime.vm.Executable.load_exec(code[:-1], loaded)


def test_scopes_and_global_functions():
    module, double, a = tvm.IRModule(), relay.GlobalVar("double"), relay.var("a", MATRIX)
    with pytest.raises(tvm.TVMError, match="double calls itself"):
        module[double] = relay.Function([a], double(a))
    x, flag, builder = relay.var("x", MATRIX), relay.var("flag", "bool"), relay.ScopeBuilder()
    twice = builder.let("twice", double(x))
    module[double] = relay.Function([a], a + a)  # After a call of it.
    with builder.if_scope(flag):
        builder.ret(relay.Call(module.get_global_var("double"), [twice]))
    with builder.else_scope():
        builder.ret(-twice)
    module["main"] = relay.Function([x, flag], builder.get())
    run = relay.create_executor("vm", module).evaluate()
    np.testing.assert_array_equal([run(X, True).numpy(), run(X, False).numpy()], [4 * X, -2 * X])
    assert list(relay.transform.RemoveUnusedFunctions()(module)) == ["main"]


def test_earlier_operators():
    x, rows = relay.var("x", MATRIX), relay.const(np.array([[3, 0, 0, 1, 2, 2]]))
    added, loss, picture = X.copy(), -(X * Y).sum() / 4, relay.reshape(x, (1, 1, 4, 6))
    added[rows.numpy()[0], range(6)] += Y[0]
    results = [
        relay.scatter_add(x, rows, relay.const(Y[:1]), 0),
        relay.nn.cross_entropy_with_logits(x, relay.const(Y)),
        relay.image.resize(picture, (8, 6), "NCHW", "nearest_neighbor", "asymmetric"),
    ]
    actual = evaluate(relay.Function([x], relay.Tuple(results)), X)
    for array, expected in zip(actual, [added, loss, X.repeat(2, 0)[None, None]], strict=True):
        np.testing.assert_allclose(array.numpy(), expected, rtol=1e-5)


def test_classic_module_paths():
    from tvm.relay.backend.executor import Executor
    from tvm.relay.expr import Call, TupleWrapper
    from tvm.relay.op.nn.nn import relu
    from tvm.relay.op.tensor import add
    from tvm.relay.testing.resnet import get_workload

    x = relay.var("x", MATRIX)
    assert (Executor, add, get_workload) == (
        relay.backend.Executor,
        relay.op.get("add"),
        relay.testing.resnet.get_workload,
    )
    assert isinstance(relu(x), Call) and not isinstance(relu(x), TupleWrapper)
    assert isinstance(relay.split(x, 3, 1), TupleWrapper) and len(relay.split(x, 3, 1)) == 3
    with pytest.raises(tvm.TVMError, match="use from_onnx"):
        relay.frontend.from_mxnet(None)


def test_sizes_that_agree_only_when_it_runs():
    x, y = (relay.var(name, shape=(relay.Any(), 6)) for name in "xy")
    run = relay.create_executor("vm").evaluate(relay.Function([x, y], x + y))
    for rows in (4, 1):
        np.testing.assert_array_equal(run(X, y=tvm.nd.array(Y[:rows])).numpy(), X + Y[:rows])
    with pytest.raises(tvm.TVMError, match="cannot broadcast"):
        run(X, Y[:3])


def test_a_module_s_names_are_global_variables():
    x, name = relay.var("x", MATRIX), relay.GlobalVar("negated")
    module = tvm.IRModule({name: relay.Function([x], -x).with_attr({"Inline": 1})})
    module["main"] = relay.Function([x], name(x))
    assert [each.name_hint for each in module.functions] == ["negated", "main"]
    tvm.ir.assert_structural_equal(module["main"].body, -x)
