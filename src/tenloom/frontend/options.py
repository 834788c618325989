"""What an import may rely on."""

from collections.abc import Mapping
from typing import Any, NamedTuple

# Shapes or values, by the names of inputs and of symbolic dimensions.
ByName = Mapping[str, Any] | None


class ImportOptions(NamedTuple):
    """`allocates` says that the target can take sizes from data as it runs, which plain C cannot.

    `actual_shapes` are those of the inputs that a variant is for, which a source that is traced takes as its example.
    """

    allocates: bool = True
    assumptions: bool = True
    seed: int | None = None
    actual_shapes: ByName = None


DEFAULT_OPTIONS = ImportOptions()
