"""`tvm.ir.attrs`."""

from typing import Any

from tenloom.base.errors import ArgumentError
from tenloom.relay.expr import Attributes

__all__ = ["Attrs", "DictAttrs", "make_node"]

Attrs = DictAttrs = Attributes


def make_node(type_key: str, **kwargs: Any) -> Attributes:
    """Return the attributes of a function, as `DictAttrs`, or of a call, as `relay.attrs.Conv2DAttrs` and the like."""
    if type_key != "DictAttrs" and not type_key.startswith("relay.attrs."):
        raise ArgumentError.here(f"make_node makes attributes, not a {type_key}", "Call that node's own constructor.")
    return Attributes(kwargs)
