"""Tiled chains of pads and windows, on which the steps that need overlapping tiles or padding are often accepted."""

import contextlib
import random

from fuzzing import tir_schedules
from fuzzing.tir_programs import Program
from fuzzing.variations import random_target

import tenloom
from tenloom import te, tir


class Stencil(Program):
    """Stages of two dimensions, each of which pads the last, or takes windows of it."""

    def __init__(self, rng):
        self.rng, self.sizes, self.inputs, self.stages, self.dtype = rng, {}, [], [], "int32"
        source = self._input([rng.randint(5, 12), rng.randint(5, 12)])
        for number in range(rng.choice([2, 2, 3])):
            kinds = [self.padded, self.window, self.window, self.elementwise]
            shape, rule = (rng.choice(kinds) if number != 1 else self.pooled)(source)
            self.stages.append(source := te.compute(shape, rule, name=f"S{number}"))
        self.function = te.create_prim_func([*self.inputs, source])

    def padded(self, source):
        before, after = ([self.rng.randint(0, 2) for _ in range(2)] for _ in range(2))
        shape = [size + low + high for size, low, high in zip(source.shape, before, after, strict=True)]

        def rule(i, j):
            inner = i - before[0], j - before[1]
            sides = [side for at, size in zip(inner, source.shape, strict=True) for side in (at >= 0, at < size)]
            return te.if_then_else(te.all(*sides, *[i + j > 2] * (self.rng.random() < 0.2)), source[inner], 9)

        return shape, rule

    def pooled(self, source):
        widths, stride = [self.rng.randint(1, min(3, int(size))) for size in source.shape], self.rng.choice([1, 1, 2])
        r, s = (te.reduce_axis((0, width), name="w") for width in widths)
        shape = [(int(size) - width) // stride + 1 for size, width in zip(source.shape, widths, strict=True)]
        return shape, lambda i, j: self._reduce(source[i * stride + r, j * stride + s], [r, s])


def run(seed):
    """Returns how many steps were accepted and how many refused. Raises on any fault."""
    rng = random.Random(seed)
    program = Stencil(rng)
    sch = tir.Schedule(program.function, seed=seed, debug_mask="all")
    stepper = tir_schedules.Stepper(sch, rng, threads=False)
    last, *producers = sch.get_child_blocks("root")[::-1]
    (io, ii), (jo, ji) = (sch.split(loop, [None, rng.randint(1, 4)]) for loop in sch.get_loops(last)[:2])
    sch.reorder(*rng.sample([io, jo], 2), ii, ji)
    tile = rng.choice([io, jo, jo, ii])
    steps = [(sch.compute_at, block, tile) for block in producers if rng.random() < 0.9]
    steps += [(stepper.step,)] * rng.choice([0, 0, 2])
    for block in producers:
        steps += rng.sample([(sch.rolling_buffer, block, 0), (stepper.unpad, block)], rng.choice([1, 2, 2]))
    steps += [(stepper.step,)] * rng.choice([0, 2, 5])
    accepted = 0
    for step, *arguments in steps:
        with contextlib.suppress(tir.ScheduleError):
            step(*arguments)
            accepted += 1
    try:
        built = tenloom.build(sch.mod, target=random_target(rng))
        tir_schedules.check(program, sch, built, round_trips=seed % 4 == 0)
    except Exception as fault:
        fault.add_note(f"seed {seed}\n{program.function.script()}\n{sch.trace.simplified()}\n{sch.mod.script()}")
        raise
    return accepted, len(steps) - accepted
