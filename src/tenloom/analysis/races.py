"""Finds iterations of a parallel, vectorized or thread-bound loop that have a data race."""

import functools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from tenloom.analysis.accesses import Access, Place, accesses, anywhere_in
from tenloom.analysis.cover import cover_depths
from tenloom.analysis.dependence import Dependence, dependence_witness, variables_outside
from tenloom.analysis.labels import conflicting_pairs, is_reduction, reduction_variables
from tenloom.analysis.threads import has_shared_scope, is_thread_loop, is_virtual, is_within_block
from tenloom.analysis.witnesses import variables_of
from tenloom.base.errors import explain, user_line
from tenloom.ir.expr import Expr, Var, constant_value
from tenloom.ir.matrices import STORE, instruction_in
from tenloom.ir.stmt import Buffer, Evaluate, For, LoopKind, Store, While
from tenloom.ir.visit import buffers_written, expressions, subexpressions

# The annotation by which a user vouches for a loop whose iterations cannot be proved independent.
INDEPENDENT = "independent"
_WARP = 32


class RaceWarning(UserWarning):
    """The iterations of a loop that run at once could not be proved independent."""


class Race(NamedTuple):
    """A conflict between iterations. It is `certain` if two were found that conflict; else it was not ruled out."""

    certain: bool
    message: str
    of_order: bool = True  # It cannot happen if the iterations run one after another.


def _shares_memory(loop: For) -> bool:
    return is_thread_loop(loop) and is_within_block(loop.thread)


def race_at(loop: For, place: Place, private: Collection[Buffer] = (), *, launched: bool = False) -> Race | None:
    """Return what stands against running a loop's iterations at once. `private` and its own allocations are exempt.

    `launched` says that it is a loop at the top of a kernel, as `analysis.kernels` makes them.
    """
    depth, in_step = len(place.loops), _shares_memory(loop)
    everything = [_as_declared(access) for access in accesses(loop, place)]
    changing = {access.buffer for access in everything if access.writes}
    found = [
        access
        for access in everything
        if len(access.place.loops) > depth
        and access.buffer in changing
        and access.buffer not in private
        and (access.place.homes.get(access.buffer, 0) <= depth or (in_step and has_shared_scope(access.buffer)))
        and not _is_rebound(loop, access.place.loops[depth + 1 :])
    ]
    has_barriers = in_step and any(part.op == "barrier" for part in subexpressions(*expressions(loop)))
    # Lowering puts barriers around a reduction across threads, too.
    combined = {access.buffer for access in found if access.writes and is_combined(loop, access)}
    covers = functools.cache(lambda buffer: cover_depths([access for access in found if access.buffer is buffer]))

    def sees_accumulator(write: Access, other: Access) -> bool:
        """Another block sees each partial sum while the loop is serial, but only the last once it is bound."""
        first, second = (access.place.blocks[len(place.blocks) :][:1] for access in (write, other))
        return write.buffer in combined and not launched and first != second

    doubt, settled = None, set()
    for write, other in conflicting_pairs(found):
        same = variables_outside(place, depth)
        is_observed = sees_accumulator(write, other)
        if in_step and not is_observed and (has_barriers or has_shared_scope(write.buffer) or write.buffer in combined):
            # Threads wait for each other between statements, so only one step of one statement can conflict.
            if write.stmt is not other.stmt:
                continue
            same += _in_lock_step(write.place, depth)
        # An update reads the cell that it writes, which asks the same question again.
        question = (write.place, other.place, *map(id, (*write.indices, *other.indices, *same)))
        if question in settled or (dependence := Dependence(write, other, same, changing)).fixes(loop.var):
            settled.add(question)
            continue
        if write.stmt is other.stmt and _is_stored_together(loop, write, depth, launched):
            continue
        certain, value = True, _stored(write)
        if is_combined(loop, write) and write.place.blocks[-1] in other.place.blocks:
            if is_reduction(write.place.blocks[-1]):
                continue
            # A combiner of several values may well be sound, though it is not one that is recognised.
            certain = len(buffers_written(write.place.blocks[-1].body)) == 1
        elif value is not None and other.writes and _stored(other) is value:
            is_repeated = launched and all(each.thread != loop.thread for each in write.place.loops[depth + 1 :])
            if dependence.agree_on(value) or (is_repeated and write.stmt is other.stmt):
                continue
            certain = not (in_step and Dependence(write, other, same, ()).agree_on(value))
        elif value is not None and not other.writes and not is_observed and covers(other.buffer)[other] > depth:
            continue  # The reader has written the element itself. Whether all writers agree is for their own pairs.
        witness = dependence_witness(write, other, same, loop.var) if certain else None
        if witness is not None:
            return Race(True, _certain(loop, write, other, witness))
        doubt = doubt or Race(False, _doubtful(loop, write, other))
    return doubt


def _is_stored_together(loop: For, write: Access, depth: int, launched: bool) -> bool:
    """Tell whether a write is the store of a fragment, which the threads along a loop make as one."""
    is_store = isinstance(write.stmt, Evaluate) and instruction_in(write.stmt.value, (STORE,)) is not None
    if not is_store or loop.thread != "threadIdx.x" or loop.var in variables_of(write.indices):
        return False
    is_repeated = launched and all(each.thread != loop.thread for each in write.place.loops[depth + 1 :])
    return is_repeated or constant_value(loop.extent) == _WARP


def _as_declared(access: Access) -> Access:
    """Hold a call that is given an address to the regions that its block declares."""
    for block in reversed(access.place.blocks) if access.by_address else ():
        if block.reads is not None and block.writes is not None:
            written = [box for box in block.writes if box.buffer is access.buffer]
            read = [box for box in block.reads if box.buffer is access.buffer]
            boxes = (written if access.writes else read) or written or read
            if len(boxes) == 1:
                return anywhere_in(boxes[0], access.writes and bool(written), access.place, access.stmt)
    return access


def _is_rebound(loop: For, inner: Sequence[For]) -> bool:
    """Tell whether an inner loop counts the same threads again, and so answers for what is inside it."""
    again = any(is_thread_loop(each) and each.thread == loop.thread for each in inner)
    return again and not is_virtual(loop.thread)


def _in_lock_step(place: Place, depth: int) -> Iterator[Var]:
    for loop, owner in zip(place.loops[depth + 1 :], place.owners[depth + 1 :], strict=True):
        if isinstance(owner, For | While) and not _shares_memory(loop):
            yield loop.var


def is_combined(loop: For, write: Access) -> bool:
    """Tell whether a loop spreads over threads or lanes the reduction that a write belongs to."""
    place = write.place
    if not (_shares_memory(loop) or loop.kind is LoopKind.LANE_REDUCED) or not place.blocks:
        return False
    block = place.blocks[-1]
    axes = tuple(replace(axis, value=place.resolved(axis.var)) for axis in block.axes)
    return loop.var in reduction_variables(replace(block, axes=axes)) - variables_of(write.indices)


def _stored(write: Access) -> Expr | None:
    return write.place.expanded(write.stmt.value) if isinstance(write.stmt, Store) and not write.by_address else None


def _title(loop: For) -> str:
    if loop.kind is LoopKind.THREAD:
        return f"the loop {loop.var}, bound to {loop.thread},"
    return f"the {loop.kind.value} loop {loop.var}" if loop.kind is not LoopKind.SERIAL else f"the loop {loop.var}"


def _roles(write: Access, other: Access) -> str:
    where = f" in {write.place.blocks[-1].name}" if write.place.blocks else ""
    return f"One iteration writes {write!r}{where} while another {'writes' if other.writes else 'reads'} {other!r}"


def _certain(loop: For, write: Access, other: Access, witness: str) -> str:
    return explain(
        f"{_title(loop)} has a race on {write.buffer.name}",
        loop.origin or user_line(),
        f"{_roles(write, other)}: {witness}.",
        "Every thread runs all of a kernel, and threads wait for each other only around shared memory."
        if is_thread_loop(loop)
        else "Leave the loop serial. To spread a reduction, rfactor it first.",
    )


def _doubtful(loop: For, write: Access, other: Access) -> str:
    return explain(
        f"{_title(loop)} may have a race on {write.buffer.name}",
        loop.origin or user_line(),
        f"{_roles(write, other)}, and those may be one element.",
    )
