"""Sizes during an import: what is known of them, and what the model assumes.

Graph operators take sizes that are written alike. Where a model needs two others to agree, that becomes a
requirement, which is checked on every run, and one tensor is restated in the other's terms.
"""

import math
from collections.abc import Sequence
from typing import Any

from tenloom import relay, te
from tenloom.arith.analyzer import Analyzer
from tenloom.base.errors import ProgramError
from tenloom.ir import ops
from tenloom.ir.expr import FALSE, TRUE, Expr, IntImm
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

    def __init__(self) -> None:
        self.requirements: list[Requirement] = []
        self.subject = "the model"  # Who is named when a requirement fails.
        self._analyzer = Analyzer()
        self._granted: set[Expr] = set()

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

    def require(self, condition: Any, purpose: str) -> None:
        """Refuse the model if a condition is false, or else check it whenever the model runs."""
        condition = self._analyzer.simplify(ops.convert(condition))
        if condition is FALSE:
            raise ProgramError(f"it is not possible {purpose}")
        if condition is not TRUE and condition not in self._granted:
            message = f"{self.subject} needs {condition} {purpose}"
            self.requirements.append(Requirement(condition, message))
            self._granted.add(condition)
            self._analyzer = self._analyzer.assuming(condition)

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

    def broadcast_shape(self, *shapes: Sequence[Size]) -> Shape:
        """Return the shape that several broadcast to. Two symbolic sizes are required to be equal."""
        result: list[Size] = [1] * max(map(len, shapes))
        for shape in shapes:
            for axis, size in enumerate(shape, len(result) - len(shape)):
                other = result[axis]
                if size == other or self.simplify(size) == 1:
                    continue
                purpose = f"to broadcast {' with '.join(str(list(each)) for each in shapes)}"
                if self.simplify(other) == 1:
                    result[axis] = size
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
        doubtful = [axis for axis, goal in enumerate(target) if is_fixed(goal) and not self.holds(own[axis] == goal)]
        return _restate(value, target, doubtful)

    def aligned(self, *values: relay.Expr) -> list[relay.Expr]:
        """Return tensors ready to be broadcast together."""
        shape = self.broadcast_shape(*map(shape_of, values))
        return [self.fitted(value, shape) for value in values]
