"""Each mistake in a schedule names the call, the user's line, the reason and a remedy."""

import types

import pytest
from support.schedules import refused, start

import tenloom
from tenloom import te


@pytest.fixture
def p():
    """`doubled` feeds a product, which feeds `out`."""
    a, w, k = te.placeholder((8, 8), name="A"), te.placeholder((8, 8), name="W"), te.reduce_axis((0, 8), "k")
    doubled = te.compute(a.shape, lambda y, x: a[y, x] * 2, "doubled")
    product = te.compute(a.shape, lambda i, j: te.sum(doubled[i, k] * w[k, j], axis=k), "product")
    out = te.compute(a.shape, lambda u, v: product[u, v] + 1, "out")
    s = start(out)
    axes = {axis.name: axis for tensor in (doubled, product, out) for axis in tensor.op.axis}
    stages = {"B": s[doubled], "C": s[product], "D": s[out]}
    return types.SimpleNamespace(s=s, a=a, w=w, b=doubled, c=product, d=out, k=k, **axes, **stages)


def thread(tag="threadIdx.x", count=None):
    return te.thread_axis(count and (0, count), tag)


AT_THE_CALL = {
    'split(i, 0) in stage "product"|The factor is 0.|at least 1': lambda p: p.C.split(p.i, 0),
    "The factor must be an integer": lambda p: p.C.split(p.i, 2.5),
    "Give either factor or nparts": lambda p: p.C.split(p.i, 2, 2),
    "u is an axis of another stage|are now: i, j, k": lambda p: p.C.split(p.u, 2),
    "3 is not an axis": lambda p: p.C.unroll(3),
    "A is an input|use cache_read": lambda p: p.s[p.a].split(p.i, 2),
    "is not part of this schedule": lambda p: p.s[p.d + 1],
    "A tile needs two different loops": lambda p: p.C.tile(p.i, p.i, 2, 2),
    "tile(i, j, 2, -1)|The factor is -1": lambda p: p.C.tile(p.i, p.j, 2, -1),
    "Only neighbouring loops|Reorder them first": lambda p: p.C.fuse(p.i, p.k),
    "cannot be fused with a reduction loop|Use rfactor": lambda p: p.C.fuse(p.j, p.k),
    "A loop is named twice": lambda p: p.C.reorder(p.i, p.i),
    "parallel(k)|would race|can be parallel here: i, j|rfactor k first": lambda p: p.C.parallel(p.k),
    "vectorize(k)|would race": lambda p: p.C.vectorize(p.k),
    "j is a spatial loop|Use vectorize": lambda p: p.C.reduce_in_lanes(p.j),
    "The pragmas are: unroll": lambda p: p.C.pragma(p.i, "fast"),
    "needs a constant integer": lambda p: p.C.pragma(p.i, "auto_unroll_max_step"),
    "is not an intrinsic": lambda p: p.C.tensorize(p.i, "gemm"),
    "is not a thread axis": lambda p: p.C.bind(p.i, "threadIdx.x"),
    "Only the threads of one block can share a reduction": lambda p: p.C.bind(p.k, thread("blockIdx.x")),
    "product is not a scan|Use bind": lambda p: p.C.env_threads([thread()]),
    "may depend only on thread axes": lambda p: p.C.set_store_predicate(p.i < 3),
    "is a reduction|Use compute_at": lambda p: p.C.compute_inline(),
    "out is an output": lambda p: p.D.compute_inline(),
    "must be a stage|Write s[tensor]": lambda p: p.B.compute_at(p.c, p.i),
    "inside itself": lambda p: p.B.compute_at(p.B, p.y),
    "'fast' is not a storage scope|global, shared": lambda p: p.B.set_scope("fast"),
    "out does not read A|It reads: product": lambda p: p.s.cache_read(p.a, "local", [p.d]),
    "No reader is given": lambda p: p.s.cache_read(p.a, "local", []),
    "the outputs of one operation": lambda p: p.s.cache_write([p.b, p.c], "local"),
    "depends on k|Add that axis": lambda p: p.s.cache_operand(p.c, p.w, [p.j]),
    "No tile of product overhangs": lambda p: p.s.pad_tiles(p.c, p.i),
    "is not a quotient": lambda p: p.s.use_reciprocal(p.d),
    "Only a reduction loop can be factored": lambda p: p.s.rfactor(p.c, p.i),
    "factor_axis must be from -3 to 2": lambda p: p.s.rfactor(p.c, p.k, 3),
    "No stage lies between": lambda p: p.s.create_group(p.b, p.w),
    "whose stride can be padded are: y": lambda p: p.B.storage_align(p.x, 4, 0),
    "the offset from 0": lambda p: p.B.storage_align(p.y, 4, 4),
    "The offset is 0": lambda p: p.C.prefetch(p.w, p.i, 0),
    "j is dropped, so elements would share a place": lambda p: p.B.transform_layout(lambda i, j: [i]),
    "leaves gaps or overlaps": lambda p: p.B.transform_layout(lambda i, j: [i * 4 + j]),
    "Separators must rise": lambda p: p.B.set_axis_separators([2]),
}

AFTER_OTHER_STEPS = {
    "i has already been split or fused|i.outer, i.inner": lambda p: (p.C.split(p.i, 2), p.C.unroll(p.i)),
    "j was marked at|before marking": lambda p: (p.C.vectorize(p.j), p.C.split(p.j, 2)),
    "i was bound to threadIdx.x|Fuse the loops": lambda p: (p.C.bind(p.i, thread()), p.C.bind(p.j, thread())),
    "k is an axis of another stage": lambda p: (p.s.cache_write(p.c, "local"), p.C.split(p.k, 2)),
    "was given a double_buffer": lambda p: (p.B.double_buffer(), p.B.rolling_buffer()),
    "Transform the layout first": lambda p: (p.B.split(p.y, 2), p.B.transform_layout(lambda i, j: [j, i])),
    "Groups must nest": lambda p: (p.s.create_group(p.c, p.a), p.s.create_group(p.d, p.b)),
}

AT_LOWERING = {
    "compute_at(out, u)|product reads doubled outside that loop|the root": lambda p: p.B.compute_at(p.D, p.u),
    "doubled does not depend on product|read by: out": lambda p: p.C.compute_at(p.B, p.y),
    "i was replaced afterwards": lambda p: (
        p.B.compute_at(p.C, p.i),
        p.C.transform_layout(lambda i, j: [i // 2, j, i % 2]),
    ),
    "It must be the innermost loop": lambda p: (p.C.reduce_in_lanes(p.k), p.C.reorder(p.k, p.j)),
    "reduce_in_lanes(k)|doubled is computed inside": lambda p: (p.C.reduce_in_lanes(p.k), p.B.compute_at(p.C, p.k)),
    "double_buffer()|Use compute_at too": lambda p: p.B.double_buffer(),
    "double_buffer()|doubled is inlined": lambda p: (p.B.double_buffer(), p.B.compute_inline()),
    "do not run in order": lambda p: (p.C.parallel(p.i), p.B.compute_at(p.C, p.i), p.B.double_buffer()),
    "overlaps the one before": lambda p: (p.B.compute_at(p.C, p.i), p.B.rolling_buffer()),
    "out is an argument|Use cache_write": lambda p: p.D.set_scope("shared"),
    "Nothing in that loop reads A": lambda p: p.C.prefetch(p.a, p.i, 1),
    "i has 8 iterations, and there are 4 such threads": lambda p: p.C.bind(p.i, thread(count=4)),
    "Each threadIdx.x would compute part of doubled|shared": lambda p: (
        p.C.bind(p.j, thread()),
        p.B.compute_at(p.C, p.j),
        p.B.bind(p.x, thread()),
    ),
    "Each thread along j has elements of its own": lambda p: (
        p.C.bind(p.j, thread()),
        p.C.set_store_predicate(thread().var.equal(0)),
    ),
}


@pytest.mark.parametrize("wording", AT_THE_CALL)
def test_a_refused_step_changes_nothing(p, wording):
    before = repr(p.s)
    with refused(*wording.split("|")):
        AT_THE_CALL[wording](p)
    assert (repr(p.s), len(p.s.trace)) == (before, 0)


@pytest.mark.parametrize("wording", AFTER_OTHER_STEPS)
def test_a_step_that_conflicts_with_the_one_before(p, wording):
    with refused(*wording.split("|")):
        AFTER_OTHER_STEPS[wording](p)
    assert len(p.s.trace) == 1


@pytest.mark.parametrize("wording", AT_LOWERING)
def test_a_plan_that_cannot_be_lowered(p, wording):
    AT_LOWERING[wording](p)
    with refused(*wording.split("|")):
        tenloom.lower(p.s, [p.a, p.w, p.d])


def test_an_unrolled_loop_needs_a_bound():
    a = te.placeholder((te.var("n"),))
    s = start(b := a + 1)
    s[b].unroll(b.op.axis[0])
    with refused("unroll(i0)", "has no constant bound", "Split it by a constant"):
        tenloom.lower(s, [a, b])


def test_one_thread_cannot_store_for_all_in_a_loop_that_it_may_have_left():
    a = te.placeholder((8, 8), name="A")

    def before(i):
        j, k = te.reduce_axis((0, i), "j"), te.reduce_axis((0, 8), "k")
        return te.sum(a[j, k], axis=[j, k])

    s = start(b := te.compute((8,), before))
    s[b].bind(b.op.axis[0], thread())
    copy = s[s.cache_read(a, "shared", [b])]
    copy.compute_at(s[b], b.op.reduce_axis[0])
    copy.set_store_predicate(thread().var.equal(0))
    with refused("The trip count of j differs between threads"):
        tenloom.lower(s, [a, b])
