"""A program's canonical text, for cache keys. Equal texts compute the same, and errors differ only in line numbers.

It is for caches, and may change. `search/workloads.py` has the keys of stored records, which ignore names.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tenloom.base.errors import ProgramError, user_line
from tenloom.base.limits import deep_recursion
from tenloom.ir.expr import Expr, Var
from tenloom.ir.serialize import NodeTable
from tenloom.ir.stmt import Block
from tenloom.te.axis import IterVar, ThreadVar
from tenloom.te.extern import ExternOp
from tenloom.te.formula import Formula
from tenloom.te.reduction import Combiner
from tenloom.te.scan import ScanOp
from tenloom.te.tensor import ComputeOp, PlaceholderOp, Tensor, post_order

_FIELDS: dict[type, tuple[str, ...]] = {
    Tensor: ("op", "value_index", "dtype"),
    PlaceholderOp: ("shape",),
    ComputeOp: ("name", "line", "axis", "formula"),
    ExternOp: ("name", "line", "inputs", "input_placeholders", "output_placeholders", "body"),
    ScanOp: ("name", "line", "init", "update", "state_placeholder", "inputs"),
    Formula: ("values", "combiner", "spans", "where", "init", "domain"),
    Combiner: ("lhs", "rhs", "result", "identity_element"),
    IterVar: ("var", "dom"),
    ThreadVar: ("name", "tag"),
    Block: tuple(Block.__dataclass_fields__),  # With the attributes that a saved file drops.
}


_HOLD_LINES = frozenset({"line", "origin"})


class Description(NamedTuple):
    """A program's text, which has only numbers for the user's `lines`. The first is the one that is running."""

    text: str
    lines: list[str]


class _Table(NodeTable):
    """The nodes of the IR, and those of tensor expressions."""

    def __init__(self) -> None:
        super().__init__()
        self.calls_out, self.lines = False, {user_line(): 0}

    def _parts(self, value: Any) -> tuple[str, dict[str, Any]]:
        kind = type(value)
        if kind is Expr and value.op.startswith("call"):
            self.calls_out = True
        if kind in _FIELDS:
            name, parts = kind.__name__, {field: getattr(value, field) for field in _FIELDS[kind]}
        else:
            name, parts = super()._parts(value)
        for field in _HOLD_LINES.intersection(parts):
            parts[field] = parts[field] and self.lines.setdefault(parts[field], len(self.lines))
        return name, parts


@deep_recursion()
def describe(inputs: Sequence[Tensor], outputs: Sequence[Tensor], sizes: Sequence[Var]) -> Description | None:
    """Return the text of a program, or None if it calls other code or holds a Python object."""
    table = _Table()
    try:
        # Each operation comes after those that it reads, which keeps the recursion shallow.
        roots = table.value([sizes, inputs, post_order(tensor.op for tensor in outputs), outputs])
    except ProgramError:
        return None
    return None if table.calls_out else Description(repr((table.nodes, roots)), list(table.lines))
