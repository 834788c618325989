"""The automatic schedules for C, the ranges that they rely on, and the arena's plan."""

import json
import random

import numpy as np
import pytest
from fuzzing import c_code

import tenloom
from tenloom import te
from tenloom.arith.values import ValueRanges
from tenloom.auto.embedded import intrinsics
from tenloom.ir import ops, semantics

pytestmark = pytest.mark.usefixtures("strict_compiler")


def product(first="int8", second="int8", offset=0):
    a, b, k = te.placeholder((6, 22), first, "a"), te.placeholder((5, 22), second, "b"), te.reduce_axis((0, 22), "k")
    term = lambda i, j: (a[i, k].astype("int32") - offset) * b[j, k].astype("int32")  # noqa: E731
    return [a, b, te.compute((6, 5), lambda i, j: te.sum(term(i, j), axis=k), "c")]


@pytest.mark.parametrize(("kind", "seeds"), [("layer", range(16)), ("schedule", range(8)), ("graph", range(4))])
def test_random_programs(kind, seeds):
    for seed in seeds:
        getattr(c_code, kind)(seed)


@pytest.mark.parametrize(
    ("dtypes", "target", "intrinsic"),
    [
        (("int8", "int8"), "cortex-m4", "smlad_int8"),
        (("uint8", "int16", 9), "cortex-m7", "smlad_int16"),
        (("uint8", "int8"), "cortex-m4", "smlad_int16"),
        (("int16", "int16", 1), "cortex-m4", None),  # The difference does not fit 16 bits.
        (("int8", "int8"), "cortex-m4 -mattr=-dsp", None),
    ],
)
def test_a_schedule_is_ordinary_and_replays(dtypes, target, intrinsic):
    args, twin = product(*dtypes), product(*dtypes)
    stored = tenloom.auto_schedule(args, target).trace.as_json()
    assert stored["given"] == [intrinsic] * bool(intrinsic)
    given = {name: intrinsics.by_name()[name] for name in stored["given"]}
    replayed = te.Trace.from_json(json.dumps(stored)).apply(te.create_schedule(twin[-1].op), **given)
    tenloom.check(tenloom.build(replayed, twin, target))


@pytest.mark.parametrize(
    "kind", ["one factor stands still", "no common axis", "init", "gathered", "reversed", "square"]
)
def test_products_that_suit_no_intrinsic_as_they_stand(kind):
    a, b = te.placeholder((5, 8), "int8", "a"), te.placeholder((6, 3, 8), "int8", "b")
    at, k, q = te.placeholder((8,), "int32", "at"), te.reduce_axis((0, 8), "k"), te.reduce_axis((0, 3), "q")

    def element(i, j):
        left, right = {
            "one factor stands still": (a[i, q], b[j, q, k]),
            "no common axis": (a[i, k], b[j, q, 0]),
            "gathered": (a[i, at[k]], b[j, q, k]),
            "reversed": (a[i, 7 - k], b[5 - j, q, k]),
            "square": (b[i, q, k], b[j, q, k]),
        }.get(kind, (a[i, k], b[j, q, k]))
        return te.sum(left.astype("int32") * right.astype("int32"), [q, k], init=at[j] if kind == "init" else None)

    tenloom.check(tenloom.kernel([a, b, at, te.compute((5, 6), element)], "cortex-m4"))


def test_a_table_is_narrowed_only_if_that_loses_nothing():
    a, b, c = product("uint8", offset=3)
    schedule = te.create_schedule(c.op)
    operand, axes = schedule[c].operands[1], [c.op.axis[0], *c.op.reduce_axis]
    with pytest.raises(tenloom.ScheduleError, match="can be from -3 to 252, which int8 cannot hold"):
        schedule.cache_operand(c, operand, axes, dtype="int8")
    assert schedule.cache_operand(c, operand, axes, dtype="int16").dtype == "int16"
    tenloom.check(tenloom.build(schedule, [a, b, c]))


def test_ranges_hold_every_value():
    rng, grid = random.Random(0), np.meshgrid(np.arange(-128, 128, dtype="int8"), np.arange(256, dtype="uint8"))
    leaves = [(te.placeholder((1,), array.dtype)[0], array) for array in grid]
    operators = "add sub mul min max shl shr div mod floordiv floormod and lt le eq ne gt ge".split()  # noqa: SIM905

    def grown(depth, dtype):
        if not depth:
            constant = np.array(rng.choice((1, 2, 7, 31, 100, -3, -128))).astype(dtype)
            expr, values = rng.choice([*leaves, (ops.const(constant.item(), dtype), constant)])
        else:
            op, inner = rng.choice(operators), rng.choice((dtype, dtype, "int8", "uint16", "int32"))
            (a, x), (b, y) = grown(depth - 1, inner), grown(rng.randrange(depth), inner)
            try:
                expr = ops.binary(op, a, b)
            except tenloom.ProgramError:  # It divides by zero.
                return grown(depth, dtype)
            values = semantics.apply(op, expr.dtype, x, y)
        expr, values = ops.cast(dtype, expr), np.asarray(values).astype(dtype)
        low, high = ValueRanges().of(expr)
        assert low <= values.min() and values.max() <= high, expr
        return expr, values

    with np.errstate(all="ignore"):
        for _ in range(150):
            grown(3, "int32")
