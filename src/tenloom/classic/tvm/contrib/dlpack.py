"""`tvm.contrib.dlpack`."""

from collections.abc import Callable
from typing import Any

from tenloom.runtime.nd import from_dlpack

__all__ = ["convert_func", "to_pytorch_func"]


def convert_func(tvm_func: Callable[..., Any], tensor_type: type, to_dlpack_func: Callable[[Any], Any]) -> Any:
    """Return a function that takes another framework's tensors, and shares their memory."""

    def converted(*args: Any) -> Any:
        return tvm_func(*(from_dlpack(to_dlpack_func(x)) if isinstance(x, tensor_type) else x for x in args))

    return converted


def to_pytorch_func(tvm_func: Callable[..., Any]) -> Any:
    """Return a function that takes PyTorch's tensors."""
    import torch

    return convert_func(tvm_func, torch.Tensor, torch.Tensor.detach)
