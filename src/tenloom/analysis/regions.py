"""The boxes of each buffer that a block reads and writes."""

import functools
from collections.abc import Iterable, Sequence

from tenloom.analysis.accesses import Access, accesses
from tenloom.arith.analyzer import Analyzer
from tenloom.arith.linear import Linear, form_of
from tenloom.arith.spans import Span, sweep, union
from tenloom.ir.expr import ONE, Expr, Var
from tenloom.ir.stmt import Block, Buffer, BufferRegion, For, Range, sequence
from tenloom.ir.visit import buffers_written

Regions = tuple[BufferRegion, ...]


def block_reads(block: Block) -> Regions:
    """Return what one instance of a block reads, in terms of its axes. What `init` sets is not an input."""
    if block.reads is not None:
        return block.reads
    initialized = functools.cache(lambda each: set() if each.init is None else buffers_written(each.init))
    inputs = [
        access
        for access in instance_accesses(block)
        if not access.writes and not any(access.buffer in initialized(each) for each in (block, *access.place.blocks))
    ]
    own = {access.buffer for access in accesses(block.init) if access.writes} if block.init is not None else set()
    return covering_regions((access for access in inputs if access.buffer not in own), Analyzer())


def block_writes(block: Block) -> Regions:
    """Return what one instance of a block writes, in terms of its axes."""
    if block.writes is not None:
        return block.writes
    return covering_regions((access for access in instance_accesses(block) if access.writes), Analyzer())


def instance_accesses(block: Block, analyzer: Analyzer | None = None) -> list[Access]:
    """Return the accesses of one instance of a block to the buffers around it, in terms of its axes."""
    body = block.body if block.init is None else sequence([block.init, block.body])
    return [access for access in accesses(body, analyzer) if not access.is_inner]


def covering_regions(found: Iterable[Access], analyzer: Analyzer) -> Regions:
    """Return a box for each buffer that covers its accesses as all of their loops run.

    A box that moves with outer variables is not clipped, so it can overhang where a guard keeps the accesses inside.
    """
    by_buffer: dict[Buffer, list[Access]] = {}
    for access in found:
        by_buffer.setdefault(access.buffer, []).append(access)
    return tuple(
        BufferRegion(buffer, tuple(_range(group, dimension, analyzer) for dimension in range(len(buffer.shape))))
        for buffer, group in by_buffer.items()
    )


def _range(group: Sequence[Access], dimension: int, analyzer: Analyzer) -> Range:
    index = group[0].indices[dimension]
    if not index.reads and all(
        access.indices[dimension] is index and not any(loop.var in index.free for loop in access.place.loops)
        for access in group
    ):
        return Range(index, ONE)  # As it was written.
    spans = [swept_span(access, dimension, analyzer) for access in group]
    low, high = functools.reduce(functools.partial(union, analyzer), spans)
    return Range(low.to_expr(), analyzer.simplify((high - low + 1).to_expr()))


def loop_spans(loops: Iterable[For]) -> dict[Var, Span]:
    """Return the first and last value of each loop's variable."""
    return {loop.var: Span(form_of(loop.min), form_of(loop.min) + form_of(loop.extent) - 1) for loop in loops}


def swept_span(access: Access, dimension: int, analyzer: Analyzer, fixed: int = 0) -> Span:
    """Bound one index of an access as all its loops but the first `fixed` run. `analyzer` holds outside those."""
    place, extent = access.place, access.buffer.shape[dimension]
    swept = loop_spans(place.loops[fixed:])
    ranges = analyzer
    for loop in place.loops[fixed:]:
        ranges = ranges.with_range(loop.var, loop.min, loop.extent, None)
    index, last = _unpinned_form(access.indices[dimension], ranges), form_of(extent) - 1
    span = sweep(ranges, index, swept)
    if span is None or any(atom.reads or not swept.keys().isdisjoint(atom.free) for end in span for atom in end.terms):
        return Span(Linear(), last)
    span = Span(*(_unpinned_form(end.to_expr(), analyzer) for end in span))
    if not place.conditions:
        return span
    # A guard can only tighten an end that stays put.
    if not span.low.terms:
        span = span._replace(low=Linear(max(span.low.const, place.analyzer.lowest(index))))
    if not span.high.terms:
        span = span._replace(high=Linear(min(span.high.const, place.analyzer.highest(index))))
    elif span.high.to_expr().free <= extent.free and not analyzer.proves(last - span.high):
        span = span._replace(high=last) if place.analyzer.proves(last - index) else span
    return span


def _unpinned_form(index: Expr, analyzer: Analyzer) -> Linear:
    """Simplify divisions and the like, but keep a plain sum's variables, though some may have only one value."""
    form = form_of(index)
    return analyzer.form(index) if any(atom.args for atom in form.terms) else form
