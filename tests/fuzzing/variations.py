"""What the fuzzers vary beside the program: the machine, the form of symbolic sizes, and the data."""

import contextlib
import functools
import warnings
from unittest import mock

import numpy as np
from support.programs import runs_here

import tenloom
from tenloom import te
from tenloom.analysis.labels import is_reduction, reduction_variables
from tenloom.analysis.races import INDEPENDENT, RaceWarning
from tenloom.analysis.threads import is_thread_loop
from tenloom.api.hard_inputs import HARDENINGS
from tenloom.ir.stmt import PROVED_SAFE, Block
from tenloom.ir.visit import statements
from tenloom.passes import pipeline
from tenloom.te.reference import Reference
from tenloom.te.samples import random_array

CORES = (1, 2, 16, 64)
INT64_MAX = 2**63 - 1
_X86 = ("x86-64", "nehalem", "sandybridge", "haswell", "znver2", "alderlake", "skylake-avx512", "sapphirerapids")
_ARM = ("cortex-a53", "cortex-a72", "neoverse-n1")


@functools.cache
def _cpus():
    named = [f"llvm -mtriple=x86_64-linux-gnu -mcpu={name}" for name in _X86]
    named += [f"llvm -mtriple=aarch64-linux-gnu -mcpu={name}" for name in _ARM]
    return ["llvm", *filter(runs_here, named)]


def random_target(rng):
    """A CPU whose code runs here, planned for some number of cores."""
    return tenloom.Target(f"{rng.choice(_cpus())} -num-cores={rng.choice(CORES)}")


def sliced_size(rng, var, value):
    """Returns the length of some slice of an axis of the size `var`, and the size that makes that length `value`."""
    return rng.choice(
        [
            (te.min(var, INT64_MAX), value),  # x[0:]
            (te.max(var - 2, 0), value + 2),  # x[1:-1]
            ((var + 1) // 2, 2 * value - rng.randint(0, 1)),  # x[::2]
            (te.min(var, value + rng.choice((0, 1, 1000))), value),  # x[:k]
            (var - te.max(var - value, 0), value + rng.randint(0, 3)),  # x[-k:]
        ]
    )


def check_on_hard_inputs(rng, module, args, sizes):
    """Checks a kernel on one kind of hard input. `args` are its arguments but the outputs."""
    harden, numbers = HARDENINGS[rng.choice(list(HARDENINGS))], np.random.default_rng(rng.getrandbits(32))

    def value(arg):
        if not isinstance(arg, te.Tensor):
            return sizes[arg]
        array = random_array(numbers, Reference({}, sizes).shape(arg.shape), arg.dtype)
        return harden(array, numbers) if array.size > 1 else array

    try:
        tenloom.check(module, *map(value, args), samples=128)
    except tenloom.ArgumentError as error:
        if "nothing could be compared" not in str(error):
            raise


def _has_scan_reduced_by_threads(function):
    """Lowering makes such threads take turns. The verifier sees no reduction in a block that reads earlier steps."""
    threads = filter(is_thread_loop, statements(function.body))
    return any(
        isinstance(block, Block) and loop.var in reduction_variables(block) and not is_reduction(block)
        for loop in threads
        for block in statements(loop)
    )


@contextlib.contextmanager
def verifying_everything():
    """Lowering trusts what `te` emits. In here it also gets the checks of a hand-written function."""
    admit = pipeline.admit

    def distrustful(function):
        if function.attrs.get(PROVED_SAFE) and not _has_scan_reduced_by_threads(function):
            try:
                # A race that can be neither shown nor ruled out is no fault of the function's.
                with warnings.catch_warnings(action="ignore", category=RaceWarning):
                    admit(function.with_attr(PROVED_SAFE, False))
            except tenloom.TenloomError as error:  # A fuzzer would take it for a refused step.
                if repr(INDEPENDENT) not in str(error):
                    raise AssertionError(f"the verifier refuses what te emitted: {error}") from error
        return admit(function)

    with mock.patch.object(pipeline, "admit", distrustful):
        yield
