"""The report. Its only free text is the devices' names and the errors, from which anything private is removed."""

from __future__ import annotations

import collections
import contextlib
import enum
import getpass
import importlib.metadata
import json
import math
import platform
import re
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import tenloom
from tenloom.base.files import replacing

FORMAT, VERSION = "tenloom.selftest", 1
_PACKAGES = ("numpy", "llvmlite", "onnx", "pyopencl", "cuda-bindings", "nvidia-cuda-nvrtc", "torch")
_LONGEST_DETAIL = 600
_WORKERS_LINE = re.compile(r" \(<string>:\d+\)")  # Errors name their caller, which here is no one's code.
# A word with a slash that is not between two letters or digits, or with several slashes.
_PATH = re.compile(r"""[^\s"'(=]*(?:(?<!\w)[/\\][\w.]|[/\\][^\s"']*[/\\])[^\s"'),]*""")


class Status(enum.StrEnum):
    """How a check ended."""

    PASSED = "passed"
    ABSENT = "absent"  # The machine lacks what it is for.
    WRONG = "WRONG"
    FAILED = "FAILED"  # It raised, or its process died.
    TIMED_OUT = "TIMED OUT"
    NOT_RUN = "NOT RUN"


class Outcome(NamedTuple):
    """`error` is the distance from the reference in relative norm, and `seconds` the time of one call."""

    name: str
    status: Status
    error: float | None = None
    tolerance: float | None = None
    seconds: float | None = None
    detail: str = ""


def scrubbed(text: str) -> str:
    """Return text on one line, without paths or the names of the user and the host."""
    folders, names = [tempfile.gettempdir(), sys.prefix, *sys.path], [platform.node(), platform.node().split(".")[0]]
    for found, find in ((folders, Path.home), (folders, Path.cwd), (names, getpass.getuser)):
        with contextlib.suppress(OSError, KeyError, RuntimeError):  # A container's user may have neither.
            found.append(str(find()))
    for folder in sorted((each for each in folders if len(each) > 1), key=len, reverse=True):
        text = text.replace(folder, "/folder")  # They may hold spaces.
    text = _PATH.sub("<path>", _WORKERS_LINE.sub("", text))
    for name in filter(None, names):
        text = re.sub(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", "<name>", text, flags=re.IGNORECASE)
    return " ".join(text.split())[:_LONGEST_DETAIL]


def _software() -> dict[str, str]:
    found = {"tenloom": tenloom.__version__, "python": platform.python_version(), "system": platform.system()}
    for name in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[name] = importlib.metadata.version(name)
    return found


class Report:
    """It is saved after each check, so an interruption or a machine that freezes loses none."""

    def __init__(self, path: Path) -> None:
        self._path, self._software = path, _software()
        self.devices: dict[str, dict[str, Any]] = {}
        self.outcomes: list[Outcome] = []
        self.is_complete = False

    def add(self, outcome: Outcome) -> Outcome:
        """Record an outcome, and return it as it is recorded."""
        self.outcomes.append(outcome._replace(detail=scrubbed(outcome.detail)))
        self.save()
        return self.outcomes[-1]

    @property
    def has_passed(self) -> bool:
        """Whether all the checks were tried, some passed, and the others were for what the machine lacks."""
        return self.is_complete and {each.status for each in self.outcomes} - {Status.ABSENT} == {Status.PASSED}

    def summary(self) -> str:
        """Count the outcomes."""
        counts = collections.Counter(each.status for each in self.outcomes)
        return f"{', '.join(f'{count} {status}' for status, count in counts.items())}."

    def save(self) -> None:
        """Write it as JSON, in which an error that is not finite is null."""
        checks = [
            {
                **each._asdict(),
                "status": each.status.lower(),
                "error": each.error if math.isfinite(each.error or 0) else None,
            }
            for each in self.outcomes
        ]
        content = {"format": FORMAT, "version": VERSION, "complete": self.is_complete, "passed": self.has_passed}
        content |= {"software": self._software, "devices": self.devices, "checks": checks}
        with replacing(self._path) as scratch:
            scratch.write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")
