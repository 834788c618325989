"""Converts graphs node by node, expanding functions and following names through nested scopes."""

from __future__ import annotations

import functools
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx

from tenloom import relay
from tenloom.base import dtypes
from tenloom.base.dtypes import HALVES
from tenloom.base.errors import FormatError, ProgramError
from tenloom.frontend.data_sizes import SizeReader
from tenloom.frontend.errors import SpecializationNeeded, Undecided, UnsupportedError
from tenloom.frontend.folding import Array
from tenloom.frontend.onnx import narrow, survey
from tenloom.frontend.onnx.files import ModelFile
from tenloom.frontend.onnx.node import CONVERTERS, Converter, Node
from tenloom.frontend.ragged import Ragged
from tenloom.frontend.randomness import Randomness
from tenloom.frontend.sizes import Sizes, dtype_of, is_fixed, shape_of
from tenloom.relay.limits import MAX_ELEMENTS

# An attribute with the scope that it was written in, which a graph among them reads from.
Attribute = tuple[onnx.AttributeProto, "Scope"]


def as_value(array: Array) -> Any:
    """Return a constant. One of a dtype that graphs lack stays an array, for the few operators that take it."""
    return relay.Constant(array) if array.dtype.name in dtypes.BITS else array


@dataclass
class Import:
    """What every part of one model shares."""

    file: ModelFile
    functions: survey.Functions
    sizes: Sizes
    reader: SizeReader
    randomness: Randomness
    nodes_left: int = survey.MAX_NODES
    retries_left: int = 32  # Of guesses at a rank that proved wrong.


@dataclass(frozen=True)
class Scope:
    """The names that a graph or a function body can see.

    A value is a tensor, a list of them for a sequence, or None for an optional that is empty.
    """

    shared: Import
    opsets: Mapping[str, int]
    values: ChainMap[str, Any] = field(default_factory=ChainMap)
    attributes: Mapping[str, Attribute] = field(default_factory=dict)
    layer: str = ""  # The node that called the function, if this is the body of a standard one.
    depth: int = 0

    def look_up(self, name: str, reader: str) -> Any:
        """Return the value of a name."""
        if name not in self.values:
            raise FormatError(f"{reader} reads {name!r}, which is not defined by any input, weight or node")
        return self.values[name]

    def run(self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str]) -> list[Any]:
        """Convert nodes that are in order, and return some of the values."""
        self.shared.nodes_left -= len(nodes) + 1
        if self.shared.nodes_left < 0:
            raise survey.too_large()
        if self.depth > survey.MAX_NESTING:
            raise survey.too_deep()
        for position, node in enumerate(nodes):
            try:
                self._run_node(node)
            except Undecided as undecided:
                question = undecided.condition, undecided.purpose
            else:
                continue
            return self._guessing(*question, nodes[position:], outputs)
        return [self.look_up(name, "an output") for name in outputs]

    def _guessing(
        self, condition: Any, purpose: str, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str]
    ) -> list[Any]:
        """Convert the rest with a condition required to be false or, if the graph does not fit that, true."""
        shared, subject, errors = self.shared, self.shared.sizes.subject, []
        for side in (~condition, condition):
            try:
                with shared.reader.attempt():
                    shared.sizes.subject = subject
                    shared.sizes.require(side, purpose)
                    shared.nodes_left += len(nodes)
                    return self.run(nodes, outputs)
            except ProgramError as error:
                errors.append(error)
                shared.retries_left -= 1
                if shared.retries_left < 0 or isinstance(error, SpecializationNeeded):
                    raise
        raise errors[0]

    def _run_node(self, node: onnx.NodeProto) -> None:
        name = self.layer or str(node.name or next(iter(node.output), node.op_type))
        subject = node.op_type if self.layer else f"{node.op_type} {name!r}"
        inputs = [self.look_up(each, subject) if each else None for each in node.input]
        if not self.layer:
            self.shared.sizes.subject = subject
        try:
            with relay.layer(name):
                results = self._convert(node, name, inputs)
            if any(node.output[len(results) :]):
                raise UnsupportedError(f"it has {len(node.output)} outputs, and only {len(results)} can be made")
        except (ProgramError, FormatError) as error:
            error.args = (f"{subject}: {error}",)
            raise
        except (ValueError, IndexError, TypeError, ZeroDivisionError, OverflowError, AttributeError) as error:
            given = ", ".join(str(getattr(value, "checked_type", "nothing")) for value in inputs)
            raise ProgramError(f"{subject}: its attributes or its inputs ({given}) do not fit it: {error}") from error
        self.values.update((each, value) for each, value in zip(node.output, results, strict=False) if each)

    def _convert(self, node: onnx.NodeProto, name: str, inputs: list[Any]) -> Sequence[Any]:
        attributes = {each.name: (each, self) for each in node.attribute if not each.ref_attr_name}
        for each in node.attribute:
            if each.ref_attr_name in self.attributes:
                attributes[each.name] = self.attributes[each.ref_attr_name]
        key = survey.function_key(node)
        if key in self.shared.functions:
            return self._call(self.shared.functions[key], inputs, attributes, "")
        opset = self.opsets.get(key[0], 1)
        schema = survey.schema_of(key[0], node.op_type, opset)
        if schema is not None:
            _check_inputs(schema, inputs)
        if key[:2] in CONVERTERS:
            context = Node(
                node.op_type, opset, node.output, self.shared.sizes, self.shared.reader, self.shared.randomness
            )
            decoded = {each: scope._decoded(attribute) for each, (attribute, scope) in attributes.items()}
            return [self._settled(value) for value in _apply(CONVERTERS[key[:2]], context, inputs, decoded)]
        if schema is None or not (schema.has_function or schema.has_context_dependent_function):
            raise UnsupportedError("this operator is not supported")
        for unknown in attributes.keys() - schema.attributes.keys():
            raise UnsupportedError(f"its attribute {unknown!r} is not supported")
        defaults = {each: (a.default_value, self) for each, a in schema.attributes.items() if a.default_value.type}
        attributes = defaults | attributes
        return self._call(_standard_body(schema, opset, node, inputs, attributes), inputs, attributes, name)

    def _call(
        self, function: onnx.FunctionProto, inputs: list[Any], attributes: Mapping[str, Attribute], layer: str
    ) -> list[Any]:
        if len(inputs) > len(function.input):
            raise ProgramError(f"it has {len(inputs)} inputs, but its function takes {len(function.input)}")
        values = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
        attributes = {**{each.name: (each, self) for each in function.attribute_proto}, **attributes}
        opsets = {**self.opsets, **survey.opsets_of(function)}
        inner = Scope(self.shared, opsets, ChainMap(values), attributes, layer, self.depth + 1)
        nodes = survey.in_order(function.node)
        made = {name for node in nodes for name in node.output}
        inner.values.update((name, None) for name in function.output if layer and name not in made | values.keys())
        return inner.run(nodes, function.output)

    def _decoded(self, attribute: onnx.AttributeProto) -> Any:
        value = onnx.helper.get_attribute_value(attribute)
        if isinstance(value, onnx.GraphProto):
            return Subgraph(value, self)
        if isinstance(value, onnx.TensorProto | onnx.SparseTensorProto):
            return self.shared.file.array(value)
        if isinstance(value, list):
            return tuple(item.decode(errors="replace") if isinstance(item, bytes) else item for item in value)
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def _settled(self, value: Any) -> Any:
        """Infer a result's type now, while its node can be named."""
        if isinstance(value, np.ndarray):
            return as_value(value)
        if isinstance(value, narrow.Narrow):
            return replace(value, bits=self._settled(value.bits))
        if not isinstance(value, relay.Expr):
            return value
        shape = shape_of(value)
        if is_fixed(*shape) and self.shared.sizes.product(shape) > MAX_ELEMENTS:
            raise UnsupportedError(f"its result has the shape {list(shape)}, past the limit of {MAX_ELEMENTS} elements")
        return self.shared.reader.folded(value)


class Subgraph:
    """A graph, as a function from the values of its inputs to those of its outputs."""

    def __init__(self, proto: onnx.GraphProto, outer: Scope) -> None:
        self.proto, self._outer = proto, outer

    @functools.cached_property
    def _nodes(self) -> list[onnx.NodeProto]:
        return survey.in_order(self.proto.node)

    @functools.cached_property
    def _weights(self) -> dict[str, Any]:
        read = self._outer.shared.file.array
        survey.need_distinct(each.name for each in self.proto.initializer)
        weights = {each.name: as_value(read(each)) for each in self.proto.initializer}
        return weights | {each.values.name: as_value(read(each)) for each in self.proto.sparse_initializer}

    def on(self, inputs: Mapping[str, Any]) -> list[Any]:
        """Convert the graph, given its inputs by name."""
        outer, given = self._outer, {**self._weights, **inputs}
        survey.need_distinct([*given, *(name for node in self._nodes for name in node.output)])
        inner = replace(outer, values=outer.values.new_child(given), depth=outer.depth + 1)
        return inner.run(self._nodes, [value.name for value in self.proto.output])

    def __call__(self, *inputs: Any) -> list[Any]:
        names = [value.name for value in self.proto.input if value.name not in self._weights]
        if len(inputs) != len(names):
            raise ProgramError(f"its graph takes {len(names)} inputs, and is given {len(inputs)}")
        return self.on(dict(zip(names, inputs, strict=True)))


def _check_inputs(schema: Any, inputs: Sequence[Any]) -> None:
    formals, options = schema.inputs, onnx.defs.OpSchema.FormalParameterOption
    if not schema.min_input <= len(inputs) <= schema.max_input:
        raise ProgramError(f"it has {len(inputs)} inputs, but takes {', '.join(each.name for each in formals)}")
    bound: dict[str, str] = {}
    for position, value in enumerate(inputs):
        formal = formals[min(position, len(formals) - 1)]
        if value is None and formal.option == options.Single and not any("optional" in t for t in formal.types):
            raise ProgramError(f"its input {formal.name} is missing")
        if isinstance(value, relay.Expr) and formal.is_homogeneous:
            expected = bound.setdefault(formal.type_str, dtype_of(value))
            if expected != dtype_of(value):
                raise ProgramError(f"its inputs must have one dtype, but have {expected} and {dtype_of(value)}")


def _apply(converter: Converter, node: Node, inputs: list[Any], attributes: Mapping[str, Any]) -> Sequence[Any]:
    for value in inputs:
        if isinstance(value, np.ndarray | list | Ragged | narrow.Narrow) and not converter.any_value:
            if narrow.narrow_dtype(inputs[0]) and node.op_type in narrow.MOVING_OPERATORS | narrow.MEASURING_OPERATORS:
                return narrow.on_bits(node.op_type, inputs, lambda bits: _apply(converter, node, bits, attributes))
            kind = "sequence" if isinstance(value, list | Ragged) else f"tensor of the dtype {value.dtype}"
            raise UnsupportedError(f"a {kind} is not supported as its input")
    parameters = converter.signature.parameters
    if all(each.kind != each.VAR_KEYWORD for each in parameters.values()):
        for unknown in attributes.keys() - parameters.keys():
            raise UnsupportedError(f"its attribute {unknown!r} is not supported")
    half = dtype_of(inputs[0]) if converter.widened and dtype_of(inputs[0]) in HALVES else None
    if half:
        inputs = [x.astype("float32") if x is not None and dtype_of(x) in HALVES else x for x in inputs]
    result = converter.convert(node, *inputs, **attributes)
    results = result if isinstance(result, tuple) else (result,)
    return [x.astype(half) if half and x is not None and dtype_of(x) == "float32" else x for x in results]


def _type_proto(value: Any) -> onnx.TypeProto:
    if isinstance(value, list) and value:
        return onnx.helper.make_sequence_type_proto(_type_proto(value[0]))
    if not isinstance(value, relay.Expr):
        return onnx.TypeProto()
    element_type = onnx.helper.np_dtype_to_tensor_dtype(dtypes.to_numpy(dtype_of(value)))
    shape = [size if is_fixed(size) else None for size in shape_of(value)]
    return onnx.helper.make_tensor_type_proto(element_type, shape)


def _standard_body(
    schema: Any, opset: int, node: onnx.NodeProto, inputs: Sequence[Any], attributes: Mapping[str, Attribute]
) -> Any:
    """Return the standard's own definition of an operator in terms of others."""
    dependent = schema.context_dependent_function_opset_versions
    versions = dependent or schema.function_opset_versions
    version = max((each for each in versions if each <= opset), default=min(versions))
    if not dependent:
        return onnx.FunctionProto.FromString(schema.get_function_with_opset_version(version))
    present = [name if value is not None else "" for name, value in zip(node.input, inputs, strict=True)]
    call = onnx.NodeProto(op_type=node.op_type, domain=node.domain, input=present, output=node.output)
    for name, (attribute, _) in attributes.items():
        call.attribute.append(attribute)
        call.attribute[-1].name = name
    types = [_type_proto(value).SerializeToString() for value in inputs]
    try:
        body = schema.get_context_dependent_function_with_opset_version(version, call.SerializeToString(), types)
    except (RuntimeError, onnx.shape_inference.InferenceError) as error:
        raise ProgramError(f"its attributes or its inputs do not fit it: {error}") from None
    if not body:
        raise UnsupportedError("the standard does not define it for these inputs and attributes")
    return onnx.FunctionProto.FromString(body)
