"""`tvm.relay.analysis`."""

import collections
import math
from collections.abc import Callable
from typing import Any

from tenloom.classic import absent
from tenloom.classic.paths import add_submodules
from tenloom.classic.tvm.ir.base import structural_hash
from tenloom.classic.tvm.relay._macros import name_of
from tenloom.classic.tvm.relay._rewrites import group_of
from tenloom.classic.tvm.relay.expr_functor import ExprVisitor
from tenloom.ir.stmt import IRModule
from tenloom.relay.expr import Call, Constant, Expr, Function, Tuple, Var
from tenloom.relay.functions import main_function, written_function
from tenloom.relay.inference import instance_of
from tenloom.relay.passes.constants import leaves
from tenloom.relay.passes.fusion import fuse
from tenloom.relay.patterns import Pattern, pattern_of
from tenloom.relay.types import TensorType, tensor_types
from tenloom.relay.visit import free_vars, post_order
from tenloom.te.tensor import ComputeOp
from tenloom.te.tensor import post_order as stages_of

__all__ = [
    "all_dtypes", "all_vars", "bound_vars", "check_constant", "count_layers", "extract_intermdeiate_expr", "free_vars",
    "get_total_mac_number", "list_op_freqs", "post_order_visit", "well_formed",
]  # fmt: skip
__all__ += [
    "all_type_vars",
    "bound_type_vars",
    "check_basic_block_normal_form",
    "extract_fused_functions",
    "free_type_vars",
]


def _calls(graph: Any) -> list[Call]:
    return [node for node in post_order(main_function(graph)) if isinstance(node, Call)]


def post_order_visit(expr: Expr, fvisit: Callable[[Any], Any]) -> None:
    """Call a function once with each node and each operator, after its parts."""

    class Visitor(ExprVisitor):
        def visit(self, expr: Any) -> None:
            if expr not in self.memo_map:
                super().visit(expr)
                fvisit(expr)

    Visitor().visit(expr)


def bound_vars(expr: Expr) -> list[Var]:
    """Return the parameters of every function, the outermost first."""
    return [param for node in reversed(post_order(expr)) if isinstance(node, Function) for param in node.params]


def all_vars(expr: Expr) -> list[Var]:
    """Return every variable, bound or free."""
    return list(dict.fromkeys([*bound_vars(expr), *free_vars(expr)]))


def free_type_vars(expr: Expr, mod: Any = None) -> list[Any]:
    """Return the type variables, of which no graph has any."""
    return []


bound_type_vars = all_type_vars = free_type_vars


def well_formed(expr: Expr) -> bool:
    """Tell whether each variable is a parameter of at most one function."""
    bound = bound_vars(expr)
    return len(bound) == len(set(bound))


def check_basic_block_normal_form(expr: Expr) -> bool:
    """Tell whether each value has a scope. It has: what only one branch of an `If` needs belongs to that branch."""
    return isinstance(expr, Expr)


def check_constant(expr: Expr) -> bool:
    """Tell whether a value is a constant, or a tuple of them."""
    return all(isinstance(leaf, Constant) for leaf in leaves(expr))


def all_dtypes(expr: Expr) -> set[str]:
    """Return the dtypes of all the values in a graph."""
    values = [node for node in post_order(expr) if not isinstance(node, Function | Tuple)]
    return {kind.dtype for node in values for kind in tensor_types(node.checked_type)}


def list_op_freqs(mod: Any) -> dict[str, int]:
    """Return how many calls of each operator `main` has."""
    names: list[str] = []
    post_order_visit(written_function(mod), lambda node: names.append(name_of(node)))
    return dict(collections.Counter(filter(None, names)))


def count_layers(expr: Any, valid_ops: list[str]) -> int:
    """Return the most calls of some operators that lie on one path through a graph."""
    function, depth = written_function(expr), dict[Expr, int]()
    for node in post_order(function):
        counts = name_of(node) in valid_ops
        depth[node] = counts + max((depth[operand] for operand in node._operands), default=0)
    return depth[function]


def get_total_mac_number(expr: Any) -> int:
    """Return the multiply-adds of a graph's convolutions and matrix products."""
    total = 0
    for call in _calls(expr):
        if pattern_of(call) in (Pattern.CONTRACTION, Pattern.WINDOW) and len(call.args) > 1:
            for op in stages_of(tensor.op for tensor in instance_of(call).outputs):
                if isinstance(op, ComputeOp) and op.reduce_axis:
                    extents = [*op.shape, *(span.extent for span in op.formula.spans.values())]
                    total += math.prod(TensorType(extents).concrete_shape)
    return total


def extract_fused_functions(mod: Any) -> dict[str, Function]:
    """Return each distinct group of calls that makes a kernel, as a function, by its structural hash."""
    groups = map(group_of, _calls(fuse(main_function(mod))))
    return {str(structural_hash(group)): group for group in groups}


def extract_intermdeiate_expr(mod: Any, expr_id: int) -> IRModule:
    """Return a module that computes the value that is printed as `%expr_id`. The spelling is classic TVM's."""
    values = [node for node in post_order(written_function(mod).body) if not isinstance(node, Var | Constant)]
    return IRModule.from_expr(values[expr_id])


__path__: list[str] = []  # So that absent modules import from inside it.
__getattr__ = absent.attributes(__name__)
add_submodules(__name__, "analysis")
