"""Random block schedules of random programs. Each step is refused, or keeps the program's result."""

import contextlib
import functools
import random
import warnings

import numpy as np
from fuzzing.tir_programs import Program, Tangle
from fuzzing.variations import random_target
from support.values import fenced

import tenloom
from tenloom import tir
from tenloom.analysis.races import RaceWarning
from tenloom.analysis.witnesses import variables_of
from tenloom.interp import interpret
from tenloom.ir.equality import assert_structural_equal
from tenloom.ir.stmt import Block, Buffer, For, Seq
from tenloom.ir.visit import buffers_written
from tenloom.script import from_source
from tenloom.tir.schedule import BlockRV, queries
from tenloom.tir.schedule.testing import verify_trace_roundtrip


class Stepper:
    """Takes random steps, most of them plausible."""

    def __init__(self, sch, rng, *, threads):
        self.sch, self.rng, self.threads = sch, rng, threads

    def _blocks(self):
        found, pending = [], [self.sch.get_block("root")]
        while pending:
            inner = self.sch.get_child_blocks(pending.pop())
            found += inner
            pending += [block for block in inner if isinstance(self.sch.get(block).body, Block | For | Seq)]
        return found

    def _loop(self, block):
        loops = self.sch.get_loops(block)
        return self.rng.choice(loops) if loops else self.sch.add_unit_loop(block)

    def step(self):
        steps = [self.split] * 5 + [self.compute_at, self.reverse_compute_at] * 8 + [self.reorder, self.fuse] * 3
        steps += [self.mark, self.inline, self.cache] * 3 + [self.decompose, self.rfactor] * 3
        steps += [self.blockize, self.layout, self.annotate, self.sampled, self.reshape]
        steps += [self.merge, self.partition, self.cache_by_axes, self.cache_at, self.cache_other]
        steps += [self.roll, self.unpad, self.relabel]
        steps += [self.bind, self.bind, self.bind, self.cache] * 6 * self.threads
        blocks = self._blocks()
        wild = self.rng.random() < 0.1
        while True:
            step, block = self.rng.choice(steps), self.rng.choice(blocks)
            if wild or self._suits(step, block):
                return step(block)

    def _suits(self, step, block):
        site = self.sch._site(block, BlockRV)
        if step in (self.decompose, self.rfactor):
            return site.stmt.init is not None
        if step == self.unpad:
            return getattr(getattr(site.stmt.body, "value", None), "op", "") == "if_then_else"
        near = {
            self.compute_at: queries.producers,
            self.roll: queries.producers,
            self.reverse_compute_at: queries.consumers,
        }.get(step)
        if step == self.inline:
            return site.stmt.init is None and len(site.scope.units) > 1
        return near is None or bool(near(site))

    def split(self, block):
        factors = [self.rng.choice([1, 2, 2, 3, 4, 5]) for _ in range(self.rng.choice([2, 2, 2, 3]))]
        if self.rng.random() < 0.9:
            factors[self.rng.choice([0, 0, self.rng.randrange(len(factors))])] = None
        self.sch.split(self._loop(block), factors, preserve_unit_iters=self.rng.random() < 0.8)

    def fuse(self, block):
        loops = self.sch.get_loops(block)
        first = self.rng.randrange(max(1, len(loops) - 1))
        self.sch.fuse(*loops[first : first + self.rng.choice([2, 2, 3])])

    def reorder(self, block):
        loops = self.sch.get_loops(block)
        self.sch.reorder(*self.rng.sample(loops, self.rng.randint(min(2, len(loops)), len(loops))))

    def compute_at(self, block):
        producer = self.rng.choice(self.sch.get_producers(block) or self._blocks())
        self.sch.compute_at(producer, self._loop(block), self.rng.random() < 0.3, self.rng.choice([-1, -1, -2, 0]))

    def reverse_compute_at(self, block):
        consumer = self.rng.choice(self.sch.get_consumers(block) or self._blocks())
        self.sch.reverse_compute_at(consumer, self._loop(block), self.rng.random() < 0.3, self.rng.choice([-1, -2]))

    def mark(self, block):
        marks = [self.sch.parallel, self.sch.parallel, self.sch.vectorize, self.sch.vectorize, self.sch.unroll]
        self.rng.choice(marks[2:] if self.threads else marks)(self._loop(block))

    def bind(self, block):
        axes = ["threadIdx.x", "threadIdx.x", "threadIdx.y", "blockIdx.x", "vthread.x"]
        self.sch.bind(self._loop(block), self.rng.choice(axes))

    def inline(self, block):
        self.rng.choice([self.sch.compute_inline, self.sch.reverse_compute_inline])(block)

    def cache(self, block):
        scope = self.rng.choice(["shared" if self.threads else "global", "local"])
        if self.rng.random() < 0.5:
            self.sch.cache_read(block, self.rng.choice([0, 0, 1]), scope, self.rng.choice([None, [block]]))
        else:
            self.sch.cache_write(block, 0, scope, self.sch.get_consumers(block)[: self.rng.choice([0, 0, 1])])

    def merge(self, block):
        other = self.rng.choice([*self.sch.get_consumers(block), self.rng.choice(self._blocks())])
        nests = [self.sch.get_loops(each) for each in (block, other)]
        self.sch.merge(*self.rng.choice(list(zip(*nests, strict=False)) or [()]))

    def partition(self, block):
        factors = self.rng.choice([[1], [2], [None, 1], [1, None, 2], [2, 1]])
        self.sch.loop_partition(self._loop(block), factors, self.rng.random() < 0.8)

    def cache_by_axes(self, block):
        role, stmt = self.rng.choice(["read", "write"]), self.sch.get(block)
        free = variables_of(span.min for box in getattr(stmt, f"{role}s")[:1] for span in box.region)
        used, index_map = [n for n, axis in enumerate(stmt.axes) if axis.var in free], self._index_map()
        getattr(self.sch, f"reindex_cache_{role}")(block, 0, "local", lambda *at: index_map(*(at[n] for n in used)))

    def cache_at(self, block):
        self.rng.choice([self.sch.read_at, self.sch.write_at])(self._loop(block), block, 0, "local")

    def cache_other(self, block):
        stmt = self.sch.get(block)
        if updated := [box.buffer for box in stmt.reads if box.buffer in buffers_written(stmt)]:
            self.sch.cache_inplace(block, updated[0], "local")
        else:
            self.sch.cache_index(block, "global", self.rng.choice([0, 0, 2]))

    def roll(self, block):
        producer = self.rng.choice(self.sch.get_producers(block) or self._blocks())
        with contextlib.suppress(tir.ScheduleError):
            self.sch.compute_at(producer, self._loop(block))
        self.sch.rolling_buffer(producer, 0)

    def unpad(self, block):
        self.sch.decompose_padding(block, self._loop(block))

    def relabel(self, block):
        stmt = self.sch.get(block)
        steps = [
            lambda: self.sch.reorder_block_iter_var(block, self.rng.sample(range(len(stmt.axes)), len(stmt.axes))),
            lambda: self.sch.unsafe_hide_buffer_access(block, "read", [0]),
            lambda: self.sch.unsafe_set_dtype(block, 0, "float64"),  # It holds every value of these programs.
        ]
        if buffers_written(stmt).isdisjoint(self.sch.mod["main"].params):
            steps.append(lambda: self.sch.set_axis_separator(block, ("write", 0), [self.rng.choice([1, 2])]))
        self.rng.choice(steps)()

    def decompose(self, block):
        self.sch.decompose_reduction(block, self._loop(block))

    def rfactor(self, block):
        self.sch.rfactor(
            self.rng.choice(self.sch.get_loops(block)[-2:] or [self._loop(block)]), self.rng.choice([0, -1])
        )

    def blockize(self, block):
        target = self._loop(block) if self.rng.random() < 0.7 else [block, *self.sch.get_consumers(block)[:1]]
        self.sch.blockize(target, preserve_unit_iters=self.rng.random() < 0.5)

    def _index_map(self):
        factor = self.rng.choice([2, 3, 4])
        maps = [
            lambda *at: at[::-1],
            lambda *at: [part for i in at[-1:] for part in (i // factor, *at[:-1], i % factor)],
        ]
        return self.rng.choice(maps)

    def layout(self, block):
        written = buffers_written(self.sch.get(block))
        if written.isdisjoint(param for param in self.sch.mod["main"].params if isinstance(param, Buffer)):
            self.sch.transform_layout(block, ("write", 0), self._index_map(), self.rng.choice([None, 0, 0]))
        else:
            self.sch.reindex(block, self.rng.choice([("read", 0), ("write", 0)]))

    def reshape(self, block):
        if self.rng.random() < 0.5:
            self.sch.transform_block_layout(block, self._index_map())
        else:
            self.sch.pad_einsum(block, [self.rng.choice([1, 2, 4]) for _ in self.sch.get(block).axes])

    def annotate(self, block):
        self.rng.choice(
            [
                lambda: self.sch.annotate(self._loop(block), "pragma_auto_unroll_max_step", 16),
                lambda: self.sch.storage_align(block, 0, self.rng.choice([0, -2]), 4, 1),
                lambda: self.sch.set_scope(block, 0, "local"),
                lambda: self.sch.add_unit_loop(block),
            ]
        )()

    def sampled(self, block):
        if self.rng.random() < 0.5:
            self.sch.compute_at(block, self.sch.sample_compute_location(block), preserve_unit_loops=True)
        else:
            loop = self._loop(block)
            sample = self.rng.choice([self.sch.sample_perfect_tile, self.sch.sample_partitioned_tile])
            options = [4] if sample == self.sch.sample_perfect_tile else [1, 2]
            self.sch.split(loop, sample(loop, self.rng.choice([2, 3]), *options))


def scheduled(seed, *, threads):
    """Returns a program, a random schedule of it, and how many steps were accepted and refused."""
    rng = random.Random(seed)
    program = rng.choice([Program, Program, Program, Tangle])(rng)
    sch = tir.Schedule(program.function, seed=seed, debug_mask="all")
    stepper, accepted, refused = Stepper(sch, rng, threads=threads), 0, 0
    for _ in range(rng.randint(3, 20)):
        try:
            stepper.step()
            accepted += 1
        except tir.ScheduleError:
            refused += 1
    return program, sch, accepted, refused


def _runner(sch, threads, target):
    """Returns native code, or the interpreter on GPU kernels. None if the kernels are refused as a whole."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", RaceWarning)
        if not threads:
            return tenloom.build(sch.mod, target=target)
        # Loops are bound one at a time, so only lowering can tell whether the threads fit together.
        with contextlib.suppress(tir.ScheduleError, RaceWarning):
            return functools.partial(interpret, tenloom.lower(sch.mod)["main"])
    return None


def check(program, sch, runner, *, round_trips=True):
    """Raises unless a schedule computes its program's result, and survives each round trip."""
    expected = program.arguments()
    actual = [fenced(array) for array in expected]
    interpret(program.function, *expected)
    runner(*actual)
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)
    if round_trips:
        verify_trace_roundtrip(sch, program.function, debug_mask="none")
        assert_structural_equal(from_source(sch.mod.script()), sch.mod)


def run(seed):
    """Returns how many steps were accepted and how many refused. Raises on any fault."""
    threads = seed % 5 == 4
    program, sch, accepted, refused = scheduled(seed, threads=threads)
    try:
        runner = _runner(sch, threads, random_target(random.Random(f"target {seed}")))
        if runner is None:
            return 0, accepted + refused
        check(program, sch, runner, round_trips=seed % 4 == 0)  # They cost as much as the rest.
    except Exception as fault:
        fault.add_note(f"seed {seed}\n{program.function.script()}\n{sch.trace.simplified()}\n{sch.mod.script()}")
        raise
    return accepted, refused
