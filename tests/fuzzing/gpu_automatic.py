"""Random layers under the automatic GPU rules, planned for a Hopper GPU, with default or random choices.

Each must compile for it, and be right there or else on OpenCL.
One in three has a real network's sizes, and is only compiled.
"""

import random

from fuzzing.automatic import LAYERS, SIZES
from support.gpu_rules import HOPPER, built_as_by_the_tuner, inputs_of

import tenloom
from tenloom import te, topi
from tenloom.auto.choices import Choices
from tenloom.auto.scheduler import schedule_for

_LARGE_SIZES = (24, 49, 96, 144, 197, 320, 768, 1000, 3136)


def half_product(rng, size):
    dtype, depth = rng.choice(("float16", "bfloat16")), rng.choice((48, 64, 192, 384))
    batch, flips = [2] * rng.randint(0, 1), (rng.random() < 0.5, rng.random() < 0.5)
    rows, columns = (rng.choice((size(), 64, 128, 256)) for _ in range(2))
    a = te.placeholder((*batch, *((depth, rows) if flips[0] else (rows, depth))), dtype, "a")
    b = te.placeholder((*batch, *((columns, depth) if flips[1] else (depth, columns))), dtype, "b")
    return topi.nn.matmul(a, b, None, "float32", *flips)


def wide_convolution(rng, size):
    dtype, taps, channels = rng.choice(("float16", "float32")), rng.choice((1, 3)), rng.choice((24, 64, 128, 144))
    layout, side = rng.choice(("NCHW", "NHWC")), rng.choice((5, 7, 14))
    x = te.placeholder((1, channels, side, side) if layout == "NCHW" else (1, side, side, channels), dtype, "a")
    w = te.placeholder((size(), channels, taps, taps), dtype, "b")
    return topi.nn.conv(x, w, rng.choice((1, 2)), taps // 2, 1, 1, layout, "OIHW", "float32")


def run(seed):
    """Returns (1, 0). Raises on a wrong result or a refusal."""
    rng, sizes, large = random.Random(seed), {}, seed % 3 == 2
    symbolic = rng.random() < 0.2

    def size():
        value = rng.choice(_LARGE_SIZES if large else SIZES)
        if not symbolic or rng.random() < 0.5:
            return value
        sizes[var := te.size_var(f"n{len(sizes)}")] = value
        return var

    output = rng.choice((*LAYERS, *(half_product, wide_convolution) * 3))(rng, size)
    output = topi.nn.relu(topi.add(output, 1.0)) if rng.random() < 0.6 else output
    args, machine = [*inputs_of(output), output, *sizes], tenloom.Target(HOPPER).machine
    constants = [each for each in inputs_of(output) if each.name == "b" and not sizes and seed % 2]
    wanted = {}
    for _ in range(rng.choice((1, 3, 3))):  # One choice can bring up others.
        schedule = schedule_for([output], machine, constants, choices := Choices(wanted))
        wanted = {name: rng.choice(choice.candidates) for name, choice in choices.made.items()} | wanted
    module = tenloom.build(schedule, args, HOPPER)
    assert built_as_by_the_tuner(schedule, args)._artifacts[0].device.source == module._artifacts[0].device.source
    if not large:
        on_hopper = tenloom.device("cuda").exist and tenloom.device("cuda").compute_version == "9.0"
        tenloom.check(module if on_hopper else tenloom.build(schedule, args, "opencl"), sizes=sizes, samples=256)
    return 1, 0
