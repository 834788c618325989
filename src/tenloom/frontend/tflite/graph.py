"""Converts subgraphs operator by operator, and collects all that is not supported."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tenloom import relay
from tenloom.base import dtypes
from tenloom.base.errors import ProgramError, TenloomError, explain
from tenloom.frontend.data_sizes import SizeReader
from tenloom.frontend.errors import UnsupportedError, unsupported_layers
from tenloom.frontend.sizes import dtype_of
from tenloom.frontend.tflite import files
from tenloom.frontend.tflite.files import Graph, Operator, Tensor
from tenloom.frontend.tflite.node import Converter, Node, Value
from tenloom.frontend.tflite.variables import Handle, Variables
from tenloom.relay.passes.constants import folded
from tenloom.relay.passes.simplify import selected
from tenloom.relay.visit import rewrite

MAX_NESTING = 16
_MOST_CONVERSIONS = 4 * files.MAX_OPERATORS  # A body may be converted several times, and be called from many places.
_TAKE_HANDLES = ("ASSIGN_VARIABLE", "READ_VARIABLE", "IF", "WHILE")
_GIVE_NOTHING = ("ASSIGN_VARIABLE", "CALL_ONCE", "IF", "WHILE")

Given = relay.Expr | Handle


def layer_name(graph: Graph, position: int) -> str:
    """Name an operator after its result. Converters list there all that they fused, with the last step first."""
    names = (graph.tensors[number].name for number in graph.operators[position].outputs)
    return next(names, "").partition(";")[0] or f"operator {position}"


def handle_of(variable: Tensor) -> Handle:
    """Return the handle of a tensor in which an operator keeps its state."""
    return Handle(variable.name, id(variable))


class Import:
    """What all the subgraphs of a model share."""

    def __init__(
        self, main: Graph, reader: SizeReader, variables: Variables, converters: Mapping[str, Converter]
    ) -> None:
        self.main, self.reader, self.variables, self.converters = main, reader, variables, converters
        self.unsupported: dict[str, dict[str, None]] = {}
        self.depth, self.conversions_left = 0, _MOST_CONVERSIONS
        self.initialized: set[int] = set()  # The subgraphs that CALL_ONCE has run.
        for graph in main.subgraphs:
            for number, tensor in enumerate(graph.tensors):
                is_state = tensor.is_variable and number not in graph.inputs and tensor.dtype in dtypes.BITS
                if is_state and not tensor.unsupported:
                    zero = np.array(tensor.zero_point[0] if tensor.dtype == "int8" else 0)
                    first = np.broadcast_to(zero.astype(dtypes.to_numpy(tensor.dtype)), tensor.shape)
                    variables.declare(handle_of(tensor), first)

    def note_unsupported(self, what: str, layer: str) -> None:
        """Add to the one error that is raised at the end."""
        self.unsupported.setdefault(what, {})[layer] = None

    def subgraph(self, number: int) -> Graph:
        """Return a subgraph that an operator names."""
        if not 0 < number < len(self.main.subgraphs):
            raise ProgramError(f"it calls subgraph {number}, and the model has {len(self.main.subgraphs)}")
        return self.main.subgraphs[number]

    def call(self, graph: Graph, arguments: Sequence[Given]) -> list[Given]:
        """Convert a subgraph, and return its outputs."""
        if len(arguments) != len(graph.inputs):
            raise ProgramError(f"its subgraph takes {len(graph.inputs)} inputs, and is given {len(arguments)}")
        for number, given in zip(graph.inputs, arguments, strict=True):
            if _dtype(given) != graph.tensors[number].dtype:
                raise ProgramError(f"its subgraph takes {graph.tensors[number].dtype}, and is given {_dtype(given)}")
        if self.depth >= MAX_NESTING or self.conversions_left < 0:
            self.conversions_left = -1
            raise UnsupportedError(f"that calls itself, is nested more than {MAX_NESTING} deep or is too large")
        self.depth, self.conversions_left = self.depth + 1, self.conversions_left - len(graph.operators) - 1
        try:
            scope = _Scope(self, graph, dict(zip(graph.inputs, arguments, strict=True)))
            scope.convert()
            return list(map(scope.given, graph.outputs))
        finally:
            self.depth -= 1

    def outputs(self, inputs: Mapping[int, relay.Expr]) -> list[relay.Expr]:
        """Convert the main subgraph."""
        scope = _Scope(self, self.main, inputs)
        scope.convert()
        if self.unsupported:
            raise unsupported_layers("operators", self.unsupported)
        if not self.main.outputs:
            raise ProgramError("the model has no output")
        results = list(map(scope.given, self.main.outputs))
        tensors = [each for each in results if not isinstance(each, Handle)]
        if len(tensors) < len(results):
            raise UnsupportedError("an output is a resource, and only tensors are supported as outputs")
        return tensors


def _dtype(given: Given) -> str:
    return "resource" if isinstance(given, Handle) else dtype_of(given)


class _Scope:
    """The values of one subgraph's tensors."""

    def __init__(self, model: Import, graph: Graph, inputs: Mapping[int, Given]) -> None:
        self._model, self._graph, self._values = model, graph, dict(inputs)

    def given(self, number: int) -> Given:
        declared, variables = self._graph.tensors[number], self._model.variables
        if declared.is_variable and handle_of(declared) in variables:
            return variables.read(handle_of(declared))
        if number not in self._values:
            if declared.data is None:
                raise ProgramError(f"the tensor {declared.name!r} is read, but no input or earlier operator gives it")
            self._values[number] = relay.Constant(declared.data)
        return self._values[number]

    def _operand(self, op: Operator, number: int) -> Value | Handle:
        given = self.given(number)
        if isinstance(given, Handle) and op.kind not in _TAKE_HANDLES:
            raise UnsupportedError("with a resource")
        return given if isinstance(given, Handle) else Value(given, self._graph.tensors[number])

    def _results(self, op: Operator) -> list[Given]:
        model, tensors = self._model, self._graph.tensors
        if op.kind not in model.converters:
            raise UnsupportedError("")
        if op.unread_option:
            raise UnsupportedError(f"with {op.unread_option}")
        convert, options_kind, broadcasts = model.converters[op.kind]
        for number in (*op.inputs, *op.outputs):
            if number >= 0 and tensors[number].unsupported:
                raise UnsupportedError(f"with {tensors[number].unsupported}")
        if not op.outputs and op.kind not in _GIVE_NOTHING:
            raise ProgramError("it has no output")
        options = op.options if op.options_kind == options_kind else options_kind and files.options_of(options_kind)
        node = Node(options, [tensors[n] for n in op.outputs], [tensors[n] for n in op.intermediates], model)
        operands: list[Any] = [None if number < 0 else self._operand(op, number) for number in op.inputs]
        _check_operands(convert, operands)
        known = len(node.sizes.definitions)
        made = convert(node, *(node.aligned(*operands) if broadcasts else operands))
        if len(node.sizes.definitions) > known and not node.sizes.options.allocates:
            raise UnsupportedError("with a shape that depends on data, which plain C does not allow")
        results = [
            each.values if isinstance(each, relay.qnn.Quantized) else each
            for each in (made if isinstance(made, list) else [made])
        ]
        found, declared = list(map(_dtype, results)), [each.dtype for each in node.outputs]
        if found != declared:
            raise ProgramError(f"it gives {', '.join(found)}, but declares {', '.join(declared)}")
        is_constant = all(x is None or (isinstance(x, Value) and isinstance(x.expr, relay.Constant)) for x in operands)
        return [each if isinstance(each, Handle) else self._settled(each, is_constant) for each in results]

    def _settled(self, value: relay.Expr, is_constant: bool) -> relay.Expr:
        if is_constant and not self._model.reader.inputs_behind(value):
            value = rewrite(value, lambda part, _: folded(selected(part)))
        return self._model.reader.folded(value)

    def convert(self) -> None:
        model = self._model
        for position, op in enumerate(self._graph.operators):
            name = layer_name(self._graph, position)
            model.reader.sizes.subject = f"{op.kind} {name!r}"
            try:
                with relay.layer(name):
                    self._values.update(zip(op.outputs, self._results(op), strict=True))
                continue
            except UnsupportedError as error:
                model.note_unsupported(f"{op.kind} {error}".strip(), name)
            except TenloomError as error:
                if not model.unsupported:  # Otherwise it may only be that a stand-in does not fit.
                    what = f"the {op.kind} that gives {name!r} is malformed"
                    raise ProgramError(explain(what, "", str(error))) from error
            for number in op.outputs:
                if (declared := self._graph.tensors[number]).dtype in dtypes.BITS:
                    self._values[number] = relay.var(declared.name, shape=declared.shape, dtype=declared.dtype)


def _check_operands(convert: Any, operands: list[Any]) -> None:
    signature = inspect.signature(convert)
    try:
        bound = signature.bind("node", *operands).arguments
    except TypeError:
        raise ProgramError(f"it has {len(operands)} inputs") from None
    for name, given in bound.items():
        absent = given is None or (type(given) is tuple and any(each is None for each in given))
        if absent and signature.parameters[name].default is not None and name != "optional":
            raise ProgramError(f"its input `{name}` is left out")
