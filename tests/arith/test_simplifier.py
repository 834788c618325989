"""What the simplifier must manage, for schedules to lose their guards, and what it must leave alone."""

import pytest

from tenloom import te, tir
from tenloom.arith.analyzer import Analyzer
from tenloom.ir.visit import substitute

n, x = te.size_var("n"), te.var("x")
i, j, k = te.var("i"), te.var("j"), te.var("k")
data = te.placeholder((8,), "int32", "data")


@pytest.fixture
def analyzer():
    zero = te.const(0)
    return Analyzer().within(i, zero, n).within(j, zero, te.const(4)).within(k, zero, n // 4)


@pytest.mark.parametrize(
    ("expr", "simplest"),
    [
        (x + i - x, i),
        ((x * 4 + j) // 4, x),
        ((x * 4 + j) % 4, j),
        ((x * 4 + j) // 8, x // 2),
        (x // 4 * 4 + x % 4, x),
        (x // 2 // 3, x // 6),
        (x % 12 % 4, x % 4),
        ((x * n + i) // n, x),
        ((x * n + i) % n, i),
        (x // n * n + x % n, x),
        ((x * n * 2 + i * 2 + j % 2) // 2 // n, x),
        (i // 2 * 2 + (x * n * 2 + i) % 2, i),
        (te.truncdiv(i, 4), i // 4),
        (te.min(k * 4 + j, n - 1), k * 4 + j),
        (te.if_then_else(j < 4, i, x), i),
        ((x << 2) >> 2, x),
        (j.astype("int64").astype("int32") * 3 + 1, j * 3 + 1),
        (k * 4 + j < n, te.const(True)),
        ((j > 1) & (j < 1), te.const(False)),
        (~(i >= n), te.const(True)),
    ],
    ids=str,
)
def test_simplifies(analyzer, expr, simplest):
    assert analyzer.simplify(expr) is simplest


@pytest.mark.parametrize(
    "expr",
    [te.truncdiv(x, 4), x // 4, i * 4 + j < k + 1, data[j] * 2 // 2, data[j] + 1 > data[j], ~(data[j] * 1.5 < 1)],
    ids=str,
)
def test_leaves_alone(analyzer, expr):
    assert analyzer.simplify(expr) is expr


def test_only_a_lazy_conditional_lends_its_condition_to_a_read(analyzer):
    clamped = data[te.min(i, 7)]
    assert analyzer.simplify(te.if_then_else(i < 8, clamped, 0)).args[1] is data[i]
    assert analyzer.simplify(tir.select(i < 8, clamped, 0)).args[1].args[0].op == "min"


def test_learning_leaves_the_original_as_it_was(analyzer):
    assert analyzer.assuming(x > 3).holds(x > 0)
    assert not analyzer.holds(x > 0)


def test_a_position_among_symbolic_extents_recombines_after_a_division():
    h, w, at = te.size_var("h"), te.size_var("w"), te.size_var("at")
    rows, columns, (a, b, c) = 2 * h + 1, 3 * w + 2, map(te.size_var, "abc")
    tile = Analyzer().simplify(((a * rows + b) * columns + c) // 6)
    digits = {a: at // columns // rows, b: at // columns % rows, c: at % columns}
    assert Analyzer().simplify(substitute(tile, digits)) is at // 6
