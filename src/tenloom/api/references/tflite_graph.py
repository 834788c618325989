"""LiteRT's reference kernels, as what a TFLite model is compared with."""

from __future__ import annotations

import contextlib
import importlib.util
import math
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tenloom.api.references.graph import Graph, Inputs, Runner
from tenloom.api.references.relay_graph import RelayGraph
from tenloom.api.rounding import typical_size
from tenloom.base.errors import TenloomError
from tenloom.frontend.arguments import given_array
from tenloom.frontend.sources import to_function
from tenloom.frontend.tflite import files
from tenloom.frontend.tflite.graph import layer_name
from tenloom.frontend.tflite.importer import distinct_names
from tenloom.runtime.model import Array

# Where floats are rounded to 8 bits on the way, their last bit now and then decides a whole step.
_COARSE_TOLERANCE = 2e-2
_MULTIPLY = ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED", "BATCH_MATMUL", "LSTM", "RNN", "SVDF")
# A model that keeps state is compared at the last of this many runs, so that what it has kept matters.
_STATEFUL_RUNS = 4
# LiteRT adds up the terms of these one by one in float32. Fewer terms than this lose too little to matter.
_SUMS, _LONG_SUM = ("MEAN", "SUM", "AVERAGE_POOL_2D"), 1 << 10


def has_litert() -> bool:
    """Tell whether LiteRT is installed."""
    return importlib.util.find_spec("ai_edge_litert") is not None


class _Process:
    """LiteRT in a process of its own, since it aborts on some data, such as a softmax of 1,000 equal values."""

    def __init__(self, content: bytes, runs: int, cleared: list[int]) -> None:
        resources = contextlib.ExitStack()
        weakref.finalize(self, resources.close)
        self._folder = Path(resources.enter_context(tempfile.TemporaryDirectory()))
        (self._folder / "model.tflite").write_bytes(content)
        command = [sys.executable, "-P", str(Path(__file__).with_name("litert_process.py")), str(self._folder)]
        command += map(str, [runs, *cleared])
        log, pipe = resources.enter_context((self._folder / "log").open("wb")), subprocess.PIPE
        self._child = resources.enter_context(subprocess.Popen(command, 0, stdin=pipe, stdout=pipe, stderr=log))
        resources.callback(self._child.kill)

    @property
    def has_ended(self) -> bool:
        return self._child.poll() is not None

    def run(self, inputs: list[Array]) -> list[Array]:
        assert self._child.stdin is not None and self._child.stdout is not None
        np.savez(self._folder / "inputs.npz", *inputs)
        with contextlib.suppress(BrokenPipeError):
            self._child.stdin.write(b"\n")
        if not self._child.stdout.readline():
            status = self._child.wait()
            last_words = (self._folder / "log").read_text(errors="replace").strip().rpartition("\n")[2]
            raise TenloomError(f"it ended with the status {status}. {last_words}".strip())
        with np.load(self._folder / "outputs.npz") as outputs:
            return list(outputs.values())


def _tolerance(model: files.Graph) -> float:
    """Dynamic range quantization, in which float data meets int8 weights, needs a wider one."""
    products = [(each, op) for each in model.subgraphs for op in each.operators if op.kind.endswith(_MULTIPLY)]
    used = [{graph.tensors[n].dtype for n in op.inputs if n >= 0} for graph, op in products]
    return _COARSE_TOLERANCE if any({"float32", "int8"} <= each for each in used) else 0


class TFLiteGraph(Graph):
    """A TFLite model, which runs in LiteRT, or else as the plain loops of its import."""

    def __init__(self, source: Any) -> None:
        self.source = files.content_of(source)
        self._graph = files.read(self.source)
        self._inputs = dict(
            zip(distinct_names(self._graph, self._graph.inputs, "input"), self._graph.inputs, strict=True)
        )
        self._process: _Process | None = None
        keeps_state = any(
            x.is_variable or x.dtype == "resource" for each in self._graph.subgraphs for x in each.tensors
        )
        self.runs = _STATEFUL_RUNS if keeps_state else 1
        self.tolerance = _tolerance(self._graph)

    @property
    def runners(self) -> dict[str, Runner]:
        return {"litert": self._in_litert, "reference": self._as_loops}

    @property
    def layers(self) -> list[str]:
        return [f"{layer_name(self._graph, at)} ({op.kind})" for at, op in enumerate(self._graph.operators)]

    def prefix(self, count: int) -> TFLiteGraph | None:
        import flatbuffers
        from ai_edge_litert.schema_py_generated import ModelT

        first, rest = self._graph.operators[:count], self._graph.operators[count:]
        later = {number for op in rest for number in op.inputs}.union(self._graph.outputs)
        later = {number for number in later if self._graph.tensors[number].dtype != "resource"}
        model, builder = ModelT.InitFromPackedBuf(self.source), flatbuffers.Builder()
        main, model.signatureDefs = model.subgraphs[0], None
        main.operators, main.outputs = main.operators[:count], [n for op in first for n in op.outputs if n in later]
        builder.Finish(model.Pack(builder), file_identifier=files.IDENTIFIER)
        return TFLiteGraph(builder.Output()) if main.outputs else None

    def with_values(self, inputs: Inputs, values: Mapping[str, Any]) -> Inputs:
        dtypes = {name: self._graph.tensors[number].dtype for name, number in self._inputs.items()}
        return {**inputs, **{name: given_array(name, value, dtypes[name]) for name, value in values.items()}}

    def with_wide_sums(self, inputs: Inputs, rounded: list[Array]) -> list[Array] | None:
        """Return LiteRT's outputs, moved towards those of exact sums as far as its longest sum could be off."""
        data = [self._graph.tensors[op.inputs[0]] for op in self._graph.operators if op.kind in _SUMS]
        terms = max((max(math.prod(x.shape[:-1]), *x.shape[-1:], 1) for x in data if x.dtype == "float32"), default=0)
        if terms < _LONG_SUM:
            return None
        moved = []
        for exact, theirs in zip(self._as_loops(inputs), rounded, strict=True):
            if theirs.dtype == np.float32 and exact.shape == theirs.shape:
                reach = np.float32(terms * 2.0**-24) * (np.abs(theirs) + np.float32(typical_size(theirs)))
                theirs = np.asarray(np.clip(exact, theirs - reach, theirs + reach))
            moved.append(theirs)
        return moved

    def _as_loops(self, inputs: Inputs) -> list[Array]:
        function = to_function(self.source, {name: array.shape for name, array in inputs.items()})
        return RelayGraph(function).run_as_loops(inputs, self.runs)

    def _in_litert(self, inputs: Inputs) -> list[Array]:
        if self._process is None or self._process.has_ended:
            cleared = [number for op in self._graph.operators if op.kind == files.DETECTION for number in op.outputs]
            self._process = _Process(self.source, self.runs, cleared)
        return self._process.run([inputs[name] for name in self._inputs])
