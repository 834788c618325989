"""`Trace`, the public class for a schedule's recorded steps."""

from __future__ import annotations

import copy
import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tenloom.base.errors import FormatError, explain
from tenloom.base.limits import deep_recursion
from tenloom.base.notebook import repr_as_html
from tenloom.te.trace import document, python, recording, replay

if TYPE_CHECKING:
    from tenloom.te.schedule import Schedule


class Trace:
    """The steps of a `te.Schedule`, apart from the tensors that they were applied to. Get one as `s.trace`."""

    def __init__(self, content: dict[str, Any], given: Mapping[str, Any], source: Schedule | None = None) -> None:
        self._content, self._given = content, given
        self._source = source  # The schedule that took the steps, unless they were read from JSON.

    @staticmethod
    @deep_recursion()
    def _of(schedule: Schedule) -> Trace:
        return Trace(*recording.record(schedule), schedule._copy())

    @staticmethod
    def from_json(data: Any) -> Trace:
        """Read what `as_json` returned, or its JSON text. Nothing in it is ever evaluated."""
        if isinstance(data, str | bytes | bytearray):
            try:
                data = json.loads(data.removeprefix("\ufeff") if isinstance(data, str) else data)
            except (ValueError, RecursionError) as error:
                raise FormatError(explain("this trace is not JSON", "", str(error))) from None
        with deep_recursion():
            document.check(data)
            return Trace(document.migrated(data), {})

    @deep_recursion()
    def as_json(self) -> dict[str, Any]:
        """Return the steps as lists, dicts, strings and numbers, ready for `json.dump`."""
        return copy.deepcopy(self._content)

    @deep_recursion()
    def as_python(self) -> str:
        """Return the source of a function `apply_steps(s)`, to paste and edit."""
        return python.source(self._content)

    @deep_recursion()
    def apply(self, schedule: Schedule, /, **given: Any) -> Schedule:
        """Take these steps on a new schedule of the same program, and return it. If one fails, none is taken.

        An intrinsic, or a variable that is no tensor's dimension, is stored only by name: pass it by that name.
        """
        replay.apply(self._content, schedule, {**self._given, **given})
        return schedule

    def __len__(self) -> int:
        return sum(step["do"] in document.PRIMITIVES for step in self._content["steps"])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Trace) and self._content == other._content

    def __repr__(self) -> str:
        return self.as_python()

    _repr_html_ = repr_as_html
