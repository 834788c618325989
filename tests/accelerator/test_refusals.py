"""What the machine cannot do is refused when it is built, with the stage's name."""

import pytest
from support.accelerator import build, convolution, copied, elementwise, narrowed, place

import tenloom
from tenloom import te, topi, vta

ENV = vta.get_env()


def refused(stage, message):
    return pytest.raises(tenloom.ScheduleError, match=f'(?s)stage "{stage}".*{message}')


@pytest.mark.parametrize(
    ("options", "stage", "buffer", "needed", "available"),
    [
        ({"size": (46, 46), "taps": 1, "pad": 0, "blocks": (1, 1, 1), "tile": (1, 1, 46, 46, 1), "stride": 2},
         "data_buf", "input", 45 * 45 * 16, 1 << 14),
        ({"blocks": (1, 8, 16), "tile": (1, 8, 1, 1, 16)}, "kernel_buf", "weight", 8 * 16 * 9 * 256, 1 << 18),
        ({"size": (12, 12), "blocks": (1, 16, 1), "tile": (1, 8, 12, 12, 1), "threads": 2},
         "total", "accumulator", 2 * 8 * 144 * 64, 1 << 17),
    ],
)  # fmt: skip
def test_a_tile_that_overflows(options, stage, buffer, needed, available):
    message = f"{buffer} buffer overflows, with {needed} bytes needed and {available} available"
    with vta.Environment(LOG_INP_BUFF_SIZE=14), refused(stage, message):
        build(*convolution(**options)[:2])


def through_the_accumulator(element, shape=(16, 16), dtype="int32", scope=ENV.acc_scope, out_dtype="int8", axis=0):
    x = te.placeholder((32, 32), dtype, "x")
    loaded = te.compute(shape, lambda i, j: element(x, i, j), "loaded")
    out = te.compute(shape, lambda i, j: loaded[i, j].astype(out_dtype), "out")
    s = te.create_schedule(out.op)
    s[loaded].set_scope(scope)
    s[loaded].pragma(loaded.op.axis[axis], ENV.dma_copy)
    s[out].pragma(out.op.axis[0], ENV.dma_copy)
    return build(s, [x, out])


@pytest.mark.parametrize(
    ("element", "message"),
    [
        (lambda x, i, j: x[j, i], "cannot move the elements of x within a block"),
        (lambda x, i, j: x[i, 2 * j], "cannot move the elements of x within a block"),
        (lambda x, i, j: x[i, j + 1], "cannot move the elements of x within a block"),
        (lambda x, i, j: x[j, j], "cannot work on a part of a block"),
        (lambda x, i, j: te.if_then_else(j < 8, x[i, j], 0), "cannot work on a part of a block"),
        (lambda x, i, j: te.if_then_else(i < 8, x[i, j], 1), "DMA cannot express"),
        (lambda x, i, j: x[i, j] + 1, "DMA cannot express"),
        (lambda x, i, j: x[x[0, 0] % 32, j], "DMA cannot express"),
    ],
)
def test_a_copy_that_dma_cannot_express(element, message):
    with refused("loaded", message):
        through_the_accumulator(element)


@pytest.mark.parametrize(
    ("options", "stage", "message"),
    [
        ({"dtype": "float32"}, "loaded", "it is float32, but the accumulator buffer holds int32"),
        ({"scope": ENV.inp_scope}, "loaded", "it is int32, but the input buffer holds int8"),
        ({"out_dtype": "int32"}, "out", "it is int32, but a store writes int8"),
        ({"scope": ENV.inp_scope, "dtype": "int8"}, "out", "cannot copy from loaded in the input buffer to DRAM"),
        ({"scope": "global"}, "loaded", "cannot copy from x in DRAM to DRAM"),
        ({"shape": (1, 8)}, "loaded", "part of a block"),
    ],
)
def test_a_wrong_dtype_scope_or_size(options, stage, message):
    with refused(stage, message):
        through_the_accumulator(lambda x, i, j: x[i, j], **options)


def test_a_product_of_other_dtypes():
    with vta.Environment(LOG_INP_WIDTH=4):
        s, args, _ = convolution()
    with refused("data_buf", "it is int16, but the input buffer holds int8"):
        build(s, args)


def test_a_load_cannot_convert():
    with refused("a_buf", "a is int16, but the accumulator buffer loads int32"):
        build(*elementwise(te.max, dtype="int16"))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda a, b: a // b, "is not an operation of the ALU"),
        (lambda a, b: a - b, "is not an operation of the ALU"),
        (lambda a, b: (a & b) + 1, "is not an operation of the ALU"),
        (lambda a, b: te.if_then_else(a > b, a, b), "is not an operation of the ALU"),
        (lambda a, b: (a + 1) * (b + 1), "needs its second operand in a stage of its own"),
        (lambda a, b: a + b + 32768, "32768 does not fit the ALU's 16-bit immediate"),
        (lambda a, b: a + b + a.indices[0], "changes inside the pragma's loop"),
    ],
)
def test_an_expression_that_the_alu_lacks(function, message):
    with refused("value", message):
        build(*elementwise(function))


def test_a_stage_with_no_unit_or_in_the_wrong_memory():
    x = te.placeholder((4, 16), "int32", "x")
    loaded = copied(x, "loaded")
    out = narrowed(loaded)
    s = te.create_schedule(out.op)
    place(s, loaded, ENV.acc_scope, ENV.dma_copy)
    with refused("out", "nothing says which unit"):
        build(s, [x, out])
    s = te.create_schedule(out.op)
    place(s, loaded, ENV.acc_scope, ENV.alu)
    with refused("loaded", "x is in DRAM, and the ALU works only in the accumulator"):
        build(s, [x, out])
    s, args, _ = convolution()
    [weights] = [stage for stage in s.stages if stage.name == "kernel_buf"]
    weights.set_scope(ENV.inp_scope)
    with refused("total", "GEMM needs kernel_buf in the weight buffer, but it is in the input buffer"):
        build(s, args)


def test_what_is_not_fixed_when_it_is_built():
    with refused("out", "depends on n"):
        build(*elementwise(te.max, (te.var("n"), 16), tile=2))
    s, args = elementwise(te.max, tile=2)
    s[args[-1]].bind(s[args[-1]].leaf_iter_vars[0], te.thread_axis("blockIdx.x"))
    with pytest.raises(tenloom.ScheduleError, match="only virtual threads"):
        build(s, args)


def test_a_program_that_is_too_long_is_refused_at_once():
    with refused("a_buf", "more than 500000 instructions"):
        build(*elementwise(te.max, (1 << 30, 16), tile=1))


def test_what_the_rule_cannot_take():
    data, weights = te.placeholder((4, 16), name="data"), te.placeholder((16, 16), name="weights")
    with refused("T_matmul_NT", r"finds no product.*data \(float32\)"):
        tenloom.kernel([data, weights, topi.nn.dense(data, weights)], ENV.target)
    data = te.placeholder((te.var("n"), 16), "int8", "data")
    with refused("data", "its size n is not a constant"):
        tenloom.kernel([data, topi.nn.dense(data, data, None, "int32")], ENV.target)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"LOG_BLOCKS": 4}, "no setting 'LOG_BLOCKS'"),
        ({"LOG_INP_WIDTH": 2}, "from 3 to 4"),
        ({"LOG_BATCH": "1"}, "whole number"),
        ({"LOG_WGT_BUFF_SIZE": 7}, "gives 128 bytes, and one block takes 256"),
    ],
)
def test_a_design_that_cannot_be(settings, message):
    with pytest.raises(tenloom.TargetError, match=message):
        vta.Environment(settings)


def test_a_target_of_another_design():
    with pytest.raises(tenloom.TargetError, match="inside `with env:`"):
        tenloom.build(*elementwise(te.max), vta.Environment(LOG_BLOCK=3).target)
