"""Random te programs on whole numbers, so that every order of arithmetic gives the same bits."""

import random
from dataclasses import dataclass

import numpy as np

from tenloom import te, tir

_SIZES = (1, 2, 3, 3, 4, 5, 5, 7, 8)


@dataclass
class Program:
    args: list
    outputs: list
    sizes: dict  # The value of each symbolic size.

    def concrete(self, extent):
        from tenloom.ir.visit import substitute

        return int(substitute(extent, {var: te.const(value) for var, value in self.sizes.items()}))


def _first_of_greatest(x, y):
    keep = te.any(x[1] > y[1], te.all(x[1] == y[1], x[0] < y[0]))
    return te.if_then_else(keep, x[0], y[0]), te.if_then_else(keep, x[1], y[1])


argmax = te.comm_reducer(_first_of_greatest, lambda at, value: (te.const(99, at), te.const(-(2**20), value)), "argmax")


class _Maker:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.dtype = self.random.choice(["int32", "float32"])
        self.sizes, self.inputs, self.made = {}, [], []
        self.symbolic = self.random.random() < 0.3
        self.products = 0

    def size(self):
        value = self.random.choice(_SIZES)
        if not self.symbolic or self.random.random() < 0.5:
            return value
        var = te.var(f"n{len(self.sizes)}")
        self.sizes[var] = value
        return var

    def placeholder(self, shape):
        self.inputs.append(te.placeholder(shape, self.dtype, f"X{len(self.inputs)}"))
        return self.inputs[-1]

    def compute(self, shape, function):
        return te.compute(shape, function, f"T{len(self.made)}")

    def constant(self, value):
        return te.const(value, self.dtype)

    def along(self, x):
        """A dimension, and functions that change the shape and a position there."""
        d = self.random.randrange(x.ndim)
        return d, lambda values, new: (*values[:d], new, *values[d + 1 :])

    def elementwise(self, x):
        like = [each for each in self.made + self.inputs if repr(each.shape) == repr(x.shape)]
        y, shift = self.random.choice(like), self.random.randint(-3, 3)
        return self.random.choice(
            [
                lambda: self.compute(x.shape, lambda *at: x(*at) + y(*at) + self.constant(shift)),
                lambda: self.compute(x.shape, lambda *at: te.max(x(*at), -y(*at))),
                lambda: self.compute(x.shape, lambda *at: x(*at) - (sum(at, te.const(1))).astype(self.dtype)),
                lambda: self.compute(x.shape, lambda *at: (x(*at) + y(*at), x(*at) - y(*at)))[shift % 2],
            ]
        )()

    def reverse(self, x):
        d, put = self.along(x)
        return self.compute(x.shape, lambda *at: x(*put(at, x.shape[d] - 1 - at[d])) + x(*at) * (d % 2))

    def stride(self, x):
        (d, put), step = self.along(x), self.random.choice([2, 3])
        return self.compute(put(x.shape, (x.shape[d] + step - 1) // step), lambda *at: x(*put(at, at[d] * step)))

    def repeat(self, x):
        d, put = self.along(x)
        read = self.random.choice([lambda i: i // 2, lambda i: i % x.shape[d]])
        return self.compute(put(x.shape, x.shape[d] * 2), lambda *at: x(*put(at, read(at[d]))))

    def transpose(self, x):
        return self.compute(x.shape[::-1], lambda *at: x(*at[::-1]))

    def flatten(self, x):
        if x.ndim < 2:
            return self.broadcast(x)
        rows, columns, *rest = x.shape
        return self.compute((rows * columns, *rest), lambda i, *at: x(i // columns, i % columns, *at))

    def broadcast(self, x):
        if x.ndim > 2:
            return self.reduce(x)
        y = self.placeholder((self.size(),))
        return self.compute((*x.shape, *y.shape), lambda *at: x(*at[:-1]) + y[at[-1]])

    def gather(self, x):
        d, put = self.along(x)
        where = self.placeholder((self.size(),))
        return self.compute(
            put(x.shape, where.shape[0]), lambda *at: x(*put(at, where[at[d]].astype("int32") % x.shape[d]))
        )

    def window(self, x):
        (d, put), taps = self.along(x), self.random.choice([2, 3])

        def padding(*at):
            inside = te.all(at[d] >= 1, at[d] <= x.shape[d])
            return te.if_then_else(inside, x(*put(at, at[d] - 1)), self.constant(0))

        padded = self.compute(put(x.shape, x.shape[d] + 2), padding)
        self.made.append(padded)
        k, shape = te.reduce_axis((0, taps), "r"), put(x.shape, x.shape[d] + 3 - taps)
        if self.random.random() < 0.3:
            return self.compute(shape, lambda *at: padded(*at) - padded(*put(at, at[d] + taps - 1)))
        reducer = self.random.choice([te.sum, te.max])
        return self.compute(shape, lambda *at: reducer(padded(*put(at, at[d] + k)), axis=k))

    def reduce(self, x):
        d, kind = self.random.randrange(x.ndim), self.random.choice(["sum", "max", "where", "init", "tuple", "all"])
        k = te.reduce_axis((self.random.choice([0, 0, 1]), x.shape[d]), "k")
        if kind == "all":
            axes = [te.reduce_axis((0, extent), f"k{at}") for at, extent in enumerate(x.shape[-2:])]
            return self.compute(x.shape[:-2], lambda *at: te.sum(x(*at, *axes), axis=axes))

        def element(*at):
            term = x(*at[:d], k, *at[d:])
            if kind == "tuple":
                return argmax((k.var, term), axis=k)
            if kind == "max":
                return te.max(term, axis=k, init=self.constant(-50))
            where = (k + sum(at, te.const(0))) % 3 != 1 if self.random.random() < 0.5 else term > 0
            return te.sum(term, k, where if kind == "where" else None, self.constant(5) if kind == "init" else None)

        result = self.compute((*x.shape[:d], *x.shape[d + 1 :]), element)
        if kind != "tuple":
            return result
        self.made.append(result[1])
        return self.compute(result[0].shape, lambda *at: result[0](*at).astype(self.dtype) + te.max(result[1](*at), -9))

    def prefix(self, x):
        d, put = self.along(x)

        def element(*at):
            k = te.reduce_axis((0, at[d]), "k")
            return te.sum(x(*put(at, k)), axis=k)

        return self.compute(x.shape, element)

    def product(self, x):
        self.products += 1
        if self.products > 2:
            return self.elementwise(x)
        w, k = self.placeholder((x.shape[-1], self.size())), te.reduce_axis((0, x.shape[-1]), "k")
        return self.compute((*x.shape[:-1], w.shape[1]), lambda *at: te.sum(x(*at[:-1], k) * w[k, at[-1]], axis=k))

    def extern(self, x):
        def backwards(ins, outs):
            builder, count = tir.ir_builder.create(), np.prod([te.const(1), *x.shape])
            with builder.for_range(0, count) as i:
                builder.buffer_ptr(outs[0])[i] = builder.buffer_ptr(ins[0])[count - 1 - i]
            return builder.get()

        return te.extern(x.shape, [x], backwards, f"T{len(self.made)}")

    def scan(self, x):
        state, (d, put) = te.placeholder(x.shape, self.dtype, "state"), self.along(x)
        init = te.compute((1, *x.shape[1:]), lambda *at: x(0, *at[1:]), "first")
        mirrored = (lambda at: put(at, x.shape[d] - 1 - at[d])) if d else (lambda at: at)
        if self.random.random() < 0.5:
            inner = te.compute(x.shape, lambda t, *at: state(*mirrored((t - 1, *at))) + x(t - 1, *at), "inner")
            update = te.compute(x.shape, lambda *at: inner(*at) - x(*at), "update")
        else:
            k = te.reduce_axis((0, 2), "k")
            update = te.compute(x.shape, lambda t, *at: te.max(state(t - 1, *at) + x(t - k, *at), axis=k), "update")
        return te.scan(init, update, state, name=f"T{len(self.made)}")

    def program(self):
        rank = self.random.choice([1, 2, 2, 2, 3])
        latest = self.placeholder([self.size() for _ in range(rank)])
        kinds = [self.reverse, self.stride, self.repeat, self.transpose, self.flatten, self.broadcast, self.gather]
        kinds += [self.prefix, self.extern, self.scan] + [self.elementwise, self.window, self.reduce, self.product] * 3
        for _ in range(self.random.randint(1, 4)):
            source = latest if self.random.random() < 0.8 else self.random.choice(self.made + self.inputs[:1])
            large = np.prod([Program([], [], self.sizes).concrete(extent) for extent in source.shape]) > 100
            kind = self.reduce if large else self.random.choice(kinds) if source.ndim else self.broadcast
            latest = kind(source)
            self.made.append(latest)
        outputs = list(dict.fromkeys([latest, *(each for each in self.made if self.random.random() < 0.12)]))
        return Program([*self.inputs, *outputs], outputs, self.sizes)


def make(seed):
    """The same seed makes the same program, on new tensors."""
    return _Maker(seed).program()
