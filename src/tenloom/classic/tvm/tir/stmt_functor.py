"""`tvm.tir.stmt_functor`: visiting and rewriting the statements and expressions of a function's body."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from tenloom.base.errors import ProgramError
from tenloom.base.limits import deep_recursion
from tenloom.classic.tvm.tir import expr as classic_expressions
from tenloom.classic.tvm.tir import stmt as classic_statements
from tenloom.ir import ops, visit
from tenloom.ir.expr import Expr, Var
from tenloom.ir.stmt import Stmt

__all__ = ["ir_transform", "post_order_visit", "pre_order_visit", "substitute"]

_Callback = Callable[[Any], Any]


def _parts(node: Any) -> Iterable[Any]:
    if isinstance(node, Expr):
        return node.args
    if isinstance(node, Stmt):
        return *visit.own_expressions(node), *visit.children(node)
    raise ProgramError.here(f"{type(node).__name__} is no statement or expression", "Pass f.body.")


@deep_recursion()
def _walk(root: Any, enter: _Callback, leave: _Callback) -> None:
    seen: set[int] = set()

    def walk(node: Any) -> None:
        if id(node) not in seen:
            seen.add(id(node))
            if enter(node):
                for part in _parts(node):
                    walk(part)
                leave(node)

    walk(root)


def post_order_visit(stmt: Any, fvisit: _Callback) -> None:
    """Call a function on each distinct statement and expression, those inside first."""
    _walk(stmt, lambda _: True, fvisit)


def pre_order_visit(stmt: Any, fvisit: _Callback) -> None:
    """Call a function on each distinct node, those outside first. It returns whether to look inside."""
    _walk(stmt, fvisit, lambda _: None)


def _kind_named(key: str) -> type:
    name = key.removeprefix("tir.")
    kind = getattr(classic_statements, name, None) or getattr(classic_expressions, name, None)
    if not isinstance(kind, type):
        raise ProgramError.here(f"there is no kind of node named {key!r}", 'One is "tir.For".')
    return kind


@deep_recursion()
def ir_transform(
    stmt: Any, preorder: _Callback | None, postorder: _Callback | None, only_enable: Iterable[str] | None = None
) -> Any:
    """Replace each node by what a callback returns for it, unless that is None.

    What `preorder` replaces is not looked into. `only_enable` names the kinds of node that the callbacks see.
    """
    kinds = tuple(map(_kind_named, only_enable or ())) or object

    def ask(callback: _Callback | None, node: Any) -> Any:
        answer = callback(node) if callback is not None and isinstance(node, kinds) else None
        if answer is None:
            return None
        return ops.convert(answer) if isinstance(node, Expr) else classic_statements.stmt_seq(answer)

    def transform(node: Any) -> Any:
        if (replacement := ask(preorder, node)) is not None:
            return replacement
        old = list(_parts(node))
        new = {id(part): transform(part) for part in old}
        # Callbacks recognise by identity the nodes that a visit found, so those that are unchanged are kept.
        if any(new[id(part)] is not part for part in old):
            if isinstance(node, Expr):
                node = visit.rebuilt(node, [new[id(part)] for part in old])
            else:
                node = visit.map_own_expressions(node, lambda part: new[id(part)])
                node = visit.map_children(node, lambda part: new[id(part)])
        replacement = ask(postorder, node)
        return node if replacement is None else replacement

    return transform(stmt)


@deep_recursion()
def substitute(node: Any, vmap: Mapping[Var, Any]) -> Any:
    """Replace variables throughout a statement or an expression."""
    values = {var: ops.convert(value) for var, value in vmap.items()}
    return visit.substitute_in(node, values) if isinstance(node, Stmt) else visit.substitute(ops.convert(node), values)
