"""Imports PyTorch modules, through `torch.export`."""

from tenloom.frontend.pytorch.aten.node import converter
from tenloom.frontend.pytorch.export import from_torch

__all__ = ["converter", "from_torch"]
