"""Graphs as text, one line for each value."""

import json
import textwrap

from tenloom.relay.control import HostOp
from tenloom.relay.expr import Call, Constant, Expr, Function, If, Tuple, TupleGetItem, Var
from tenloom.relay.visit import post_order


def _variable(name: str) -> str:
    return f"%{name if name.isidentifier() else json.dumps(name)}"


def _typed(text: str, node: Expr, separator: str) -> str:
    return text if node._type is None else f"{text}{separator}{node._type}"


def _definition(node: Expr, operands: list[str]) -> str:
    match node:
        case Call():
            parameters = node.op._signature.parameters
            changed = {name: v for name, v in node.attrs.items() if repr(v) != repr(parameters[name].default)}
            return f"{node.op.name}({', '.join([*operands, *(f'{name}={v!r}' for name, v in changed.items())])})"
        case Tuple():
            return f"({', '.join(operands)}{',' * (len(operands) == 1)})"
        case TupleGetItem():
            return f"{operands[0]}.{node.index}"
        case If():
            return f"{operands[1]} if {operands[0]} else {operands[2]}"
        case HostOp():
            sizes = f" defines {', '.join(size.name for size in node.sizes)}" if node.sizes else ""
            functions = "".join("\n" + textwrap.indent(format_graph(each), "  ") for each in node.functions)
            return f"{node.name}({', '.join(operands)}){sizes}{functions}"
    assert isinstance(node, Function)
    return f"fn({', '.join(_variable(param.name_hint) for param in node.params)}) {{ {operands[-1]} }}"


def _lines(*roots: Expr) -> list[str]:
    names: dict[Expr, str] = {}
    lines: list[str] = []
    for node in post_order(Tuple(roots))[:-1]:
        if isinstance(node, Var):
            names[node] = _variable(node.name_hint)
        elif isinstance(node, Constant):
            names[node] = f"const({node._type})" if node.checked_type.shape else f"{node._array.dtype}({node._array})"
        else:
            names[node] = f"%{len(lines)}"
            definition = _definition(node, [names[operand] for operand in node._operands])
            lines.append(_typed(f"{names[node]} = {definition}", node, "  // "))
    return "\n".join([*lines, names[roots[-1]]]).split("\n")


def format_graph(root: Expr, name: str = "") -> str:
    """Return a graph as text, with the types that are known so far."""
    if not isinstance(root, Function):
        return "\n".join(_lines(root))
    params = ", ".join(_typed(_variable(param.name_hint), param, ": ") for param in root.params)
    body = [*(f"require {each.condition}" for each in root.requirements), *_lines(*root._operands)]
    return "\n  ".join([f"{f'def @{name}' if name else 'fn'}({params}) {{", *body]) + "\n}"
