"""Random convolutions on random designs of VTA, with random tilings by hand or from the automatic rule."""

import random

import numpy as np
from support.accelerator import build, convolution, convolve, verify

import tenloom
from tenloom import te, topi, vta
from tenloom.auto.choices import Choices
from tenloom.vta.rule import schedule_layers


def _design(rng, **more):
    return vta.Environment(
        LOG_BATCH=rng.choice([0, 0, 1]),
        LOG_BLOCK=rng.choice([2, 3, 4]),
        LOG_UOP_BUFF_SIZE=rng.choice([4, 7, 15]),
        **more,
    )


def by_hand(seed):
    rng = random.Random(seed)
    taps, pad = rng.choice([1, 2, 3]), rng.choice([0, 1, 2])
    size, blocks = [rng.randint(taps, 7) for _ in range(2)], [rng.randint(1, most) for most in (2, 3, 3)]
    tile = [rng.randint(1, most) for most in (2, 3, 5, 7, 3)]
    with _design(rng, LOG_ACC_BUFF_SIZE=18):
        s, args, reference = convolution(size, blocks, taps, rng.choice([1, 2]), pad, tile, rng.randint(1, 3), rng)
        verify(build(s, args), args, reference)


_ENDINGS = [
    lambda total, bias, skip: total,
    lambda total, bias, skip: total.astype("int8"),
    lambda total, bias, skip: ((total + bias) >> 7).astype("int8"),
    lambda total, bias, skip: (skip.astype("int32") * 3 + total).astype("int8"),
    lambda total, bias, skip: ((total >> 9) + skip.astype("int32") - 5).astype("int8"),
    lambda total, bias, skip: (total - bias).astype("int8"),
]


def by_rule(seed):
    rng = random.Random(seed)
    taps, pad, stride, gap = rng.choice([1, 3]), rng.choice([0, 1, 2]), rng.choice([1, 2]), rng.choice([1, 1, 2])
    size = [rng.randint((taps - 1) * gap + 1, 9) for _ in range(2)]
    batch, filters, channels = rng.randint(1, 3), rng.choice([5, 16, 40]), rng.choice([3, 16, 35])
    last, ending = rng.random() < 0.3, rng.choice(_ENDINGS)
    to_layout, to_kernel = ((0, 2, 3, 1), (2, 3, 1, 0)) if last else (range(4), range(4))
    data = te.placeholder([(batch, channels, *size)[at] for at in to_layout], "int8", "data")
    kernel = te.placeholder([(filters, channels, taps, taps)[at] for at in to_kernel], "int8", "kernel")
    total = topi.nn.conv2d(data, kernel, stride, pad, gap, "NHWC" if last else "NCHW", out_dtype="int32")
    bias = te.placeholder((filters,) if last else (filters, 1, 1), "int32", "bias")
    skip = te.placeholder(total.shape, "int8", "skip")
    args = [data, kernel, bias, skip, ending(total, bias, skip)]

    def reference(data, kernel, bias, skip):
        found = convolve(
            data.transpose(np.argsort(to_layout)), kernel.transpose(np.argsort(to_kernel)), stride, pad, gap
        )
        return ending(found.transpose(to_layout).astype("int32"), bias, skip)

    names = ["threads", *(f"tile{at}" for at in range(7))]
    wanted = {f"0.{name}": rng.randint(1, 5) for name in names if rng.random() < 0.6}
    with _design(rng, LOG_ACC_BUFF_SIZE=rng.choice([11, 17]), LOG_INP_BUFF_SIZE=rng.choice([9, 15])) as env:
        verify(tenloom.build(schedule_layers(args[-1:], env, Choices(wanted)), args, env.target), args, reference)
