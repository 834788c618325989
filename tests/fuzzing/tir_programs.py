"""Random functions for the block schedule fuzzer."""

import contextlib

import numpy as np

from tenloom import te, tir
from tenloom.base.errors import TenloomError
from tenloom.interp import interpret
from tenloom.ir.visit import buffers_written, substitute
from tenloom.script import from_source

POISON = 7777


class Program:
    """A few stages over small whole numbers, so that every order of summing gives the same bits."""

    def __init__(self, rng):
        self.rng, self.sizes, self.inputs, self.stages = rng, {}, [], []
        self.dtype = rng.choice(["int32", "float32"])
        self._input([self._size() for _ in range(rng.choice([1, 2, 2, 2, 3]))])
        kinds = [self.elementwise, self.elementwise, self.reduction, self.contraction, self.window, self.rearranged]
        for number in range(rng.randint(1, 4)):
            source = (
                self.stages[-1] if self.stages and rng.random() < 0.75 else rng.choice(self.inputs[:1] + self.stages)
            )
            shape, rule = rng.choice(kinds)(source) if source.shape else self.elementwise(source)
            self.stages.append(te.compute(shape, rule, name=f"S{number}"))
        read = {tensor.name for stage in self.stages for tensor in stage.op.input_tensors}
        outputs = [stage for stage in self.stages if stage.name not in read or rng.random() < 0.15]
        self.function = te.create_prim_func(self.inputs + outputs)

    def _size(self):
        value = self.rng.choice([1, 2, 3, 4, 4, 5, 6, 7, 8, 8])
        if self.rng.random() > 0.15:
            return value
        size = te.size_var(f"n{len(self.sizes)}")
        self.sizes[size] = tir.const(value)
        return size

    def _input(self, shape):
        self.inputs.append(te.placeholder(shape, self.dtype, name=f"X{len(self.inputs)}"))
        return self.inputs[-1]

    def _reduce(self, term, axes):
        return self.rng.choice([te.sum, te.sum, te.max, te.min])(term, axis=axes)

    def elementwise(self, source):
        alike = [each for each in self.inputs + self.stages if str(each.shape) == str(source.shape)]
        other, op = self.rng.choice(alike), self.rng.choice([lambda a, b: a + b + 1, lambda a, b: a * 2 - b, te.max])
        return source.shape, lambda *at: op(source[at], self.rng.choice([other[at], tir.const(3, self.dtype)]))

    def reduction(self, source):
        gone = self.rng.sample(range(len(source.shape)), min(len(source.shape), self.rng.choice([1, 1, 2])))
        axes = {dim: te.reduce_axis((0, source.shape[dim]), name=f"r{dim}") for dim in gone}

        def rule(*at):
            kept = iter(at)
            position = tuple(axes[dim] if dim in axes else next(kept) for dim in range(len(source.shape)))
            return self._reduce(source[position], list(axes.values()))

        return [size for dim, size in enumerate(source.shape) if dim not in axes], rule

    def contraction(self, source):
        weights, k = self._input([source.shape[-1], self._size()]), te.reduce_axis((0, source.shape[-1]), name="k")
        shape = [*source.shape[:-1], weights.shape[1]]
        return shape, lambda *at: te.sum(source[(*at[:-1], k)] * weights[k, at[-1]], axis=k)

    def _along(self, source):
        dim = self.rng.randrange(len(source.shape))

        def read(at, index):
            return source[(*at[:dim], index, *at[dim + 1 :])]

        return dim, source.shape[dim], read, lambda size: [*source.shape[:dim], size, *source.shape[dim + 1 :]]

    def window(self, source):
        dim, size, read, resized = self._along(source)
        width, stride = self.rng.choice([2, 3]), self.rng.choice([1, 1, 2])
        if size.free or int(size) < width or self.rng.random() < 0.3:
            zero = tir.const(0, self.dtype)
            return source.shape, lambda *at: source[at] + te.if_then_else(at[dim] >= 1, read(at, at[dim] - 1), zero)
        shape, k = resized((int(size) - width) // stride + 1), te.reduce_axis((0, width), name="w")
        if self.rng.random() < 0.5:
            return shape, lambda *at: read(at, at[dim] * stride) - read(at, at[dim] * stride + width - 1)
        return shape, lambda *at: self._reduce(read(at, at[dim] * stride + k), k)

    def rearranged(self, source):
        dim, size, read, resized = self._along(source)
        choices = [
            (source.shape, lambda *at: read(at, size - 1 - at[dim])),
            (source.shape[::-1], lambda *at: source[at[::-1]] + 1),
            (resized((size + 1) // 2), lambda *at: read(at, at[dim] * 2)),
            (resized(size * 2), lambda *at: read(at, at[dim] // 2)),
            (
                resized(size + 1),
                lambda *at: te.if_then_else(at[dim] < size, read(at, at[dim]), tir.const(1, self.dtype)),
            ),
        ]
        if len(source.shape) == 2 and not source.shape[1].free:
            rows, columns = source.shape
            choices.append(([rows * columns], lambda i: source[i // columns, i % columns]))
        if len(source.shape) < 3:
            choices.append(([*source.shape, 3], lambda *at: source[at[:-1]] + at[-1].astype(self.dtype)))
        return self.rng.choice(choices)

    def arguments(self):
        """Random inputs and poisoned outputs."""
        data, written = np.random.default_rng(self.rng.getrandbits(32)), buffers_written(self.function.body)
        shapes = [[int(substitute(size, self.sizes)) for size in param.shape] for param in self.function.params]
        return [
            (np.full(shape, POISON) if param in written else data.integers(-3, 4, shape)).astype(self.dtype)
            for param, shape in zip(self.function.params, shapes, strict=True)
        ]


class Tangle(Program):
    """Hand-written blocks that share loops, update in place, read their neighbours and may mislabel their axes."""

    def __init__(self, rng):
        self.rng, self.sizes, self.dtype = rng, {}, "int32"
        while True:
            self._size, self._written = rng.choice([3, 4, 5]), []
            square = f'({self._size}, {self._size}), "int32"'
            lines = ["@T.prim_func", f"def main({', '.join(f'{name}: T.Buffer({square})' for name in 'ABC')}):"]
            lines += [f"    {name} = T.alloc_buffer({square})" for name in "UV"]
            for _ in range(rng.choice([1, 2, 2])):
                lines += self._loop(["i", "j", "k"][: rng.choice([2, 2, 3])], 0)
            self.function = from_source("\n".join(lines))
            with contextlib.suppress(TenloomError):  # It may read a cell of U or V that is not set.
                interpret(self.function, *self.arguments())
                return

    def _loop(self, names, depth):
        lines = [f"{'    ' * (depth + 1)}for {names[depth]} in range({self._size}):"]
        innermost = depth + 1 == len(names)
        for _ in range(self.rng.choice([1, 1, 2]) if innermost or self.rng.random() < 0.5 else 1):
            deeper = not innermost and self.rng.random() < 0.9
            lines += self._loop(names, depth + 1) if deeper else self._block(names[: depth + 1])
        return lines

    def _cell(self, axes):
        if len(axes) > 1 and self.rng.random() < 0.6:
            return f"{axes[0]}, {axes[1]}"
        forms = ["{0}"] * 5 + ["0", "{last} - {0}", "T.max({0} - 1, 0)", "T.min({0} + 1, {last})", "{0} // 2"]
        forms.append("({0} + {1}) % {size}")
        chosen = [(self.rng.choice(forms), self.rng.choices(axes, k=2)) for _ in range(2)]
        return ", ".join(form.format(*pair, last=self._size - 1, size=self._size) for form, pair in chosen)

    def _block(self, loops):
        rng, axes = self.rng, [f"v{name}" for name in loops]
        target = rng.choice([name for name in "BCUUV" if name not in self._written or rng.random() < 0.3] or ["C"])
        cell = f"{target}[{self._cell(axes)}]"
        sources = [rng.choice(["A", rng.choice("ABC"), *self._written, *self._written[-1:]]) for _ in range(2)]
        value = " - ".join(f"{name}[{self._cell(axes)}]" for name in sources)
        labels = "".join("S" if axis in cell or rng.random() < 0.2 else "R" for axis in axes)
        lines = [f'{", ".join(axes)}, = T.axis.remap("{labels}", [{", ".join(loops)}])']
        if rng.random() < 0.1:
            lines.append(
                f"T.where({rng.choice(loops)} {rng.choice(['<', '>', '==', '!='])} {rng.choice(['1', *loops])})"
            )
        if "R" in labels and rng.random() < 0.8:
            lines += ["with T.init():", f"    {cell} = {rng.choice([0, 0, 5])}"]
        update = rng.choice([f"{cell} + ", f"{cell} + ", f"{cell} * 2 + ", ""]) if "R" in labels else ""
        lines.append(f"{cell} = {update}({value})")
        self._written.append(target)
        indent = "    " * (len(loops) + 1)
        return [f'{indent}with T.block("{target}{len(self._written)}"):', *(f"{indent}    {line}" for line in lines)]

    def arguments(self):
        data = np.random.default_rng(self.rng.getrandbits(32))
        return [data.integers(-50, 50, (self._size, self._size)).astype("int32") for _ in "ABC"]
