"""Hopper's rule and instructions. OpenCL and the interpreter run their definitions, and the fake driver their PTX."""

import re
from dataclasses import replace

import numpy as np
import pytest
from support.gpu_rules import HOPPER, half_product, inputs_of, ptx_of, scheduled
from support.programs import small_integers
from support.schedules import refused

import tenloom
from tenloom import script, te, topi
from tenloom.auto.choices import Choices
from tenloom.auto.gpu import intrinsics
from tenloom.interp import interpret
from tenloom.interp.memory import RaceError, UnsetReadError
from tenloom.ir.equality import assert_structural_equal
from tenloom.ir.expr import index_const
from tenloom.ir.stmt import Evaluate
from tenloom.ir.visit import map_children
from tenloom.search.automatic import AutomaticSpace
from tenloom.search.records import Outcome
from tenloom.search.tasks import Task
from tenloom.topi.testing import conv2d_nhwc_python


def on_warpgroups(**sizes):
    return {"warpgroups": 1} | {f"warpgroup.{name}": value for name, value in ({"parts": 1} | sizes).items()}


def flipped_product(flips):
    def expect(*operands):
        a, b = (
            each.astype("float32").T if flip else each.astype("float32")
            for each, flip in zip(operands, flips, strict=True)
        )
        return np.maximum(a @ b, 0)

    return expect


@pytest.mark.parametrize(
    ("sizes", "dtype", "flips", "choices", "maps"),
    [
        ((256, 128, 704), "float16", (False, False), {"block_rows": 128, "block_columns": 128}, 2),
        ((64, 40, 256), "bfloat16", (True, True), {"stages": 2, "parts": 2}, 1),
        ((64, 64, 64), "float16", (False, True), {"stages": 1}, 2),
    ],
)
@pytest.mark.slow
def test_products(assert_runs, sizes, dtype, flips, choices, maps):
    output, wanted = topi.nn.relu(half_product(*sizes, dtype, flips)), on_warpgroups(**choices)
    *_, module = assert_runs(output, flipped_product(flips), wanted=wanted, planned_for=HOPPER, interpreted=False)
    assert len(module._artifacts[0].device.kernels[0].maps) == maps
    # What the threads store themselves needs a fence at each barrier. The mbarriers need one.
    assert (ptx_of(module).count("fence.proxy.async") > 1) == (maps < 2)


def test_a_convolution_gathers_its_own_panels(assert_runs):
    n = te.size_var("n")
    x, w = te.placeholder((n, 3, 5, 64), "float16"), te.placeholder((3, 3, 64, 24), "float16")
    assert_runs(
        topi.nn.conv(x, w, 1, 1, 1, 1, "NHWC", "HWIO", "float32"),
        lambda x, w: conv2d_nhwc_python(x.astype("float32"), w.astype("float32"), 1, 1),
        sizes=[{n: 1}, {n: 5}],
        wanted=on_warpgroups(block_rows=64),
        planned_for=HOPPER,
        interpreted=False,
    )


def test_it_is_a_choice_that_is_off_and_that_a_record_can_turn_on(tmp_path):
    output = half_product(4096, 4096, 4096)
    args = [*inputs_of(output), output]
    assert scheduled([output], HOPPER)[1]["warpgroups"] == 0
    assert "warpgroups" not in scheduled([output], "cuda -arch=sm_80")[1]
    space = AutomaticSpace(args, tenloom.Target(HOPPER).machine)
    trace = space.program(Choices({"0.warpgroups": 1})).trace
    record = replace(Task.automatic("product", space).record(Outcome.OK, {}), trace=trace)
    module = tenloom.build(space.schedule(record), args, HOPPER)
    ptx = ptx_of(module)
    assert all(each in ptx for each in ("sm_90a", "m64n256k16", "cp.async.bulk.tensor", "wait_group.sync.aligned 1"))
    assert ".local" not in ptx
    module.export_library(tmp_path / "product.tar")
    assert tenloom.runtime.load_module(tmp_path / "product.tar")._artifacts[0].device == module._artifacts[0].device


def lowered(depth, **choices):
    output = half_product(64, 64, depth)
    with tenloom.Target(HOPPER):
        return tenloom.lower(scheduled([output], HOPPER, on_warpgroups(**choices))[0], [*inputs_of(output), output])


def waiting_for(function, change):
    def visit(stmt):
        if isinstance(stmt, Evaluate) and stmt.value.op == "wait_products":
            return Evaluate(stmt.value.with_args([index_const(change(stmt.value.args[0].value))]))
        return map_children(stmt, visit)

    return replace(function, body=visit(function.body))


@pytest.mark.slow
def test_products_run_on_only_while_nothing_needs_their_panels_or_sums():
    arrays = [small_integers(*shape, dtype="float16", seed=shape[0]) for shape in ((64, 256), (256, 64))]
    total = np.empty((64, 64), "float32")
    overlapped, hasty = lowered(256, stages=3, overlap=1)["main"], lowered(256, stages=2)["main"]
    assert ["wait_products(1)" in str(each) for each in (overlapped, hasty)] == [True, False]
    assert_structural_equal(script.from_source(str(overlapped)), overlapped)
    interpret(overlapped, *arrays, total)
    np.testing.assert_array_equal(total, arrays[0].astype("float32") @ arrays[1].astype("float32"))
    with pytest.raises(RaceError, match="while a product that reads it is under way"):
        interpret(waiting_for(hasty, lambda _: 1), *arrays, total)
    with pytest.raises(UnsetReadError):
        interpret(waiting_for(lowered(64)["main"], lambda _: 1), arrays[0][:, :64].copy(), arrays[1][:64], total)


def test_threads_that_are_not_laid_out_as_a_warpgroup_are_refused():
    output = half_product(64, 64, 64)
    text = str(scheduled([output], HOPPER, on_warpgroups())[0].trace)
    warp, row = re.search(r"fuse\((\w+), (\w+), \w+\)", text).groups()
    exec(text.replace(f"{warp}, {row},", f"{row}, {warp},"), names := {})
    given = intrinsics.copy_panel("float16"), intrinsics.warpgroup_multiply("float16", 64, True, False)
    schedule = names["apply_steps"](te.create_schedule(output.op), *given)
    with refused("a warpgroup cannot run a product together", "does not follow threadIdx.x"):
        tenloom.build(schedule, [*inputs_of(output), output], HOPPER)


def panel_copy(columns, threads):
    matrix = te.placeholder((128, columns), "float16")
    result = te.compute((128, 64), lambda i, j: matrix[i, j] + 1)
    s = te.create_schedule(result.op)
    panel = s[s.cache_read(matrix, "shared", [result])]
    half, row = s[result].split(result.op.axis[0], 64)
    s[result].bind(half, te.thread_axis("blockIdx.x"))
    s[result].bind(row, te.thread_axis("threadIdx.x"))
    panel.compute_at(s[result], row)
    outer, inner = panel.split(panel.op.axis[0], 64)
    panel.tensorize(inner, intrinsics.copy_panel("float16"))
    if threads:
        panel.bind(outer, te.thread_axis("threadIdx.x"))
    return tenloom.build(s, [matrix, result], HOPPER)


def test_panels_that_tma_cannot_copy_are_refused():
    assert "cp.async.bulk.tensor" in ptx_of(panel_copy(72, threads=False))
    with refused("cannot be copied", "Its stride, 68", "multiples of 8"):
        panel_copy(68, threads=False)
    with refused("copied once for a block", "differs between its threads"):
        panel_copy(72, threads=True)
