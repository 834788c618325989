"""From a TFLite model to a graph function."""

import inspect
import operator
from collections.abc import Mapping
from typing import Any

from tenloom import relay, te
from tenloom.base.errors import ProgramError, TenloomError, explain
from tenloom.frontend.errors import UnsupportedError, bad_argument
from tenloom.frontend.tflite import files
from tenloom.frontend.tflite.files import Graph, Operator, Tensor
from tenloom.frontend.tflite.node import Node, Value
from tenloom.frontend.tflite.operators import CONVERTERS
from tenloom.relay.passes.constants import folded
from tenloom.relay.passes.simplify import selected
from tenloom.relay.visit import rewrite

_MOST_NAMES_SHOWN = 3


def distinct_names(graph: Graph, numbers: tuple[int, ...], role: str) -> list[str]:
    """Return names for the inputs or the outputs: their own, or their positions where those are absent or repeated."""
    names = [graph.tensors[number].name for number in numbers]
    return names if all(names) and len(set(names)) == len(names) else [f"{role}_{n}" for n in range(len(names))]


def layer_name(graph: Graph, position: int) -> str:
    """Name an operator after its result. Converters list there all that they fused, with the last step first."""
    names = (graph.tensors[number].name for number in graph.operators[position].outputs)
    return next(names, "").partition(";")[0] or f"operator {position}"


def _input_shape(name: str, declared: Tensor, given: Any, symbols: dict[str, Any]) -> list[Any]:
    if not isinstance(given, list | tuple) or (None in given and len(given) != len(declared.shape)):
        raise bad_argument(f"the input {name!r} is given the shape {given!r}, but declares {list(declared.shape)}")

    def size(axis: int, new: Any) -> Any:
        if isinstance(new, str):
            return symbols.setdefault(new, te.size_var(new))
        if new is not None and (not hasattr(new, "__index__") or isinstance(new, bool) or operator.index(new) < 0):
            raise bad_argument(f"{new!r}, given for {name!r}, is not a size", "Use a count, or a name for a symbol.")
        return declared.shape[axis] if new is None else operator.index(new)

    return [size(axis, new) for axis, new in enumerate(given)]


class _Import:
    def __init__(self, graph: Graph, shapes: Any) -> None:
        self._graph = graph
        self._values: dict[int, relay.Expr] = {}
        self._unsupported: dict[str, list[str]] = {}
        names, symbols = distinct_names(graph, graph.inputs, "input"), dict[str, Any]()
        listed = f"Its inputs are {', '.join(map(repr, names))}."
        if not isinstance(shapes, Mapping):
            raise bad_argument(f"shapes is a {type(shapes).__name__}", f"Give a dict. {listed}")
        for name in shapes.keys() - set(names):
            raise bad_argument(f"the model has no input {name!r}", listed)
        self._params = []
        for name, number in zip(names, graph.inputs, strict=True):
            declared = graph.tensors[number]
            shape = _input_shape(name, declared, shapes.get(name, declared.shape), symbols)
            if declared.unsupported:
                self._unsupported.setdefault(f"{declared.unsupported} as an input", []).append(repr(name))
            else:
                self._params.append(relay.var(name, shape=shape, dtype=declared.dtype))
                self._values[number] = self._params[-1]

    def _value(self, number: int) -> Value:
        declared = self._graph.tensors[number]
        if number not in self._values:
            if declared.data is None:
                raise ProgramError(f"the tensor {declared.name!r} is read, but no input or earlier operator gives it")
            self._values[number] = relay.Constant(declared.data)
        return Value(self._values[number], declared)

    def _results(self, op: Operator) -> list[relay.Expr]:
        if op.kind not in CONVERTERS:
            raise UnsupportedError("")
        if op.unread_option:
            raise UnsupportedError(f"with {op.unread_option}")
        convert, options_kind = CONVERTERS[op.kind]
        for number in (*op.inputs, *op.outputs):
            if number >= 0 and self._graph.tensors[number].unsupported:
                raise UnsupportedError(f"with {self._graph.tensors[number].unsupported}")
        if not op.outputs:
            raise ProgramError("it has no output")
        options = op.options if op.options_kind == options_kind else options_kind and files.options_of(options_kind)
        node = Node(options, [self._graph.tensors[number] for number in op.outputs])
        operands = [None if number < 0 else self._value(number) for number in op.inputs]
        _check_operands(convert, operands)
        made = convert(node, *operands)
        results = [
            each.values if isinstance(each, relay.qnn.Quantized) else each
            for each in (made if isinstance(made, list) else [made])
        ]
        found, declared = [each.checked_type.dtype for each in results], [each.dtype for each in node.outputs]
        if found != declared:
            raise ProgramError(f"it gives {', '.join(found)}, but declares {', '.join(declared)}")
        if all(each is None or isinstance(each.expr, relay.Constant) for each in operands):
            return [rewrite(each, lambda part, _: folded(selected(part))) for each in results]
        return results

    def _convert(self, position: int, op: Operator) -> None:
        name = layer_name(self._graph, position)
        try:
            with relay.layer(name):
                self._values.update(zip(op.outputs, self._results(op), strict=True))
            return
        except UnsupportedError as error:
            self._unsupported.setdefault(f"{op.kind} {error}".strip(), []).append(repr(name))
        except TenloomError as error:
            if not self._unsupported:  # Otherwise it may only be that a stand-in does not fit.
                raise ProgramError(
                    explain(f"the {op.kind} that gives {name!r} is malformed", "", str(error))
                ) from error
        for number in op.outputs:
            if not (declared := self._graph.tensors[number]).unsupported:
                self._values[number] = relay.var(declared.name, shape=declared.shape, dtype=declared.dtype)

    def function(self) -> relay.Function:
        graph = self._graph
        for position, op in enumerate(graph.operators):
            self._convert(position, op)
        if self._unsupported:
            lines = [
                f"{what}: {', '.join(names[:_MOST_NAMES_SHOWN])}{', ...' * (len(names) > _MOST_NAMES_SHOWN)}"
                for what, names in self._unsupported.items()
            ]
            raise UnsupportedError(explain("the model has operators that are not supported", "", *lines))
        if not graph.outputs:
            raise ProgramError("the model has no output")
        outputs = [self._value(number).expr for number in graph.outputs]
        names = tuple(distinct_names(graph, graph.outputs, "output"))
        body = relay.Tuple(outputs) if len(outputs) > 1 else outputs[0]
        ends = zip(
            [*distinct_names(graph, graph.inputs, "input"), *names], [*graph.inputs, *graph.outputs], strict=True
        )
        tensors = [(name, graph.tensors[number]) for name, number in ends]
        # What the integers of each input and output stand for, which exported C tells its caller.
        encodings = tuple(
            (name, each.scale.item(), each.zero_point.item())
            for name, each in tensors
            if each.scale is not None and each.scale.size == each.zero_point.size == 1 and "int" in each.dtype
        )
        return relay.Function(self._params, body, attrs={"output_names": names, "encodings": encodings})


def _check_operands(convert: Any, operands: list[Value | None]) -> None:
    signature = inspect.signature(convert)
    try:
        bound = signature.bind("node", *operands).arguments
    except TypeError:
        raise ProgramError(f"it has {len(operands)} inputs") from None
    for name, given in bound.items():
        absent = given is None or (type(given) is tuple and any(each is None for each in given))
        if absent and signature.parameters[name].default is not None:
            raise ProgramError(f"its input `{name}` is left out")


def from_tflite(model: Any, shapes: Mapping[str, Any] | None = None) -> relay.Function:
    """Import a model, given as a path, as bytes or as a `tflite.Model`. Its weights become constants.

    `shapes` replaces the declared shapes of inputs, and a string in one names a symbolic size.
    A quantized input or output is the integers that the file declares.
    """
    return _Import(files.read(model), {} if shapes is None else shapes).function()
