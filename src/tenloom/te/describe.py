"""A text that identifies a program: two with the same text compute the same, and report errors alike.

It is for caches, and may change. `search/workloads.py` has the keys of stored records, which ignore names.
"""

from collections.abc import Sequence
from typing import Any

from tenloom.base.errors import ProgramError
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


class _Description(NodeTable):
    """The nodes of the IR, and those of tensor expressions."""

    calls_out = False

    def _parts(self, value: Any) -> tuple[str, dict[str, Any]]:
        kind = type(value)
        if kind in _FIELDS:
            return kind.__name__, {name: getattr(value, name) for name in _FIELDS[kind]}
        if kind is Expr and value.op.startswith("call"):
            self.calls_out = True
        return super()._parts(value)


@deep_recursion()
def describe(inputs: Sequence[Tensor], outputs: Sequence[Tensor], sizes: Sequence[Var]) -> str | None:
    """Return the text of a program, or None if it calls other code or holds a Python object."""
    table = _Description()
    try:
        # Each operation comes after those that it reads, which keeps the recursion shallow.
        roots = table.value([sizes, inputs, post_order(tensor.op for tensor in outputs), outputs])
    except ProgramError:
        return None
    return None if table.calls_out else repr((table.nodes, roots))
