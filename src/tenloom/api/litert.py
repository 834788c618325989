"""LiteRT's reference kernels, as what a TFLite model is compared with."""

from __future__ import annotations

import importlib.util
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tenloom.base.errors import TenloomError
from tenloom.frontend.tensors import given_array
from tenloom.frontend.tflite import files
from tenloom.frontend.tflite.importer import distinct_names, layer_name
from tenloom.runtime.model import Array

Inputs = Mapping[str, Array]

# Where floats are rounded to 8 bits on the way, their last bit now and then decides a whole step.
_COARSE_TOLERANCE = 2e-2
_MULTIPLY = ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED", "BATCH_MATMUL")


def has_litert() -> bool:
    """Tell whether LiteRT is installed."""
    return importlib.util.find_spec("ai_edge_litert") is not None


class TFLiteGraph:
    """A TFLite model. `as_loops` runs the bytes of one as it is imported, with no pass and no automatic schedule."""

    def __init__(self, source: Any, as_loops: Callable[[bytes, Inputs], list[Array]]) -> None:
        self.source, self._as_loops = files.content_of(source), as_loops
        self._graph = files.read(self.source)
        self._inputs = dict(
            zip(distinct_names(self._graph, self._graph.inputs, "input"), self._graph.inputs, strict=True)
        )
        self.runners = {"litert": self._in_litert, "reference": lambda inputs: as_loops(self.source, inputs)}

    @property
    def layers(self) -> list[str]:
        """A description of each operator, in the order in which they run."""
        return [f"{layer_name(self._graph, at)} ({op.kind})" for at, op in enumerate(self._graph.operators)]

    @property
    def tolerance(self) -> float:
        """How far two correct implementations may be apart, beyond what the dtypes of the results imply."""
        tensors = self._graph.tensors
        used = [{tensors[n].dtype for n in op.inputs if n >= 0} for op in self._graph.operators if op.kind in _MULTIPLY]
        return _COARSE_TOLERANCE if any({"float32", "int8"} <= each for each in used) else 0

    def start(self, count: int) -> TFLiteGraph | None:
        """Return the first layers, whose outputs are what the rest reads of them. None if that is nothing."""
        import flatbuffers
        from ai_edge_litert.schema_py_generated import ModelT

        first, rest = self._graph.operators[:count], self._graph.operators[count:]
        later = {number for op in rest for number in op.inputs}.union(self._graph.outputs)
        model, builder = ModelT.InitFromPackedBuf(self.source), flatbuffers.Builder()
        main, model.signatureDefs = model.subgraphs[0], None
        main.operators, main.outputs = main.operators[:count], [n for op in first for n in op.outputs if n in later]
        builder.Finish(model.Pack(builder), file_identifier=files.IDENTIFIER)
        return TFLiteGraph(builder.Output(), self._as_loops) if main.outputs else None

    def with_values(self, inputs: Inputs, values: Mapping[str, Any]) -> Inputs:
        """Add the inputs that were made constants."""
        dtypes = {name: self._graph.tensors[number].dtype for name, number in self._inputs.items()}
        return {**inputs, **{name: given_array(name, value, dtypes[name]) for name, value in values.items()}}

    def _in_litert(self, inputs: Inputs) -> list[Array]:
        # In a process of its own, since LiteRT aborts on some data, such as a softmax of 1,000 equal values.
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "model.tflite").write_bytes(self.source)
            np.savez(Path(folder, "inputs.npz"), *(inputs[name] for name in self._inputs))
            command = [sys.executable, "-P", str(Path(__file__).with_name("litert_process.py")), folder]
            ended = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
            if ended.returncode:
                last_words = ended.stderr.strip().rpartition("\n")[2]
                raise TenloomError(f"it ended with the status {ended.returncode}. {last_words}".strip())
            with np.load(Path(folder, "outputs.npz")) as outputs:
                return list(outputs.values())
