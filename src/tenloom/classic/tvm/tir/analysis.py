"""`tvm.tir.analysis`."""

from collections.abc import Mapping, Sequence
from typing import Any

from tenloom.analysis.regions import block_reads, block_writes
from tenloom.analysis.verify import size_variables, verify_structure
from tenloom.base.errors import TenloomError
from tenloom.classic import absent
from tenloom.ir import ops
from tenloom.ir.expr import Expr, Var
from tenloom.ir.stmt import Allocate, Block, Buffer, BufferRegion, For, IRModule, Let, PrimFunc, Stmt, View
from tenloom.ir.visit import buffers_written, children, own_expressions, statements, subexpressions

__all__ = [
    "expr_deep_equal", "find_anchor_block", "get_block_read_write_region", "is_pure_function", "undefined_vars",
    "verify_well_formed",
]  # fmt: skip


def _functions(obj: PrimFunc | IRModule) -> list[PrimFunc]:
    return [each for each in (obj.values() if isinstance(obj, IRModule) else [obj]) if isinstance(each, PrimFunc)]


def expr_deep_equal(lhs: Any, rhs: Any) -> bool:
    """Tell whether two expressions are the same, with the very same variables."""
    return ops.convert(lhs) is ops.convert(rhs)


def verify_well_formed(obj: PrimFunc | IRModule, assert_mode: bool = True) -> bool:
    """Tell whether every name is in scope, and every rank and dtype is right. In `assert_mode`, raise if not."""
    try:
        for function in _functions(obj):
            verify_structure(function)
    except TenloomError:
        if assert_mode:
            raise
        return False
    return True


def _defined_by(stmt: Stmt) -> frozenset[Var]:
    if isinstance(stmt, Allocate | View):
        buffers = stmt.buffers if isinstance(stmt, Allocate) else [stmt.buffer]
        layouts = [part for each in buffers for part in (*each.strides, each.elem_offset)]
        return frozenset(part for part in layouts if isinstance(part, Var))
    if isinstance(stmt, Block):
        return frozenset(axis.var for axis in stmt.axes)
    return frozenset([stmt.var] if isinstance(stmt, For | Let) else [])


def _free(node: Stmt | Expr) -> frozenset[Var]:
    if isinstance(node, Expr):
        return node.free
    inside = frozenset[Var]().union(*map(_free, children(node))) - _defined_by(node)
    return inside.union(*map(_free, own_expressions(node)))


def undefined_vars(node: Any, defs: Sequence[Var] | None = None) -> list[Var]:
    """Return the variables that a statement or an expression uses and does not define, oldest first."""
    found = _free(node.body) - size_variables(node) if isinstance(node, PrimFunc) else _free(node)
    return sorted(found - set(defs or ()), key=lambda var: var.serial)


def get_block_read_write_region(block: Block, buffer_var_map: Mapping[Any, Buffer]) -> list[list[BufferRegion]]:
    """Return what a block's statements read and write of some buffers, whatever the block declares."""
    bare, wanted = Block(block.name, block.axes, block.body, init=block.init), set(buffer_var_map.values())
    return [[each for each in regions(bare) if each.buffer in wanted] for regions in (block_reads, block_writes)]


def find_anchor_block(mod: IRModule) -> Block | None:
    """Return the reduction block with the most instances, if there is one."""
    blocks = [each for function in _functions(mod) for each in statements(function.body) if isinstance(each, Block)]

    def instances(block: Block) -> int:
        return getattr(ops.product(axis.domain.extent for axis in block.axes), "value", 0)

    return max((block for block in blocks if block.init is not None), key=instances, default=None)


def is_pure_function(func: PrimFunc) -> bool:
    """Tell whether a function writes no argument and calls nothing that has an effect."""
    roots = [expr for stmt in statements(func.body) for expr in own_expressions(stmt)]
    calls = any(part.op in ("call_extern", "call_packed") for part in subexpressions(*roots))
    return not calls and buffers_written(func.body).isdisjoint(func.params)


__getattr__ = absent.attributes(__name__)
