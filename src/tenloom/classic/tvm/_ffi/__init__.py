"""`tvm._ffi`."""

from tenloom.classic import absent as _absent
from tenloom.classic.tvm._ffi import base as base
from tenloom.classic.tvm._ffi.registry import *  # noqa: F403

__getattr__ = _absent.attributes(__name__)
