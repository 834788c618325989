"""Symbolic dimensions during an import: what is known about them, and what the model requires of them.

Graph operators need matching dimensions to be the same expression. Where a model needs two different expressions to
agree, that becomes a requirement, which is checked on every run, and one tensor is restated in the other's terms.
"""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tenloom import relay, te
from tenloom.arith.analyzer import Analyzer, negated
from tenloom.arith.linear import form_of
from tenloom.base.errors import ProgramError
from tenloom.frontend.errors import Undecided
from tenloom.frontend.options import DEFAULT_OPTIONS, ImportOptions
from tenloom.ir import ops
from tenloom.ir.expr import FALSE, TRUE, Expr, IntImm, Var
from tenloom.ir.stmt import Requirement

Size = Any  # An int, or an index expression of symbolic sizes.
Shape = tuple[Size, ...]


def shape_of(value: relay.Expr) -> Shape:
    """Return a tensor's shape, with plain integers where it is fixed."""
    return tuple(size.value if isinstance(size, IntImm) else size for size in value.checked_type.shape)


def rank_of(value: relay.Expr) -> int:
    """Return a tensor's number of dimensions."""
    return len(value.checked_type.shape)


def dtype_of(value: relay.Expr) -> str:
    """Return a tensor's dtype."""
    return str(value.checked_type.dtype)


def is_fixed(*sizes: Size) -> bool:
    """Tell whether sizes are all constants."""
    return all(isinstance(size, int) for size in sizes)


def replaced(items: Sequence[Any], position: int, item: Any) -> tuple[Any, ...]:
    """Return a shape or a position with one entry changed."""
    return (*items[:position], item, *items[position + 1 :])


@relay.operator("restate")
def _restate(data: te.Tensor, shape: Shape, may_be_one: tuple[int, ...] = ()) -> Any:
    def element(*at: Expr) -> Expr:
        return data(*(te.min(i, data.shape[axis] - 1) if axis in may_be_one else i for axis, i in enumerate(at)))

    return te.compute(shape, element, "restate")


class Sizes:
    """The requirements that a model has placed on its sizes so far, and arithmetic that uses them."""

    def __init__(self, options: ImportOptions = DEFAULT_OPTIONS) -> None:
        self.options = options
        self.requirements: list[Requirement] = []
        self.definitions: list[relay.Expr] = []  # The nodes that define sizes, in order.
        self.counters: list[Var] = []  # Of the loops around what is being imported.
        self.from_data: dict[Var, frozenset[relay.Var]] = {}  # The inputs behind each size that a node defines.
        self.subject = "the model"  # Who is named when a requirement fails.
        self.inputs: set[Var] = set()
        self.has_assumed = False
        self._analyzer = Analyzer()
        self._granted: dict[Expr, None] = {}
        self._stretched: dict[Size, frozenset[Size]] = {}  # The sizes that were broadcast to each.

    def checkpoint(self) -> Callable[[], None]:
        """Return what undoes all that is learned from now on."""
        lists = [(each, len(each)) for each in (self.requirements, self.definitions, self.counters)]
        analyzer, facts = self._analyzer, [(each, len(each)) for each in (self._granted, self._stretched)]

        def undo() -> None:
            self._analyzer = analyzer
            for items, count in lists:
                del items[count:]
            for known, count in facts:
                while len(known) > count:
                    known.popitem()

        return undo

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Import a branch or a loop's body, which has requirements and definitions of its own."""
        undo, outer = self.checkpoint(), (self.requirements, self.definitions)
        self.requirements, self.definitions = [], []
        try:
            yield
        finally:
            self.requirements, self.definitions = outer
            undo()

    def is_from_data(self, *sizes: Size) -> bool:
        """Tell whether any of some sizes depends on one that a node defines."""
        return any(isinstance(size, Expr) and not self.from_data.keys().isdisjoint(size.free) for size in sizes)

    def inputs_behind(self, size: Expr) -> frozenset[relay.Var]:
        """Return the inputs whose elements a size depends on."""
        return frozenset().union(*(self.from_data.get(var, ()) for var in size.free))

    def roots(self, size: Expr) -> set[Var]:
        """Return the inputs' sizes that may decide one which depends on no input's elements."""
        return set(size.free - self.from_data.keys()) | (self.inputs if self.is_from_data(size) else set())

    def may_assume(self, *sizes: Size) -> bool:
        """Tell whether to require more of some sizes than the model does, for faster code.

        Inputs that break that get a build of their own, which cannot be done for sizes from data.
        """
        allowed = self.options.assumptions and not self.is_from_data(*sizes)
        self.has_assumed |= allowed
        return allowed

    def simplify(self, size: Size) -> Size:
        """Return a size in its simplest form."""
        if isinstance(size, int):
            return size
        size = self._analyzer.simplify(size)
        return size.value if isinstance(size, IntImm) else size

    def product(self, sizes: Sequence[Size]) -> Size:
        """Multiply sizes."""
        return self.simplify(math.prod(sizes))

    def least(self, a: Size, b: Size) -> Size:
        """Return the smaller size."""
        return min(a, b) if is_fixed(a, b) else self.simplify(te.min(a, b))

    def greatest(self, a: Size, b: Size) -> Size:
        """Return the larger size."""
        return max(a, b) if is_fixed(a, b) else self.simplify(te.max(a, b))

    def holds(self, condition: Any) -> bool:
        """Tell whether a condition on sizes is certainly true."""
        return condition if isinstance(condition, bool) else self._analyzer.holds(condition)

    def are_equal(self, a: Size, b: Size) -> bool:
        """Tell whether two sizes are certainly equal."""
        return bool(a == b) or self.holds(a == b)

    def decision(self, condition: Any) -> bool | None:
        """Return the value of a condition on sizes, if that is certain."""
        condition = self._analyzer.simplify(ops.cast("bool", condition))
        if condition is TRUE or condition in self._granted:
            return True
        opposite = self._analyzer.simplify(negated(condition))
        return False if opposite is TRUE or opposite in self._granted else None

    def guess(self, condition: Any, purpose: str) -> bool | None:
        """Return the value of a condition that decides a rank, or None if it may not be assumed.

        If it is not certain, `Undecided` has the importer require one value or the other and convert the node again.
        """
        known = self.decision(condition)
        if known is None and (self.is_from_data(condition) or self.may_assume(condition)):
            raise Undecided(ops.cast("bool", condition), purpose)
        return known

    def assume(self, condition: Any) -> None:
        """Learn a condition that is true here by construction."""
        condition = self._analyzer.simplify(ops.convert(condition))
        self._granted[condition] = None
        self._analyzer = self._analyzer.assuming(condition)

    def require(self, condition: Any, purpose: str) -> None:
        """Refuse the model if a condition is false, or else check it whenever the model runs."""
        condition = self._analyzer.simplify(ops.convert(condition))
        if condition is FALSE:
            raise ProgramError(f"it is not possible {purpose}")
        if condition is not TRUE and condition not in self._granted:
            message = f"{self.subject} needs {condition} {purpose}"
            self.requirements.append(Requirement(condition, message))
            self.assume(condition)

    def common(self, a: Size, b: Size, purpose: str) -> Size:
        """Require two sizes to be equal, and return the simpler."""
        if a == b:
            return a
        a, b = sorted((self.simplify(a), self.simplify(b)), key=lambda size: getattr(size, "depth", 0))
        if self.holds(b <= a) or self.holds(b >= a):
            # Half is known, so what remains is a bound, from which more follows than from an equation.
            self.require(b >= a if self.holds(b <= a) else b <= a, purpose)
        else:
            self.require(a == b, purpose)
        return a

    def conform(self, value: relay.Expr, shape: Sequence[Size], role: str) -> relay.Expr:
        """Return a tensor that has exactly this shape, which it is required to have in fact."""
        own, shape = shape_of(value), tuple(shape)
        if own == shape:
            return value
        if len(own) != len(shape):
            raise ProgramError(f"{role} has the shape {list(own)}, where {list(shape)} is needed")
        for actual, needed in zip(own, shape, strict=True):
            self.common(actual, needed, f"for {role}, of the shape {list(own)}, to have the shape {list(shape)}")
        return _restate(value, shape)

    def _may_be_one(self, size: Size) -> bool:
        form = form_of(ops.convert(size))
        step = math.gcd(*form.terms.values())
        return bool((1 - form.const) % step == 0 if step else form.const == 1) and not self.holds(size > 1)

    def _may_stretch(self, a: Expr, b: Expr) -> bool:
        return not self.are_equal(a, b) and any(map(self._may_be_one, (a, b))) and not self.may_assume(a, b)

    def _either(self, a: Expr, b: Expr, purpose: str) -> Size:
        """Return the size that two broadcast to, when either may be 1."""
        first, second = (self._stretched.get(size, frozenset([size])) for size in (a, b))
        for size, members in ((a, first), (b, second), *self._stretched.items()):
            if members == first | second:
                return size
        ones = [size for size in (a, b) if self._may_be_one(size)]
        self.require(te.any(a == b, *(size == 1 for size in ones)), purpose)
        size = self.simplify(ops.conditional("select", a == 1, b, a)) if len(ones) == 2 else b if ones[0] is a else a
        self._stretched.setdefault(size, first | second)
        return size

    def broadcast_shape(self, *shapes: Sequence[Size]) -> Shape:
        """Return the shape that several broadcast to. Where it may, this assumes that two symbolic sizes are equal."""
        result: list[Size] = [1] * max(map(len, shapes))
        for shape in shapes:
            for axis, size in enumerate(shape, len(result) - len(shape)):
                other = result[axis]
                if size == other or self.simplify(size) == 1:
                    continue
                purpose = f"to broadcast {' with '.join(str(list(each)) for each in shapes)}"
                if self.simplify(other) == 1:
                    result[axis] = size
                elif not is_fixed(size) and not is_fixed(other) and self._may_stretch(other, size):
                    result[axis] = self._either(other, size, purpose)
                elif is_fixed(size) == is_fixed(other):
                    result[axis] = self.common(other, size, purpose)
                else:
                    fixed, symbolic = (size, other) if is_fixed(size) else (other, size)
                    self.require(te.any(symbolic == fixed, symbolic == 1), purpose)
                    result[axis] = fixed
        return tuple(result)

    def fitted(self, value: relay.Expr, shape: Shape) -> relay.Expr:
        """Restate a tensor that broadcasts to `shape`, so that each of its sizes is 1 or that of `shape`."""
        own = shape_of(value)
        tail = shape[len(shape) - len(own) :]
        target = tuple(1 if self.simplify(size) == 1 else goal for size, goal in zip(own, tail, strict=True))
        if target == own:
            return value
        doubtful = [
            axis
            for axis, goal in enumerate(target)
            if not self.are_equal(own[axis], goal) and self._may_be_one(own[axis])
        ]
        return _restate(value, target, doubtful)

    def aligned(self, *values: relay.Expr) -> list[relay.Expr]:
        """Return tensors ready to be broadcast together."""
        shape = self.broadcast_shape(*map(shape_of, values))
        return [self.fitted(value, shape) for value in values]
