"""`tvm.runtime.params`: named arrays as bytes.

The bytes are a NumPy `.npz`. Its member `manifest` is JSON with the format's version and each array's name
and dtype, and the arrays' bits follow as `arr_0`, `arr_1` and so on.
"""

import io
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tenloom.base import dtypes
from tenloom.base.errors import FormatError, explain, user_line
from tenloom.base.files import read_arrays, replacing
from tenloom.runtime import nd

__all__ = ["load_param_dict", "load_param_dict_from_file", "save_param_dict", "save_param_dict_to_file"]

_FORMAT_VERSION = 1


def save_param_dict(params: Mapping[str, Any]) -> bytearray:
    """Return the stored form of arrays by name."""
    arrays = {str(name): nd.array(value) for name, value in params.items()}
    manifest = {"version": _FORMAT_VERSION, "arrays": [[name, array.dtype] for name, array in arrays.items()]}
    bits = [np.asarray(array).view(f"u{dtypes.size_of(array.dtype)}") for array in arrays.values()]
    stream = io.BytesIO()
    np.savez(stream, *bits, manifest=np.array(json.dumps(manifest)), allow_pickle=False)
    return bytearray(stream.getbuffer())


def load_param_dict(param_bytes: bytes | bytearray) -> dict[str, nd.NDArray]:
    """Return the arrays that `save_param_dict` stored."""
    try:
        archive = read_arrays(io.BytesIO(param_bytes), "it")
        manifest = json.loads(archive["manifest"].item())
        if manifest["version"] <= _FORMAT_VERSION:
            return {
                name: nd.array(archive[f"arr_{position}"].view(dtypes.to_numpy(dtypes.canonical(dtype))))
                for position, (name, dtype) in enumerate(manifest["arrays"])
            }
    except (LookupError, TypeError, ValueError) as error:
        what = "these parameters are damaged, or were not saved by Tenloom"
        raise FormatError(explain(what, user_line(), "Save them again with save_param_dict.")) from error
    raise FormatError(explain(f"these parameters have format {manifest['version']}", user_line(), "Upgrade Tenloom."))


def save_param_dict_to_file(params: Mapping[str, Any], path: str | os.PathLike[str]) -> None:
    """Write arrays by name. If that fails, an old file stays whole."""
    with replacing(Path(path)) as scratch:
        scratch.write_bytes(save_param_dict(params))


def load_param_dict_from_file(path: str | os.PathLike[str]) -> dict[str, nd.NDArray]:
    """Read what `save_param_dict_to_file` wrote."""
    return load_param_dict(Path(path).read_bytes())
