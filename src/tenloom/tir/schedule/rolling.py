"""Keeping what overlapping tiles share in a circular buffer, so that each element is computed once."""

from dataclasses import replace
from typing import NamedTuple

from tenloom.analysis.witnesses import variables_of
from tenloom.arith.linear import Linear, form_of
from tenloom.ir import ops
from tenloom.ir.expr import index_const
from tenloom.ir.stmt import Buffer, LoopKind, Stmt
from tenloom.tir.schedule import dataflow
from tenloom.tir.schedule.dependence import reaches, require_no_new_race, written_image
from tenloom.tir.schedule.images import Image
from tenloom.tir.schedule.inlining import require_elementwise
from tenloom.tir.schedule.rewriting import below, conjunction, relocated, tidy
from tenloom.tir.schedule.tree import Refusal, Site, Tree, shared_loops

_REMEDY = "Split the consumer's loops, and compute_at the block under the outer ones."


class _Overlap(NamedTuple):
    """A dimension in which each iteration of a loop writes `extent` elements from `start`, `stride` past the last."""

    loop: Site
    dimension: int
    start: Linear
    extent: int
    stride: int


def _tile(block: Site, buffer: Buffer) -> tuple[list[Site], Image]:
    """Return the loops around a block and its consumers, and the elements that serve one iteration of them."""
    dataflow.require_function(block)
    readers = block.readers(buffer)
    if not block.owns(buffer) or len(block.written) > 1 or buffer.alignments:
        raise Refusal(f"{buffer.name} is an output, is aligned, or is not all that {block} writes.", "Roll a cache.")
    loops = shared_loops(block, *readers) if readers else []
    if not loops or any(len(shared_loops(block, reader)) > len(loops) for reader in readers):
        raise Refusal(f"The {block} is not computed in the same loops as all its consumers.", _REMEDY)
    if dataflow.varying_loops(block) or not set(loops).isdisjoint(dataflow.reduction_loops(block)):
        raise Refusal(
            f"An element of {buffer.name} may change from one tile to the next.",
            "Choose loops outside any reduction, and roll a consumer's buffer before its producer's.",
        )
    for unit in (block, *readers):
        require_elementwise(unit, buffer)
    found = loops[-1].accesses_of(buffer)
    region = written_image(block.accesses_of(buffer, writes=True)[-1], len(loops))
    moving = {loop.stmt.var for loop in loops}
    ends = [end for loop in loops for end in (loop.stmt.min, loop.stmt.extent)]
    if region is None or not moving.isdisjoint(variables_of([*region.restrictions(region.coordinates), *ends])):
        raise Refusal(f"The tiles of {buffer.name} are not boxes of one shape.", _REMEDY)
    if not all(reaches(region, access, len(loops)) for access in found):
        raise Refusal(f"A consumer may read {buffer.name} outside the tile that was just computed.", _REMEDY)
    return loops, region


def _overlaps(loops: list[Site], region: Image, buffer: Buffer) -> list[_Overlap]:
    """Return the dimensions in which tiles overlap, the outermost loop's first."""
    found, used = [], set[Site]()
    for dimension, (low, high) in enumerate(region.spans):
        moving = [loop for loop in loops if loop.stmt.var in low.to_expr().free | high.to_expr().free]
        if not moving:
            continue
        loop, extent = moving[0], high - low + 1
        stride = low.stride(loop.stmt.var)
        if len(moving) > 1 or loop in used or extent.terms or stride is None or stride.terms or stride.const < 1:
            raise Refusal(
                f"The tiles do not advance along dimension {dimension} of {buffer.name} by one loop's constant step.",
                _REMEDY,
            )
        used.add(loop)
        if extent.const > stride.const:
            found.append(_Overlap(loop, dimension, low, extent.const, stride.const))
    if not found:
        raise Refusal(f"The tiles of {buffer.name} do not overlap.", "Lowering gives it the size of one tile already.")
    for each in found:
        if each.loop.stmt.kind not in (LoopKind.SERIAL, LoopKind.UNROLLED):
            raise Refusal(f"The iterations of {each.loop} do not run in order.", "Mark a loop that does not overlap.")
    return sorted(found, key=lambda each: each.loop.order)


def rolling_buffer(block: Site, buffer: Buffer) -> Tree:
    """Skip the elements that an earlier tile computed, and fold the outermost overlapping dimension onto one tile."""
    loops, region = _tile(block, buffer)
    overlaps = _overlaps(loops, region, buffer)
    cell = block.accesses_of(buffer, writes=True)[-1]
    if len(cell.place.loops) > len(block.loops) or any(
        each.indices[at.dimension] is not cell.indices[at.dimension]
        for each in block.accesses_of(buffer)
        for at in overlaps
    ):
        raise Refusal(f"An instance of {block} writes more than one element.", "Take this step before blockize.")
    is_new = [
        ops.any_of(
            [
                below(each.loop.stmt.var, tidy(each.loop.stmt.min + 1)),
                ops.binary(
                    "le", each.extent - each.stride, (form_of(cell.indices[each.dimension]) - each.start).to_expr()
                ),
            ]
        )
        for each in overlaps
    ]
    rolled, size = overlaps[0].dimension, index_const(overlaps[0].extent)
    new = replace(buffer, shape=(*buffer.shape[:rolled], size, *buffer.shape[rolled + 1 :]))

    def fold(stmt: Stmt) -> Stmt:
        return relocated(stmt, buffer, new, lambda at: (*at[:rolled], at[rolled] % size, *at[rolled + 1 :]))

    skipping = replace(block.stmt, predicate=conjunction([block.stmt.predicate, *is_new]))
    tree = block.tree.edited([(block, lambda old: skipping), (block.scope, fold)])
    # The old buffer was private to each iteration of a marked loop. The new one may not be.
    require_no_new_race(block.scope, tree, [new])
    return tree
