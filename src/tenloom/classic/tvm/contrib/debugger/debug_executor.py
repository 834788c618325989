"""`tvm.contrib.debugger.debug_executor`: a graph executor that reports the time of each kernel."""

import csv
import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tenloom.classic.spellings import renaming
from tenloom.classic.tvm.contrib import graph_executor
from tenloom.classic.tvm.runtime._models import Executor
from tenloom.runtime.device import require
from tenloom.runtime.model import LayerProfile

__all__ = ["GraphModuleDebug", "Report", "create"]


class Report:
    """The time of each kernel call. `calls` has a dictionary for each, in the order that they run."""

    _COLUMNS = ("Name", "Layer", "Duration (us)", "Percent", "Result")

    def __init__(self, layers: Sequence[LayerProfile]) -> None:
        total = sum(layer.seconds for layer in layers) or 1.0
        self.calls: list[dict[str, Any]] = []
        for layer in layers:
            name = "_".join(["fused", *layer.operators]).replace(".", "_")
            row = name, layer.name, round(layer.seconds * 1e6, 2), round(100 * layer.seconds / total, 2), layer.result
            self.calls.append(dict(zip(self._COLUMNS, row, strict=True)))

    def table(self, sort: bool = True) -> str:
        """Return the calls as aligned text, by default the slowest first."""
        calls = sorted(self.calls, key=lambda call: -call["Duration (us)"]) if sort else self.calls
        rows = [self._COLUMNS, *([str(cell) for cell in call.values()] for call in calls)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)

    def csv(self) -> str:
        """Return the calls as comma-separated values."""
        text = io.StringIO()
        csv.writer(text).writerows([self._COLUMNS, *(call.values() for call in self.calls)])
        return text.getvalue()

    __str__ = table


class GraphModuleDebug(graph_executor.GraphModule):
    """Prints a report after each run. With a `dump_root`, it also writes the report and the graph there."""

    def __init__(
        self,
        module: Executor,
        device: Any = (),
        graph_json_str: str = "",
        dump_root: str | os.PathLike[str] | None = None,
    ) -> None:
        super().__init__(module)
        for each in device if isinstance(device, list | tuple) else [device]:
            require(each)
        self._graph, self._dump_root = graph_json_str, dump_root

    def _layers(self, runs: int) -> list[LayerProfile]:
        model = self.module.model
        return model.profile({spec.name: self.get_input(spec.name) for spec in model.inputs}, runs)

    def profile(self, /, **input_dict: Any) -> Report:
        """Set the inputs that are given, and time each kernel."""
        self.module.set_inputs(input_dict)
        return Report(self._layers(10))

    def run_individual(self, number: int, repeat: int = 1) -> list[list[float]]:
        """Return, for each kernel call, `repeat` measurements in seconds, each of `number` runs."""
        repeats = [self._layers(number) for _ in range(repeat)]
        return [[layer.seconds for layer in measured] for measured in zip(*repeats, strict=True)]

    def run(self, /, **input_dict: Any) -> None:
        """Set the inputs that are given, compute the outputs, and report."""
        super().run(**input_dict)
        report = self.profile()
        if self._dump_root is not None:
            folder = Path(self._dump_root)
            folder.mkdir(parents=True, exist_ok=True)
            (folder / "graph.json").write_text(self._graph, "utf-8")
            (folder / "profile.csv").write_text(report.csv(), "utf-8", newline="")
        print(report)


def _create(graph_json_str: str, libmod: Any, device: Any, dump_root: Any = None) -> GraphModuleDebug:
    """Return a reporting executor of a library and its graph."""
    module = graph_executor.create(graph_json_str, libmod, device).module
    return GraphModuleDebug(module, device, graph_json_str, dump_root)


create = renaming(_create, ctx="device")
