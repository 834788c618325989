"""The dataflow graph of a program's stages, and the decision of which to inline."""

from collections.abc import Collection
from typing import NamedTuple

from tenloom.arith.analyzer import Analyzer
from tenloom.arith.linear import form_of
from tenloom.auto.dot_products import is_word_view
from tenloom.auto.structure import (
    DENSE_STRIDE,
    FEW_FILTERS,
    MOST_UNROLLED_TAPS,
    cost_of,
    extent_of,
    is_short_row,
    mixing_axes,
    moving,
    size_of,
    slides,
    stride_of,
    uses,
)
from tenloom.base import dtypes
from tenloom.ir.expr import ZERO, Expr, Load, Var
from tenloom.ir.ops import as_index
from tenloom.ir.visit import loads, subexpressions, substitute
from tenloom.target.machine import Machine
from tenloom.te.axis import IterVar
from tenloom.te.formula import Formula
from tenloom.te.inlining import Inliner
from tenloom.te.scan import ScanOp
from tenloom.te.schedule import Schedule
from tenloom.te.stage import Stage
from tenloom.te.tensor import STORED, ComputeOp, Tensor

# A stage this cheap is recomputed by up to this many readers.
_CHEAP, _FEW_READERS = 3, 3
# Keeps expressions well inside the limit on their depth.
DEEPEST_CHAIN = 1000


class Use(NamedTuple):
    """A read of a stage, by a stage that has storage, in terms of the reader's axes."""

    reader: Stage
    load: Load
    depth: int


def formula_of(stage: Stage) -> Formula:
    """Return what a stage computes, before inlining."""
    formula: Formula = stage.op._checked.formula
    return formula


def _value_at(stage: Stage, read: Load) -> Expr:
    positions: dict[Var, Expr] = {axis.var: as_index(at) for axis, at in zip(stage.op.axis, read.indices, strict=True)}
    return substitute(formula_of(stage).values[read.source.value_index], positions)


def is_contraction_operand(use: Use) -> bool:
    """Tell whether a reduction rereads an element for every step of one of its spatial axes."""
    op = use.reader.op
    return uses(use.load, op.reduce_axis) and not all(uses(use.load, [axis]) for axis in moving(op.axis))


class Graph:
    """A schedule on which inlining has been decided."""

    def __init__(
        self, schedule: Schedule, machine: Machine, outputs: Collection[Stage], constants: Collection[Tensor] = ()
    ) -> None:
        self.schedule, self.machine, self._constants = schedule, machine, constants
        # Stages that must be stored whole: the outputs, and those that an extern or a scan reads.
        self.visible = {*outputs, *(stage for stage in schedule.stages if stage._needs_storage())}
        self.visible |= {stage for stage in schedule.stages if stage.op.attrs.get(STORED) and stage.group is None}
        self.constant_tables: list[Tensor] = []
        # What all the blocks of a pipeline read, each with its outermost loop.
        self.shared_tables: dict[Stage, IterVar] = {}
        self.uses: dict[Stage, list[Use]] = {stage: [] for stage in schedule.stages}
        self.stored: list[Stage] = []  # Readers come before what they read.
        # The rules take these to be stored, and they are inlined last: reading their source costs no more.
        self.views: set[Stage] = set()
        self._inliner = Inliner(schedule)
        # The axes along which a scan computes its body one value at a time.
        self._steps = {
            op.axis[timing.dimension]
            for stage in schedule.stages
            if isinstance(stage.op, ScanOp)
            for op, timing in stage.op._timings.items()
            if op in stage.op._body and isinstance(op, ComputeOp)
        }
        for stage in reversed(schedule.stages):
            if isinstance(stage.op, ComputeOp):
                self._place(stage)
        # The stored stages that each stored stage reads.
        self.sources: dict[Stage, list[Stage]] = {stage: [] for stage in self.stored}
        for stage in self.stored:
            for reader in dict.fromkeys(use.reader for use in self.uses[stage]):
                self.sources[reader].append(stage)

    def _place(self, stage: Stage) -> None:
        formula = formula_of(stage)
        if stage in self.visible or not self._should_inline(stage):
            self.stored.append(stage)
            found = [Use(stage, load, 0) for load in formula.loads()]
        else:
            stage.compute_inline()
            found = []
            for reader, read, depth in self.uses[stage]:
                deeper = depth + formula.values[read.source.value_index].depth
                found += [Use(reader, load, deeper) for load in loads(_value_at(stage, read))]
        for use in found:
            known = self.uses[self.schedule[use.load.source]]
            if not any(use.reader is other.reader and use.load is other.load for other in known):
                known.append(use)

    def _should_inline(self, stage: Stage) -> bool:
        formula, reads = formula_of(stage), self.uses[stage]
        if stage._plan.inlined:
            return True
        if formula.combiner is not None or any(use.depth > DEEPEST_CHAIN for use in reads):
            return False
        if mixing_axes(stage.op) or any(use.reader in self.views for use in reads):
            return False
        if is_word_view(stage.op):
            self.views.add(stage)
            return False
        if any(self._would_gather(stage, use) for use in reads):
            return False
        cost = cost_of(*formula.values)
        if cost == 0:
            return not any(self._would_scatter(stage, use) for use in reads)
        if len(reads) == 1 and is_contraction_operand(reads[0]):
            if self.normalises_by_a_sum(stage):
                return False  # It joins the loop of its sum.
            # Packing computes it once, or once for each place in a window.
            return not is_window_read(reads[0]) or (cost <= _CHEAP and not self._has_short_runs(reads[0]))
        if len(reads) == 1 and is_window_read(reads[0]) and self._pads_whole_vectors(stage, reads[0]):
            return True
        if any(is_window_read(use) or _repeats(use) for use in reads):
            return False
        pads = any(part.op == "if_then_else" for part in subexpressions(*formula.values))
        return len(reads) == 1 or (cost <= _CHEAP and len(reads) <= _FEW_READERS and not pads)

    def _would_scatter(self, stage: Stage, use: Use) -> bool:
        """Tell whether a contraction's operand is read in order, but would not be if it were inlined."""
        inner = moving(use.reader.op.reduce_axis)[-1:]
        if not inner or not is_contraction_operand(use) or stride_of(use.load, *inner) != 1:
            return False
        return any(stride_of(load, *inner) is None for load in loads(_value_at(stage, use.load)))

    def _would_gather(self, stage: Stage, use: Use) -> bool:
        """Tell whether a reader loads whole vectors of a stage, and could not load those of its sources."""
        op, own = use.reader.op, moving(stage.op.axis)
        if not own or not (axes := moving(op.axis)) or self.machine.gpu or self.machine.is_plain_c:
            return False
        if is_window_read(use):
            value = _value_at(stage, use.load)
            if _feeds_few_filters(use):
                along = moving([*op.axis, *op.reduce_axis])
                return not isinstance(value, Load) or any(_is_uneven(value, axis) for axis in along)
            if not isinstance(value, Load) or not value.indices or not uses(use.load.indices[-1], axes[-1:]):
                return False
            return not uses(value.indices[-1], axes[-1:]) or (
                stride_of(use.load, axes[-1]) == 1 and _is_uneven(value, axes[-1])
            )
        if op.reduce_axis and use.load.indices[-1] is axes[-1].var and not is_contraction_operand(use):
            # Rows that are too short for vectors are transposed once, for all their reductions.
            value, row = _value_at(stage, use.load), moving(op.reduce_axis)
            is_short = len(row) == 1 and is_short_row(extent_of(row[0]))
            return is_short and isinstance(value, Load) and stride_of(value, *row) == 1
        # A transpose loads square tiles.
        if op.reduce_axis or size_of(own[-1]) <= DENSE_STRIDE or not uses(use.load, axes[-1:]):
            return False
        if not any(use.load.indices[-1] is axis.var for axis in axes[:-1]):
            return False
        value = _value_at(stage, use.load)
        chooses = any(part.op == "if_then_else" for part in subexpressions(value))
        return chooses or any(_is_uneven(load, axes[-1]) for load in loads(value))

    def _has_short_runs(self, use: Use) -> bool:
        """Tell whether a window is read a scalar at a time, in runs too short to copy as vectors."""
        op = use.reader.op
        run = [axis for axis in op.reduce_axis if uses(use.load.indices[-1], [axis])]
        return not uses(use.load, moving(op.axis)[-1:]) and size_of(*run) <= self.machine.lanes(use.load.dtype) // 2

    def _pads_whole_vectors(self, stage: Stage, use: Use) -> bool:
        """Tell whether a stage only pads a window's rows, which masked loads do for nothing."""
        value, last = formula_of(stage).values[0], moving(use.reader.op.axis)[-1:]
        if value.op != "if_then_else" or not isinstance(value.args[1], Load) or value.args[2].reads:
            return False
        own = [axis for axis, at in zip(stage.op.axis, use.load.indices, strict=True) if uses(at, last)]
        plain = bool(last) and stride_of(use.load, *last) == 1 and not uses(value.args[0], own)
        taps = size_of(use.reader.op.reduce_axis[-1])
        return plain and taps <= MOST_UNROLLED_TAPS and self.machine.masks_loads(dtypes.size_of(value.dtype))

    def normalises_by_a_sum(self, stage: Stage) -> bool:
        """Tell whether a stage divides each of its rows by a sum."""
        formula = formula_of(stage)
        quotient = formula.values[0]
        if (
            formula.combiner is not None
            or len(formula.values) > 1
            or (quotient.op, quotient.dtype) != ("div", "float32")
        ):
            return False
        divisor, axes = quotient.args[1], moving(stage.op.axis)
        if not isinstance(divisor, Load) or not axes or uses(divisor, axes[-1:]) or not uses(quotient, axes[-1:]):
            return False
        source = self.schedule[divisor.source]
        combiner = formula_of(source).combiner if isinstance(source.op, ComputeOp) else None
        return combiner is not None and combiner.operator == "add"

    def is_softmax(self, stage: Stage) -> bool:
        """Tell whether a stage divides exp(x - max) by a sum. Its only exact dividends are 0 and 1."""
        if not self.normalises_by_a_sum(stage):
            return False
        power = self._definition(formula_of(stage).values[0].args[0])
        shifted = self._definition(power.args[0]) if power.op == "exp" else power
        if shifted is power or shifted.op != "sub" or not isinstance(top := self._definition(shifted.args[1]), Load):
            return False
        combiner = top.source.op.formula.combiner if isinstance(top.source.op, ComputeOp) else None
        return combiner is not None and combiner.operator == "max"

    def _definition(self, value: Expr) -> Expr:
        """Look through reads of elementwise stages."""
        while isinstance(value, Load) and isinstance(value.source.op, ComputeOp) and not value.source.op.reduce_axis:
            value = value.source.op.formula.values[value.source.value_index]
        return value

    def spread(self, stage: Stage) -> list[IterVar]:
        """Return the spatial axes along which a stage computes several values at once."""
        return [axis for axis in moving(stage.op.axis) if axis not in self._steps]

    def is_read_once(self, stage: Stage) -> bool:
        """Tell whether one reader takes each of a stage's elements for one step of its own."""
        reads = self.uses[stage]
        return len(reads) == 1 and not is_window_read(reads[0]) and not _repeats(reads[0])

    def expand(self, expr: Expr) -> Expr:
        """Return an expression with the inlined stages substituted."""
        return self._inliner.expand(expr)

    def is_constant(self, expr: Expr) -> bool:
        """Tell whether an expression is a bare read of an input that is known while compiling."""
        expanded = self.expand(expr)
        return (
            isinstance(expanded, Load)
            and expanded.source in self._constants
            and not any(i.reads for i in expanded.args)
        )

    def terms(self, stage: Stage) -> list[Expr]:
        """Return what a stage evaluates in its innermost loop, expanded."""
        formula = formula_of(stage)
        return [self.expand(value) for value in (*formula.values, formula.where)]

    def pointwise_reduction(self, stage: Stage) -> tuple[Stage, dict[IterVar, IterVar]] | None:
        """Find a reduction of which `stage` is only an epilogue, and the stage's axis for each of its own."""
        if stage.op.reduce_axis:
            return None
        own = {axis.var: axis for axis in moving(stage.op.axis)}
        for load in loads(*self.terms(stage)):
            source = self.schedule[load.source]
            if source in self.visible or not isinstance(source.op, ComputeOp) or not source.op.reduce_axis:
                continue
            indices = [at if not at.args else analyzer_inside(stage).simplify(at) for at in load.indices]
            pairs = [(axis, at) for axis, at in zip(source.op.axis, indices, strict=True) if moving([axis])]
            mapping = {axis: own[at] for axis, at in pairs if isinstance(at, Var) and at in own}
            same = all(a.dom and b.dom and a.dom.extent is b.dom.extent for a, b in mapping.items())
            alone = all(
                use.reader is stage and all(a is b for a, b in zip(use.load.args, load.args, strict=True))
                for use in self.uses[source]
            )
            if same and alone and len(pairs) == len(set(mapping.values())) == len(own):
                return source, mapping
        return None


def analyzer_inside(stage: Stage) -> Analyzer:
    """Return what is known of a stage's axes wherever it computes an element."""
    analyzer = Analyzer().assuming(*(extent >= 1 for extent in stage.op.shape))
    for axis, extent in zip(stage.op.axis, stage.op.shape, strict=True):
        analyzer = analyzer.within(axis.var, ZERO, extent)
    return analyzer


def is_window_read(use: Use) -> bool:
    """Tell whether a read is a window."""
    return slides(use.load, use.reader.op)


def _feeds_few_filters(use: Use) -> bool:
    """Tell whether a read is the window of a convolution with few filters, which packs nothing."""
    op = use.reader.op
    sums_channels = any(index is axis.var for index in use.load.indices for axis in moving(op.reduce_axis))
    filters = size_of(*(axis for axis in op.axis if not uses(use.load, [axis])))
    return is_window_read(use) and sums_channels and filters < FEW_FILTERS and use.load.dtype in dtypes.FLOATS


def _is_uneven(load: Load, axis: IterVar) -> bool:
    return any(index.reads or form_of(index).stride(axis.var) is None for index in load.indices if uses(index, [axis]))


def _repeats(use: Use) -> bool:
    op = use.reader.op
    return not all(uses(use.load, [axis]) for axis in moving([*op.axis, *op.reduce_axis]))
