"""Generates the code of statements, and of the functions that hold them."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from tenloom.analysis.prologues import Prologue, repeated_prologues
from tenloom.arith.analyzer import Analyzer
from tenloom.arith.linear import Linear, form_of, margin
from tenloom.base import dtypes
from tenloom.base.errors import InternalError, TargetError, explain
from tenloom.codegen.llvm import arithmetic, casts, tasks
from tenloom.codegen.llvm.builder import Builder, Index, Unchanged, Unit
from tenloom.codegen.llvm.calls import CALLS
from tenloom.codegen.llvm.elementary import POLYNOMIALS
from tenloom.codegen.llvm.expressions import Evaluator
from tenloom.codegen.llvm.matrices import BlockedTile, tile_of
from tenloom.codegen.llvm.memory import leading_mask
from tenloom.codegen.llvm.polling import needs_poll, poll
from tenloom.codegen.llvm.scope import AlignedPointer, Lanes, Scope, Service, Square, acquired, service
from tenloom.codegen.llvm.values import Value, any_lane, constant, constant_vector, instruction, select, splat
from tenloom.ir.calls import identity_of
from tenloom.ir.expr import Expr, Load, Var, constant_value
from tenloom.ir.ops import conjuncts
from tenloom.ir.printer import identifier
from tenloom.ir.register_tiles import tile_update
from tenloom.ir.stmt import (
    PARALLEL_IF,
    REGISTER_SCOPE,
    Allocate,
    Buffer,
    Evaluate,
    For,
    If,
    Let,
    LoopKind,
    Seq,
    Stmt,
    Store,
    While,
)
from tenloom.ir.visit import (
    buffers_read,
    buffers_written,
    children,
    expressions,
    own_expressions,
    statements,
    subexpressions,
)

_LARGEST_STACK_BUFFER = 32 * 1024
_STACK_BUDGET = 96 * 1024
# A vector loop of at most this many vectors is written out. A longer one loops over vectors.
_MOST_UNROLLED_VECTORS = 8
_SMALLEST_SQUARE = 4
# Lanes are combined once for this many vectors.
_VECTORS_PER_REDUCTION = 4
_LONGEST_SHORT_LOOP = 32
_MAY_WRITE = CALLS - {"assert"}


def _power_of_two_from(count: int) -> int:
    return 1 << (count - 1).bit_length()


def _stem(name: str) -> str:
    return identifier(name)[:40]


class _Uses(NamedTuple):
    """What a statement touches and evaluates."""

    read: set[Buffer]
    written: set[Buffer]
    operations: set[str]

    @property
    def only_read(self) -> set[Buffer]:
        """The memory that certainly keeps its contents."""
        return self.read - self.written if self.operations.isdisjoint(_MAY_WRITE) else set()


class FunctionWriter:
    """Writes the statements of one function."""

    def __init__(self, unit: Unit) -> None:
        self.builder = Builder(unit)
        self._analyzers: dict[tuple[For, Analyzer], Analyzer] = {}
        self._uses: dict[Stmt, _Uses] = {}
        self._blocked: BlockedTile | None = None
        self.prologues: dict[Stmt, Prologue] = {}  # Those of the parallel loop that this function runs a part of.

    def emit(self, stmt: Stmt, scope: Scope) -> None:
        match stmt:
            case Seq():
                for part in stmt.stmts:
                    self.emit(part, scope)
            case Store():
                self._store(stmt, scope)
            case Evaluate():
                Evaluator(self.builder, scope).perform(stmt.value)
            case If():
                self._if(stmt, scope)
            case Let():
                evaluator = Evaluator(self.builder, scope)
                exact = stmt.var.is_index and not scope.varies(stmt.value)
                value = evaluator.value(stmt.value, "int64" if stmt.var.is_index else stmt.var.dtype)
                self.emit(stmt.body, scope.bind(stmt.var, value.ref if exact else value))
            case Allocate() if stmt in self.prologues:
                self._after_prologue(stmt, scope)
            case Allocate():
                with contextlib.ExitStack() as allocations:
                    for buffer in stmt.buffers:
                        scope = allocations.enter_context(self._allocated(buffer, scope))
                    self.emit(stmt.body, scope)
            case For() if self.builder.machine.matrix_products and scope.lanes is None:
                self._for_in_blocks(stmt, scope)
            case For():
                self._for(stmt, scope)
            case While():
                self._while(stmt, scope)
            case _:
                raise InternalError(f"a {type(stmt).__name__} reached code generation")

    def _store(self, store: Store, scope: Scope) -> None:
        builder, evaluator, lanes = self.builder, Evaluator(self.builder, scope), scope.lanes
        if lanes is None or not lanes.reduces:
            value = evaluator.value(store.value, store.buffer.dtype)
        else:
            op, dtype = store.value.op, store.buffer.dtype
            total, terms = (evaluator.value(arg, dtype) for arg in store.value.args)
            terms = splat(builder, terms, lanes.count)
            if lanes.mask is not None:
                terms = select(builder, lanes.mask, terms, evaluator.value(identity_of(op, dtype)))
            value = arithmetic.apply(builder, op, total, arithmetic.combine_lanes(builder, op, terms))
        evaluator.store(store.buffer, store.indices[0], value)

    def _if(self, stmt: If, scope: Scope) -> None:
        builder, otherwise = self.builder, stmt.otherwise or Seq(())
        condition = Evaluator(builder, scope).value(stmt.condition)
        if condition.ref in ("true", "false"):
            self.emit(stmt.body if condition.ref == "true" else otherwise, scope)
        elif condition.lanes == 1:

            def side(body: Stmt, conditions: Iterable[Expr], *, holds: bool) -> None:
                for form in filter(None, map(margin, conditions)):
                    Evaluator(builder, scope).assume(form, holds=holds)
                self.emit(body, scope)

            builder.either(
                condition.ref,
                "void",
                lambda: side(stmt.body, conjuncts(stmt.condition), holds=True),
                lambda: side(otherwise, [stmt.condition], holds=False),
            )
        else:
            self._in_lanes(condition, stmt.body, scope)
            if stmt.otherwise is not None:
                self._in_lanes(arithmetic.apply(builder, "not", condition), stmt.otherwise, scope)

    def _while(self, stmt: While, scope: Scope) -> None:
        with self.builder.repeat(lambda: Evaluator(self.builder, scope).value(stmt.condition, "bool").ref):
            poll(self.builder, scope)
            self.emit(stmt.body, scope)

    def _in_lanes(self, condition: Value, body: Stmt, scope: Scope) -> None:
        assert scope.lanes is not None
        lanes = scope.lanes.only(self.builder, condition, maybe_idle=False)
        assert lanes.mask is not None
        with self.builder.when(any_lane(self.builder, lanes.mask)):
            self.emit(body, scope.on(lanes))

    @contextlib.contextmanager
    def _allocated(self, buffer: Buffer, scope: Scope) -> Iterator[Scope]:
        builder, element = self.builder, dtypes.size_of(buffer.dtype)
        size = builder.multiply(Evaluator(builder, scope).index(buffer.shape[0]), element)

        def holding(pointer: str) -> Scope:
            return replace(scope, buffers={**scope.buffers, buffer: AlignedPointer(pointer, element)})

        in_registers = buffer.scope == REGISTER_SCOPE
        if isinstance(size, int) and (
            in_registers or size <= min(_LARGEST_STACK_BUFFER, _STACK_BUDGET - builder.stack_bytes)
        ):
            builder.stack_bytes += 0 if in_registers else size
            # Whole vectors are read and written, and lowering a lowered function trims the last one's spare lanes.
            size += builder.machine.vector_bytes * element if in_registers else 0
            pointer = builder.alloca(f"[{size} x i8]", _stem(buffer.name), builder.machine.vector_bytes)
            builder.call("void", "llvm.lifetime.start.p0", ("ptr", pointer))
            yield holding(pointer)
            builder.call("void", "llvm.lifetime.end.p0", ("ptr", pointer))
            return

        pointer = acquired(builder, scope, buffer.name, size)
        release = f"call void {service(builder, Service.RELEASE)}(ptr {pointer})"
        unwind, after = builder.fresh("unwind"), builder.fresh("freed")
        yield replace(holding(pointer), unwind=unwind)
        for following, label in ((after, unwind), (scope.unwind, after)):
            builder.do(release)
            builder.do(f"br label %{following}")
            builder.start(label)

    def _after_prologue(self, allocation: Allocate, scope: Scope) -> None:
        """Skip the start of an iteration if this thread has kept its results from an earlier one."""
        assert isinstance(allocation.body, Seq)
        (length, buffers, key), parts = self.prologues[allocation], allocation.body.stmts
        number = key * len(self.prologues) + list(self.prologues).index(allocation)
        scope = tasks.kept_buffers(self.builder, scope, buffers, number, partial(self.emit, Seq(parts[:length])))
        self.emit(Allocate(tuple(x for x in allocation.buffers if x not in buffers), Seq(parts[length:])), scope)

    def _inside(self, loop: For, scope: Scope) -> Scope:
        key = loop, scope.analyzer
        if key not in self._analyzers:
            self._analyzers[key] = scope.analyzer.with_range(loop.var, loop.min, loop.extent, loop.limit)
        buffers = scope.buffers
        steady = [
            each for each in self._uses_of(loop.body).only_read if each in buffers and not buffers[each].unchanged
        ]
        if steady:
            stretch = Unchanged(self.builder.fresh(), self.builder.depth)
            buffers = {**buffers, **{each: AlignedPointer(*buffers[each][:2], stretch) for each in steady}}
        return Scope(self._analyzers[key], scope.variables, buffers, scope.unwind, scope.lanes, scope.square)

    def _uses_of(self, stmt: Stmt) -> _Uses:
        if stmt not in self._uses:
            if inner := children(stmt):
                uses = _Uses(*(set().union(*each) for each in zip(*map(self._uses_of, inner), strict=True)))
            else:
                uses = _Uses(set(), buffers_written(stmt), set())
            for part in subexpressions(*own_expressions(stmt)):
                uses.operations.add(part.op)
                if isinstance(part, Load):
                    uses.read.add(part.source)
            self._uses[stmt] = uses
        return self._uses[stmt]

    def _for_in_blocks(self, loop: For, scope: Scope) -> None:
        """Emit a loop, with the machine's products of small matrices if it only updates a register tile."""
        instructions = self.builder.machine.matrix_products
        if self._blocked is None and (tile := tile_of(loop, instructions)):
            self._blocked = BlockedTile(self.builder, tile)
            with self._blocked.held(scope):
                self._for_in_blocks(loop, scope)
            self._blocked = None
        elif self._blocked is not None and (update := tile_update(loop, instructions)):
            self._blocked.add(update, scope)
        else:
            self._for(loop, scope)

    def _for(self, loop: For, scope: Scope) -> None:
        if loop.kind is LoopKind.THREAD:
            what = f"the loop {loop.var} is bound to {loop.thread}, which a CPU does not have"
            remedy = "Use parallel and vectorize, or run it with tenloom.interp.interpret."
            raise TargetError(explain(what, loop.origin, remedy))
        builder, inside = self.builder, self._inside(loop, scope)
        if scope.varies(loop.min) or scope.varies(loop.extent):
            self._ragged(loop, scope, inside)
            return
        evaluator = Evaluator(builder, scope)
        start, extent = evaluator.index(loop.min), evaluator.index(loop.extent)
        if loop.kind is LoopKind.SERIAL:
            self.serial(loop, start, builder.add(start, extent), inside)
        elif loop.kind is LoopKind.PARALLEL:
            self._parallel(loop, start, extent, inside)
        elif loop.kind is LoopKind.UNROLLED:
            self._unrolled(loop, start, extent, inside)
        elif isinstance(extent, int):
            self._vector(loop, start, extent, inside)
        else:
            with builder.when(builder.pure(f"icmp sgt i64 {extent}, 0")):
                self._vector(loop, start, extent, inside)

    def serial(self, loop: For, begin: Index, end: Index, inside: Scope) -> None:
        self.builder.unit.needs_all_passes |= inside.lanes is None and self._is_long_and_scalar(loop)
        with self.builder.loop(begin, end, _stem(loop.var.name), most=loop.limit) as counter:
            if needs_poll(loop):
                poll(self.builder, inside)
            self.emit(loop.body, inside.bind(loop.var, counter))

    def _is_long_and_scalar(self, loop: For) -> bool:
        """Tell whether a loop fills an array one element at a time."""
        is_long = (constant_value(loop.extent) or loop.limit or math.inf) > _LONGEST_SHORT_LOOP
        fills = is_long and any(
            constant_value(each.shape[0]) != 1 for each in self._uses_of(loop.body).written if each.shape
        )
        return fills and not any(isinstance(each, For) and each.kind.fills_lanes for each in statements(loop.body))

    def _ragged(self, loop: For, scope: Scope, inside: Scope) -> None:
        """Run a loop whose range differs between lanes, until the longest is done."""
        builder, evaluator = self.builder, Evaluator(self.builder, scope)
        assert scope.lanes is not None
        start = evaluator.value(loop.min, "int64")
        extent = splat(builder, evaluator.value(loop.extent, "int64"), scope.lanes.count)
        if scope.lanes.mask is not None:
            extent = select(builder, scope.lanes.mask, extent, constant(0, "int64"))
        with builder.loop(0, arithmetic.combine_lanes(builder, "max", extent).ref, _stem(loop.var.name)) as counter:
            step = Value(counter, "int64")
            position = instruction(builder, "add", start, step)
            running = instruction(builder, "icmp slt", step, extent, "bool")
            self._in_lanes(running, loop.body, inside.bind(loop.var, position if position.lanes > 1 else position.ref))

    def _unrolled(self, loop: For, start: Index, extent: Index, inside: Scope) -> None:
        builder, count = self.builder, extent if isinstance(extent, int) else loop.limit or 0
        if isinstance(extent, int) and (
            self._interleaved(loop, start, count, inside) or self._square(loop, start, count, inside)
        ):
            return
        with contextlib.ExitStack() as tests:
            for step in range(count):
                if not isinstance(extent, int):
                    tests.enter_context(builder.when(builder.pure(f"icmp sgt i64 {extent}, {step}")))
                    Evaluator(builder, inside).assume(form_of(loop.extent) - (step + 1))
                self.emit(loop.body, inside.bind(loop.var, builder.add(start, step)))

    def _interleaved(self, loop: For, start: Index, count: int, inside: Scope) -> bool:
        """If the copies of an unrolled store fill the gaps between one another's lanes, store whole vectors."""
        builder, store, lanes = self.builder, loop.body, inside.lanes
        if (
            lanes is None
            or lanes.left is None
            or lanes.reduces
            or len(lanes.varying) > 1
            or not isinstance(store, Store)
        ):
            return False
        place = form_of(store.indices[0])
        steps = [(place.stride(var), Linear(step)) for var, step in ((loop.var, 1), (lanes.var, count))]
        if count < 2 or store.indices[0].reads or not all(found and found.same_as(step) for found, step in steps):
            return False
        if store.buffer.scope == REGISTER_SCOPE or store.buffer in buffers_read(store):
            return False
        copies = [Evaluator(builder, inside.bind(loop.var, builder.add(start, step))) for step in range(count)]
        vectors = [each.value(store.value, store.buffer.dtype) for each in copies]
        copies[0].store_interleaved(store.buffer, store.indices[0], vectors)
        return True

    def _square(self, loop: For, start: Index, count: int, inside: Scope) -> bool:
        """If every copy runs the same lanes of one store that reads other buffers, let them share transposed loads."""
        builder, inner = self.builder, loop.body
        if not isinstance(inner, For) or inner.kind is not LoopKind.VECTORIZED or not isinstance(inner.body, Store):
            return False
        width, fixed = self._lane_count(inner), constant_value(inner.extent)
        # A loop over vectors, or a test, would hide one copy's loads from the next.
        written_out = (inner.limit or math.inf) <= width if fixed is None else fixed <= width * _MOST_UNROLLED_VECTORS
        if not written_out or not _SMALLEST_SQUARE <= count <= width or loop.var in inner.min.free | inner.extent.free:
            return False
        if inside.lanes is not None or inner.body.buffer in buffers_read(inner):
            return False
        evaluator, square = Evaluator(builder, inside), Square(loop.var, count, 0, {})
        first, extent = evaluator.index(inner.min), evaluator.index(inner.extent)
        with (
            contextlib.nullcontext()
            if isinstance(extent, int)
            else builder.when(builder.pure(f"icmp sgt i64 {extent}, 0"))
        ):
            for step in range(count):
                scope = replace(self._inside(inner, inside), square=replace(square, step=step))
                self._vector(inner, first, extent, scope.bind(loop.var, builder.add(start, step)))
        return True

    def _lane_count(self, loop: For) -> int:
        """Return how many lanes fill a register with the widest data that the loop moves."""
        uses = self._uses_of(loop.body)
        moved = uses.written | uses.read
        tiles = [buffer for buffer in moved if buffer.scope == REGISTER_SCOPE]
        lanes = min([self.builder.machine.lanes(buffer.dtype) for buffer in tiles or moved], default=1)
        return lanes * (_VECTORS_PER_REDUCTION if loop.kind is LoopKind.LANE_REDUCED else 1)

    def _vector(self, loop: For, start: Index, extent: Index, inside: Scope) -> None:
        builder, width = self.builder, self._lane_count(loop)
        builder.unit.has_vectors = True
        most = extent if isinstance(extent, int) else loop.limit
        if not self._uses_of(loop.body).operations.isdisjoint(POLYNOMIALS):
            # Several vectors at once overlap a polynomial's long chain of dependent steps.
            several = width * (2 if isinstance(extent, int) and extent < 4 * width else 4)
            if most is None or (most >= several and isinstance(extent, int)):
                start, extent = self._whole_vectors(loop, start, extent, several, inside)
                most = extent if isinstance(extent, int) else None
            elif most > several:
                most = None
        if most is not None and most <= width * _MOST_UNROLLED_VECTORS:
            for offset in range(0, most, width):
                count = min(width, _power_of_two_from(most - offset))
                self._lanes(loop, builder.add(start, offset), builder.add(extent, -offset), count, inside)
            return
        start, left = self._whole_vectors(loop, start, extent, width, inside)
        if not isinstance(left, int):
            with builder.when(builder.pure(f"icmp ne i64 {left}, 0")):
                self._lanes(loop, start, left, width, inside)
        elif left:
            self._lanes(loop, start, left, _power_of_two_from(left), inside)

    def _whole_vectors(self, loop: For, start: Index, extent: Index, width: int, inside: Scope) -> tuple[Index, Index]:
        """Loop over as many whole vectors as fit. Return the start and extent of what is left."""
        builder = self.builder
        whole, left = (
            extent & bits if isinstance(extent, int) else builder.pure(f"and i64 {extent}, {bits}")
            for bits in (-width, width - 1)
        )
        if whole != 0:
            with builder.loop(start, builder.add(start, whole), _stem(loop.var.name), width) as first:
                self._lanes(loop, first, width, width, inside)
        return builder.add(start, whole), left

    def _lanes(self, loop: For, first: Index, left: Index, count: int, inside: Scope) -> None:
        """Run up to `count` iterations at once, of the `left` that remain. `left` is small."""
        builder, scope = self.builder, inside.bind(loop.var, first)
        if count == 1:
            with (
                contextlib.nullcontext()
                if isinstance(left, int)
                else builder.when(builder.pure(f"icmp sgt i64 {left}, 0"))
            ):
                self.emit(loop.body, scope)
            return
        if isinstance(left, int):
            mask, leading = leading_mask(left, count), min(left, count)
        else:
            remaining, leading = casts.cast(builder, Value(left, "int64"), "int32"), None
            mask = instruction(builder, "icmp slt", constant_vector(range(count), "int32"), remaining, "bool")
        reduces = loop.kind is LoopKind.LANE_REDUCED
        self.emit(
            loop.body, scope.on(Lanes(loop.var, count, frozenset([loop.var]), mask, leading, False, reduces, left))
        )

    def _parallel(self, loop: For, start: Index, extent: Index, inside: Scope) -> None:
        builder, first, prologues = self.builder, Var("first", "int64"), repeated_prologues(loop)
        used = frozenset().union(*(expr.free for expr in expressions(loop.body)))
        touched = buffers_read(loop) | buffers_written(loop)
        shared = Scope(
            inside.analyzer,
            {first: start} | {var: value for var, value in inside.variables.items() if var in used},
            {buffer: storage for buffer, storage in inside.buffers.items() if buffer in touched},
        )

        def run_chunk(function: FunctionWriter, scope: Scope) -> None:
            function.prologues, offset = prologues, Evaluator(function.builder, scope).index(first)
            function.serial(loop, function.builder.add(offset, "%begin"), function.builder.add(offset, "%end"), scope)

        chunk, fields = outline(builder.unit, "chunk", shared, run_chunk, tasks.PARAMETERS)
        tasks.launch(builder, inside, chunk, fields, extent, loop.pragmas.get(PARALLEL_IF), keeps=bool(prologues))


def outline(
    unit: Unit, role: str, scope: Scope, write: Callable[[FunctionWriter, Scope], None], extra: Sequence[str] = ()
) -> tuple[str, list[tuple[str, str]]]:
    """Make a function that is given all that a scope holds, and returns nonzero after a fault.

    Returns its name, and the (type, operand) pairs to call it with, before any `extra` parameters.
    """
    function = FunctionWriter(unit)
    params, args = ["ptr %context"], [("ptr", "%context")]

    def parameter(kind: str, operand: str, name: str, attributes: str = "") -> str:
        local = "%" + function.builder.fresh(_stem(name))
        params.append(f"{kind}{attributes} {local}")
        args.append((kind, operand))
        return local

    buffers = {
        buffer: AlignedPointer(
            parameter("ptr", storage.pointer, buffer.name, " noalias"),
            storage.align,
            storage.unchanged and Unchanged("always", 0),
        )
        for buffer, storage in scope.buffers.items()
    }
    variables = dict(scope.variables)
    for var, value in scope.variables.items():
        if isinstance(value, Value):
            variables[var] = value._replace(ref=parameter(value.type, value.ref, var.name))
        elif isinstance(value, str):
            variables[var] = parameter("i64", value, var.name)
    inner = Scope(scope.analyzer, variables, buffers)
    write(function, inner)
    function.builder.do("ret i32 0")
    function.builder.start(inner.unwind)
    function.builder.do("ret i32 1")
    name = unit.function_name(role)
    function.builder.finish(f"internal i32 {name}({', '.join([*params, *extra])})", "noinline")
    return name, args
