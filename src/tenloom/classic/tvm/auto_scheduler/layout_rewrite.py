"""Stores an input in the order that a logged schedule's tiles read it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tenloom import te
from tenloom.classic.tvm.auto_scheduler.steps import Replay
from tenloom.ir.expr import Expr, Load, constant_value
from tenloom.ir.visit import rewrite_loads
from tenloom.te.plan import Fuse, Split, root_axes
from tenloom.te.stage import Stage
from tenloom.te.tensor import ComputeOp, Operation, Tensor, post_order


class _Digit(NamedTuple):
    """A dimension of the new layout: `index // stride % extent` of one of the old."""

    order: float
    dimension: int
    stride: int
    extent: int


def _unfused(stage: Stage) -> list[te.IterVar]:
    loops = stage.leaf_iter_vars
    for how in reversed(stage.relations):
        if isinstance(how, Fuse):
            loops = [part for loop in loops for part in (how.parts if loop is how.fused else [loop])]
    return loops


def _digits(replay: Replay, stage: Stage, load: Load) -> Iterator[_Digit]:
    """Cut each dimension that is read along one axis as that axis is split, and order the parts as their loops."""
    order = {loop: position for position, loop in enumerate(_unfused(stage))}
    splits = {how.parent: how for how in stage.relations if isinstance(how, Split)}

    def parts(loop: te.IterVar, dimension: int, stride: int, extent: int) -> Iterator[_Digit]:
        inner = replay.extent(splits[loop].inner) if loop in splits else None
        if inner is None or extent % inner:
            yield _Digit(order.get(loop, -1), dimension, stride, extent)
        else:
            yield from parts(splits[loop].outer, dimension, stride * inner, extent // inner)
            yield from parts(splits[loop].inner, dimension, stride, inner)

    for dimension, (index, size) in enumerate(zip(load.indices, map(int, load.source.shape), strict=True)):
        axes = [axis for axis in root_axes(stage.op) if axis.var is index]
        yield from parts(axes[0], dimension, 1, size) if axes else [_Digit(-1, dimension, 1, size)]


def _layouts(replay: Replay) -> dict[Tensor, list[_Digit]]:
    ops = [stage.origin_op for stage in replay.stages]
    layouts = {}
    for tensor in dict.fromkeys(each for op in ops for each in op.attrs.get("layout_free_placeholders", ())):
        computes = [stage for stage in replay.stages if isinstance(stage.op, ComputeOp)]
        reads = [(stage, load) for stage in computes for load in stage.op.formula.loads() if load.source is tensor]
        only_computes = all(isinstance(op, ComputeOp) or not op.input_tensors for op in ops)
        if reads and only_computes and not tensor.op.input_tensors and all(map(constant_value, tensor.shape)):
            digits = sorted(digit for digit in _digits(replay, *reads[0]) if digit.extent > 1)
            if len(digits) > len({digit.dimension for digit in digits}):
                layouts[tensor] = digits
    return layouts


def _stored(tensor: Tensor, digits: Sequence[_Digit], by_caller: bool) -> Tensor:
    def element(*position: Expr) -> Any:
        terms = [(digit.dimension, at * digit.stride) for digit, at in zip(digits, position, strict=True)]
        return tensor(*(sum(term for own, term in terms if own == dimension) for dimension in range(tensor.ndim)))

    shape = [digit.extent for digit in digits]
    if by_caller:
        return te.placeholder(shape, tensor.dtype, tensor.name)
    stored: Tensor = te.compute(shape, element, "auto_scheduler_layout_transform")
    return stored


def _redefined(args: Sequence[Tensor], layouts: Mapping[Tensor, list[_Digit]], new: dict[Tensor, Tensor]) -> None:
    """Add to `new` a version of each computed tensor that reads the stored inputs."""

    def redirect(load: Load) -> Expr:
        source, at = load.source, load.indices
        if source in layouts:
            return new[source](*(at[each.dimension] // each.stride % each.extent for each in layouts[source]))
        return Load(new.get(source, source), at)

    for op in post_order(arg.op for arg in args):
        if isinstance(op, ComputeOp):
            changed = op._with_formula(op._checked.formula.map(lambda expr: rewrite_loads(expr, redirect)))
            new.update(zip(op._outputs, changed._outputs, strict=True))


def rewritten(args: Sequence[Tensor], replay: Replay, by_caller: bool) -> tuple[te.Schedule, list[Tensor]]:
    """Return a finished replay's schedule and arguments, with the `layout_free_placeholders` stored in tile order.

    A stage rearranges each of them, unless that is done `by_caller`.
    """
    layouts = _layouts(replay)
    if not layouts:
        return replay.finished(), list(args)
    new = {tensor: _stored(tensor, digits, by_caller) for tensor, digits in layouts.items()}
    packings: list[Operation] = [] if by_caller else [each.op for each in new.values()]
    _redefined(args, layouts, new)
    again = Replay([new[op.output(0)] for op in replay.schedule.outputs], packings)
    for step in replay.steps:
        again.take(step)
    schedule = again.finished()
    for stage in map(schedule.__getitem__, packings):
        stage.parallel(stage.fuse(*stage.op.axis[:-1]))
    return schedule, [arg if arg in layouts and not by_caller else new.get(arg, arg) for arg in args]
