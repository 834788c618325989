"""Runs instruction streams and keeps their statistics. It never sees the program that they were made from."""

import collections
import functools
import threading
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from tenloom.base.errors import ArgumentError, TargetError
from tenloom.driver.backends import Activity, Timeline
from tenloom.runtime.nd import NDArray
from tenloom.vta import isa, timing
from tenloom.vta.datapath import Action, State, action_of
from tenloom.vta.decode import Decoder
from tenloom.vta.environment import SIMULATORS, get_env
from tenloom.vta.program import Program, instruction_text
from tenloom.vta.tokens import check_tokens

__all__ = ["clear_stats", "run", "stats", "timeline"]

_COUNTERS = (
    *(f"{buffer}_load_nbytes" for buffer in ("inp", "wgt", "acc", "uop")),
    *("out_store_nbytes", "gemm_counter", "alu_counter"),
)
_CYCLES = ("cycle_count", *(f"{unit}_{state}_cycles" for unit in isa.UNITS for state in ("busy", "stall")))
_CYCLES += ("gemm_busy_cycles",)
_REMEMBERED = 16

_totals = collections.Counter[str]()
_counting = threading.Lock()
_thread_pools = functools.cache(ThreadpoolController)


def _kind(operation: isa.Operation) -> str:
    if isinstance(operation, isa.Load):
        return f"load {operation.buffer}"
    return "reset" if isinstance(operation, isa.Gemm) and operation.reset else type(operation).__name__.lower()


class _Loaded:
    """A program that has been checked, with all about it that does not depend on the data."""

    def __init__(self, program: Program) -> None:
        decoder = Decoder(program)
        self.program, self.written, self._decoded = program, decoder.written, list(decoder)
        self.slots = timing.play(program)
        check_tokens(program, self._decoded, decoder.depths, {at: slot.givers for at, slot in self.slots.items()})
        timing.check_all_taken(program, self.slots)
        self.cycles = max(slot.end for slot in self.slots.values())

    @functools.cached_property
    def actions(self) -> list[Action]:
        """What it does, in an order that its tokens allow."""
        prepared: dict[tuple[isa.Operation, int], Action | None] = {}
        actions = []
        for position in self.slots:
            operation, steps = self.program.instructions[position].operation, self._decoded[position].steps
            if (key := (operation, id(steps))) not in prepared:
                prepared[key] = action_of(operation, steps)
            actions.append(prepared[key])
        return [action for action in actions if action is not None]

    @functools.cached_property
    def counts(self) -> dict[str, int]:
        counts = collections.Counter({"cycle_count": self.cycles})
        for position, slot in self.slots.items():
            instruction = self.program.instructions[position]
            operation = instruction.operation
            counts[f"{instruction.unit}_busy_cycles"] += slot.end - slot.start
            counts[f"{instruction.unit}_stall_cycles"] += slot.start - slot.ready
            if isinstance(operation, isa.Load | isa.Store):
                name = f"{operation.buffer}_load" if isinstance(operation, isa.Load) else "out_store"
                counts[f"{name}_nbytes"] += operation.rows * timing.row_bytes(self.program, operation)
            elif isinstance(operation, isa.Sweep) and _kind(operation) != "reset":
                counts[f"{_kind(operation)}_counter"] += operation.steps
        counts["gemm_busy_cycles"] = counts["gemm_counter"]
        return counts

    def run(self, arrays: tuple[Any, ...]) -> None:
        simulator, tensors = get_env().TARGET, self.program.tensors
        if simulator not in SIMULATORS:
            raise TargetError.here(f"TARGET is {simulator!r}", f"The simulators are: {', '.join(SIMULATORS)}.")
        if len(arrays) != len(tensors):
            names = ", ".join(each.name for each in tensors)
            raise ArgumentError.here(f"the program got {len(arrays)} arrays", f"It takes: {names}.")
        views = {each.name: self._view(each, array) for each, array in zip(tensors, arrays, strict=True)}
        for name in self.written:
            for other, view in views.items():
                if other != name and np.may_share_memory(view, views[name]):
                    raise ArgumentError.here(f"the output {name} shares memory with {other}")
        state = State(self.program.env, views)
        # The products are small, so threads would mostly wait for each other.
        with _thread_pools().limit(limits=1, user_api="blas"):
            for action in self.actions:
                action(state)
        with _counting:
            _totals.update({name: self.counts[name] for name in _COUNTERS + _CYCLES * (simulator == "tsim")})

    def _view(self, tensor: isa.DramTensor, array: Any) -> np.ndarray[Any, Any]:
        view = np.asarray(array) if isinstance(array, NDArray | np.ndarray) else None
        if view is None or (str(view.dtype), view.size) != (tensor.dtype, tensor.size) or not view.flags.c_contiguous:
            raise ArgumentError.here(f"{tensor.name} must be a contiguous array of {tensor.size} {tensor.dtype}")
        if tensor.name in self.written and not view.flags.writeable:
            raise ArgumentError.here(f"the output {tensor.name} is read-only")
        return view.reshape(-1)


@functools.lru_cache(_REMEMBERED)
def _loaded(program: Program | str) -> _Loaded:
    if not isinstance(program, Program | str):
        raise ArgumentError.here(f"a {type(program).__name__} is not a VTA program", "Pass one, or its listing.")
    return _Loaded(Program.parse(program) if isinstance(program, str) else program)


def run(program: Program | str, *arrays: Any) -> None:
    """Run a program or its listing, on an array for each of its tensors. One that is faulty changes nothing."""
    _loaded(program).run(arrays)


def timeline(program: Program | str) -> Timeline:
    """Return when each unit works and waits in one run of a program or its listing."""
    loaded = _loaded(program)
    units = {unit: list[Activity]() for unit in isa.UNITS}
    for position, slot in loaded.slots.items():
        instruction = loaded.program.instructions[position]
        lane = units[instruction.unit]
        if slot.ready < slot.start:
            last = max(slot.givers, key=lambda giver: loaded.slots[giver].end)
            lane.append(Activity(slot.ready, slot.start, "stall", f"waits for {loaded.program._cite(last)}"))
        text = f"{position}: {instruction_text(instruction)}"
        lane.append(Activity(slot.start, slot.end, _kind(instruction.operation), text))
    return Timeline(loaded.cycles, loaded.program.env.CLOCK_MHZ * 1e6, units)


def clear_stats() -> None:
    """Start counting from zero."""
    with _counting:
        _totals.clear()


def stats() -> dict[str, int]:
    """Return the totals of every run since `clear_stats`. Under `tsim` they include cycles."""
    with _counting:
        totals = _totals.copy()
    counts = {name: totals[name] for name in _COUNTERS}
    if totals["cycle_count"] or get_env().TARGET == "tsim":
        counts |= {name: totals[name] for name in _CYCLES}
        for name in (*isa.UNITS, "gemm"):
            counts[f"{name}_busy_percent"] = 100 * totals[f"{name}_busy_cycles"] // max(1, totals["cycle_count"])
    return counts
