"""The lowering passes, in order."""

from collections.abc import Callable
from typing import NamedTuple

from tenloom.base.context import PassContext
from tenloom.base.limits import deep_recursion
from tenloom.ir.stmt import IRModule, PrimFunc
from tenloom.passes.accumulators import promote_accumulators
from tenloom.passes.blocks import remove_blocks
from tenloom.passes.effects import isolate_effects
from tenloom.passes.flatten import flatten_buffers
from tenloom.passes.guards import tighten_loops
from tenloom.passes.intake import admit
from tenloom.passes.lanes import privatize_lanes, resolve_vector_loops
from tenloom.passes.pragmas import read_pragmas
from tenloom.passes.simplify import simplify
from tenloom.passes.storage import share_storage
from tenloom.passes.tails import separate_tails
from tenloom.passes.unroll import apply_unroll_pragmas, finish_unrolling
from tenloom.passes.views import remove_views
from tenloom.target.machine import Machine


class Pass(NamedTuple):
    """A step of lowering. Those of level 0 always run; `PassContext` can turn the others off."""

    name: str
    opt_level: int
    run: Callable[[PrimFunc, Machine], PrimFunc]


PASSES = (
    Pass("read_pragmas", 0, read_pragmas),
    Pass("isolate_effects", 0, isolate_effects),
    # Needs the allocations' windows and alignments, which decide a view's strides.
    Pass("remove_views", 0, remove_views),
    # Loop kinds are settled early, since every later pass reads them.
    Pass("resolve_vector_loops", 0, resolve_vector_loops),
    Pass("apply_unroll_pragmas", 0, apply_unroll_pragmas),
    # Needs blocks, which say which loops reduce and that other loops write distinct cells.
    Pass("promote_accumulators", 1, promote_accumulators),
    Pass("remove_blocks", 0, remove_blocks),
    # Before simplifying, so that the quotient and remainder of a fused loop cancel in one index.
    Pass("flatten_buffers", 0, flatten_buffers),
    Pass("simplify", 0, simplify),
    # Needs guards in normal form.
    Pass("tighten_loops", 1, tighten_loops),
    # Needs tails as loop extents.
    Pass("separate_tails", 1, separate_tails),
    # After every pass that changes a vector loop's extent.
    Pass("privatize_lanes", 0, privatize_lanes),
    Pass("finish_unrolling", 0, finish_unrolling),
    Pass("share_storage", 1, share_storage),
)


@deep_recursion()
def lower_function(function: PrimFunc, machine: Machine) -> PrimFunc:
    """Verify a function and run the passes on it."""
    function = admit(function)
    context = PassContext.current()
    for step in PASSES:
        if step.opt_level == 0 or context._enables(step.name, step.opt_level):
            _notify(context, "run_before_pass", function, step)
            function = step.run(function, machine)
            _notify(context, "run_after_pass", function, step)
    return function


def _notify(context: PassContext, event: str, function: PrimFunc, step: Pass) -> None:
    for instrument in context.instruments:
        if hasattr(instrument, event):
            getattr(instrument, event)(IRModule({"main": function}), step)
