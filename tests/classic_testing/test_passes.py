"""Pass objects, instruments, and the rest of `tvm.ir`."""

import numpy as np
import pytest

from tenloom import relay
from tenloom.classic import tvm
from tenloom.ir.passes import prim_func_pass
from tenloom.relay.expr import Function, Tuple
from tenloom.script import tir as T


@T.prim_func
def fill(A: T.Buffer(2, "int32")):
    A[0] = 1


def tagging(name, level):
    return prim_func_pass(lambda function, module, context: function.with_attr(name, True), level, name)


def tags(module):
    return [key for key in module["fill"].attrs if key != "global_symbol"]


def test_a_sequence_runs_what_the_context_enables():
    module = tvm.IRModule.from_expr(fill)
    sequence = tvm.transform.Sequential(
        [tagging("low", 1), tagging("off", 0), tagging("high", 3), tagging("forced", 4)]
    )
    with tvm.transform.PassContext(disabled_pass=["off"], required_pass=["forced"]):
        assert tags(sequence(module)) == ["low", "forced"]
    assert tags(tagging("high", 3)(module)) == ["high"]
    assert tags(module) == []


def test_instruments_see_each_pass_and_can_forbid_one():
    events = []

    @tvm.instrument.pass_instrument
    class Watcher:
        def enter_pass_ctx(self):
            events.append("enter")

        def should_run(self, module, info):
            return info.name != "b"

        def run_after_pass(self, module, info):
            events.append((info.name, tags(module)))

        def exit_pass_ctx(self):
            events.append("exit")

    with tvm.transform.PassContext(instruments=[Watcher()]):
        tvm.transform.Sequential([tagging("a", 0), tagging("b", 0)])(tvm.IRModule.from_expr(fill))
    assert events == ["enter", ("a", ["a"]), ("sequential", ["a"]), "exit"]


def test_a_class_becomes_a_class_of_passes(capsys):
    @tvm.transform.module_pass(opt_level=1)
    class Rename:
        def __init__(self, name):
            self.name = name

        def transform_module(self, module, context):
            return tvm.IRModule({self.name: module["fill"]})

    rename = Rename("other")
    assert (rename.name, rename.info.name, rename.info.opt_level) == ("other", "Rename", 1)
    tvm.transform.Sequential([rename, tvm.transform.PrintIR("after")])(tvm.IRModule.from_expr(fill))
    assert "def other(" in capsys.readouterr().out


def test_a_pass_must_return_what_it_is_given():
    with pytest.raises(tvm.TVMError, match="returned NoneType"):
        prim_func_pass(lambda function, module, context: None)(tvm.IRModule.from_expr(fill))


def test_ranges_and_containers():
    span = tvm.ir.Range(2, 7)
    assert isinstance(span, tvm.ir.Range) and (span.min.value, span.extent.value) == (2, 5)
    assert tvm.ir.structural_equal(span, tvm.ir.Range.from_min_extent(2, 5))
    assert isinstance(fill.params[0].shape, tvm.ir.Array) and isinstance(fill.attrs, tvm.ir.Map)
    assert tvm.ir.structural_equal(fill.params[0].shape, [2])


def test_graphs_compare_by_structure():
    def graph(name="x", fill=0, swap=False):
        x, y = (relay.var(each, shape=(tvm.te.var(name), 3)) for each in (name, "y"))
        return Function([x, y], Tuple([*([y, x] if swap else [x, y]), relay.const(np.full(20, fill))]))

    tvm.ir.assert_structural_equal(graph(), graph("renamed"))
    assert tvm.ir.structural_hash(graph()) == tvm.ir.structural_hash(graph("renamed"))
    assert not tvm.ir.structural_equal(graph(), graph(fill=1))
    assert not tvm.ir.structural_equal(graph(), graph(swap=True))
    assert not tvm.ir.structural_equal(graph().body, graph().body)
    assert tvm.ir.structural_equal(graph().body, graph().body, map_free_vars=True)


def test_the_classes_of_graphs():
    call = relay.exp(relay.var("x", shape=(2,)))
    assert isinstance(call.op, tvm.ir.Op) and not isinstance(call, tvm.ir.Op)
    assert isinstance(call, tvm.ir.RelayExpr) and not isinstance(call, tvm.ir.GlobalVar)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"opt_level": "3"}, "opt_level is '3'"),
        ({"disabled_pass": "FuseOps"}, "list of names"),
        ({"config": ["tir.disable_vectorize"]}, "dict of options"),
        ({"config": {1: 2}}, "unknown PassContext option 1"),
        ({"config": {"tir.disable_vectorize": "no"}}, "such as False"),
        ({"config": {"tir.UnrollLoop": {"auto_max_step": 1.5}}}, "auto_max_step is 1.5"),
    ],
)
def test_a_malformed_context_is_refused(options, message):
    with pytest.raises(tvm.TVMError, match=message):
        tvm.transform.PassContext(**options)
