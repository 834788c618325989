"""The operators at the top of `tvm.relay` that only classic programs have, or that they spell differently."""

from typing import Any

from tenloom.classic import absent
from tenloom.classic.tvm.relay._deferred import deferring
from tenloom.classic.tvm.relay.op.annotation import on_device, one_device
from tenloom.classic.tvm.topi import _signatures
from tenloom.relay import op
from tenloom.relay.expr import Expr, const
from tenloom.relay.op import selection
from tenloom.relay.op.defining import from_topi
from tenloom.topi import sparse

__all__ = [
    "argwhere",
    "device_copy",
    "dft",
    "segment_sum",
    "sparse_fill_empty_rows",
    "sparse_reshape",
    "stft",
    "unique",
]

unique = from_topi("unique", _signatures.unique)
sparse_reshape = from_topi("sparse_reshape", sparse.sparse_reshape)
_fill_empty_rows = from_topi("sparse_fill_empty_rows", sparse.fill_empty_rows)
stft = from_topi("signal.stft", _signatures.stft)
dft = from_topi("signal.dft", _signatures.dft)


def _argwhere(mask: Expr, count: Any) -> Expr:
    return op.transpose(selection.argwhere(mask, count)).astype("int32")


_counted_argwhere, _counted_segment_sum = deferring(_argwhere, "count"), deferring(op.segment_sum)


def argwhere(condition: Expr) -> Any:
    """Return a row of int32 for the position of each element that is not 0."""
    mask = condition.astype("bool")
    return _counted_argwhere(mask, op.sum(mask))


def segment_sum(data: Expr, segment_ids: Expr, num_segments: Any = None) -> Any:
    """Add up the rows that have each id. By default there are as many segments as distinct ids."""
    count = unique(op.reshape(segment_ids, [-1]))[3] if num_segments is None else num_segments
    return _counted_segment_sum(data, segment_ids, count)


def _filled_rows(indices: Expr, values: Expr, default_value: Expr, depth: Any, count: Any) -> Expr:
    return _fill_empty_rows(indices, values, default_value, depth, count)


_counted_filled_rows = deferring(_filled_rows, "depth", "count")


def sparse_fill_empty_rows(sparse_indices: Expr, sparse_values: Expr, dense_shape: Expr, default_value: Expr) -> Any:
    """Give each empty row an element in its first column. Returns the indices, the values, and which were empty."""
    rows, given = (op.take(sizes, const(0)).astype("int64") for sizes in (dense_shape, op.shape_of(sparse_indices)))
    used = op.squeeze(unique(op.take(sparse_indices, const(0), 1))[3]).astype("int64")
    return _counted_filled_rows(sparse_indices, sparse_values, default_value, rows, given + rows - used)


def device_copy(data: Expr, src_device: Any, dst_device: Any) -> Expr:
    """Return the data. A model runs on one device, so the two must be the same."""
    if one_device(src_device) != one_device(dst_device):
        absent.refuse("relay.devices", f"a model cannot copy from {src_device} to {dst_device}")
    return on_device(data, dst_device)
