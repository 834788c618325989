"""Caches that a block indexes by its axes, not as it indexed the buffer."""

from collections.abc import Sequence
from dataclasses import replace

from tenloom.analysis.verify import size_variables
from tenloom.analysis.witnesses import variables_of
from tenloom.arith.analyzer import Analyzer
from tenloom.ir import ops
from tenloom.ir.expr import ZERO, Expr, Load, Var, all_same
from tenloom.ir.stmt import NOTHING, Block, BlockAxis, Buffer, For, Store
from tenloom.ir.visit import loads, substitute
from tenloom.tir.schedule import dataflow
from tenloom.tir.schedule.copies import (
    after_writer,
    before_readers,
    buffer_of,
    cache_of,
    over_region,
    readable,
    require_direct,
    with_cache,
    writable,
)
from tenloom.tir.schedule.dependence import conditions_of, reaches, written_image
from tenloom.tir.schedule.images import Image, image
from tenloom.tir.schedule.index_map import IndexMap
from tenloom.tir.schedule.inlining import require_elementwise
from tenloom.tir.schedule.rewriting import conjunction, from_zero, nest, undecided, with_accesses
from tenloom.tir.schedule.tree import BlockName, Refusal, Site, Tree, inserting, shared_loops, step_holding


def _one_cell(block: Site, buffer: Buffer) -> tuple[tuple[Expr, ...], list[BlockAxis]]:
    """Return the one position at which an instance of a block uses a buffer, and the axes that choose it."""
    require_elementwise(block, buffer)
    found = [access for access in dataflow.instance_accesses(block) if access.buffer is buffer]
    position, axes = found[0].indices, block.stmt.axes
    loops = [*(loop.stmt for loop in block.loops), *found[0].place.loops[len(axes) :]]
    if not all(all_same(each.indices, position) for each in found) or variables_of(position) & {x.var for x in loops}:
        raise Refusal(
            f"An instance of {block} uses more than one element of {buffer.name}, or one that its axes do not choose.",
            "Use cache_read or cache_write.",
        )
    for load in loads(*position):
        if block.writers(load.source) or any(each.place.homes for each in found):
            raise Refusal(f"Its index reads {load.source.name}, which may change.", "Use cache_read or cache_write.")
    used = [axis for axis in axes if axis.var in variables_of(position)]
    own = {axis.var for axis in axes}
    if any(axis.domain.min is not ZERO or not own.isdisjoint(axis.domain.extent.free) for axis in used):
        raise Refusal(
            f"The axes of {block} do not each count from zero on their own.", "Use cache_read or cache_write."
        )
    return position, used


def _cell_map(block: Site, buffer: Buffer, used: Sequence[BlockAxis], index_map: IndexMap) -> IndexMap:
    """Return a map of a block's axes as a one-to-one map of those that choose a buffer's element."""
    own = tuple(axis.var for axis in used)
    cell = index_map.map_indices([axis.var for axis in block.stmt.axes])
    if variables_of(cell) - size_variables(block.tree.function) != set(own):
        raise Refusal(
            f"The index map does not use the same axes as the access to {buffer.name}.",
            f"Use {', '.join(map(str, own)) or 'none'}, and no other.",
        )
    narrowed = IndexMap(own, tuple(cell))
    narrowed._left_inverse([axis.domain.extent for axis in used])
    return narrowed


def _axis_image(block: Site, buffer: Buffer, used: Sequence[BlockAxis], role: str, depth: int) -> Image:
    """Return exactly the values of some axes at which a block uses a buffer, in one iteration of `depth` loops."""
    by_axes = Buffer(buffer.name, tuple(axis.domain.extent for axis in used), buffer.dtype)
    found = [
        replace(each, buffer=by_axes, indices=tuple(each.place.resolved(axis.var) for axis in used))
        for each in block.accesses_of(buffer, writes=role == "write")
    ]
    for each in reversed(found):
        analyzer = each.place.at_depth(depth).analyzer
        region = (
            written_image(each, depth)
            if each.writes
            else image(each.indices, conditions_of(each), each.place.loops[depth:], analyzer)
        )
        if region is not None and all(other is each or reaches(region, other, depth) for other in found):
            return region
    raise Refusal(
        f"It cannot be told for which instances {block} uses {buffer.name}.",
        "Take this step before reshaping or moving its loops.",
    )


def _bounded_load(buffer: Buffer, position: tuple[Expr, ...], axes: Sequence[BlockAxis], analyzer: Analyzer) -> Expr:
    """Return a load that is safe all over the axes' domains, since a later `compute_at` may run it anywhere in them."""
    for axis in axes:
        analyzer = analyzer.within(axis.var, axis.domain.min, axis.domain.extent)
    sides = [
        side for at, size in zip(position, buffer.shape, strict=True) if not at.reads for side in (at >= 0, at < size)
    ]
    inside = conjunction(undecided(sides, analyzer))
    return ops.conditional("if_then_else", inside, Load(buffer, position), ops.const(0, buffer.dtype))


def reindex_cache(block: Site, role: str, index: int, scope: str, index_map: IndexMap) -> tuple[Tree, Block]:
    """Give one block a cache that is indexed by a map of its axes."""
    if role == "read":
        buffer = readable(block, index)
        point = before_readers(buffer, [block])
    else:
        buffer = writable(block, index)
        dataflow.require_pure(block)
        point = after_writer(block, buffer, block.readers(buffer))
    position, used = _one_cell(block, buffer)
    cell_map = _cell_map(block, buffer, used, index_map)
    region, cell = _axis_image(block, buffer, used, role, len(point.loops)), cell_map.final_indices
    cache = replace(cache_of(buffer, scope), shape=tuple(cell_map.map_shape([axis.domain.extent for axis in used])))
    axes = tuple(BlockAxis(Var(axis.var.name, axis.var.dtype), axis.domain, ZERO) for axis in used)
    renamed = {old.var: new.var for old, new in zip(used, axes, strict=True)}
    near, far = (tuple(substitute(at, renamed) for at in each) for each in (cell, position))
    if role == "read":
        copy = Store(cache, near, _bounded_load(buffer, far, axes, block.scope.place.analyzer))
    else:
        copy = Store(buffer, far, Load(cache, near))
    made = Block(BlockName(f"{buffer.name}_{scope}"), axes, copy)
    changed = with_accesses(
        block.stmt, buffer, lambda load: Load(cache, cell), lambda old: Store(cache, cell, old.value)
    )
    edits = [(block, lambda old: changed), point.inserting(over_region(made, region, point.loops, point.top))]
    return with_cache(block, buffer, cache, edits), made


def reindex(block: Site, role: str, index: int) -> tuple[Tree, Block]:
    """Copy what a block reads, or writes, through a buffer that is indexed by the block's axes alone."""
    buffer = buffer_of(block, role, index)
    require_direct(block, buffer)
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
    return with_cache(block, buffer, cache, [(block, lambda old: changed), place]), made
