"""Each automatic GPU rule, against NumPy."""

import re

import numpy as np
import pytest
from support.gpu_rules import HOPPER, LARGE_OPENCL, inputs_of, scheduled

import tenloom
from tenloom import te, topi
from tenloom.topi.testing import conv2d_nchw_python, conv2d_nhwc_python, softmax_python

SMALL_TILES = {"block_rows": 16, "block_columns": 16, "thread_rows": 2, "thread_columns": 4, "steps": 8, "parts": 1}


def tensor(*shape, dtype="float32"):
    return te.placeholder(shape, dtype)


def launches(text):
    return text.count('thread="blockIdx.x"')


@pytest.mark.parametrize(("transposed", "double_buffer"), [(False, 1), (True, 0)])
@pytest.mark.slow
def test_a_product_with_tails_and_an_epilogue_is_one_launch(assert_runs, transposed, double_buffer):
    a, b = tensor(19, 23), tensor(21, 23) if transposed else tensor(23, 21)
    output = topi.nn.relu(topi.nn.matmul(a, b, None, None, False, transposed) + tensor(21))
    text, *_ = assert_runs(
        output,
        lambda a, b, bias: np.maximum(a @ (b.T if transposed else b) + bias, 0),
        wanted=SMALL_TILES | {"double_buffer": double_buffer},
    )
    assert launches(text) == 1
    assert text.count("T.barrier()") == (1 if double_buffer else 2)
    # The next step's loads are made before this step's barrier.
    assert ("_fetched" in text[text.index("for k_outer") : text.index("T.barrier()")]) or not double_buffer


def test_a_large_product_has_large_tiles_and_vector_loads(assert_runs):
    output = topi.nn.matmul(tensor(4096, 4096), tensor(4096, 4096))
    schedule, chosen = scheduled([output], HOPPER)
    assert (chosen["block_rows"], chosen["block_columns"], chosen.get("parts", 1)) == (128, 128, 1)
    source = tenloom.build(schedule, [*inputs_of(output), output], HOPPER).imported_modules[0].get_source()
    assert source.count("__syncthreads") == 1
    assert "tl_copy<4>" in source
    large = {name: chosen[name] for name in ("block_rows", "block_columns")} | {"parts": 1, "thread_rows": 8}
    assert_runs(topi.nn.matmul(tensor(200, 48), tensor(48, 132)), np.matmul, wanted=large, interpreted=False)


def test_a_product_of_symbolic_sizes(assert_runs):
    batch, m, k, n = map(te.size_var, "bmkn")
    sizes = [dict(zip((batch, m, k, n), each, strict=True)) for each in ((1, 5, 9, 6), (3, 67, 40, 33), (2, 3, 0, 2))]
    output = topi.nn.batch_matmul(tensor(batch, m, k), tensor(batch, k, n), transpose_b=False)
    assert_runs(output, np.matmul, sizes=sizes, wanted=SMALL_TILES)


def test_a_small_convolution_splits_its_reduction_to_fill_the_device(assert_runs):
    def layer(channels, side):
        x, w = tensor(1, channels, side, side), tensor(channels, channels, 3, 3)
        return topi.nn.relu(topi.nn.conv(x, w, 1, 1, 1, 1, "NCHW", "OIHW") + tensor(channels, 1, 1))

    def expect(x, w, bias):
        return np.maximum(conv2d_nchw_python(x, w, 1, 1) + bias, 0)

    assert scheduled([layer(512, 7)], HOPPER)[1]["parts"] >= 8
    assert scheduled([layer(512, 7)], "cuda -multiprocessors=1")[1].get("parts", 1) == 1
    text, chosen, _ = assert_runs(layer(7, 3), expect, wanted={"parts": 3})
    assert (launches(text), chosen["parts"]) == (2, 3)
    assert_runs(layer(96, 7), expect, interpreted=False)


@pytest.mark.parametrize(("rows", "columns", "depth", "parts"), [(3136, 24, 144, 5), (49, 512, 512, 1)])
def test_tails_neither_widen_a_tile_nor_guard_its_products(rows, columns, depth, parts):
    output = topi.nn.matmul(tensor(rows, depth), tensor(depth, columns))
    schedule, chosen = scheduled([output], HOPPER, {"block_rows": 64, "block_columns": 32, "steps": 16, "parts": parts})
    text = str(tenloom.lower(schedule, [*inputs_of(output), output]))
    assert chosen["parts"] == parts
    assert max(map(int, re.findall(r'\[(\d+)\], "float32", scope="shared"', text))) == 2 * 16 * (64 + 4)
    assert not re.search(r"if .*threadIdx", text[text.index("T.barrier()") : text.index("] * placeholder")])


@pytest.mark.parametrize("groups", [1, 2, 8])
def test_a_strided_convolution_with_channels_last(assert_runs, groups):
    n = te.size_var("n")
    output = topi.nn.conv(tensor(n, 7, 6, 8), tensor(3, 3, 8 // groups, 8), 2, 1, 1, groups, "NHWC", "HWIO")
    text, *_ = assert_runs(
        output, lambda x, w: conv2d_nhwc_python(x, w, 2, 1, groups), sizes=[{n: 1}, {n: 5}], wanted=SMALL_TILES
    )
    assert (launches(text), 'scope="shared"' in text) == (1, groups < 8)


@pytest.mark.parametrize(("shape", "axis"), [((5, 37), 1), ((2, 2100), 1), ((2, 70, 33), 1)])
def test_softmax_is_one_launch(assert_runs, shape, axis):
    text, *_ = assert_runs(topi.nn.softmax(tensor(*shape), axis), lambda x: softmax_python(x, axis))
    assert (launches(text), text.count("allreduce")) == (1, 2)
    assert ('scope="shared"' in text) == (shape[-1] > 1000)


def test_layer_norm_of_symbolic_sizes(assert_runs):
    def expect(x, scale, shift):
        return (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5) * scale + shift

    m, n = map(te.size_var, "mn")
    output = topi.nn.layer_norm(tensor(m, n), tensor(n), tensor(n), [1])
    text, *_ = assert_runs(output, expect, sizes=[{m: 3, n: 45}, {m: 67, n: 1031}, {m: 0, n: 4}])
    assert launches(text) == 1


def test_a_long_sum_is_shared_among_blocks(assert_runs):
    text, *_ = assert_runs(topi.multiply(topi.sum(tensor(91, 91)), 2.0), lambda x: x.sum() * 2)
    assert launches(text) == 2


def test_a_matrix_times_a_vector(assert_runs):
    assert_runs(topi.nn.dense(tensor(1, 70), tensor(9, 70)), lambda x, w: x @ w.T)


def test_argmax_keeps_the_first_of_equals(assert_runs):
    assert_runs(topi.argmax(tensor(5, 67), 1), lambda x: x.argmax(1))


def test_pooling(assert_runs):
    def expect(x):
        padded = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)], constant_values=-np.inf)
        return np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))[:, ::2, ::2].max((4, 5))

    output = topi.nn.pool2d(tensor(1, 7, 9, 5), (3, 3), (2, 2), (1, 1), (1,) * 4, "max", layout="NHWC")
    assert launches(assert_runs(output, expect)[0]) == 1


@pytest.mark.parametrize(("shape", "other"), [((23, 13), (23, 13)), ((23, 12), (12,))])
def test_an_elementwise_chain_in_vectors(assert_runs, shape, other):
    output = topi.nn.relu(tensor(*shape) * 2.0 + tensor(*other))
    text, *_ = assert_runs(output, lambda x, y: np.maximum(x * 2 + y, 0), wanted={"vector": 4})
    assert (launches(text), "T.vectorized" in text) == (1, True)


def test_a_transposition_goes_through_shared_memory(assert_runs):
    text, *_ = assert_runs(topi.transpose(tensor(2, 35, 17), (0, 2, 1)) + 1.0, lambda x: x.swapaxes(1, 2) + 1)
    assert 'scope="shared"' in text


def test_operators_that_are_written_as_loops(assert_runs):
    x = tensor(5, 13)
    assert_runs([topi.sort(x), topi.cumsum(x, 1)], lambda x: [np.sort(x), x.cumsum(1)])
    assert_runs(topi.cumsum(tensor(700, 30), 1), lambda x: x.cumsum(1), interpreted=False)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.slow
def test_top_k_is_stable(assert_runs, dtype):
    def expect(x):
        order = np.argsort(-x, kind="stable")[:, :4]
        return [np.take_along_axis(x, order, 1), order]

    assert_runs(topi.topk(te.placeholder((40, 700), dtype), 4), expect, interpreted=False)


def test_one_long_row_is_sorted_in_global_memory(assert_runs):
    assert_runs(topi.sort(tensor(140_000)), np.sort, interpreted=False)


def test_a_scan_launches_each_step():
    x, w, state, k = tensor(4, 6, 7), tensor(7, 7), tensor(4, 6, 7), te.reduce_axis((0, 7), "k")
    product = te.compute(x.shape, lambda t, i, j: te.sum(state[t - 1, i, k] * w[k, j], axis=k))
    update = te.compute(x.shape, lambda t, i, j: product[t, i, j] + x[t, i, j])
    output = te.scan(te.compute((1, 6, 7), lambda _, i, j: x[0, i, j]), update, state)
    module, device = tenloom.kernel([x, w, output], LARGE_OPENCL), tenloom.device("opencl")
    rng = np.random.default_rng(0)
    arrays = [rng.integers(-2, 3, shape).astype("float32") for shape in ((4, 6, 7), (7, 7), (4, 6, 7))]
    module(*(copies := [tenloom.nd.array(each, device) for each in arrays]))
    expected = arrays[0].copy()
    for step in range(1, 4):
        expected[step] += expected[step - 1] @ arrays[1]
    np.testing.assert_array_equal(copies[2].numpy(), expected)


def test_a_schedule_replays_from_its_trace():
    def program():
        output = topi.nn.softmax(topi.nn.dense(tensor(20, 640), tensor(24, 640)))
        return [*inputs_of(output), output]

    args, again = program(), program()
    schedule = tenloom.auto_schedule(args, HOPPER)
    replayed = te.Trace.from_json(schedule.trace.as_json()).apply(te.create_schedule(again[-1].op))
    assert str(tenloom.lower(replayed, again)) == str(tenloom.lower(schedule, args))
