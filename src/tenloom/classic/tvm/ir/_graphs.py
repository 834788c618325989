"""Graphs as lists of text, a line for each node, so that structural equality can compare them."""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from tenloom.ir import expr as scalar
from tenloom.ir.stmt import IRModule
from tenloom.ir.visit import subexpressions, substitute
from tenloom.relay.control import HostOp
from tenloom.relay.expr import Call, Constant, Expr, Function, TupleGetItem, Var
from tenloom.relay.macros import MacroCall
from tenloom.relay.printer import to_text
from tenloom.relay.types import FuncType, TensorType, TupleType, Type
from tenloom.relay.visit import free_vars, post_order
from tenloom.runtime import NDArray


class _Outline:
    def __init__(self, *, map_sizes: bool = True) -> None:
        self._map_sizes = map_sizes
        self._sizes: dict[scalar.Var, scalar.Expr] = {}

    def text(self, value: Any) -> str:
        """Spell an attribute or a type, with symbolic sizes named in the order that they appear."""
        if isinstance(value, scalar.Var) and value.name == "any":
            return "?"
        if isinstance(value, scalar.Expr):
            for part in subexpressions(value):
                if isinstance(part, scalar.Var):
                    self._sizes.setdefault(
                        part, scalar.Var(f"n{len(self._sizes) if self._map_sizes else part.serial}", part.dtype)
                    )
            return str(value.value if isinstance(value, scalar.IntImm) else substitute(value, self._sizes))
        if isinstance(value, TensorType):
            return f"{value.dtype}{self.text(value.shape)}"
        if isinstance(value, FuncType):
            return f"fn{self.text(value.arg_types)} -> {self.text(value.ret_type)}"
        if isinstance(value, TupleType):
            return self.text(value.fields)
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(self.text, value))}]"
        if isinstance(value, Mapping):
            return ", ".join(f"{key}={self.text(value[key])}" for key in sorted(value) if key != "global_symbol")
        if isinstance(value, np.ndarray | NDArray):
            array = np.asarray(value)
            content = array.tolist() if array.size <= 8 else hashlib.sha256(array.tobytes()).hexdigest()
            return f"{array.dtype}{list(array.shape)} {content}"
        if isinstance(value, bool | float):  # Classic TVM keeps any number as a double, and compares to 1e-9.
            return f"{round(value, 9) + 0:.17g}"
        return repr(value)

    def lines(self, root: Expr, map_free_vars: bool) -> list[str]:
        params = root.params if isinstance(root, Function) else ()
        free = set() if map_free_vars else set(free_vars(root))
        spelled: dict[Expr, str] = {}
        lines: list[str] = []
        for node in dict.fromkeys([*params, *post_order(root)]):
            if isinstance(node, Constant):  # Equal constants are the same, shared or not.
                spelled[node] = f"const({self.text(node.numpy())})"
                continue
            spelled[node] = f"%{len(lines)}"
            head, details = type(node).__name__, ""
            if isinstance(node, Var):
                details = self.text(node.type_annotation) + f", the free {node.name_hint} at {id(node):#x}" * (
                    node in free
                )
            elif isinstance(node, MacroCall) and isinstance(node.op, Function):
                head = f"{{{'; '.join(self.lines(node.op, map_free_vars))}}}"
            elif isinstance(node, Call | MacroCall):
                head, details = node.op.name, self.text(node.attrs)
            elif isinstance(node, HostOp):
                head, details = node.name, self.text(getattr(node, "attrs", {}))
            elif isinstance(node, TupleGetItem):
                details = str(node.index)
            elif isinstance(node, Function):
                details = f"{[spelled.get(param) for param in node.params]} {self.text(node.attrs)}"
            lines.append(f"{spelled[node]} = {head}({', '.join([*map(spelled.__getitem__, node._operands), details])})")
        return [*lines, f"return {spelled[root]}"]


def outlined(value: Any, map_free_vars: bool) -> Any:
    """Return a value with each graph in it replaced by its lines."""
    if isinstance(value, Expr):
        return _Outline().lines(value, map_free_vars)
    if isinstance(value, Type):
        return [_Outline(map_sizes=map_free_vars).text(value)]
    if isinstance(value, Mapping):
        return {key: outlined(item, map_free_vars) for key, item in value.items()}
    return [outlined(item, map_free_vars) for item in value] if isinstance(value, list | tuple) else value


def stored_text(value: Any) -> str | None:
    """Return the text of a graph or of a module of them, and None for anything else."""
    parts = list(value.values()) if isinstance(value, IRModule) else [value]
    if not parts or not all(isinstance(part, Expr) for part in parts):
        return None
    return to_text(value)
