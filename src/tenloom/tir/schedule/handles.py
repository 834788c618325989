"""The handles that the steps of a trace pass to one another."""

from collections.abc import Iterator, Mapping
from typing import Any

from tenloom.ir.expr import Expr, Immutable, Var
from tenloom.ir.visit import subexpressions
from tenloom.tir.schedule.index_map import IndexMap


class Identity(Immutable):
    """What is equal only to itself."""

    def same_as(self, other: object) -> bool:
        """Tell whether `other` is this very object."""
        return self is other

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class BlockRV(Identity):
    """A handle to a block. It stays valid for as long as the block exists, however the block changes."""


class LoopRV(Identity):
    """A handle to a loop. It stays valid until the loop is split, fused or removed."""


class ExprRV(Var):
    """A handle to a sampled integer. Arithmetic on it may be given wherever an integer may."""

    __slots__ = ()

    def __init__(self, name: str = "v", dtype: Any = "int32") -> None:
        super().__init__(name, dtype)


Handle = BlockRV | LoopRV | ExprRV


def handles_in(value: Any) -> Iterator[Any]:
    """Yield the handles, and any other variables, in an input."""
    if isinstance(value, BlockRV | LoopRV):
        yield value
    elif isinstance(value, Expr):
        yield from (part for part in subexpressions(value) if isinstance(part, Var))
    elif isinstance(value, IndexMap):
        yield from (
            var for var in handles_in(value.final_indices) if not any(var is own for own in value.initial_indices)
        )
    elif isinstance(value, list | tuple | Mapping):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from handles_in(item)
