"""Walking and rebuilding graphs, with no recursion, since a model may be any number of layers deep."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tenloom.relay import limits
from tenloom.relay.expr import Call, Expr, Function, Tuple, Var, layer


def post_order(root: Expr, enter: Callable[[Expr], bool] = lambda node: True) -> list[Expr]:
    """Return each node once, after its operands, leaving out what lies behind nodes that `enter` rejects."""
    ordered: list[Expr] = []
    seen: set[Expr] = set()
    pending = [(root, False)]
    while pending:
        node, operands_done = pending.pop()
        if operands_done:
            ordered.append(node)
        elif node not in seen and enter(node):
            seen.add(node)
            if len(seen) > limits.MAX_NODES:
                raise limits.too_large(f"the graph has more than {limits.MAX_NODES} nodes")
            pending.append((node, True))
            pending.extend((operand, False) for operand in reversed(node._operands))
    return ordered


def rebuilt(node: Expr, operands: Sequence[Expr]) -> Expr:
    """Return a node on new operands, or the node itself if they are its own."""
    same = all(new is old for new, old in zip(operands, node._operands, strict=True))
    return node if same else node._with_operands(operands)


def rewrite(root: Any, rule: Callable[[Any, Any], Expr]) -> Any:
    """Replace each node, operands first, by `rule(node on its new operands, node as it was)`.

    Calls that the rule makes take the name of the layer that they replace.
    """
    done: dict[Expr, Expr] = {}
    for node in post_order(root):
        current = rebuilt(node, [done[operand] for operand in node._operands])
        if isinstance(node, Call):
            with layer(node.origin):
                done[node] = rule(current, node)
        else:
            done[node] = rule(current, node)
    return done[root]


def users(root: Expr) -> dict[Expr, list[Expr]]:
    """Return every node, in post-order, with the distinct nodes that take it as an operand."""
    found: dict[Expr, list[Expr]] = {}
    for node in post_order(root):
        found[node] = []
        for operand in dict.fromkeys(node._operands):
            found[operand].append(node)
    return found


def free_vars(expr: Expr) -> list[Var]:
    """Return the variables that a graph uses and does not bind, in order of first use."""
    nodes = post_order(expr)
    bound = {param for node in nodes if isinstance(node, Function) for param in node.params}
    return [node for node in nodes if isinstance(node, Var) and node not in bound]


def bind(expr: Any, binds: Mapping[Var, Expr]) -> Any:
    """Replace variables by values. A function loses those parameters, and gains the values' variables."""
    if not isinstance(expr, Function):
        return rewrite(expr, lambda node, _: binds.get(node, node))
    kept = [param for param in expr.params if param not in binds]
    gained = [each for param in expr.params if param in binds for each in free_vars(binds[param])]
    return expr._with(dict.fromkeys([*kept, *gained]), bind(Tuple(expr._operands), binds).fields)
