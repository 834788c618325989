"""`tvm.runtime.container`."""

from collections.abc import Iterable
from typing import Any

__all__ = ["ADT", "ShapeTuple", "String", "tuple_object"]

ShapeTuple, String = tuple, str


class ADT(list[Any]):
    """Several values, as an executor returns a tuple. A tuple's `tag` is 0."""

    def __init__(self, tag: int, fields: Iterable[Any]) -> None:
        super().__init__(fields)
        self.tag = tag


def tuple_object(fields: Iterable[Any] | None = None) -> ADT:
    """Return a tuple of values."""
    return ADT(0, fields or ())
