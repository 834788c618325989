"""`tvm.parser`, the earlier home of `relay.parse`."""

from tenloom.classic.tvm.relay.parser import fromtext, parse, parse_expr

__all__ = ["fromtext", "parse", "parse_expr"]
