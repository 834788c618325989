"""State, control flow, and arrays that stay on the device, against ONNX Runtime."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support.onnx_models import assert_agrees, assert_saved_agrees, expected, is_one_build, normal, parsed
from support.programs import X86_TARGETS, runs_here

import tenloom
from tenloom import ArgumentError, BoundsError, nd

DECODER = """g (int64[batch, n] ids, float[batch, 2, past, 4] keys, float[rows, 8] total) => (y, present, later) {
    e = Gather(table, ids)  split = Reshape(e, heads)  new = Transpose <perm=[0, 2, 1, 3]> (split)
    present = Concat <axis=2> (keys, new)  y = ReduceSum <keepdims=0> (present, two)
    m = ReduceSum <keepdims=0> (e, one)  later = Add(total, m) }"""
NETWORK = parsed(DECODER, table=normal(9, 8), heads=np.array([0, 0, 2, 4]), one=np.array([1]), two=np.array([2]))


@pytest.fixture(scope="module")
def decoder(kind, tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "decoder.tlm"
    tenloom.compile(NETWORK, state={"keys": "present", "total": "later"}, target=kind).save(path)
    return tenloom.load(path)


def ids(batch, count):
    return {"ids": np.random.default_rng(count).integers(0, 9, (batch, count))}


def assert_stream(session, batch, counts, state=None):
    state = state or {"keys": np.zeros((batch, 2, 0, 4), "f"), "total": np.zeros((batch, 8), "f")}
    for count in counts:
        y, state["keys"], state["total"] = expected(NETWORK, ids(batch, count) | state)
        np.testing.assert_allclose(*session.run(ids(batch, count)), y, atol=1e-3, strict=True)
    for name, array in session.state.items():
        np.testing.assert_allclose(array, state[name], atol=1e-3, strict=True)
    return state


def test_state_grows_and_outlasts_failures_and_profiles(decoder):
    state = assert_stream(session := decoder.session(), 3, [5, 1, 1, 70, 1])
    with pytest.raises(BoundsError):
        session.run({"ids": np.full((3, 200), 99)})
    with pytest.raises(ArgumentError, match="dimension 0 of the state keys is 3, but must be batch = 2"):
        session.run(ids(2, 1))
    assert_stream(session, 3, [1], state)
    assert all(layer.operations or layer.bytes for layer in decoder.profile(ids(1, 4), 1))
    assert_stream(decoder._own_session, 1, [2])


def test_format_3_still_loads():
    """It is `decoder` for OpenCL, launched by a baseline x86-64 CPU. Never make it again."""
    sample = Path(__file__).with_name("format_3.tlm")
    if not runs_here(X86_TARGETS["sse2"]):
        with pytest.raises(tenloom.TargetError, match="built for x86_64"):
            tenloom.load(sample)
        return
    assert_stream(tenloom.load(sample).session(), 2, [3, 90, 1])


def test_sessions_start_as_given_and_are_independent_across_threads(kind, decoder):
    def stream(batch):
        state = {"keys": normal(batch, 2, batch + 3, 4), "total": normal(batch, 8)}
        session = decoder.session(state | {"total": nd.array(state["total"], tenloom.device(kind))})
        assert_stream(session, batch, [1, 2, 80], state)

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(stream, [1, 2, 3]))


def test_rows_are_replaced_in_place_and_put_back_after_a_failure(kind):
    text = """g (int64[n, 1] at, float[n, 3] new, int64[1] pick, float[40, 3] cache) => (y, later) {
        later = ScatterND(cache, at, new)  y = Gather(later, pick) }"""
    session = tenloom.compile(parsed(text), state={"cache": "later"}, target=kind).session()
    cache = np.zeros((40, 3), "f")
    for rows in ([3, 5, 7, 8, 2], [], [39, 1, 39, 0], [4]):
        inputs = {"at": np.array(rows, "int64")[:, None], "new": normal(len(rows), 3), "pick": np.array([39])}
        for row, values in zip(rows, inputs["new"], strict=True):
            cache[row] = values
        np.testing.assert_array_equal(*session.run(inputs), cache[39:])
        with pytest.raises(BoundsError):
            session.run({"at": np.array([[2], [9], [2], [3]]), "new": normal(4, 3), "pick": np.array([40])})
        np.testing.assert_array_equal(session.state["cache"], cache)


GROWING = """g (float[n] x, float limit, int64 most) => (grown, sums) {
    go = Less(zero, limit)
    grown, sums = Loop (most, go, x) <body = b (int64 trip, bool on, float[m] v) => (bool more, float[k] w, float sum) {
        sum = ReduceSum <keepdims=0> (v)  more = Less(sum, limit)  few = Less(sum, ten)
        w = If (few) <then_branch = t () => (float[p] twice) { twice = Concat <axis=0> (v, v) },
                      else_branch = e () => (float[q] plus) { plus = Add(v, ten) }> }> }"""


def test_a_loop_with_a_branch_whose_shapes_change(kind, tmp_path):
    network = parsed(GROWING, zero=np.float32(0), ten=np.float32(10))
    cases = [(3, 500, 99), (1, 1e9, 40), (2, 50, 1), (3, 500, 99), (3, 500, 99)]
    inputs = [{"x": np.ones(n, "f"), "limit": np.array(limit, "f"), "most": np.array(most)} for n, limit, most in cases]
    assert_saved_agrees(network, tmp_path, *inputs, target=kind)


def test_sizes_are_read_from_data_in_one_build(kind):
    text = """g (float[n] x, int64[1] k, int64[2] s) => (at, best, y) {
        c = Greater(x, zero)  at = NonZero(c)  best, where = TopK(x, k)  y = Reshape(x, s) }"""
    cases = [(12, 3, (3, -1)), (300, 0, (-1, 2)), (300, 299, (1, 300))]
    inputs = [{"x": normal(n), "k": np.array([k]), "s": np.array(shape)} for n, k, shape in cases]
    model = assert_agrees(parsed(text, zero=np.float32(0)), *inputs, target=kind)
    assert is_one_build(model)
    there = {name: nd.array(array, tenloom.device(kind)) for name, array in inputs[0].items()}
    for ours, right in zip(model.run(there), model.run(inputs[0]), strict=True):
        np.testing.assert_array_equal(ours.numpy(), right, strict=True)


@pytest.fixture(scope="module")
def pair(kind):
    return tenloom.compile(parsed("g (float[n] x, float[n] y) => (a, b) { a = Add(x, y)  b = Mul(a, x) }"), target=kind)


def test_device_inputs_give_new_device_outputs(kind, pair):
    dev, kept = tenloom.device(kind), []
    for scale in range(4):
        kept.append(pair.run({"x": nd.array(np.full(5, scale, "f"), dev), "y": np.ones(5, "f")}))
    assert {each.device for outputs in kept for each in outputs} == {dev}
    assert [b.numpy().tolist() for _, b in kept] == [[scale * (scale + 1)] * 5 for scale in range(4)]
    memory = weakref.ref(kept[0][0]._place.memory)
    del kept
    gc.collect()
    assert memory() is None


def test_arrays_may_start_at_any_element_and_lie_on_either_side(kind, pair):
    whole = nd.array(data := normal(200), tenloom.device(kind))
    x, y, a = (whole.view_at(4 * first, (33,), "float32") for first in (1, 64, 131))
    for _ in range(3):
        pair.run({"x": x, "y": y}, out=[a, b := np.empty(33, "f")])
    data[131:164] = data[1:34] + data[64:97]
    np.testing.assert_array_equal(whole.numpy(), data)
    np.testing.assert_array_equal(b, data[131:164] * data[1:34])


def test_device_arrays_that_do_not_fit_are_refused(kind, pair):
    x, y, other = (nd.array(normal(size), tenloom.device(kind)) for size in (5, 5, 6))
    for inputs, out, message in [
        ({"x": x, "y": other}, None, "dimension 0 of y is 6"),
        ({"x": x, "y": x.view_at(0, (5,), "int32")}, None, "input 'y' is int32, but must be float32"),
        ({"x": x, "y": x.view_at(0, (), "float32")}, None, "must have 1 dimensions"),
        ({"x": x, "y": x}, [y, x], "the output b shares memory with [xy]"),
        ({"x": x, "y": x}, [y, other], r"'b' has the shape \[5\]"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            pair.run(inputs, out)
