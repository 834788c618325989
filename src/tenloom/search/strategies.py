"""Search strategies. Each yields points to try, and None when it needs the results so far before it goes on.

The engine takes a batch at a time and drops repeats, so a strategy may read the history at any moment.
"""

import importlib.util
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tenloom.base.extras import imported
from tenloom.search.history import History, Point, Sample

Points = Iterator[Point | None]
Strategy = Callable[[History], Points]
# Turns the speeds that were measured into what the cost model is fitted to.
Objective = Callable[[np.ndarray[Any, Any]], Any]

_FARTHEST_STEP = 16
_MOST_SHUFFLED = 1 << 16
_PARENTS, _CHILDREN = 12, 384
_LEAST_TO_LEARN_FROM, _MOST_TO_LEARN_FROM = 12, 1000
# Of each batch, this share is not the model's pick, which keeps it from confirming its own mistakes.
_EXPLORING = 0.25


def _at_index(history: History, names: Sequence[str], index: int) -> Point:
    """Read a number in mixed radix. The first choice varies fastest."""
    point = {}
    for name in names:
        candidates = history.knobs[name].candidates
        index, digit = divmod(index, len(candidates))
        point[name] = candidates[digit]
    return point


def _size(history: History) -> int:
    return math.prod(len(knob.candidates) for knob in history.knobs.values())


def grid(history: History, indices: range | None = None) -> Points:
    """Grid search: go through the space in order, or through some `indices` of it."""
    names = list(history.knobs)
    for index in range(_size(history)) if indices is None else indices:
        yield _at_index(history, names, index)


def at_random(history: History, indices: range | None = None) -> Points:
    """Random search: go through the space in random order, or through some `indices` of it."""
    while True:
        size, names = _size(history), list(history.knobs)
        start, stop = (0, size) if indices is None else (indices.start, indices.stop)
        if stop - start <= _MOST_SHUFFLED:
            order = history.random.sample(range(start, stop), stop - start)
        else:
            order = [history.random.randrange(start, stop) for _ in range(_CHILDREN)]
        yield from (_at_index(history, names, index) for index in order)
        if stop - start <= _MOST_SHUFFLED and _size(history) == size:
            return


def descent(history: History) -> Points:
    """Coordinate descent: move one knob of the best point to its neighbours, and farther if those are no better."""
    yield None
    reach = 1
    while history.best is not None and reach <= _FARTHEST_STEP:
        start = history.best
        for name in start.made:
            for step in (sign * distance for distance in range(1, reach + 1) for sign in (1, -1)):
                best = history.best
                if name in best.made:
                    value, _, candidates = best.made[name]
                    if 0 <= (position := candidates.index(value) + step) < len(candidates):
                        yield {**best.record.choices, name: candidates[position]}
        yield None
        reach = reach * 4 if history.best is start else 1


def _mutated(history: History, point: Point, names: Sequence[str]) -> Point:
    rng, child = history.random, dict(point)
    for name in names:
        knob = history.knobs[name]
        value = child.pop(name, knob.default)
        if rng.random() < 0.5:
            nearest = min(range(len(knob.candidates)), key=lambda at: abs(knob.candidates[at] - value))
            value = knob.candidates[max(0, min(nearest + rng.choice((-2, -1, 1, 2)), len(knob.candidates) - 1))]
        else:
            value = rng.choice(knob.candidates)
        child[name] = value
    return child


def _crossed(history: History, a: Point, b: Point) -> Point:
    parents = {name: history.random.choice((a, b)) for name in history.knobs}
    return {name: parent[name] for name, parent in parents.items() if name in parent}


def _fittest(samples: Sequence[Sample], count: int) -> list[Sample]:
    return sorted((sample for sample in samples if sample.speed), key=lambda sample: -sample.speed)[:count]


def _offspring(history: History) -> list[Point]:
    """Return new points near the best ones, in random order."""
    rng, names = history.random, list(history.knobs)
    parents = [sample.point for sample in _fittest(history.samples, _PARENTS)] or [{}]
    weights = [1 / (1 + rank) for rank in range(len(parents))]
    children: dict[frozenset[tuple[str, int]], Point] = {}
    for _ in range(_CHILDREN):
        a, b = rng.choices(parents, weights, k=2)
        changed = rng.sample(names, min(len(names), rng.choice((1, 2, 2, 3, 4))))
        child = _mutated(history, _crossed(history, a, b) if rng.random() < 0.3 else a, changed)
        if history.is_new(child):
            children[frozenset(child.items())] = child
    return list(children.values())


def has_cost_model() -> bool:
    """Tell whether the `tune` extra is installed."""
    return importlib.util.find_spec("sklearn") is not None


def _by_predicted_speed(history: History, points: Sequence[Point], objective: Objective = np.asarray) -> list[Point]:
    from sklearn.ensemble import GradientBoostingRegressor  # Slow to import. It starts no threads.

    def features(listed: Sequence[Point]) -> list[list[float]]:
        return [history.task.space.features(history.values(point)) for point in listed]

    samples = history.samples[-_MOST_TO_LEARN_FROM:]
    speeds = np.array([sample.speed for sample in samples])
    seed = history.random.getrandbits(31)
    model = GradientBoostingRegressor(n_estimators=40, learning_rate=0.2, max_depth=4, random_state=seed)
    # Only the order among the fast ones matters.
    weights = 0.1 + speeds / speeds.max()
    model.fit(features([sample.point for sample in samples]), objective(speeds), sample_weight=weights)
    return [points[at] for at in np.argsort(-model.predict(features(points)), kind="stable")]


def evolution(history: History, learned: bool = True, batch: int = 16, objective: Objective = np.asarray) -> Points:
    """Evolutionary search from the best points. If `learned`, a cost model picks which children to try."""
    if learned:
        imported("sklearn", "tune")
    yield None
    while children := _offspring(history):
        if learned and len(history.samples) >= _LEAST_TO_LEARN_FROM and history.best is not None:
            picks = _by_predicted_speed(history, children, objective)[: math.ceil(batch * (1 - _EXPLORING))]
            children = [*picks, *(child for child in children if child not in picks)]
        yield from children[:batch]
    yield from at_random(history)


def genetic(history: History, population: int = 100, elites: int = 3, mutation: float = 0.1) -> Points:
    """A genetic algorithm with elitism, in which parents are chosen in proportion to their speed."""
    rng, fresh = history.random, filter(None, at_random(history))
    parents: list[Sample] = []
    while True:
        first, children = len(history.samples), []
        for _ in range(4 * population if parents else 0):
            a, b = rng.choices(parents, [parent.speed for parent in parents], k=2)
            changed = [name for name in history.knobs if rng.random() < mutation]
            child = _mutated(history, _crossed(history, a.point, b.point), changed)
            if history.is_new(child) and child not in children:
                children.append(child)
        generation = list(itertools.islice(itertools.chain(children, filter(history.is_new, fresh)), population))
        if not generation:
            yield {}
            return
        yield from generation
        yield None
        parents = _fittest([*history.samples[first:], *_fittest(history.samples[:first], elites)], population)


def descent_then_evolution(history: History) -> Points:
    """Take the gains near the default first, and then look farther, with the cost model if it is installed."""
    yield from descent(history)
    yield from evolution(history, has_cost_model())


STRATEGIES: dict[str, Strategy] = {
    "auto": descent_then_evolution,
    "descent": descent,
    "evolution": evolution,
    "genetic": genetic,
    "grid": grid,
    "random": at_random,
}
