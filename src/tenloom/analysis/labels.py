"""Checks what a block's axes claim, since whoever wrote the block may have labelled them wrongly.

Each predicate is true only if its claim is proved.
"""

from collections.abc import Collection, Iterator, Sequence

from tenloom.analysis.accesses import Access, Place, accesses
from tenloom.analysis.witnesses import deciding_variables, variables_of
from tenloom.arith.analyzer import Analyzer
from tenloom.ir.expr import CONDITIONALS, Expr, Load, Var
from tenloom.ir.stmt import Block, Buffer, Store
from tenloom.ir.visit import expressions, loads, subexpressions

COMMUTATIVE = frozenset({"add", "mul", "min", "max", "and", "or", "xor"})
_ORDERINGS = frozenset({"lt", "le", "gt", "ge"})


def reduction_variables(block: Block) -> frozenset[Var]:
    """Return the variables that move a block along its reduction but not to another cell."""
    reducing = variables_of(axis.value for axis in block.axes if axis.reduces)
    return reducing - variables_of(axis.value for axis in block.axes if not axis.reduces)


def over_domain(block: Block, analyzer: Analyzer | None = None) -> Place:
    """Return the place inside loops over each axis's whole domain, the spatial ones outermost."""
    place = Place(analyzer or Analyzer())
    for axis in sorted(block.axes, key=lambda axis: axis.reduces):
        place = place.over(axis.var, axis.domain.min, axis.domain.extent)
    return place


def conflicting_pairs(found: Sequence[Access]) -> Iterator[tuple[Access, Access]]:
    """Yield each write with itself and with every other access to its buffer, once a pair."""
    groups: dict[Buffer, dict[object, Access]] = {}
    for access in found:
        key = (access.writes, id(access.stmt), access.place, *map(id, access.indices))
        groups.setdefault(access.buffer, {}).setdefault(key, access)
    for group in groups.values():
        writes = [access for access in group.values() if access.writes]
        reads = [access for access in group.values() if not access.writes]
        for at, write in enumerate(writes):
            yield from ((write, other) for other in (*writes[at:], *reads))


def is_reduction(block: Block) -> bool:
    """Tell whether a block has reducing axes, and they only fold values into cells in a way that ignores order.

    The recognised updates are sums, products, minima, maxima, `and`, `or`, `xor`, and a choice by comparison
    with the cell, such as argmax. As with any reduction, order may change rounding and which of two ties wins.
    """
    reducing = {axis.var for axis in block.axes if axis.reduces}
    everything = accesses(block.body)
    outputs = {access.buffer for access in everything if access.writes and not access.is_inner}
    writes = [access for access in everything if access.writes and access.buffer in outputs]
    if not reducing or not writes or len(writes) > len(outputs) or _has_effects(block):
        return False
    updates: dict[Load, Expr] = {}
    for write in writes:
        place = write.place
        if not isinstance(write.stmt, Store) or write.by_address:
            return False
        cell = Load(write.buffer, [place.expanded(index) for index in write.indices])
        steering = [*cell.indices, *(place.expanded(each) for each in (*place.conditions, *deciding_variables(place)))]
        steering += [end for loop in place.loops for end in (loop.min, loop.extent)]
        if reducing & cell.free or _reads(outputs, *steering):
            return False
        updates[cell] = place.expanded(write.stmt.value)
    # An output may be read only by the updates, and no loop may come between the read and the write.
    inner_loops = {_real_loops(write.place) for write in writes}
    for access in everything:
        if not access.writes and access.buffer in outputs:
            in_other_store = isinstance(access.stmt, Store) and all(access.stmt is not write.stmt for write in writes)
            if in_other_store or _real_loops(access.place) not in inner_loops:
                return False
    if all(_combiner(cell, value, outputs) for cell, value in updates.items()):
        return True
    # A choice must be made for all cells before any of them changes.
    first_write = everything.index(writes[0])
    decided_first = not any(each.buffer in outputs and not each.writes for each in everything[first_write:])
    return decided_first and _is_choice(updates, outputs)


def _real_loops(place: Place) -> tuple[Var, ...]:
    return tuple(loop.var for loop in place.loops if loop.var not in place.fetched)


def _has_effects(block: Block) -> bool:
    return any(part.op in ("call_extern", "call_packed") for part in subexpressions(*expressions(block.body)))


def _reads(buffers: Collection[Buffer], *exprs: Expr) -> bool:
    return any(load.source in buffers for load in loads(*exprs))


def _combiner(cell: Load, value: Expr, outputs: Collection[Buffer]) -> str | None:
    """Return the operator, if `value` is `cell` combined by it with operands that read no output."""
    if value.op not in (*COMMUTATIVE, "sub"):
        return None
    operator = "add" if value.op == "sub" else value.op
    for total, operand in (value.args,) if value.op == "sub" else (value.args, value.args[::-1]):
        if not _reads(outputs, operand) and (total is cell or _combiner(cell, total, outputs) == operator):
            return operator
    return None


def _is_choice(updates: dict[Load, Expr], outputs: Collection[Buffer]) -> bool:
    """Tell whether each cell keeps its value or takes a new one, as one cell compares with its new one."""
    offers: dict[Expr, Expr] = {}
    for cell, value in updates.items():
        others = [arg for arg in value.args[1:] if arg is not cell]
        if value.op not in CONDITIONALS or len(others) != 1 or _reads(outputs, others[0]):
            return False
        offers[cell] = others[0]

    def preference(condition: Expr, keeps: bool) -> tuple[Expr, bool] | None:
        """Return the cell that decides, and whether its greater value wins."""
        if condition.op == "or" and condition.args[1].op == "and":
            tie, tiebreak = condition.args[1].args
            same_pair = {*map(id, tie.args)} == {*map(id, condition.args[0].args)}
            if tie.op != "eq" or not same_pair or preference(tiebreak, keeps) is None:
                return None
            condition = condition.args[0]
        if condition.op in _ORDERINGS:
            for side, (cell, offer) in enumerate((condition.args, condition.args[::-1])):
                if offers.get(cell) is offer:
                    return cell, (condition.op[0] == "g") ^ bool(side) ^ (not keeps)
        return None

    found = [preference(value.args[0], value.args[1] is cell) for cell, value in updates.items()]
    return None not in found and len({(id(each[0]), each[1]) for each in found if each}) == 1
