"""Operators that resample images."""

from tenloom.topi.image import resizing as _resizing
from tenloom.topi.image import sampling as _sampling
from tenloom.topi.image.resizing import *  # noqa: F403
from tenloom.topi.image.sampling import *  # noqa: F403

__all__ = []
__all__ += _resizing.__all__
__all__ += _sampling.__all__
