"""For operators whose steps depend on one another, and so are written as loops."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from tenloom import te
from tenloom.analysis.races import INDEPENDENT
from tenloom.ir import ops
from tenloom.ir.accumulation import folded_in_lanes
from tenloom.ir.expr import ZERO, Expr, Load, Var
from tenloom.ir.stmt import For, LoopKind, Stmt
from tenloom.ir.visit import map_children
from tenloom.te import Tensor
from tenloom.tir.ir_builder import BufferVar, IRBuilder
from tenloom.topi.sizes import as_sizes, greatest, is_below, least, volume
from tenloom.topi.stages import Position

# With fewer elements than this, waking the other threads takes longer than the work.
_WORTH_THREADS = 1 << 14
_BLOCK = 64


def _vouched_for(stmt: Stmt) -> Stmt:
    """Say that the parallel loops are independent, which cannot be proved where scratch is indexed by data."""
    if isinstance(stmt, For) and stmt.kind is LoopKind.PARALLEL:
        return replace(stmt, pragmas={INDEPENDENT: 1})
    return map_children(stmt, _vouched_for)


def by_loops(
    name: str, inputs: Sequence[Tensor], outputs: Sequence[tuple[Sequence[Any], str]], write: Callable[..., None]
) -> list[Tensor]:
    """Define tensors, given as (shape, dtype), by `write(builder, *inputs, *outputs)`."""

    def body(ins: Sequence[Any], outs: Sequence[Any]) -> Any:
        builder = IRBuilder()
        write(builder, *map(builder.buffer_ptr, [*ins, *outs]))
        return _vouched_for(builder.get())

    each_shape, types = [list(shape) for shape, _ in outputs], [dtype for _, dtype in outputs]
    result = te.extern(each_shape, list(inputs), body, name, types, tag=name)
    return result if isinstance(result, list) else [result]


@contextlib.contextmanager
def positions(
    builder: IRBuilder, shape: Sequence[Any], work: Any = 0, *, in_vectors: bool = False
) -> Iterator[Position]:
    """Loop over a shape. `work` is how many elements each position handles, if they are independent.

    `in_vectors` vectorizes the last axis, unless it is the one for threads.
    """
    sizes = as_sizes(shape)
    shared = work != 0 and not is_below(volume([*sizes, work]), _WORTH_THREADS)
    widest = next((axis for axis, size in enumerate(sizes) if size != 1), None)
    with contextlib.ExitStack() as stack:
        kinds = ["parallel" if shared and axis == widest else "serial" for axis in range(len(sizes))]
        if in_vectors and kinds[-1:] == ["serial"]:
            kinds[-1] = "vectorize"
        yield [stack.enter_context(builder.for_range(0, size, f"i{n}", kind=kinds[n])) for n, size in enumerate(sizes)]


def counter(builder: IRBuilder, name: str, start: Any) -> BufferVar:
    """Return a new int64 variable."""
    cell = builder.allocate("int64", [1], name, "local")
    cell[0] = ops.cast("int64", start)
    return cell


def clamped(builder: IRBuilder, name: str, value: Any, most: Any) -> Expr:
    """Name an index that is from 0 to `most`, in a form from which that can be proved."""
    return ops.convert(least(greatest(builder.let(name, ops.as_index(ops.convert(value))), 0), most))


def in_lanes(builder: IRBuilder, count: Any) -> contextlib.AbstractContextManager[Var]:
    """Loop in vectors."""
    return builder.for_range(0, count, "i", "int64", "vectorize")


def reduced_in_lanes(builder: IRBuilder, op: str, count: Any, term: Callable[[Var], Expr]) -> Expr:
    """Combine some terms by an operator, in vectors, and return the result."""
    value = term(var := Var("i", "int64"))
    total = Load(builder.allocate(value.dtype, [1], op, "local").buffer, [ZERO])
    builder.emit(folded_in_lanes(total, op, var, count, value))
    return builder.let(op, total)


def any_in_lanes(builder: IRBuilder, count: Any, holds: Callable[[Var], Expr]) -> Expr:
    """Tell whether a condition holds for any index below `count`."""
    return reduced_in_lanes(builder, "or", count, lambda at: holds(at).astype("int32")) > 0


def any_in_blocks(builder: IRBuilder, count: Any, holds: Callable[[Expr], Expr]) -> Expr:
    """Like `any_in_lanes`, but stops after the first block in which the condition holds."""
    start, found = counter(builder, "start", 0), counter(builder, "found", 0)
    with builder.while_loop((start[0] < count) & found[0].equal(0)):
        first = clamped(builder, "first", start[0], count)
        found[0] = any_in_lanes(builder, least(count - first, _BLOCK), lambda at: holds(first + at)).astype("int64")
        start[0] = start[0] + _BLOCK
    return found[0] > 0
