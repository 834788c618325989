"""`tvm.testing`. What needs pytest is imported on first use, so scripts can do without it."""

from tenloom.classic.tvm.testing import utils
from tenloom.classic.tvm.testing.utils import __getattr__ as __getattr__
from tenloom.classic.tvm.testing.utils import assert_allclose, device_enabled, enabled_targets

__all__ = ["assert_allclose", "device_enabled", "enabled_targets", "utils"]
