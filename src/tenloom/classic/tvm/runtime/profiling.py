"""`tvm.runtime.profiling`."""

import csv
import io
import json
from collections.abc import Sequence
from typing import Any

from tenloom.classic import absent
from tenloom.classic.tvm.runtime._models import Executor
from tenloom.runtime.model import LayerProfile

__all__ = ["Report"]

_RUNS = 10


def layer_times(executor: Executor, runs: int = _RUNS) -> list[LayerProfile]:
    """Time each kernel call on the inputs that are set."""
    return executor.model.profile({spec.name: executor.get_input(spec.name) for spec in executor.model.inputs}, runs)


class Report:
    """The time of each kernel call. `calls` has a dictionary for each, in the order that they run."""

    _COLUMNS = ("Name", "Layer", "Duration (us)", "Percent", "Result")

    def __init__(self, layers: Sequence[LayerProfile]) -> None:
        self._total = sum(layer.seconds for layer in layers)
        self.calls: list[dict[str, Any]] = []
        for layer in layers:
            name, share = "_".join(["fused", *layer.operators]).replace(".", "_"), layer.seconds / (self._total or 1)
            row = name, layer.name, round(layer.seconds * 1e6, 2), round(100 * share, 2), layer.result
            self.calls.append(dict(zip(self._COLUMNS, row, strict=True)))

    def table(self, sort: bool = True, col_sums: bool = True) -> str:
        """Return the calls as aligned text, by default the slowest first, and then their total."""
        calls = sorted(self.calls, key=lambda call: -call["Duration (us)"]) if sort else self.calls
        rows = [self._COLUMNS, *([str(cell) for cell in call.values()] for call in calls)]
        rows += [["Total", "", f"{self._total * 1e6:.2f}", "", ""]] * col_sums
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)

    def csv(self) -> str:
        """Return the calls as comma-separated values."""
        text = io.StringIO()
        csv.writer(text).writerows([self._COLUMNS, *(call.values() for call in self.calls)])
        return text.getvalue()

    def json(self) -> str:
        """Return the calls as JSON."""
        return json.dumps({"calls": self.calls}, default=str)

    __str__ = table


__getattr__ = absent.attributes(__name__)
