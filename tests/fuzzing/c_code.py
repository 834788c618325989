"""Random programs as C: layers under the rules' random choices, schedules, graphs, and TFLite networks on boards."""

import random

import numpy as np
from fuzzing import automatic, te_schedules
from fuzzing.graph_steps import Grower
from support.boards import emulated, host
from support.tflite_models import Builder, Reference
from support.values import fenced

import tenloom
from tenloom import relay, te, topi
from tenloom.auto.choices import Choices
from tenloom.auto.scheduler import schedule_for
from tenloom.te.tensor import PlaceholderOp, post_order

TARGETS = ("cortex-m4", "cortex-m4", "cortex-m4", "cortex-m3", "cortex-m0", "c")
WARNINGS = ["-Wall", "-Wextra", "-Werror"]
SIZES = (1, 2, 3, 4, 5, 7, 8, 13, 16, 18, 37)
NARROW = ("int8", "int8", "int8", "uint8", "int16")


def integer_product(rng, size):
    batch, rows, columns, depth = [rng.choice((2, 3))] * rng.randint(0, 1), size(), size(), size()
    flips, k = (rng.random() < 0.3, rng.random() < 0.6), te.reduce_axis((0, depth), "k")
    a = te.placeholder((*batch, *((depth, rows) if flips[0] else (rows, depth))), rng.choice(NARROW), "a")
    b = te.placeholder(
        (*batch[: rng.randint(0, 1)], *((columns, depth) if flips[1] else (depth, columns))), rng.choice(NARROW), "b"
    )
    offset = rng.choice((0, 0, 7))

    def element(*at):
        left = a(*at[:-2], *((k, at[-2]) if flips[0] else (at[-2], k))).astype("int32") - offset
        return te.sum(left * b(*at[: b.ndim - 2], *((at[-1], k) if flips[1] else (k, at[-1]))).astype("int32"), axis=k)

    return te.compute((*batch, rows, columns), element)


def integer_convolution(rng, size):
    groups, taps = rng.choice((1, 1, 1, 3, 6)), (rng.choice((1, 2, 3, 5)), rng.choice((1, 3, 4)))
    inputs, filters = (1, rng.randint(1, 2)) if groups == 6 else (rng.choice(SIZES[:-1]) for _ in range(2))
    layout, dilation = rng.choice(("NCHW", "NHWC")), rng.choice((1, 1, 2))
    batch, height, width = rng.randint(1, 2), taps[0] * dilation + rng.randint(0, 6), size() + taps[1] * dilation
    shape = (batch, groups * inputs, height, width) if layout == "NCHW" else (batch, height, width, groups * inputs)
    kernel_layout, sizes = (
        rng.choice(("OIHW", "OHWI", "HWIO")),
        dict(zip("OIHW", (groups * filters, inputs, *taps), strict=True)),
    )
    x = te.placeholder(shape, rng.choice(NARROW), "a")
    w = te.placeholder([sizes[letter] for letter in kernel_layout], rng.choice(NARROW), "b")
    padding = [rng.randint(0, 2) for _ in range(4)] if rng.random() < 0.7 else 0
    return topi.qnn.conv(x, w, 3, rng.choice((1, 1, 2)), padding, dilation, groups, layout, kernel_layout)


def layer(seed):
    rng = random.Random(seed)
    make = rng.choice([*[integer_product, integer_convolution] * 6, *automatic.LAYERS])
    output = make(rng, lambda: rng.choice(SIZES))
    if output.dtype == "int32" and rng.random() < 0.6:
        rounding = rng.choice(("double", "single", "away"))
        output = topi.qnn.requantize(
            output, rng.randrange(2**29, 2**31), -rng.randint(1, 12), rounding, 5, shrinks=True
        )
    inputs = [op.output(0) for op in post_order([output.op]) if isinstance(op, PlaceholderOp)]
    target = tenloom.Target(rng.choice(TARGETS))
    constants = [each for each in inputs if each.name == "b" and seed % 3]
    schedule = schedule_for([output], target.machine, constants, choices := Choices())
    if rng.random() < 0.5:
        wanted = {name: rng.choice(choice.candidates) for name, choice in choices.made.items()}
        schedule = schedule_for([output], target.machine, constants, Choices(wanted))
    tenloom.check(tenloom.build(schedule, [*inputs, output], target), samples=512)


def schedule(seed):
    te_schedules.run(seed, target="c")


def graph(seed):
    choices = random.Random(seed)
    grower = Grower(choices)
    for _ in range(choices.randint(2, 12)):
        grower.grow()
    outputs = [grower.values[-1], *choices.choices(grower.values, k=choices.choice((0, 0, 1, 2)))]
    function = relay.Function(grower.params, relay.Tuple(value.expr for value in outputs))
    if not all(param.checked_type.is_static for param in function.params):
        return
    model = relay.build(function, choices.choice(TARGETS))
    assert model.sources.arena_bytes >= max(each.live_bytes for each in model.sources.layers)
    for sample in (0, 1):
        results = model.run({name: fenced(array) for name, array in grower.inputs[sample].items()})
        scale = max(np.abs(value.samples[sample]).max() for value in grower.values)
        for result, value in zip(results, outputs, strict=True):
            np.testing.assert_allclose(result, value.samples[sample], rtol=1e-4, atol=5e-5 * scale)


def random_network(seed):
    rng, model = random.Random(seed), Builder(seed)
    dtype = rng.choice(("int8", "int8", "int8", "uint8"))
    shape = rng.choice((1, 1, 2)), rng.randint(3, 14), rng.randint(3, 14), rng.choice(SIZES[:-1])
    values = [model.input(shape, dtype, 0.03, rng.randrange(100))]
    for _ in range(rng.randint(1, 5)):
        x, activation = values[-1], rng.choice(("NONE", "RELU", "RELU6"))
        window = {"kernel": (rng.choice((1, 2, 3, 5)), rng.choice((1, 3, 4))), "stride": rng.choice((1, 1, 1, 2))}
        fits = all(size >= taps for size, taps in zip(model.shape(x)[1:3], window["kernel"], strict=True))
        window["padding"] = rng.choice(("SAME", "VALID")) if fits else "SAME"
        alike = [each for each in values[:-1] if model.shape(each) == model.shape(x)]
        step = "add" if alike and rng.random() < 0.7 else rng.choice(("conv", "conv", "same", "depthwise", "pool"))
        if step == "add":
            values.append(model.add(x, rng.choice(alike), activation))
        elif step == "pool":
            values.append(model.pool(x, rng.choice(("AVERAGE", "MAX")), **window))
        elif step == "depthwise":
            values.append(model.depthwise(x, rng.choice((1, 1, 2)), activation=activation, **window))
        elif step == "same":
            values.append(model.conv(x, model.shape(x)[3], dilation=rng.randint(1, 2), activation=activation))
        else:
            values.append(model.conv(x, rng.choice(SIZES), activation=activation, per_channel=seed % 4 > 0, **window))
    if rng.random() < 0.5:
        values.append(model.dense(values[-1], rng.choice(SIZES)))
    return model.finish(values[-1])


def network(seed):
    data = random_network(seed)
    model, reference = tenloom.compile(data, target=random.Random(seed).choice(TARGETS)), Reference(data)
    inputs = reference.random_inputs(seed)
    for board in emulated(flags=WARNINGS), host(sanitize=True, flags=WARNINGS):
        np.testing.assert_array_equal(board.run(model, inputs).outputs, reference.run(inputs))
