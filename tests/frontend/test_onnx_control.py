"""Branches and loops, each in one build, against ONNX Runtime."""

import numpy as np
import pytest
from support import run_python
from support.needs import needs_program
from support.onnx_models import assert_agrees, assert_saved_agrees, expected, normal, parsed

import tenloom
from tenloom import ArgumentError, TargetError
from tenloom.frontend import UnsupportedError

F, I = np.float32, np.int64  # noqa: E741
YES, NO = np.array(True), np.array(False)
ZERO, ONE = np.array([0]), np.array([1])


def test_branches_of_different_shapes_and_what_follows_them(tmp_path):
    network = parsed(
        """g (float[n, 3] x, bool c) => (y, total) {
            z = If(c) <then_branch = a () => (float[] q) { q = Concat <axis=0> (x, x) },
                       else_branch = b () => (float[] r) { r = MatMul(x, w) }>
            y = Tanh(z)  s = Shape(z)  ones = ConstantOfShape <value = float[1] {1}> (s)  total = ReduceSum(ones) }""",
        w=normal(3, 5),
    )
    assert_saved_agrees(network, tmp_path, *({"x": normal(n, 3), "c": c} for n in (4, 0, 900) for c in (YES, NO)))


def test_a_branch_that_is_not_taken_asks_nothing_of_the_sizes(tmp_path):
    text = """g (float[1, 1, SIZE] x, bool c) => (y) {
        y = If(c) <then_branch = a () => (float q) { q = ReduceMax <keepdims=0> (x) },
                   else_branch = b () => (float r) { t = Conv(x, w)  r = ReduceSum <keepdims=0> (t) }> }"""
    for size in ("n", "3"):
        network = parsed(text.replace("SIZE", size), w=normal(1, 1, 5))
        tenloom.compile(network).save(tmp_path / "net.tlm")
        model, x = tenloom.load(tmp_path / "net.tlm"), normal(1, 1, 3)
        assert model.run({"x": x, "c": YES}) == [x.max()]
        with pytest.raises(ArgumentError, match="a window of 5"):
            model.run({"x": x, "c": NO})


def test_a_branch_on_a_size(tmp_path):
    network = parsed(
        """g (float[n] x) => (y) { s = Size(x)  c = Greater(s, four)
            y = If(c) <then_branch = a () => (float[] q) { q = Slice(x, zero, end) },
                       else_branch = b () => (float[] r) { r = Neg(x) }> }""",
        four=I(4), zero=ZERO, end=np.array([4]),
    )  # fmt: skip
    assert_saved_agrees(network, tmp_path, *({"x": normal(n)} for n in (0, 1, 4, 5, 40)))


def test_a_rank_that_a_size_decides_is_the_one_that_the_rest_fits(tmp_path):
    network = parsed(
        """g (float[4, n] x) => (y) { s = Shape <start=1> (x)  c = Equal(s, one)
            v = If(c) <then_branch = a () => (float[] q) { q = Squeeze(x, one) },
                       else_branch = b () => (float[] r) { r = Identity(x) }>
            y = Concat <axis=0> (v, w) }""",
        one=ONE, w=normal(2),
    )  # fmt: skip
    assert_saved_agrees(network, tmp_path, {"x": normal(4, 1)})


def test_a_rank_that_data_decides_is_refused_by_name():
    network = parsed(
        """g (float[9, 9] x) => (y) { m = ReduceMax <keepdims=0> (x)  c = Cast <to=9> (m)
            y = If(c) <then_branch = a () => (float q) { q = Identity(m) },
                       else_branch = b () => (float[] r) { r = Identity(x) }> }"""
    )
    with pytest.raises(UnsupportedError, match=r"If 'y': whether it gives .* depends on data"):
        tenloom.compile(network)


COLLATZ = """g (int64 start, int64 most) => (last, path) {
    last, path = Loop(most, go, start) <body = b (int64 i, bool c, int64 v) => (bool more, int64 next, int64 seen) {
        r = Mod(v, two)  odd = Cast <to=9> (r)
        next = If(odd) <then_branch = t () => (int64 up) { a = Mul(v, three)  up = Add(a, one) },
                        else_branch = e () => (int64 down) { down = Div(v, two) }>
        more = Greater(next, one)  seen = Add(next, i) }> }"""
NUMBERS = {"go": YES, "one": I(1), "two": I(2), "three": I(3)}


def test_a_loop_that_data_ends_with_a_branch_inside(tmp_path):
    inputs = [
        {"start": np.array(start), "most": np.array(most)} for start, most in ((27, 2**62), (6, 3), (6, 0), (2, -1))
    ]
    assert_saved_agrees(parsed(COLLATZ, **NUMBERS), tmp_path, *inputs)


def test_carried_values_that_grow_swap_and_stay(tmp_path):
    network = parsed(
        """g (float[n, 2] x, int64 trips) => (grown, a, b, same) {
            grown, a, b, same = Loop(trips, , x, first, second, x) <body = body (int64 i, bool c, float[] g, float[] p,
                float[] q, float[] s) => (bool more, float[] longer, float[] p2, float[] q2, float[] s2) {
                more = Identity(c)  mean = ReduceMean(g, zero)  longer = Concat <axis=0> (g, mean, s)
                p2 = Identity(q)  q2 = Identity(p)  s2 = Identity(s) }> }""",
        first=normal(3), second=normal(5), zero=ZERO,
    )  # fmt: skip
    assert_saved_agrees(
        network, tmp_path, *({"x": normal(n, 2), "trips": np.array(t)} for n, t in ((1, 0), (3, 1), (2, 77)))
    )


def test_nested_loops_read_outer_values_and_both_counters(tmp_path):
    network = parsed(
        """g (float[n, m] x) => (y) { s = Shape(x)  rows = Gather(s, k0)  columns = Gather(s, k1)
            y = Loop(rows, "") <body = outer (int64 i, bool c) => (bool c2, float[] line) {
                c2 = Identity(c)  row = Gather(x, i)
                total, line = Loop(columns, , zero) <body = inner (int64 j, bool d, float t)
                    => (bool d2, float t2, float o) {
                    d2 = Identity(d)  e = Gather(row, j)  t2 = Add(t, e)
                    ij = Mul(i, j)  f = Cast <to=1> (ij)  o = Add(t2, f) }> }> }""",
        k0=I(0), k1=I(1), zero=F(0),
    )  # fmt: skip
    model = assert_saved_agrees(network, tmp_path, {"x": normal(3, 5)}, {"x": normal(1, 1)})
    assert model.outputs[0].shape == ("n", "m")


def test_collected_rows_whose_size_only_the_body_knows(tmp_path):
    network = parsed(
        """g (float[n, 6] x) => (y) { s = Shape(x)  rows = Gather(s, k0)
            y = Loop(rows, "") <body = b (int64 i, bool c) => (bool c2, int64[] at) {
                c2 = Identity(c)  row = Gather(x, i)  at = NonZero(row) }> }""",
        k0=I(0),
    )
    model = assert_saved_agrees(network, tmp_path, {"x": np.eye(6, dtype=F)}, {"x": np.ones((2, 6), F)})
    with pytest.raises(ArgumentError, match="collects outputs of one shape, but a size of 1 is followed by 2"):
        model.run({"x": np.tri(6, dtype=F)})


SCAN = """g (float[BATCH, 4] h, float[BATCH, STEPS, 4] x) => (last, y) {
    last, y = Scan <num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[BACK], scan_output_axes=[-1],
        scan_output_directions=[BACK], body = b (float[] s, float[] e) => (float[] s2, float[] o) {
        p = MatMul(s, w)  q = Add(p, e)  s2 = Tanh(q)  o = Mul(s2, s) }> (h, x) }"""


def scan(batch, steps, backwards=0):
    text = SCAN.replace("BATCH", str(batch)).replace("STEPS", str(steps)).replace("BACK", str(backwards))
    return parsed(text, w=normal(4, 4) / 2)


@pytest.mark.parametrize("backwards", [0, 1])
def test_a_scan_of_any_length_is_a_few_layers(backwards, tmp_path):
    inputs = [{"h": normal(b, 4), "x": normal(b, t, 4)} for b, t in ((2, 1), (1, 5000), (3, 7))]
    model = assert_saved_agrees(scan("b", "t", backwards), tmp_path, *inputs)
    profile = model.profile(inputs[2], 1)
    assert len(profile) <= 4
    assert max(layer.operations for layer in profile) >= 7 * 2 * 3 * 4 * 4


def test_loops_and_branches_where_memory_is_fixed():
    needs_program("cc")
    target = "c"
    assert_agrees(scan(2, 9, 1), {"h": normal(2, 4), "x": normal(2, 9, 4)}, target=target)
    silent = parsed(COLLATZ.replace(", path", "").replace(", int64 seen", ""), **NUMBERS)
    assert_agrees(silent, *({"start": np.array(27), "most": np.array(most)} for most in (0, 20, 999)), target=target)
    with pytest.raises(TargetError, match=r"last: a shape that depends on the branch or the trips .* is not supported"):
        tenloom.compile(parsed(COLLATZ, **NUMBERS), target=target, values={"most": 9})


@pytest.mark.parametrize(("axis", "new_axis"), [(0, 0), (1, 0), (1, 1)])
def test_a_sequence_that_a_loop_builds(axis, new_axis, tmp_path):
    piece = {(0, 0): "Slice(x, zero, end, zero)", (1, 0): "Slice(x, zero, end, one)", (1, 1): "Mul(x, f)"}[
        axis, new_axis
    ]
    network = parsed(
        f"""g (float[5, n] x, int64 trips, int64 k) => (y, count, chosen) {{ empty = SequenceEmpty()
            items = Loop(trips, , empty) <body = b (int64 i, bool c, seq(float[]) s) => (bool c2, seq(float[]) s2) {{
                c2 = Identity(c)  end = Add(i, one)  f = Cast <to=1> (i)
                piece = {piece}  s2 = SequenceInsert(s, piece) }}>
            fewer = SequenceErase(items, k)  count = SequenceLength(fewer)  chosen = SequenceAt(items, k)
            y = ConcatFromSequence <axis={axis}, new_axis={new_axis}> (fewer) }}""",
        zero=ZERO, one=ONE,
    )  # fmt: skip
    cases = (4, 2, 0), (3, 7, -2), (1, 3, 2)
    assert_saved_agrees(
        network, tmp_path, *({"x": normal(5, n), "trips": np.array(t), "k": np.array(k)} for n, t, k in cases)
    )


def test_branches_that_give_sequences_of_different_lengths(tmp_path):
    network = parsed(
        """g (float[n] x, bool c) => (y) {
            s = If(c) <then_branch = a () => (seq(float[]) q) { q = SequenceConstruct(x) },
                       else_branch = b () => (seq(float[]) r) { r = SequenceConstruct(w, x, w) }>
            y = ConcatFromSequence <axis=0> (s) }""",
        w=normal(2),
    )
    assert_saved_agrees(network, tmp_path, {"x": normal(3), "c": YES}, {"x": normal(5), "c": NO})


def test_the_reference_of_a_graph_follows_its_loops():
    from tenloom.frontend.onnx import from_onnx

    network, inputs = parsed(COLLATZ, **NUMBERS), {"start": np.array(27), "most": np.array(50)}
    model = tenloom.compile(from_onnx(network))
    assert tenloom.check(model, inputs).errors == (0, 0)
    assert model.run(inputs)[0] == expected(network, inputs)[0]


def test_a_loop_that_never_ends_stops_at_ctrl_c():
    script = """
        import os, signal, threading, numpy as np, onnx, tenloom
        model = tenloom.compile(onnx.parser.parse_model('''<ir_version: 10, opset_import: ["" : 21]>
            g (bool go) => (y) { y = Loop(, go, go) <body = b (int64 i, bool c, bool v) => (bool more, bool next) {
                more = Identity(v)  next = Identity(v) }> }'''))
        model.run({"go": np.array(False)})
        threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
        try:
            model.run({"go": np.array(True)})
        except KeyboardInterrupt:
            print(model.run({"go": np.array(False)})[0])
    """
    assert run_python(script) == "False\n"
