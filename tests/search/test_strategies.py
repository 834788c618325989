"""Strategies on a made-up landscape, and how a budget is spent."""

import functools
import itertools
import math
import sys
from dataclasses import replace

import pytest
from support.needs import needs_package
from support.tuning import fast, listed_task, matmul, one_element_off, outcomes, plain, sluggish, winner_for

from tenloom import ArgumentError, TenloomError, te
from tenloom.auto.choices import Choices
from tenloom.search import strategies
from tenloom.search.automatic import AutomaticSpace
from tenloom.search.history import History, Sample, Trial
from tenloom.search.records import Outcome
from tenloom.search.tasks import Task
from tenloom.target.machine import host


def walk(strategy, sizes, cost, budget=None, seed=0):
    """Drive a strategy as the engine does, and return the values that it tried."""
    task = listed_task(plain)
    history, tried = History(task, seed), []
    points = (point for point in itertools.chain([{}], strategy(history)) if point is not None)
    for point in points:
        choices = Choices(point)
        values = tuple(choices.pick(f"knob{at}", 0, range(size)) for at, size in enumerate(sizes))
        changed = {name: choice.value for name, choice in choices.made.items() if choice.value}
        history.mark(point)
        history.mark(changed)
        history.learn(choices.made)
        if values not in tried:
            tried.append(values)
            trial = Trial(task, replace(task.record(Outcome.OK, changed), seconds=cost(*values)), choices.made)
            history.samples.append(Sample(changed, 1 / trial.seconds))
            history.best = min(history.best or trial, trial, key=lambda each: each.seconds)
        if len(tried) == budget:
            break
    return tried


def test_the_grid_counts_in_mixed_radix_with_the_first_choice_fastest():
    assert walk(strategies.grid, (2, 3), lambda *_: 1) == [(0, 0), (1, 0), (0, 1), (1, 1), (0, 2), (1, 2)]
    assert walk(functools.partial(strategies.grid, indices=range(3, 5)), (2, 3), lambda *_: 1)[1:] == [(1, 1), (0, 2)]


@pytest.mark.parametrize("name", ["auto", "genetic", "grid", "random"])
def test_a_strategy_ends_when_it_has_tried_everything(name):
    tried = walk(strategies.STRATEGIES[name], (3, 2, 4), lambda a, b, c: 1 + a + b * c)
    assert sorted(tried) == list(itertools.product(range(3), range(2), range(4)))


def test_a_huge_space_is_sampled_without_being_listed():
    assert len(walk(strategies.at_random, [1000] * 10, lambda *_: 1, budget=20)) == 20


def test_descent_follows_a_slope_and_steps_over_a_bump():
    tried = walk(strategies.descent, (20, 20, 20), lambda a, b, c: 1 + abs(a - 13) + abs(b - 4) + 9 * (a == 6) + c)
    assert (13, 4, 0) in tried
    assert len(tried) < 200


def bowl(*values):
    return 1 + sum((value - best) ** 2 for value, best in zip(values, (9, 3, 14, 6, 11), strict=True))


def lowest(strategy):
    return math.prod(min(bowl(*each) for each in walk(strategy, [16] * 5, bowl, 120, seed)) for seed in range(3))


def test_breeding_beats_chance_and_the_cost_model_beats_breeding():
    needs_package("sklearn")
    blind, chance = lowest(functools.partial(strategies.evolution, learned=False)), lowest(strategies.at_random)
    assert lowest(strategies.evolution) < blind < chance
    assert lowest(functools.partial(strategies.genetic, population=12, mutation=0.3)) < chance


def test_without_the_extra_only_the_learned_strategy_is_refused(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn", None)
    assert len(walk(strategies.descent_then_evolution, (4, 4), lambda *_: 1)) == 16
    with pytest.raises(TenloomError, match=r"tenloom\[tune\]"):
        walk(strategies.evolution, (4, 4), lambda *_: 1)


def test_a_program_is_tried_once_unless_the_strategy_is_in_charge(tuned):
    assert len(tuned(listed_task(plain, plain, fast)).trials) == 2
    assert len(tuned(listed_task(plain, plain, fast), guided=False).trials) == 3


def test_budgets_of_trials_seconds_and_patience(tuned):
    makers = fast, sluggish, plain
    assert list(outcomes(tuned(listed_task(*makers), trials=2))) == ["fast", "sluggish"]
    assert list(outcomes(tuned(listed_task(*makers), seconds=1e-3))) == ["fast"]
    assert list(outcomes(tuned(listed_task(fast, one_element_off, plain), patience=1))) == ["fast", "one_element_off"]


def automatic(*shape, **options):
    return Task.automatic(str(shape), AutomaticSpace(matmul(*shape), host()), **options)


def test_the_budget_goes_where_the_time_is(tuned):
    rare, frequent = automatic(48, 64, 40), automatic(40, 64, 48, calls=10_000)
    tuner = tuned(rare, frequent, trials=8, strategy=strategies.descent)
    assert [trial.task for trial in tuner.trials] == [frequent] * 8


def test_a_gain_in_one_kernel_is_tried_on_one_like_it(tuned):
    def nothing(history):
        yield from [{"which": 1}] if history.task is first else [None]

    first, second = listed_task(sluggish, fast, calls=10**6), listed_task(sluggish, plain, args=matmul(38))
    tuner = tuned(first, second, strategy=nothing)
    assert [trial.trace for trial in tuner.trials if trial.task is second] == ["sluggish", "plain"]


def test_a_kernel_that_no_random_input_suits_is_left_out_with_a_warning(tuned):
    table, ids = te.placeholder((8,)), te.placeholder((4,), "int32")
    picky = listed_task(plain, fast, args=[table, ids, te.compute((4,), lambda i: table[ids[i] - 1000])])
    with pytest.raises(ArgumentError, match="Register inputs"):
        tuned(picky)
    with pytest.warns(UserWarning, match="left untuned"):
        assert len(tuned(picky, listed_task(plain, fast)).winners) == 1


def test_the_winner_of_the_nearest_shape_is_tried_right_after_the_default(tuned):
    near = winner_for(automatic(50, 64, 40).space)
    others = [winner_for(automatic(*shape).space, skip=1) for shape in [(48, 64, 40, "int32"), (480, 640, 400)]]
    tuner = tuned(automatic(48, 64, 40), trials=2, earlier=[*others, near], strategy=strategies.at_random)
    assert [trial.record.choices for trial in tuner.trials] == [{}, near.choices]
