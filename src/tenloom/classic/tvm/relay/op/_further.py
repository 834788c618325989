"""The operators at the top of `tvm.relay` that only classic programs have, or that they spell differently."""

from typing import Any

from tenloom.classic.tvm.relay._deferred import deferring
from tenloom.classic.tvm.topi import _signatures
from tenloom.relay import op
from tenloom.relay.expr import Expr
from tenloom.relay.op import selection
from tenloom.relay.op.defining import from_topi
from tenloom.topi import sparse

__all__ = ["argwhere", "dft", "segment_sum", "sparse_reshape", "stft", "unique"]

unique = from_topi("unique", _signatures.unique)
sparse_reshape = from_topi("sparse_reshape", sparse.sparse_reshape)
stft = from_topi("signal.stft", _signatures.stft)
dft = from_topi("signal.dft", _signatures.dft)


def _argwhere(mask: Expr, count: Any) -> Expr:
    return op.transpose(selection.argwhere(mask, count)).astype("int32")


def argwhere(condition: Expr) -> Any:
    """Return a row of int32 for the position of each element that is not 0."""
    mask = condition.astype("bool")
    return deferring(_argwhere, "count")(mask, op.sum(mask))


def segment_sum(data: Expr, segment_ids: Expr, num_segments: Any = None) -> Any:
    """Add up the rows that have each id. By default there are as many segments as distinct ids."""
    count = unique(op.reshape(segment_ids, [-1]))[3] if num_segments is None else num_segments
    return deferring(op.segment_sum)(data, segment_ids, count)
