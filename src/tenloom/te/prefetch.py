"""Turns a stage's prefetch requests into loops over cache lines."""

from collections.abc import Mapping

from tenloom.base import dtypes
from tenloom.base.errors import ScheduleError
from tenloom.ir import ops
from tenloom.ir.expr import ZERO, Expr, IntImm, Load, Pointer, Var, node
from tenloom.ir.stmt import Evaluate, For, LoopKind, Stmt
from tenloom.ir.visit import substitute
from tenloom.target.machine import CACHE_LINE_BYTES
from tenloom.te.nests import Loop, Nest, merged
from tenloom.te.placement import Placement
from tenloom.te.plan import Prefetch
from tenloom.te.primitive import refusal
from tenloom.te.schedule import Schedule
from tenloom.te.storage import TensorStorage
from tenloom.te.tensor import Tensor

_MOST_UNROLLED_LINES = 8


def _refuse(nest: Nest, request: Prefetch, why: str) -> ScheduleError:
    return refusal(f"prefetch({request.tensor.name}, {request.loop.name})", nest.stage, request.origin, why)


def prefetches(
    schedule: Schedule, placement: Placement, nest: Nest, storage: Mapping[Tensor, TensorStorage]
) -> dict[Loop, list[Stmt]]:
    """Return the statements that begin each of a nest's loops."""
    hints: dict[Loop, list[Stmt]] = {}
    for request in nest.stage._plan.prefetches:
        loop = next((each for each in nest.loops if each.leaf is request.loop), None)
        if loop is None:
            raise _refuse(nest, request, "That loop was replaced afterwards. Prefetch after reshaping loops.")
        source = schedule[request.tensor]
        tensor, home = source.origin_op.output(request.tensor.value_index), placement.nests.get(source)
        if tensor not in storage or (home is not None and home.level not in loop.outer.chain):
            raise _refuse(nest, request, f"{tensor.name} has no storage outside that loop.")
        if request.position is not None:
            used = frozenset().union(*(at.free for at in request.position if at is not None))
            for axis in nest.stage.all_iter_vars:
                if axis.var in used and axis.var not in nest.axes:
                    raise _refuse(nest, request, f"{axis.name} is not one of the axes of s[{nest.stage.name}].op.")
            box = nest.reads([Load(tensor, [ZERO if at is None else at for at in request.position])], loop)
            boxes = [[None if at is None else span for at, span in zip(request.position, box, strict=True)]]
        else:
            readers = placement.readers.get(source, {}).items()
            boxes = [
                reader.reads(reads, loop) for reader, reads in readers if reader is nest or loop in reader.level.chain
            ]
        if not boxes:
            raise _refuse(nest, request, f"Nothing in that loop reads {tensor.name}.")

        position: list[Expr] = []
        sweeps: list[tuple[Var, Expr]] = []
        for dimension, (span, extent) in enumerate(zip(merged(boxes, loop.analyzer), tensor.shape, strict=True)):
            start, count = (span.low.to_expr(), (span.high - span.low + 1).to_expr()) if span else (ZERO, extent)
            step = CACHE_LINE_BYTES // dtypes.size_of(tensor.dtype) if dimension == tensor.ndim - 1 else 1
            sweeps.append((Var(f"prefetch{dimension}"), ops.ceildiv(count, step)))
            position.append(substitute(start, {loop.var: loop.var + request.ahead}) + sweeps[-1][0] * step)
        address = Pointer(storage[tensor].buffer, storage[tensor].locate(position), "")
        hint: Stmt = Evaluate(node("prefetch", "void", address))
        for var, count in reversed(sweeps):
            few = isinstance(count, IntImm) and count.value <= _MOST_UNROLLED_LINES and var is sweeps[-1][0]
            hint = For(var, ZERO, count, hint, LoopKind.UNROLLED if few else LoopKind.SERIAL)
        hints.setdefault(loop, []).append(hint)
    return hints
