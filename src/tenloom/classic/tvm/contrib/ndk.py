"""`tvm.contrib.ndk`."""

import os
from collections.abc import Sequence
from typing import Any

from tenloom.base.errors import TenloomError
from tenloom.runtime import export

__all__ = ["create_shared"]


def create_shared(output: Any, objects: Any, options: Sequence[str] | None = None) -> None:
    """Link a shared library with the Android compiler that `TVM_NDK_CC` names."""
    if not os.environ.get("TVM_NDK_CC"):
        raise TenloomError.here("TVM_NDK_CC is not set", "Set it to the path of the NDK's compiler.")
    export.create_shared(output, objects, options, os.environ["TVM_NDK_CC"])
