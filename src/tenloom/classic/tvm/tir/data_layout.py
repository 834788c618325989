"""`tvm.tir.data_layout`: layouts such as `NCHW16c`, where a small letter is a block of the capital's dimension."""

import re
from collections.abc import Sequence
from typing import Any

from tenloom.arith.analyzer import Analyzer
from tenloom.base.errors import ProgramError
from tenloom.classic.block_spellings import require_index_dtype
from tenloom.ir import ops
from tenloom.ir.expr import Expr

__all__ = ["BijectiveLayout", "Layout", "bijective_layout", "layout"]


class Layout:
    """The letters of a layout, in order."""

    def __init__(self, layout_str: str) -> None:
        parts = re.findall(r"([1-9]\d*(?=[a-z])|(?=[A-Z]))([A-Za-z])", layout_str)
        self.name = layout_str
        self._factors: dict[str, int] = {letter: int(factor or 0) for factor, letter in parts}
        is_whole = "".join(map("".join, parts)) == layout_str and len(self._factors) == len(parts)
        if not is_whole or any(letter.upper() not in self._factors for letter in self._factors):
            remedy = "Give each dimension a capital, and a block of it its size and the small letter, as in NCHW16c."
            raise ProgramError.here(f"{layout_str!r} is not a layout", remedy)

    def __len__(self) -> int:
        return len(self._factors)

    def __contains__(self, axis: str) -> bool:
        return axis in self._factors

    def __getitem__(self, index: int) -> str:
        return list(self._factors)[index]

    def index_of(self, axis: str) -> int:
        """Return a letter's position, or -1."""
        return list(self._factors).index(axis) if axis in self else -1

    def factor_of(self, axis: str) -> int:
        """Return the size of a dimension's blocks, or -1."""
        return self._factors.get(axis.lower(), -1)

    def __repr__(self) -> str:
        return f"Layout({self.name})"


def _converted(source: Layout, goal: Layout, values: Sequence[Any], *, is_shape: bool) -> list[Expr]:
    if len(values) != len(source):
        raise ProgramError.here(f"{source.name} has {len(source)} dimensions, not {len(values)}")
    given = {source[at]: ops.convert_index(value, "a position or a size") for at, value in enumerate(values)}
    results = []
    for letter in (goal[at] for at in range(len(goal))):
        whole, block, factor = given[letter.upper()], given.get(letter.lower()), abs(goal.factor_of(letter))
        if block is not None:
            if is_shape and block.op == "const" and block != source.factor_of(letter):
                raise ProgramError.here(f"the block {letter.lower()} of {source.name} cannot have the size {block}")
            whole = whole * source.factor_of(letter) + (0 if is_shape else block)
        if letter.islower():
            results.append(ops.const(factor) if is_shape else whole % factor)
        else:
            results.append(ops.ceildiv(whole, factor) if is_shape else whole // factor)
    return [Analyzer().simplify(each) for each in results]


class BijectiveLayout:
    """Converts positions and shapes between two layouts of the same dimensions."""

    def __init__(self, src_layout: Layout, dst_layout: Layout) -> None:
        self.src_layout, self.dst_layout = src_layout, dst_layout

    def forward_index(self, index: Sequence[Any]) -> list[Expr]:
        """Return where an element of the source goes."""
        return _converted(self.src_layout, self.dst_layout, index, is_shape=False)

    def backward_index(self, index: Sequence[Any]) -> list[Expr]:
        """Return where an element came from."""
        return _converted(self.dst_layout, self.src_layout, index, is_shape=False)

    def forward_shape(self, shape: Sequence[Any]) -> list[Expr]:
        """Return the shape that holds one of the source. A last block may be partly empty."""
        return _converted(self.src_layout, self.dst_layout, shape, is_shape=True)

    def backward_shape(self, shape: Sequence[Any]) -> list[Expr]:
        """Return the source's shape."""
        return _converted(self.dst_layout, self.src_layout, shape, is_shape=True)


def layout(layout_str: str, dtype: str = "int32") -> Layout:
    """Read a layout."""
    require_index_dtype(dtype)
    return Layout(layout_str)


def bijective_layout(src_layout: str | Layout, dst_layout: str | Layout) -> BijectiveLayout | None:
    """Return what converts between two layouts, unless their dimensions differ."""
    source, goal = (Layout(each) if isinstance(each, str) else each for each in (src_layout, dst_layout))
    capitals = [set(filter(str.isupper, each.name)) for each in (source, goal)]
    return BijectiveLayout(source, goal) if capitals[0] == capitals[1] and capitals[0] else None
