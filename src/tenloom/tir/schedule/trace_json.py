"""A trace as plain lists. Reading one builds values from their structure, and never evaluates text."""

import math
import re
import reprlib
from collections.abc import Callable, Mapping
from typing import Any

from tenloom.base.errors import FormatError, TenloomError
from tenloom.base.limits import MAX_RANK
from tenloom.ir import ops
from tenloom.ir.equality import plain_value, without_widening
from tenloom.ir.expr import Expr, FloatImm, IntImm, StringImm, Var
from tenloom.tir.schedule.handles import BlockRV, ExprRV, LoopRV
from tenloom.tir.schedule.index_map import IndexMap
from tenloom.tir.schedule.instruction import Instruction, InstructionKind
from tenloom.tir.schedule.trace_text import OPERATORS, Names, unrecordable

MAX_NESTING = 64
MAX_INSTRUCTIONS = 100_000

_HANDLES: dict[str, Callable[[], Any]] = {"b": BlockRV, "l": LoopRV, "v": ExprRV}


def encoded(value: Any, names: Names) -> Any:
    """Return the JSON of an input."""
    value = without_widening(value) if isinstance(value, Expr) else value
    if isinstance(value, BlockRV | LoopRV | Var) and value in names:
        return names[value]
    if isinstance(value, IntImm | FloatImm | StringImm):
        return encoded(plain_value(value), names)
    if isinstance(value, Var) and not isinstance(value, ExprRV):
        return {"size": value.name}
    if isinstance(value, Expr) and value.op in OPERATORS:
        return {value.op: [encoded(arg, names) for arg in value.args]}
    if isinstance(value, IndexMap):
        own = {var: f"i{position}" for position, var in enumerate(value.initial_indices)}
        return {"index_map": [len(own), encoded(value.final_indices, {**names, **own})]}
    if isinstance(value, Mapping):
        return {"dict": {key: encoded(item, names) for key, item in value.items()}}
    if isinstance(value, list | tuple):
        return [encoded(item, names) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    if value is None or isinstance(value, str):
        return "None" if value is None else f'"{value}"'
    if isinstance(value, int | float):
        return value
    raise unrecordable(value)


def encoded_attribute(value: Any) -> Any:
    """Return the JSON of an attribute. Text has no quotes of its own there."""
    value = plain_value(value)
    return encoded(value, {}) if isinstance(value, float | IndexMap) else value


class _Malformed(Exception):
    pass


def _shown(value: Any) -> str:
    return reprlib.repr(value)


def _items(value: Any, what: str, count: int | None = None) -> list[Any]:
    if not isinstance(value, list | tuple) or count not in (None, len(value)):
        raise _Malformed(f"{_shown(value)} is not {what}.")
    return list(value)


def _is_integer(value: Any) -> bool:
    return isinstance(value, int) and not isinstance(value, bool)


def _integer_expression(value: Any, names: dict[str, Any], depth: int) -> Expr:
    result = _decoded(value, names, depth)
    if not isinstance(result, Expr) and not (_is_integer(result) and abs(result) < 2**63):
        raise _Malformed(f"{_shown(value)} is not an integer.")
    return ops.convert(result)


def _decoded(value: Any, names: dict[str, Any], depth: int = 0) -> Any:
    if depth > MAX_NESTING:
        raise _Malformed(f"A value is nested more than {MAX_NESTING} deep.")
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, str):
        if len(value) >= 2 and value[0] == value[-1] == '"':
            return value[1:-1]
        if value != "None" and value not in names:
            raise _Malformed(f"{_shown(value)} is not a handle that an earlier instruction made, nor text in quotes.")
        return names.get(value)
    if isinstance(value, list | tuple):
        return [_decoded(item, names, depth + 1) for item in value]
    if isinstance(value, dict) and len(value) == 1:
        ((tag, body),) = value.items()
        if tag in OPERATORS:
            operands = [_integer_expression(each, names, depth + 1) for each in _items(body, "two operands", 2)]
            return ops.binary(tag, *operands)
        if tag == "size" and isinstance(body, str):
            return Var(body)  # The schedule finds its own variable of this name.
        if tag == "float" and body in ("inf", "-inf", "nan"):
            return float(body)
        if tag == "dict" and isinstance(body, dict):
            return {key: _decoded(item, names, depth + 1) for key, item in body.items()}
        if tag == "index_map":
            rank, results = _items(body, "a rank and a list of indices", 2)
            if _is_integer(rank) and 0 <= rank <= MAX_RANK:
                own = {f"i{position}": Var(f"i{position}") for position in range(rank)}
                finals = [_integer_expression(each, names | own, depth + 1) for each in _items(results, "a list")]
                return IndexMap(tuple(own.values()), tuple(finals))
    raise _Malformed(f"{_shown(value)} is not a value that a trace holds.")


def _constant(value: Any, depth: int = 0) -> Any:
    """Return an attribute or a decision: a number, text, nothing, an index map, or a list of numbers."""
    if isinstance(value, list | tuple) and depth == 0:
        return [_constant(item, 1) for item in value]
    if isinstance(value, dict) and list(value) in (["float"], ["index_map"]):
        return _decoded(value, {})
    if value is None or isinstance(value, int | float | str):
        return value
    raise _Malformed(f"{_shown(value)} is not a number, text or a list of those.")


def _instruction(entry: Any, names: dict[str, Any]) -> Instruction:
    name, inputs, attrs, outputs = _items(entry, "[kind, inputs, attrs, outputs]", 4)
    if not isinstance(name, str):
        raise _Malformed(f"{_shown(name)} is not the name of a kind.")
    kind = InstructionKind.get(name)
    values = [_decoded(each, names) for each in _items(inputs, "a list of inputs")]
    handles = []
    for output in _items(outputs, "a list of outputs"):
        if not kind.returns or not isinstance(output, str) or not re.fullmatch(r"[blv]\d+", output) or output in names:
            raise _Malformed(f"{_shown(output)} is not a new name for something that {kind.name} returns.")
        handles.append(names.setdefault(output, _HANDLES[kind.returns[0]]()))
    return Instruction(kind, values, [_constant(each) for each in _items(attrs, "a list of attributes")], handles)


def read(document: Any) -> tuple[list[Instruction], dict[Instruction, Any]]:
    """Return the instructions and the decisions of a trace's JSON."""
    where, instructions, decisions = "", list[Instruction](), dict[Instruction, Any]()
    try:
        if isinstance(document, str | bytes):
            raise _Malformed("It is still text: pass it through json.loads first.")
        entries, decided = _items(document, "[instructions, decisions]", 2)
        if len(_items(entries, "a list of instructions")) > MAX_INSTRUCTIONS:
            raise _Malformed(f"It has more than {MAX_INSTRUCTIONS} instructions.")
        names: dict[str, Any] = {}
        for position, entry in enumerate(entries):
            where = f"instruction {position} of "
            instructions.append(_instruction(entry, names))
        where = "the decisions of "
        for entry in _items(decided, "a list of decisions"):
            position, value = _items(entry, "[instruction index, value]", 2)
            if (
                not _is_integer(position)
                or not 0 <= position < len(instructions)
                or not instructions[position].kind.samples
            ):
                raise _Malformed(f"{_shown(position)} is not the index of a sampling instruction.")
            decisions[instructions[position]] = _constant(value)
    except (_Malformed, TenloomError) as fault:
        remedy = "Pass what Trace.as_json returned. docs/block-schedules.md describes the format."
        raise FormatError.here(f"cannot read {where}the trace", str(fault), remedy) from None
    return instructions, decisions
