"""Writes stored steps as a Python function."""

import textwrap
from collections.abc import Mapping
from typing import Any

from tenloom.te.layouts import AXIS_SEPARATOR
from tenloom.te.trace import document

_INFIX = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "floordiv": "//",
    "floormod": "%",
    "shl": "<<",
    "shr": ">>",
    "eq": "==",
    "ne": "!=",
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
    "and": "&",
    "or": "|",
    "xor": "^",
}
_PREFIX = {"neg": "-", "not": "~"}
_FUNCTIONS = {
    "vscale": "tir.vscale",
    "div": "te.truncdiv",
    "mod": "te.truncmod",
    "pow": "te.power",
    "select": "tir.select",
    "reinterpret": "tir.reinterpret",
    "index": "as_index",
}
_IMPORTS = {
    "as_index": "from tenloom.ir.ops import as_index",
    "te": "from tenloom import te",
    "tir": "from tenloom import tir",
}
_WIDTH = 116


def _string(text: str) -> str:
    literal = repr(text)
    return f'"{literal[1:-1]}"' if '"' not in text and "'" not in text else literal


class _Writer:
    def __init__(self) -> None:
        self.needs: set[str] = set()

    def _imported(self, name: str) -> str:
        self.needs.add(name.partition(".")[0])
        return name

    def _nested(self, value: Any) -> str:
        text = self.value(value)
        return f"({text})" if text[0] in "-~" or (isinstance(value, dict) and value.get("op") in _INFIX) else text

    def _operation(self, value: Mapping[str, Any]) -> str:
        op, operands = value["op"], value["of"]
        if op == "const":
            number = f"float({_string(operands[0])})" if isinstance(operands[0], str) else operands[0]
            return f"{self._imported('te.const')}({number}, {_string(value['dtype'])})"
        if op in _INFIX:
            return f" {_INFIX[op]} ".join(map(self._nested, operands))
        if op in _PREFIX:
            return _PREFIX[op] + self._nested(operands[0])
        if op == "var":
            return f"{self._nested(operands[0])}.var"
        if op == "cast":
            return f"{self._nested(operands[0])}.astype({_string(value['dtype'])})"
        texts = [*([_string(value["dtype"])] if "dtype" in value else []), *map(self.value, operands)]
        return f"{self._imported(_FUNCTIONS.get(op, f'te.{op}'))}({', '.join(texts)})"

    def value(self, value: Any) -> str:
        if isinstance(value, list):
            return f"[{', '.join(map(self.value, value))}]"
        if not isinstance(value, dict):
            return _string(value) if isinstance(value, str) else repr(value)
        if "op" in value:
            return self._operation(value)
        if "map" in value:
            indices = [
                self._imported("te.AXIS_SEPARATOR") if at == AXIS_SEPARATOR else self.value(at) for at in value["to"]
            ]
            return f"lambda {', '.join(value['map'])}: [{', '.join(indices)}]"
        if "ref" in value:
            return str(value["ref"])
        return f"s[{value['stage']}]" + (f".operands[{value['operand']}]" if "operand" in value else "")

    def step(self, step: Mapping[str, Any]) -> str:
        action = step["do"]
        owner = self.value(step["on"]) if "on" in step else self._imported("te") if action == "thread_axis" else "s"
        keywords = [f"{key}={self.value(value)}" for key, value in step.get("keywords", {}).items()]
        call = f"{owner}.{action}({', '.join([*map(self.value, step.get('args', [])), *keywords])})"
        if action in document.LOOKUPS:
            call = f"{owner}.shape" if action == "shape" else f"{owner}.op.{action}"
        return _assignment(step.get("gives"), call)


def _assignment(gives: Any, value: str) -> str:
    if not isinstance(gives, list):
        return value if gives is None else f"{gives} = {value}"
    names = ", ".join(name or "_" for name in gives)
    if len(gives) > 1 and len(names) + len(value) + 3 <= _WIDTH:
        return f"{names} = {value}"
    if len(gives) < 2:
        return f"[{names}] = {value}"
    return "\n".join(
        ["(", *textwrap.wrap(names, _WIDTH, initial_indent="    ", subsequent_indent="    "), f") = {value}"]
    )


def statement(step: Mapping[str, Any]) -> str:
    """Return one step as Python."""
    return _Writer().step(step)


def source(content: Mapping[str, Any]) -> str:
    """Return the text of a module that defines `apply_steps`."""
    writer = _Writer()
    lines = [_assignment([tensor["name"] for tensor in content["tensors"]], "s.tensors")]
    lines += [*map(writer.step, content["steps"]), "return s"]
    imports = "".join(f"{_IMPORTS[name]}\n" for name in sorted(writer.needs))
    head = f"def apply_steps({', '.join(['s', *content['given']])}):\n"
    return (f"{imports}\n\n" if imports else "") + head + textwrap.indent("\n".join(lines), "    ") + "\n"
