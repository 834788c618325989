"""Axes: the coordinates of a compute, and the loops made from them."""

from typing import Any

from tenloom.base.errors import ProgramError
from tenloom.ir import ops
from tenloom.ir.expr import ZERO, Arithmetic, Expr, IntImm, SizeVar, Var
from tenloom.ir.stmt import THREAD_TAGS, Range


class ThreadVar(Var):
    """The index of the running thread along one axis of the grid."""

    __slots__ = ("tag",)

    def __init__(self, name: str, tag: str) -> None:
        super().__init__(name)
        self.tag = tag

    def __reduce__(self) -> tuple[Any, ...]:
        return ThreadVar, (self.name, self.tag)


class IterVar(Arithmetic):
    """An axis. One made by `split` or `fuse` has no `dom`: its extent depends on where its stage runs."""

    __slots__ = ("dom", "reduces", "thread_tag", "var")

    def __init__(self, name: str, dom: Range | None, *, reduces: bool = False, thread_tag: str = "") -> None:
        dtype = "int64" if dom is not None and dom.extent.dtype == "int64" else "int32"
        self.var = ThreadVar(name, thread_tag) if thread_tag else Var(name, dtype)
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
        kind = "thread_axis" if self.thread_tag else "reduce_axis" if self.reduces else "axis"
        return f"{kind}({self.name}{span})"


def var(name: str = "tindex", dtype: Any = "int32") -> Var:
    """Make a variable: a symbolic dimension (for a dynamic shape), or a scalar argument."""
    return Var(name, dtype)


def size_var(name: str = "size", dtype: Any = "int32") -> Var:
    """Make a symbolic dimension: a variable that is never negative."""
    return SizeVar(name, dtype)


def _range(dom: Any, name: str) -> Range:
    if isinstance(dom, Range):
        return dom
    if not isinstance(dom, tuple | list) or len(dom) != 2:
        raise ProgramError.here(f"the range of {name} is {dom!r}", "Give it as (begin, end).")
    begin, end = (ops.convert_index(bound, f"the range of {name}") for bound in dom)
    extent = ops.as_index(end) - ops.as_index(begin)
    if isinstance(extent, IntImm) and extent.value < 0:
        raise ProgramError.here(f"the range of {name} ends at {end}, before it begins at {begin}")
    return Range(ops.as_index(begin), extent)


def reduce_axis(dom: Any, name: str = "rv") -> IterVar:
    """Make an axis to reduce over, from `dom[0]` up to, not including, `dom[1]`."""
    return IterVar(name, _range(dom, name), reduces=True)


def thread_axis(dom: Any = None, tag: str = "", name: str = "") -> IterVar:
    """Make an axis of blocks, threads or virtual threads, to bind loops to. A string in first place is the tag.

    With a range, which starts at 0, that many are launched. Otherwise there is one for each iteration.
    """
    if isinstance(dom, str):
        dom, tag, name = None, dom, name or tag
    if not isinstance(tag, str) or tag not in THREAD_TAGS:
        raise ProgramError.here(f"{tag!r} is not a thread tag", f"Use: {', '.join(THREAD_TAGS)}.")
    span = None if dom is None else _range(dom, tag)
    if span is not None and (span.min is not ZERO or span.extent.reads):
        raise ProgramError.here(f"the range of {tag} must run from 0 to a size")
    return IterVar(name or tag, span, thread_tag=tag)
