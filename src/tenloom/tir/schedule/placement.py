"""Moving a block under a loop of its consumers, or of its producers."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from tenloom.analysis.accesses import Access
from tenloom.analysis.regions import loop_spans
from tenloom.arith.analyzer import Analyzer
from tenloom.arith.division import divide
from tenloom.arith.linear import Linear, alternatives, form_of
from tenloom.arith.spans import Span, sweep, union
from tenloom.ir.expr import TRUE, ZERO, Expr, Var
from tenloom.ir.stmt import NOTHING, Block, Buffer, For, Stmt
from tenloom.ir.visit import substitute
from tenloom.tir.schedule import dataflow
from tenloom.tir.schedule.dependence import conditions_of, require_no_new_race, written_image
from tenloom.tir.schedule.images import bounds, inside_spans
from tenloom.tir.schedule.rewriting import conjunction, nest, tidy, tidy_condition, undecided, within
from tenloom.tir.schedule.tree import Refusal, Site, Tree, inserting, removed, step_holding


def _require_apart(block: Site, loop: Site) -> None:
    if block.scope is not loop.scope:
        raise Refusal("They are not in the same block scope.", "Choose a loop that lies in the same outer block.")
    if loop.encloses(block):
        raise Refusal(f"The {loop} is already an ancestor of {block}.", "Choose a loop of a consumer or a producer.")
    dataflow.require_plain_path(loop.children[0])


def _position(block: Site, loop: Site, index: int) -> int:
    """Return where among the steps of a loop a block goes: after its producers and before its consumers."""
    steps = loop.children[0].steps()
    inside = [unit for unit in loop.units if unit is not loop]
    producers = [unit for unit in inside if not unit.written.isdisjoint(block.read)]
    consumers = [unit for unit in inside if not unit.read.isdisjoint(block.written)]
    first = max([step_holding(steps, unit) + 1 for unit in producers], default=0)
    last = min([step_holding(steps, unit) for unit in consumers], default=len(steps))
    if first > last:
        raise Refusal(
            f"There is no point in {loop} after {producers[-1]} and before {consumers[0]}.", "Choose a loop further in."
        )
    position = {-1: last, -2: first}.get(index, index)
    if not first <= position <= last:
        raise Refusal(
            f"The index {index} would not put the block between its producers and its consumers.",
            f"Use {first} to {last}, or -1 for the last such place, or -2 for the first.",
        )
    return position


def _solutions(
    access: Access, axes: int, spans: Sequence[Span | None], *, all_inside: bool, analyzer: Analyzer
) -> Iterator[tuple[Var, Span]]:
    """Yield bounds on axes for an access to touch the spans at all, or else to touch nothing outside them."""
    loops = access.place.loops
    for index, span in zip(access.indices, spans, strict=True):
        if span is None or not index.is_index or index.reads:
            continue
        form = access.place.analyzer.form(index)
        atoms = [atom for atom in form.terms if any(loop.var in atom.free for loop in loops[:axes])]
        atoms.sort(key=lambda atom: -abs(form.terms[atom]))
        for atom in atoms[:1]:
            var, scale = (atom.args[0], form_of(atom.args[1])) if atom.op == "floordiv" else (atom, Linear(1))
            if not isinstance(var, Var) or scale.terms or scale.const < 1 or var in form.without(atom).to_expr().free:
                continue
            swept = loop_spans(loops)
            rest = sweep(access.place.analyzer, form.without(atom), swept)
            if rest is None:
                continue
            least, most = rest if all_inside else rest[::-1]
            low, high, step = span.low - least, span.high - most, form.terms[atom]
            low, high = (low, high) if step > 0 else (-high, -low)
            low, high = (divide(analyzer, end, Linear(abs(step)))[0] for end in (low + abs(step) - 1, high))
            yield var, Span(low * scale, high * scale + scale - 1)


def _tile(span: Span, domain: Span, moving: set[Var], analyzer: Analyzer, follows: bool) -> tuple[Linear, Linear]:
    """Return a start and an extent that cover what a span and a domain share, the extent the same in each iteration.

    One that `follows` the span moves with it even where the whole domain is smaller.
    """
    lows, highs = alternatives("max", span.low), alternatives("min", span.high)
    options = [(low, high) for low in (*lows, domain.low) for high in (*highs, domain.high)]
    if starts_early := analyzer.proves(domain.low - span.low):
        options = [(domain.low, high) for _, high in options]
    tiles = []
    for low, high in options:
        extent = analyzer.form((high - low + 1).to_expr())
        if not moving.isdisjoint(extent.to_expr().free):
            widest = analyzer.highest(extent)
            if widest == math.inf:
                continue
            extent = Linear(max(widest, 0))
        tiles.append((low, extent))
    best = tiles[0]
    for tile in tiles[1:]:
        if analyzer.proves(best[1] - tile[1] - bool(tile[0].terms)) and (
            best[0].terms or best[1].terms or not tile[1].terms
        ):
            best = tile
    stands_still = moving.isdisjoint(best[0].to_expr().free) and not moving.isdisjoint(span.low.to_expr().free)
    return tiles[0] if follows and stands_still and not starts_early else best


def driven(
    block: Block,
    spans: dict[Var, Span],
    conditions: Iterable[Expr],
    outer: Sequence[Site],
    analyzer: Analyzer,
    preserve_unit_loops: bool,
    *,
    follows: bool = False,
) -> Stmt:
    """Return loops that run a block over spans of its axes, as far as their domains and some conditions allow."""
    moving = {loop.stmt.var for loop in outer}
    loops, values, limits = list[For](), dict[Var, Expr](), list[Expr]()
    for axis in block.axes:
        domain = Span(*(form_of(substitute(end.to_expr(), values)) for end in dataflow.span_of(axis.domain)))
        start, extent = domain.low, domain.high - domain.low + 1
        if axis.var in spans:
            start, extent = _tile(spans[axis.var], domain, moving, analyzer, follows)
        if preserve_unit_loops or not extent.same_as(Linear(1)):
            loops.append(For(Var(f"ax{len(loops)}", axis.var.dtype), ZERO, extent.to_expr(), NOTHING))
            start = start + Linear.of_atom(loops[-1].var)
        value = values[axis.var] = tidy(start.to_expr())
        limits += inside_spans([value], [domain])
    limits += [tidy_condition(substitute(condition, values)) for condition in conditions]
    axes = tuple(replace(axis, value=values[axis.var]) for axis in block.axes)
    predicate = conjunction(undecided(limits, within(analyzer, loops)))
    return nest(loops, replace(block, axes=axes, predicate=predicate))


def _moved(block: Site, loop: Site, position: int, new: Stmt) -> Tree:
    tree = block.tree.edited([(block, removed), inserting(loop.children[0].steps(), position, new)])
    site = tree.find(block.stmt)
    dataflow.require_final_inputs(site, moved=True)
    require_no_new_race(block.scope, tree, site.read | site.written)
    return tree


def _shared_by_threads(loop: For, buffer: Buffer) -> bool:
    if buffer.scope.startswith("shared"):
        return loop.thread.startswith(("threadIdx", "vthread"))
    return buffer.scope == "warp" and loop.thread == "threadIdx.x"


def needed_spans(reads: Sequence[Access], depth: int, analyzer: Analyzer) -> list[Span | None]:
    """Bound what some reads of one buffer need in one iteration of their first `depth` loops."""
    boxes = []
    for read in reads:
        outer = read.place.loops[:depth]
        swept = [*(loop for loop in outer if _shared_by_threads(loop, read.buffer)), *read.place.loops[depth:]]
        fixed = {loop.var for loop in outer}.difference(loop.var for loop in swept)
        conditions = [each for each in conditions_of(read) if fixed.isdisjoint(each.free)]
        boxes.append(bounds(read.indices, conditions, swept, analyzer))
    spans: list[Span | None] = []
    for candidates in zip(*boxes, strict=True):
        total = candidates[0]
        for span in candidates[1:]:
            total = total and span and union(analyzer, total, span)
        spans.append(total)
    return spans


def _kept_conditions(block: Site) -> list[Expr]:
    """Return what a producer's loops say of its axes that their domains do not."""
    if block.stmt.predicate is TRUE and not any(axis.reduces for axis in block.stmt.axes):
        return []
    found = dataflow.reduction_restrictions(block)
    if found is None or block.stmt.predicate is not TRUE:
        box = dataflow.instances(block)
        found = found if box is None else dataflow.restrictions(block, box)
    if found is None:
        raise Refusal(
            f"It cannot be told which steps of its reduction {block} takes.", "Move it before reshaping its loops."
        )
    return found


def compute_at(block: Site, loop: Site, preserve_unit_loops: bool, index: int) -> Tree:
    """Compute, in each iteration of a loop, the part of a block that the iteration reads."""
    _require_apart(block, loop)
    dataflow.require_function(block)
    consumers = [reader for buffer in block.written for reader in block.readers(buffer)]
    for buffer in block.written:
        if not block.owns(buffer):
            raise Refusal(
                f"The {block} is an output block: all of {buffer.name} is needed, not only what the loop reads.",
                "Use reverse_compute_at on its consumer, or cache_write it and move the block that fills the cache.",
            )
    outside = [str(consumer) for consumer in consumers if not loop.encloses(consumer)]
    if outside or not consumers:
        raise Refusal(
            f"The step requires all the consumers of {block} to be under {loop}, and "
            + (f"{outside[0]} is not." if outside else "it has none."),
            "Choose a loop around every consumer, or give this one a copy of its own with cache_read.",
        )
    position, analyzer, depth = _position(block, loop, index), loop.children[0].place.analyzer, len(loop.loops) + 1
    wanted: list[dict[Var, Span]] = []
    for write in dataflow.instance_accesses(block):
        reads = loop.accesses_of(write.buffer, writes=False) if write.writes else []
        if reads:
            needed = needed_spans(reads, depth, analyzer)
            wanted.append(dict(_solutions(write, len(block.stmt.axes), needed, all_inside=False, analyzer=analyzer)))
    spans = wanted[0]
    for other in wanted[1:]:
        spans = {var: union(analyzer, span, other[var]) for var, span in spans.items() if var in other}
    new = driven(block.stmt, spans, _kept_conditions(block), [*loop.loops, loop], analyzer, preserve_unit_loops)
    return _moved(block, loop, position, new)


def _available(block: Site, loop: Site, analyzer: Analyzer, version: int) -> tuple[dict[Var, Span], list[Expr]]:
    """Return spans of a consumer's axes, and conditions on them, within which it reads only what a loop produced."""
    spans, conditions = dict[Var, Span](), list[Expr]()
    axes = len(block.stmt.axes)
    for read in dataflow.instance_accesses(block):
        writes = [] if read.writes else loop.accesses_of(read.buffer, writes=True)
        if not writes:
            continue
        region = written_image(writes[-1], len(loop.loops) + 1)
        if region is None:
            raise Refusal(
                f"What an iteration of {loop} writes of {read.buffer.name} is not a box.",
                "Choose a loop whose iterations each compute one tile.",
            )
        sizes = [Span(Linear(), form_of(size) - 1) for size in read.buffer.shape]
        whole = [all(map(Linear.same_as, span, size)) for span, size in zip(region.spans, sizes, strict=True)]
        tile = [None if full else span for span, full in zip(region.spans, whole, strict=True)]
        for var, span in _solutions(read, axes, tile, all_inside=True, analyzer=analyzer):
            old = spans.get(var, span)
            spans[var] = Span(
                analyzer.extremum("max", old.low, span.low), analyzer.extremum("min", old.high, span.high)
            )
        for index, part in zip(read.indices, tile, strict=True):
            # No axis moves this index, so only the iterations whose tile holds it can run the block.
            if (
                version > 1
                and part is not None
                and index.is_index
                and not (fixed := read.place.analyzer.form(index)).terms
            ):
                conditions += inside_spans([fixed.to_expr()], [part])
        inner = {each.var for each in read.place.loops[axes:]}
        conditions += [
            each for each in region.restrictions(read.indices) if inner.isdisjoint(each.free) and not each.reads
        ]
    conditions += inside_spans(list(spans), list(spans.values()))
    return spans, conditions


def reverse_compute_at(block: Site, loop: Site, preserve_unit_loops: bool, index: int, version: int) -> Tree:
    """Compute, in each iteration of a loop, the part of a block that the iteration makes possible."""
    _require_apart(block, loop)
    dataflow.require_function(block)
    producers = [writer for buffer in block.read - block.written for writer in block.writers(buffer)]
    late = [str(producer) for producer in producers if producer.order > loop.last]
    if late or not any(map(loop.encloses, producers)):
        raise Refusal(
            f"The step requires all the producers of {block} to be under {loop} or before it, and one under it. "
            + (f"The {late[0]} comes after it." if late else "None is."),
            "Choose a loop of the block's last producer.",
        )
    before = dataflow.instances(block)
    if before is None:
        raise Refusal(f"It cannot be told which instances of {block} run.", "Move it before reshaping its loops.")
    position, analyzer = _position(block, loop, index), loop.children[0].place.analyzer
    spans, conditions = _available(block, loop, analyzer, version)
    kept = dataflow.restrictions(block, before)
    new = driven(
        block.stmt, spans, [*kept, *conditions], [*loop.loops, loop], analyzer, preserve_unit_loops, follows=version > 1
    )
    tree = _moved(block, loop, position, new)
    site = tree.find(block.stmt)
    if not _runs_all(site, kept):
        raise Refusal(
            f"Some instances of {block} may need more than one iteration of {loop} produces, and would never run.",
            "Choose a loop further out, or use compute_at on the producer.",
        )
    if block.stmt.init is not None and not dataflow.starts_with_init(site):
        raise Refusal(
            f"The {loop} would repeat or reorder steps of the reduction in {block}.", "Choose a loop further out."
        )
    for buffer in block.written:
        for reader in site.readers(buffer):
            dataflow.require_ready(reader, buffer)
    return tree


def _runs_all(site: Site, conditions: Sequence[Expr]) -> bool:
    """Tell whether a block runs each instance in its domain that meets the conditions."""
    box = dataflow.instances(site)
    if box is None:
        return False
    analyzer = within(site.scope.place.analyzer, dataflow.axis_loops(site.stmt)).assuming(*conditions)
    # The extent of a reduction loop around the block. Without a first step, the block's input would not be set.
    reducing = [loop.stmt.extent for loop in dataflow.varying_loops(site)]
    analyzer = analyzer.assuming(*(extent > 0 for extent in reducing))
    written = {id(condition) for condition in conditions}
    return all(id(each) in written or analyzer.holds(each) for each in dataflow.restrictions(site, box))
