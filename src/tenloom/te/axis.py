"""Axes: the coordinates of a compute, and the loops made from them."""

from typing import Any

from tenloom.base.errors import ProgramError, explain, user_line
from tenloom.ir import ops
from tenloom.ir.expr import Arithmetic, Expr, IntImm, SizeVar, Var
from tenloom.ir.stmt import Range


class IterVar(Arithmetic):
    """An axis. One made by `split` or `fuse` has no `dom`: its extent depends on where its stage runs."""

    __slots__ = ("dom", "reduces", "thread_tag", "var")

    def __init__(self, name: str, dom: Range | None, *, reduces: bool = False, thread_tag: str = "") -> None:
        self.var = Var(name, "int64" if dom is not None and dom.extent.dtype == "int64" else "int32")
        self.dom, self.reduces, self.thread_tag = dom, reduces, thread_tag

    @property
    def name(self) -> str:
        """The name of the axis's variable."""
        return self.var.name

    @property
    def dtype(self) -> str:
        """The dtype of the axis's variable."""
        return self.var.dtype

    def asobject(self) -> Expr:
        return self.var

    def __repr__(self) -> str:
        span = "" if self.dom is None else f", from {self.dom.min} for {self.dom.extent}"
        return f"{'reduce_axis' if self.reduces else 'axis'}({self.name}{span})"


def var(name: str = "tindex", dtype: Any = "int32") -> Var:
    """Make a variable: a symbolic size, or a scalar argument."""
    return Var(name, dtype)


def size_var(name: str = "size", dtype: Any = "int32") -> Var:
    """Make a variable that is never negative."""
    return SizeVar(name, dtype)


def reduce_axis(dom: Any, name: str = "rv") -> IterVar:
    """Make an axis to reduce over, from `dom[0]` up to, not including, `dom[1]`."""
    if isinstance(dom, Range):
        return IterVar(name, dom, reduces=True)
    if not isinstance(dom, tuple | list) or len(dom) != 2:
        raise ProgramError(explain(f"the range of {name} is {dom!r}", user_line(), "Give it as (begin, end)."))
    begin, end = (ops.convert_index(bound, f"the range of {name}") for bound in dom)
    extent = ops.as_index(end) - ops.as_index(begin)
    if isinstance(extent, IntImm) and extent.value < 0:
        raise ProgramError(explain(f"the range of {name} ends at {end}, before it begins at {begin}", user_line()))
    return IterVar(name, Range(ops.as_index(begin), extent), reduces=True)
