"""From an ONNX model to a graph function."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx

from tenloom import relay
from tenloom.base import dtypes
from tenloom.base.errors import ArgumentError
from tenloom.frontend.data_sizes import SizeReader
from tenloom.frontend.errors import SpecializationNeeded, UnsupportedError
from tenloom.frontend.onnx import narrow, survey
from tenloom.frontend.onnx import operators as operators  # Importing them fills the table of converters.
from tenloom.frontend.onnx.files import read
from tenloom.frontend.onnx.graph import Import, Scope, Subgraph, as_value
from tenloom.frontend.onnx.inputs import Declared, declared, fixed_value, inputs_of
from tenloom.frontend.options import DEFAULT_OPTIONS, ImportOptions
from tenloom.frontend.randomness import Randomness
from tenloom.frontend.sizes import Sizes
from tenloom.ir.expr import SizeVar


def _variable(given: Declared, symbols: dict[str, SizeVar]) -> relay.Var:
    if given.shape is None:
        what = f"the model does not say what shape its input {given.name!r} has"
        raise ArgumentError.here(what, "Give it with shapes=.")
    shape = [symbols.setdefault(size, SizeVar(size)) if isinstance(size, str) else size for size in given.shape]
    return relay.var(given.name, shape=shape, dtype=dtypes.storage(given.dtype))


def _notes(graph: onnx.GraphProto, inputs: Mapping[str, Declared], sizes: Sizes) -> dict[str, Any]:
    """Say what a build of the model assumes, so that a saved one can name the option that builds it without."""
    names = [size for each in inputs.values() for size in each.shape or () if isinstance(size, str)]
    listed = {value.name for value in graph.input} - inputs.keys()
    initializers = {each.name: str(tuple(each.dims)) for each in graph.initializer if each.name in listed}
    assumes = sizes.options.assumptions and (sizes.has_assumed or len(set(names)) < len(names))
    hint = "If the model allows these sizes, compile it with assumptions=False, or fix them with shapes=."
    return ({"assumptions": hint} if assumes else {}) | ({"initializers": initializers} if initializers else {})


def from_onnx(
    model: Any,
    shapes: Mapping[str, Any] | None = None,
    values: Mapping[str, Any] | None = None,
    options: ImportOptions = DEFAULT_OPTIONS,
) -> relay.Function:
    """Import a model, given as a path or an `onnx.ModelProto`. Its weights become constants.

    `shapes` maps an input to its shape, or the name of a symbolic size to a number. Within a shape, a string
    names a symbolic size, and None keeps what the model declares. `values` turns inputs into constants.
    """
    file = read(model)
    proto, sizes = file.proto, Sizes(options)
    functions = {(survey.domain_of(each), each.name, each.overload): each for each in proto.functions}
    survey.survey(proto, functions)

    inputs = inputs_of(proto.graph, shapes, values or (), trusts_names=options.assumptions)
    constants = {name: as_value(fixed_value(inputs, name, given)) for name, given in (values or {}).items()}
    symbols: dict[str, SizeVar] = {}
    variables = {name: _variable(each, symbols) for name, each in inputs.items() if name not in constants}
    sizes.inputs.update(symbols.values())
    randomness = Randomness(sizes)
    scope = Scope(Import(file, functions, sizes, SizeReader(sizes), randomness), survey.opsets_of(proto), depth=-1)
    typed = {name: narrow.from_bits(each, inputs[name].dtype) for name, each in variables.items()}
    try:
        results = Subgraph(proto.graph, scope).on({**constants, **typed})
    except SpecializationNeeded as needed:
        needed.inputs = tuple(inputs[name].spec() for name in variables)
        needed.outputs = tuple(declared(value, "output").spec() for value in proto.graph.output)
        needed.is_random = survey.is_random(proto)
        raise

    names = tuple(str(value.name) for value in proto.graph.output)
    ports = [*typed.items(), *zip(names, results, strict=True)]
    narrow_dtypes = tuple((name, dtype) for name, value in ports if (dtype := narrow.narrow_dtype(value)))
    results = list(map(narrow.bits_of, results))
    for name, result in zip(names, results, strict=True):
        if isinstance(result, np.ndarray):
            raise UnsupportedError(f"the output {name!r} has the dtype {result.dtype.name}, which is not supported")
        if not isinstance(result, relay.Expr):
            kind = "an empty optional" if result is None else "a sequence"
            raise UnsupportedError(f"the output {name!r} is {kind}, and only tensors are supported as outputs")
    results += randomness.next_counters.values()
    attrs: dict[str, Any] = {"output_names": (*names, *randomness.next_counters), **randomness.attrs}
    attrs |= {"narrow_dtypes": narrow_dtypes} if narrow_dtypes else {}
    defaults = {each.name: file.array(each) for each in proto.graph.initializer if each.name in variables}
    attrs |= {"defaults": defaults} if defaults else {}
    attrs |= {"notes": notes} if (notes := _notes(proto.graph, inputs, sizes)) else {}
    params, body = (
        [*variables.values(), *randomness.counters.values()],
        results[0] if len(results) == 1 else relay.Tuple(results),
    )
    return relay.Function(params, body, attrs=attrs, requirements=sizes.requirements, definitions=sizes.definitions)
