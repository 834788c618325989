"""Runs a module as PyTorch does, with no exporter, for `tenloom.check` to compare with."""

import copy
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils import _pytree as pytree

from tenloom.base import dtypes

Array = np.ndarray[Any, Any]


def _to_torch(array: Array) -> torch.Tensor:
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.astype(np.float32)).bfloat16()
    return torch.from_numpy(array.copy())  # A module may write to its inputs.


def _to_numpy(value: Any) -> Array:
    tensor = torch.as_tensor(value).detach().cpu()
    if tensor.dtype == torch.bfloat16:
        return np.asarray(tensor.float().numpy(), dtypes.to_numpy("bfloat16"))
    return np.array(tensor.numpy())


class EagerCall(NamedTuple):
    """A module, and the arguments that it was traced with. `names` has the model's input for each tensor in them."""

    module: Any
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    names: Sequence[str]

    def run(self, inputs: Mapping[str, Array], change_weights: Callable[[Array], Array] | None = None) -> list[Array]:
        """Return the outputs in evaluation mode. The module is left as it was."""
        is_exported = isinstance(self.module, torch.export.ExportedProgram)
        module = self.module.module() if is_exported else self.module
        leaves, structure = pytree.tree_flatten((self.args, dict(self.kwargs)))
        places = [at for at, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]
        for at, name in zip(places, self.names, strict=True):
            if name in inputs:  # An exporter may drop one that nothing reads.
                leaves[at] = _to_torch(inputs[name]).to(leaves[at].device)
        args, kwargs = pytree.tree_unflatten(leaves, structure)
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            if change_weights is not None:
                module = copy.deepcopy(module)
                for weight in module.parameters():
                    weight.copy_(_to_torch(change_weights(_to_numpy(weight))))
            training = [each for each in module.modules() if getattr(each, "training", False)]
            buffers = [(each, *pair, pair[1].clone()) for each in module.modules() for pair in _own_buffers(each)]
            try:
                if not is_exported:  # That keeps the mode that it was exported in.
                    module.eval()
                results = pytree.tree_leaves(module(*args, **kwargs))
                return [_to_numpy(each) for each in results if each is not None]
            finally:
                for each in training:
                    each.training = True
                for owner, name, buffer, saved in buffers:
                    if getattr(owner, name) is not buffer:
                        setattr(owner, name, buffer)
                    if not torch.equal(buffer, saved):
                        buffer.copy_(saved)


def _own_buffers(module: Any) -> list[tuple[str, torch.Tensor]]:
    return list(module.named_buffers(recurse=False))
