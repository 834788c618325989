"""PyTorch's tensors and dtypes, as NumPy's and Tenloom's."""

from typing import Any

import numpy as np
import torch

from tenloom.base import dtypes

Array = np.ndarray[Any, Any]


def dtype_name(dtype: torch.dtype) -> str:
    """Return Tenloom's name of a dtype."""
    return str(dtype).removeprefix("torch.")


def to_numpy(tensor: torch.Tensor) -> Array:
    """Return a tensor's elements, with no copy if they are contiguous and on the CPU."""
    tensor = tensor.detach().cpu().resolve_neg().contiguous()
    is_bfloat16 = tensor.dtype == torch.bfloat16
    array: Array = tensor.view(torch.int16).numpy().view(dtypes.to_numpy("bfloat16")) if is_bfloat16 else tensor.numpy()
    return array


def to_torch(array: Array) -> torch.Tensor:
    """Return a tensor that shares an array's memory."""
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
