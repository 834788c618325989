"""Imports functional ATen graphs, as `torch.export` and AOTAutograd trace them."""

from tenloom.frontend.pytorch.aten.importer import from_aten
from tenloom.frontend.pytorch.aten.support import decompositions, unsupported

__all__ = ["decompositions", "from_aten", "unsupported"]
