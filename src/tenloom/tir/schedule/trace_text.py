"""The values in a trace, as Python."""

import json
import math
from collections.abc import Mapping
from typing import Any

from tenloom.base.errors import ScheduleError
from tenloom.ir.equality import without_widening
from tenloom.ir.expr import Expr, FloatImm, IntImm, StringImm, Var
from tenloom.tir.schedule.handles import BlockRV, ExprRV, LoopRV
from tenloom.tir.schedule.index_map import IndexMap

Names = Mapping[Any, str]

# The arithmetic that a trace can hold.
OPERATORS = {
    "add": "({} + {})",
    "sub": "({} - {})",
    "mul": "({} * {})",
    "floordiv": "({} // {})",
    "floormod": "({} % {})",
}


def unrecordable(value: Any) -> ScheduleError:
    """Return the error for a value that neither form of a trace can hold."""
    remedy = "Use numbers, text, lists, dictionaries, handles, and +, -, *, // and % of integers."
    return ScheduleError.here(f"a trace cannot hold `{value!r}`", remedy)


def _expression(expr: Expr, names: Names) -> str:
    expr = without_widening(expr)
    if isinstance(expr, Var):
        return names.get(expr) or ("_" if isinstance(expr, ExprRV) else f"sch.size({python_value(expr.name, names)})")
    if isinstance(expr, IntImm | FloatImm | StringImm):
        return python_value(bool(expr.value) if expr.dtype == "bool" else expr.value, names)
    if expr.op not in OPERATORS:
        raise unrecordable(expr)
    return OPERATORS[expr.op].format(*(_expression(arg, names) for arg in expr.args))


def python_value(value: Any, names: Names) -> str:
    """Return an input, an attribute or a decision as an expression."""
    if isinstance(value, BlockRV | LoopRV):
        return names.get(value, "_")
    if isinstance(value, Expr):
        text = _expression(value, names)
        return text[1:-1] if text.startswith("(") else text
    if isinstance(value, IndexMap):
        own = {var: f"i{position}" for position, var in enumerate(value.initial_indices)}
        results = "".join(f"{python_value(index, {**names, **own})}, " for index in value.final_indices).rstrip()
        # Defaults carry handles into the lambda, which cannot see the local names of an `exec`.
        outer = [names.get(var, "sch") for index in value.final_indices for var in index.free if var not in own]
        carried = ["*", *(f"{name}={name}" for name in sorted(set(outer)))] if outer else []
        return f"lambda {', '.join([*own.values(), *carried])}: ({results})"
    if isinstance(value, str):
        return json.dumps(value) if value.isascii() else ascii(value)
    if isinstance(value, float):
        return repr(value) if math.isfinite(value) else f'float("{value}")'
    if isinstance(value, list | tuple):
        items = ", ".join(python_value(item, names) for item in value)
        return f"[{items}]" if isinstance(value, list) or len(value) < 2 else f"({items})"
    if isinstance(value, Mapping):
        return (
            "{"
            + ", ".join(f"{python_value(key, names)}: {python_value(item, names)}" for key, item in value.items())
            + "}"
        )
    if value is None or isinstance(value, int):
        return repr(value)
    raise unrecordable(value)
