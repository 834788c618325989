"""Graphs as JSON, as one kernel and with branches of different shapes."""

import json

import numpy as np
import pytest

from tenloom.classic import tvm
from tenloom.classic.tvm import relay, te
from tenloom.classic.tvm.contrib import graph_executor
from tenloom.classic.tvm.relay.backend import te_compiler


def written_graph():
    def call(name, *inputs):
        attrs = {"func_name": name, "flatten_data": "1", "num_inputs": str(len(inputs)), "num_outputs": "1"}
        return {"op": "tvm_op", "name": name, "inputs": [[at, 0, 0] for at in inputs], "attrs": attrs}

    return {
        "nodes": [{"op": "null", "name": "x", "inputs": []}, call("add", 0, 0), call("add", 1, 0), call("__nop", 2)],
        "arg_nodes": [0],
        "node_row_ptr": [0, 1, 2, 3, 4],
        "heads": [[3, 0, 0], [1, 0, 0]],
        "attrs": {
            "shape": ["list_shape", [[2, 3], [2, 3], [2, 3], [3, 2]]],
            "dltype": ["list_str", ["float32"] * 4],
            "storage_id": ["list_int", [0, 1, 2, 2]],
        },
    }


@pytest.fixture(scope="module")
def kernels():
    A, B = te.placeholder((6,)), te.placeholder((6,))
    C = te.compute((6,), lambda i: A[i] + B[i])
    return tvm.build(te.create_schedule(C.op), [A, B, C], "llvm", name="add")


def test_a_graph_that_is_written_by_hand(kernels):
    executor = graph_executor.create(json.dumps(written_graph()), kernels, tvm.cpu())
    for start in (0, 5):
        executor.run(x=(x := np.arange(start, start + 6, dtype="float32").reshape(2, 3)))
        np.testing.assert_array_equal(executor.get_output(0).numpy(), 3 * x.reshape(3, 2))
        np.testing.assert_array_equal(executor.get_output(1, tvm.nd.empty((2, 3))).numpy(), 2 * x)


@pytest.mark.parametrize(
    "change",
    [{"heads": [[4, 0, 0]]}, {"heads": [[-1, 0, 0]]}, {"node_row_ptr": [0, 1]}, {"arg_nodes": [1]}, {"attrs": 1}],
)
def test_a_malformed_graph_is_refused(kernels, change):
    with pytest.raises(tvm.TVMError, match="malformed"):
        graph_executor.create(json.dumps(written_graph() | change), kernels, tvm.cpu())


def test_storage_ids_are_shared_only_by_tensors_that_are_never_needed_together():
    y = x = relay.var("x", shape=(4, 4))
    for _ in range(5):
        y = relay.nn.dense(y, x)
    builder = relay.build_module.BuildModule()
    text, library, params = builder.build(tvm.IRModule.from_expr(y), "llvm")
    graph = json.loads(text)
    ids = graph["attrs"]["storage_id"][1]
    assert len(set(ids)) < len(ids) == 6 and ids.count(ids[0]) == ids.count(ids[-1]) == 1
    assert all(ids[source] != ids[at] for at, node in enumerate(graph["nodes"]) for source, *_ in node["inputs"])
    assert builder.get_graph_json() == text and not params and all(builder.get_irmodule().values())
    (executor := graph_executor.create(text, library, tvm.cpu())).run(x=2 * np.eye(4))
    np.testing.assert_array_equal(executor.get_output(0).numpy(), 64 * np.eye(4))


def test_a_function_as_blocks():
    x, w = relay.var("x", shape=(2, 3)), relay.var("w", shape=(4, 3))
    body = relay.nn.relu(relay.nn.dense(x, w) - relay.const(9.0)) * relay.const(scale := np.float32([1, 2, 3, 4]))
    function = te_compiler.lower_to_primfunc(relay.Function([x, w], body), tvm.target.Target("llvm"))
    a, b = np.arange(6, dtype="float32").reshape(2, 3), np.arange(12, dtype="float32").reshape(4, 3)
    tvm.build(tvm.tir.Schedule(function).mod)(a, b, scale, c := np.full((2, 4), np.nan, "float32"))
    np.testing.assert_array_equal(c, np.maximum(a @ b.T - 9, 0) * scale)


def test_branches_that_differ_in_a_symbolic_size():
    c, x, y = (
        relay.var("c", shape=(), dtype="bool"),
        relay.var("x", shape=(relay.Any(), 2)),
        relay.var("y", shape=(3, 2)),
    )
    plain = tvm.IRModule.from_expr(relay.Function([c, x, y], relay.negative(relay.If(c, x + x, y))))
    inferred = relay.transform.InferType()(plain)
    assert [str(size) for size in inferred["main"].ret_type.shape] == ["any", "2"]
    a, b = np.ones((5, 2), "float32"), np.full((3, 2), 7, "float32")
    for module in (plain, inferred):
        run = relay.create_executor("vm", module).evaluate()
        for taken, expected in ((True, -2 * a), (False, -b)):
            np.testing.assert_array_equal(run(np.array(taken), a, b).numpy(), expected, strict=True)
    with pytest.raises(tvm.TVMError, match="different types"):
        relay.transform.InferType()(tvm.IRModule.from_expr(relay.If(c, relay.var("z", shape=(4, 2)), y)))
