"""What every cache needs: a buffer that may be copied, and the point at which the copy is neither early nor stale."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from tenloom.analysis.accesses import Access, anywhere_in
from tenloom.analysis.regions import block_reads, block_writes
from tenloom.arith.linear import Linear
from tenloom.ir.expr import constant_value
from tenloom.ir.stmt import HIDES_ACCESSES, Block, Buffer, For, Stmt, View, While, checked_scope
from tenloom.tir.schedule import dataflow
from tenloom.tir.schedule.dependence import (
    require_no_new_race,
    sets_before_reading,
)
from tenloom.tir.schedule.images import Image
from tenloom.tir.schedule.placement import driven
from tenloom.tir.schedule.tree import (
    Edit,
    Refusal,
    Site,
    Tree,
    allocating,
    inserting,
    shared_loops,
    step_holding,
)


def buffer_of(block: Site, role: str, index: int) -> Buffer:
    """Return one of the buffers that a block reads, or writes, by its position."""
    if block.parent is None:
        raise Refusal("The root block lists no buffers.", "Choose a block inside it.")
    regions = (block_reads if role == "read" else block_writes)(block.stmt)
    if not 0 <= index < len(regions):
        listed = ", ".join(f"{position} ({each.buffer.name})" for position, each in enumerate(regions))
        raise Refusal(f"There is no {role} buffer {index}.", f"The {role} buffers of {block} are: {listed or 'none'}.")
    return regions[index].buffer


def cache_of(buffer: Buffer, scope: str) -> Buffer:
    """Return a buffer like another, in a scope."""
    return Buffer(f"{buffer.name}_{re.sub(r'[.-]', '_', checked_scope(scope))}", buffer.shape, buffer.dtype, scope)


def require_direct(block: Site, buffer: Buffer) -> None:
    """Refuse a block whose use of a buffer a copy could not serve."""
    dataflow.require_plain_path(block)
    if buffer not in block.read | block.written:
        raise Refusal(f"The {block} declares {buffer.name} but does not use it.", "Choose another buffer.")
    if any(isinstance(site.stmt, View) and site.scope is block.scope for site in block.tree.sites):
        raise Refusal(
            "Its scope holds a view, which the copy could miss.", "Match buffers inside the blocks that use them."
        )


def readable(block: Site, index: int) -> Buffer:
    """Return a buffer that a block may read through a cache."""
    buffer = buffer_of(block, "read", index)
    require_direct(block, buffer)
    if buffer in block.written:
        raise Refusal(
            f"The {block} also writes {buffer.name}, so a copy would go stale.", "Use cache_write or cache_inplace."
        )
    return buffer


def writable(block: Site, index: int) -> Buffer:
    """Return a buffer that a block may write through a cache."""
    buffer = buffer_of(block, "write", index)
    require_direct(block, buffer)
    if len(block.writers(buffer)) > 1:
        raise Refusal(
            f"The {block} is not the only writer of {buffer.name}.", "Take this step before decompose_reduction."
        )
    if not sets_before_reading(trusted_accesses(block, buffer), 0) and dataflow.impurity(block) is not None:
        raise Refusal(
            f"The {block} reads elements of {buffer.name} that it has not set.",
            "Give its reduction an init, or use cache_inplace.",
        )
    return buffer


def trusted_accesses(block: Site, buffer: Buffer) -> list[Access]:
    """Return a block's accesses to a buffer. What a call does with its address is what the block declares."""
    found, stmt = block.accesses_of(buffer), block.stmt
    if not any(each.by_address for each in found) or not isinstance(stmt, Block) or None in (stmt.reads, stmt.writes):
        return found
    # A reduction need not list its accumulator among its reads.
    if stmt.attrs.get(HIDES_ACCESSES) or (stmt.init is None and any(axis.reduces for axis in stmt.axes)):
        return found
    inside = block.place.inside(stmt)[-1][1]
    declared = [
        replace(anywhere_in(box, writes, inside, stmt), by_address=False)
        for writes, boxes in ((False, stmt.reads), (True, stmt.writes))
        for box in boxes or ()
        if box.buffer is buffer
    ]
    direct = [each for each in found if not each.by_address]
    return direct + declared if any(each.writes for each in declared) else found


def _alternate(a: Site, b: Site) -> bool:
    """Tell whether a loop around two units may run the earlier again after the later."""
    around = [site.stmt for site in (*a.ancestors, a) if site is b or site.encloses(b)]
    return any(
        isinstance(each, While) or (isinstance(each, For) and constant_value(each.extent) != 1) for each in around
    )


class CopyPoint(NamedTuple):
    """Where a copy goes: inside some loops, at a position among the steps of the statement that they hold."""

    loops: list[Site]
    top: Site
    position: int

    def inserting(self, stage: Stmt) -> tuple[Site, Edit]:
        """Return the edit that puts a copy here."""
        return inserting(self.top.steps(), self.position, stage)


def _inside(loops: list[Site], scope: Site) -> Site:
    return loops[-1].children[0] if loops else scope


def before_readers(buffer: Buffer, readers: Sequence[Site]) -> CopyPoint:
    """Return the outermost point before some readers from which nothing writes a buffer until they are done."""
    first, last = readers[0], readers[-1]
    writers = [each for each in first.writers(buffer) if each.order < last.order or _alternate(last, each)]
    loops = max((shared_loops(writer, *readers) for writer in writers), key=len, default=[])
    top = _inside(loops, first.scope)
    steps = top.steps()
    position = step_holding(steps, first) if writers else 0
    for writer in filter(top.encloses, writers):
        if position <= step_holding(steps, writer) <= step_holding(steps, last):
            raise Refusal(
                f"The {writer} writes {buffer.name} after the copy would be made.",
                "Name in consumer_blocks only readers that have no writer between them.",
            )
    return CopyPoint(loops, top, position)


def after_writer(block: Site, buffer: Buffer, readers: Sequence[Site]) -> CopyPoint:
    """Return the last point after a block, in the fewest loops, that comes before every reader of its elements."""
    readers = [each for each in readers if each.order > block.order or _alternate(each, block)]
    loops = max((shared_loops(block, reader) for reader in readers), key=len, default=[])
    top = _inside(loops, block.scope)
    steps = top.steps()
    position = min([step_holding(steps, each) for each in readers if top.encloses(each)], default=len(steps))
    if position <= step_holding(steps, block) or (readers and readers[0].order < block.order):
        raise Refusal(
            f"The {readers[0]} reads {buffer.name} before the copy could be made.", "Move it after the block."
        )
    return CopyPoint(loops, top, position)


def over_region(block: Block, region: Image, loops: Sequence[Site], top: Site) -> Stmt:
    """Return loops that run a block at each point of a region."""
    cell = tuple(axis.var for axis in block.axes)
    spans, conditions = dict(zip(cell, region.spans, strict=True)), region.holding(cell)
    whole = all(span.low.same_as(Linear()) for span in region.spans)
    return driven(block, spans, conditions, loops, top.place.analyzer, whole and not loops)


def with_cache(block: Site, buffer: Buffer, cache: Buffer, edits: Sequence[tuple[Site, Edit]]) -> Tree:
    """Apply edits that use a new buffer, and allocate it."""
    tree = block.tree.edited([*edits, allocating(block.scope, cache)])
    require_no_new_race(block.scope, tree, [buffer, cache])
    return tree
