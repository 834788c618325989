"""`tvm.relay.expr_functor`: walking a graph with a method for each kind of node."""

from typing import Any

from tenloom.base.errors import ArgumentError
from tenloom.base.limits import deep_recursion
from tenloom.classic.tvm.relay._macros import called
from tenloom.classic.tvm.relay._modules import GlobalVar
from tenloom.relay.control import HostOp
from tenloom.relay.expr import Call, Constant, Expr, Function, If, Tuple, TupleGetItem, Var, layer
from tenloom.relay.macros import MacroCall
from tenloom.relay.operator import Operator
from tenloom.relay.visit import rebuilt

__all__ = ["ExprFunctor", "ExprMutator", "ExprVisitor"]

_METHODS = {
    Call: "visit_call",
    MacroCall: "visit_call",
    Var: "visit_var",
    Constant: "visit_constant",
    Operator: "visit_op",
    Function: "visit_function",
    Tuple: "visit_tuple",
    TupleGetItem: "visit_tuple_getitem",
    If: "visit_if",
    GlobalVar: "visit_global_var",
    HostOp: "_visit_host_op",
}


class ExprFunctor:
    """Calls the `visit_…` method for a node's kind, once for each node."""

    def __init__(self) -> None:
        self.memo_map: dict[Any, Any] = {}

    def visit(self, expr: Any) -> Any:
        """Return what the method for this node returns, or returned."""
        if expr not in self.memo_map:
            name = next((name for kind, name in _METHODS.items() if isinstance(expr, kind)), None)
            if name is None:
                remedy = 'Of a module, visit mod["main"].'
                raise ArgumentError.here(f"a {type(expr).__name__} is not part of a graph", remedy)
            if not hasattr(self, name):
                raise NotImplementedError(f"{type(self).__name__} has no {name}")
            with deep_recursion():
                self.memo_map[expr] = getattr(self, name)(expr)
        return self.memo_map[expr]


class ExprVisitor(ExprFunctor):
    """Visits every node. A subclass overrides the methods for the nodes that it looks for."""

    def _visit_operands(self, node: Expr) -> None:
        for operand in node._operands:
            self.visit(operand)

    visit_var = visit_constant = visit_tuple = visit_tuple_getitem = visit_if = _visit_host_op = _visit_operands

    def visit_op(self, op: Operator) -> None:
        """Visit an operator, which has no parts."""

    visit_global_var = visit_op

    def visit_call(self, call: Call) -> None:
        """Visit the operator, then the arguments."""
        self.visit(call.op)
        self._visit_operands(call)

    def visit_function(self, fn: Function) -> None:
        """Visit the parameters, then the body."""
        for node in (*fn.params, *fn._operands):
            self.visit(node)


class ExprMutator(ExprFunctor):
    """Rebuilds a graph from what the methods return. What does not change stays the same node."""

    def _rebuilt(self, node: Expr) -> Expr:
        return rebuilt(node, [self.visit(operand) for operand in node._operands])

    visit_var = visit_constant = visit_tuple = visit_tuple_getitem = visit_if = _visit_host_op = _rebuilt

    def visit_op(self, op: Operator) -> Operator:
        """Return the operator."""
        return op

    visit_global_var = visit_op

    def visit_call(self, call: Call) -> Any:
        """Return the call, of the visited operator on the visited arguments."""
        op, result = self.visit(call.op), self._rebuilt(call)
        if op is call.op:
            return result
        with layer(call.origin):
            return called(op, result._operands, call.attrs) if isinstance(op, Operator) else op(*result._operands)

    def visit_function(self, fn: Function) -> Expr:
        """Return the function, with the visited parameters and body."""
        params, operands = tuple(map(self.visit, fn.params)), tuple(map(self.visit, fn._operands))
        return fn if (params, operands) == (fn.params, fn._operands) else fn._with(params, operands)
