"""Programs for VTA with schedules written by hand, and what NumPy makes of them."""

import numpy as np

import tenloom
from support.values import assert_identical, fenced, poisoned
from tenloom import te, topi, vta


def shape_of(tensor):
    return tuple(map(int, tensor.shape))


def random_inputs(tensors, seed=0):
    """Values from the whole range of each dtype."""
    rng = np.random.default_rng(seed)
    return [rng.integers(np.iinfo(t.dtype).min, np.iinfo(t.dtype).max, shape_of(t), t.dtype, True) for t in tensors]


def build(schedule, args):
    return tenloom.build(schedule, args, vta.get_env().target)


def verify(module, args, reference, inputs=None):
    """Compares the last argument with `reference(*inputs)`, bit for bit, and returns the run's statistics."""
    inputs = random_inputs(args[:-1]) if inputs is None else inputs
    result = fenced(poisoned(shape_of(args[-1]), args[-1].dtype))
    vta.simulator.clear_stats()
    module(*map(fenced, inputs), result)
    assert_identical(result, reference(*inputs).astype(result.dtype))
    return vta.simulator.stats()


def copied(tensor, name):
    return te.compute(tensor.shape, lambda *at: tensor(*at), name)


def narrowed(tensor):
    return te.compute(tensor.shape, lambda *at: tensor(*at).astype(vta.get_env().out_dtype), "out")


def place(s, tensor, scope, pragma, at=None):
    s[tensor].set_scope(scope)
    s[tensor].pragma(s[tensor].op.axis[0], pragma)
    if at is not None:
        s[tensor].compute_at(*at)


def elementwise(function, shape=(6, 16), count=2, tile=None, threads=1, dtype="int32"):
    """Loads `count` tensors, applies a function on the ALU and stores the result."""
    env = vta.get_env()
    inputs = [te.placeholder(shape, dtype, name) for name in "abc"[:count]]
    loaded = [te.compute(shape, lambda *at, x=x: x(*at).astype("int32"), f"{x.name}_buf") for x in inputs]
    value = te.compute(shape, lambda *at: function(*(each(*at) for each in loaded)), "value")
    out = narrowed(value)
    s, at, inner = te.create_schedule(out.op), None, out.op.axis[0]
    if tile is not None:
        outer, inner = s[out].split(inner, tile)
        if threads > 1:
            outer = s[out].split(outer, threads)[1]
            s[out].bind(outer, te.thread_axis("cthread"))
        at = s[out], outer
    for each in value.op.input_tensors:
        place(s, each, env.acc_scope, env.dma_copy, at)
    place(s, value, env.acc_scope, env.alu, at)
    s[out].pragma(inner, env.dma_copy)
    return s, [*inputs, out]


def convolution(size=(6, 5), blocks=(1, 2, 2), taps=3, stride=1, pad=1, tile=(1, 1, 3, 5, 1), threads=1, order=None):
    """A packed convolution with shift, clip and cast. `blocks` are those of the batch, the filters and the channels.

    `tile` is in blocks of the batch and of filters, rows, columns and blocks of channels. `order` is a random
    generator, which then orders the loops.
    """
    env = vta.get_env()
    batch, filters, channels = blocks
    data = te.placeholder((batch, channels, *size, env.BATCH, env.BLOCK_IN), env.inp_dtype, "data")
    kernel = te.placeholder((filters, channels, taps, taps, env.BLOCK_OUT, env.BLOCK_IN), env.wgt_dtype, "kernel")
    data_buf, kernel_buf = topi.nn.pad(data, [0, 0, pad, pad, 0, 0], name="data_buf"), copied(kernel, "kernel_buf")
    c, dy, dx, k = (
        te.reduce_axis((0, n), name) for n, name in zip((channels, taps, taps, env.BLOCK_IN), "cyxk", strict=True)
    )
    shape = batch, filters, *((each + 2 * pad - taps) // stride + 1 for each in size), env.BATCH, env.BLOCK_OUT

    def term(n, o, y, x, i, j):
        left, right = data_buf[n, c, y * stride + dy, x * stride + dx, i, k], kernel_buf[o, c, dy, dx, j, k]
        return te.sum(left.astype(env.acc_dtype) * right.astype(env.acc_dtype), axis=[c, dy, dx, k])

    total = te.compute(shape, term, "total")
    shifted = te.compute(shape, lambda *at: total(*at) >> 10, "shifted")
    floored = te.compute(shape, lambda *at: te.max(shifted(*at), -100), "floored")
    clipped = te.compute(shape, lambda *at: te.min(floored(*at), 127), "clipped")
    out = narrowed(clipped)

    def shuffled(loops):
        return loops if order is None else order.sample(loops, len(loops))

    s = te.create_schedule(out.op)
    outer, inner = zip(*(s[out].split(axis, n) for axis, n in zip(out.op.axis, tile[:4], strict=False)), strict=True)
    outer, inner = shuffled([outer[0], *outer[2:], outer[1]]), shuffled(inner)
    s[out].reorder(*outer, *inner)
    if threads > 1:
        which = -1 if order is None else order.randrange(4)
        outer[which] = s[out].split(outer[which], threads)[1]
        s[out].bind(outer[which], te.thread_axis("cthread"))
    s[out].pragma(inner[0], env.dma_copy)
    for each in (shifted, floored, clipped):
        place(s, each, env.acc_scope, env.alu, (s[out], outer[-1]))
    step, within = s[total].split(c, tile[4])
    loops = [step, *shuffled([*total.op.axis[:4], within, dy, dx])]
    s[total].reorder(*loops, *total.op.axis[4:], k)
    s[total].set_scope(env.acc_scope)
    s[total].compute_at(s[out], outer[-1])
    s[total].tensorize(total.op.axis[4], env.gemm)
    for each, scope in ((data_buf, env.inp_scope), (kernel_buf, env.wgt_scope)):
        place(s, each, scope, env.dma_copy, (s[total], step if order is None else order.choice(loops[:3])))

    def reference(data, kernel):
        return np.clip(packed_convolution(data, kernel, stride, pad) >> 10, -100, 127)

    return s, [data, kernel, out], reference


def convolve(data, kernel, stride, pad, dilation=1):
    """NCHW by OIHW. Doubles hold these sums exactly."""
    padded = np.pad(data.astype(np.float64), [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    reach = [(taps - 1) * dilation + 1 for taps in kernel.shape[2:]]
    windows = np.lib.stride_tricks.sliding_window_view(padded, reach, (2, 3))
    windows = windows[:, :, ::stride, ::stride, ::dilation, ::dilation]
    return np.tensordot(windows, kernel.astype(np.float64), ([1, 4, 5], [1, 2, 3])).transpose(0, 3, 1, 2).astype(int)


def unpack(array):
    a, b, height, width, i, j = array.shape
    return array.transpose(0, 4, 1, 5, 2, 3).reshape(a * i, b * j, height, width)


def pack(array, i, j):
    a, b, height, width = array.shape
    return np.ascontiguousarray(array.reshape(a // i, i, b // j, j, height, width).transpose(0, 2, 4, 5, 1, 3))


def packed_convolution(data, kernel, stride, pad):
    return pack(convolve(unpack(data), unpack(kernel), stride, pad), data.shape[4], kernel.shape[4]).astype("int32")
