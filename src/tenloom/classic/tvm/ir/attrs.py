"""`tvm.ir.attrs`."""

from typing import Any

from tenloom.base.errors import ArgumentError
from tenloom.relay.expr import Attributes

__all__ = ["Attrs", "DictAttrs", "make_node"]

Attrs = DictAttrs = Attributes


def make_node(type_key: str, **kwargs: Any) -> Attributes:
    """Return the attributes of a function, whose `type_key` is `DictAttrs`."""
    if type_key != "DictAttrs":
        raise ArgumentError.here(f"make_node makes DictAttrs, not a {type_key}", "Call that node's own constructor.")
    return Attributes(kwargs)
