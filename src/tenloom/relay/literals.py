"""Reads the parts of a graph's text that are not values of the graph: types, sizes and attributes."""

import json
import re
from typing import Any

from tenloom.base import dtypes
from tenloom.ir import ops, syntax
from tenloom.ir.expr import SizeVar
from tenloom.relay import types
from tenloom.relay.tokens import Tokens

_LEVELS = (
    {"or": "or"},
    {"and": "and"},
    {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"},
    {"+": "add", "-": "sub"},
    {"*": "mul", "//": "floordiv", "%": "floormod"},
)
WORDS = {"True": True, "False": False, "None": None, "inf": float("inf"), "nan": float("nan")}
_SUFFIXES = {"f": "float", "i": "int", "u": "uint"}
_FUNCTIONS = {
    "T.min": lambda a, b: syntax.binary("min", a, b),
    "T.max": lambda a, b: syntax.binary("max", a, b),
    "T.truncdiv": lambda a, b: syntax.binary("div", a, b),
    "T.truncmod": lambda a, b: syntax.binary("mod", a, b),
    "T.Select": lambda *operands: syntax.conditional("select", *operands),
    "T.if_then_else": lambda *operands: syntax.conditional("if_then_else", *operands),
    "T.Cast": ops.cast,
    "T.int64": lambda value: ops.const(value, "int64"),
    "T.bool": lambda value: ops.const(value, "bool"),
}


def number(text: str) -> tuple[int | float, str]:
    """Return the value and the dtype of a number, which may end in one, as `1f` and `3i64` do."""
    digits, letter, bits = re.split(r"([fiu])", text) if re.search(r"[fiu]", text) else (text, "", "")
    letter = letter or ("i" if digits.isdigit() else "f")
    return (float if letter == "f" else int)(digits), dtypes.canonical(_SUFFIXES[letter] + (bits or "32"))


class Literals:
    """Sizes of one name are one symbol."""

    def __init__(self, tokens: Tokens) -> None:
        self._tokens = tokens
        self._sizes: dict[str, SizeVar] = {}

    def value(self) -> Any:
        """Read an attribute or a size."""
        return self._tokens.infix(_LEVELS, self.operand, syntax.binary)

    def _entry(self) -> tuple[Any, Any]:
        key = self.value()
        self._tokens.expect(":")
        return key, self.value()

    def operand(self) -> Any:
        """Read one that has no operator outside of brackets."""
        tokens = self._tokens
        if tokens.accept("-"):
            return -self.operand()
        if tokens.accept("not"):
            return ops.unary("not", tokens.infix(_LEVELS[2:], self.operand, syntax.binary))
        if tokens.accept("?"):
            return types.Any()
        if tokens.accept("["):
            return tuple(tokens.listed(self.value, "]"))
        if tokens.accept("{"):
            return dict(tokens.listed(self._entry, "}"))
        if tokens.accept("("):
            items = tokens.listed(self.value, ")")
            return items[0] if len(items) == 1 and tokens.all[tokens.position - 2].text != "," else tuple(items)
        if tokens.next.kind == "string":
            return json.loads(tokens.take("string"))
        if tokens.next.kind == "number":
            return number(tokens.take("number"))[0]
        name = tokens.take("name")
        if tokens.on_same_line and tokens.accept("("):
            if name not in _FUNCTIONS:
                raise tokens.error(f"{name} cannot be read in an attribute or a size")
            return _FUNCTIONS[name](*tokens.listed(self.value, ")"))  # type: ignore[operator]
        if name in WORDS:
            return WORDS[name]
        # The printer numbers the sizes from `Any()`, to tell them apart.
        return self._sizes.setdefault(name, types.Any() if re.fullmatch(r"any(_\d+)?", name) else SizeVar(name))

    def type(self) -> types.Type:
        """Read a type: `int8[4, n]`, `Tensor[(4, n), int8]`, a bare dtype, or a tuple of types."""
        tokens = self._tokens
        if tokens.accept("("):
            return types.TupleType(tokens.listed(self.type, ")"))
        if not tokens.accept("Tensor"):
            dtype = tokens.take("name")
            return types.TensorType(tokens.listed(self.value, "]") if tokens.accept("[") else (), dtype)
        tokens.expect("[")
        shape = self.value()
        tokens.expect(",")
        dtype = tokens.take("name")
        tokens.expect("]")
        return types.TensorType(shape, dtype)
