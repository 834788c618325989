"""Operators that read or write at positions held in another tensor."""

from collections.abc import Sequence

from tenloom import topi
from tenloom.relay.op.defining import from_topi
from tenloom.relay.operator import operator
from tenloom.te import Tensor
from tenloom.topi.sizes import need_same

__all__ = [
    "adv_index", "gather", "gather_nd", "invert_permutation", "reverse_sequence", "scatter_elements", "scatter_nd",
    "segment_sum", "sequence_mask", "sparse_to_dense", "take", "unravel_index",
]  # fmt: skip

take = from_topi("take", topi.take, "data")
gather = from_topi("gather", topi.gather)
unravel_index = from_topi("unravel_index", topi.unravel_index)
reverse_sequence = from_topi("reverse_sequence", topi.reverse_sequence, "data")
sequence_mask = from_topi("sequence_mask", topi.sequence_mask)
scatter_elements = from_topi("scatter_elements", topi.scatter_elements)
scatter_nd = from_topi("scatter_nd", topi.scatter_nd)
segment_sum = from_topi("segment_sum", topi.segment_sum, static="num_segments")
sparse_to_dense = from_topi("sparse_to_dense", topi.sparse_to_dense, static="output_shape")
invert_permutation = from_topi("invert_permutation", topi.invert_permutation)


@operator("gather_nd")
def gather_nd(data: Tensor, indices: Tensor, batch_dims: int = 0, index_rank: int | None = None) -> Tensor:
    """Read slices at the coordinates that run along the first axis of `indices`, whose size is `index_rank`."""
    result = topi.gather_nd(data, indices, batch_dims)
    if index_rank is not None:
        need_same("gather_nd", "index_rank", indices.shape[0], index_rank, data, indices)
    return result


@operator("adv_index")
def adv_index(inputs: Sequence[Tensor]) -> Tensor:
    """Index the first tensor with the others, as NumPy's `data[i, j]` does."""
    return topi.adv_index(inputs[0], inputs[1:])
