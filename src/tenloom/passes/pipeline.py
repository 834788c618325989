"""The lowering passes, in order."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tenloom.analysis.threads import is_thread_loop
from tenloom.analysis.verify import verify_structure
from tenloom.base.context import PassContext
from tenloom.base.errors import ArgumentError, explain, user_line
from tenloom.base.limits import deep_recursion
from tenloom.ir.returns import with_result_parameter
from tenloom.ir.specializing import with_vector_scale
from tenloom.ir.stmt import PROVED_SAFE, IRModule, PrimFunc
from tenloom.ir.visit import statements
from tenloom.passes.accumulators import promote_accumulators
from tenloom.passes.barriers import insert_barriers
from tenloom.passes.blocks import remove_blocks
from tenloom.passes.effects import isolate_effects
from tenloom.passes.flatten import flatten_buffers
from tenloom.passes.guards import tighten_loops
from tenloom.passes.intake import admit
from tenloom.passes.lane_reductions import expand_lane_reductions
from tenloom.passes.lanes import privatize_lanes, resolve_vector_loops
from tenloom.passes.launch import launch_threads
from tenloom.passes.light_loops import mark_light_loops
from tenloom.passes.long_sums import block_long_sums
from tenloom.passes.overflow import check_overflow
from tenloom.passes.overlap import overlap_fetches
from tenloom.passes.paired_steps import pair_steps
from tenloom.passes.pieces import cut_into_pieces
from tenloom.passes.pragmas import read_pragmas
from tenloom.passes.products import overlap_products
from tenloom.passes.scaled_sums import factor_scales
from tenloom.passes.short_tiles import specialize_short_tiles
from tenloom.passes.simplify import simplify
from tenloom.passes.software_pipeline import pipeline_loops
from tenloom.passes.storage import share_storage
from tenloom.passes.tails import separate_tails
from tenloom.passes.thread_storage import place_thread_storage
from tenloom.passes.unroll import apply_unroll_pragmas, finish_unrolling
from tenloom.passes.views import remove_views, settle_arguments
from tenloom.passes.virtual_threads import interleave_virtual_threads
from tenloom.passes.widening import widen_accumulators
from tenloom.runtime.signature import RETURN_VALUE
from tenloom.target.machine import Machine


class Pass(NamedTuple):
    """A step of lowering. Those of level 0 always run; `PassContext` can turn the others off."""

    name: str
    opt_level: int
    run: Callable[[PrimFunc, Machine], PrimFunc]
    for_threads: bool = False  # Whether it runs only on a function that has thread loops.
    ends_phase: int | None = None  # The phase of `tir.add_lower_pass` that comes after it.


PASSES = (
    Pass("read_pragmas", 0, read_pragmas),
    Pass("isolate_effects", 0, isolate_effects),
    Pass("place_thread_storage", 0, place_thread_storage, for_threads=True),
    # Needs the allocations' final windows, which decide a view's strides.
    Pass("remove_views", 0, remove_views),
    # Needs those windows too, and comes before any pass that regroups a loop's statements.
    Pass("pipeline_loops", 0, pipeline_loops),
    # Needs blocks, which say which threads reduce.
    Pass("launch_threads", 0, launch_threads, for_threads=True),
    # Loop kinds are settled early, since every later pass reads them.
    Pass("resolve_vector_loops", 0, resolve_vector_loops),
    Pass("expand_lane_reductions", 0, expand_lane_reductions),
    Pass("apply_unroll_pragmas", 0, apply_unroll_pragmas),
    # These need blocks, which say what reduces. They follow the threads, so that each has its own accumulators.
    Pass("widen_accumulators", 0, widen_accumulators),
    Pass("factor_scales", 0, factor_scales),
    Pass("block_long_sums", 0, block_long_sums),
    # Needs blocks, which say which loops reduce and that other loops write distinct cells.
    Pass("promote_accumulators", 1, promote_accumulators),
    Pass("remove_blocks", 0, remove_blocks),
    # Before simplifying, so that the quotient and remainder of a fused loop cancel in one index.
    Pass("flatten_buffers", 0, flatten_buffers),
    Pass("simplify", 0, simplify, ends_phase=1),
    # Needs simple indices, since one that mentions a virtual thread makes a copy of its buffer.
    Pass("interleave_virtual_threads", 0, interleave_virtual_threads, for_threads=True),
    Pass("insert_barriers", 0, insert_barriers, for_threads=True),
    # Needs barriers, since a store may move only as far as the next one.
    Pass("overlap_fetches", 2, overlap_fetches, for_threads=True),
    Pass("overlap_products", 2, overlap_products, for_threads=True),
    # Needs guards in normal form.
    Pass("tighten_loops", 1, tighten_loops),
    # These need tails as loop extents.
    Pass("mark_light_loops", 2, mark_light_loops),
    Pass("specialize_short_tiles", 1, specialize_short_tiles),
    Pass("separate_tails", 1, separate_tails),
    # These need constant extents, which full tiles have by now.
    Pass("cut_into_pieces", 1, cut_into_pieces),
    Pass("pair_steps", 1, pair_steps),
    # After every pass that changes a vector loop's extent.
    Pass("privatize_lanes", 0, privatize_lanes),
    Pass("finish_unrolling", 0, finish_unrolling, ends_phase=2),
    Pass("share_storage", 1, share_storage),
    # After every pass that makes indices.
    Pass("check_overflow", 0, check_overflow),
)
_LAST_PHASE = 3


def _added_passes(context: PassContext) -> list[tuple[int, Any]]:
    """Return the user's passes. Phase 0 comes before Tenloom's own, and any from 3 on come after them."""
    added = []
    for entry in context._option("tir.add_lower_pass"):
        pair: Sequence[Any] = entry if isinstance(entry, Sequence) and len(entry) == 2 else (None, None)
        phase, step = pair
        if not hasattr(phase, "__index__") or operator.index(phase) < 0 or not callable(step):
            what = f"tir.add_lower_pass is given {entry!r}"
            raise ArgumentError(explain(what, user_line(), "Give it a list of (phase, pass), with phases from 0."))
        added.append((min(operator.index(phase), _LAST_PHASE), step))
    return added


def _run_added(function: PrimFunc, phase: int | None, context: PassContext, machine: Machine) -> PrimFunc:
    for step in [step for its_phase, step in _added_passes(context) if its_phase == phase]:
        info = getattr(step, "info", None)
        if info is not None and not context._enables(info.name, info.opt_level):
            continue
        module = step(IRModule({"main": function}))
        if not isinstance(module, IRModule) or list(module) != ["main"]:
            what = f"the lowering pass {step!r} must return a module of the one function that it was given"
            raise ArgumentError(explain(what, user_line()))
        if module["main"] is not function:
            function = module["main"].with_attr(PROVED_SAFE, False)
            verify_structure(function)
            function = resolve_vector_loops(function, machine) if phase else function
    return function


@deep_recursion()
def lower_function(function: PrimFunc, machine: Machine, passes: Sequence[Pass] = PASSES) -> PrimFunc:
    """Verify a function and run the passes on it."""
    context = PassContext.current()
    function = with_result_parameter(with_vector_scale(function, machine.vector_bytes), RETURN_VALUE)
    function = admit(_run_added(settle_arguments(function), 0, context, machine))
    has_threads = any(map(is_thread_loop, statements(function.body)))
    for step in passes:
        if (has_threads or not step.for_threads) and _is_wanted(step, function, context):
            context._notify("run_before_pass", IRModule({"main": function}), step)
            function = step.run(function, machine)
            context._notify("run_after_pass", IRModule({"main": function}), step)
        function = _run_added(function, step.ends_phase, context, machine)
    return _run_added(function, _LAST_PHASE, context, machine)


def _is_wanted(step: Pass, function: PrimFunc, context: PassContext) -> bool:
    if step.opt_level == 0 or step.name in context.required_pass:
        return True
    enabled = context._enables(step.name, step.opt_level)
    return enabled and all(context._notify("should_run", IRModule({"main": function}), step))
