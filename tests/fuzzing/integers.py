"""Random sums of products of narrow integers, as kernels and as graphs with constant weights."""

import random

import numpy as np
from fuzzing.automatic import SIZES
from fuzzing.variations import check_on_hard_inputs, random_target

import tenloom
from tenloom import relay, te, topi
from tenloom.auto.choices import Choices
from tenloom.auto.scheduler import schedule_for
from tenloom.ir.expr import SizeVar


def product(rng, size):
    batch, rows, columns, depth = [rng.choice((2, 3))] * rng.randint(0, 1), size(), rng.choice(SIZES), rng.choice(SIZES)
    flips = rng.random() < 0.3, rng.random() < 0.5
    a = (*batch, *((depth, rows) if flips[0] else (rows, depth)))
    b = (*batch[: rng.randint(0, 1)], *((columns, depth) if flips[1] else (depth, columns)))
    return a, b, lambda x, w: topi.nn.matmul(x, w, None, "int32", *flips)


def convolution(rng, size):
    groups, taps = rng.choice((1, 1, 1, 3, 20)), rng.choice((1, 2, 3, 3, 5))
    inputs, filters = (1, 1) if groups == 20 else (rng.choice((1, 2, 3, 4, 8, 17, 32)) for _ in range(2))
    layout, batch, height = rng.choice(("NCHW", "NHWC")), size(1, 2), taps + rng.randint(0, 9)
    width, channels = taps + rng.randint(0, 20), groups * inputs
    shape = (batch, channels, height, width) if layout == "NCHW" else (batch, height, width, channels)
    window = rng.choice((1, 1, 2)), rng.choice((0, taps // 2)), 1, groups, layout, "OIHW", "int32"
    return shape, (groups * filters, inputs, taps, taps), lambda x, w: topi.nn.conv(x, w, *window)


def run(seed):
    rng, sizes = random.Random(seed), {}

    def size(*values):
        value = rng.choice(values or SIZES)
        if rng.random() < 0.8:
            return value
        sizes[var := te.size_var("n")] = value
        return var

    *shapes, layer = rng.choice((product, convolution))(rng, size)
    dtypes = [rng.choice(("int8", "int8", "uint8", "uint8", "int16")) for _ in shapes]
    offsets, shift = [rng.choice((0, 0, 0, 128, -7)) for _ in shapes], rng.randint(0, 1)

    def compute(data, weight):
        result = layer(*(x.astype("int32") - at if at else x for x, at in zip((data, weight), offsets, strict=True)))
        return result >> 1 if shift else result

    inputs = [te.placeholder(shape, dtype) for shape, dtype in zip(shapes, dtypes, strict=True)]
    numbers, output = np.random.default_rng(seed), compute(*inputs)
    fixed = [[sizes[each] if isinstance(each, SizeVar) else each for each in shape] for shape in shapes]
    arrays = [numbers.integers(1 << 16, size=shape).astype(dtype) for shape, dtype in zip(fixed, dtypes, strict=True)]
    target = random_target(rng)
    if seed % 2:
        data = relay.var("data", shape=shapes[0], dtype=dtypes[0])
        graph = relay.Function([data], relay.operator("fuzzing.sums")(compute)(data, arrays[1]))
        tenloom.check(tenloom.compile(graph, target=target), {"data": arrays[0]})
        return
    schedule_for([output], target.machine, (), choices := Choices())
    wanted = {name: rng.choice(choice.candidates) for name, choice in choices.made.items() if seed % 4}
    schedule = schedule_for([output], target.machine, (), Choices(wanted))
    module = tenloom.build(schedule, [*inputs, output], target)
    tenloom.check(module, *arrays, samples=256)
    check_on_hard_inputs(rng, module, inputs, sizes)
