"""Tuning the choices of a schedule written by hand."""

import dataclasses

import numpy as np
import pytest

import tenloom
from tenloom import ArgumentError, te

X = te.placeholder((37, 50), name="X")
Y = te.compute((50, 37), lambda i, j: X[j, i] + 1, name="Y")


def test_every_choice_is_tried_and_the_winner_is_built(tmp_path):
    asked = []

    def tiled(choices):
        schedule = te.create_schedule(Y.op)
        asked.append(choices.pick("tile", 8, [0, 4]))  # A split by 0 is refused.
        schedule[Y].split(Y.op.axis[1], asked[-1])
        return schedule

    result = tenloom.tune([X, Y], schedule=tiled, trials=8, records=tmp_path / "log.jsonl")
    assert set(asked) == {0, 4, 8}
    records = tenloom.Records(tmp_path / "log.jsonl")
    x, y = np.random.default_rng(0).random((37, 50), "float32"), np.empty((50, 37), "float32")
    tenloom.kernel([X, Y], schedule=tiled, records=records)(x, y)
    assert (y == x.T + 1).all()
    assert records.used[0].record.winner
    assert asked[-1] == result.winners[0].choices.get("tile", 8)


def test_a_finished_schedule_is_told_how_to_be_tuned():
    with pytest.raises(ArgumentError, match=r"(?s)no choices left.*schedule=function"):
        tenloom.tune(te.create_schedule(Y.op))
    with pytest.raises(ArgumentError, match="schedule= is a Schedule"):
        tenloom.tune([X, Y], schedule=te.create_schedule(Y.op))


def test_a_block_schedule_is_tuned_by_its_picks_and_its_samples(tmp_path):
    function, asked = te.create_prim_func([X, Y]), []

    def tiled(sch, choices):
        i, _ = sch.get_loops("Y")
        factors = sch.sample_perfect_tile(i, 2, max_innermost_factor=2)
        _, inner = sch.split(i, factors)
        asked.append((sch.get(factors[1]), choices.flag("unroll", False)))
        if asked[-1][1]:
            sch.unroll(inner)

    result = tenloom.tune(function, schedule=tiled, trials=8, records=tmp_path / "log.jsonl")
    assert set(asked) == {(1, False), (1, True), (2, False), (2, True)}
    assert {trial.outcome for trial in result.trials} == {"ok"}
    chosen = next(trial for trial in result.trials if len(trial.choices) == 2)
    records = tenloom.Records(dataclasses.replace(chosen, winner=True))
    x, y = np.random.default_rng(0).random((37, 50), "float32"), np.empty((50, 37), "float32")
    tenloom.kernel(function, schedule=tiled, records=records)(x, y)
    assert (y == x.T + 1).all()
    assert asked[-1] == (1, True)
    with pytest.raises(ArgumentError, match=r"does not take \(sch, choices\)"):
        tenloom.tune(function, schedule=lambda choices: None)
    with pytest.raises(ArgumentError, match="no automatic schedule"):
        tenloom.tune(function)
