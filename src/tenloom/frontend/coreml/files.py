"""Finds the neural network in a file, an `MLModel` or a specification."""

import logging
import os
from pathlib import Path
from typing import Any

from tenloom.base.errors import ArgumentError, FormatError, explain
from tenloom.base.extras import imported
from tenloom.base.files import extension
from tenloom.frontend.errors import UnsupportedError

MAX_FILE_BYTES = 2**31 - 1  # Protocol buffers go no further.

_NETWORKS = ("neuralNetwork", "neuralNetworkClassifier", "neuralNetworkRegressor")
_CONVERT = 'Convert the model with convert_to="neuralnetwork", or export it as ONNX.'


def _new_specification() -> Any:
    logger = logging.getLogger("coremltools")
    level = logger.level
    logger.setLevel(logging.ERROR)  # It warns of each part that it has only on macOS, and none is needed here.
    try:
        return imported("coremltools.proto.Model_pb2", "coreml").Model()
    finally:
        logger.setLevel(level)


def _parsed(path: Path) -> Any:
    from google.protobuf.message import DecodeError

    if path.is_dir():
        raise UnsupportedError(explain(f"{path} is a folder, and only .mlmodel files are read", "", _CONVERT))
    if path.stat().st_size > MAX_FILE_BYTES:
        raise FormatError(f"{path} is not a CoreML model, which has at most {MAX_FILE_BYTES} bytes")
    spec = _new_specification()
    try:
        spec.ParseFromString(path.read_bytes())
    except DecodeError as error:
        raise FormatError(f"{path} is cut short, or is not a CoreML model") from error
    if spec.WhichOneof("Type") is None:
        raise FormatError(f"{path} holds no CoreML model: it is cut short, or is another kind of file")
    return spec


def _is_specification(value: Any) -> bool:
    return getattr(getattr(value, "DESCRIPTOR", None), "full_name", "") == "CoreML.Specification.Model"


def is_coreml(source: Any) -> bool:
    """Tell whether something is meant as a CoreML model."""
    if isinstance(source, str | os.PathLike):
        return extension(source) in (".mlmodel", ".mlpackage", ".mlmodelc")
    return hasattr(source, "get_spec") or _is_specification(source)


def read(source: Any) -> Any:
    """Return a model's specification, which holds a neural network."""
    if isinstance(source, str | os.PathLike):
        source = _parsed(Path(source))
    spec = source.get_spec() if hasattr(source, "get_spec") else source
    if not _is_specification(spec):
        what = f"a {type(source).__name__} is not a CoreML model"
        raise ArgumentError.here(what, "Pass a path, an MLModel or its specification.")
    if (kind := spec.WhichOneof("Type")) not in _NETWORKS:
        raise UnsupportedError.here(f"this CoreML model is a {kind}, not a neural network", _CONVERT)
    return spec
