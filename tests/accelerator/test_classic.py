"""Programs in the style of classic VTA's tutorials and tests, under their own names."""

import json

import numpy as np
import pytest
from support.accelerator import convolve, pack, packed_convolution, random_inputs, shape_of, unpack
from support.processes import run_python

import tenloom.classic  # noqa: F401

# isort: split
import tvm
import vta
import vta.testing
from tvm import autotvm, relay, rpc, te, topi
from tvm.contrib import utils
from vta.testing import simulator


def deploy_and_run(module, args, remote=None):
    """Returns the inputs, and the result of a module that was saved, uploaded and loaded."""
    remote, folder = remote or rpc.LocalSession(), utils.tempdir()
    module.save(folder.relpath("kernel.o"))
    remote.upload(folder.relpath("kernel.o"))
    function, dev = remote.load_module("kernel.o"), remote.ext_dev(0)
    *inputs, junk = random_inputs(args)
    arrays = [tvm.nd.array(each, dev) for each in (*inputs, junk)]
    simulator.clear_stats()
    function(*arrays)
    return inputs, arrays[-1].asnumpy()


def test_a_vector_add_with_the_oldest_spellings(capsys):
    env = vta.get_env()
    shape = 1, 64, env.BATCH, env.BLOCK_OUT
    A, B = (te.placeholder(shape, name=name, dtype=env.acc_dtype) for name in "AB")
    A_buf, B_buf = te.compute(shape, lambda *i: A(*i), "A_buf"), te.compute(shape, lambda *i: B(*i), "B_buf")
    C_buf = te.compute(
        shape, lambda *i: A_buf(*i).astype(env.acc_dtype) + B_buf(*i).astype(env.acc_dtype), name="C_buf"
    )
    C = te.compute(shape, lambda *i: C_buf(*i).astype(env.inp_dtype), name="C")
    s = te.create_schedule(C.op)
    for stage, pragma in ((A_buf, env.dma_copy), (B_buf, env.dma_copy), (C_buf, env.alu)):
        s[stage].set_scope(env.acc_scope)
        s[stage].pragma(s[stage].op.axis[0], pragma)
    s[C].pragma(s[C].op.axis[0], env.dma_copy)

    assert env.acc_scope in str(tvm.lower(s, [A, B, C], simple_mode=True))
    lowered = vta.lower(s, [A, B, C], simple_mode=True)
    assert [line.split()[0][1:] for line in str(lowered).splitlines() if " ; " in line] == [
        "LOAD", "LOAD", "LOAD", "ALU", "STORE",
    ]  # fmt: skip
    tvm.ir.assert_structural_equal(tvm.script.from_source(str(lowered)), lowered)
    with vta.build_config(debug_flag=env.DEBUG_DUMP_INSN):
        module = vta.build(s, [A, B, C], "ext_dev", env.target_host, name="my_vadd")
    assert capsys.readouterr().out.strip() == module.get_source("vta").strip()
    for built in (module, vta.build(lowered)):
        (a, b), c = deploy_and_run(built, [A, B, C])
        np.testing.assert_equal(c, (a + b).astype("int8"))
    assert simulator.stats() == {
        "inp_load_nbytes": 0, "wgt_load_nbytes": 0, "acc_load_nbytes": 2 * 1024 * 4, "uop_load_nbytes": 4,
        "out_store_nbytes": 1024, "gemm_counter": 0, "alu_counter": 64,
    }  # fmt: skip


def matrix_product(env, batch, filters, channels, clipped):
    data = te.placeholder((batch, channels, env.BATCH, env.BLOCK_IN), name="data", dtype=env.inp_dtype)
    weight = te.placeholder((filters, channels, env.BLOCK_OUT, env.BLOCK_IN), name="weight", dtype=env.wgt_dtype)
    data_buf = te.compute(data.shape, lambda *i: data(*i), "data_buf")
    weight_buf = te.compute(weight.shape, lambda *i: weight(*i), "weight_buf")
    ko, ki = te.reduce_axis((0, channels), name="ko"), te.reduce_axis((0, env.BLOCK_IN), name="ki")
    shape = batch, filters, env.BATCH, env.BLOCK_OUT
    gem = te.compute(
        shape,
        lambda bo, co, bi, ci: te.sum(
            data_buf[bo, ko, bi, ki].astype(env.acc_dtype) * weight_buf[co, ko, ci, ki].astype(env.acc_dtype),
            axis=[ko, ki],
        ),
        name="gem",
    )
    stages = [gem]
    for step in [lambda x: x >> 8, lambda x: tvm.te.max(x, 0), lambda x: tvm.te.min(x, 127)] * clipped:
        stages.append(te.compute(shape, lambda *i, step=step: step(stages[-1](*i)), f"step{len(stages)}"))
    res = te.compute(shape, lambda *i: stages[-1](*i).astype(env.inp_dtype), name="res")
    s = te.create_schedule(res.op)
    for stage, scope in [(data_buf, env.inp_scope), (weight_buf, env.wgt_scope), *((t, env.acc_scope) for t in stages)]:
        s[stage].set_scope(scope)
    return s, [data, weight, res], [data_buf, weight_buf], stages


def product_of(data, weight, clipped):
    total = np.einsum("akbi,ckdi->acbd", data.astype("int32"), weight.astype("int32"))
    return (np.clip(total >> 8, 0, 127) if clipped else total).astype("int8")


def blocked(env, units, sizes, tile, threads=False, store_by_block=False):
    """`units` has the pragmas and the intrinsic, which may be the mock ones."""
    s, args, buffers, (gem, *steps) = matrix_product(env, *sizes, clipped=True)
    res = args[-1]
    b_out, c_out, b_inn, _ = s[res].tile(*s[res].op.axis[:2], *tile[:2])
    if threads:
        s[res].bind(b_out, te.thread_axis("cthread"))
    for stage in (gem, *steps):
        s[stage].compute_at(s[res], c_out)
    k_out, k_inn = s[gem].split(gem.op.reduce_axis[0], tile[2])
    s[gem].reorder(k_out, *gem.op.axis[:2], k_inn, *gem.op.axis[2:], gem.op.reduce_axis[1])
    s[gem].tensorize(gem.op.axis[2], units.gemm)
    for stage in buffers:
        s[stage].compute_at(s[gem], k_out)
        s[stage].pragma(s[stage].op.axis[0], env.dma_copy)
    for stage in steps:
        s[stage].pragma(s[stage].op.axis[0], units.alu)
    s[res].pragma(s[res].op.axis[2] if store_by_block else b_inn, units.dma_copy)
    return s, args


def test_a_matrix_multiply_that_loads_for_each_block_of_the_sum():
    def run(env, remote):
        s, args, buffers, (gem,) = matrix_product(env, 1, 16, 16, clipped=False)
        ko, ki = gem.op.reduce_axis
        for stage in buffers:
            s[stage].compute_at(s[gem], ko)
            s[stage].pragma(s[stage].op.axis[0], env.dma_copy)
        s[args[-1]].pragma(s[args[-1]].op.axis[0], env.dma_copy)
        s[gem].reorder(ko, *s[gem].op.axis, ki)
        s[gem].tensorize(s[gem].op.axis[2], env.gemm)
        assert "vta_gemm" in str(tvm.lower(s, args, simple_mode=True))
        with vta.build_config(disabled_pass={"tir.CommonSubexprElimTIR"}):
            module = vta.build(s, args, tvm.target.Target("ext_dev", host=env.target_host), name="my_gemm")
        inputs, result = deploy_and_run(module, args, remote)
        np.testing.assert_equal(result, product_of(*inputs, clipped=False))

    simulator.clear_stats()
    vta.testing.run(run)
    # The reset and the product start from the same micro-op.
    assert simulator.stats() == {
        "inp_load_nbytes": 256, "wgt_load_nbytes": 256 * 256, "acc_load_nbytes": 0, "uop_load_nbytes": 4,
        "out_store_nbytes": 256, "gemm_counter": 16 * 16, "alu_counter": 0,
    }  # fmt: skip


@pytest.mark.parametrize(
    ("sizes", "tile", "options"),
    [((1, 64, 64), (1, 16, 16), {"store_by_block": True}), ((4, 4, 1), (2, 4, 1), {"threads": True})],
)
def test_a_blocked_matrix_multiply(sizes, tile, options):
    env = vta.get_env()
    s, args = blocked(env, env, sizes, tile, **options)
    inputs, result = deploy_and_run(vta.build(s, args, tvm.target.vta()), args)
    np.testing.assert_equal(result, product_of(*inputs, clipped=True))
    (batch, filters, channels), stats = sizes, simulator.stats()
    assert stats["inp_load_nbytes"] == batch * channels * 16 * filters // tile[1]
    assert stats["wgt_load_nbytes"] == filters * channels * 256 * batch // tile[0]
    assert (stats["gemm_counter"], stats["alu_counter"]) == (batch * filters * channels, 3 * batch * filters)


def test_mock_units_make_no_instructions():
    env = vta.get_env()
    assert env.mock.alu == "skip_alu"
    s, args = blocked(env, env.mock, (2, 2, 2), (2, 2, 2))
    deploy_and_run(vta.build(s, args), args)
    assert {name: count for name, count in simulator.stats().items() if count} == {
        "inp_load_nbytes": 4 * 16, "wgt_load_nbytes": 4 * 256,
    }  # fmt: skip


@tvm.te.tag_scope(tag=topi.tag.ELEMWISE)
def clip(x, least, greatest):
    least, greatest = tvm.tir.const(least, x.dtype), tvm.tir.const(greatest, x.dtype)
    x = te.compute(x.shape, lambda *i: tvm.te.min(x(*i), greatest), name="clipA")
    return te.compute(x.shape, lambda *i: tvm.te.max(x(*i), least), name="clipB")


def grouped(data, kernel):
    halves = zip(np.split(data, 2, axis=1), np.split(kernel, 2), strict=True)
    return np.concatenate([packed_convolution(*half, 1, 1) for half in halves], axis=1)


def transposed(data, kernel):
    spread = np.zeros((1, 32, 11, 11), "int8")
    spread[:, :, ::2, ::2] = unpack(data)
    return pack(convolve(spread, unpack(kernel), 1, 1), 1, 16)


PADDING = relay.nn.get_pad_tuple2d((1, 1))
OPERATORS = {
    "conv2d": ((6, 6), 2, ((2, 2), PADDING, (1, 1), "NCHW1n16c", "int32"), lambda *a: packed_convolution(*a, 2, 1)),
    "group_conv2d": ((6, 6), 1, ((1, 1), PADDING, (1, 1), 2, "int32"), grouped),
    "conv2d_transpose": ((6, 6), 2, ((2, 2), PADDING, "int32", (0, 0)), transposed),
    "dense": ((), 2, (None, "int32"), lambda *a: np.einsum("akbi,ckdi->acbd", *(x.astype("int32") for x in a))),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_the_packed_operators(name):
    env, (size, channels, options, reference) = vta.get_env(), OPERATORS[name]
    data = te.placeholder((1, 2, *size, env.BATCH, env.BLOCK_IN), name="data", dtype=env.inp_dtype)
    kernel = te.placeholder((4, channels, *[3] * len(size), 16, 16), name="kernel", dtype=env.wgt_dtype)
    bias = te.placeholder((1, 4, *[1] * len(size), env.BATCH, env.BLOCK_OUT), name="bias", dtype=env.acc_dtype)
    assert "vta" in env.target.keys
    with autotvm.tophub.context(env.target), env.target:
        res = getattr(vta.top, f"{name}_packed")(data, kernel, *options)
        res = topi.cast(clip(topi.add(topi.right_shift(res, 8), bias), 0, 127), env.out_dtype)
        s = getattr(vta.top, f"schedule_{name}_packed")([res])
    args = [data, kernel, bias, res]
    module = vta.build(s, args, target=tvm.target.Target(env.target, host=env.target_host), name=name)
    [program] = vta.programs(module)
    assert {"kernel", "bias", "T_cast"} <= {each.name for each in program.tensors}, "packed tensors are not copied"

    dev = rpc.LocalSession().device(str(env.target))
    inputs = random_inputs(args[:-1])
    inputs[2] >>= 25
    arrays = [tvm.nd.array(each, dev) for each in (*inputs, np.full(shape_of(res), -1, "int8"))]
    assert module.time_evaluator(name, dev, number=2)(*arrays).mean > 0
    np.testing.assert_equal(arrays[-1].numpy(), np.clip((reference(*inputs[:2]) >> 8) + inputs[2], 0, 127))


def test_an_environment_is_a_scope():
    config = {**vta.get_env().cfg_dict, "TARGET": "xyz"}
    with vta.Environment(config) as env:
        assert vta.get_env().TARGET == "xyz"
    assert (env.INP_ELEM_BYTES, env.WGT_ELEM_BYTES, env.ACC_ELEM_BITS, env.LOG_BLOCK_IN) == (16, 256, 512, 4)
    assert (env.INP_BUFF_SIZE, env.WGT_BUFF_SIZE, env.ACC_BUFF_SIZE) == (32 << 10, 256 << 10, 128 << 10)
    assert vta.get_env().TARGET == "sim"
    with pytest.raises(tvm.TVMError, match="no FPGA"):
        vta.program_fpga(rpc.LocalSession(), bitstream=None)
    with pytest.raises(tvm.TVMError, match="debug_flag is 32"):
        vta.build_config(env.DEBUG_FORCE_SERIAL)


def test_another_process_reads_its_configuration_and_runs_a_saved_module(tmp_path):
    env = vta.get_env()
    s, args = blocked(env, env, (2, 2, 2), (1, 2, 1))
    vta.build(s, args).save(tmp_path / "kernel.o")
    (tmp_path / "config").mkdir()
    (tmp_path / "config" / "vta_config.json").write_text(json.dumps({"TARGET": "tsim", "LOG_BLOCK": 3}))
    program = """
        import sys, numpy, tenloom.classic, tvm, vta
        arrays = [numpy.full(shape, 4, "int8") for shape in ((2, 2, 1, 16), (2, 2, 16, 16), (2, 2, 1, 16))]
        tvm.runtime.load_module(sys.argv[1])(*arrays)
        print(vta.get_env().BLOCK_IN, numpy.unique(arrays[2]), vta.testing.simulator.stats()["cycle_count"] > 0)
    """
    assert run_python(program, tmp_path / "kernel.o", VTA_HW_PATH=tmp_path) == "8 [2] True\n"


def test_autotvm_measures_a_template_in_simulated_cycles(tmp_path):
    data, weight = te.placeholder((8, 4, 1, 16), "int8"), te.placeholder((4, 4, 16, 16), "int8")
    log, runner = str(tmp_path / "vta.log"), autotvm.LocalRunner(cooldown_interval=0)
    with vta.Environment(TARGET="tsim") as env:
        task = autotvm.task.create("dense_packed.vta", (data, weight), env.target)
        tuner = autotvm.tuner.GridSearchTuner(task)
        tuner.tune(3, autotvm.measure_option("local", runner), callbacks=[autotvm.callback.log_to_file(log)])
        records = list(autotvm.record.load_from_file(log))
        assert [result.error_no for _, result in records] == [0, 0, 0]
        slowest = max(records, key=lambda record: record[1].costs[0])
        assert slowest[1].costs[0] > min(result.costs[0] for _, result in records)
        with autotvm.apply_history_best([slowest]), env.target:
            result = vta.top.dense_packed(data, weight)
            module = vta.build(vta.top.schedule_dense_packed([result]), [data, weight, result])
        (x, w), y = deploy_and_run(module, [data, weight, result])
        np.testing.assert_array_equal(y, np.einsum("nkbi,okci->nobc", x.astype("int32"), w.astype("int32")))
        assert simulator.stats()["cycle_count"] == round(slowest[1].costs[0] * env.CLOCK_MHZ * 1e6)
        assert runner.run([slowest[0]], autotvm.LocalBuilder().build([slowest[0]]))[0].costs == slowest[1].costs
