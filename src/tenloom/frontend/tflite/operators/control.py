"""Branches, loops and resource variables."""

from collections.abc import Sequence
from typing import Any

from tenloom import relay
from tenloom.base.errors import ProgramError
from tenloom.frontend import control
from tenloom.frontend.control import Trip, Values
from tenloom.frontend.errors import UnsupportedError
from tenloom.frontend.shaping import reshape
from tenloom.frontend.sizes import Size, dtype_of
from tenloom.frontend.tflite.files import Graph
from tenloom.frontend.tflite.graph import Given
from tenloom.frontend.tflite.node import Node, Value, converter
from tenloom.frontend.tflite.variables import Handle
from tenloom.relay.passes.constants import fold_constants


def _given(operands: Sequence[Value | Handle]) -> list[Given]:
    return [each if isinstance(each, Handle) else each.expr for each in operands]


def _tensors(values: Sequence[Given]) -> list[relay.Expr]:
    tensors = [each for each in values if not isinstance(each, Handle)]
    if len(tensors) < len(values):
        raise UnsupportedError("that chooses a resource as the model runs")
    return tensors


def _flag(node: Node, values: Sequence[Given]) -> relay.Expr:
    tensors = _tensors(values)
    if [dtype_of(each) for each in tensors] != ["bool"]:
        raise ProgramError("its condition is not one boolean")
    return reshape(node.sizes, tensors[0], ())


@converter("IF", "If")
def branch(node: Node, condition: Value, *operands: Value | Handle) -> Any:
    model, flag = node.model, _flag(node, _given([condition]))
    graphs = model.subgraph(node.options.then_subgraph_index), model.subgraph(node.options.else_subgraph_index)
    if any([graph.tensors[n].dtype for n in graph.outputs] != [x.dtype for x in node.outputs] for graph in graphs):
        raise ProgramError("the outputs of its subgraphs differ from its own")

    def convert(carried: dict[Handle, relay.Expr]) -> list[relay.Expr]:
        def side(graph: Graph) -> Values:
            results, ends = model.variables.within(carried, lambda: model.call(graph, _given(operands)))
            return [*_tensors(results), *ends]

        with node.reader.attempt():
            return control.branch(node.reader, flag, lambda: side(graphs[0]), lambda: side(graphs[1]))

    return model.variables.carrying(convert)


@converter("WHILE", "While")
def loop(node: Node, *operands: Value | Handle) -> Any:
    model, initial = node.model, _given(operands)
    test, body = model.subgraph(node.options.cond_subgraph_index), model.subgraph(node.options.body_subgraph_index)
    if not len(body.inputs) == len(body.outputs) == len(initial):
        raise ProgramError(
            f"its body takes {len(body.inputs)} tensors and gives {len(body.outputs)}, not {len(initial)}"
        )
    # What the body passes on unchanged, as converters do with weights, stays what it is outside.
    changing = [at for at, (before, after) in enumerate(zip(body.inputs, body.outputs, strict=True)) if before != after]
    going, count = _flag(node, model.call(test, initial)), len(changing)

    def among_the_others(values: Values) -> list[Given]:
        own = dict(zip(changing, values, strict=True))
        return [own.get(at, each) for at, each in enumerate(initial)]

    def step(values: Values) -> tuple[relay.Expr, list[relay.Expr]]:
        results = model.call(body, among_the_others(values))
        return _flag(node, model.call(test, results)), _tensors([results[at] for at in changing])

    def convert(carried: dict[Handle, relay.Expr]) -> list[relay.Expr]:
        def trip(_: Size, values: Values) -> Trip:
            starts = dict(zip(carried, values[count:], strict=True))
            (again, results), ends = model.variables.within(starts, lambda: step(values[:count]))
            return Trip(again, [*results, *ends])

        first = [*_tensors([initial[at] for at in changing]), *carried.values()]
        return control.loop(node.reader, trip, first, None, going)[0]

    return among_the_others(model.variables.carrying(convert))


@converter("VAR_HANDLE", "VarHandle")
def handle(node: Node) -> Any:
    container, name = node.options.container or b"", node.options.shared_name or b""
    return Handle(name.decode(errors="replace"), (container, name))


def _need_handle(operand: Value | Handle) -> Handle:
    if not isinstance(operand, Handle):
        raise UnsupportedError("of a variable that no VAR_HANDLE names")
    return operand


@converter("READ_VARIABLE")
def read(node: Node, variable: Value | Handle) -> Any:
    return node.model.variables.read(_need_handle(variable))


@converter("ASSIGN_VARIABLE")
def assign(node: Node, variable: Value | Handle, value: Value | Handle) -> Any:
    node.model.variables.assign(_need_handle(variable), *_tensors(_given([value])))
    return []


@converter("CALL_ONCE", "CallOnce")
def call_once(node: Node) -> Any:
    """Run the subgraph now: what it assigns is the first value of each state."""
    model, number = node.model, node.options.init_subgraph_index
    if number in model.initialized:
        return []
    if model.depth:
        raise UnsupportedError("within a subgraph")
    with model.variables.apart() as assigned:
        model.call(model.subgraph(number), [])
    for variable, value in assigned.items():
        first = fold_constants(relay.Function([], value)).body
        if variable in model.variables or not isinstance(first, relay.Constant):
            raise UnsupportedError("that does more than give new variables constants")
        model.variables.declare(variable, first.numpy())
    model.initialized.add(number)
    return []
