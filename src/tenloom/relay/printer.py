"""Graphs as text, one line for each value. `parser.py` reads it back."""

import base64
import json
import textwrap
from collections.abc import Collection, Mapping
from typing import Any

from tenloom.ir import expr as scalar
from tenloom.ir.expr_text import ExpressionWriter
from tenloom.relay.control import HostOp
from tenloom.relay.expr import Call, Constant, Expr, Function, If, Tuple, TupleGetItem, Var
from tenloom.relay.macros import MacroCall
from tenloom.relay.types import TensorType, TupleType, Type
from tenloom.relay.visit import free_vars, post_order


class _Printer:
    """`complete` adds all that reading back needs. Arrays are given only if `with_data`.

    The attributes in `implied` are always left out where they have their defaults.
    """

    def __init__(self, complete: bool, with_data: bool, implied: Collection[str]) -> None:
        self._complete, self._with_data, self._implied = complete, with_data, implied
        self._sizes = ExpressionWriter()
        self._names: dict[Expr, str] = {}
        self._taken: set[str] = set()

    def _variable(self, var: Var) -> str:
        if var not in self._names:
            name = var.name_hint
            while name in self._taken:
                name += "_"
            self._taken.add(name)
            self._names[var] = f"%{name if name.isidentifier() else json.dumps(name)}"
        return self._names[var]

    def _value(self, value: Any) -> str:
        if isinstance(value, scalar.Expr):
            return self._sizes.position(value).text if value.is_index else self._sizes.text(value)
        if isinstance(value, tuple | list):
            return f"[{', '.join(map(self._value, value))}]"
        if isinstance(value, Mapping):
            return f"{{{', '.join(f'{self._value(key)}: {self._value(item)}' for key, item in value.items())}}}"
        return json.dumps(value) if isinstance(value, str) else repr(value)

    def _type(self, whole: Type) -> str:
        if isinstance(whole, TupleType):
            return f"({', '.join(map(self._type, whole.fields))})"
        return f"{whole.dtype}{self._value(whole.shape)}" if isinstance(whole, TensorType) else repr(whole)

    def _typed(self, text: str, node: Expr, separator: str) -> str:
        return text if node._type is None else f"{text}{separator}{self._type(node._type)}"

    def _keywords(self, values: Mapping[str, Any]) -> list[str]:
        return [f"{name}={self._value(value)}" for name, value in values.items()]

    def _attributes(self, call: Call | MacroCall) -> Mapping[str, Any]:
        """A default that comes before an argument is shown, or the argument would seem to stand in its place."""
        parameters, shown, is_needed = call.op._signature.parameters, set(), False
        for name, parameter in reversed(list(parameters.items())):
            is_needed |= name not in call.attrs
            is_wanted = is_needed or (self._complete and name not in self._implied)
            if name in call.attrs and (is_wanted or repr(call.attrs[name]) != repr(parameter.default)):
                shown.add(name)
        return {name: value for name, value in call.attrs.items() if name in shown}

    def _definition(self, node: Expr, operands: list[str]) -> str:
        match node:
            case Constant():
                data = base64.b64encode(node._array.tobytes()).decode()
                return f'const({self._type(node.checked_type)}, "{data}")'
            case MacroCall(op=Function()):
                return f"{self.function(node.op, with_attributes=True)}({', '.join(operands)})"
            case Call() | MacroCall():
                return f"{node.op.name}({', '.join([*operands, *self._keywords(self._attributes(node))])})"
            case Tuple():
                return f"({', '.join(operands)}{',' * (len(operands) == 1)})"
            case TupleGetItem():
                return f"{operands[0]}.{node.index}"
            case If():
                return f"{operands[1]} if {operands[0]} else {operands[2]}"
            case HostOp():
                sizes = f" defines {', '.join(map(self._value, node.sizes))}" if node.sizes else ""
                functions = "".join("\n" + textwrap.indent(self.function(each), "  ") for each in node.functions)
                return f"{node.name}({', '.join(operands)}){sizes}{functions}"
        assert isinstance(node, Function)
        return f"fn({', '.join(map(self._variable, node.params))}) {{ {operands[-1]} }}"

    def lines(self, *roots: Expr) -> list[str]:
        names: dict[Expr, str] = {}
        lines: list[str] = []
        for node in post_order(Tuple(roots))[:-1]:
            if isinstance(node, Var):
                names[node] = self._variable(node)
            elif isinstance(node, Constant) and not node.checked_type.shape:
                names[node] = f"{node._array.dtype}({node._array})"
            elif isinstance(node, Constant) and not self._with_data:
                names[node] = f"const({node._type})"
            else:
                names[node] = f"%{len(lines)}"
                definition = self._definition(node, [names[operand] for operand in node._operands])
                lines.append(self._typed(f"{names[node]} = {definition}", node, "  // "))
        return "\n".join([*lines, names[roots[-1]]]).split("\n")

    def declarations(self, root: Expr) -> list[str]:
        return [self._typed(f"free_var {self._variable(var)}", var, ": ") for var in free_vars(root)]

    def function(self, root: Function, name: str = "", *, with_attributes: bool = False) -> str:
        params = [self._typed(self._variable(param), param, ": ") for param in root.params]
        params += self._keywords(root.attrs) if self._complete or with_attributes else []
        checks = [
            f"require {self._value(each.condition)}" + f", {json.dumps(each.message)}" * self._complete
            for each in root.requirements
        ]
        head = f"def @{name if name.isidentifier() else json.dumps(name)}" if name else "fn"
        return "\n  ".join([f"{head}({', '.join(params)}) {{", *checks, *self.lines(*root._operands)]) + "\n}"


def format_graph(
    root: Expr, name: str = "", *, complete: bool = False, with_data: bool = False, implied: Collection[str] = ()
) -> str:
    """Return a graph as text, with the types that are known so far."""
    printer = _Printer(complete, with_data, implied)
    lines = printer.declarations(root) if complete else []
    return "\n".join([*lines, *([printer.function(root, name)] if isinstance(root, Function) else printer.lines(root))])


def to_text(graph: Expr | Mapping[str, Function], *, with_data: bool = True, implied: Collection[str] = ()) -> str:
    """Return a value, a function or a module of graphs as `from_text` reads it: with every attribute and constant."""
    graphs = {"": graph} if isinstance(graph, Expr) else graph
    return "\n\n".join(
        format_graph(each, name, complete=True, with_data=with_data, implied=implied) for name, each in graphs.items()
    )
