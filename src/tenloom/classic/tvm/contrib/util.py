"""`tvm.contrib.utils`, under its name before v0.8."""

from tenloom.classic.tvm.contrib.utils import TempDirectory, tempdir

__all__ = ["TempDirectory", "tempdir"]
