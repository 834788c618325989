"""Operators whose classic form has other parameters than Tenloom's."""

import math
from typing import Any

from tenloom import topi
from tenloom.te import Tensor
from tenloom.topi import distinct, selection, sparse
from tenloom.topi.sizes import constant, need_rank, need_shape, refuse
from tenloom.topi.stages import mapped

__all__ = [
    "argwhere", "dft", "fixed_point_multiply", "sparse_reshape", "stft", "unique",
]  # fmt: skip

unique = distinct.unique


def _with_shape(name: str, result: Tensor, shape: Any) -> Tensor:
    """Programs pass the shape of a result that they have worked out. It has to agree."""
    if shape is not None:
        need_shape(name, result, shape)
    return result


def sparse_reshape(
    sparse_indices: Tensor, prev_shape: Tensor, new_shape: Tensor, new_sparse_indices_shape: Any = None,
    new_shape_shape: Any = None,
) -> list[Tensor]:  # fmt: skip
    """Return the rows of coordinates that some elements have in a new shape, and that shape with its -1 worked out."""
    indices, shape = sparse.sparse_reshape(sparse_indices, prev_shape, new_shape)
    name = "sparse_reshape"
    return [_with_shape(name, indices, new_sparse_indices_shape), _with_shape(name, shape, new_shape_shape)]


def stft(
    data: Tensor, n_fft: int, hop_length: int | None = None, win_length: int | None = None,
    window: Tensor | None = None, normalized: bool = False, onesided: bool = True, output_shape: Any = None,
) -> Tensor:  # fmt: skip
    """Transform frames of [batch, sample] into [batch, frequency, frame, 2]. A short window lies mid-frame."""
    need_rank("stft", data, 2)
    length = constant("stft", "win_length", n_fft if win_length is None else win_length, 1)
    if length > n_fft:
        raise refuse("stft", f"win_length is {length}, which is more than n_fft")
    weights = topi.full([length], data.dtype, 1) if window is None else window
    need_shape("stft", weights, [length])
    weights = topi.nn.pad(weights, [(n_fft - length) // 2], [(n_fft - length + 1) // 2])
    step = n_fft // 4 if hop_length is None else hop_length
    result = topi.transpose(topi.stft(topi.expand_dims(data, 2), n_fft, step, weights, onesided), [0, 2, 1, 3])
    result = mapped(result, lambda value: value / math.sqrt(n_fft), "T_normalized") if normalized else result
    return _with_shape("stft", result, output_shape)


def dft(re_data: Tensor, im_data: Tensor, inverse: Any = False) -> list[Tensor]:
    """Transform the last axis. The operand and the result are each a real and an imaginary part."""
    both = topi.dft(topi.stack([re_data, im_data], -1), None, bool(inverse))
    return [topi.squeeze(part, -1) for part in topi.split(both, 2, -1)]


def argwhere(output_shape: Any, condition: Tensor) -> Any:
    """Return a row of int32 for the position of each element that is not 0. `output_shape.shape` says how many."""
    mask = mapped(condition, lambda value: value.astype("bool"), "T_mask")
    return topi.cast(topi.transpose(selection.argwhere(mask, output_shape.shape[0])), "int32")


def fixed_point_multiply(x: Tensor, multiplier: int, shift: int) -> Tensor:
    """Multiply int32 data by `multiplier * 2 ** (shift - 31)`, rounding once, with ties upward."""
    if not -31 <= shift <= 30:
        raise refuse("fixed_point_multiply", f"the shift is {shift}, which is not from -31 to 30")
    return topi.qnn.requantize(x, multiplier, shift, "single", 0, "int32")
