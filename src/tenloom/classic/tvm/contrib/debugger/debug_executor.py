"""`tvm.contrib.debugger.debug_executor`: a graph executor that reports the time of each kernel."""

import math
import os
from pathlib import Path
from typing import Any

from tenloom.classic.spellings import renaming
from tenloom.classic.tvm.contrib import graph_executor
from tenloom.classic.tvm.runtime._models import Executor
from tenloom.classic.tvm.runtime.profiling import Report, layer_times
from tenloom.runtime.device import require

__all__ = ["GraphModuleDebug", "Report", "create"]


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

    def profile(self, /, **input_dict: Any) -> Report:
        """Set the inputs that are given, and time each kernel."""
        self.module.set_inputs(input_dict)
        return Report(layer_times(self.module))

    def run_individual(self, number: int, repeat: int = 1, min_repeat_ms: float = 0) -> list[list[float]]:
        """Return, for each kernel call, `repeat` measurements in seconds, each of at least `number` runs."""
        once = sum(layer.seconds for layer in layer_times(self.module, 1)) if min_repeat_ms else 0
        number = max(number, math.ceil(min_repeat_ms / 1e3 / once)) if once else number
        repeats = [layer_times(self.module, number) for _ in range(repeat)]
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
