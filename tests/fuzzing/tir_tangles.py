"""Every single step on one awkward program. Random sequences seldom try a rare primitive on a rare program."""

import itertools
import random

import numpy as np
from fuzzing.tir_programs import Tangle

import tenloom
from tenloom import tir
from tenloom.interp import interpret


class Knot(Tangle):
    """Its blocks may also repeat, skip and reverse their instances, have no terms, and read in their inits."""

    def _block(self, loops):
        head, axes, *rest = super()._block(loops)
        indent, rng, last = axes[: -len(axes.lstrip())], self.rng, self._size - 1
        forms = ["{0}"] * 9 + ["{0} // 2", "{last} - {0}", "0", "{1}", "({0} + {1}) % {size}"]
        bound = []
        for loop, label in zip(loops, axes.split('"')[1], strict=True):
            value = rng.choice(forms).format(loop, rng.choice(loops), last=last, size=self._size)
            bound.append(f"{indent}v{loop} = T.axis.{label}({self._size}, {value})")
        read = f"{rng.choice('ABC')}[{self._cell([f'v{loop}' for loop in loops])}]"
        if len(loops) > 1 and rng.random() < 0.2 and not any("T.where" in line for line in rest):
            bound.append(f"{indent}T.where({loops[-1]} {rng.choice(['<', '<=', '>='])} {rng.choice(loops[:-1])})")
        return [head, *bound, *(line.replace("] = 5", f"] = {read}") for line in rest)]


def _steps(sch):
    """Yields the name and the arguments of each step to try."""
    blocks = sch.get_child_blocks("root")
    blocks += [inner for block in blocks for inner in sch.get_child_blocks(block)]
    nests = [sch.get_loops(block) for block in blocks]
    loops = list({sch.get(loop).var: loop for nest in nests for loop in nest}.values())
    for loop in loops:
        yield from ((name, loop) for name in ("parallel", "vectorize", "blockize"))
        yield from [("split", loop, [None, 2]), ("rfactor", loop, 0), ("loop_partition", loop, [1])]
    yield from itertools.product(["merge"], loops, loops)
    for block, nest in zip(blocks, nests, strict=True):
        yield from [("compute_inline", block), ("reverse_compute_inline", block), ("blockize", [block])]
        yield from [("cache_write", block, 0, "local"), ("reindex", block, ("write", 0))]
        for at in (0, 1):
            yield from [("cache_read", block, at, "local"), ("cache_read", block, at, "local", [block])]
            yield "reindex", block, ("read", at)
        yield from [("cache_index", block, "local"), ("rolling_buffer", block, 0)]
        yield from (("cache_inplace", block, box.buffer, "local") for box in sch.get(block).writes)
        for name, count in itertools.product(["reindex_cache_read", "reindex_cache_write"], [1, 2]):
            yield name, block, 0, "local", lambda *at, count=count: at[:count][::-1]
        yield from itertools.product(["read_at", "write_at"], nest, [block], [0], ["local"])
        yield "transform_block_layout", block, lambda *at: at[::-1]
        yield "pad_einsum", block, [2] * len(nest)
        yield from (("fuse", *pair) for pair in itertools.pairwise(nest))
        yield from (("reorder", *pair) for pair in itertools.combinations(nest[::-1], 2))
        yield from itertools.product(["compute_at", "reverse_compute_at", "decompose_reduction"], [block], loops)


def run(seed):
    """Returns how many steps were accepted and how many refused. Raises on any fault."""
    rng = random.Random(seed)
    program = Knot(rng)
    inputs, start = program.arguments(), tir.Schedule(program.function)
    accepted = refused = 0

    def results(function):
        interpret(function, *(arrays := [array.copy() for array in inputs]))
        return arrays

    def check(name, function):
        # Only lowering gives each iteration of a marked loop its own temporaries.
        if name in ("parallel", "vectorize") or rng.random() < 0.2:
            function = tenloom.lower(function)["main"]
        np.testing.assert_array_equal(results(function), expected)

    expected = results(program.function)
    for _ in range(2):  # The second round goes on from one result of the first.
        taken = []
        for name, *args in list(_steps(start)):
            sch = start.copy()
            try:
                getattr(sch, name)(*args)
                check(name, sch.mod["main"])
            except tir.ScheduleError:
                refused += 1
                continue
            except Exception as fault:
                fault.add_note(f"{name}\n{program.function.script()}\n{sch.trace.simplified()}\n{sch.mod.script()}")
                raise
            accepted += 1
            taken += [sch] * (name not in ("parallel", "vectorize"))
        start = rng.choice(taken or [start])
    return accepted, refused
