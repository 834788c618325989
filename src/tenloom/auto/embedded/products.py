"""The rule for GEMMs and convolutions in plain C: rows share one operand and columns the other.

for each tile of rows:
    copy those rows' operand, with its padding       (only if that pays: a few rows of scratch)
    for each tile of columns:
        accumulate the tile in registers, and apply the epilogue
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tenloom.arith.values import ValueRanges, contains
from tenloom.auto.choices import Choices
from tenloom.auto.embedded import intrinsics
from tenloom.auto.embedded.graph import EmbeddedGraph
from tenloom.auto.graph import Use, formula_of, is_window_read
from tenloom.auto.steps import fuse, reorder
from tenloom.auto.structure import ceildiv, collapses, cost_of, is_fixed, moving, size_of, stride_of, uses
from tenloom.base import dtypes
from tenloom.ir.expr import TRUE, ZERO, Expr, Load
from tenloom.ir.visit import loads
from tenloom.target.machine import Machine
from tenloom.te.axis import IterVar
from tenloom.te.intrinsic import TensorIntrin
from tenloom.te.stage import Stage

# A load reaches this many bytes past a register's address. Anything further takes another register.
_REACH = 4096
# A loop of about this many instructions hides its own overhead.
_LOOP_LENGTH = 128
# Copies of a longer one would take much flash to save little.
_LONGEST_UNROLLED_EPILOGUE = 64
_UNROLLS = (1, 2, 4, 8, 16)
_WORD, _MOST_COPIED_WORDS = 4, 16
# Constant weights are always packed. Others are copied whole only if they are this small, and RAM is not short.
_MOST_COPIED_BYTES = 16384


class Product(NamedTuple):
    """A reduction's spatial axes, by the factor that uses them. Any others are its batch."""

    stage: Stage
    rows: list[IterVar]
    column: IterVar
    weights_side: int  # Which factor the columns have.


def factors(stage: Stage) -> Sequence[Expr]:
    """Return the two factors of a plain sum of products with constant extents. Any other stage has none."""
    formula, reducing = formula_of(stage), stage.op.reduce_axis
    term = formula.values[0]
    if formula.combiner is None or formula.combiner.operator != "add" or len(formula.values) > 1 or term.op != "mul":
        return ()
    if formula.where is not TRUE or not is_fixed([*stage.op.axis, *reducing]) or not moving(reducing):
        return ()
    if any(span.min is not ZERO for span in formula.spans.values()) or any(size is ZERO for size in stage.op.shape):
        return ()
    return term.args if all(each.reads and uses(each, reducing) and not each.is_index for each in term.args) else ()


def bare(factor: Expr) -> Expr:
    """Return what a factor is converted from."""
    return factor.args[0] if factor.op == "cast" and factor.args[0].reads else factor


def match_product(graph: EmbeddedGraph, stage: Stage) -> Product | None:
    """Return a stage as a GEMM, if one factor has an axis of its own."""
    sides, axes = factors(stage), graph.spread(stage)
    if not sides:
        return None
    own = [[axis for axis in axes if uses(sides[at], [axis]) and not uses(sides[1 - at], [axis])] for at in (0, 1)]

    def suits_weights(at: int) -> tuple[bool, ...]:
        read = bare(sides[at])
        slides = any(is_window_read(Use(stage, each, 0)) for each in loads(read))
        return (
            bool(own[at]),
            not slides,
            graph.is_constant(read),
            isinstance(graph.expand(read), Load),
            len(own[at]) == 1,
            bool(at),
        )

    side = max((0, 1), key=suits_weights)
    if not own[side] or any(is_window_read(Use(stage, read, 0)) for read in loads(sides[side])):
        return None
    return Product(stage, own[1 - side], own[side][-1], side)


class _Method(NamedTuple):
    """How products are summed."""

    intrinsic: TensorIntrin | None = None
    terms: int = 1  # That one step takes along the reduction.
    columns: int = 1  # That one step takes.
    held: tuple[str | None, str | None] = (None, None)  # The dtypes that it reads of the rows and of the weights.

    @property
    def widened(self) -> list[int]:
        """The registers that a word of each operand fills."""
        return [2 if each == "int8" else 1 for each in self.held]

    def instructions(self, rows: int, groups: int) -> int:
        """Count those of one step of a tile: to load, to widen, and to multiply."""
        first, second = self.widened
        return rows * (2 * first - 1) + groups * (2 * second - 1) + rows * groups * max(first, second)


def _fits(factor: Expr, dtype: str) -> bool:
    return contains(dtypes.integer_range(dtype), ValueRanges().of(factor))


def _shared_axes(stage: Stage) -> list[IterVar]:
    """Return the reduction axes along which both factors move."""
    return [axis for axis in moving(stage.op.reduce_axis) if all(uses(each, [axis]) for each in factors(stage))]


def _methods(graph: EmbeddedGraph, machine: Machine, found: Product) -> list[_Method]:
    """Return the ways in which a product can be summed, the quickest first."""
    sides = factors(found.stage)
    data, weights = sides[1 - found.weights_side], sides[found.weights_side]
    if "dsp" not in machine.features or data.dtype != "int32" or not (_fits(data, "int16") and _fits(weights, "int16")):
        return [_Method()]
    if formula_of(found.stage).init or not _shared_axes(found.stage):
        return [_Method()]
    constant, longest = graph.is_constant(bare(weights)), max(map(size_of, _shared_axes(found.stage)))
    pairs = [_Method(intrinsics.two_columns(), 2, 2, ("int16", "int8"))] * (constant and bare(weights).dtype == "int8")
    quads = [_Method(intrinsics.dot_product("int8"), 4, 1, ("int8", "int8"))] * (
        _fits(data, "int8") and _fits(weights, "int8") and longest >= 4
    )
    halves = [_Method(intrinsics.dot_product("int16"), 2, 1, ("int16", "int16"))] * (not pairs and not quads)
    # Widening a row beforehand pays only if several tiles of columns read it.
    widens = size_of(*found.rows) > 1 and size_of(found.column) > 4
    room = 0 if constant or graph.is_lean else _MOST_COPIED_BYTES

    def has_weights(method: _Method) -> bool:
        if constant and bare(weights).dtype == method.held[1]:
            return True
        copied = size_of(found.column, *found.stage.op.reduce_axis) * _WORD // method.terms
        return copied <= room or _runs_along(graph, bare(weights), method.held[1], _run_axis(graph, found, method))

    return [*filter(has_weights, [*pairs, *quads, *halves] if widens else [*quads, *pairs, *halves]), _Method()]


def _runs_along(graph: EmbeddedGraph, read: Expr, dtype: str | None, axis: IterVar) -> bool:
    """Tell whether an intrinsic can take a read as it is: its last index alone steps along an axis."""
    whole = graph.expand(read)
    if not isinstance(whole, Load) or whole.dtype != dtype or any(at.reads for at in whole.indices):
        return False
    return not any(uses(at, [axis]) for at in whole.indices[:-1]) and stride_of(whole, axis) == 1


def _run_axis(graph: EmbeddedGraph, found: Product, method: _Method) -> IterVar:
    """Choose the reduction axis that steps take several terms of: one that they fill, and then the data's last."""
    reads = loads(graph.expand(factors(found.stage)[1 - found.weights_side]))

    def merit(axis: IterVar) -> tuple[float, bool]:
        filled = size_of(axis) / (size_of(axis) // method.terms + size_of(axis) % method.terms)
        return round(filled / method.terms * 4), any(stride_of(read, axis) == 1 for read in reads)

    return max(reversed(_shared_axes(found.stage) or moving(found.stage.op.reduce_axis)), key=merit)


def _tile(machine: Machine, method: _Method, rows: int, columns: int, dtype: str, most_rows: int) -> tuple[int, int]:
    """Return the rows and the groups of columns of the tile that fits the registers with the fewest instructions."""
    floats = dtype in dtypes.FLOATS and "fpu" in machine.features
    # Two pointers and the loop's end take three of the integer registers.
    registers = 24 if floats else (6 if "thumb1" in machine.features else 11) // max(1, dtypes.size_of(dtype) // 4)
    widened, groups = method.widened, ceildiv(columns, method.columns)

    def cost(tile: tuple[int, int]) -> int:
        parts = [[(size, total // size), (total % size, 1)] for size, total in zip(tile, (rows, groups), strict=True)]
        return sum(method.instructions(r, g) * m * n for r, m in parts[0] for g, n in parts[1] if r and g)

    tiles = [
        (r, g)
        for r in range(1, min(rows, most_rows) + 1)
        for g in range(1, min(groups, 8 // method.columns) + 1)
        if r * g * method.columns + r * widened[0] * (g > 1) + widened[0] * (g == 1) + widened[1] <= registers
    ]
    return min(tiles, key=lambda tile: (cost(tile), tile), default=(1, 1))


def _cut(stage: Stage, rows: Sequence[IterVar], column: IterVar, height: int, width: int) -> list[IterVar]:
    """Order a stage's loops as (*batch, row tile, column tile, row, column), and return them."""
    taken = {*rows, column}
    batch = [axis for axis in stage.leaf_iter_vars if not axis.reduces and axis not in taken]
    reorder(stage, *batch, *rows, column)
    row_tile, row = stage.split(fuse(stage, *rows), height)
    reorder(stage, *batch, row_tile, row)
    column_tile, column = stage.split(column, width)
    reorder(stage, row_tile, column_tile, row, column)
    return [*batch, row_tile, column_tile, row, column]


def unrolled_part(length: int, most: int) -> int:
    """Return a loop's unroll factor: its whole extent, or a divisor of that if one is near."""
    divisor = max(each for each in range(1, min(length, max(most, 1)) + 1) if length % each == 0)
    return divisor if 2 * divisor > min(most, length) else most


def unroll_copy(table: Stage, axes: Sequence[IterVar]) -> None:
    """Unroll the innermost loops of a stage that copies or widens. It takes all of each of the `axes`."""
    *outer, axis = axes
    length = size_of(axis)
    if outer and size_of(outer[-1], axis) <= _MOST_COPIED_WORDS:
        table.unroll(outer[-1])
    if length >= _WORD:
        axis, word = table.split(axis, _WORD)
        table.vectorize(word)
        length = ceildiv(length, _WORD)
    table.unroll(table.split(axis, unrolled_part(length, _MOST_COPIED_WORDS))[1])


class _Rule:
    def __init__(self, graph: EmbeddedGraph, machine: Machine, found: Product, choices: Choices) -> None:
        self._graph, self._found, self._choices = graph, found, choices
        methods = _methods(graph, machine, found)
        self._method = method = methods[choices.pick("method", 0, range(len(methods)))]
        self._run = _run_axis(graph, found, method)
        rows, columns, dtype = size_of(*found.rows), size_of(found.column), found.stage.op.output(0).dtype
        data = bare(factors(found.stage)[1 - found.weights_side])
        row_bytes = size_of(*found.stage.op.reduce_axis) * dtypes.size_of(method.held[0] or data.dtype)
        most_rows = 1 if graph.is_lean else max(2, ceildiv(_REACH, row_bytes))
        height, _ = _tile(machine, method, rows, columns, dtype, min(most_rows, 8))
        self._height = choices.pick("tile_rows", height, range(1, min(rows, 6) + 1))
        _, groups = _tile(machine, method, self._height, columns, dtype, self._height)
        self._groups = choices.pick("tile_columns", groups, range(1, min(ceildiv(columns, method.columns), 4) + 1))

    def apply(self, output: Stage, own: Mapping[IterVar, IterVar]) -> None:
        graph, found, method, core = self._graph, self._found, self._method, self._found.stage
        width, epilogue_cost = self._groups * method.columns, cost_of(*graph.terms(output))
        # An intrinsic's matrix must be whole in memory, so its columns are a dimension of their own.
        _cut(core, found.rows, found.column, self._height, method.columns if method.columns > 1 else width)
        self._sums = sums = graph.schedule[graph.schedule.cache_write(core.op.output(0), "local")]
        if core is not output:
            core.compute_inline()
        *batch, row_tile, column_tile, row, column = sums.op.axis
        self._order = [*(axis for axis in sums.op.reduce_axis if axis is not self._run), self._run]
        copy = self._copy_rows([*batch, row_tile, row])
        self._pack_weights(batch, column_tile, column)

        *_, at_rows, at_tile, its_row, its_column = _cut(
            output, [own[axis] for axis in found.rows], own[found.column], self._height, width
        )
        reorder(output, its_column, its_row)  # A column's own parameters are then loaded once.
        if self._choices.flag("unroll_epilogue", epilogue_cost <= _LONGEST_UNROLLED_EPILOGUE):
            output.unroll(its_row)
            output.unroll(its_column)
        sums.compute_at(output, at_tile)
        if copy is not None:
            copy.compute_at(output, at_rows)
        self._lay_out_steps()

    def _factor(self, side: int) -> Expr:
        return formula_of(self._sums).values[0].args[side]

    def _table(self, factor: Expr, held: str | None, axes: Sequence[IterVar]) -> Stage:
        used = [axis for axis in axes if not axis.reduces or uses(factor, [axis])]
        operand, dtype = (bare(factor), None) if held in (None, bare(factor).dtype) else (factor, held)
        options = {"dtype": dtype} if dtype else {}
        return self._graph.schedule[self._graph.schedule.cache_operand(self._sums, operand, used, **options)]

    def _copy_rows(self, rows: Sequence[IterVar]) -> Stage | None:
        """Tabulate a tile's rows, unless the innermost loop can read them where they lie."""
        graph, method, factor = self._graph, self._method, self._factor(1 - self._found.weights_side)
        whole = graph.expand(bare(factor))
        even = isinstance(whole, Load) and stride_of(whole, rows[-1]) is not None
        if even and (method.intrinsic is None or _runs_along(graph, bare(factor), method.held[0], self._run)):
            return None
        table = self._table(factor, method.held[0], [*rows, *self._order])
        unroll_copy(table, moving(table.op.axis[len(rows) - 1 :]) or table.op.axis[-1:])
        return table

    def _pack_weights(self, batch: Sequence[IterVar], column_tile: IterVar, column: IterVar) -> None:
        graph, method, factor = self._graph, self._method, self._factor(self._found.weights_side)
        constant = graph.is_constant(bare(factor)) and method.held[1] in (None, bare(factor).dtype)
        if not constant and (method.intrinsic is None or _runs_along(graph, bare(factor), method.held[1], self._run)):
            return
        *taps, run = self._order
        inside = [column, *taps, run] if method.intrinsic and method.columns == 1 else [*taps, run, column]
        outside = [axis for axis in batch if uses(factor, [axis]) or not moving([axis])]
        table = self._table(factor, method.held[1], [*outside, column_tile, *inside])
        if constant:
            graph.constant_tables.append(table.op.output(0))

    def _lay_out_steps(self) -> None:
        sums, method = self._sums, self._method
        *batch, row_tile, column_tile, row, column = sums.op.axis
        *taps, run = self._order
        reads = [read for read in loads(*self._graph.terms(sums)) if uses(read, self._order)]
        merges = size_of(run) % method.terms == 0 and all(collapses(read, moving(self._order)) for read in reads)
        steps = ceildiv(size_of(*self._order) if merges else size_of(run), method.terms)
        step, *terms = sums.split(run, method.terms) if method.intrinsic else [run]
        tile = [column_tile, row, column] if method.columns > 1 else [column, row]
        outer = [*batch, row_tile, *[column_tile] * (method.columns == 1)]
        reorder(sums, *outer, *taps, step, *tile, *terms)
        step = fuse(sums, *taps, step) if merges else step
        room = max(1, _LOOP_LENGTH // method.instructions(self._height, self._groups))
        repeats = self._choices.pick("unroll", unrolled_part(steps, min(room, 16)), (n for n in _UNROLLS if n <= steps))
        for axis in (sums.split(step, repeats)[1], *tile[:2]):
            sums.unroll(axis)
        # A short run, such as an image's three colours, leaves room for the taps around it. One loop stays, or
        # the C compiler would move the rows to the stack.
        for axis in reversed(moving(taps)[1:] if repeats == steps and not merges else []):
            steps *= size_of(axis)
            if steps <= 2 * room:
                sums.unroll(axis)
        if method.intrinsic is not None:
            sums.tensorize(column if method.columns > 1 else terms[0], method.intrinsic)


def schedule_product(
    graph: EmbeddedGraph,
    machine: Machine,
    found: Product,
    output: Stage,
    own: Mapping[IterVar, IterVar],
    choices: Choices,
) -> None:
    """Schedule a GEMM inside `output`, which is its epilogue or itself. `own` maps its axes to `output`'s."""
    _Rule(graph, machine, found, choices).apply(output, own)
