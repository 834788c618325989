"""What an import may rely on."""

from typing import NamedTuple


class ImportOptions(NamedTuple):
    """`allocates` says that the target can take sizes from data as it runs, which only a CPU does."""

    allocates: bool = True
    assumptions: bool = True
    seed: int | None = None


DEFAULT_OPTIONS = ImportOptions()
