"""What differs between the languages of the C family."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple


class Helper(NamedTuple):
    """A small function, written into a source that uses it.

    In its text, `$name` is its own name, `$T` and `$U` are the type that it is made for and the unsigned one of
    that width, `$bits` is the width, and `$float32` and the like are the types of those dtypes. A helper named
    for a dtype, as in `min_int8`, comes before the general one.
    """

    head: str
    body: str
    needs: tuple[str, ...] = ()  # Other helpers, for no type in particular.
    preamble: str = ""  # A line that must come before it, such as an #include or a template's parameters.
    requires: tuple[str, ...] = ()  # Text that goes once at the top of the file.


@dataclass(frozen=True)
class Dialect:
    """How one language spells things.

    A 16-bit float is held as a float32 and stored as a uint16. The helpers `from_float16`, `to_float16` and
    `float64_to_float16` convert, and every dialect supplies them, as it does `fma`.
    """

    name: str
    types: Mapping[str, str]  # For bool, the integers, float32 and float64.
    long_suffix: str  # What makes an integer literal 64 bits wide.
    float_suffix: str  # What turns `exp` into the function of a float32.
    inline: str  # What a helper's definition starts with.
    unroll: str  # The line that asks for the next loop to be unrolled.
    reinterpret: Helper  # From `$T` to `$R`, which is as wide.
    helpers: Mapping[str, Helper]  # Beside, or in place of, the portable ones.
    unfused: str = ""  # What keeps the compiler from fusing multiply-adds of its own accord.
    reserved: frozenset[str] = frozenset()  # Beside the words of C.
    math_header: str = ""  # The line that `exp` and the like need.
    preambles: Mapping[str, str] = field(default_factory=dict)  # The line that a use of a dtype needs.
