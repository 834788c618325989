"""`tvm._ffi.base`."""

import numpy as np

from tenloom.base.errors import TenloomError as TVMError

__all__ = ["TVMError", "integer_types", "numeric_types", "py_str", "string_types"]

string_types, integer_types = (str,), (int, np.int32)
numeric_types = (*integer_types, float, np.float16, np.float32)


def py_str(text: bytes) -> str:
    """Decode bytes as UTF-8."""
    return text.decode()
