"""`tvm.tir.schedule.testing`."""

from tenloom.classic.tvm.ir.base import assert_structural_equal
from tenloom.tir.schedule.testing import verify_trace_roundtrip

# Structural equality always ignores that attribute here.
assert_structural_equal_ignore_global_symbol = assert_structural_equal

__all__ = ["assert_structural_equal_ignore_global_symbol", "verify_trace_roundtrip"]
