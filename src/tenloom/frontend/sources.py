"""From anything that stands for a model to a graph function."""

import functools
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from tenloom import relay
from tenloom.base.errors import ArgumentError
from tenloom.base.extras import imported
from tenloom.base.files import extension
from tenloom.frontend import coreml, tflite
from tenloom.frontend.arguments import by_name, given_array, require_inputs
from tenloom.frontend.options import DEFAULT_OPTIONS, ByName, ImportOptions
from tenloom.frontend.origins import Origin, stamp_of
from tenloom.ir.stmt import IRModule
from tenloom.relay.functions import bind_parameters, main_function


class Exported(NamedTuple):
    """A PyTorch module with its traces, as a `frontend.pytorch.export.Export`."""

    export: Any


class ModelSource(NamedTuple):
    """A model that has been read or exported once, for any number of imports."""

    # Takes the shapes, the fixed values of the inputs, and the options.
    imported: Callable[[ByName, ByName, ImportOptions], relay.Function]
    reference: Any  # What `check` compares with: the source, or an `Exported`.
    origin: Callable[[], Origin | None] = lambda: None  # All that the imports so far have read, if that is known.
    loaded: Callable[[], "ModelSource"] | None = None

    def snapshot(self) -> "ModelSource":
        """Return the same model, which no later change to its files or its objects can reach."""
        return self.loaded() if self.loaded else self


def _bound(function: relay.Function, values: ByName) -> relay.Function:
    params, arrays = {param.name_hint: param for param in function.params}, {}
    require_inputs(values or (), params)
    for name, given in (values or {}).items():
        kind = params[name].type_annotation
        arrays[name] = given_array(name, given, kind.dtype) if isinstance(kind, relay.TensorType) else given
    return bind_parameters(function, arrays)


def _from_graph(graph: Any, shapes: ByName, values: ByName, options: ImportOptions) -> relay.Function:
    if shapes:
        raise ArgumentError.here("shapes= does not apply to a relay graph", "Its variables have their shapes.")
    return _bound(main_function(graph), values)


def _from_tflite(graph: tflite.files.Graph, shapes: ByName, values: ByName, options: ImportOptions) -> relay.Function:
    return _bound(tflite.importer.from_graph(graph, shapes, options), values)


def _is_program_file(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and extension(source) == ".pt2"


def is_from_torch(source: Any) -> bool:
    """Tell whether a model is a PyTorch module, an exported program or the file of one."""
    torch = sys.modules.get("torch")
    is_module = torch is not None and isinstance(source, torch.nn.Module | torch.export.ExportedProgram)
    return is_module or _is_program_file(source)


def open_source(
    source: Any, shapes: ByName = None, example_inputs: Any = None, *, is_transient: bool = False
) -> ModelSource:
    """Tell what format a model is in, and read it. Each format's library is loaded on first use.

    If its graphs are transient, and so end with compiling, weights may stay in their files meanwhile.
    """
    if is_from_torch(source):
        imported("torch", "torch")
        from tenloom.frontend.pytorch.export import Export
        from tenloom.frontend.pytorch.programs import load_program

        export = Export(load_program(Path(source)) if _is_program_file(source) else source, example_inputs, shapes)
        return ModelSource(export.imported, Exported(export), export.origin)
    if example_inputs is not None:
        raise ArgumentError.here("example_inputs= applies only to a PyTorch module", "Use shapes=.")
    if isinstance(source, relay.Expr | IRModule):
        return ModelSource(functools.partial(_from_graph, source), source)
    if coreml.files.is_coreml(source):
        function = coreml.from_coreml(source, shapes)
        return ModelSource(lambda _, values, options: _bound(function, values), source)
    if tflite.files.is_tflite(source):
        stamps = [(Path(source).absolute(), stamp_of(Path(source)))] if isinstance(source, str | os.PathLike) else []
        graph = tflite.files.read(source)
        return ModelSource(functools.partial(_from_tflite, graph), source, lambda: Origin(source, stamps))
    from tenloom.frontend.onnx import files, from_onnx

    def of(file: files.ModelFile) -> ModelSource:
        return ModelSource(functools.partial(from_onnx, file), source, file.origin, lambda: of(file.snapshot()))

    return of(files.read(source, mapped=is_transient))


def to_function(
    source: Any,
    shapes: ByName = None,
    values: ByName = None,
    example_inputs: Any = None,
    options: ImportOptions = DEFAULT_OPTIONS,
) -> relay.Function:
    """Import a model, with its weights as constants. The arguments are those of `tenloom.compile`."""
    return open_source(source, shapes, example_inputs).imported(shapes, by_name("values", values), options)
