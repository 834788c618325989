"""Temporaries with the scope `global.texture`, which OpenCL keeps in images of four channels."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from tenloom.arith.analyzer import Analyzer
from tenloom.base.errors import ScheduleError, explain, user_line
from tenloom.codegen.c import operators
from tenloom.codegen.c.expressions import Evaluator
from tenloom.codegen.c.source import Code, SourceFile, call
from tenloom.ir.expr import Expr, IntImm, Load, Pointer, constant_value
from tenloom.ir.stmt import Allocate, Buffer, PrimFunc
from tenloom.ir.visit import statements
from tenloom.target.machine import Machine

CHANNELS = 4
# The attribute of a function that holds the width of each texture, by name. Any width would be right.
WIDTHS = "tenloom.texture_widths"

_SCOPE = "global.texture"
_LEAST_LIMIT = 8192  # Every device allows images this wide and this high.
_SYMBOLIC_WIDTH = 1024


def is_texture(buffer: Buffer) -> bool:
    """Tell whether a buffer asks to be an image."""
    return buffer.scope.startswith(_SCOPE)


def refusal(buffer: Buffer, why: str, remedy: str = "Give it another scope.") -> ScheduleError:
    """Return the error for a buffer that cannot be an image."""
    return ScheduleError(explain(f"{buffer.name} cannot be a texture", user_line(), why, remedy))


def _width(buffer: Buffer) -> int:
    if not buffer.shape or constant_value(buffer.shape[-1]) != CHANNELS or buffer.dtype not in ("float32", "float16"):
        raise refusal(
            buffer, f"A pixel is {CHANNELS} of float32 or float16, and it is {buffer.dtype}{list(buffer.shape)}."
        )
    sizes = [extent.value for extent in buffer.shape[:-1] if isinstance(extent, IntImm)]
    if len(sizes) < len(buffer.shape) - 1:
        return _SYMBOLIC_WIDTH
    # The dimensions before the cut count rows. It moves left if there would be too many.
    cut = {f"{_SCOPE}-weight": 1, f"{_SCOPE}-nhwc": 2}.get(buffer.scope, len(sizes) - 1)
    while cut > 0 and math.prod(sizes[:cut]) > _LEAST_LIMIT:
        cut -= 1
    return max(1, min(math.prod(sizes[cut:]), _LEAST_LIMIT))


def plan_textures(function: PrimFunc, machine: Machine) -> PrimFunc:
    """The pass that chooses each image's width, while buffers still have their shapes."""
    made = [buffer for stmt in statements(function.body) if isinstance(stmt, Allocate) for buffer in stmt.buffers]
    widths = {buffer.name: _width(buffer) for buffer in made if is_texture(buffer)}
    return function.with_attr(WIDTHS, widths) if widths else function


class Images(NamedTuple):
    """Writes one statement's accesses to images."""

    source: SourceFile
    widths: Mapping[str, int]
    evaluator: Evaluator
    analyzer: Analyzer

    def _index(self, index: Expr) -> Code:
        found = self.evaluator.index(self.analyzer.simplify(index))
        return operators.cast(self.source, found.code, found.dtype, "int32")

    def _pixel(self, element: Load) -> tuple[str, str]:
        pixel, width = element.indices[0] // CHANNELS, self.widths[element.source.name]
        return self.evaluator.name_of(
            element.source
        ), f"(int2)({self._index(pixel % width)}, {self._index(pixel // width)})"

    def read(self, element: Load) -> Code:
        """Return one channel of a pixel, as a buffer would store it."""
        pixel, channel = call("read_imagef", *self._pixel(element)), self._index(element.indices[0] % CHANNELS)
        value = (
            Code(f"{pixel}.s{channel}")
            if channel.text.isdecimal()
            else call(self.source.helper("channel"), pixel, channel)
        )
        return operators.to_memory(self.source, value, element.dtype)

    def move(self, to: Pointer, origin: Pointer, spaces: tuple[str, str]) -> str:
        """Return the line that moves a pixel. `spaces` qualify pointers to the two buffers."""
        suffix = "_half" if to.source.dtype == "float16" else ""

        def address(place: Pointer, space: str) -> str:
            return f"({space}half*)" * bool(suffix) + self.evaluator.operand(place).text

        if is_texture(origin.source):
            pixel = call("read_imagef", *self._pixel(origin))
        else:
            pixel = call(f"vload{suffix}4", "0", address(origin, f"const {spaces[1]}"))
        if is_texture(to.source):
            return f"{call('write_imagef', *self._pixel(to), pixel)};"
        return f"{call(f'vstore{suffix}4', pixel, '0', address(to, spaces[0]))};"
