"""`schedule_record` and `primitive_record`."""

import numpy as np
import pytest
from view.examples import recording

import tenloom
from tenloom import te


def program():
    X = te.placeholder((7, 5, 3, 11), name="X")
    k = te.reduce_axis((0, 11), "k")
    twice = te.compute(X.shape, lambda a, b, c, d: X[a, b, c, d] * 2, name="twice")
    Y = te.compute((7, 5, 3), lambda i, j, m: te.sum(twice[i, j, m, k], axis=k), name="Y")
    with recording():
        return te.create_schedule(Y.op), X, twice, Y


def loops(stage):
    return [axis.name for axis in stage.leaf_iter_vars]


def test_the_option_is_read_when_the_schedule_is_created():
    _, _, _, Y = program()
    s = te.create_schedule(Y.op)
    with recording():
        s[Y].split(Y.op.axis[0], 2)
    assert not s.keep_schedule_record
    assert (s.primitive_record, list(s.schedule_record)) == ([], [])


@pytest.mark.parametrize(
    ("step", "names"),
    [
        (lambda s, T, Y: s[Y].split(Y.op.axis[0], 2), ["split"]),
        (lambda s, T, Y: s[Y].split(Y.op.axis[0], None, 2), ["split_by_nparts"]),
        (lambda s, T, Y: s[Y].tile(*Y.op.axis[:2], 2, 2), ["split", "split", "reorder"]),
        (lambda s, T, Y: s[Y].fuse(), ["fuse"]),
        (lambda s, T, Y: s[Y].fuse(Y.op.axis[0]), ["fuse"]),
        (lambda s, T, Y: s[Y].fuse(*Y.op.axis[:2]), ["fuse"] * 2),
        (lambda s, T, Y: s[T].fuse(*T.op.axis), ["fuse"] * 4),
        (lambda s, T, Y: s[Y].pragma(Y.op.axis[2], "unroll"), ["unroll"]),
        (lambda s, T, Y: s[Y].pragma(Y.op.axis[2], pragma_type="vectorize"), ["vectorize"]),
        (lambda s, T, Y: s[Y].pragma(Y.op.axis[0], "auto_unroll_max_step", 4), ["pragma"]),
        (lambda s, T, Y: s.cache_read(T, "local", [Y]), ["set_scope"]),
        (lambda s, T, Y: s.cache_write(Y, "local"), ["set_scope"]),
        (lambda s, T, Y: s[T].transform_layout(lambda *at: at[::-1]), ["transform_layout", "set_axis_separators"]),
        (lambda s, T, Y: s[T].compute_inline(), ["compute_inline"]),
        (lambda s, T, Y: s.rfactor(Y, Y.op.reduce_axis[0]), []),
        (lambda s, T, Y: s.create_group(T, T, include_inputs=True), []),
        (lambda s, T, Y: s.normalize(), []),
    ],
)
def test_steps_have_their_classic_names(step, names):
    s, _, twice, Y = program()
    step(s, twice, Y)
    assert s.primitive_record == ["vanilla", *names]
    assert len(s.schedule_record) == 1 + len(names)


def test_compound_steps_show_their_halfway_states():
    s, _, twice, Y = program()
    outer, *_ = s[Y].tile(*Y.op.axis[:2], 2, 3)
    s[twice].fuse(*twice.op.axis[:3])
    assert [" ".join(loops(each[Y])) for each in s.schedule_record[:4]] == [
        "i j m k",
        "i.outer i.inner j m k",
        "i.outer i.inner j.outer j.inner m k",
        "i.outer j.outer i.inner j.inner m k",
    ]
    assert s.schedule_record[1][Y].leaf_iter_vars[0] is outer
    assert [loops(each[twice])[0] for each in s.schedule_record[3:]] == ["a", "a.b.fused", "a.b.c.fused", "a.b.c.fused"]


def test_every_snapshot_builds_and_has_a_trace_of_its_own():
    s, X, twice, Y = program()
    cache = s.cache_write(Y, "local")
    s[twice].fuse(*twice.op.axis[1:])
    _, column, _, _ = s[Y].tile(*Y.op.axis[:2], 2, 3)
    s[cache].compute_at(s[Y], column)
    s[twice].compute_inline()
    x = np.random.default_rng(0).random((7, 5, 3, 11), np.float32)
    for snapshot in s.schedule_record:
        y = np.full((7, 5, 3), np.nan, np.float32)
        tenloom.build(snapshot.normalize(), [X, Y])(x, y)
        np.testing.assert_allclose(y, 2 * x.sum(-1), rtol=1e-5)
        assert repr(snapshot.trace.apply(te.create_schedule(Y.op))) == repr(snapshot)


def test_snapshots_and_the_schedule_do_not_touch_each_other():
    s, _, twice, Y = program()
    s[twice].compute_at(s[Y], Y.op.axis[0])
    early = s.schedule_record[1]
    before = repr(early)
    cache = s.cache_write(Y, "local")
    assert repr(early) == before
    assert early[twice].attach_stage is early[Y]
    with pytest.raises(tenloom.ScheduleError, match="not part of this schedule"):
        s.schedule_record[1][cache]
    early[Y].split(Y.op.axis[1], 2)
    assert repr(s.schedule_record[1]) == before
    assert s.primitive_record == ["vanilla", "compute_at", "set_scope"]


def test_a_normalized_schedule_carries_the_record_on():
    s, _, twice, Y = program()
    s[twice].compute_at(s[Y], Y.op.axis[0])
    other = s.normalize()
    other[Y].unroll(Y.op.axis[2])
    assert (s.primitive_record[-1], other.primitive_record[-1]) == ("compute_at", "unroll")
    assert [repr(each) for each in other.schedule_record[:2]] == [repr(each) for each in s.schedule_record]


def test_refused_steps_and_failed_traces_leave_no_entry():
    s, _, twice, Y = program()
    with pytest.raises(tenloom.ScheduleError):
        s[Y].tile(*Y.op.axis[:2], 2, 0)
    other = te.create_schedule(Y.op)
    other[twice].compute_inline()
    other[Y].split(Y.op.axis[0], 2)
    s[Y].unroll(Y.op.axis[0])
    with pytest.raises(tenloom.ScheduleError):
        other.trace.apply(s)
    assert s.primitive_record == ["vanilla", "unroll"]
