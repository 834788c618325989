"""State, sessions, outputs in the caller's arrays, and weights that are mapped."""

import ctypes
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support.needs import needs_program
from support.onnx_models import expected, normal, parsed
from support.programs import STORED, runs_here

import tenloom
from tenloom import ArgumentError, BoundsError, TargetError

DECODER = """g (int64[batch, n] ids, float[batch, 2, past, 4] keys, float[rows, 8] total) => (y, present, later) {
    e = Gather(table, ids)  split = Reshape(e, heads)  new = Transpose <perm=[0, 2, 1, 3]> (split)
    present = Concat <axis=2> (keys, new)  t = Transpose <perm=[0, 1, 3, 2]> (present)
    s = MatMul(new, t)  p = Softmax(s)  y = MatMul(p, present)
    m = ReduceSum <keepdims=0> (e, one)  later = Add(total, m) }"""
STATE = {"keys": "present", "total": "later"}


@pytest.fixture(scope="module")
def network():
    return parsed(DECODER, table=normal(9, 8), heads=np.array([0, 0, 2, 4]), one=np.array([1]))


@pytest.fixture(scope="module")
def model(network):
    return tenloom.compile(network, state=STATE)


def ids(batch, count):
    return {"ids": np.random.default_rng(count).integers(0, 9, (batch, count))}


def assert_stream(network, runner, batch, counts, state=None):
    state = state or {"keys": np.zeros((batch, 2, 0, 4), "f"), "total": np.zeros((batch, 8), "f")}
    for count in counts:
        y, state["keys"], state["total"] = expected(network, ids(batch, count) | state)
        np.testing.assert_allclose(*runner.run(ids(batch, count)), y, atol=1e-5, strict=True)
    return state


def test_state_is_carried_through_many_growths_and_not_returned(network, model, tmp_path):
    assert [each.name for each in (*model.inputs, *model.outputs, *model.states)] == ["ids", "y", "keys", "total"]
    model.save(tmp_path / "net.tlm")
    session = tenloom.load(tmp_path / "net.tlm").session()
    state = assert_stream(network, session, 3, [5, 1, 1, 70, 1, 300, 1])
    for name, array in session.state.items():
        np.testing.assert_allclose(array, state[name], atol=1e-3, strict=True)
    session.reset()
    assert_stream(network, session, 1, [1, 2])


def test_what_grows_is_appended_and_no_layer_copies_it(model):
    session = model.session()
    session.run(ids(1, 2000))
    address = session._table.words[0]
    session.run(ids(1, 1))
    assert session._table.words[0] == address
    assert not any("past" in layer.result and layer.result.endswith(", 4]") for layer in model._layers)


def test_sessions_start_as_given_and_are_independent_across_threads(network, model):
    def stream(batch):
        state = {"keys": normal(batch, 2, batch + 3, 4), "total": normal(batch, 8)}
        assert_stream(network, model.session(state), batch, [1, 2, 80], state)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(stream, [1, 2, 3, 4]))


def test_a_failed_run_and_a_profile_leave_the_models_own_state(network):
    model = tenloom.compile(network, state=STATE)
    with pytest.raises(BoundsError):
        model.run({"ids": np.array([[99]] * 5)})
    state = assert_stream(network, model, 2, [3])
    model.profile(ids(2, 100), 2)
    with pytest.raises(BoundsError):
        model.run({"ids": np.full((2, 200), 99)})
    with pytest.raises(ArgumentError, match="dimension 0 of the state keys is 2, but must be batch = 3"):
        model.run(ids(3, 1))
    with pytest.raises(ArgumentError, match="has the shape"):
        model.run(ids(2, 1), [np.empty((2, 2, 2, 4), "f")])
    assert_stream(network, model, 2, [1], state)
    model.reset()
    assert_stream(network, model, 3, [1])


def test_check_covers_the_next_state_too(model):
    assert len(tenloom.check(model).errors) == 3
    assert len(tenloom.check(model, ids(2, 3)).errors) == 3


def test_bad_state_is_refused_by_name(network, model):
    for state, message in [
        ({"nope": "y"}, "'nope', which is not an input"),
        ({"keys": "nope"}, "not an output"),
        ({"total": "y"}, "cannot take 'y'"),
        (["keys"], "Give a dict"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            tenloom.compile(network, state=state)
    for state, message in [
        ({"ids": ids(1, 1)["ids"]}, "no state 'ids'"),
        ({"total": normal(1, 7)}, r"given the shape \[1, 7\]"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            model.session(state)
    with pytest.raises(ArgumentError, match="'total' is state, not an input"):
        model.run(ids(1, 1) | {"total": normal(1, 8)})


SWAP = "g (float[3] x, float[3] a, float[3] b) => (y, a2, b2) { y = Sub(a, b)  a2 = Identity(b)  b2 = Add(a, x) }"


@pytest.mark.parametrize("target", ["llvm", "c"])
def test_states_that_take_each_others_values(target):
    needs_program("cc")
    model, x = tenloom.compile(parsed(SWAP), state={"a": "a2", "b": "b2"}, target=target), normal(3)
    sessions = [model.session(), model.session({"b": x})]
    for session, first in zip(sessions * 2, ([0 * x, -x], [-x, 2 * x * 0], [0 * x, -x], [-x, 0 * x]), strict=True):
        np.testing.assert_allclose([session.run({"x": x})[0] for _ in range(2)], first, atol=1e-6)
    tenloom.check(model)


def test_a_window_of_state_and_one_whose_size_comes_from_data():
    network = parsed(
        """g (float[n] x, float[w] recent, float[k] kept) => (y, z, recent2, kept2) {
            all = Concat <axis=0> (recent, x)  recent2 = Slice(all, start, end)  y = Identity(recent2)
            c = Greater(x, zero)  big = Compress(x, c)  kept2 = Concat <axis=0> (kept, big)  z = Identity(kept) }""",
        start=np.array([-5]), end=np.array([2**62]), zero=np.float32(0),
    )  # fmt: skip
    model, seen = tenloom.compile(network, state={"recent": "recent2", "kept": "kept2"}), np.zeros(0, "f")
    for n in (2, 1, 9, 300, 3):
        y, z = model.run({"x": normal(n)})
        np.testing.assert_array_equal(z, seen[seen > 0])
        np.testing.assert_array_equal(y, (seen := np.concatenate([seen, normal(n)]))[-5:])


def test_outputs_go_into_any_arrays_that_fit():
    model, x = tenloom.compile(parsed("g (float[n, 4] x) => (y, at) { y = Relu(x)  at = NonZero(y) }")), normal(3, 4)
    out = [np.empty((4, 3), "f").T, np.empty((2, (x > 0).sum()), "int64")]
    assert all(a is b for a, b in zip(model.run({"x": x}, out=out), out, strict=True))
    np.testing.assert_array_equal(out[0], np.maximum(x, 0))
    np.testing.assert_array_equal(out[1], np.nonzero(x > 0))
    for bad, message in [
        (out[:1], "a list of 2 arrays"),
        ([x, out[1]], "the output y shares memory with x"),
        ([out[0].astype("d"), out[1]], "must be float32"),
        ([np.broadcast_to(x, x.shape), out[1]], "read-only"),
        ([out[0], out[1][:, :1]], "'at' has the shape"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            model.run({"x": x}, out=bad)


def test_mapped_weights_stay_in_their_file_which_may_be_replaced(network, model, tmp_path):
    model.save(path := tmp_path / "net.tlm")
    mapped = tenloom.load(path, mmap=True)
    assert sys.platform != "linux" or str(path) in Path("/proc/self/maps").read_text()
    assert mapped._program.constants.ctypes.data % 4096 == 0
    tenloom.compile(parsed(SWAP)).save(path)
    assert_stream(network, mapped, 2, [3, 1])


class Tensor(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("rank", ctypes.c_int32), ("shape", ctypes.c_int64 * 32))

    def numpy(self, dtype):
        shape = self.shape[: self.rank]
        return np.frombuffer(
            ctypes.string_at(self.data, np.prod(shape, dtype=int) * np.dtype(dtype).itemsize), dtype
        ).reshape(shape)


def tensors(*arrays):
    return (Tensor * len(arrays))(*(Tensor(x.ctypes.data, x.ndim, x.shape) for x in arrays))


def test_a_library_has_sessions(network, model, tmp_path):
    model.export_library(tmp_path / "net.so", cc=needs_program("cc"), options=["-Wall", "-Wextra", "-Werror"])
    library = ctypes.CDLL(str(tmp_path / "net.so"))
    library.net_open.restype = ctypes.c_void_p
    session = ctypes.c_void_p(library.net_open())

    class Stepping:
        def run(self, inputs):
            outputs = (Tensor * 1)()
            assert library.net_step(session, tensors(inputs["ids"]), outputs) == 0
            return [outputs[0].numpy("f")]

    class Running:
        def run(self, inputs):
            y = np.empty((len(inputs["ids"]), 2, inputs["ids"].shape[1], 4), "f")
            assert library.net_run(tensors(inputs["ids"]), tensors(y)) == 0
            return [y]

    state = assert_stream(network, Stepping(), 2, [3, 100, 1])
    assert_stream(network, Running(), 1, [2, 1])
    assert library.net_reset(None, tensors(state["keys"], state["total"])) == 0
    assert_stream(network, Running(), 2, [1, 1], state)
    assert library.net_reset(session, None) == 0
    assert_stream(network, Stepping(), 3, [1])
    library.net_close(session)


def test_a_library_gives_shapes_that_depend_on_data(tmp_path):
    model = tenloom.compile(parsed("g (float[n] x) => (at, y) { at = NonZero(x)  y = Neg(x) }"))
    model.export_library(tmp_path / "net.so", cc=needs_program("cc"))
    library, x, shapes = ctypes.CDLL(str(tmp_path / "net.so")), np.float32([0, 2, 0, 5, 1]), (Tensor * 2)()
    assert library.net_shapes(tensors(x), shapes) == 0
    at, y = np.empty(shapes[0].shape[:2], "int64"), np.empty(5, "f")
    assert library.net_run(tensors(x), tensors(at, y)) == 0
    assert (at.tolist(), y.tolist()) == ([[1, 3, 4]], (-x).tolist())
    x[:] = 1
    assert library.net_run(tensors(x), tensors(at, y)) != 0


SCATTERS = {
    "TensorScatter": ("int64[2] at", "float[2, 3, n, 4] new", "TensorScatter <axis=2> (cache, new, at)"),
    "circular": ("int64[2] at", "float[2, 3, n, 4] new", 'TensorScatter <axis=2, mode="circular"> (cache, new, at)'),
    "ScatterND": ("int64[n, 3] at", "float[n, 4] new", "ScatterND(cache, at, new)"),
    "ScatterElements": ("int64[2, 3, n, 4] at", "float[2, 3, n, 4] new", "ScatterElements <axis=2> (cache, at, new)"),
}


def scattered(kind, cache, count, random):
    """Return a step's inputs, and the cache after it."""
    cache, new = cache.copy(), random.standard_normal((2, 3, count, 4), "f")
    if kind == "ScatterND":
        at, new = np.stack([random.integers(-size, size, count) for size in (2, 3, 40)], 1), new[0, 0]
        for place, row in zip(at, new, strict=True):
            cache[tuple(place)] = row
    elif kind == "ScatterElements":
        at = random.integers(-40, 40, new.shape)
        np.put_along_axis(cache, at, new, 2)
    else:
        at = random.integers(0, 90 if kind == "circular" else 41 - count, 2)
        for row, start in enumerate(at):
            cache[row][:, (start + np.arange(count)) % 40] = new[row]
    return {"at": at, "new": new}, cache


@pytest.mark.parametrize("kind", SCATTERS)
def test_rows_are_replaced_in_place_and_put_back_after_a_failure(kind):
    at, new, update = SCATTERS[kind]
    text = f"""g ({at}, {new}, int64[1] pick, float[2, 3, 40, 4] cache) => (y, later) {{
        later = {update}  y = Gather(later, pick) }}"""
    model = tenloom.compile(parsed(text, 24), state={"cache": "later"})
    session, cache, random = model.session(), np.zeros((2, 3, 40, 4), "f"), np.random.default_rng(0)
    addresses = set()
    for count in (3, 1, 30, 0, 7):
        for _ in range(2):
            with pytest.raises(BoundsError):
                session.run(scattered(kind, cache, 25, random)[0] | {"pick": np.array([2])})
        if addresses:
            np.testing.assert_array_equal(session.state["cache"], cache)
        inputs, cache = scattered(kind, cache, count, random)
        np.testing.assert_array_equal(*session.run(inputs | {"pick": np.array([1])}), cache[1:])
        np.testing.assert_array_equal(session.state["cache"], cache)
        addresses.add(session._table.words[0])
    assert len(addresses) == 1


def test_a_state_that_is_read_as_it_was_is_not_overwritten():
    text = """g (int64[1, 1] at, float[1] new, float[9] cache) => (y, later) {
        later = ScatterND(cache, at, new)  y = Sub(later, cache) }"""
    model = tenloom.compile(parsed(text), state={"cache": "later"})
    for value, change in ((3, 3), (5, 2)):
        assert model.run({"at": np.array([[4]]), "new": np.float32([value])})[0][4] == change


def test_format_3_still_loads():
    """The sample is `model` for a baseline x86-64 CPU. Never make it again: it stands for what users keep."""
    sample = Path(__file__).with_name("format_3.tlm")
    if not runs_here(STORED):
        with pytest.raises(TargetError, match="built for x86_64"):
            tenloom.load(sample)
        return
    network = parsed(DECODER, table=normal(9, 8), heads=np.array([0, 0, 2, 4]), one=np.array([1]))
    assert_stream(network, tenloom.load(sample, mmap=True), 2, [3, 90, 1])
