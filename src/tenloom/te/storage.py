"""Gives each tensor its buffer, and says where in it each element lies."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from tenloom.arith.analyzer import negated
from tenloom.arith.linear import form_of
from tenloom.arith.spans import Span, sweep
from tenloom.base.errors import ScheduleError, user_line
from tenloom.ir import ops
from tenloom.ir.expr import ONE, TRUE, ZERO, Expr, Var, index_const
from tenloom.ir.stmt import Buffer, LoopKind, Range
from tenloom.ir.visit import substitute
from tenloom.te.extern import ExternOp
from tenloom.te.nests import Level, Loop, Nest, WholeNest, cover
from tenloom.te.placement import Placement
from tenloom.te.primitive import refusal
from tenloom.te.scan import ScanOp
from tenloom.te.schedule import Schedule
from tenloom.te.stage import Stage
from tenloom.te.tensor import Tensor

_IN_ORDER = (LoopKind.SERIAL, LoopKind.UNROLLED)


@dataclass(frozen=True)
class TensorStorage:
    """Where a tensor is kept. A temporary is allocated either inside a level or around a loop."""

    buffer: Buffer
    locate: Callable[[Sequence[Expr]], tuple[Expr, ...]] = tuple
    inside: Level | None = None
    around: Loop | None = None
    window: tuple[Range, ...] | None = None
    keeps_boxes: bool = True  # Whether a box of the tensor is a box of the buffer.
    ahead: bool = False  # Whether each iteration computes a later one's elements.
    is_new: Expr = TRUE  # The condition on the op's axes that an element is not there already.


def stored_shape(tensor: Tensor, stage: Stage | None) -> tuple[Expr, ...]:
    """Return the shape of a tensor in its stage's layout."""
    return stage._plan.layout.stored_shape if stage and stage._plan.layout else tensor.shape


def _laid_out(storage: TensorStorage, stage: Stage, nest: Nest | None) -> TensorStorage:
    layout = stage._plan.layout
    assert layout is not None
    storage = replace(storage, locate=layout.locate, keeps_boxes=False)
    if nest is None or storage.window is None:
        return storage
    analyzer, swept = nest.level.analyzer, {}
    for span in storage.window:
        var = Var("at")
        swept[var] = Span(form_of(span.min), form_of(span.min + span.extent) - 1)
        analyzer = analyzer.within(var, span.min, span.extent)
    spans = [sweep(analyzer, analyzer.form(index), swept) for index in layout.locate(list(swept))]
    sizes = zip(spans, storage.buffer.shape, strict=True)
    return replace(storage, window=tuple(cover(span, extent, nest.level) for span, extent in sizes))


def _refuse_buffering(nest: Nest, *details: str) -> ScheduleError:
    buffering = nest.stage._plan.buffering
    assert buffering is not None
    return refusal(f"{buffering.primitive}()", nest.stage, buffering.origin, *details)


def _doubled(storage: TensorStorage, nest: Nest, loop: Loop, placement: Placement, copies: int) -> TensorStorage:
    if loop.marks.kind not in _IN_ORDER:
        why = f"The iterations of {loop.leaf.name} do not run in order, so none has a next."
        raise _refuse_buffering(nest, why, "Attach the stage to a serial loop.")
    states = loop.nest.stage.op.state_placeholder if isinstance(loop.nest.stage.op, ScanOp) else []
    for source, readers in placement.readers.items():
        home = placement.nests.get(source)
        changes = (home is not None and home.level is loop) or any(state.op is source.origin_op for state in states)
        if changes and any(each is nest or not set(nest.loops).isdisjoint(each.level.chain) for each in readers):
            raise _refuse_buffering(
                nest,
                f"It needs {source.name}, which is not ready before its own iteration of {loop.leaf.name}.",
                f"Inline {source.name}, or compute it further out.",
            )

    def locate(indices: Sequence[Expr]) -> tuple[Expr, ...]:
        return (
            loop.var % copies,
            *(ops.as_index(at) - span.min for at, span in zip(indices, nest.window, strict=True)),
        )

    shape = (index_const(copies), *(span.extent for span in nest.window))
    alignments = tuple((dimension + 1, factor, offset) for dimension, factor, offset in storage.buffer.alignments)
    return TensorStorage(replace(storage.buffer, shape=shape, alignments=alignments), locate, around=loop, ahead=True)


def _sliding(nest: Nest, innermost: Loop) -> tuple[list[Loop], int]:
    """Return the loops from the outermost one whose iterations overlap, and the dimension that it moves."""
    host = innermost.nest
    loops = host.loops[: host.loops.index(innermost) + 1]
    for at, loop in enumerate(loops):
        inner = loops[at + 1 :]
        if any(each.marks.kind not in _IN_ORDER for each in loops[at:]):
            continue
        # Each iteration must repeat the inner loops of the one before.
        if any(each.extent.reads or loop.var in each.extent.free for each in inner):
            continue
        if isinstance(host, WholeNest) and host.stage.relations:
            continue
        for dimension, span in enumerate(nest.window):
            step = form_of(span.min).stride(loop.var)
            if step is None or step.terms or not step.const or any(each.var in span.min.free for each in inner):
                continue
            if not innermost.analyzer.holds(span.extent <= abs(step.const)):
                return loops[at:], dimension
    raise _refuse_buffering(
        nest,
        f"No serial loop of {host.stage.name} needs a region of {nest.stage.name} that overlaps the one before.",
        "Use compute_at alone.",
    )


def _rolled(storage: TensorStorage, nest: Nest, innermost: Loop) -> TensorStorage:
    loops, rolling = _sliding(nest, innermost)
    size, moving = nest.window[rolling].extent, {loop.var for loop in loops}
    shape = list(storage.buffer.shape)
    shape[rolling] = size
    window = tuple(
        span if moving.isdisjoint(span.min.free) else Range(ZERO, extent)
        for span, extent in zip(nest.window, shape, strict=True)
    )

    def locate(indices: Sequence[Expr]) -> tuple[Expr, ...]:
        return tuple(ops.as_index(at) % size if dimension == rolling else at for dimension, at in enumerate(indices))

    step = loops[0].var
    before = [substitute(clip, {step: step - 1}) for clip in nest.needed(beyond_window=True) if step in clip.free]
    is_new = negated(ops.all_of([step > 0, *before]))
    buffer = replace(storage.buffer, shape=tuple(shape))
    return TensorStorage(buffer, locate, around=loops[0], window=window, keeps_boxes=False, is_new=is_new)


def _temporary(tensor: Tensor, nest: Nest, placement: Placement, bound: Buffer | None) -> TensorStorage:
    stage, plan = nest.stage, nest.stage._plan
    buffer = bound or Buffer(
        tensor.name, stored_shape(tensor, stage), tensor.dtype, nest.sharing.scope, plan.alignments
    )
    # Statements that users write see whole, dense buffers.
    exposed = any(isinstance(reader.stage.op, ExternOp) for reader in placement.readers.get(stage, {}))
    storage = TensorStorage(
        buffer, inside=nest.level, window=None if exposed or isinstance(nest, WholeNest) else nest.window
    )
    if plan.buffering is None:
        return _laid_out(storage, stage, nest) if plan.layout else storage
    if not isinstance(nest.level, Loop):
        raise _refuse_buffering(nest, f"{stage.name} is computed once, outside every loop.", "Use compute_at too.")
    if plan.buffering.primitive != "rolling_buffer":
        return _doubled(storage, nest, nest.level, placement, plan.buffering.copies)
    return _rolled(storage, nest, nest.level)


def _check_choices(stage: Stage, placement: Placement, given: Buffer | None, *, is_argument: bool) -> None:
    plan, name = stage._plan, stage.name
    chosen: dict[str, object] = {"storage_align": plan.alignments, "transform_layout": plan.layout}
    if plan.buffering is not None:
        chosen[plan.buffering.primitive] = plan.buffering
    asked = [primitive for primitive, choice in chosen.items() if choice]
    if given is not None and (plan.alignments or plan.buffering or (plan.scope or "global") != "global"):
        what = f"{name} is {'an argument' if is_argument else 'bound to a buffer'}, so its storage cannot be chosen"
        raise ScheduleError.here(what, "Use cache_write.")
    if plan.layout and len(asked) > 1:
        raise ScheduleError.here(f"{name} is given both {asked[0]} and {asked[1]}", "Drop one.")
    for reader in placement.readers.get(stage, {}):
        if asked and isinstance(reader.stage.op, ExternOp):
            why = f"{reader.stage.name} is an extern, and expects {name} as it was declared."
            raise refusal(f"{asked[0]}()", stage, user_line(), why, "Give it a copy, with cache_read.")


def plan_storage(
    schedule: Schedule, placement: Placement, arguments: Mapping[Tensor, Buffer], bound: Mapping[Tensor, Buffer]
) -> dict[Tensor, TensorStorage]:
    """Return the storage of each tensor that has any."""
    storage: dict[Tensor, TensorStorage] = {}
    for stage in schedule.stages:
        nest = placement.nests.get(stage)
        for tensor in stage.origin_op._outputs:
            if tensor in arguments:
                _check_choices(stage, placement, arguments[tensor], is_argument=True)
                plain = TensorStorage(arguments[tensor])
                storage[tensor] = _laid_out(plain, stage, None) if stage._plan.layout else plain
            elif nest is not None and tensor not in placement.stored_in:
                _check_choices(stage, placement, bound.get(tensor), is_argument=False)
                storage[tensor] = _temporary(tensor, nest, placement, bound.get(tensor))
    for tensor, result in placement.stored_in.items():
        if tensor in bound or schedule[tensor]._plan.layout:
            what = f"{tensor.name} is stored in the result of a scan, so its storage cannot be chosen"
            raise ScheduleError.here(what)
        storage[tensor] = TensorStorage(storage[result].buffer)
    return storage


def box_in(storage: TensorStorage, ranges: Sequence[Range]) -> tuple[Range, ...]:
    """Return the box of a buffer that holds a box of its tensor."""
    start = storage.locate([span.min for span in ranges])
    extents = [ONE] * (len(start) - len(ranges)) + [span.extent for span in ranges]
    return tuple(map(Range, start, extents))
