"""`tvm.runtime.container`."""

from collections.abc import Iterable
from typing import Any

from tenloom.classic.spellings import stands_for

__all__ = ["ADT", "ShapeTuple", "String", "tuple_object"]

String = str


@stands_for(lambda value: isinstance(value, tuple))
class ShapeTuple(tuple[int, ...]):
    """A shape, which also equals the list of its sizes."""

    __slots__ = ()
    __hash__ = tuple.__hash__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | tuple) and list(self) == list(other)

    def __ne__(self, other: object) -> bool:
        return not self == other


class ADT(list[Any]):
    """Several values, as an executor returns a tuple. A tuple's `tag` is 0."""

    def __init__(self, tag: int, fields: Iterable[Any]) -> None:
        super().__init__(fields)
        self.tag = tag


def tuple_object(fields: Iterable[Any] | None = None) -> ADT:
    """Return a tuple of values."""
    return ADT(0, fields or ())
