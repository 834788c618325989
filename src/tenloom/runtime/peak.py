"""Measures the most float32 arithmetic that this machine can do, to set a kernel's rate against."""

import ctypes
import functools
import timeit
from concurrent.futures import ThreadPoolExecutor

from tenloom.base import system
from tenloom.runtime import cache
from tenloom.runtime.llvm import LinkedCode
from tenloom.target.machine import Machine, host

# A trial is short enough that most are not interrupted, even on a busy machine.
_ROUNDS, _TRIALS = 1 << 17, 300


def _chains(machine: Machine) -> int:
    return machine.vector_registers * 3 // 4  # Enough to hide the latency, and few enough to stay in registers.


def _source(machine: Machine) -> str:
    """Return a loop of independent multiply-adds that touches no memory."""
    lanes, chains = machine.lanes("float32"), range(_chains(machine))
    vector, fused = f"<{lanes} x float>", f"@llvm.fmuladd.v{lanes}f32"
    lines = [
        f'target triple = "{machine.triple}"',
        f"declare {vector} {fused}({vector}, {vector}, {vector})",
        f'define void @tenloom_peak(i64 %rounds) "min-legal-vector-width"="{lanes * 32}" {{',
        "start:",
        f"%slot = alloca {vector}",
        f"store volatile {vector} splat (float 0.5), ptr %slot",
        *(f"%first{at} = load volatile {vector}, ptr %slot" for at in (*chains, "")),
        "br label %loop",
        "loop:",
        "%left = phi i64 [%rounds, %start], [%fewer, %loop]",
        *(f"%sum{at} = phi {vector} [%first{at}, %start], [%next{at}, %loop]" for at in chains),
        *(f"%next{at} = call {vector} {fused}({vector} %sum{at}, {vector} %first, {vector} %first)" for at in chains),
        "%fewer = sub i64 %left, 1",
        "%more = icmp ne i64 %fewer, 0",
        "br i1 %more, label %loop, label %done",
        "done:",
        *(f"store volatile {vector} %next{at}, ptr %slot" for at in chains),
        "ret void",
        "}",
    ]
    return "\n".join(lines)


@functools.cache
def peak_gflops(threads: int) -> float:
    """Return the rate of a number of threads that work at once. A multiply-add counts as two."""
    machine = host()
    code = LinkedCode(cache.compiled(_source(machine), machine).code, ["tenloom_peak"])
    loop = ctypes.CFUNCTYPE(None, ctypes.c_int64)(code.addresses["tenloom_peak"])

    def quick_trial(_: int) -> float:
        # Not the very best, which may have had a shared core to itself while another thread started.
        return sorted(timeit.repeat(lambda: loop(_ROUNDS), number=1, repeat=_TRIALS))[_TRIALS // 10]

    operations = 2 * _ROUNDS * _chains(machine) * machine.lanes("float32")
    with ThreadPoolExecutor(threads, initializer=system.unpin) as pool:
        return sum(operations / seconds / 1e9 for seconds in pool.map(quick_trial, range(threads)))
