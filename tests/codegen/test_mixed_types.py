"""Random expressions that mix indices, data and every integer type: compiled, interpreted and by `check`."""

import operator
import random

import numpy as np
import pytest
from support.indices import COMPARISONS
from support.values import INTEGERS, assert_identical, edge_values, poisoned

import tenloom
from tenloom import ProgramError, te, tir
from tenloom.interp import interpret

SIZE, ROWS = 11, 6
SOURCES = ["bool", "int8", "uint16", "int32", "uint32", "int64", "uint64"]
BINARY = [te.min, te.max, te.truncdiv, te.truncmod]
BINARY += [getattr(operator, name) for name in ("add", "sub", "mul", "floordiv", "mod", "and_", "or_", "xor")]
BINARY += [getattr(operator, name) for name in ("lshift", "rshift", *COMPARISONS)]


def random_value(generator, leaves, depth):
    if depth == 0:
        number = generator.choice([0, 1, 2, 3, 7, 31, 100])
        constants = [te.const(number), te.const(-number), te.const(number, generator.choice(INTEGERS))]
        return generator.choice([*leaves, *constants])
    a, b, c = (random_value(generator, leaves, generator.choice([0, depth - 1, depth - 1])) for _ in range(3))
    makers = [lambda: generator.choice(BINARY)(a, b)] * 6 + [
        lambda: a.astype(generator.choice(["bool", *INTEGERS])),
        lambda: a.astype("int64").astype("int32"),
        lambda: a.astype(generator.choice(["float32", "float64"])).astype(generator.choice(INTEGERS)),
        lambda: generator.choice([operator.neg, operator.invert, abs, te.popcount])(a),
        lambda: generator.choice([te.if_then_else, tir.select])(a, b, c),
    ]
    try:
        return generator.choice(makers)()
    except ProgramError as error:
        assert "divided by zero" in str(error)
        return a


@pytest.mark.parametrize("seed", [0, 1, 44, 57])
def test_all_three_agree(seed):
    generator, x = random.Random(seed), te.var("x")
    inputs = [te.placeholder((SIZE,), dtype, dtype) for dtype in SOURCES]
    arrays = [np.random.default_rng(seed).choice(edge_values(dtype), SIZE) for dtype in SOURCES]

    def element(i):
        indices = [i, i - 5, i.astype("int64") - 3, x, i < SIZE, i * 500_000_000]
        return random_value(generator, [*indices, *(tensor[i] for tensor in generator.sample(inputs, 3))], 3)

    outputs = [te.compute((SIZE,), element) for _ in range(ROWS)]
    args, schedule = [*inputs, x, *outputs], te.create_schedule([output.op for output in outputs])
    for output in outputs[::2]:
        schedule[output].vectorize(schedule[output].split(output.op.axis[0], 4)[1])
    compiled, interpreted = ([poisoned(SIZE, output.dtype) for output in outputs] for _ in range(2))
    kernel = tenloom.build(schedule, args)
    kernel(*arrays, -9, *compiled)
    interpret(te.create_prim_func(args), *arrays, -9, *interpreted)
    for output, actual, expected in zip(outputs, compiled, interpreted, strict=True):
        assert_identical(actual, expected, output.op.body[0])
    assert tenloom.check(kernel, *arrays, -9).compared > 0
