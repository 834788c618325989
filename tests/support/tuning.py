"""A space of hand-made programs for one small matmul, some of which misbehave, and ways to watch processes."""

import sys
import time
from dataclasses import replace

import psutil

from tenloom import auto_schedule, te, tir
from tenloom.auto.choices import Choices
from tenloom.search.records import Outcome
from tenloom.search.spaces import Candidate, Space
from tenloom.search.tasks import Task
from tenloom.target.machine import host
from tenloom.te.emit import to_function


def matmul(m=37, n=29, depth=53, dtype="float32", out=None, names="ABC"):
    a, b = te.placeholder((m, depth), dtype, names[0]), te.placeholder((depth, n), dtype, names[1])
    k, out = te.reduce_axis((0, depth), "k"), out or dtype
    return [a, b, te.compute((m, n), lambda i, j: te.sum(a[i, k].astype(out) * b[k, j].astype(out), k), names[2])]


def plain(a, b, c):
    return to_function(te.create_schedule(c.op), [a, b, c])


def fast(*args):
    return to_function(auto_schedule(args), args)


def one_element_off(a, b, c):
    """Away from the edges, where samples gather."""
    return fast(a, b, te.compute(c.shape, lambda i, j: c[i, j] + te.all(i == 17, j == 11).astype(c.dtype), "C"))


def _by_statements(a, b, c, write):
    def body(inputs, outputs):
        builder = tir.ir_builder.create()
        write(builder, *map(builder.buffer_ptr, [*inputs, *outputs]))
        return builder.get()

    return plain(a, b, te.extern(c.shape, [a, b, c], body, "C", c.dtype))


def _sleep(seconds):
    """The name and the argument of a C function."""
    if sys.platform == "win32":
        return "Sleep", int(seconds * 1e3)
    return ("sleep", seconds) if seconds >= 1 else ("usleep", int(seconds * 1e6))


def _copying(a, b, c, value=lambda right, old: right, skip=0, then=None):
    def write(builder, _a, _b, right, out):
        with builder.for_range(0, c.shape[0] * c.shape[1] - skip) as at:
            out[at] = value(right[at], out[at])
        if then:
            builder.emit(tir.call_extern("int32", *then))

    return _by_statements(a, b, c, write)


def last_unwritten(*args):
    return _copying(*args, skip=1)


def not_zeroed(*args):
    return _copying(*args, value=lambda right, old: right + old)


def segfault(*args):
    return _copying(*args, then=("atoi", tir.const(8, "int64")))


def hang(*args):
    return _copying(*args, then=_sleep(100_000))


def sluggish(*args):
    return _copying(*args, then=_sleep(0.003))


def slow_off_cache_lines(a, b, c):
    def write(builder, first, _b, right, out):
        with builder.for_range(0, c.shape[0] * c.shape[1]) as at:
            out[at] = right[at]
        address = tir.call_extern("int64", "llabs", first.access_ptr("r"))
        with builder.if_scope(address % 64 != 0):
            builder.emit(tir.call_extern("int32", *_sleep(0.009)))

    return _by_statements(a, b, c, write)


def invalid(*args):
    raise ValueError("these tiles do not fit")


def unbuildable(a, b, c):
    schedule = te.create_schedule(c.op)
    function = to_function(schedule, [a, b, c])
    return tir.PrimFunc(function.params[:1], function.body)


class Listed(Space):
    """One choice, among some functions from the definition to a program. The first is the default."""

    name = "listed"

    def __init__(self, args, makers):
        self.args, self.makers = args, makers

    def program(self, choices):
        maker = self.makers[choices.pick("which", 0, range(len(self.makers)))]
        return Candidate(maker(*self.args), maker.__name__)


def listed_task(*makers, args=None, **options):
    args = args or matmul()
    return Task("listed", args, Listed(args, makers), host(), **options)


def winner_for(space, seconds=0.5, skip=0):
    """A record of the automatic rules' program with one choice changed, made without timing anything."""
    space.program(choices := Choices())
    name, (_, default, candidates) = next(iter(choices.made.items()))
    changed = {name: [value for value in candidates if value != default][skip]}
    record = Task.automatic("made up", space).record(Outcome.OK, changed)
    trace = space.program(Choices(changed)).trace
    return replace(record, seconds=seconds, default_seconds=1, trace=trace, winner=True)


def outcomes(tuner):
    """How each of a listed task's programs ended, by its name."""
    return {
        trial.task.space.makers[trial.record.choices.get("which", 0)].__name__: trial.record.outcome
        for trial in tuner.trials
    }


def wait_until(condition, seconds=120):
    for _ in range(seconds * 20):
        if result := condition():
            return result
        time.sleep(0.05)
    raise AssertionError(f"still not so after {seconds} s")


def are_gone(processes):
    def is_gone(process):
        try:
            return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(is_gone, processes))
