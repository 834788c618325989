"""From a model, in any format, to a compiled one."""

import contextvars
import os
from pathlib import Path
from typing import Any

from tenloom import relay
from tenloom.api import model_cache
from tenloom.api.references import Definition
from tenloom.api.specializing import SpecializingModel
from tenloom.base.limits import collection_paused
from tenloom.frontend.errors import SpecializationNeeded
from tenloom.frontend.sources import ByName, Source, fixed_inputs, open_source
from tenloom.runtime.model import Model, load
from tenloom.search.library import Records
from tenloom.target.target import resolve

__all__ = ["compile", "load"]


def compile(
    model: Any,
    shapes: ByName = None,
    target: Any = None,
    *,
    records: Any = None,
    values: ByName = None,
    example_inputs: Any = None,
) -> Model:
    """Compile an ONNX, TFLite or CoreML model, in memory or at a path, a PyTorch module or a relay graph.

    `shapes` maps an input to its shape, or the name of a symbolic size to a number. Within a shape, a string
    names a symbolic size, and None keeps what the model declares. The result takes any value of a symbolic size.
    `values` makes inputs into constants. `example_inputs` are the arguments that a PyTorch module is traced with.
    Kernels take their schedules from the tuning `records`: a path, a list of them or a `tenloom.Records`.
    """
    target, records = resolve(target), Records._given_or_entered(records)
    values = fixed_inputs(values)
    # What is compiled later sees the same `with` blocks as this call.
    context = contextvars.copy_context()

    def compile_source(source: Source) -> Model:
        @collection_paused()
        def build(chosen: ByName, fixed: ByName) -> Model:
            function = source.imported(chosen, {**values, **(fixed or {})})
            return context.run(relay.build, function, target, records=records)

        try:
            return build(shapes, None)
        except SpecializationNeeded as needed:
            if target.kind.name == "c":  # C that is written out cannot be compiled again for each value.
                raise
            return SpecializingModel(build, needed, target.is_gpu)

    def cache_key() -> str | None:
        is_plain = not values and records is None and example_inputs is None
        return model_cache.key_of(model, shapes, target) if is_plain else None

    key, reference = cache_key(), _kept(model)
    compiled = model_cache.recall(key, lambda: compile_source(open_source(reference, shapes))) if key else None
    if compiled is None:
        source = open_source(model, shapes, example_inputs)
        compiled, reference = compile_source(source), source.reference
        # The file may have changed meanwhile.
        if key and source.is_one_file() and not isinstance(compiled, SpecializingModel) and cache_key() == key:
            model_cache.remember(key, compiled)
    compiled._definition = definition_of(reference, shapes, target, values, records)
    return compiled


def _kept(source: Any) -> Any:
    return Path(source).absolute() if isinstance(source, str | os.PathLike) else source


def definition_of(
    source: Any, shapes: ByName = None, target: Any = "llvm", values: ByName = None, records: Any = None
) -> Definition:
    """Return what `tenloom.check` needs to know of how a model was compiled. A file is not kept in memory."""
    context = contextvars.copy_context()

    def compile_part(part: Any) -> Model:
        importing = {} if isinstance(part, relay.Expr) else {"shapes": shapes, "values": values}
        return context.run(compile, part, target=target, records=records, **importing)

    return Definition(_kept(source), shapes, values or {}, compile_part)
