"""The distinct elements of a vector."""

from tenloom import te
from tenloom.ir import ops
from tenloom.te import Tensor
from tenloom.tir.ir_builder import BufferVar, IRBuilder
from tenloom.topi.loops import by_loops, counter, positions
from tenloom.topi.sizes import need_rank
from tenloom.topi.sorting import argsort

__all__ = ["unique"]


def unique(data: Tensor, is_sorted: bool = True, return_counts: bool = False) -> list[Tensor]:
    """Return the distinct values, sorted or as they first occur, and four or three tensors of int32.

    Those are where each value first occurs, which value each element has, the number of values as [1], and if asked
    how often each occurs. All but the number have the data's length, with zeros at the end.
    """
    need_rank("unique", data, 1)

    def write(builder: IRBuilder, source: BufferVar, order: BufferVar, *results: BufferVar) -> None:
        values, firsts, inverse, number, counts = results
        # For each element, the position of the first that equals it. The sort is stable.
        leaders, leader = builder.allocate("int64", data.shape, "leaders"), counter(builder, "leader", 0)
        with positions(builder, data.shape) as at:
            for each in (leaders, values, firsts, inverse, counts):
                each[at] = ops.const(0, each.dtype)
        with positions(builder, data.shape) as (rank,):
            with builder.if_scope(te.any(rank.equal(0), ~source[order[rank]].equal(source[leader[0]]))):
                leader[0] = order[rank]
            leaders[order[rank]] = leader[0]
        number[0] = ops.const(0, "int32")
        with positions(builder, data.shape) as (rank,):
            place = builder.let("place", order[rank] if is_sorted else rank.astype("int64"))
            with builder.if_scope(leaders[place].equal(place)):
                values[number[0]], firsts[number[0]] = source[place], place.astype("int32")
                inverse[place], number[0] = number[0], number[0] + 1
            inverse[place] = inverse[leaders[place]]
            counts[inverse[place]] = counts[inverse[place]] + 1

    whole = data.shape, "int32"
    outputs = [(data.shape, data.dtype), whole, whole, ([1], "int32"), whole]
    return by_loops("T_unique", [data, argsort(data, dtype="int64")], outputs, write)[: 4 + bool(return_counts)]
