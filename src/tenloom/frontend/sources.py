"""From anything that stands for a model to a graph function."""

import functools
import sys
from collections.abc import Callable, Mapping
from typing import Any

from tenloom import relay
from tenloom.base.errors import ArgumentError, explain, user_line
from tenloom.frontend import coreml
from tenloom.ir.stmt import IRModule
from tenloom.relay.compiler import bind_parameters, main_function

ByName = Mapping[str, Any] | None
# Takes the shapes and the fixed values of the inputs.
Importer = Callable[[ByName, ByName], relay.Function]


def _refuse(what: str, *details: str) -> ArgumentError:
    return ArgumentError(explain(what, user_line(), *details))


def _bound(function: relay.Function, values: ByName) -> relay.Function:
    names = [param.name_hint for param in function.params]
    for name in (values or {}).keys() - names:
        raise _refuse(f"the model has no input {name!r}", f"Its inputs are {', '.join(map(repr, names))}.")
    return bind_parameters(function, values or {})


def _from_graph(graph: Any, shapes: ByName, values: ByName) -> relay.Function:
    if shapes:
        raise _refuse("shapes= does not apply to a relay graph", "Its variables have their shapes.")
    return _bound(main_function(graph), values)


def _is_from_torch(source: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(source, torch.nn.Module | torch.export.ExportedProgram)


def importer_of(source: Any, shapes: ByName = None, example_inputs: Any = None) -> Importer:
    """Read or export a model once, for any number of imports. Each format's library is loaded on first use."""
    if _is_from_torch(source):
        from tenloom.frontend.pytorch import Export

        return Export(source, example_inputs, shapes).imported
    if example_inputs is not None:
        raise _refuse("example_inputs= applies only to a PyTorch module", "Use shapes=.")
    if isinstance(source, relay.Expr | IRModule):
        return functools.partial(_from_graph, source)
    if coreml.files.is_coreml(source):
        spec = coreml.files.read(source)
        return lambda shapes, values: _bound(coreml.from_coreml(spec, shapes), values)
    from tenloom.frontend.onnx import files, from_onnx

    return functools.partial(from_onnx, files.read(source))


def to_function(
    source: Any, shapes: ByName = None, values: ByName = None, example_inputs: Any = None
) -> relay.Function:
    """Import a model, with its weights as constants. The arguments are those of `tenloom.compile`."""
    return importer_of(source, shapes, example_inputs)(shapes, values)
