"""Random GPU schedules give NumPy's result, before lowering and with only the barriers that it writes."""

import random

import numpy as np
import pytest
from support.programs import matmul, small_integers
from support.statements import assert_computes

from tenloom import te
from tenloom.te.emit import to_function


def tiled_product(rng):
    rows, columns, depth = (rng.randint(1, 7) for _ in range(3))
    a, b, c = matmul(rows, columns, depth)
    s = te.create_schedule(c.op)
    total = s.cache_write(c, "local")
    fetched = [s.cache_read(each, "shared", [total]) for each in (a, b)]
    held = [s.cache_read(each, "local", [total]) for each in fetched if rng.random() < 0.5]
    levels, threads = [], {}
    for axis, name in zip(c.op.axis, "yx", strict=True):
        threads[name] = rng.randint(1, 3)
        rest, inner = s[c].split(axis, rng.randint(1, 2))
        rest, thread = s[c].split(rest, threads[name])
        block, virtual = s[c].split(rest, rng.randint(1, 2))
        for loop, tag in ((block, f"blockIdx.{name}"), (virtual, "vthread"), (thread, f"threadIdx.{name}")):
            s[c].bind(loop, te.thread_axis(tag))
        levels.append((block, virtual, thread, inner))
    s[c].reorder(*(loop for level in zip(*levels, strict=True) for loop in level))
    s[total].compute_at(s[c], levels[1][2])
    outer, inner = s[total].split(s[total].op.reduce_axis[0], rng.randint(1, 3))
    s[total].reorder(outer, inner, *s[total].op.axis)
    for each in held:
        s[each].compute_at(s[total], inner)
    for each in fetched:
        stage = s[each]
        stage.compute_at(s[total], outer)
        if rng.random() < 0.3:
            stage.storage_align(stage.op.axis[0], 4, 1)
        rest = stage.fuse(*stage.op.axis)
        if rng.random() < 0.3:
            rest, lanes = stage.split(rest, 2)
            stage.vectorize(lanes)
        for name in rng.sample("xy", rng.randint(0, 2)):
            rest, thread = stage.split(rest, rng.randint(1, threads[name]))
            stage.bind(thread, te.thread_axis(f"threadIdx.{name}"))
        if rng.random() < 0.2:
            stage.double_buffer()
    left, right = small_integers(rows, depth), small_integers(depth, columns)
    return to_function(s, [a, b, c]), [left, right], left @ right


def centred_rows(rng):
    rows, columns, threads = rng.randint(1, 5), rng.randint(1, 11), rng.randint(1, 5)
    a, k = te.placeholder((rows, columns), name="A"), te.reduce_axis((0, columns), "k")
    reduce, reference = rng.choice([(te.sum, np.sum), (te.max, np.max)])
    total = te.compute((rows,), lambda i: reduce(a[i, k], axis=k), name="total")
    out = te.compute(a.shape, lambda i, j: a[i, j] - total[i], name="out")
    s, x = te.create_schedule(out.op), te.thread_axis("threadIdx.x")
    inner = s[total].split(k, threads)[1]
    if rng.random() < 0.5:
        partial = s.rfactor(total, inner)
        inner = s[total].op.reduce_axis[0]
        s[partial].compute_at(s[total], inner)
    across = rng.random() < 0.7
    if across:
        s[total].bind(inner, x)
    placement = rng.choice(["root", "shared", "local"])
    for stage in [s[out], *([s[total]] if placement == "root" else [])]:
        block, row = stage.split(stage.op.axis[0], rng.randint(1, 2))
        stage.bind(block, te.thread_axis("blockIdx.x"))
        stage.bind(row, te.thread_axis("threadIdx.y"))
        if stage is s[out] and placement != "root":
            s[total].compute_at(stage, row if placement == "local" else block)
            s[total].set_scope(placement)
    if across and placement != "local" and rng.random() < 0.5:
        s[total].set_store_predicate(x.var.equal(0))
    s[out].bind(s[out].split(out.op.axis[1], rng.randint(1, 6))[1], te.thread_axis("threadIdx.x"))
    if placement == "shared" and rng.random() < 0.5:
        s[total].bind(s[total].op.axis[0], te.thread_axis("threadIdx.y"))
    data = small_integers(rows, columns)
    return to_function(s, [a, out]), [data], data - reference(data, axis=1, keepdims=True)


def virtual_product(rng):
    rows, columns, depth = (rng.randint(1, 11) for _ in range(3))
    a, b, c = matmul(rows, columns, depth)
    s = te.create_schedule(c.op)
    total = s.cache_write(c, "local")
    fetched = [s.cache_read(each, rng.choice(["shared", "local", "global"]), [total]) for each in (a, b)]
    (row, i), (column, j) = (s[c].split(axis, nparts=rng.randint(1, 3)) for axis in c.op.axis)
    s[c].reorder(row, column, i, j)
    for loop in (row, column):
        s[c].bind(loop, te.thread_axis(rng.choice(["vthread", "cthread"])))
    s[total].compute_at(s[c], rng.choice([column, i]))
    outer, inner = s[total].split(s[total].op.reduce_axis[0], rng.randint(1, 3))
    s[total].reorder(outer, inner, *s[total].op.axis)
    for stage in (s[each] for each in fetched):
        stage.compute_at(s[total], rng.choice([outer, inner]))
    for stage in rng.sample([s[total], *(s[each] for each in fetched)], 2):
        stage.vectorize(stage.op.axis[1])
    left, right = small_integers(rows, depth), small_integers(depth, columns)
    return to_function(s, [a, b, c]), [left, right], left @ right


@pytest.mark.parametrize("seed", range(4))
def test_random_virtual_threads_on_the_cpu(seed):
    assert_computes(*virtual_product(random.Random(seed)))


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("make", [tiled_product, centred_rows])
def test_a_random_schedule(make, seed):
    assert_computes(*make(random.Random(seed)), native=False)
