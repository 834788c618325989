"""Reads a model's file, and the tensors in it or beside it."""

import math
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper

from tenloom.base.errors import ArgumentError, FormatError, explain
from tenloom.frontend.errors import UnsupportedError
from tenloom.relay.limits import MAX_ELEMENTS

Array = np.ndarray[Any, Any]

MAX_FILE_BYTES = 2**31 - 1  # Protocol buffers go no further. Larger models keep their weights as external data.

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
    """A model, and its absolute path if it came from a file."""

    proto: onnx.ModelProto
    path: Path | None
    other_files: set[Path] = field(default_factory=set, compare=False)  # The external data that has been read.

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
        folder = self.path.parent.resolve()
        path = Path(os.path.realpath(folder / location))
        # In a download cache the model and its data are both links, into one other folder.
        if not path.is_relative_to(folder) and path.parent != self.path.resolve().parent:
            raise refuse(f"lies outside the model's folder, {folder}", "Copy it there. A link is not enough.")
        if not path.is_file():
            raise refuse(f"is missing from {folder}", "Keep it beside the model, under that name.")
        self.other_files.add(path)

        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
        is_packed = dtype.kind not in "biuf" and dtype.itemsize == 1  # Several elements may share a byte.
        needed, size = math.prod(tensor.dims) * dtype.itemsize, path.stat().st_size
        offset = int(entries.get("offset", 0))
        length = int(entries.get("length", min(needed, size - offset) if is_packed else needed))
        if offset < 0 or length < 0 or (length != needed and not is_packed):
            raise refuse(f"is said to be {length} bytes at the offset {offset}, but the tensor takes {needed}")
        if offset + length > size:
            raise refuse(f"is truncated: the file has {size} bytes, and the tensor ends at {offset + length}")
        try:
            data = np.fromfile(path, np.uint8, length, offset=offset)
        except OSError as error:
            raise refuse(f"cannot be read: {error.strerror}") from None
        if is_packed:
            inline = onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=data.tobytes())
            return numpy_helper.to_array(inline)
        return data.view(dtype).reshape(tuple(tensor.dims))


def read(model: Any) -> ModelFile:
    """Return the model at a path, or one that is already in memory."""
    if isinstance(model, ModelFile):
        return model
    if isinstance(model, onnx.ModelProto):
        found, name = ModelFile(model, None), "the model"
    elif isinstance(model, str | os.PathLike):
        path = Path(model)
        found, name = ModelFile(_parse(path), path.absolute()), str(path)
    else:
        raise ArgumentError.here(f"this {type(model).__name__} is not a model to import", "Pass a path or a model.")
    proto = found.proto
    for part, present in (("graph", proto.HasField("graph")), ("outputs", proto.graph.output)):
        if not present:
            raise FormatError.here(f"{name} is not a whole ONNX model: it has no {part}")
    if not proto.opset_import and proto.ir_version >= 3:
        raise FormatError.here(f"{name} names no operator set, so it may be truncated")
    return found


def _parse(path: Path) -> onnx.ModelProto:
    if path.stat().st_size > MAX_FILE_BYTES:
        what = f"{path} is larger than an ONNX file can be, {MAX_FILE_BYTES} bytes"
        raise FormatError.here(what, "Save its weights as external data.")
    data = path.read_bytes()
    if not data:
        raise FormatError.here(f"{path} is empty, not an ONNX model")
    model = onnx.ModelProto()
    try:
        model.ParseFromString(data)
    except DecodeError as error:
        hints = [hint for start, hint in _OTHER_FORMATS.items() if data.startswith(start)]
        what = f"{path} is not an ONNX model, or is truncated, damaged or nested too deeply"
        raise FormatError.here(what, *(hints or [str(error)])) from None
    return model
