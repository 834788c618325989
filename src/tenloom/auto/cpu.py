"""Chooses a CPU rule for each group of stages, from the outputs back."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from tenloom.auto import bands, fusion, loops, moves, packing
from tenloom.auto.choices import Choices
from tenloom.auto.contraction import schedule_contraction
from tenloom.auto.few_filters import few_filters_strategy
from tenloom.auto.graph import Graph, formula_of
from tenloom.auto.groups import separate_groups
from tenloom.auto.matching import Contraction, match_contraction
from tenloom.auto.pipelines import Pipeline, find_pipeline
from tenloom.auto.prefetching import prefetch_pixels
from tenloom.auto.quantizing import match_quantizer, quantizer_of_rows, schedule_quantizer
from tenloom.auto.reduction import Direction, Strategy, can_factor, choose_strategy, factored
from tenloom.auto.steps import fuse
from tenloom.auto.structure import ceildiv, collapses, cost_of, is_fixed, moving, size_of, useful_threads, uses
from tenloom.auto.transforms import fallbacks, match_transform, schedule_transform, tile_axis
from tenloom.ir.expr import TRUE
from tenloom.ir.visit import loads
from tenloom.target.machine import Machine
from tenloom.te.axis import IterVar
from tenloom.te.stage import Stage

# A reduction with too few results to share among threads is cut into this many parts for each.
_PARTS_PER_THREAD = 2
# With fewer terms, storing the parts costs more than threads gain.
_SHORTEST_SHARED = 256


class _Scheduler:
    def __init__(
        self, graph: Graph, machine: Machine, choices: Choices, done: set[Stage], around: Pipeline | None = None
    ) -> None:
        self._graph, self._machine, self._choices, self._done = graph, machine, choices, done
        self._around = around  # Set inside a pipeline.

    def run(self, stages: Sequence[Stage]) -> None:
        for stage in stages:
            if stage not in self._done:
                self._anchor(stage, self._choices_for(stage))

    def _choices_for(self, stage: Stage) -> Choices:
        return self._choices.about(str(self._graph.stored.index(stage)))

    def _work(self, stage: Stage) -> int:
        return size_of(*self._graph.spread(stage), *stage.op.reduce_axis) * (1 + cost_of(*self._graph.terms(stage)))

    def _threads(self, *stages: Stage) -> int:
        return useful_threads(self._machine, sum(map(self._work, stages)))

    def _deserves_threads(self, *stages: Stage) -> bool:
        return self._threads(*stages) > 1

    def _pipeline(self, reader: Stage, axes: Sequence[IterVar], choices: Choices) -> Pipeline | None:
        if self._around is not None:
            return None
        return find_pipeline(self._graph, self._machine, reader, axes, self._done, choices)

    def _fill(self, pipeline: Pipeline, anchor: Stage, task: IterVar) -> None:
        """Schedule a pipeline's stages, each for one thread, inside the anchor's loop over blocks."""
        graph, before = self._graph, set(self._graph.schedule.stages) - set(pipeline.stages)
        _Scheduler(graph, replace(self._machine, threads=1), self._choices, self._done, pipeline).run(pipeline.stages)
        self._place_inside(anchor, task, before)

    def _place_inside(self, anchor: Stage, task: IterVar, before: Collection[Stage]) -> None:
        """Compute in the anchor's task every stage that has no place yet, but for those from `before`."""
        graph = self._graph
        for stage in graph.schedule.stages:
            placed = stage.attach_stage is not None or stage._plan.inlined
            if stage in graph.shared_tables:
                loop = graph.shared_tables.pop(stage)
                if self._machine.threads > 1:
                    stage.parallel(loop)
            elif stage not in before and not placed and stage.op.output(0) not in graph.constant_tables:
                stage.compute_at(anchor, task)

    def _contraction(self, found: Contraction, stage: Stage, own: Mapping[IterVar, IterVar], choices: Choices) -> None:
        pipeline = self._pipeline(found.stage, [*found.batch, *found.rows], choices) if len(found.rows) == 1 else None
        if around := pipeline or self._around:
            found = replace(found, block_rows=around.rows, packs_first=around.packs_first)
        quantizer = None if around or self._machine.threads == 1 else quantizer_of_rows(self._graph, found, self._done)
        quantizer = quantizer if quantizer and choices.flag("scale_in_task", True) else None
        found = replace(found, prepares_rows=quantizer is not None)
        task = schedule_contraction(self._graph, self._machine, found, stage, own, choices)
        if quantizer is not None:
            self._done |= set(quantizer.stages)
            schedule_quantizer(self._graph, self._machine, quantizer, parallel=False)
            quantizer.stage.compute_at(stage, task)
        if pipeline is not None:
            self._fill(pipeline, stage, task)

    def _transform(self, stage: Stage, chain: list[Stage], choices: Choices) -> None:
        tiles = tile_axis(stage, chain)
        pipeline = None if tiles is None else self._pipeline(chain[-1], [tiles], choices)
        parallel = self._deserves_threads(stage, *chain)
        task = schedule_transform(
            self._graph, self._machine, stage, chain, parallel, pipeline.rows if pipeline else None
        )
        if pipeline is not None:
            self._fill(pipeline, stage, task)

    def _anchor(self, stage: Stage, choices: Choices) -> None:
        graph, machine = self._graph, self._machine
        core, own = graph.pointwise_reduction(stage) or (stage, {axis: axis for axis in moving(stage.op.axis)})
        if self._around is None and (strategy := few_filters_strategy(graph, machine, core, choices)):
            self._lay_out(stage, core, own, choices, strategy)
            return
        grouped = separate_groups(graph, core, stage, own, machine.lanes(core.op.output(0).dtype))
        contraction, own = grouped or (match_contraction(graph, machine, core), own)
        if contraction is not None:
            self._done |= {stage, core}
            self._contraction(contraction, stage, own, choices)
            return
        if (quantizer := match_quantizer(graph, stage, self._done)) is not None:
            self._done |= set(quantizer.stages)
            schedule_quantizer(graph, machine, quantizer, self._deserves_threads(*quantizer.stages))
            return
        chain = match_transform(graph, stage, self._done)
        if chain is not None and core in (taken := {stage, *chain, *fallbacks(graph, stage, chain)}):
            self._done |= taken
            self._transform(stage, chain, choices)
            return
        self._pack_constant_taps(core)
        if core.op.reduce_axis and self._is_narrow(core):
            self._done |= {stage, core}
            self._share_reduction(core)
            for each in dict.fromkeys([stage, core]):
                self._inside(each, {})
            return
        if self._around is None and (producer := bands.match_producer(graph, machine, core, self._done)):
            self._done |= {stage, core, producer.stage, producer.contraction.stage}
            self._in_bands(producer, stage, core, own, choices)
            return
        strategy = choose_strategy(graph, machine, core, {}, choices) if core.op.reduce_axis else None
        self._lay_out(stage, core, own, choices, strategy)

    def _in_bands(
        self, producer: bands.Producer, stage: Stage, core: Stage, own: Mapping[IterVar, IterVar], choices: Choices
    ) -> None:
        graph, machine, before = self._graph, replace(self._machine, threads=1), set(self._graph.schedule.stages)
        its_choices = self._choices_for(producer.stage)
        local = bands.band_of(machine, producer, core, choices, its_choices)
        strategy = choose_strategy(graph, machine, core, local, choices)
        block = {own.get(axis, stage.op.axis[at]): local[axis] for at, axis in enumerate(core.op.axis) if axis in local}
        if core is stage:
            levels, _ = loops.lay_out_reduction(graph, stage, strategy, block)
        else:
            levels = loops.cut(stage, block, {own[axis]: size for axis, size in strategy.tile.items()})
            for axis in levels.points[:-1]:
                stage.unroll(axis)
            stage.vectorize(levels.points[-1])
            core.compute_at(stage, levels.tiles[-1])
            self._inside(
                core, dict.fromkeys(core.op.axis, 1) | dict(strategy.tile), replace(strategy, block=strategy.tile)
            )
        task = fuse(stage, *levels.blocks)
        if self._deserves_threads(core, producer.contraction.stage):
            stage.parallel(task)
        schedule_contraction(graph, machine, producer.contraction, producer.stage, producer.own, its_choices)
        self._place_inside(stage, task, before - {producer.stage})

    def _pack_constant_taps(self, stage: Stage) -> None:
        """Turn a window's weights, such as a depthwise convolution's, to lie along the vectors."""
        axes, reducing, graph = self._graph.spread(stage), stage.op.reduce_axis, self._graph
        if len(axes) < 2 or not is_fixed(reducing) or formula_of(stage).where is not TRUE:
            return
        for part in packing.operands(stage, axes[-1:], axes[:-1]):
            for read in packing.as_stored(graph, part):
                if uses(read, axes[-1:]) and not packing.is_plain(graph, read, axes[-1]):
                    packing.pack_constant(graph, stage, read, [*reducing, axes[-1]])

    def _is_narrow(self, stage: Stage) -> bool:
        """Tell whether a reduction is worth threads, but has too few results to share among them."""
        if (
            not self._deserves_threads(stage)
            or not can_factor(stage)
            or size_of(*stage.op.reduce_axis) < _SHORTEST_SHARED
        ):
            return False
        block = choose_strategy(self._graph, self._machine, stage, {}, Choices()).block
        blocks = math.prod(ceildiv(size_of(axis), block.get(axis, 1)) for axis in self._graph.spread(stage))
        return 2 * blocks <= self._threads(stage)

    def _share_reduction(self, stage: Stage) -> None:
        axes, reads = stage.op.reduce_axis, loads(*self._graph.terms(stage))
        # A part of an outer axis would leave a test inside the run of memory that the rest are.
        longest = axes if all(collapses(load, axes) for load in reads) else [max(axes, key=size_of)]
        parts = min(size_of(*longest), _PARTS_PER_THREAD * self._threads(stage))
        part, _ = stage.split(fuse(stage, *longest), nparts=parts)
        partials = factored(self._graph, stage, part)
        strategy = choose_strategy(self._graph, self._machine, partials, {partials.op.axis[0]: 1}, Choices())
        levels, lanes = loops.lay_out_reduction(self._graph, partials, strategy, {partials.op.axis[0]: 1})
        partials.parallel(levels.blocks[0])
        if lanes is not None:
            lanes.compute_at(partials, [*levels.blocks, *levels.tiles][-1])

    def _lay_out(
        self, stage: Stage, core: Stage, own: Mapping[IterVar, IterVar], choices: Choices, strategy: Strategy | None
    ) -> None:
        graph, machine = self._graph, self._machine
        inside = {stage: {axis: axis for axis in own.values()}, core: {theirs: its for its, theirs in own.items()}}
        group = fusion.gather(graph, machine, inside, stage, self._done)
        self._done |= {stage, core, *group.members}
        parallel = self._deserves_threads(*dict.fromkeys([stage, core, *group.members]))
        parallel = machine.threads > 1 and choices.flag("parallel", parallel)
        move = None if strategy else moves.match_move(graph, machine, stage)
        if strategy is None and not group.members:
            if move is None:
                loops.lay_out_elementwise(graph, machine, stage, parallel)
            else:
                moves.lay_out_move(graph, machine, stage, move, parallel)
            return
        axes = moving(stage.op.axis)
        tile = {own[axis]: size for axis, size in strategy.block.items()} if strategy else {}
        block = self._blocks(stage, group, tile)
        if move is not None:
            block = moves.widened(machine, stage, move, block)
        if strategy is not None and strategy.direction is Direction.ACROSS:
            tile = {own[axis]: size for axis, size in strategy.tile.items()}
        partials = None
        if core is stage and strategy is not None:
            levels, partials = loops.lay_out_reduction(graph, stage, strategy, block)
        elif move is not None:
            levels = loops.cut(stage, block, tile)
            within = [axis for axis in stage.op.axis if block.get(axis) != 1]
            moves.vectorize(machine, stage, move, dict(zip(within, levels.tiles, strict=True)))
        else:
            levels = loops.cut(stage, block, tile)
            vector = levels.points[-1:] if strategy else levels.tiles[-1:] if axes else []
            for axis in vector:
                stage.vectorize(axis)
            for axis in levels.points[:-1] if strategy and strategy.direction is Direction.ACROSS else ():
                stage.unroll(axis)

        # Members need all the block loops outside them. Without any, only enough for the threads are fused.
        count = len(levels.blocks) if group.members else loops.leading_loops(machine, list(block), block)
        task = fuse(stage, *levels.blocks[:count])
        if parallel:
            stage.parallel(task)
        per_tile = [task, *levels.blocks[count:], *levels.tiles][-1]
        if partials is not None:
            partials.compute_at(stage, per_tile)
        if strategy is not None and strategy.direction is Direction.ACROSS and strategy.block != strategy.tile:
            prefetch_pixels(graph, core, stage, own, strategy.tile, per_tile, choices)
        if core is not stage and strategy is not None:
            core.compute_at(stage, per_tile)
            if strategy.direction is Direction.ACROSS:
                strategy = replace(strategy, block=strategy.tile)
            self._inside(core, {axis: strategy.block.get(axis, 1) for axis in core.op.axis}, strategy)
        for member, followed in group.members.items():
            member.compute_at(stage, task)
            local = {followed[axis]: block[axis] for axis in group.shared if axis in block}
            if not fusion.overlap_with_memory(graph, machine, member, local, stage):
                self._inside(member, local)

    def _blocks(self, stage: Stage, group: fusion.Group, tile: Mapping[IterVar, int]) -> dict[IterVar, int]:
        """Return the size of a block along each axis that is cut into blocks."""
        axes, block = moving(stage.op.axis), {}
        lines, pixels = fusion.overlapped_block(self._machine, group, axes[-1:])
        for axis in stage.op.axis:
            size = tile.get(axis, 1)
            if not moving([axis]) or not group.members:
                block[axis] = size
            elif axis not in set(group.shared):
                continue
            elif axis is axes[-1] and (axis in group.overlapped or not tile):
                lanes = self._machine.lanes(stage.op.output(0).dtype)
                # A line across unshared axes, as in a softmax over channels, is kept short to stay in cache.
                length = (
                    pixels
                    if axis in group.overlapped
                    else fusion.LONGEST_LINE
                    if len(group.shared) == len(axes)
                    else 4 * lanes
                )
                if size_of(axis) > length or len(group.shared) == 1:
                    block[axis] = ceildiv(length, size) * size
            else:
                block[axis] = ceildiv(lines, size) * size if axis in group.overlapped else size
        return block

    def _inside(self, stage: Stage, local: Mapping[IterVar, int], strategy: Strategy | None = None) -> None:
        """Lay out a stage that runs on one thread, `local` values at a time along some axes."""
        if not stage.op.reduce_axis:
            within = {axis: axis for axis in moving(stage.op.axis) if local.get(axis) != 1}
            move = moves.match_move(self._graph, self._machine, stage, local)
            if move is not None and move.along in within:
                moves.vectorize(self._machine, stage, move, within)
            elif within:
                stage.vectorize(list(within)[-1])
            return
        strategy = strategy or choose_strategy(self._graph, self._machine, stage, local, self._choices_for(stage))
        block = {axis: strategy.block.get(axis, 1) for axis in stage.op.axis}
        levels, partials = loops.lay_out_reduction(self._graph, stage, strategy, block)
        if partials is not None:
            partials.compute_at(stage, [*levels.blocks, *levels.tiles][-1] if stage.op.axis else fuse(stage))


def schedule_loops(graph: Graph, machine: Machine, choices: Choices) -> None:
    """Schedule every stored stage for a CPU."""
    _Scheduler(graph, machine, choices, set(graph.views)).run(graph.stored)
    for view in filter(graph.views.__contains__, graph.stored):
        view.compute_inline()
