"""`tvm.ir.container`. Tenloom uses Python's own lists, tuples and dictionaries, and these names match them."""

from collections.abc import Mapping
from typing import Any

__all__ = ["Array", "Map"]


class _Container(type):
    matches: tuple[type, ...]
    makes: type

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, cls.matches)

    def __call__(cls, *items: Any) -> Any:
        return cls.makes(*items)


Array = _Container("Array", (), {"matches": (list, tuple), "makes": list})
Map = _Container("Map", (), {"matches": (Mapping,), "makes": dict})
