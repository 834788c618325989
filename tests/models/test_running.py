"""Calling a compiled model: its inputs, its errors, threads, memory and profile."""

import gc
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import run_python
from support.models import assert_outputs, text_model, text_outputs, tokens
from support.values import fenced

from tenloom import ArgumentError, BoundsError, nd, relay, te
from tenloom.runtime.peak import peak_gflops


@pytest.fixture(scope="module")
def model():
    return text_model()


def test_it_says_what_it_takes_and_gives(model):
    assert repr(model) == (
        "<Model (ids: int64[batch, length]) -> (hidden: float32[batch, length, 19], total: float32[batch, 19])>"
    )
    assert model.inputs[0] == ("ids", "int64", ("batch", "length"))


def test_one_build_serves_every_size_in_any_order(model):
    kept = [(ids, model.run({"ids": ids})) for ids in (tokens(*s) for s in [(1, 1), (5, 300), (0, 3), (2, 0), (2, 7)])]
    for ids, outputs in kept:  # Later runs leave earlier results alone.
        assert_outputs(outputs, text_outputs(ids))


class Foreign:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize(
    "wrap", [np.asfortranarray, nd.array, Foreign, fenced, lambda ids: np.broadcast_to(ids, ids.shape)]
)
def test_any_kind_of_array_is_an_input(model, wrap):
    assert_outputs(model.run({"ids": wrap(tokens(3, 5))}), text_outputs(tokens(3, 5)))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"id": tokens(1, 2)}, "there is no input 'id'"),
        ({"ids": tokens(1, 2), "mask": tokens(1, 2)}, "there is no input 'mask'"),
        ({}, "input 'ids' is missing"),
        ([tokens(1, 2)], "the inputs are a list"),
        ({"ids": [[1, 2]]}, "input 'ids' is a list"),
        ({"ids": tokens(1, 2).astype("int32")}, r"input 'ids' is int32, but must be int64"),
        ({"ids": tokens(1, 2).astype(">i8")}, r"input 'ids' is >i8, but must be int64"),
        ({"ids": tokens(1, 2)[0]}, r"input 'ids' has the shape \(2,\), but must have 2 dimensions"),
    ],
)
def test_a_wrong_input_is_named_with_the_callers_line(model, inputs, message):
    with pytest.raises(ArgumentError, match=rf"(?s){message}.*test_running.py:\d+.*takes: ids: int64\[batch, length\]"):
        model.run(inputs)


def test_sizes_must_fit_and_agree():
    n = te.size_var("n")
    model = relay.build(relay.var("a", shape=(n, 3)) + relay.var("b", shape=(n, 1)))
    ones = np.ones((4, 4), "float32")
    with pytest.raises(ArgumentError, match="dimension 1 of a is 4, but must be 3"):
        model.run({"a": ones, "b": ones[:, :1]})
    with pytest.raises(ArgumentError, match="dimension 0 of b is 2, but must be n = 4"):
        model.run({"a": ones[:, :3], "b": ones[:2, :1]})
    assert (model.run({"a": ones[:, :3], "b": ones[:, :1]})[0] == 2).all()


@pytest.mark.parametrize("token", [50, -51, 2**40, -(2**63)])
def test_a_token_beyond_the_vocabulary_names_the_operator_and_the_value(model, token):
    ids = tokens(4, 200)
    ids[3, 150] = token
    with pytest.raises(BoundsError, match=rf"(?s)the layer embed ids \(take.*the index is {token} "):
        model.run({"ids": ids})
    assert_outputs(model.run({"ids": ids[:3]}), text_outputs(ids[:3]))


def test_eight_threads_share_a_model_from_its_first_run():
    model = text_model()

    def work(thread):
        for turn in range(40):
            ids = tokens(1 + (thread + turn) % 3, 50 * (thread + 1))
            assert_outputs(model.run({"ids": ids}), text_outputs(ids))
            if turn % 10 == 0:
                with pytest.raises(BoundsError, match=f"the index is {100 + thread} "):
                    model.run({"ids": ids * 0 + 100 + thread})

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def test_calls_do_not_grow_pythons_memory(model):
    def calls():
        for length in range(1, 300):
            model.run({"ids": tokens(2, length)})
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        first = calls()
        assert calls() - first < 10_000
    finally:
        tracemalloc.stop()


@pytest.mark.linux
def test_calls_and_loads_do_not_grow_the_process(model, tmp_path):
    model.save(tmp_path / "net.tlm")
    script = """
        import contextlib, resource, sys, numpy as np, tenloom
        def work():
            for _ in range(20):
                model = tenloom.load(sys.argv[1])
                for length in range(1, 1000, 10):
                    model.run({"ids": np.ones((3, length), "int64")})
                    with contextlib.suppress(tenloom.BoundsError):
                        model.run({"ids": np.full((3, length), 99)})
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        first = work()
        print(max(work(), work()) - first)
    """
    assert int(run_python(script, tmp_path / "net.tlm")) < 4000  # Kilobytes.


def test_a_profile_counts_each_layers_work_at_the_sizes_given():
    x = relay.var("x", shape=(te.size_var("n"), 32))
    with relay.layer("first"):
        hidden = relay.nn.dense(x, relay.const(np.ones((48, 32), "float32")))
    with relay.layer("second"):
        result = relay.nn.dense(hidden, relay.const(np.ones((16, 48), "float32")))
    model = relay.build(result)
    layers = model.profile({"x": np.ones((1000, 32), "float32")}, runs=3)
    assert [(each.name, each.operators, each.operations) for each in layers] == [
        ("first", ("nn.dense",), 2 * 1000 * 48 * 32),
        ("second", ("nn.dense",), 2 * 1000 * 16 * 48),
    ]
    assert all(each.seconds > 0 for each in layers)
    with pytest.raises(ArgumentError, match="runs is 0"):
        model.profile({"x": np.ones((1, 32), "float32")}, runs=0)


def test_the_peak_is_one_that_a_core_can_have():
    assert 0.1 < peak_gflops(1) < 1000


def test_a_profile_adds_up_to_the_run_however_many_inputs_there_are():
    inputs = [relay.var(f"x{at}", shape=(64, 64)) for at in range(63)]
    model = relay.build(relay.Function(inputs, relay.Tuple([relay.nn.softmax(x) for x in inputs])))
    layers = model.profile({x.name_hint: np.ones((64, 64), "f") for x in inputs})
    assert len(layers) == 63 and all(layer.seconds > 0 and layer.bytes == 2 * 64 * 64 * 4 for layer in layers)
