"""How a compiled function is called, and how it reports failure."""

from collections.abc import Sequence
from typing import NamedTuple

# One argument: its data, its shape, and its rank with its DLPack dtype in the upper half.
ARGUMENT_TYPE = "{ ptr, ptr, i64 }"
# The name of a last parameter that receives what a function returns.
RETURN_VALUE = "return value"
# A context's first value starts as this, not as zero, if its pool gives tasks a fourth argument. See `pool.ll`.
POOL_KEEPS = 0x6B65707421


class Parameter(NamedTuple):
    """One parameter. A scalar has no shape; an array's sizes are text, for messages."""

    name: str
    dtype: str
    shape: tuple[str, ...] | None
    is_output: bool

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype}" + ("" if self.shape is None else f"[{', '.join(self.shape)}]")


class Signature(NamedTuple):
    """A function's name, its symbol in the object code, and its parameters."""

    name: str
    symbol: str
    parameters: tuple[Parameter, ...]

    def __str__(self) -> str:
        return f"{self.name}({', '.join(map(str, self.parameters))})"


class Fault(NamedTuple):
    """A way for a kernel to fail. Up to two run-time values go between the parts of its message."""

    # "argument", "data", "bounds", "memory", "assertion", "python", or "symbol" for one that must exist at once.
    kind: str
    parts: tuple[str, ...]

    def message(self, values: Sequence[int]) -> str:
        """Return the message with the values filled in."""
        return self.parts[0] + "".join(f"{value}{part}" for value, part in zip(values, self.parts[1:], strict=False))
