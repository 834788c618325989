"""Schedules by hand, against NumPy and against counts that are worked out here."""

import numpy as np
import pytest
from fuzzing.vta_tilings import by_hand
from support.accelerator import build, convolution, copied, elementwise, narrowed, place, random_inputs, verify

import tenloom
from tenloom import te, topi, vta
from tenloom.vta import isa, patterns

ENV = vta.get_env()


def operations(module, kind):
    return [each.operation for each in vta.programs(module)[0].instructions if isinstance(each.operation, kind)]


# The shifts at the end bring high bits into the eight that are stored.
EXPRESSIONS = {
    "add": (lambda a, b: a + b, np.add, 1),
    "add_constant": (lambda a, b: (a + 32767 - 32768) >> 9, None, 3),
    "add_nothing": (lambda a, b: a + 0, None, 0),
    "min": (te.min, np.minimum, 1),
    "max_constant": (lambda a, b: te.max(-7, a), lambda a, b: np.maximum(a, -7), 1),
    "multiply": (lambda a, b: a * b >> 24, None, 2),
    "square": (lambda a, b: a * a + b, None, 2),
    "reused": (lambda a, b: (a >> 3) * a, None, 3),
    "shift_left": (lambda a, b: a << 3, None, 1),
    "shift_by_tensor": (lambda a, b: a >> b, None, 1),
    "shift_a_constant": (lambda a, b: (-123456789 << b) >> 24, None, 5),
    "nested": (lambda a, b: b + 3 * (a >> 20), None, 3),
}


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_the_alu(name):
    function, reference, sweeps = EXPRESSIONS[name]
    s, args = elementwise(function)
    inputs = random_inputs(args[:-1])
    inputs[1] %= 32 if name.startswith("shift") else 2**31 - 1
    assert verify(build(s, args), args, reference or function, inputs)["alu_counter"] == 6 * sweeps


def test_a_flat_tensor_with_a_tail_and_narrow_inputs():
    s, args = elementwise(lambda a, b: a * b >> 4, (7 * 16,), tile=48, threads=2, dtype="int8")
    stats = verify(build(s, args), args, lambda a, b: a.astype(int) * b >> 4)
    assert (stats["acc_load_nbytes"], stats["out_store_nbytes"], stats["alu_counter"]) == (2 * 112, 112, 2 * 7)


@pytest.mark.parametrize("pads", [(2, 0, 0, 0), (0, 2, 0, 0), (0, 0, 2, 0), (0, 0, 0, 2), (1, 2, 3, 4)])
def test_padding_is_folded_into_one_load(pads):
    x = te.placeholder((3, 5, 1, 16), "int32", "x")
    padded = topi.nn.pad(x, [pads[0], pads[2], 0, 0], [pads[1], pads[3], 0, 0])
    out = narrowed(padded)
    s = te.create_schedule(out.op)
    place(s, padded, ENV.acc_scope, ENV.dma_copy)
    s[out].pragma(out.op.axis[0], ENV.dma_copy)
    module = build(s, [x, out])
    stats = verify(module, [x, out], lambda x: np.pad(x, [pads[:2], pads[2:], (0, 0), (0, 0)]))
    assert (len(operations(module, isa.Load)), stats["acc_load_nbytes"]) == (1, 3 * 5 * 64)


@pytest.mark.parametrize("by_column", [False, True])
def test_the_rows_of_a_tail_are_loaded_together(by_column):
    s, args = elementwise(lambda a: a >> 3, (9, 5, 16), count=1)
    s, (_, loaded, value, out) = te.create_schedule(args[-1].op), s.tensors
    outer, inner = s[out].split(out.op.axis[1], 3)
    s[out].reorder(outer, out.op.axis[0], inner)
    s[out].pragma(out.op.axis[0], ENV.dma_copy)
    if by_column:  # Each load then skips the blocks that the others fill.
        s[loaded].reorder(*loaded.op.axis[1::-1])
    place(s, loaded, ENV.acc_scope, ENV.dma_copy, (s[out], outer))
    place(s, value, ENV.acc_scope, ENV.alu, (s[out], outer))
    module = build(s, args)
    assert verify(module, args, lambda a: a >> 3)["acc_load_nbytes"] == 9 * 5 * 64
    assert sum(load.buffer == "acc" for load in operations(module, isa.Load)) == (9 * 5 if by_column else 3)


def test_a_convolution_counts_what_it_moves():
    s, args, reference = convolution((14, 14), (1, 16, 16), tile=(1, 8, 7, 14, 1), threads=2)
    stats = verify(build(s, args), args, reference)
    del stats["uop_load_nbytes"]
    # Each of 2 x 2 tiles loads, for each of 16 blocks of channels, 8 rows of the image and 8 blocks of filters.
    assert stats == {
        "inp_load_nbytes": 4 * 16 * 8 * 14 * 16, "wgt_load_nbytes": 4 * 16 * 8 * 9 * 256, "acc_load_nbytes": 0,
        "out_store_nbytes": 14 * 14 * 256, "gemm_counter": 14 * 14 * 16 * 16 * 9, "alu_counter": 3 * 14 * 14 * 16,
    }  # fmt: skip


@pytest.mark.parametrize("seed", range(16))
def test_random_tilings(seed):
    by_hand(seed)


@pytest.mark.parametrize("settings", [{"LOG_INP_WIDTH": 4, "LOG_WGT_WIDTH": 4}, {"LOG_ACC_WIDTH": 4, "LOG_BATCH": 3}])
def test_other_widths(settings):
    with vta.Environment(settings, LOG_BLOCK=2) as env:
        data, weights = te.placeholder((3, 9), env.inp_dtype), te.placeholder((6, 9), env.wgt_dtype)
        args = [data, weights, topi.nn.dense(data, weights, None, env.acc_dtype)]
        verify(tenloom.kernel(args, env.target), args, lambda data, weights: data.astype(int) @ weights.T)


def test_pooling_on_the_alu():
    x = te.placeholder((6, 8, 16), "int32", "x")
    loaded, dy, dx = copied(x, "loaded"), te.reduce_axis((0, 2)), te.reduce_axis((0, 3))
    pooled = te.compute((3, 3, 16), lambda i, j, c: te.max(loaded[2 * i + dy, 2 * j + dx, c], [dy, dx]), "pooled")
    out = narrowed(pooled)
    s = te.create_schedule(out.op)
    place(s, loaded, ENV.acc_scope, ENV.dma_copy)
    place(s, pooled, ENV.acc_scope, ENV.alu)
    s[out].pragma(out.op.axis[0], ENV.dma_copy)

    def reference(x):
        return np.lib.stride_tricks.sliding_window_view(x, (2, 3), (0, 1))[::2, ::2].max((3, 4))

    verify(build(s, [x, out]), [x, out], reference, [-np.abs(random_inputs([x])[0])])


def test_an_operand_that_is_needed_again_is_not_overwritten():
    x = te.placeholder((4, 16), "int32", "x")
    row = te.compute((16,), lambda j: x[0, j], "row")
    scaled = te.compute(x.shape, lambda i, j: row[j] * (i + 2), "scaled")
    both = te.compute(x.shape, lambda i, j: scaled[i, j] + row[j], "both")
    out = narrowed(both)
    s = te.create_schedule(out.op)
    place(s, row, ENV.acc_scope, ENV.dma_copy)
    for each in (scaled, both):
        place(s, each, ENV.acc_scope, ENV.alu, (s[out], out.op.axis[0]))
    s[out].pragma(out.op.axis[1], ENV.dma_copy)
    verify(build(s, [x, out]), [x, out], lambda x: x[0] * np.arange(3, 7)[:, None])


@pytest.mark.parametrize("on_cpu", [False, True])
def test_a_result_is_loaded_again(on_cpu):
    x = te.placeholder((4, 16), "int32", "x")
    loaded = copied(x, "loaded")
    stored = narrowed(loaded)
    between = te.compute(x.shape, lambda i, j: stored[i, 15 - j], "mirrored") if on_cpu else stored
    again, k = copied(between, "again"), te.reduce_axis((0, 16))
    w = te.placeholder((16, 16), "int8", "w")
    weights = copied(w, "weights")
    total = te.compute(x.shape, lambda i, j: te.sum(again[i, k].astype("int32") * weights[j, k].astype("int32"), k))
    out = narrowed(total)
    s = te.create_schedule(out.op)
    for each, scope in ((loaded, ENV.acc_scope), (again, ENV.inp_scope), (weights, ENV.wgt_scope)):
        place(s, each, scope, ENV.dma_copy)
    s[total].set_scope(ENV.acc_scope)
    s[total].tensorize(s[total].split(total.op.axis[0], 1)[1], ENV.gemm)
    for each in (stored, out):
        s[each].pragma(each.op.axis[0], ENV.dma_copy)
    module = build(s, [x, w, out])
    verify(module, [x, w, out], lambda x, w: x[:, :: -1 if on_cpu else 1].astype("int8").astype(int) @ w.T)
    assert len(vta.programs(module)) == 1 + on_cpu
    assert len(operations(module, isa.Nop)) == 1 - on_cpu


def test_a_schedule_of_blocks():
    _, args = elementwise(lambda a, b: a + b)
    blocks = tenloom.tir.Schedule(te.create_prim_func(args))
    outer, inner = blocks.split(blocks.get_loops(blocks.get_block("out"))[0], [None, 2])
    blocks.annotate(inner, "pragma_dma_copy", 1)
    for name, pragma in (("value", "alu"), ("a_buf", "dma_copy"), ("b_buf", "dma_copy")):
        block = blocks.get_block(name)
        blocks.compute_at(block, outer)
        blocks.set_scope(block, 0, ENV.acc_scope)
        blocks.annotate(blocks.get_loops(block)[1], f"pragma_{pragma}", 1)
    assert verify(tenloom.build(blocks.mod, target=ENV.target), args, np.add)["alu_counter"] == 6


def test_rectangles_copy_any_pattern():
    rng = np.random.default_rng(0)
    for _ in range(300):
        planes, rows, width = rng.integers(1, 5, 3)
        source = np.arange(planes * 36).reshape(planes, 6, 6)[:, :rows, 1 : 1 + width][:: rng.choice([1, -1])]
        dram = np.pad(source, [(0, 0), *rng.integers(0, 3, (2, 2))], constant_values=patterns.PADDING).reshape(-1)
        dram[rng.random(len(dram)) < rng.choice([0, 0.1])] = patterns.PADDING
        sram = np.flatnonzero(rng.random(len(dram)) >= rng.choice([0, 0.05]))
        written = {}
        for start, first, height, length, stride, pad in patterns.rectangles(sram, dram[sram]) if len(sram) else ():
            block = first + stride * np.arange(height)[:, None] + np.arange(length)
            block = np.pad(block, [pad[:2], pad[2:]], constant_values=patterns.PADDING)
            assert written.keys().isdisjoint(range(start, start + block.size))
            written.update(enumerate(block.reshape(-1).tolist(), start))
        assert written == dict(zip(sram.tolist(), dram[sram].tolist(), strict=True))
