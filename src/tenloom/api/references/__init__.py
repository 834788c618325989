"""What a compiled model is compared with: its source in another runtime, or its relay graph as plain loops."""

from tenloom import relay
from tenloom.api.references.graph import Definition, Graph, Inputs, NoReferenceError, run_reference
from tenloom.api.references.onnx_graph import OnnxGraph, onnx_runtime_session
from tenloom.api.references.relay_graph import RelayGraph, TorchGraph
from tenloom.api.references.tflite_graph import TFLiteGraph, has_litert
from tenloom.frontend.coreml.files import is_coreml
from tenloom.frontend.sources import Exported, is_from_torch, open_source, to_function
from tenloom.frontend.tflite.files import is_tflite
from tenloom.ir.stmt import IRModule

__all__ = [
    "Definition", "Graph", "Inputs", "NoReferenceError", "OnnxGraph", "TorchGraph", "graph_of", "onnx_runtime_session",
    "run_reference",
]  # fmt: skip


def graph_of(definition: Definition) -> Graph:
    """Return the graph that a model was compiled from. Only Apple's systems run CoreML, so its import stands in."""
    source = definition.source
    if is_from_torch(source):  # The source of a saved model, which has not been traced yet.
        source = open_source(source, definition.shapes).reference
    if isinstance(source, Exported):
        return TorchGraph(source.export, source.export.imported(None, definition.values))
    if is_tflite(source) and has_litert():
        return TFLiteGraph(source)
    if isinstance(source, relay.Expr | IRModule) or is_coreml(source) or is_tflite(source):
        return RelayGraph(to_function(source, definition.shapes, definition.values))
    return OnnxGraph(source)
