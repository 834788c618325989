"""From a model, in any format, to a compiled one."""

import contextvars
import os
from pathlib import Path
from typing import Any

from tenloom import relay
from tenloom.api.references import Definition
from tenloom.api.specializing import SpecializingModel
from tenloom.frontend.errors import SpecializationNeeded
from tenloom.frontend.sources import ByName, importer_of
from tenloom.runtime.model import Model, load
from tenloom.target.target import resolve

__all__ = ["compile", "load"]


def compile(
    model: Any, shapes: ByName = None, target: Any = "llvm", *, values: ByName = None, example_inputs: Any = None
) -> Model:
    """Compile an ONNX or CoreML model, in memory or at a path, a PyTorch module or a relay graph.

    `shapes` maps an input to its shape, or the name of a symbolic size to a number. Within a shape, a string
    names a symbolic size, and None keeps what the model declares. The result takes any value of a symbolic size.
    `values` makes inputs into constants. `example_inputs` are the arguments that a PyTorch module is traced with.
    """
    target, imported = resolve(target), importer_of(model, shapes, example_inputs)
    # A variant that is compiled later sees the same `with` blocks as this call.
    context = contextvars.copy_context()

    def build(chosen: ByName, fixed: ByName) -> Model:
        return context.run(lambda: relay.build(imported(chosen, {**(values or {}), **(fixed or {})}), target))

    try:
        compiled = build(shapes, None)
    except SpecializationNeeded as needed:
        compiled = SpecializingModel(build, needed)
    exported = getattr(imported, "__self__", None)  # A PyTorch module is checked as the ONNX that it became.
    compiled._definition = definition_of(model if exported is None else exported._proto, shapes, target, values)
    return compiled


def definition_of(source: Any, shapes: ByName = None, target: Any = "llvm", values: ByName = None) -> Definition:
    """Return what `tenloom.check` needs to know of how a model was compiled. A file is not kept in memory."""
    context = contextvars.copy_context()

    def compile_part(part: Any) -> Model:
        return context.run(compile, part, None if isinstance(part, relay.Expr) else shapes, target, values=values)

    kept = Path(source).absolute() if isinstance(source, str | os.PathLike) else source
    return Definition(kept, shapes, values or {}, compile_part)
