"""Kinds of fault that other tensor compilers have shipped, and those that fuzzing found here."""

import mmap

import numpy as np
import pytest
from support.programs import matmul, small_integers, vector_add
from support.schedules import assert_gives, refused, start
from support.values import poisoned

import tenloom
from tenloom import te, tir


def check_elementwise(function, data, expected):
    data = np.asarray(data)
    a = te.placeholder(data.shape, data.dtype, "A")
    b = te.compute(a.shape, lambda i: function(a[i]))
    assert_gives(start(b), [a, b], [data], expected)


@pytest.mark.parametrize("partition", [False, True])
def test_uneven_splits_on_both_sides_of_compute_at(partition):
    a, data = te.placeholder((48,), name="A"), small_integers(48)
    b = te.compute((48,), lambda i: a[i], "B")
    c = te.compute((48,), lambda i: b[i], "C")
    s = start(c)
    s[b].split(b.op.axis[0], 10)
    s[b].compute_at(s[c], s[c].split(c.op.axis[0], 32)[0])
    with tenloom.PassContext(config={"tir.LoopPartition": {"partition_const_loop": partition}}):
        assert_gives(s, [a, c], [data], data)


def test_the_init_of_a_reduction_keeps_its_guard():
    a, k = te.placeholder((10,), "int32"), te.reduce_axis((0, 10))
    total = te.compute((), lambda: te.sum(a[k], axis=k))
    s = start(total)
    s[total].split(s[total].fuse(), nparts=20)
    assert_gives(s, [a, total], [np.ones(10, "int32")], 10)
    totals = te.compute((10,), lambda i: te.sum(a[k], axis=k))
    with refused("cannot be fused with a reduction loop"):
        start(totals)[totals].fuse(totals.op.axis[0], k)


@pytest.mark.parametrize("mark", ["parallel", "vectorize"])
def test_a_reduction_axis_cannot_run_at_once(mark):
    c = matmul(2, 2, 4096)[2]
    stage = start(c)[c]
    for part in stage.split(c.op.reduce_axis[0], 128):
        with refused("would race"):
            getattr(stage, mark)(part)


def test_nested_quotients_and_remainders():
    a, data = te.placeholder((2, 5, 2, 2, 4)), np.arange(160, dtype="float32").reshape(2, 5, 2, 2, 4)
    b = te.compute((2, 10, 2, 2, 2), lambda n, c, y, x, v: a[n, (c * 2 + v) // 4, y, x, (c * 2 + v) % 4])
    s = start(b)
    s[b].split(s[b].fuse(*b.op.axis), 7)
    assert_gives(s, [a, b], [data], data.reshape(2, 5, 2, 2, 2, 2).transpose(0, 1, 4, 2, 3, 5).reshape(2, 10, 2, 2, 2))


def test_a_vector_tail_with_a_condition():
    b = te.compute((6,), lambda i: te.if_then_else(i == 0, 1, 2))
    s = start(b)
    s[b].vectorize(s[b].split(b.op.axis[0], 4)[1])
    assert_gives(s, [b], [], [1, 2, 2, 2, 2, 2])


def test_a_temporary_of_more_than_two_gigabytes():
    a = te.placeholder((32, 25690112))
    c = (a + 1) * 2
    assert "3288334336" in tenloom.build(start(c), [a, c]).get_source("ll")


def test_a_tensor_of_more_than_two_billion_elements():
    shape = 2**16 + 1, 2**15
    a = te.placeholder(shape, "int8")
    last = te.compute((2, shape[1]), lambda i, j: a[i * 2**16, j] + tir.const(1, "int8"))
    data = np.frombuffer(mmap.mmap(-1, shape[0] * shape[1]), "int8").reshape(shape)  # Untouched pages cost nothing.
    data[-1] = 41
    tenloom.build(start(last), [a, last])(data, result := poisoned((2, shape[1]), "int8"))
    assert (result == [[1], [42]]).all()


def test_a_maximum_keeps_nan_on_either_side():
    for function in (lambda x: te.max(x, 0.0), lambda x: te.max(0.0, x)):
        check_elementwise(function, np.float32([np.nan, 1, -2]), [np.nan, 1, 0])


@pytest.mark.parametrize("depth", [0, te.var("depth")], ids=["constant", "symbolic"])
@pytest.mark.parametrize("threads", [False, True])
def test_an_empty_reduction_gives_zeros(depth, threads):
    args = matmul(2, 3, depth)
    s, c = start(args[2]), args[2]
    if threads:
        s[c].bind(c.op.axis[0], te.thread_axis("blockIdx.x"))
        s[c].bind(c.op.reduce_axis[0], te.thread_axis("threadIdx.x"))
    inputs = [np.zeros((2, 0), "float32"), np.zeros((0, 3), "float32")]
    assert_gives(s, args, inputs, np.zeros((2, 3)), native=not threads)


def test_constants_round_as_inputs_do():
    halves = [0.5, 1.5, 2.5, -2.5]
    assert [te.round(half).value for half in halves] == [0, 2, 2, -2]
    check_elementwise(te.round, np.float32(halves), [0, 2, 2, -2])


def test_a_read_past_the_end():
    a = te.placeholder((16,), name="A")
    with refused("A[i + 1]", "16", error=tenloom.BoundsError):
        b = te.compute((16,), lambda i: a[i + 1], "B")
        tenloom.build(start(b), [a, b])


@pytest.mark.parametrize("row", [lambda i: i, lambda i: 0, lambda i: i // 8], ids=["used", "unused", "simplified"])
def test_an_index_from_data_is_checked_through_an_inlined_stage(row):
    a, ids, data = te.placeholder((4,), name="A"), te.placeholder((2,), "int32", "ids"), small_integers(4)
    table = te.compute((4,), lambda i: a[row(i)], "table")
    out = te.compute((2,), lambda i: table[ids[i]], "embedding")
    s = start(out)
    s[table].compute_inline()
    s[out].vectorize(out.op.axis[0])
    assert_gives(s, [a, ids, out], [data, np.int32([1, 3])], data[[row(1), row(3)]])
    with pytest.raises(tenloom.BoundsError, match=r"(?s)embedding.*9"):
        tenloom.build(s, [a, ids, out])(data, np.int32([1, 9]), poisoned(2))


def test_arrays_at_any_alignment():
    args = vector_add(64)
    s, data = start(args[2]), small_integers(96)
    s[args[2]].vectorize(args[2].op.axis[0])
    function = tenloom.build(s, args)
    for shift in range(16):
        part, result = data[shift : shift + 64], poisoned(96)[shift : shift + 64]
        function(part, part, result)
        np.testing.assert_array_equal(result, part * 2)


def test_a_shared_stage_inside_a_vector_loop():
    a, data = te.placeholder((3, 5), name="A"), small_integers(3, 5)
    s = start(b := a + 1)
    copy = s.cache_read(a, "shared", [b])
    s[copy].compute_at(s[b], b.op.axis[1])
    s[b].vectorize(b.op.axis[1])
    for stage in (s[b], s[copy]):
        stage.bind(stage.op.axis[0], te.thread_axis("threadIdx.x"))
    assert_gives(s, [a, b], [data], data + 1, native=False)


@pytest.mark.parametrize("target", ["llvm", "c"])
@pytest.mark.slow
def test_nested_conditionals_that_share_a_value_are_compiled_once(target):
    """Each branch used to be handled on its own, which at this depth never ends."""
    A = te.placeholder((50,), "int32", name="A")

    def steps(where, read, i):
        x, at = read(i), i
        for k in range(30):
            at = where(at % 2 == 0, at // 2, at + k)
            x = where(x % 3 == 0, x // 3, where(i > k, x + read((i + k) % 50), x - 1))
        return x + at

    B = te.compute((50,), lambda i: steps(te.if_then_else, lambda at: A[at], i), name="B")
    a, b = np.random.default_rng(0).integers(-99, 99, 50, "int32"), np.full(50, -1, "int32")
    tenloom.kernel([A, B], target)(a, b)
    np.testing.assert_array_equal(b, steps(np.where, lambda at: a[at], np.arange(50)))
