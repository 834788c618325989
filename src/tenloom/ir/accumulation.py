"""What a reduction's update does to its accumulators, and the same update in float32 for 16-bit floats."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from tenloom.base.dtypes import HALVES
from tenloom.ir import ops
from tenloom.ir.calls import identity_of
from tenloom.ir.expr import CONDITIONALS, ZERO, Expr, Load, Var, node
from tenloom.ir.stmt import Block, BlockAxis, For, If, Let, LoopKind, Range, Seq, Stmt, Store
from tenloom.ir.visit import loads, map_children, map_own_expressions, subexpressions, substitute

_NEVER_ROUND = frozenset({"min", "max", *CONDITIONALS})


def store_to(cell: Load, value: Expr) -> Stmt:
    """Return the statement that writes a value to an element, in that element's dtype."""
    return Store(cell.source, cell.indices, ops.cast(cell.dtype, value))


def folded_in_lanes(cell: Load, op: str, var: Var, count: Any, term: Expr) -> Stmt:
    """Return a vectorized reduction of `term` over `var in range(count)` into an element."""
    step, span = Var("step", var.dtype), Range(ZERO, ops.as_index(ops.convert(count)))
    update = store_to(cell, ops.binary(op, cell, substitute(term, {var: step})))
    loop = For(
        var, span.min, span.extent, Block(op, (BlockAxis(step, span, var, True),), update), LoopKind.LANE_REDUCED
    )
    return Seq((store_to(cell, identity_of(op, cell.dtype)), loop))


def added_term(cell: Load, value: Expr) -> Expr | None:
    """Return what `value` adds to an element, or subtracts from it."""
    if value.op not in ("add", "sub"):
        return None
    left, right = value.args
    return right if left is cell else left if right is cell and value.op == "add" else None


def updates_of(block: Block) -> dict[Load, Expr]:
    """Return each accumulator of a reduction with its next value. Any other kind of block has none."""
    reducing = {axis.var for axis in block.axes if axis.reduces}
    body, named = block.body, dict[Var, Expr]()
    while isinstance(body, Let) or (isinstance(body, If) and body.otherwise is None):
        if isinstance(body, Let):
            named[body.var] = substitute(body.value, named)
        body = body.body
    parts = body.stmts if isinstance(body, Seq) else (body,)
    stores = {each.buffer: each for each in parts if isinstance(each, Store)}
    updates = {Load(each.buffer, each.indices): substitute(each.value, named) for each in stores.values()}
    if not reducing or len(stores) < len(parts):
        return {}
    if any(at.reads or not at.free.isdisjoint({*reducing, *named}) for cell in updates for at in cell.indices):
        return {}
    read = {load for load in loads(*updates.values()) if load.source in stores}
    return updates if read == updates.keys() else {}


def rounds_to_16_bits(*values: Expr, accumulators: Iterable[Expr]) -> bool:
    """Tell whether some values round what they compute from a 16-bit accumulator. A maximum does not."""
    narrow = {each for each in accumulators if each.dtype in HALVES}
    return bool(narrow) and any(
        part.dtype in HALVES and not narrow.isdisjoint(subexpressions(*part.args))
        for part in subexpressions(*values)
        if part.op not in _NEVER_ROUND
    )


def as_float32_term(term: Expr, *, is_added: bool) -> Expr:
    """Return a 16-bit operand of an update as float32. A conversion, or a product that is added, is not rounded."""
    if term.op == "cast" and term.args[0].dtype == "float32":
        return term.args[0]
    if term.op == "mul" and is_added:
        return ops.cast("float32", term.args[0]) * ops.cast("float32", term.args[1])
    return ops.cast("float32", term)


def in_float32(value: Expr, wide: Mapping[Expr, Expr]) -> Expr:
    """Compute in float32 what depends on some 16-bit values, each of which `wide` maps to a float32 one."""
    done: dict[Expr, Expr] = dict(wide)

    def visit(part: Expr) -> Expr:
        if part not in done:
            done[part] = widened(part, [visit(arg) for arg in part.args])
        return done[part]

    def widened(part: Expr, args: list[Expr]) -> Expr:
        if all(new is old for new, old in zip(args, part.args, strict=True)):
            return part
        if part.op == "reinterpret" or isinstance(part, Load):
            return part.with_args([ops.cast(old.dtype, new) for new, old in zip(args, part.args, strict=True)])
        dtype, is_added = "float32" if part.dtype in HALVES else part.dtype, part.op in ("add", "sub")
        if part.op == "cast":
            return ops.cast(dtype, args[0])
        args = [as_float32_term(arg, is_added=is_added) if arg.dtype in HALVES else arg for arg in args]
        return node(part.op, dtype, *args)

    return visit(value)


def update_in_float32(update: Stmt, wide: Mapping[Load, Expr], store: Callable[[Load, Expr], Stmt]) -> Stmt:
    """Rewrite a block's body to read each 16-bit accumulator as `wide` says, and to `store` its float32 value."""

    def visit(stmt: Stmt, known: Mapping[Expr, Expr]) -> Stmt:
        stmt = map_own_expressions(stmt, lambda expr: in_float32(expr, known))
        if isinstance(stmt, Store) and (cell := Load(stmt.buffer, stmt.indices)) in wide:
            return store(cell, ops.cast("float32", stmt.value))
        if isinstance(stmt, Let) and stmt.var.dtype in HALVES and stmt.value.dtype == "float32":
            var = Var(stmt.var.name, "float32")
            stmt, known = replace(stmt, var=var), {**known, stmt.var: var}
        return map_children(stmt, lambda child: visit(child, known))

    return visit(update, dict[Expr, Expr](wide.items()))


def narrow_accumulators(block: Block) -> list[Load]:
    """Return the 16-bit elements that a block accumulates in float32."""
    updates = updates_of(block)
    rounds = rounds_to_16_bits(*updates.values(), accumulators=updates)
    return [cell for cell in updates if rounds and cell.dtype in HALVES]
