"""Copies of a buffer for a block to read from or to write to."""

from collections.abc import Sequence
from dataclasses import replace

from tenloom.analysis.threads import is_thread_loop
from tenloom.arith.linear import Linear, form_of
from tenloom.arith.spans import Span
from tenloom.ir import ops
from tenloom.ir.expr import ZERO, Expr, Load, Var
from tenloom.ir.stmt import Block, BlockAxis, Buffer, Stmt, Store, sequence
from tenloom.ir.visit import (
    expressions,
    loads,
    map_own_expressions,
    own_expressions,
    replace_buffers,
    rewrite_loads,
    statements,
)
from tenloom.tir.schedule.copies import (
    CopyPoint,
    after_writer,
    before_readers,
    buffer_of,
    cache_of,
    over_region,
    readable,
    require_direct,
    trusted_accesses,
    with_cache,
    writable,
)
from tenloom.tir.schedule.dependence import (
    is_covered,
    reaches,
    sets_before_reading,
    written_image,
)
from tenloom.tir.schedule.images import Image
from tenloom.tir.schedule.instruction import VERSION
from tenloom.tir.schedule.placement import compute_at, needed_spans, reverse_compute_at
from tenloom.tir.schedule.rewriting import from_zero, relocated, tidy
from tenloom.tir.schedule.tree import BlockName, Refusal, Site, Tree, shared_loops


def _copy(
    name: str, target: Buffer, source: Buffer, region: Image, loops: Sequence[Site], top: Site
) -> tuple[Stmt, Block]:
    """Return loops around a block that copies a region, and that block."""
    axes = tuple(BlockAxis(Var(f"v{n}", size.dtype), from_zero(size), ZERO) for n, size in enumerate(source.shape))
    cell = tuple(axis.var for axis in axes)
    block = Block(BlockName(name), axes, Store(target, cell, Load(source, cell)))
    return over_region(block, region, loops, top), block


def _is_tile(region: Image, point: CopyPoint, cache: Buffer, users: Sequence[Site], buffer: Buffer) -> bool:
    """Tell whether a cache can hold just one tile: that of an instance of the block around its users."""
    outer = point.top.parent
    if point.loops or outer is None or outer.parent is None or any((high - low).terms for low, high in region.spans):
        return False
    # Threads that share the cache would all write the same positions.
    around = (site.stmt for site in outer.tree.sites if site.encloses(outer))
    if any(map(is_thread_loop, around)) and cache.scope.startswith(("shared", "warp")):
        return False
    if not all(isinstance(user.stmt, Block) for user in users):
        return False
    is_direct = all(not each.by_address and not each.place.views for user in users for each in user.accesses_of(buffer))
    is_flat = any(len(load.indices) != len(buffer.shape) for user in users for load in _uses(user.stmt, buffer))
    return is_direct and not is_flat and all((high - low).const >= 0 for low, high in region.spans)


def _uses(stmt: Stmt, buffer: Buffer) -> list[Load | Store]:
    stores = [each for each in statements(stmt) if isinstance(each, Store) and each.buffer is buffer]
    return [*stores, *(each for each in loads(*expressions(stmt)) if each.source is buffer)]


def _cached(
    block: Site,
    buffer: Buffer,
    scope: str,
    region: Image,
    point: CopyPoint,
    users: Sequence[Site],
    version: int,
    *,
    fills: bool,
) -> tuple[Tree, Block]:
    """Make some units use a cache of a region, which a copy at a point either `fills` or writes back."""
    cache, name = cache_of(buffer, scope), f"{buffer.name}_{scope}"
    if version == 1 or not _is_tile(region, point, cache, users, buffer):
        stage, made = _copy(name, *((cache, buffer) if fills else (buffer, cache)), region, point.loops, point.top)
        edits = [(user, lambda old: _redirected(old, buffer, cache)) for user in users]
        return with_cache(block, buffer, cache, [*edits, point.inserting(stage)]), made
    origin = [span.low.to_expr() for span in region.spans]
    cache = replace(cache, shape=tuple((high - low + 1).to_expr() for low, high in region.spans))
    near = tuple(Var(f"v{n}") for n in range(len(origin)))
    far = tuple(start + at for start, at in zip(origin, near, strict=True))
    store = Store(cache, near, Load(buffer, far)) if fills else Store(buffer, far, Load(cache, near))
    axes = tuple(BlockAxis(at, from_zero(size), ZERO) for at, size in zip(near, cache.shape, strict=True))
    made, inside = Block(BlockName(name), axes, store), _box(buffer, [None] * len(far)).holding(far)
    tile = Image(near, _box(cache, [None] * len(near)).spans, (*inside, *region.restrictions(far)))

    def in_tile(indices: Sequence[Expr]) -> tuple[Expr, ...]:
        return tuple(tidy(ops.as_index(at) - start) for at, start in zip(indices, origin, strict=True))

    def redirect(old: Stmt) -> Stmt:
        return relocated(old, buffer, cache, in_tile)

    stage = over_region(made, tile, point.loops, point.top)
    return with_cache(block, buffer, cache, [*((user, redirect) for user in users), point.inserting(stage)]), made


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


def _written_box(block: Site, buffer: Buffer, depth: int) -> Image:
    """Return exactly the elements that a block writes in one iteration of its first `depth` loops."""
    writes = [access for access in trusted_accesses(block, buffer) if access.writes]
    region = written_image(writes[-1], depth)
    if region is None or not all(reaches(region, write, depth) for write in writes[:-1]):
        raise Refusal(
            f"The elements of {buffer.name} that {block} writes are not a box, so they cannot be copied.",
            "Take this step before reshaping or moving its loops.",
        )
    return region


def _read_tiles(buffer: Buffer, readers: Sequence[Site]) -> tuple[CopyPoint, Image] | None:
    """If readers stand both inside and after the loops of the one writer, plan a copy of each tile that it writes."""
    writers = readers[0].writers(buffer)
    if len(writers) != 1 or writers[0].order > readers[0].order:
        return None
    if len(shared_loops(writers[0], readers[0])) == len(shared_loops(writers[0], *readers)):
        return None
    writes = writers[0].accesses_of(buffer, writes=True)
    reads = [read for reader in readers for read in reader.accesses_of(buffer)]
    if not writers[0].owns(buffer) and not all(is_covered(read, writes) for read in reads):
        return None
    point = after_writer(writers[0], buffer, readers)
    return point, _written_box(writers[0], buffer, len(point.loops))


def _read_box(buffer: Buffer, readers: Sequence[Site]) -> tuple[CopyPoint, Image]:
    """Plan one copy for all of some readers."""
    point, first = before_readers(buffer, readers), readers[0]
    depth, writers = len(point.loops), [each for each in first.writers(buffer) if each.order < first.order]
    reads = [access for reader in readers for access in reader.accesses_of(buffer)]
    if len(writers) == 1 and len(shared_loops(writers[0], first)) >= depth:
        region = written_image(writers[0].accesses_of(buffer, writes=True)[-1], depth)
        if region is not None and all(reaches(region, read, depth) for read in reads):
            return point, region
    if not writers and not depth and first.scope.parent is first.tree.sites[0]:
        return point, _box(buffer, [None] * len(buffer.shape))
    return point, _box(buffer, needed_spans(reads, depth, point.top.place.analyzer))


def cache_read(block: Site, index: int, scope: str, consumers: Sequence[Site], version: int) -> tuple[Tree, Block]:
    """Copy a buffer before it is read, and make its readers, or only some, read the copy."""
    buffer = readable(block, index)
    candidates = [unit for unit in block.scope.units if buffer in unit.read and buffer not in unit.written]
    readers = _chosen(candidates, consumers, buffer) if consumers else candidates
    point, region = _read_tiles(buffer, readers) or _read_box(buffer, readers)
    return _cached(block, buffer, scope, region, point, readers, version, fills=True)


def _redirected(unit: Stmt, old: Buffer, new: Buffer) -> Stmt:
    """Redirect a unit, but not the other units that lie inside it if it is a loop or a branch."""
    if isinstance(unit, Block | Store):
        return replace_buffers(unit, {old: new})
    return map_own_expressions(
        unit,
        lambda expr: rewrite_loads(expr, lambda load: load.moved(new, load.indices) if load.source is old else load),
    )


def cache_write(block: Site, index: int, scope: str, consumers: Sequence[Site], version: int) -> tuple[Tree, Block]:
    """Make a block write a new buffer, and copy that to the old one afterwards."""
    buffer = writable(block, index)
    readers = block.readers(buffer)
    direct = _chosen(readers, consumers, buffer)
    point = after_writer(block, buffer, [reader for reader in readers if reader not in direct])
    region, writes = _written_box(block, buffer, len(point.loops)), trusted_accesses(block, buffer)
    for reader in direct:
        if reader.order < block.order or not all(is_covered(read, writes) for read in reader.accesses_of(buffer)):
            raise Refusal(
                f"The {reader} may read elements that {block} has not written.", "Leave it out of consumer_blocks."
            )
    return _cached(block, buffer, scope, region, point, [block, *direct], version, fills=False)


def cache_inplace(block: Site, index: int, scope: str) -> tuple[Tree, list[Block]]:
    """Make each instance of a block update a copy of what it reads and writes, and copy that back."""
    buffer = buffer_of(block, "read", index)
    require_direct(block, buffer)
    if buffer not in block.written:
        raise Refusal(f"The {block} does not write {buffer.name}.", "Use cache_read.")
    if any(expr.reads for expr in own_expressions(block.stmt)):
        raise Refusal(f"The axes or the predicate of {block} depend on data.", "Use cache_read and cache_write.")
    cache, found, depth = cache_of(buffer, scope), trusted_accesses(block, buffer), len(block.loops)
    if buffer not in block.tree.function.params and sets_before_reading(found, 0):
        raise Refusal(
            f"The {block} sets what it reads of {buffer.name}, so there is nothing to copy in.", "Use cache_write."
        )
    region = _box(buffer, needed_spans(found, depth, block.place.analyzer))
    region = replace(region, conditions=tuple(ops.conjuncts(block.stmt.predicate)))
    name = f"{buffer.name}_{scope}"
    fetch, first = _copy(name, cache, buffer, region, block.loops, block)
    store, second = _copy(name, buffer, cache, region, block.loops, block)
    edits = [(block, lambda old: sequence([fetch, _redirected(old, buffer, cache), store]))]
    return with_cache(block, buffer, cache, edits), [first, second]


def read_at(loop: Site, block: Site, index: int, scope: str) -> tuple[Tree, Block]:
    """Copy, in each iteration of a loop around a block, what the iteration reads of a buffer."""
    _require_around(loop, block)
    buffer = readable(block, index)
    readers = [unit for unit in loop.children[0].units if buffer in unit.read]
    if any(buffer in unit.written for unit in loop.units if unit.order >= readers[0].order):
        raise Refusal(f"{buffer.name} is written under {loop} after it is first read.", "Choose a loop further in.")
    tree, made = cache_read(block, index, scope, readers, VERSION)
    copy, target = tree.find(made), tree.find(loop.stmt)
    if not target.encloses(copy):
        return compute_at(copy, target, False, -1), made
    _require_directly_under(target, copy, tree.find(block.stmt))
    return tree, made


def write_at(loop: Site, block: Site, index: int, scope: str) -> tuple[Tree, Block]:
    """Make a block write a new buffer, and copy back in each iteration of a loop what the iteration wrote."""
    _require_around(loop, block)
    readers = block.readers(buffer_of(block, "write", index))
    tree, made = cache_write(block, index, scope, list(filter(loop.encloses, readers)), VERSION)
    copy, target = tree.find(made), tree.find(loop.stmt)
    return reverse_compute_at(copy, target, False, -1, VERSION), made


def _require_around(loop: Site, block: Site) -> None:
    if loop not in block.loops:
        raise Refusal(f"The {loop} is not an ancestor of {block}.", "Choose one of the loops that get_loops returns.")


def _require_directly_under(loop: Site, copy: Site, block: Site) -> None:
    if (inner := shared_loops(copy, block)[-1]) is not loop:
        raise Refusal(f"What {block} reads is only written under {inner}.", "Choose that loop, or one further in.")
