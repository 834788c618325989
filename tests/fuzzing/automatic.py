"""Random layers under the automatic rules, with default or random choices, on each width of vector.

A result must be right, and must not be computed many times over, as it would be if a region were too wide.
"""

import math
import random

from fuzzing.variations import check_on_hard_inputs, random_target, sliced_size
from support.programs import runnable_targets

import tenloom
from tenloom import te, topi
from tenloom.arith.analyzer import Analyzer
from tenloom.arith.linear import form_of
from tenloom.auto.choices import Choices
from tenloom.auto.scheduler import schedule_for
from tenloom.ir.stmt import Block, For
from tenloom.ir.visit import children
from tenloom.te.emit import to_function
from tenloom.te.tensor import ComputeOp, PlaceholderOp, post_order

SIZES = (1, 2, 3, 5, 7, 8, 13, 14, 16, 24, 29, 49, 64, 67, 96, 130)


def product(rng, size):
    batch, rows, columns, depth = [rng.choice((2, 3, 7))] * rng.randint(0, 1), size(), size(), size()
    flips = rng.random() < 0.3, rng.random() < 0.5
    a = te.placeholder((*batch, *((depth, rows) if flips[0] else (rows, depth))), name="a")
    b = te.placeholder((*batch[: rng.randint(0, 1)], *((columns, depth) if flips[1] else (depth, columns))), name="b")
    return topi.nn.matmul(topi.nn.relu(a) if rng.random() < 0.3 else a, b, None, None, *flips)


def convolution(rng, size):
    groups, taps = rng.choice((1, 1, 1, 3, 20)), rng.choice((1, 2, 3, 3, 5))
    inputs, filters = (1, 1) if groups == 20 else (rng.choice((1, 3, 4, 8, 17, 32)) for _ in range(2))
    layout, batch, height, width = (
        rng.choice(("NCHW", "NHWC")),
        rng.randint(1, 2),
        taps + rng.randint(0, 20),
        size() + taps,
    )
    shape = (batch, groups * inputs, height, width) if layout == "NCHW" else (batch, height, width, groups * inputs)
    x, w = te.placeholder(shape, name="a"), te.placeholder((groups * filters, inputs, taps, taps), name="b")
    return topi.nn.conv(x, w, rng.choice((1, 1, 2)), rng.choice((0, taps // 2)), 1, groups, layout, "OIHW")


def attention(rng, size):
    heads, queries, keys, depth = rng.choice((1, 4, 5)), size(), size(), rng.choice((8, 20, 32))
    q = te.placeholder((heads, queries, depth), name="a")
    k, v = (te.placeholder((heads, keys, depth), name=name) for name in "kv")
    return topi.nn.batch_matmul(topi.nn.softmax(topi.nn.batch_matmul(q, k) * 0.125), v, transpose_b=False)


def perceptron(rng, size):
    x, hidden = te.placeholder((size() * 3, 24), name="a"), rng.choice(SIZES)
    inner = topi.tanh(topi.nn.dense(x, te.placeholder((hidden, 24), name="b")) * 0.125)
    return topi.nn.dense(inner, te.placeholder((rng.choice(SIZES), hidden), name="b"))


def reduction(rng, size):
    x = te.placeholder([size() for _ in range(rng.randint(1, 3))], name="a")
    axis = rng.randrange(x.ndim)
    return rng.choice((topi.sum, topi.max, topi.nn.softmax, topi.nn.log_softmax))(x, axis)


def movement(rng, size):
    rows, columns = size(), size()
    parts = [te.placeholder((rows, columns, rng.choice(SIZES)), name="a") for _ in range(rng.randint(1, 4))]
    return topi.transpose(topi.concatenate(parts, 2), rng.sample(range(3), 3))


def pooling(rng, size):
    layout = rng.choice(("NCHW", "NHWC"))
    x = te.placeholder((1, rng.randint(3, 20), size() + 2, rng.choice(SIZES) + 2), name="a")
    return topi.nn.pool2d(
        x, (3, 3), (rng.randint(1, 2),) * 2, (1, 1), (1,) * 4, rng.choice(("max", "avg")), layout=layout
    )


LAYERS = (product, product, convolution, convolution, attention, perceptron, reduction, movement, pooling)


def reduction_steps(stmt, analyzer=None):
    """An upper bound on how many steps of reductions a function of fixed sizes takes."""
    analyzer = analyzer or Analyzer()
    if isinstance(stmt, Block):
        return int(any(axis.reduces for axis in stmt.axes))
    if isinstance(stmt, For):
        inside = analyzer.within(stmt.var, stmt.min, stmt.extent)
        return analyzer.highest(form_of(stmt.extent)) * reduction_steps(stmt.body, inside)
    return sum(reduction_steps(child, analyzer) for child in children(stmt))


def defined_steps(output):
    stages = [op for op in post_order([output.op]) if isinstance(op, ComputeOp) and op.reduce_axis]
    return sum(math.prod(int(axis.dom.extent) for axis in (*op.axis, *op.reduce_axis)) for op in stages)


def run(seed, *, varied=True):
    """Without `varied`, a seed keeps the machine and the plain sizes with which it once found a fault."""
    rng, other, sizes = random.Random(seed), random.Random(f"variations {seed}"), {}
    symbolic = rng.random() < 0.25

    def size():
        value = rng.choice(SIZES)
        if not symbolic or rng.random() < 0.5:
            return value
        var = te.size_var(f"n{len(sizes)}")
        extent, sizes[var] = sliced_size(other, var, value) if varied and other.random() < 0.6 else (var, value)
        return extent

    output = rng.choice(LAYERS)(rng, size)
    output = topi.nn.relu(topi.add(output, 1.0)) if rng.random() < 0.6 else output
    inputs = [op.output(0) for op in post_order([output.op]) if isinstance(op, PlaceholderOp)]
    target = tenloom.Target(f"{rng.choice(list(runnable_targets().values()))} -num-cores={rng.choice((1, 2, 5))}")
    target = random_target(other) if varied else target
    constants = [each for each in inputs if each.name == "b" and not sizes and seed % 2]
    schedule = schedule_for([output], target.machine, constants, choices := Choices())
    if not sizes and defined_steps(output) > 1 << 18:
        assert reduction_steps(to_function(schedule, [*inputs, output]).body) < 4 * defined_steps(output)
    if rng.random() < 0.5:
        wanted = {name: rng.choice(choice.candidates) for name, choice in choices.made.items()}
        schedule = schedule_for([output], target.machine, constants, Choices(wanted))
    module = tenloom.build(schedule, [*inputs, output, *sizes], target)
    tenloom.check(module, sizes=sizes, samples=256)
    check_on_hard_inputs(other, module, [*inputs, *sizes], sizes)
