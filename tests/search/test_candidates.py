"""Whatever a candidate does, it costs one trial and only a right one is chosen."""

from pathlib import Path

import numpy as np
import pytest
from support import tuning
from support.tuning import fast, listed_task, matmul, one_element_off, outcomes, plain, sluggish

import tenloom
from tenloom import te
from tenloom.ir.passes import prim_func_pass
from tenloom.ir.stmt import PrimFunc, Store, sequence
from tenloom.search.automatic import AutomaticSpace
from tenloom.search.buffers import Buffers
from tenloom.search.jobs import Timing
from tenloom.search.records import read_records
from tenloom.search.tasks import Task
from tenloom.target.machine import host


@pytest.mark.slow
def test_wrong_crashing_and_hanging_candidates_cost_one_trial_each(tuned, tmp_path):
    bad = {
        tuning.one_element_off: "wrong",
        tuning.segfault: "run-error",
        tuning.last_unwritten: "wrong",
        tuning.hang: "run-timeout",
        tuning.not_zeroed: "wrong",
        tuning.invalid: "invalid",
        tuning.unbuildable: "build-error",
    }
    task = listed_task(sluggish, *bad, fast)
    tuner = tuned(task, log=tmp_path / "log")
    assert outcomes(tuner) == {"sluggish": "ok", "fast": "ok", **{maker.__name__: end for maker, end in bad.items()}}
    assert tuner.winners[task].trace == "fast"
    assert tuner.winners[task].speedup > 2
    *trials, winner = read_records(tmp_path / "log")
    assert trials == [trial.record for trial in tuner.trials]
    assert winner == tuner.winners[task]
    messages = " ".join(record.message for record in trials)
    for cause in ("C[17, 11] is", "C[36, 28] is nan", "the worker was killed", "did not finish", "tiles do not fit"):
        assert cause in messages


def test_a_wrong_default_is_not_the_standard_for_the_others(tuned):
    task = listed_task(one_element_off, plain)
    tuner = tuned(task)
    assert outcomes(tuner) == {"one_element_off": "wrong", "plain": "ok"}
    assert tuner.winners[task].trace == "plain"


def test_a_candidate_that_changes_an_input_is_wrong_and_harms_no_other(tuned):
    def scribbling(*args):
        function = plain(*args)
        first = function.params[0]
        scribble = Store(first, (te.const(0), te.const(0)), te.const(7.0))
        return PrimFunc(function.params, sequence([function.body, scribble]))

    assert outcomes(tuned(listed_task(plain, scribbling, fast))) == {"plain": "ok", "scribbling": "wrong", "fast": "ok"}


@pytest.mark.parametrize(("dtype", "out"), [("int8", "int32"), ("uint8", "uint8"), ("float64", "float64")])
def test_each_dtype_gets_inputs_that_tell_right_from_wrong(tuned, dtype, out):
    def zeros(a, b, c):
        return plain(a, b, te.compute(c.shape, lambda i, j: te.const(0, out), "C"))

    tuner = tuned(listed_task(fast, zeros, one_element_off, tuning.not_zeroed, args=matmul(dtype=dtype, out=out)))
    assert outcomes(tuner) == {"fast": "ok", "zeros": "wrong", "one_element_off": "wrong", "not_zeroed": "wrong"}


def test_another_order_of_a_long_sum_is_right_but_less_precision_is_not(tuned):
    def backwards(a, b, c):
        k = te.reduce_axis((0, 3001), "k")
        return plain(a, b, te.compute(c.shape, lambda i, j: te.sum(a[i, 3000 - k] * b[3000 - k, j], k)))

    def halves(a, b, c):
        k = te.reduce_axis((0, 3001), "k")
        coarse = te.compute(a.shape, lambda i, j: a[i, j].astype("bfloat16").astype("float32"))
        return plain(a, b, te.compute(c.shape, lambda i, j: te.sum(coarse[i, k] * b[k, j], k)))

    args = matmul(19, 13, 3001)
    expected = {"plain": "ok", "backwards": "ok", "halves": "wrong"}
    task = listed_task(plain, backwards, halves, args=args)
    assert outcomes(tuned(task)) == expected
    # The same holds when the definition is a function of loops, with no formula to consult.
    assert outcomes(tuned(Task("loops", te.create_prim_func(args), task.space, host()))) == expected


def test_indices_are_valid_and_varied_and_logarithms_get_positive_inputs(tuned):
    table, ids = te.placeholder((11, 5), name="table"), te.placeholder((40,), "int64", "ids")
    shifted = te.compute((40,), lambda i: ids[i] + 0 * i, "shifted")
    found = te.compute((40, 5), lambda i, j: te.log(table[shifted[i], j]), "found")

    def first_row(table, ids, found):
        return plain(table, ids, te.compute((40, 5), lambda i, j: te.log(table[0, j])))

    tuner = tuned(listed_task(plain, first_row, args=[table, ids, found]))
    assert outcomes(tuner) == {"plain": "ok", "first_row": "wrong"}
    _, indices, expected = tuner.explorations[0].oracle.fixture.arguments
    assert len(set(indices)) > 5
    assert np.isfinite(expected).all()


def test_loops_that_add_to_their_output_start_from_the_same_values(tuned):
    args = matmul()
    task = Task("adding", tuning.not_zeroed(*args), tuning.Listed(args, [tuning.not_zeroed, plain]), host())
    assert outcomes(tuned(task)) == {"not_zeroed": "ok", "plain": "wrong"}


def test_without_checking_nothing_is_wrong(tuned):
    tuner = tuned(listed_task(plain, one_element_off), options={"check": False})
    assert set(outcomes(tuner).values()) == {"ok"}


def test_the_default_stays_when_nothing_is_faster(tuned):
    task = listed_task(fast, sluggish)
    tuner = tuned(task)
    assert (tuner.winners[task].choices, tuner.winners[task].speedup) == ({}, 1)
    # One that is clearly slower is cut off.
    assert len(tuner.trials[1].times) < len(tuner.trials[0].times)


def test_a_lucky_timing_does_not_survive_the_final_comparison(tuned):
    def flatter(trial):
        if trial.record.choices:
            object.__setattr__(trial.record, "seconds", 1e-9)

    task = listed_task(fast, sluggish)
    assert tuned(task, callbacks=[flatter]).winners[task].choices == {}


def test_a_gain_that_needs_aligned_arrays_is_kept_only_in_a_model(tuned):
    lone = listed_task(sluggish, tuning.slow_off_cache_lines)
    tuner = tuned(lone)
    assert tuner.explorations[0].history.best.record.choices == {"which": 1}
    assert tuner.winners[lone].choices == {}
    layer = listed_task(sluggish, tuning.slow_off_cache_lines, weight_bytes=1 << 16)
    assert tuned(layer).winners[layer].choices == {"which": 1}


def test_exact_timing_gives_each_candidate_its_repeats(tuned):
    tuner = tuned(listed_task(fast, sluggish), options={"timing": Timing(2, 3, 0, adaptive=False)}, guided=False)
    assert [len(trial.times) for trial in tuner.trials] == [3, 3]
    assert min(tuner.trials[1].times) >= 0.003


def test_the_users_own_passes_apply_to_candidates(tuned):
    seen = []

    @prim_func_pass(opt_level=0)
    def watching(function, module, context):
        seen.append(function)
        return function

    with tenloom.PassContext(config={"tir.add_lower_pass": [(1, watching)]}):
        assert outcomes(tuned(listed_task(plain, fast), options={"check": False})) == {"plain": "ok", "fast": "ok"}
    assert len(seen) == 2


def registered(folder=None, **arrays):
    buffers = Buffers(folder)
    for name, array in arrays.items():
        buffers.register(name, array)
    return buffers


@pytest.fixture
def arrays():
    random = np.random.default_rng(1)
    a, b = random.standard_normal((37, 53), "f"), random.standard_normal((53, 29), "f")
    return {"A": a, "B": b, "C": a @ b}


def test_expected_outputs_are_the_standard_and_are_saved_for_later(tuned, arrays, tmp_path):
    right = listed_task(plain, one_element_off, buffers=registered(tmp_path / "right", **arrays))
    assert outcomes(tuned(right)) == {"plain": "ok", "one_element_off": "wrong"}
    arrays["C"][17, 11] += 1
    for buffers in (registered(tmp_path, **arrays), registered(tmp_path)):
        task = listed_task(plain, one_element_off, buffers=buffers)
        assert outcomes(tuned(task)) == {"plain": "wrong", "one_element_off": "ok"}


def test_registered_inputs_are_what_candidates_run_on(tuned, arrays):
    def wrong_on_large_values(a, b, c):
        return plain(a, b, te.compute(c.shape, lambda i, j: te.min(c[i, j], 100.0)))

    makers = plain, wrong_on_large_values
    assert outcomes(tuned(listed_task(*makers)))["wrong_on_large_values"] == "ok"
    task = listed_task(*makers, buffers=registered(A=arrays["A"] * 100))
    assert outcomes(tuned(task))["wrong_on_large_values"] == "wrong"


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"X": np.zeros(3, "f")}, "no array 'X'.*\n.*A, B, C"),
        ({"A": np.zeros((53, 37), "f")}, r"is float32\[53, 37\], but must be float32\[37, 53\]"),
        ({"A": np.zeros((37, 53))}, "is float64"),
        ({"A": np.zeros((37, 53), "f"), "C": np.zeros((37, 29), "f")}, "needs every input.*\n.*Give B"),
    ],
)
def test_buffers_must_fit(given, message, tmp_path):
    with pytest.raises(tenloom.ArgumentError, match=message):
        registered(tmp_path, **given).of(listed_task(plain))
    assert list(tmp_path.iterdir()) == []


def test_saved_buffers_keep_any_dtype_and_damage_is_reported(tmp_path):
    task = listed_task(plain, args=matmul(2, 2, 3, "bfloat16"))
    a = np.arange(6).reshape(2, 3).astype("bfloat16")
    registered(tmp_path, A=a).of(task)
    [(position, found)] = registered(tmp_path).of(task).items()
    assert (position, found.dtype, found.tolist()) == (0, a.dtype, a.tolist())
    [path] = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(tenloom.FormatError, match=path.name):
        registered(tmp_path).of(task)


def _unusual_programs():
    x, ids, scale = te.placeholder((9, 31), name="x"), te.placeholder((9,), "int32", "ids"), te.var("scale", "float32")
    k = te.reduce_axis((0, 31), "k")
    state = te.placeholder((9, 31), name="state")
    first, step = te.compute((1, 31), lambda _, j: x[0, j]), te.compute((9, 31), lambda t, j: state[t - 1, j] + x[t, j])
    total = te.compute((9,), lambda i: te.sum(x[i, k], k))
    return {
        "scalars": [x, scale, te.compute((), lambda: te.sum(x[0, k] * scale, k))],
        "empty": matmul(0, 5, 3),
        "booleans": [x, te.compute(x.shape, lambda i, j: x[i, j] > 0)],
        "rounded to integers": [x, te.compute((9,), lambda i: (total[i] * 1000).astype("int32"))],
        "two outputs, one first": [total, x, te.compute(x.shape, lambda i, j: x[i, j] / total[i])],
        "shifted index": [x, ids, te.compute((9,), lambda i: x[i, ids[i] + 29])],
        "scan": [x, te.scan(first, step, state, inputs=[x])],
        "float16": matmul(dtype="float16"),
        "bfloat16": matmul(dtype="bfloat16", out="float32"),
        "large": matmul(300, 400, 300),
    }


@pytest.mark.parametrize("name", _unusual_programs())
def test_right_schedules_of_any_kind_of_program_pass(tuned, name):
    task = Task.automatic(name, AutomaticSpace(_unusual_programs()[name], host()), sizes={"scale": 0.5})
    tuner = tuned(task, trials=2)
    assert {(trial.record.outcome, trial.record.message) for trial in tuner.trials} == {("ok", "")}
    assert task in tuner.winners


def test_saved_buffers_of_the_first_format_still_load():
    [(position, found)] = (
        Buffers(Path(__file__).with_name("buffers_format_1")).of(listed_task(plain, args=matmul(2, 2, 3))).items()
    )
    assert (position, found.dtype) == (0, "float32")
    np.testing.assert_array_equal(found, np.eye(2, 3))
