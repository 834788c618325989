"""A schedule's steps as JSON and as Python, and their replay."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
from fuzzing.te_steps import loops_intrinsic
from support.programs import matmul, small_integers, vector_add
from support.schedules import assert_gives, refused, start

import tenloom
from tenloom import te
from tenloom.cli import programs
from tenloom.ir.equality import assert_structural_equal

SAMPLE = Path(__file__).with_name("trace_v1.json")


def by_hand(a, b, c):
    s = start(c)
    s[a].transform_layout(lambda i, k: [k, i])
    total = s.cache_write(c, "local")
    rows, columns, _, j = s[c].tile(*c.op.axis, 4, 8)
    tiles = s[c].fuse(rows, columns)
    s[c].bind(tiles, te.thread_axis("vthread"))
    s[c].vectorize(j)
    s[total].compute_at(s[c], tiles)
    outer, inner = s[total].split(s[total].op.reduce_axis[0], nparts=3)
    s[total].reorder(outer, inner, *s[total].op.axis)
    s[total].pragma(inner, "auto_unroll_max_step", 8)
    copy = s.cache_read(b, "local", [total])
    s[copy].compute_at(s[total], outer)
    s[copy].double_buffer()
    return s


def replays(trace):
    namespace = {}
    exec(trace.as_python(), namespace)
    return trace.apply, te.Trace.from_json(json.dumps(trace.as_json())).apply, namespace["apply_steps"]


@pytest.mark.parametrize(
    "program",
    [
        lambda: programs.matmul(97, 101, 300),
        lambda: programs.matmul(*map(te.var, "mnk")),
        lambda: programs.conv2d((1, 16, 9, 9), 24, 3, 1),
        lambda: programs.softmax(33, 70),
        lambda: programs.layer_norm(33, 70),
    ],
    ids=["matmul", "symbolic", "conv2d", "softmax", "layer_norm"],
)
def test_an_automatic_schedule_replays_to_equal_loops(program):
    args = program()
    s = tenloom.auto_schedule(args)
    loops = tenloom.lower(s, args)
    assert len(s.trace) > 2
    for replay in replays(s.trace):
        twin = program()
        again = replay(start(twin[-1]))
        assert_structural_equal(tenloom.lower(again, twin), loops)
        assert again.trace == s.trace


def test_the_python_reads_as_a_person_would_write_it():
    c = vector_add(10)[2]
    s = start(c)
    s[c].vectorize(s[c].split(c.op.axis[0], factor=4)[1])
    assert s.trace.as_python().split("\n    ") == [
        "def apply_steps(s):",
        "A, B, C = s.tensors",
        "[i] = s[C].op.axis",
        "i_outer, i_inner = s[C].split(i, factor=4)",
        "s[C].vectorize(i_inner)",
        "return s\n",
    ]


@pytest.mark.parametrize("saved", [str, str.encode, lambda text: "\ufeff" + text.replace("\n", "\r\n"), json.loads])
def test_the_stored_sample_applies_to_other_sizes(saved):
    args, left, right = matmul(9, 10, 7), small_integers(9, 7), small_integers(7, 10)
    s = te.Trace.from_json(saved(SAMPLE.read_text())).apply(start(args[2]))
    assert s.trace == by_hand(*args).trace
    assert_gives(s, args, [left.T.copy(), right], left @ right)


@pytest.mark.parametrize("name", ["class", "s", "te", "a b", 'x"); import os #', "line\nbreak", "名", ""])
def test_any_name_stays_a_name(name):
    def program():
        a = te.placeholder((4,), name=name)
        return te.compute((4,), lambda s: a[s], name)

    s = start(b := program())
    s[b].split(b.op.axis[0], 2)
    assert all(replay(start(program())).trace == s.trace for replay in replays(s.trace))


def test_an_intrinsic_is_passed_by_name():
    intrinsic, c = loops_intrinsic(vector_add(4)[2].op, (1, 0, 0)), vector_add(8)[2]
    s = start(c)
    s[c].tensorize(s[c].split(c.op.axis[0], 4)[1], intrinsic)
    stored = te.Trace.from_json(s.trace.as_json())
    with refused("this trace needs loops="):
        stored.apply(start(c))
    assert stored.apply(start(c), loops=intrinsic).trace == s.trace


def test_version_1_keeps_the_float16_partial_results_that_its_intrinsic_takes():
    def row_sums(*shape):
        a, k = te.placeholder(shape, "float16", name="A"), te.reduce_axis((0, shape[-1]), "k")
        return a, te.compute(shape[:-1] or (1,), lambda i: te.sum(a[i, k] if shape[1:] else a[k], axis=k), name="B")

    (a, b), intrinsic = row_sums(3, 16), loops_intrinsic(row_sums(4)[1].op, (1, 1, 1))
    s = te.Trace.from_json(SAMPLE.with_name("trace_v1_float16.json").read_text()).apply(start(b), sum4=intrinsic)
    values = np.arange(48, dtype="float16").reshape(3, 16)
    assert_gives(s, [a, b], [values], values.sum(1))
    assert te.Trace.from_json(s.trace.as_json()).apply(start(b), loops=intrinsic).trace == s.trace


def test_a_trace_of_another_program():
    with refused("of another program", "It has A, a placeholder of rank 2"):
        te.Trace.from_json(SAMPLE.read_text()).apply(start(vector_add(4)[2]))


def test_if_one_step_fails_none_is_taken():
    data = json.loads(SAMPLE.read_text())
    data["steps"].append({"do": "compute_inline", "on": {"stage": "C"}})
    s = start(matmul(9, 10, 7)[2])
    before = repr(s)
    with refused(f"step {len(data['steps'])} of the trace", "C is an output"):
        te.Trace.from_json(data).apply(s)
    assert (repr(s), len(s.trace)) == (before, 0)


@pytest.mark.parametrize(
    ("change", "wording"),
    [
        (lambda text: text[:100], "not JSON"),
        (lambda text: "[" * 100_000, "not JSON"),
        (lambda text: "[[], []]", "not the trace of a te schedule"),
        (lambda text: text.replace('"version": 1', '"version": 3'), "A newer Tenloom wrote it"),
        (lambda text: text.replace('"vectorize"', '"__init__"'), "the name of a primitive"),
        (lambda text: text.replace('"ref": "B"', '"ref": "exit()"'), "a name that an earlier step gives"),
    ],
)
def test_damaged_text(change, wording):
    with pytest.raises(tenloom.FormatError, match=wording):
        te.Trace.from_json(change(SAMPLE.read_text()))


def _slots(value):
    for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
        yield value, key
        yield from _slots(value[key])


def test_mutants_apply_or_are_refused_clearly():
    rng, args, outcomes = random.Random(0), matmul(9, 10, 7), set()
    for _ in range(1000):
        data = json.loads(SAMPLE.read_text())
        slots = list(_slots(data["steps"]))
        (holder, key), (source, its_key) = rng.sample(slots, 2)
        odd = [None, True, -1, 0, 2**63, 1.5, "", "local", [], {}, [[]], {"op": "const", "dtype": "int8", "of": [999]}]
        if rng.random() < 0.1:
            del holder[key]
        else:
            holder[key] = rng.choice(odd) if rng.random() < 0.4 else json.loads(json.dumps(source[its_key]))
        try:
            trace = te.Trace.from_json(data)
            compile(trace.as_python(), "mutant", "exec")
            trace.apply(start(args[2])).trace.as_json()
            outcomes.add(None)
        except (tenloom.FormatError, tenloom.ScheduleError) as error:
            outcomes.add(type(error))
    assert outcomes == {None, tenloom.FormatError, tenloom.ScheduleError}
