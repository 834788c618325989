"""Finds the weights in an ONNX file's bytes. Parsing them as they stand would copy each twice."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import onnx

# The key of external data which says that it lies in the model's own file, at this offset and of this length.
OWN_FILE = "tenloom.span"
_SMALLEST_LEFT_OUT = 1 << 16

_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
_PATH = (
    onnx.ModelProto.GRAPH_FIELD_NUMBER,
    onnx.GraphProto.INITIALIZER_FIELD_NUMBER,
    onnx.TensorProto.RAW_DATA_FIELD_NUMBER,
)


class _Field(NamedTuple):
    tag: int
    start: int
    content: int
    end: int


def _varint(data: memoryview, position: int) -> tuple[int, int]:
    value = 0
    for count in range(10):
        value |= (data[position + count] & 127) << 7 * count
        if data[position + count] < 128:
            return value, position + count + 1
    raise ValueError("a number is too long")


def _encoded(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _encoded(value >> 7)


def _fields(data: memoryview, start: int, end: int) -> Iterator[_Field]:
    while start < end:
        tag, content = _varint(data, start)
        if tag & 7 in (_VARINT, _DELIMITED):
            length, content = _varint(data, content)
            stop = content + length * (tag & 7 == _DELIMITED)
        else:
            stop = content + {_FIXED64: 8, _FIXED32: 4}.get(tag & 7, end)
        if stop > end:
            raise ValueError("a field overruns its message")
        yield _Field(tag, start, content, stop)
        start = stop


def without_weights(data: memoryview, start: int = 0, end: int | None = None, depth: int = 0) -> bytes:
    """Return a serialized model in which each large initializer only says where its bytes lie in `data`."""
    parts = []
    for field in _fields(data, start, len(data) if end is None else end):
        if field.tag != _PATH[depth] << 3 | _DELIMITED or field.end - field.content < _SMALLEST_LEFT_OUT:
            parts.append(bytes(data[field.start : field.end]))
        elif depth < len(_PATH) - 1:
            inner = without_weights(data, field.content, field.end, depth + 1)
            parts += _encoded(field.tag), _encoded(len(inner)), inner
        else:
            span = onnx.StringStringEntryProto(key=OWN_FILE, value=f"{field.content} {field.end - field.content}")
            parts.append(onnx.TensorProto(external_data=[span]).SerializeToString())
    return b"".join(parts)
