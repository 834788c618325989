"""Operators that resample images."""

from tenloom.classic.tvm.topi import paths as _paths
from tenloom.topi import image as _image

__all__ = _paths.adopt(__name__, _image)
