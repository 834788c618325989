"""`tvm.ir.base`: comparing IR."""

from typing import Any

from tenloom.ir import equality
from tenloom.script.regions import is_inferable

__all__ = ["assert_structural_equal", "structural_equal"]


def structural_equal(lhs: Any, rhs: Any, map_free_vars: bool = False) -> bool:
    """Tell whether two pieces of IR are the same but for their names. Inferred regions count as if declared."""
    return equality.structural_equal(lhs, rhs, map_free_vars, redundant=is_inferable)


def assert_structural_equal(lhs: Any, rhs: Any, map_free_vars: bool = False) -> None:
    """Raise a `ValueError` that shows the first difference, if there is one."""
    equality.assert_structural_equal(lhs, rhs, map_free_vars, redundant=is_inferable)
