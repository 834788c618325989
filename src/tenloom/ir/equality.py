"""Whether two pieces of IR are the same program.

Names, `global_symbol`, `For.origin` and the record of what was proved do not count. Nor does what has no
meaning: how sequences and allocations are grouped, or the nominal width of the parts of an exact index.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass
from typing import Any

from tenloom.base.errors import TenloomError, explain, user_line
from tenloom.base.limits import deep_recursion
from tenloom.ir.expr import Expr, FloatImm, IntImm, Load, Pointer, StringImm, Var
from tenloom.ir.stmt import (
    BY_RULES,
    HAND_WRITTEN,
    HIDES_ACCESSES,
    PROVED_SAFE,
    Allocate,
    Block,
    Buffer,
    Evaluate,
    For,
    Let,
    PrimFunc,
    Range,
    Seq,
    Stmt,
    Store,
    View,
)

__all__ = ["StructureError", "assert_structural_equal", "structural_equal"]

# Tells whether the "reads" or "writes" that a block declares say only what could be inferred.
Redundant = Callable[[Block, str], bool]

# `lower` keeps the function that it started from as "unlowered".
IGNORED_ATTRIBUTES = frozenset({"global_symbol", "unlowered", PROVED_SAFE, HAND_WRITTEN, HIDES_ACCESSES, BY_RULES})
_SHOWN_LINES = 12


class StructureError(TenloomError, ValueError):
    """Two pieces of IR that should be the same are not."""


class _Difference(Exception):
    def __init__(self, what: str, left: Any, right: Any) -> None:
        self.what, self.sides = what, (left, right)
        self.within: list[tuple[Any, Any]] = []  # From the inside out.


def without_widening(expr: Expr) -> Expr:
    """Drop the conversions that only change the nominal width of an index."""
    while expr.op == "cast" and expr.is_index:
        expr = expr.args[0]
    return expr


def as_position(expr: Expr) -> Expr:
    """Drop the conversion to an index, for a place that takes any integer as one."""
    expr = without_widening(expr)
    return expr.args[0] if expr.op == "index" else expr


def as_stored(store: Store) -> Expr:
    """Return a store's value without the conversion of an index, which storing does anyway."""
    value = store.value
    implied = value.op == "cast" and value.args[0].is_index and not isinstance(value.args[0], IntImm)
    return value.args[0] if implied else value


def parts_of(stmt: Stmt) -> list[Stmt]:
    """Return the statements of a sequence, however it is nested, without those that do nothing."""
    if isinstance(stmt, Seq):
        return [part for each in stmt.stmts for part in parts_of(each)]
    if isinstance(stmt, Allocate) and not stmt.buffers:
        return parts_of(stmt.body)
    return [] if isinstance(stmt, Evaluate) and isinstance(stmt.value, IntImm) else [stmt]


def allocations_of(stmt: Allocate) -> tuple[list[tuple[Buffer, tuple[Range, ...] | None]], Stmt]:
    """Return the buffers and windows of directly nested allocations, and the statement inside them all."""
    found = [(buffer, stmt.windows.get(buffer)) for buffer in stmt.buffers]
    match parts_of(stmt.body):
        case [Allocate() as inner]:
            more, body = allocations_of(inner)
            return found + more, body
    return found, stmt.body


def plain_value(value: Any) -> Any:
    """Return an attribute's value with Python's numbers and text for constants, and lists for tuples."""
    value = value.asobject() if isinstance(value, FloatImm) else value
    if isinstance(value, IntImm | FloatImm | StringImm):
        return bool(value.value) if value.dtype == "bool" else value.value
    if isinstance(value, Mapping):
        return {key: plain_value(item) for key, item in value.items()}
    return [plain_value(item) for item in value] if isinstance(value, list | tuple) else value


class _Comparison:
    def __init__(self, map_free_vars: bool, redundant: Redundant | None) -> None:
        self._map_free, self._redundant = map_free_vars, redundant
        self._right_of: dict[int, Any] = {}
        self._left_of: dict[int, Any] = {}
        self._bound: list[tuple[dict[int, Any], int, Any]] = []  # What each binding hid.
        self._equal: set[tuple[int, int]] = set()

    def _same(self, what: str, left: Any, right: Any) -> None:
        if left != right and (left == left or right == right):  # NaN is the same as NaN.
            raise _Difference(what, left, right)

    def _bind(self, left: Any, right: Any, *, scoped: bool = True) -> None:
        for table, key, partner in ((self._right_of, id(left), right), (self._left_of, id(right), left)):
            if scoped:
                self._bound.append((table, key, table.get(key)))
            table[key] = partner
        self._equal.clear()

    @contextlib.contextmanager
    def _scope(self, left: Any, right: Any) -> Iterator[None]:
        depth = len(self._bound)
        try:
            yield
        except _Difference as difference:
            difference.within.append((left, right))
            raise
        finally:
            while len(self._bound) > depth:
                table, key, hidden = self._bound.pop()
                table[key] = hidden
            self._equal.clear()

    def _unpaired(self, left: Any, right: Any) -> bool:
        return self._right_of.get(id(left)) is None and self._left_of.get(id(right)) is None

    def _define_counter(self, left: Var, right: Var) -> None:
        """A loop's variable or a block's axis is exact, so its nominal width shows only in the expressions on data."""
        if left.is_index and right.is_index:
            self._bind(left, right)
        else:
            self._define(left, right)

    def _define(self, left: Any, right: Any, *, scoped: bool = True) -> None:
        if type(left) is not type(right) or left.dtype != right.dtype:
            kinds = [f"{each.name}: {type(each).__name__} of {each.dtype}" for each in (left, right)]
            raise _Difference("types", *kinds)
        if isinstance(left, Var):
            self._same(f"answers to whether {left.name} is an index", left.is_index, right.is_index)
        else:
            self._layout(left, right)
        self._bind(left, right, scoped=scoped)

    def _layout(self, left: Any, right: Any) -> None:
        for name in ("scope", "alignments", "offset_factor"):
            self._same(f"values of {left.name}.{name}", getattr(left, name, None), getattr(right, name, None))
        groups = [("shapes", left.shape, right.shape)]
        if isinstance(left, Buffer):
            groups += [("strides", left.strides, right.strides), ("offsets", [left.elem_offset], [right.elem_offset])]
        for what, ours, theirs in groups:
            for a, b in self._pairs(f"{what} of {left.name}", ours, theirs):
                # A layout defines the variables that it is the first to mention.
                self._expression(a, b, defining=True)

    def _use(self, left: Any, right: Any, defining: bool = False) -> None:
        if self._unpaired(left, right):
            if defining or self._map_free:
                self._define(left, right, scoped=defining)
                return
            if left is right:
                return
        if self._right_of.get(id(left)) is not right or self._left_of.get(id(right)) is not left:
            raise _Difference("variables" if isinstance(left, Var) else "buffers", left.name, right.name)

    def _pairs(self, what: str, left: Sequence[Any], right: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
        if len(left) != len(right):
            raise _Difference(what, list(left), list(right))
        return zip(left, right, strict=True)

    def _expression(self, left: Expr, right: Expr, defining: bool = False) -> None:
        left, right = without_widening(left), without_widening(right)
        if (id(left), id(right)) in self._equal:
            return
        same_type = left.dtype == right.dtype or (left.is_index and right.is_index)
        if left.op != right.op or not same_type or len(left.args) != len(right.args):
            raise _Difference("expressions", left, right)
        if isinstance(left, Var):
            self._use(left, right, defining)
        elif isinstance(left, IntImm) and isinstance(right, IntImm):
            self._same("constants", left.value, right.value)
        elif isinstance(left, FloatImm | StringImm) and left is not right and repr(left) != repr(right):
            raise _Difference("constants", left, right)
        elif isinstance(left, Load) and isinstance(right, Load):
            self._use(left.source, right.source)
            if isinstance(left, Pointer) and isinstance(right, Pointer):
                self._same("access masks", left.access, right.access)
        elif type(left) not in (Expr, FloatImm, StringImm):
            self._extension(left, right)
        for a, b in zip(left.args, right.args, strict=True):
            self._expression(a, b, defining)
        self._equal.add((id(left), id(right)))

    def _extension(self, left: Expr, right: Expr) -> None:
        """Compare what a higher layer's node, such as a reduction, holds beside its operands."""
        if left is not right and repr(left) != repr(right):
            raise _Difference("expressions", left, right)

    def _positions(self, *pairs: tuple[Expr, Expr]) -> None:
        for left, right in pairs:
            self._expression(as_position(left), as_position(right))

    def _attributes(self, left: Mapping[str, Any], right: Mapping[str, Any]) -> None:
        kept = [{key: each[key] for key in each if key not in IGNORED_ATTRIBUTES} for each in (left, right)]
        self.values(plain_value(kept[0]), plain_value(kept[1]), "attributes")

    def _statements(self, left: Stmt | None, right: Stmt | None) -> None:
        ours, theirs = (parts_of(each) if each is not None else [] for each in (left, right))
        for a, b in zip(ours, theirs, strict=False):
            with self._scope(a, b):
                self._statement(a, b)
        if len(ours) != len(theirs):
            common = min(len(ours), len(theirs))
            raise _Difference("statements", *[next(iter(each[common:]), "nothing more") for each in (ours, theirs)])

    def _statement(self, left: Stmt, right: Any) -> None:
        if not isinstance(left, type(right)):
            raise _Difference("statements", left, right)
        match left:
            case Store():
                self._use(left.buffer, right.buffer)
                self.values(left.indices, right.indices, "indices")
                self._expression(as_stored(left), as_stored(right))
            case For():
                self._positions((left.min, right.min), (left.extent, right.extent))
                self._same("kinds of loop", (left.kind.value, left.thread), (right.kind.value, right.thread))
                self._same("limits", left.limit, right.limit)
                self._attributes(left.pragmas, right.pragmas)
                self._define_counter(left.var, right.var)
                self._statements(left.body, right.body)
            case Let():
                self._positions((left.value, right.value))
                self._define(left.var, right.var)
                self._statements(left.body, right.body)
            case Allocate():
                (ours, body), (theirs, other_body) = allocations_of(left), allocations_of(right)
                if len(ours) != len(theirs):
                    raise _Difference("allocations", *[[b.name for b, _ in each] for each in (ours, theirs)])
                for (a, window), (b, other_window) in zip(ours, theirs, strict=True):
                    self.values(window, other_window, f"windows of {a.name}")
                    self._define(a, b)
                self._statements(body, other_body)
            case View():
                self.values(left.source, right.source)
                self._define(left.buffer, right.buffer)
                self._statements(left.body, right.body)
            case Block():
                self._block(left, right)
            case _:
                self._fields(left, right)

    def _block(self, left: Block, right: Block) -> None:
        self._same("numbers of axes", len(left.axes), len(right.axes))
        self._expression(left.predicate, right.predicate)
        for a, b in zip(left.axes, right.axes, strict=True):
            self._positions((a.value, b.value))
            self._same(f"kinds of axis {a.var.name}", *["reduce" if each.reduces else "spatial" for each in (a, b)])
        for a, b in zip(left.axes, right.axes, strict=True):
            self.values(a.domain, b.domain)
            self._define_counter(a.var, b.var)
        self._attributes(left.attrs, right.attrs)
        self._same("answers to whether there is an init", left.init is not None, right.init is not None)
        self._statements(left.init, right.init)
        self._statements(left.body, right.body)
        for role in ("reads", "writes"):
            self._regions(left, right, role)

    def _regions(self, left: Block, right: Block, role: str) -> None:
        declaring = [block for block in (left, right) if getattr(block, role) is not None]
        if self._redundant is None and len(declaring) < 2:
            return
        if self._redundant is None or not all(self._redundant(block, role) for block in declaring):
            self.values(getattr(left, role), getattr(right, role), f"declared {role}")

    def _function(self, left: PrimFunc, right: PrimFunc) -> None:
        with self._scope(left, right):
            self._same("numbers of parameters", len(left.params), len(right.params))
            for a, b in zip(left.params, right.params, strict=True):
                if isinstance(a, Var) and isinstance(b, Var):
                    self._use(a, b, defining=True)  # An earlier shape may have mentioned it.
                else:
                    self._define(a, b)
            self.values(left.requirements, right.requirements, "requirements")
            self._statements(left.body, right.body)
            self._attributes(left.attrs, right.attrs)

    def _fields(self, left: Any, right: Any) -> None:
        for field in fields(left):
            self.values(getattr(left, field.name), getattr(right, field.name), f"values of {field.name}")

    def values(self, left: Any, right: Any, what: str = "values") -> None:
        """Compare any two things, and raise at the first difference."""

        def both(kind: Any) -> bool:
            return isinstance(left, kind) and isinstance(right, kind)

        if both(Expr):
            self._expression(left, right)
        elif both(Stmt | None):
            self._statements(left, right)
        elif both(PrimFunc):
            self._function(left, right)
        elif both(Buffer):
            self._use(left, right)
        elif both(Range):
            self._positions((left.min, right.min), (left.extent, right.extent))
        elif both(Mapping):
            self._same(f"names of {what}", sorted(map(str, left)), sorted(map(str, right)))
            for key in left:
                self.values(left[key], right.get(key), f"values of {key!r}")
        elif both(list | tuple):
            for a, b in self._pairs(what, left, right):
                self.values(a, b, what)
        elif type(left) is type(right) and is_dataclass(left):
            self._fields(left, right)
        elif isinstance(left, Expr) or isinstance(right, Expr):
            plain = [plain_value(left), plain_value(right)]
            if isinstance(plain[0], Expr) or isinstance(plain[1], Expr):
                raise _Difference(what, left, right)
            self._same(what, *plain)
        elif isinstance(left, str) != isinstance(right, str) and not both(str | int | float | None):
            self._same(what, str(left), str(right))  # An attribute that is an object, such as a target, prints as text.
        else:
            self._same(what, left, right)


@deep_recursion()
def _first_difference(lhs: Any, rhs: Any, map_free_vars: bool, redundant: Redundant | None) -> _Difference | None:
    if isinstance(lhs, Expr) and isinstance(rhs, Expr) and lhs.dtype != rhs.dtype:
        return _Difference("dtypes", lhs.dtype, rhs.dtype)
    try:
        _Comparison(map_free_vars, redundant).values(lhs, rhs, "functions" if hasattr(lhs, "functions") else "values")
    except _Difference as difference:
        return difference
    return None


def structural_equal(lhs: Any, rhs: Any, map_free_vars: bool = False, *, redundant: Redundant | None = None) -> bool:
    """Tell whether two expressions, statements, functions or modules are the same but for their names.

    A variable that neither side defines must be one object, unless `map_free_vars` pairs such variables up.
    Regions that only one side declares are passed over, unless `redundant` is there to judge them.
    """
    return _first_difference(lhs, rhs, map_free_vars, redundant) is None


def _side_by_side(sides: tuple[Any, Any]) -> list[str]:
    shown = []
    for label, side in zip(("left: ", "right:"), sides, strict=True):
        first, *rest = str(side).splitlines() or [""]
        rest = rest if len(rest) <= _SHOWN_LINES else [*rest[:_SHOWN_LINES], "..."]
        shown += [f"  {label} {first}", *[f"         {line}" for line in rest]]
    return shown


def assert_structural_equal(
    lhs: Any, rhs: Any, map_free_vars: bool = False, *, redundant: Redundant | None = None
) -> None:
    """Raise unless `structural_equal` holds, showing the first difference on both sides."""
    difference = _first_difference(lhs, rhs, map_free_vars, redundant)
    if difference is None:
        return
    details = [f"The first difference is in these {difference.what}:", *_side_by_side(difference.sides)]
    around = [pair for pair in difference.within if pair[0] is not difference.sides[0]]
    if around:
        details += ["They are in:", *_side_by_side(around[0])]
    raise StructureError(explain("the two sides are not structurally equal", user_line(), *details))
