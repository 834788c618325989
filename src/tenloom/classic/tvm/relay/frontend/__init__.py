"""`tvm.relay.frontend`. Each importer returns a module, and values for those of its inputs that are weights."""

import itertools
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from tenloom.base import dtypes, extras
from tenloom.base.errors import ArgumentError
from tenloom.classic import absent
from tenloom.classic.paths import add_submodules
from tenloom.frontend import coreml as _coreml
from tenloom.frontend import tflite as _tflite
from tenloom.ir.expr import Var as Symbol
from tenloom.ir.stmt import IRModule
from tenloom.relay.expr import Constant, Expr, Function, Tuple, Var
from tenloom.relay.visit import rewrite
from tenloom.runtime import NDArray

__all__ = ["from_coreml", "from_onnx", "from_pytorch", "from_tflite"]

Imported = tuple[IRModule, dict[str, NDArray]]


def _with_parameters(function: Function) -> Imported:
    """Turn a function's weights into inputs, after its own."""
    taken = {param.name_hint for param in function.params}
    names = (name for number in itertools.count(1) if (name := f"_param_{number}") not in taken)
    weights: dict[Var, NDArray] = {}

    def lifted(node: Expr, original: Expr) -> Expr:
        if not isinstance(node, Constant) or node.checked_type.dtype not in dtypes.FLOATS or node.numpy().size < 2:
            return node
        weight = Var(next(names), node.checked_type)
        weights[weight] = node.data
        return weight

    operands = rewrite(Tuple(function._operands), lifted).fields
    main = function._with([*function.params, *weights], operands)
    return IRModule({"main": main}), {weight.name_hint: value for weight, value in weights.items()}


def from_coreml(model: Any, shape: Mapping[str, Any] | None = None) -> Imported:
    """Import a CoreML neural network. `shape` replaces the declared shapes of inputs."""
    return _with_parameters(_coreml.from_coreml(model, shape))


def _check_dtypes(function: Function, named: Mapping[str, str]) -> None:
    for param in function.params:
        own = param.checked_type.dtype
        if dtypes.canonical(given := named.get(param.name_hint, own)) != own:
            raise ArgumentError.here(
                f"the input {param.name_hint!r} is given the dtype {given}, but the model takes {own}"
            )


def from_tflite(
    model: Any, shape_dict: Mapping[str, Any] | None = None, dtype_dict: Mapping[str, str] | None = None
) -> Imported:
    """Import a `tflite.Model`. `shape_dict` replaces the declared shapes of inputs, and `dtype_dict` has to agree."""
    graph = _tflite.files.read(model)
    names, shapes = _tflite.importer.distinct_names(graph, graph.inputs, "input"), dict(shape_dict or {})
    for name in {*shapes, *(dtype_dict or {})}.difference(names):
        warnings.warn(f"the model has no input {name!r}. Its inputs are {names}", stacklevel=2)
    function = _tflite.from_tflite(model, {name: list(shapes[name]) for name in names if name in shapes})
    _check_dtypes(function, dtype_dict or {})
    return _with_parameters(function)


def _overridden(proto: Any, shapes: Mapping[str, Any], opset: int | None) -> Any:
    """Return a model that declares another opset, and no shape that contradicts a given one."""

    def contradicts(value: Any) -> bool:
        declared, given = value.type.tensor_type.shape.dim, shapes.get(value.name)
        sizes = zip(declared, () if given is None else given, strict=False)
        return any(own.HasField("dim_value") and own.dim_value != size for own, size in sizes)

    if opset is None and not any(map(contradicts, proto.graph.input)):
        return proto
    copy = type(proto)()
    copy.CopyFrom(proto)
    for value in filter(contradicts, copy.graph.input):
        value.type.tensor_type.ClearField("shape")
    for imported in copy.opset_import:
        if opset is not None and imported.domain in ("", "ai.onnx"):
            imported.version = opset
    return copy


def from_onnx(
    model: Any,
    shape: Mapping[str, Any] | None = None,
    dtype: str | Mapping[str, str] = "float32",
    opset: int | None = None,
    freeze_params: bool = True,
    convert_config: Mapping[str, Any] | None = None,
) -> Imported:
    """Import an `onnx.ModelProto`. `shape` and `opset` replace what it declares.

    A model declares the dtype of each input, so a `dtype` by name has to agree. With `freeze_params`, the
    weights are constants and no parameter is returned.
    """
    from tenloom.frontend import onnx

    absent.options("relay.frontend.from_onnx", convert_config=convert_config)
    if not hasattr(model, "graph"):
        raise ArgumentError.here(f"a {type(model).__name__} is not an ONNX model", "Read a file with onnx.load.")
    weights = {each.name for each in model.graph.initializer}
    shapes = {name: sizes for name, sizes in (shape or {}).items() if name not in weights}
    function = onnx.from_onnx(_overridden(model, shapes, opset), shapes)
    _check_dtypes(function, dtype if isinstance(dtype, Mapping) else {})
    return (IRModule({"main": function}), {}) if freeze_params else _with_parameters(function)


def from_pytorch(
    script_module: Any,
    input_infos: Sequence[tuple[str, Any]],
    custom_convert_map: Mapping[str, Any] | None = None,
    default_dtype: str = "float32",
    use_parser_friendly_name: bool = False,
    keep_quantized_weight: bool = False,
) -> Imported:
    """Import a module, traced or not. `input_infos` lists `(name, shape)` or `(name, (shape, dtype))`.

    `parse` reads any name, which is all that `use_parser_friendly_name` asks.
    """
    absent.options("relay.frontend.from_pytorch", keep_quantized_weight=keep_quantized_weight)
    torch = extras.imported("torch", "torch")
    from tenloom.frontend.pytorch import from_torch

    if custom_convert_map:
        remedy = "Define the operator with tenloom.frontend.pytorch.converter."
        raise ArgumentError.here("custom_convert_map does not apply: modules are imported as ATen graphs", remedy)
    if not isinstance(input_infos, list | tuple) or not all(
        isinstance(info, list | tuple) and len(info) == 2 for info in input_infos
    ):
        raise ArgumentError.here(f"input_infos is {input_infos!r}", "Give a list such as [('x', (1, 3, 224, 224))].")
    examples, shapes = [], {}
    for name, info in input_infos:
        shapes[name], dtype = info if len(info) == 2 and isinstance(info[1], str) else (info, default_dtype)
        # The exporter takes a size of 1 to be fixed.
        sizes = [2 if isinstance(size, Symbol) else int(size) for size in shapes[name]]
        examples.append(torch.zeros(sizes, dtype=getattr(torch, dtypes.canonical(dtype))))
    function = from_torch(script_module, tuple(examples), shapes, names=list(shapes))
    # How the module nests its results has no text, and classic executors return flat outputs.
    attrs = {name: value for name, value in function.attrs.items() if name != "module_results"}
    return _with_parameters(function._with(function.params, attrs=attrs))


__getattr__ = absent.attributes(__name__)
add_submodules(__name__, "coreml onnx pytorch tflite")
