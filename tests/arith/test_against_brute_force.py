"""The simplifier and the range analysis on random expressions, against their values at every point."""

import random

import numpy as np
import pytest
from support.indices import evaluate, random_condition, random_index, random_place

from tenloom.arith.analyzer import negated
from tenloom.arith.linear import form_of
from tenloom.arith.spans import Span, sweep
from tenloom.ir.visit import substitute

SEEDS = pytest.mark.parametrize("seed", range(2))


def cases(seed, make, places=15, each=10):
    generator = random.Random(seed)
    for _ in range(places):
        analyzer, points, loops = random_place(generator)
        for _ in range(each):
            yield analyzer, points, loops, make(generator, list(points), 3)


@SEEDS
@pytest.mark.parametrize("make", [random_index, random_condition])
def test_simplifying_keeps_the_value_and_leaves_nothing_to_do(seed, make):
    for analyzer, points, loops, expr in cases(seed, make):
        simple = analyzer.simplify(expr)
        assert np.array_equal(evaluate(simple, points), evaluate(expr, points)), f"{expr} became {simple} in {loops}"
        again = analyzer.simplify(simple)
        assert again is simple, f"{expr} became {simple} and then {again} in {loops}"


@SEEDS
def test_bounds_hold(seed):
    for analyzer, points, loops, expr in cases(seed + 100, random_index):
        values = evaluate(expr, points)
        least, greatest = int(values.min()), int(values.max())
        for form in (form_of(expr), analyzer.form(expr)):
            low, high = analyzer.interval(form)
            assert low <= analyzer.lowest(form) <= least <= greatest <= analyzer.highest(form) <= high, (expr, loops)
            assert not analyzer.proves(form - least - 1), (expr, loops)
            assert not analyzer.proves(-form + greatest - 1), (expr, loops)


@SEEDS
def test_a_swept_span_covers_every_value(seed):
    found = 0
    for analyzer, points, loops, expr in cases(seed + 200, random_index):
        swept = {
            var: Span(form_of(start), form_of(start + extent - 1)) for var, (start, extent) in list(loops.items())[1:]
        }
        span = sweep(analyzer, analyzer.form(expr), swept)
        if span is not None:
            found += 1
            low, high = (end.to_expr() for end in span)
            values = evaluate(expr, points)
            assert swept.keys().isdisjoint(low.free | high.free)
            assert ((evaluate(low, points) <= values) & (values <= evaluate(high, points))).all(), (expr, span, loops)
    assert found > 75


def test_a_negated_condition_is_the_opposite():
    for _, points, _, condition in cases(300, random_condition):
        assert np.array_equal(evaluate(negated(condition), points), ~evaluate(condition, points)), condition


def test_a_stride_is_the_step_between_neighbours():
    for _, points, loops, expr in cases(400, random_index):
        var = list(loops)[-1]
        stride = form_of(expr).stride(var)
        if stride is not None:
            step = evaluate(substitute(expr, {var: var + 1}) - expr, points)
            assert np.array_equal(step, evaluate(stride.to_expr(), points)), expr
