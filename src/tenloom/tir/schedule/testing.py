"""Checks for tests of schedules."""

import itertools
import json
from collections.abc import Sequence

from tenloom.base.errors import MismatchError, ScheduleError
from tenloom.ir.equality import StructureError, assert_structural_equal
from tenloom.ir.stmt import IRModule, PrimFunc
from tenloom.tir.schedule.schedule import Schedule
from tenloom.tir.schedule.trace import Trace

__all__ = ["verify_trace_roundtrip"]


def _replay_json(trace: Trace, sch: Schedule) -> None:
    Trace.apply_json_to_schedule(json.loads(json.dumps(trace.as_json())), sch)


def _replay_python(trace: Trace, sch: Schedule) -> None:
    exec("\n".join(trace.as_python()), {"sch": sch})


_REPLAYS = {"json": _replay_json, "python": _replay_python}


def verify_trace_roundtrip(
    sch: Schedule,
    mod: PrimFunc | IRModule,
    *,
    debug_mask: str | int = "all",
    text_format: str | Sequence[str] = ("python", "json"),
) -> Schedule:
    """Replay a schedule's trace on `mod` from each form, and raise unless the same functions and trace result.

    Returns the last replay.
    """
    forms = [text_format] if isinstance(text_format, str) else list(text_format)
    if not forms or not set(forms) <= _REPLAYS.keys():
        raise ScheduleError.here(f"text_format is {text_format!r}", 'Use "python", "json" or both.')
    trace = sch.trace
    for form in forms:
        replay = Schedule(mod, debug_mask=debug_mask)
        _REPLAYS[form](trace, replay)
        try:
            assert_structural_equal(replay.mod, sch.mod)
        except StructureError as difference:
            raise MismatchError(f"replayed from {form}, {difference}") from None
        for new, old in itertools.zip_longest(replay.trace.as_python(), trace.as_python()):
            if new != old:
                raise MismatchError.here(f"replayed from {form}, the trace differs", f"was: {old}", f"now: {new}")
    return replay
