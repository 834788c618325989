"""A function's attributes, let expressions, annotated allocations and computed padding."""

import json
import pickle

import numpy as np
import pytest

from tenloom.classic import tvm
from tenloom.classic.tvm import te, tir
from tenloom.classic.tvm.script import tir as T


def doubling():
    A = te.placeholder((6,), name="A")
    return te.create_prim_func([A, te.compute((6,), lambda i: A[i] * 2, name="B")])


def test_attributes_have_a_value():
    function = doubling().with_attr({"calling_conv": 1, "tir.noalias": True, "sizes": [2, 3], "global_symbol": "f"})
    for attrs in (function.attrs, pickle.loads(pickle.dumps(function)).attrs):
        assert attrs["calling_conv"].value == attrs.calling_conv == 1 and attrs["tir.noalias"].value
        assert [each.value for each in attrs["sizes"]] == [2, 3] and attrs["global_symbol"] == "f"
    tvm.ir.assert_structural_equal(function.with_attr("sizes", function.attrs["sizes"]), function)
    assert "'calling_conv': 1" in function.with_attr("calling_conv", function.attrs.calling_conv).script().replace(
        '"', "'"
    )
    module = tir.Schedule(function).mod.with_attr("count", 4)
    assert module.attrs["count"].value == 4 and isinstance(module.functions.items(), list)


def test_let_expressions_and_annotated_allocations():
    @T.prim_func
    def squares(A: T.Buffer(3, "int32")):
        x = T.int32()
        data = T.allocate([3], "int32", "global", annotations={"disable_lower_builtin": True})
        B = T.Buffer(3, "int32", data=data)
        for i in range(3):
            B[i] = T.Let(x * x, where={x: A[i] + 1})
            A[i] = T.let(x, B[i], x + i)

    tvm.build(squares)(a := np.int32([1, 2, 3]))
    assert a.tolist() == [4, 10, 18]
    for statement, message in {
        "A[0] = T.Let(x, where={x: 1}) + x": "nothing defines it",
        "A[0] = x + T.Let(x, where={x: 1})": "nothing defines it",
        'p = T.allocate([1], "int32", annotations={"candidate_memory_pools": []})': "planned automatically",
    }.items():
        with pytest.raises(tvm.TVMError, match=message):
            tvm.script.from_source(f'@T.prim_func\ndef f(A: T.Buffer(1, "int32")):\n    x = T.int32()\n    {statement}')


def test_padding_that_depends_on_its_position_is_replayed():
    first, from_json, from_text = (tir.Schedule(doubling()) for _ in range(3))
    first.transform_layout("B", "B", lambda i: [i // 4, i % 4], pad_value=lambda i, j: 100 * i + j)
    tir.schedule.Trace.apply_json_to_schedule(json.loads(json.dumps(first.trace.as_json())), from_json)
    exec("\n".join(first.trace.as_python()), {"sch": from_text})
    for sch in (first, from_json, from_text):
        tvm.build(sch.mod)(np.arange(6, dtype="float32"), b := np.full((2, 4), np.nan, "float32"))
        assert b.tolist() == [[0, 2, 4, 6], [8, 10, 102, 103]]
    source = (sch := tir.Schedule(doubling())).mod["main"].params[0]
    with pytest.raises(tvm.TVMError, match="arithmetic on the new indices"):
        sch.transform_layout("B", "B", lambda i: [i // 4, i % 4], pad_value=lambda i, j: source[j])
