"""Reads a TFLite file into plain records. The format checks nothing itself, so all of it is checked here."""

import functools
import math
import os
import re
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from tenloom.base import dtypes
from tenloom.base.errors import ArgumentError, FormatError
from tenloom.base.extras import imported
from tenloom.base.files import extension
from tenloom.base.limits import MAX_RANK
from tenloom.frontend.errors import UnsupportedError
from tenloom.frontend.tflite.sparse import SparseLayout

Array = np.ndarray[Any, Any]

MAX_FILE_BYTES = 2**32
MAX_OPERATORS = 100_000
MAX_TENSORS = 4 * MAX_OPERATORS
MAX_OPERANDS = 4096
MAX_ELEMENTS = 2**31 - 1

IDENTIFIER = b"TFL3"
DETECTION = "TFLite_Detection_PostProcess"
_VERSION, _LONGEST_NAME, _MOST_NEWER_FIELDS = 3, 4096, 64
# The first field of a table that is not understood here, by its number, whether or not the package `tflite` knows it.
_FIRST_UNREAD = {"Tensor": (10, "external_buffer"), "FullyConnectedOptions": (5, "quant_spec")}


class Tensor(NamedTuple):
    """What a file declares of a tensor. The scale is None unless it is quantized."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    scale: Array | None
    zero_point: Array
    axis: int
    data: Array | None
    unsupported: str  # What kind of tensor it is, if none that can be computed with.
    is_variable: bool = False  # Whether an operator keeps its state there.


class Operator(NamedTuple):
    """An operator, and the numbers of its tensors. An input that is left out is -1."""

    kind: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    options_kind: str
    options: Any
    unread_option: str  # One that is set, and is newer than this reader.
    intermediates: tuple[int, ...] = ()  # They only declare scales.


class Graph(NamedTuple):
    """One of a model's `subgraphs`, of which the first is the main one."""

    tensors: list[Tensor]
    operators: list[Operator]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    subgraphs: Sequence["Graph"]


def _schema() -> Any:
    return imported("tflite", "tflite")


@functools.cache
def names_of(enumeration: str) -> dict[int, str]:
    """Return the names of an enumeration's members."""
    members = vars(getattr(_schema(), enumeration))
    return {code: name for name, code in members.items() if isinstance(code, int) and not name.startswith("_")}


def _vector(table: Any, field: str, most: int = MAX_ELEMENTS) -> Array:
    if (length := getattr(table, f"{field}Length")()) > most:
        raise FormatError(f"a list of {field.lower()} has {length} entries, and the limit is {most}")
    return np.asarray(getattr(table, f"{field}AsNumpy")() if length else [])


def _tables(table: Any, field: str, most: int) -> Iterator[Any]:
    if (length := getattr(table, f"{field}Length")()) > most:
        raise FormatError(f"it has {length} {field.lower()}, and the limit is {most}")
    return map(getattr(table, field), range(length))


def _text(name: bytes | None) -> str:
    return (name or b"")[:_LONGEST_NAME].decode(errors="replace")


@functools.cache
def _field_count(kind: str) -> int:
    counts: list[int] = []
    getattr(_schema(), f"{kind}Start")(SimpleNamespace(StartObject=counts.append))
    return counts[0]


def _uint32(table: Any, offset: int) -> int:
    return int(struct.unpack_from("<I", table.Bytes, table.Pos + offset)[0])


def _unread_field(kind: str, table: Any) -> str:
    """Name a field that a newer schema has set in a table. It may change what the model computes."""
    first, name = _FIRST_UNREAD.get(kind) or (_field_count(kind), "")
    vtable = table.Pos - struct.unpack_from("<i", table.Bytes, table.Pos)[0]
    count = struct.unpack_from("<H", table.Bytes, vtable)[0] // 2 - 2
    for number in range(first, min(count, first + _MOST_NEWER_FIELDS)):
        if offset := table.Offset(4 + 2 * number):
            if number > first or not name:
                return f"field {number} of a newer {kind}"
            if table.VectorLen(offset) if name == "quant_spec" else _uint32(table, offset):
                return name
    return ""


def options_of(kind: str, table: Any = None) -> Any:
    """Return the fields of an options table, in snake case. Without a table, they have their defaults."""
    reader = getattr(_schema(), kind)()
    empty = struct.pack("<HHi", 4, 4, 4), 4
    reader.Init(*(empty if table is None else (table.Bytes, table.Pos)))
    fields = {}
    for name, method in vars(type(reader)).items():
        key = re.sub(r"(?<=.)(?=[A-Z])", "_", name).lower()
        if hasattr(reader, f"{name}AsNumpy"):
            fields[key] = tuple(_vector(reader, name, MAX_OPERANDS).tolist())
        elif hasattr(method, "__code__") and method.__code__.co_argcount == 1:
            fields[key] = method(reader)
    return SimpleNamespace(**fields)


def _custom_options(content: bytes) -> dict[str, float]:
    """Return the numbers in a FlexBuffers map."""
    from flatbuffers import flexbuffers

    try:
        entries = flexbuffers.GetRoot(content).AsMap
        pairs = ((key.AsKey, entries[at]) for at, key in enumerate(entries.Keys))
        return {key: each.Value for key, each in pairs if each.IsNumeric or each.IsBool}
    except (ValueError, TypeError, LookupError, struct.error) as error:
        raise FormatError("the options of a custom operator are not a map of numbers") from error


def _positions(dimension: Any, field: str) -> Array:
    kind = names_of("SparseIndexVector").get(getattr(dimension, f"{field}Type")(), "NONE")
    if kind == "NONE" or (table := getattr(dimension, field)()) is None:
        raise FormatError("a compressed axis of a sparse tensor has no indices")
    reader = getattr(_schema(), kind)()
    reader.Init(table.Bytes, table.Pos)
    return _vector(reader, "Values").astype("int64")


def _sparse_layout(table: Any, shape: tuple[int, ...]) -> SparseLayout:
    levels = [
        (_positions(each, "ArraySegments"), _positions(each, "ArrayIndices")) if each.Format() else each.DenseSize()
        for each in _tables(table, "DimMetadata", 2 * MAX_RANK)
    ]
    order, blocked = (_vector(table, field, 2 * MAX_RANK).tolist() for field in ("TraversalOrder", "BlockMap"))
    return SparseLayout(shape, order, blocked, levels)


class _Reader:
    def __init__(self, content: bytes) -> None:
        self._content, self._model = content, _schema().Model.GetRootAs(content, 0)

    def graph(self) -> Graph:
        model = self._model
        if model.Version() != _VERSION:
            raise FormatError(f"its schema has the version {model.Version()}, and only {_VERSION} is read")
        if not model.SubgraphsLength():
            raise FormatError("it has no graph")
        kinds = [self._kind(each) for each in _tables(model, "OperatorCodes", MAX_OPERATORS)]
        tables, graphs = list(_tables(model, "Subgraphs", MAX_OPERATORS)), list[Graph]()
        for field, most in (("Operators", MAX_OPERATORS), ("Tensors", MAX_TENSORS)):
            if (count := sum(getattr(each, f"{field}Length")() for each in tables)) > most:
                raise FormatError(f"it has {count} {field.lower()}, and the limit is {most}")
        graphs += [self._subgraph(each, kinds, graphs) for each in tables]
        return graphs[0]

    def _subgraph(self, graph: Any, kinds: Sequence[str], subgraphs: Sequence[Graph]) -> Graph:
        tensors = [self._tensor(each) for each in _tables(graph, "Tensors", MAX_TENSORS)]

        def numbers(table: Any, field: str, least: int = 0) -> tuple[int, ...]:
            found = tuple(_vector(table, field, MAX_OPERANDS).tolist())
            for number in found:
                if not least <= number < len(tensors):
                    raise FormatError(f"it refers to tensor {number}, and has {len(tensors)}")
            return found

        operators = []
        for each in _tables(graph, "Operators", MAX_OPERATORS):
            if each.OpcodeIndex() >= len(kinds):
                raise FormatError(f"it refers to operator code {each.OpcodeIndex()}, and has {len(kinds)}")
            options = names_of("BuiltinOptions").get(each.BuiltinOptionsType(), "NONE")
            table = None if options == "NONE" else each.BuiltinOptions()
            fields = None if options == "NONE" else options_of(options, table)
            unread = "" if table is None else _unread_field(options, table)
            operands = numbers(each, "Inputs", -1), numbers(each, "Outputs")
            if (kind := kinds[each.OpcodeIndex()]) == DETECTION:
                options, fields = "", _custom_options(_vector(each, "CustomOptions", _LONGEST_NAME).tobytes())
            operators.append(Operator(kind, *operands, options, fields, unread, numbers(each, "Intermediates")))
        return Graph(tensors, operators, numbers(graph, "Inputs"), numbers(graph, "Outputs"), subgraphs)

    def _kind(self, code: Any) -> str:
        # The package's own accessor would hide the newer field whenever the older one is small.
        field = code._tab.Offset(10)
        newer = struct.unpack_from("<i", self._content, code._tab.Pos + field)[0] if field else 0
        number = max(newer, code.DeprecatedBuiltinCode())
        name = names_of("BuiltinOperator").get(number, f"the operator numbered {number}")
        if name != "CUSTOM":
            return name
        return custom if (custom := _text(code.CustomCode())) == DETECTION else f"the custom operator {custom!r}"

    def _bytes(self, number: int) -> Array:
        if number >= max(self._model.BuffersLength(), 1):
            raise FormatError(f"it refers to buffer {number}, and has {self._model.BuffersLength()}")
        buffer = self._model.Buffers(number)
        if buffer is not None and buffer.Offset() > 1:  # Large models keep their weights after the tables.
            return np.frombuffer(self._content, "uint8", buffer.Size(), buffer.Offset())
        return np.zeros(0, "uint8") if buffer is None else _vector(buffer, "Data").astype("uint8", copy=False)

    def _tensor(self, tensor: Any) -> Tensor:
        name, shape = _text(tensor.Name()), tuple(_vector(tensor, "Shape", MAX_RANK).tolist())
        if min(shape, default=0) < 0 or math.prod(size or 1 for size in shape) > MAX_ELEMENTS:
            raise FormatError(f"the tensor {name!r} has the shape {list(shape)}")
        stored = names_of("TensorType").get(tensor.Type(), f"type {tensor.Type()}").lower()
        dtype = "int8" if stored == "int4" else stored
        unsupported = "" if dtype in (*dtypes.INTEGERS, *dtypes.FLOATS, "bool", "resource") else f"a tensor of {dtype}"
        if unread := _unread_field("Tensor", tensor._tab):
            unsupported = f"a tensor that has {unread}"
        scale, zero, axis = None, np.zeros(1, "int64"), 0
        if (given := tensor.Quantization()) is not None and dtype in dtypes.INTEGERS:
            unsupported = "a tensor quantized in blocks" if given.DetailsType() else unsupported
            if given.ScaleLength():
                scale, axis = _vector(given, "Scale"), given.QuantizedDimension()
                zero = _vector(given, "ZeroPoint") if given.ZeroPointLength() else zero
        raw, count, data = self._bytes(tensor.Buffer()), math.prod(shape), None
        if (raw.size or not count or tensor.Sparsity()) and not unsupported and dtype != "resource":
            layout = tensor.Sparsity() and _sparse_layout(tensor.Sparsity(), shape)
            count = layout.count if layout else count
            needed = (count + 1) // 2 if stored == "int4" else count * dtypes.size_of(dtype)
            if raw.size < needed:
                raise FormatError(f"the tensor {name!r} {list(shape)} of {stored} has only {raw.size} bytes")
            raw = raw[:needed]
            if stored == "int4":
                raw = (np.stack([raw << 4, raw], 1).view("int8") >> 4).reshape(-1)[:count]
            data = np.require((raw != 0 if dtype == "bool" else raw).view(dtypes.to_numpy(dtype)), requirements="A")
            data = layout.dense(data) if layout else data.reshape(shape)
        elif stored == "int4":
            unsupported = "an activation of int4"
        return Tensor(name, shape, dtype, scale, zero, axis, data, unsupported, bool(tensor.IsVariable()))


def _is_parsed(source: Any) -> bool:
    return hasattr(source, "OperatorCodesLength") and hasattr(source, "_tab")


def is_tflite(source: Any) -> bool:
    """Tell whether something is meant as a TFLite model."""
    if isinstance(source, str | os.PathLike):
        if extension(path := Path(source)) in (".tflite", ".lite") or not path.is_file():
            return extension(path) in (".tflite", ".lite")
        with path.open("rb") as file:
            source = file.read(8)
    return source[4:8] == IDENTIFIER if isinstance(source, bytes | bytearray | memoryview) else _is_parsed(source)


def content_of(source: Any) -> bytes:
    """Return the bytes of a model that is given as a path, as bytes or as a `tflite.Model`."""
    if isinstance(source, str | os.PathLike):
        if (size := Path(source).stat().st_size) > MAX_FILE_BYTES:
            raise UnsupportedError(f"{source} has {size} bytes, and the limit is {MAX_FILE_BYTES}")
        return Path(source).read_bytes()
    if not (_is_parsed(source) or isinstance(source, bytes | bytearray | memoryview)):
        what = f"a {type(source).__name__} is not a TFLite model"
        raise ArgumentError.here(what, "Pass a path, the bytes of a file or a tflite.Model.")
    return bytes(source._tab.Bytes if _is_parsed(source) else source)


def read(source: Any) -> Graph:
    """Return a model's main subgraph."""
    content, name = content_of(source), source if isinstance(source, str | os.PathLike) else "the model"
    if content[4:8] != IDENTIFIER:
        raise FormatError(f"{name} is not a TFLite model: it does not start as one")
    try:
        return _Reader(content).graph()
    except FormatError as error:
        raise FormatError(f"{name} is damaged: {error}") from None
    except (struct.error, TypeError, IndexError, OverflowError, ValueError) as error:
        raise FormatError(f"{name} is cut short or damaged: it points outside its {len(content)} bytes") from error
