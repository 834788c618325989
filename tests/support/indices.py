"""Random index expressions, the loops around them, and their values by brute force."""

import itertools
import operator

import numpy as np

from tenloom import te, tir
from tenloom.arith.analyzer import Analyzer
from tenloom.ir import ops

COMPARISONS = ["lt", "le", "gt", "ge", "eq", "ne"]


def _truncated(a, b):
    return abs(a) // abs(b) * np.sign(a) * np.sign(b)


def _zero_safe(function):
    return lambda a, b: np.where(b == 0, 0, function(a, np.where(b == 0, 1, b)))


_MEANINGS = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", *COMPARISONS)},
    "floordiv": _zero_safe(operator.floordiv),
    "floormod": _zero_safe(operator.mod),
    "div": _zero_safe(_truncated),
    "mod": _zero_safe(np.fmod),
    "min": np.minimum,
    "max": np.maximum,
    "and": np.logical_and,
    "or": np.logical_or,
    "not": np.logical_not,
    "cast": np.asarray,
    "select": np.where,
    "if_then_else": np.where,
}


def evaluate(expr, points):
    """An expression's value at each point. `points` has an array for each variable."""
    if expr.op == "var":
        return points[expr]
    if expr.op == "const":
        return np.full(len(next(iter(points.values()))), expr.value, bool if expr.dtype == "bool" else np.int64)
    return _MEANINGS[expr.op](*(evaluate(arg, points) for arg in expr.args))


def random_index(random, variables, depth):
    """Favours what schedules make: sums of multiples, and their quotients and remainders."""
    if depth == 0:
        return random.choice([*variables, *variables, te.const(random.randint(-5, 9))])
    a, b = (random_index(random, variables, lower) for lower in random.sample([depth - 1, random.randrange(depth)], 2))
    factor = random.choice([2, 2, 3, 4, 4, 6, 8, 12, -1, -2, -3])
    divisor = factor if random.random() < 0.7 or not b.free else b
    makers = [
        lambda: a * factor + b,
        lambda: a * factor + b,
        lambda: a - b,
        lambda: a * b,
        lambda: a // divisor,
        lambda: a % divisor,
        lambda: (a * factor + b) // (factor * 2),
        lambda: (a * factor + b) % (factor * 2),
        lambda: a // divisor * divisor + a % divisor,
        lambda: random.choice([te.truncdiv, te.truncmod])(a, divisor),
        lambda: te.min(a, b),
        lambda: te.max(a, b),
        lambda: random.choice([te.if_then_else, tir.select])(random_condition(random, variables, depth - 1), a, b),
    ]
    return random.choice(makers)()


def random_condition(random, variables, depth):
    """A comparison, or a few joined."""
    if depth > 0 and random.random() < 0.3:
        a, b = (random_condition(random, variables, depth - 1) for _ in range(2))
        return random.choice([a & b, a | b, ~(a & b), ~a | b])
    sides = (random_index(random, variables, random.randint(0, depth)) for _ in range(2))
    return ops.binary(random.choice(COMPARISONS), *sides)


def kept(points, where):
    """The points at which an array is true."""
    return {var: values[where] for var, values in points.items()}


def random_place(random):
    """An analyzer inside three loops and some guards, every point that it describes, and each loop's range."""
    while True:
        n, x = te.size_var("n"), te.var("x")
        grid = np.array(list(itertools.product(range(7), range(-3, 4))))
        analyzer, points, loops = Analyzer(), {n: grid[:, 0], x: grid[:, 1]}, {}
        for name in "ijk":
            var, outer = te.var(name), list(points)
            start = random.choice([te.const(0)] * 4 + [te.const(-3), random_index(random, outer, 1)])
            extent = random.choice([te.const(random.choice([1, 2, 3, 4, 8]))] * 3 + [n, random_index(random, outer, 1)])
            firsts, counts = evaluate(start, points), np.maximum(evaluate(extent, points), 0)
            points = {each: np.repeat(values, counts) for each, values in points.items()}
            points[var] = np.arange(counts.sum()) + np.repeat(firsts - np.cumsum(counts) + counts, counts)
            analyzer, loops[var] = analyzer.within(var, start, extent), (start, extent)
        for _ in range(random.randint(0, 2)):
            guard = random_condition(random, list(points), 2)
            analyzer, points = analyzer.assuming(guard), kept(points, evaluate(guard, points))
        if 0 < len(points[n]) < 30_000:
            return analyzer, points, loops
