"""Reads a model's file, and the tensors in it or beside it."""

import copy
import math
import os
from collections.abc import Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper
from onnx.external_data_helper import _get_all_tensors, uses_external_data

from tenloom.base import files
from tenloom.base.errors import ArgumentError, FormatError, explain
from tenloom.frontend.errors import UnsupportedError
from tenloom.frontend.onnx import wire
from tenloom.frontend.origins import Origin, is_beside, stamp_of
from tenloom.relay.limits import MAX_ELEMENTS

Array = np.ndarray[Any, Any]

_OTHER_FORMATS = {
    b"version https://git-lfs": "It is a Git LFS pointer. Fetch the model with `git lfs pull`.",
    b"PK\x03\x04": "It is a ZIP archive, as PyTorch's checkpoints are. Export the model to ONNX.",
    b"\x89TENLOOM-MODEL": "It is already compiled. Open it with tenloom.load.",
    b"\x1f\x8b": "It is compressed with gzip. Unpack it.",
}


def dtype_named(element_type: int) -> str:
    """Return the name of an ONNX element type, whether or not Tenloom computes with it."""
    if element_type == onnx.TensorProto.STRING:
        return "string"
    try:
        return str(onnx.helper.tensor_dtype_to_np_dtype(element_type).name)
    except KeyError:
        raise UnsupportedError(f"the element type {element_type} is not known") from None


@dataclass(frozen=True)
class ModelFile:
    """A model, and its absolute path if it came from a file.

    If it is `mapped`, its large tensors are views of their files, and are right only until those change.
    """

    proto: onnx.ModelProto
    path: Path | None
    mapped: bool = False
    contents: dict[Path, Array] = field(default_factory=dict, compare=False)  # Of the files that have been opened.
    stamps: dict[Path, Hashable] = field(default_factory=dict, compare=False)

    def content_of(self, path: Path) -> Array:
        """Return a file's bytes."""
        if path not in self.contents:
            self.stamps[path] = stamp_of(path)
            self.contents[path] = files.mapped(path) if self.mapped else np.fromfile(path, np.uint8)
        return self.contents[path]

    def origin(self) -> Origin:
        """Return what has been read so far."""
        if self.path is not None:
            return Origin(self.path, self.stamps.items(), relaxes=True)
        graph = self.proto.graph
        parts = graph.input, graph.output, graph.node, graph.initializer, graph.sparse_initializer, self.proto.functions
        return Origin(
            self.proto,
            relaxes=True,
            digest=lambda: hash(tuple(hash(x.SerializeToString()) for each in parts for x in each)),
        )

    def snapshot(self) -> "ModelFile":
        """Return a copy that holds all its data in memory."""
        for tensor in filter(uses_external_data, _get_all_tensors(self.proto)):
            self.array(tensor)
        contents = {path: content.copy() for path, content in self.contents.items()}
        return ModelFile(copy.deepcopy(self.proto), self.path, False, contents, self.stamps)

    def array(self, tensor: onnx.TensorProto | onnx.SparseTensorProto) -> Array:
        """Return a tensor's elements."""
        name = tensor.values.name if isinstance(tensor, onnx.SparseTensorProto) else tensor.name
        if any(size < 0 for size in tensor.dims) or math.prod(tensor.dims) > MAX_ELEMENTS:
            what = f"the tensor {name!r} has the shape {list(tensor.dims)}"
            raise FormatError(f"{what}, but sizes are never negative and the limit is {MAX_ELEMENTS} elements")
        try:
            if isinstance(tensor, onnx.SparseTensorProto):
                return self._dense(tensor)
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                return self._external(tensor)
            span = next((entry.value for entry in tensor.external_data if entry.key == wire.OWN_FILE), None)
            if span and self.path is not None:
                offset, length = map(int, span.split())
                return _decoded(tensor, self.content_of(self.path)[offset:][:length])
            return numpy_helper.to_array(tensor)
        except FormatError:
            raise
        except (ValueError, TypeError, KeyError, IndexError) as error:
            raise FormatError(f"the tensor {name!r}, of the shape {list(tensor.dims)}, is damaged: {error}") from None

    def _dense(self, tensor: onnx.SparseTensorProto) -> Array:
        values, indices = self.array(tensor.values), self.array(tensor.indices)
        dense = np.zeros(tuple(tensor.dims), values.dtype)
        dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)] = values
        return dense

    def _external(self, tensor: onnx.TensorProto) -> Array:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")

        def refuse(why: str, *remedy: str) -> FormatError:
            what = f"the external data {location!r} of the tensor {tensor.name!r} {why}"
            return FormatError(explain(what, "", *remedy))

        if self.path is None:
            raise refuse("is not loaded", "Pass the model's path, or load it with its external data.")
        folder, path = self.path.parent.resolve(), self.path.parent / location
        if not is_beside(self.path, location):
            raise refuse(f"lies outside the model's folder, {folder}", "Copy it there. A link is not enough.")
        if path not in self.contents and not path.is_file():
            raise refuse(f"is missing from {folder}", "Keep it beside the model, under that name.")
        try:
            content = self.content_of(path)
        except OSError as error:
            raise refuse(f"cannot be read: {error.strerror}") from None

        is_packed = _is_packed(dtype := onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type))
        needed, size = math.prod(tensor.dims) * dtype.itemsize, content.size
        offset = int(entries.get("offset", 0))
        length = int(entries.get("length", min(needed, size - offset) if is_packed else needed))
        if offset < 0 or length < 0 or (length != needed and not is_packed):
            raise refuse(f"is said to be {length} bytes at the offset {offset}, but the tensor takes {needed}")
        if offset + length > size:
            raise refuse(f"is truncated: the file has {size} bytes, and the tensor ends at {offset + length}")
        return _decoded(tensor, content[offset:][:length])


def _is_packed(dtype: Any) -> bool:
    """Tell whether several elements may share a byte."""
    return bool(dtype.kind not in "biuf" and dtype.itemsize == 1)


def _decoded(tensor: onnx.TensorProto, data: Array) -> Array:
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
    if _is_packed(dtype):
        return numpy_helper.to_array(
            onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=data.tobytes())
        )
    array: Array = data.view(dtype).reshape(tuple(tensor.dims))
    return array


def read(model: Any, *, mapped: bool = False) -> ModelFile:
    """Return the model at a path, or one that is already in memory."""
    if isinstance(model, ModelFile):
        return model
    if isinstance(model, onnx.ModelProto):
        found, name = ModelFile(model, None), "the model"
    elif isinstance(model, str | os.PathLike):
        path = Path(model)
        found, name = ModelFile(onnx.ModelProto(), path.absolute(), mapped), str(path)
        _parse(found.proto, found.content_of(path.absolute()).data, path)
    else:
        raise ArgumentError.here(f"this {type(model).__name__} is not a model to import", "Pass a path or a model.")
    proto = found.proto
    for part, present in (("graph", proto.HasField("graph")), ("outputs", proto.graph.output)):
        if not present:
            raise FormatError.here(f"{name} is not a whole ONNX model: it has no {part}")
    if not proto.opset_import and proto.ir_version >= 3:
        raise FormatError.here(f"{name} names no operator set, so it may be truncated")
    return found


def _parse(model: onnx.ModelProto, data: memoryview, path: Path) -> None:
    if not data:
        raise FormatError.here(f"{path} is empty, not an ONNX model")
    try:
        model.ParseFromString(wire.without_weights(data))
    except (DecodeError, ValueError, IndexError) as error:
        hints = [hint for start, hint in _OTHER_FORMATS.items() if data[: len(start)] == start]
        what = f"{path} is not an ONNX model, or is truncated, damaged or nested too deeply"
        raise FormatError.here(what, *(hints or [str(error)])) from None
