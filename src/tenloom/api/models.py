"""From a model, in any format, to a compiled one."""

import contextvars
from typing import Any

from tenloom import relay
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
        return build(shapes, None)
    except SpecializationNeeded as needed:
        return SpecializingModel(build, needed)
