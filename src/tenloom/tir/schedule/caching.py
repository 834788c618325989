"""Copies of a buffer for a block to read from or to write to."""

import re
from collections.abc import Sequence

from tenloom.analysis.regions import block_reads, block_writes
from tenloom.arith.linear import Linear, form_of
from tenloom.arith.spans import Span
from tenloom.ir.expr import ZERO, Load, Var, all_same
from tenloom.ir.stmt import NOTHING, Block, BlockAxis, Buffer, For, Stmt, Store, View, checked_scope
from tenloom.ir.visit import map_own_expressions, replace_buffers, rewrite_loads, substitute
from tenloom.tir.schedule import dataflow
from tenloom.tir.schedule.dependence import is_covered, reaches, require_no_new_race, sets_before_reading, written_image
from tenloom.tir.schedule.images import Image
from tenloom.tir.schedule.inlining import require_elementwise
from tenloom.tir.schedule.placement import driven, needed_spans
from tenloom.tir.schedule.rewriting import from_zero, nest, with_accesses
from tenloom.tir.schedule.tree import BlockName, Refusal, Site, Tree, allocating, inserting, shared_loops, step_holding


def buffer_of(block: Site, role: str, index: int) -> Buffer:
    """Return one of the buffers that a block reads, or writes, by its position."""
    if block.parent is None:
        raise Refusal("The root block lists no buffers.", "Choose a block inside it.")
    regions = (block_reads if role == "read" else block_writes)(block.stmt)
    if not 0 <= index < len(regions):
        listed = ", ".join(f"{position} ({each.buffer.name})" for position, each in enumerate(regions))
        raise Refusal(f"There is no {role} buffer {index}.", f"The {role} buffers of {block} are: {listed or 'none'}.")
    return regions[index].buffer


def _cache_of(buffer: Buffer, scope: str) -> Buffer:
    return Buffer(f"{buffer.name}_{re.sub(r'[.-]', '_', checked_scope(scope))}", buffer.shape, buffer.dtype, scope)


def _require_direct(block: Site, buffer: Buffer) -> None:
    dataflow.require_plain_path(block)
    if buffer not in block.read | block.written:
        raise Refusal(f"The {block} declares {buffer.name} but does not use it.", "Choose another buffer.")
    if any(isinstance(site.stmt, View) and site.scope is block.scope for site in block.tree.sites):
        raise Refusal(
            "Its scope holds a view, which the copy could miss.", "Match buffers inside the blocks that use them."
        )


def _copy(
    name: str, target: Buffer, source: Buffer, region: Image, loops: Sequence[Site], top: Site
) -> tuple[Stmt, Block]:
    """Return loops around a block that copies a region, and that block."""
    axes = tuple(BlockAxis(Var(f"v{n}", size.dtype), from_zero(size), ZERO) for n, size in enumerate(source.shape))
    cell = tuple(axis.var for axis in axes)
    block = Block(BlockName(name), axes, Store(target, cell, Load(source, cell)))
    spans, conditions = dict(zip(cell, region.spans, strict=True)), region.holding(cell)
    whole = all(span.low.same_as(Linear()) for span in region.spans)
    return driven(block, spans, conditions, loops, top.place.analyzer, whole and not loops), block


def _meeting(sites: Sequence[Site]) -> tuple[list[Site], Site]:
    """Return the loops around all of some units, and the statement just inside them."""
    loops = shared_loops(*sites)
    top = loops[-1].children[0] if loops else sites[0].scope
    return loops, top


def _chosen(candidates: Sequence[Site], given: Sequence[Site], buffer: Buffer) -> list[Site]:
    for consumer in given:
        if consumer not in candidates:
            raise Refusal(
                f"The {consumer} is not a consumer of {buffer.name} in this scope.", "Leave it out of consumer_blocks."
            )
    return [site for site in candidates if site in given]


def _box(buffer: Buffer, spans: Sequence[Span | None]) -> Image:
    whole = [Span(Linear(), form_of(size) - 1) for size in buffer.shape]
    return Image(
        tuple(Var("at") for _ in whole), tuple(span or full for span, full in zip(spans, whole, strict=True)), ()
    )


def cache_read(block: Site, index: int, scope: str, consumers: Sequence[Site]) -> tuple[Tree, Block]:
    """Copy a buffer before it is read, and make its readers, or only some, read the copy."""
    buffer = buffer_of(block, "read", index)
    _require_direct(block, buffer)
    cache, writers = _cache_of(buffer, scope), block.writers(buffer)
    if block in writers:
        raise Refusal(f"The {block} also writes {buffer.name}, so a copy would go stale.", "Use cache_write.")
    candidates = [unit for unit in block.scope.units if buffer in unit.read and unit not in writers]
    readers = _chosen(candidates, consumers, buffer) if consumers else candidates
    loops, top = _meeting([*writers, *readers]) if writers else ([], block.scope)
    steps = top.steps()
    position = min(step_holding(steps, reader) for reader in readers) if writers else 0
    for writer in writers:
        if step_holding(steps, writer) >= position:
            raise Refusal(
                f"The {writer} writes {buffer.name} after the copy would be made.",
                "Name in consumer_blocks only readers that come after every writer.",
            )
    reads = [access for reader in readers for access in reader.accesses_of(buffer)]
    region = None
    if len(writers) == 1:
        write = writers[0].accesses_of(buffer, writes=True)[-1]
        region = written_image(write, len(loops))
        if region is not None and not all(reaches(region, read, len(loops)) for read in reads):
            region = None
    if region is None and not writers and block.scope.parent is block.tree.sites[0]:
        region = _box(buffer, [None] * len(buffer.shape))
    region = region or _box(buffer, needed_spans(reads, len(loops), top.place.analyzer))
    stage, made = _copy(f"{buffer.name}_{scope}", cache, buffer, region, loops, top)
    edits = [(reader, lambda old: _redirected(old, buffer, cache)) for reader in readers]
    tree = block.tree.edited([*edits, inserting(steps, position, stage), allocating(block.scope, cache)])
    require_no_new_race(block.scope, tree, [buffer, cache])
    return tree, made


def _redirected(unit: Stmt, old: Buffer, new: Buffer) -> Stmt:
    """Redirect a unit, but not the other units that lie inside it if it is a loop or a branch."""
    if isinstance(unit, Block | Store):
        return replace_buffers(unit, {old: new})
    return map_own_expressions(
        unit,
        lambda expr: rewrite_loads(expr, lambda load: load.moved(new, load.indices) if load.source is old else load),
    )


def cache_write(block: Site, index: int, scope: str, consumers: Sequence[Site]) -> tuple[Tree, Block]:
    """Make a block write a new buffer, and copy that to the old one afterwards."""
    buffer = buffer_of(block, "write", index)
    _require_direct(block, buffer)
    cache, readers = _cache_of(buffer, scope), block.readers(buffer)
    if len(block.writers(buffer)) > 1:
        raise Refusal(
            f"The {block} is not the only writer of {buffer.name}.", "Take this step before decompose_reduction."
        )
    own = block.accesses_of(buffer)
    if not sets_before_reading(own, 0) and dataflow.impurity(block) is not None:
        raise Refusal(f"The {block} reads cells of {buffer.name} that it has not set.", "Give its reduction an init.")
    direct = _chosen(readers, consumers, buffer)
    others = [reader for reader in readers if reader not in direct]
    loops, top = _meeting([block, *others]) if others else ([], block.scope)
    steps = top.steps()
    position = min([step_holding(steps, reader) for reader in others], default=len(steps))
    if position <= step_holding(steps, block):
        raise Refusal(f"The {others[0]} reads {buffer.name} before the copy could be made.", "Move it after the block.")
    writes = [access for access in own if access.writes]
    region = written_image(writes[-1], len(loops))
    if region is None or not all(reaches(region, write, len(loops)) for write in writes[:-1]):
        raise Refusal(
            f"The cells of {buffer.name} that {block} writes are not a box, so they cannot be copied back.",
            "Take this step before reshaping or moving its loops.",
        )
    for reader in direct:
        if reader.order < block.order or not all(is_covered(read, writes) for read in reader.accesses_of(buffer)):
            raise Refusal(
                f"The {reader} may read cells that {block} has not written.", "Leave it out of consumer_blocks."
            )
    stage, made = _copy(f"{buffer.name}_{scope}", buffer, cache, region, loops, top)
    edits = [(unit, lambda old: _redirected(old, buffer, cache)) for unit in (block, *direct)]
    tree = block.tree.edited([*edits, inserting(steps, position, stage), allocating(block.scope, cache)])
    require_no_new_race(block.scope, tree, [buffer, cache])
    return tree, made


def reindex(block: Site, role: str, index: int) -> tuple[Tree, Block]:
    """Copy what a block reads, or writes, through a buffer that is indexed by the block's axes alone."""
    buffer = buffer_of(block, role, index)
    _require_direct(block, buffer)
    dataflow.require_function(block)
    require_elementwise(block, buffer)
    found = [access for access in dataflow.instance_accesses(block) if access.buffer is buffer]
    position, count = found[0].indices, len(block.stmt.axes)
    if not all(all_same(access.indices, position) for access in found):
        raise Refusal(f"The {block} uses {buffer.name} at more than one position.", "Use cache_read or cache_write.")
    # The copy back covers the block's whole domain, so one write must be made wherever the block runs.
    guarded = (
        found[0].place.conditions if role == "read" else all(each.place.conditions for each in found if each.writes)
    )
    if guarded or len(found[0].place.loops) > count or any(at.reads for at in position):
        raise Refusal(
            f"The {block} uses {buffer.name} in a loop, under a condition or by data.", "Use cache_read or cache_write."
        )
    box = dataflow.instances(block)
    related = block.writers(buffer) if role == "read" else block.readers(buffer)
    if box is None or dataflow.restrictions(block, box) or any(shared_loops(block, other) for other in related):
        raise Refusal(
            f"The {block} does not run over its whole domain in loops of its own.", "Take this step before moving it."
        )
    used = [axis for axis in block.stmt.axes if any(axis.var in at.free for at in position)]
    if any(axis.domain.min is not ZERO or axis.domain.extent.free & {each.var for each in used} for axis in used):
        raise Refusal(
            f"The axes of {block} do not each count from zero on their own.", "Use cache_read or cache_write."
        )
    cache = Buffer(f"{buffer.name}_reindex", tuple(axis.domain.extent for axis in used), buffer.dtype, buffer.scope)
    loops = [For(Var(f"ax{n}", axis.var.dtype), ZERO, axis.domain.extent, NOTHING) for n, axis in enumerate(used)]
    axes = tuple(
        BlockAxis(Var(f"v{n}", loop.var.dtype), from_zero(loop.extent), loop.var) for n, loop in enumerate(loops)
    )
    near, renamed = tuple(axis.var for axis in axes), {old.var: new.var for old, new in zip(used, axes, strict=True)}
    far = tuple(substitute(at, renamed) for at in position)
    copy = Store(cache, near, Load(buffer, far)) if role == "read" else Store(buffer, far, Load(cache, near))
    made = Block(BlockName(cache.name), axes, copy)
    cell = tuple(axis.var for axis in used)
    changed = with_accesses(
        block.stmt, buffer, lambda load: Load(cache, cell), lambda old: Store(cache, cell, old.value)
    )
    steps = block.scope.steps()
    place = inserting(steps, step_holding(steps, block) + (role == "write"), nest(loops, made))
    tree = block.tree.edited([(block, lambda old: changed), place, allocating(block.scope, cache)])
    require_no_new_race(block.scope, tree, [buffer, cache])
    return tree, made
