"""`tvm.ir.base`: comparing and storing IR."""

import json
import sys
from typing import Any

from tenloom.base.limits import MAX_RANK
from tenloom.classic.paths import imported
from tenloom.classic.tvm.ir.spans import SequentialSpan, SourceName, Span
from tenloom.ir import equality, serialize
from tenloom.ir.expr import Var
from tenloom.ir.stmt import Block
from tenloom.te.serialize import load_json as _load_json
from tenloom.te.serialize import save_json as _save_json
from tenloom.tir.schedule import IndexMap

__all__ = ["assert_structural_equal", "load_json", "save_json", "structural_equal", "structural_hash"]
__all__ += ["SequentialSpan", "SourceName", "Span"]

_GRAPH_FORMAT = "tenloom-graph"
_POSITIONS = [Var(f"i{at}") for at in range(MAX_RANK)]  # What two index maps are compared on.


def _is_inferable(block: Block, role: str) -> bool:
    from tenloom.script.regions import is_inferable

    return is_inferable(block, role)


def _comparable(value: Any, map_free_vars: bool) -> Any:
    if isinstance(value, IndexMap):
        return len(value.initial_indices), value.map_indices(_POSITIONS[: len(value.initial_indices)])
    if "tenloom.relay" not in sys.modules:  # Then there is no graph to compare.
        return value
    from tenloom.classic.tvm.ir._graphs import outlined

    return outlined(value, map_free_vars)


def save_json(node: Any) -> str:
    """Return IR as JSON. A graph, or a module of them, is stored as its text."""
    if "tenloom.relay" in sys.modules:
        from tenloom.classic.tvm.ir._graphs import stored_text

        if (text := stored_text(node)) is not None:
            imported("relay._reading").read(text, "the graph's text")  # What cannot be read back is refused now.
            return json.dumps({"format": _GRAPH_FORMAT, "version": 1, "text": text})
    return _save_json(node)


def load_json(json_str: str | bytes) -> Any:
    """Return what `save_json` was given."""
    try:
        stored = json.loads(json_str)
    except (TypeError, ValueError, RecursionError):
        stored = None  # The other reader says what is wrong.
    if not isinstance(stored, dict) or (stored.get("format"), stored.get("version")) != (_GRAPH_FORMAT, 1):
        return _load_json(json_str)
    return imported("relay._reading").read(stored.get("text"), "JSON")


def structural_equal(lhs: Any, rhs: Any, map_free_vars: bool = False) -> bool:
    """Tell whether two pieces of IR are the same but for their names. Inferred regions count as if declared."""
    left, right = (_comparable(each, map_free_vars) for each in (lhs, rhs))
    return equality.structural_equal(left, right, map_free_vars, redundant=_is_inferable)


def assert_structural_equal(lhs: Any, rhs: Any, map_free_vars: bool = False) -> None:
    """Raise a `ValueError` that shows the first difference, if there is one."""
    left, right = (_comparable(each, map_free_vars) for each in (lhs, rhs))
    equality.assert_structural_equal(left, right, map_free_vars, redundant=_is_inferable)


def structural_hash(node: Any, map_free_vars: bool = False) -> int:
    """Return a number that structurally equal IR shares."""
    return serialize.structural_hash(_comparable(node, map_free_vars))
