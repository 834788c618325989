"""Runs a module as PyTorch does, and leaves it as it was."""

import contextlib
import copy
import warnings
from collections.abc import Iterator
from typing import Any

import torch


def weights_of(module: Any) -> dict[str, torch.Tensor]:
    """Return the parameters and the buffers, under each of their names."""
    return dict(module.named_parameters(remove_duplicate=False)) | dict(module.named_buffers(remove_duplicate=False))


def _stop_training(module: Any) -> None:
    try:
        module.eval()
    except NotImplementedError:
        # An exported part has its mode built in, and refuses. That must not leave the parts after it training.
        module.training = False
        for child in module.children():
            _stop_training(child)


@contextlib.contextmanager
def evaluating(module: Any) -> Iterator[None]:
    """Put a module in evaluation mode for a while, and undo what is assigned to its attributes meanwhile."""
    training = [each for each in module.modules() if getattr(each, "training", False)]
    attributes: list[tuple[Any, dict[str, Any]]] = [
        (
            vars(each),
            {name: (x, copy.copy(x) if isinstance(x, list | dict) else None) for name, x in vars(each).items()},
        )
        for each in module.modules()
        if not isinstance(each, torch.jit.ScriptModule)
    ]
    buffers = [(each, *pair) for each in module.modules() for pair in each.named_buffers(recurse=False)]
    try:
        if training:
            _stop_training(module)
        yield
    finally:
        for own, saved in attributes:
            for name in own.keys() - saved.keys():
                del own[name]
            for name, (value, contents) in saved.items():
                own[name] = value
                if isinstance(value, list):
                    value[:] = contents
                elif isinstance(value, dict) and list(map(id, value.values())) != list(map(id, contents.values())):
                    value.clear()
                    value.update(contents)
        for owner, name, buffer in buffers:
            if getattr(owner, name) is not buffer:
                setattr(owner, name, buffer)
        for each in training:
            each.training = True


@contextlib.contextmanager
def undoing(module: Any, parameters: Any = ()) -> Iterator[None]:
    """Run a module in evaluation mode, and undo its updates of its buffers, its attributes and some `parameters`."""
    weights = weights_of(module)
    attributes = (x for each in module.modules() for x in vars(each).values() if isinstance(x, torch.Tensor))
    tensors = [*module.buffers(), *attributes, *(weights[name] for name in parameters)]
    saved = [(each, each._version, each.clone()) for each in tensors if not each.is_inference()]
    with torch.no_grad(), warnings.catch_warnings(action="ignore"), evaluating(module):
        try:
            yield
        finally:
            for tensor, version, value in saved:
                if tensor._version != version:
                    tensor.data.copy_(value)
