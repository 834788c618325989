"""The tuning page says what the tuner said."""

import json
from pathlib import Path

import pytest
from support.tuning import fast, invalid, listed_task, matmul, sluggish
from view.examples import write_search

import tenloom
from tenloom.api.tuning import TuningResult
from tenloom.base.text import duration_text
from tenloom.search.records import read_records
from tenloom.search.strategies import grid
from tenloom.search.tuner import Tuner


def searches(path):
    return tenloom.view(path)._content.searches


@pytest.mark.slow
def test_both_outcomes_and_their_total_are_the_tuners_own(tmp_path):
    path = tmp_path / "tuning.jsonl"
    write_search(path, [4e-3, 1e-3], (1, 1e-3), "of an earlier search")
    tasks = [listed_task(sluggish, invalid, fast, calls=3), listed_task(fast, sluggish, args=matmul(8), calls=50)]
    with Tuner(tasks, strategy=grid, log=path) as tuner:
        tuner.tune(trials=5)
    improved, kept = (tuner.winners[task] for task in tasks)
    assert (improved.choices, kept.choices) == ({"which": 2}, {})

    content = tenloom.view(path)._content
    shown = {each.outcome: each for each in content.searches[1:]}
    assert shown["tuned"].verdict.endswith(f"wins: {improved.speedup:.2f} times as fast as the default")
    assert shown["tuned"].trials[shown["tuned"].winner].choices == "which=2"
    assert dict(shown["tuned"].facts) == {
        "Default": duration_text(improved.default_seconds),
        "Winner": duration_text(improved.seconds),
        "Choices": "which=2",
        "Calls in a run": "3",
        "Trials": "3 (1 invalid)",
    }
    assert shown["default"].winner == shown["default"].default == 0
    assert dict(shown["default"].facts)["Default"] == duration_text(kept.seconds)
    reported = repr(TuningResult([], [], 0, tuner.status().speedup)).partition(": ")[2]
    assert content.facts[-1] == f"latest search, of 2 workloads: {reported}"


@pytest.mark.slow
def test_the_page_of_tunes_records_has_tunes_own_words(tmp_path):
    result = tenloom.tune(matmul(), trials=1, records=tmp_path / "tuning.jsonl")
    assert tenloom.view(tmp_path / "tuning.jsonl")._content.facts[-1] == repr(result).partition(": ")[2]


def test_a_lucky_trial_does_not_win_when_the_default_was_kept(tmp_path, capsys):
    path = write_search(tmp_path / "tuning.jsonl", [1e-3, 0.94e-3], (0, 1.01e-3))
    assert [(each.outcome, each.winner) for each in searches(path)] == [("default", 0)]
    tenloom.view(path).show()
    assert "matmul: The default is the fastest, and was kept" in capsys.readouterr().out


def test_a_search_that_did_not_finish_claims_no_gain(tmp_path):
    (search,) = searches(write_search(tmp_path / "tuning.jsonl", [4e-3, 2e-3, 3e-3]))
    assert search.verdict == "The search did not finish. Builds take trial 2"
    assert dict(search.facts)["Unconfirmed"] == "2 ms"


def test_records_of_the_first_release_have_their_verdict():
    (search,) = searches(Path(__file__).parents[1] / "search" / "format_1.jsonl")
    assert search.verdict == "An earlier trial wins: 1.25 times as fast as the default"
    assert dict(search.facts)["Choices"] == "0.tile_vectors=4"


def test_a_winners_optional_fields_are_read_and_checked(tmp_path):
    path = write_search(tmp_path / "tuning.jsonl", [4e-3, 2e-3], (1, 2e-3))
    *trials, winner = path.read_text().splitlines()
    stored = json.loads(winner) | {"search": 1798230901.5, "calls": 2, "unit": "cycles"}
    path.write_text("\n".join([*trials, json.dumps(stored), ""]))
    assert read_records(path)[-1].to_json() == stored
    assert dict(searches(path)[0].facts)["Winner"] == "2,000,000 cycles"
    path.write_text("\n".join([*trials, json.dumps(stored | {"calls": "2"}), ""]))
    with pytest.warns(UserWarning, match="its calls is missing or damaged"):
        assert len(read_records(path)) == 2
