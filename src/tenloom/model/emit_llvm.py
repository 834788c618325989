"""Writes a host program as the LLVM entry functions that `runtime.program.Program` describes."""

from __future__ import annotations

import zlib
from collections import ChainMap
from collections.abc import Sequence

from tenloom.codegen.llvm.builder import Index, Unit, spelled
from tenloom.codegen.llvm.entry import Entry
from tenloom.codegen.llvm.expressions import Evaluator
from tenloom.codegen.llvm.polling import poll
from tenloom.codegen.llvm.scope import failing
from tenloom.ir.expr import Expr, SizeVar, Var, index_const
from tenloom.ir.stmt import NOTHING, Buffer, PrimFunc
from tenloom.model import host, journal
from tenloom.model.host import Cell, Element, HostProgram, Kind, Port, Region, Statement, Storage
from tenloom.model.linking import Linked, Tensor
from tenloom.model.memory import Policy
from tenloom.runtime.program import CLOCK, RESERVE, TIMES
from tenloom.runtime.signature import ARGUMENT_TYPE, Fault, Parameter, Signature
from tenloom.target.machine import CACHE_LINE_BYTES

# The gap keeps tensors whose sizes are powers of two from sharing cache sets.
POLICY = Policy(lambda dtype: CACHE_LINE_BYTES, gap=5 * CACHE_LINE_BYTES, effort=20_000)

# While profiling, all the time since the last lap goes to a layer, so the layers add up to the run.
_LAP = f"""define internal void @tenloom.lap(ptr %scratch, i64 %slot, i64 %operations, i64 %bytes) #0 {{
  %times.cell = getelementptr i64, ptr %scratch, i64 {TIMES}
  %times = load ptr, ptr %times.cell
  %off = icmp eq ptr %times, null
  br i1 %off, label %done, label %record
record:
  %clock.cell = getelementptr i64, ptr %scratch, i64 {CLOCK}
  %clock = load ptr, ptr %clock.cell
  %now = call i64 %clock()
  %before = load i64, ptr %times
  %spent = sub i64 %now, %before
  %row = getelementptr [3 x i64], ptr %times, i64 %slot
  atomicrmw add ptr %row, i64 %spent monotonic
  store i64 %now, ptr %times
  %count = getelementptr i64, ptr %row, i64 1
  atomicrmw add ptr %count, i64 %operations monotonic
  %traffic = getelementptr i64, ptr %row, i64 2
  atomicrmw add ptr %traffic, i64 %bytes monotonic
  br label %done
done:
  ret void
}}"""


def _block(name: str, dtype: str) -> Buffer:
    return Buffer(name, (SizeVar(f"{name}_size", "int64"),), dtype)


def _buffer(port: Port) -> Buffer:
    return Buffer(port.name, port.value.type.shape, port.value.type.dtype)


class _Function:
    """One entry function. It checks its arguments' shapes, and then runs statements on sizes."""

    def __init__(self, unit: Unit, name: str, buffers: Sequence[Buffer], written: Sequence[Buffer]) -> None:
        entry = Entry(unit, PrimFunc(tuple(buffers), NOTHING))
        entry.read_arguments()
        entry.check_sizes()
        self.builder, self.scope = entry.builder, entry.scope
        parameters = (
            Parameter(each.name, each.dtype, tuple(map(str, each.shape)), each in written) for each in buffers
        )
        suffix = zlib.crc32(repr(sorted(unit.machine.features)).encode())  # Builds for several CPUs link together.
        self._signature = Signature(name, f"tenloom_model_{name}_{suffix:08x}", tuple(parameters))

    def index(self, expr: Expr) -> str:
        return spelled(Evaluator(self.builder, self.scope).index(expr))

    def word(self, buffer: Buffer, position: int) -> str:
        return self.builder.pure(f"getelementptr i64, ptr {self.scope.buffers[buffer].pointer}, i64 {position}")

    def bind(self, var: Var, value: Index) -> None:
        self.scope = self.scope.bind(var, value)

    def run(self, statements: Sequence[Statement]) -> None:
        for statement in statements:
            self.emit(statement)

    def emit(self, statement: Statement) -> None:
        evaluator = Evaluator(self.builder, self.scope)
        if isinstance(statement, host.Bind):
            assert isinstance(statement.source, Expr)
            self.bind(statement.var, evaluator.index(statement.source))
            return
        assert isinstance(statement, host.Require)
        with failing(self.builder, self.scope, evaluator.value(~statement.condition).ref) as report:
            first, second, *_ = *map(self.index, statement.values), "0", "0"
            report(Fault(statement.kind, statement.parts), first, second)

    def finish(self) -> Signature:
        self.builder.do("ret i32 0")
        self.builder.start(self.scope.unwind)
        self.builder.do("ret i32 1")
        self.builder.finish(f"i32 @{self._signature.symbol}(ptr %arguments, i64 %count, ptr %context)")
        return self._signature


class _TableFunction(_Function):
    """A function that also has the tables, by whether they hold state."""

    tables: dict[bool, Buffer]

    def _cell(self, cell: Cell) -> str:
        return self.word(self.tables[cell.is_state], cell.position)

    def emit(self, statement: Statement) -> None:
        builder = self.builder
        match statement:
            case host.Bind(var, Cell() as cell):
                self.bind(var, builder.value(f"load i64, ptr {self._cell(cell)}"))
            case host.Store(cell, Expr() as size):
                builder.do(f"store i64 {self.index(size)}, ptr {self._cell(cell)}")
            case host.Swap(first, second):
                cells = self._cell(first), self._cell(second)
                words = [builder.value(f"load [2 x i64], ptr {cell}") for cell in cells]
                for word, place in zip(words, reversed(cells), strict=True):
                    builder.do(f"store [2 x i64] {word}, ptr {place}")
            case _:
                super().emit(statement)


class Run(_TableFunction):
    """`run`. A GPU's overrides what touches tensors."""

    def __init__(self, unit: Unit, linked: Linked) -> None:
        self._linked, program = linked, linked.program
        ports = [*program.inputs, *(port for port in program.outputs if port.cell is None)]
        self._ports = {port.value.storage: _buffer(port) for port in ports}
        self._constants, self._arena = _block("constants", "uint8"), _block("arena", "uint8")
        self.tables = {False: _block("scratch", "int64"), True: _block("state", "int64")}
        outputs = list(self._ports.values())[len(program.inputs) :]
        written = [self._arena, *self.tables.values()]
        super().__init__(unit, "run", [*self._ports.values(), self._constants, *written], [*outputs, *written])
        most = max((len(linked.arguments(call)) for call in program.calls), default=1)
        self._arguments = self.builder.alloca(f"[{most} x {ARGUMENT_TYPE}]", "arguments")
        self._sizes: ChainMap[Expr, str] = ChainMap()
        unit.declare(_LAP)
        packing = linked.memory.arenas[program.arena]
        self._lap(0)
        self.run([each for each in packing.statements if isinstance(each, host.Bind)])
        self.run([host.Require(self._arena.shape[0] >= packing.size, ("the arena is too small",)), *program.body])
        self._lap(len(program.calls))

    def _lap(self, slot: int, operations: str = "0", traffic: str = "0") -> None:
        table = self.word(self.tables[False], 0)
        self.builder.do(f"call void @tenloom.lap(ptr {table}, i64 {slot}, i64 {operations}, i64 {traffic})")

    def _address(self, storage: Storage, weight_offset: int | None = None) -> str:
        owner, offset = storage.owner, "0"
        if owner.kind is Kind.WEIGHT:
            start = self.scope.buffers[self._constants].pointer
            weights = self._linked.weights
            place = weights.place(host.Value(owner, owner.type)) if weight_offset is None else weight_offset
            offset = str(place)
            if place in weights.movable:
                word = self.builder.pure(f"getelementptr i8, ptr {start}, i64 {place - 8}")
                offset = self.builder.value(f"add i64 {self.builder.value(f'load i64, ptr {word}')}, {place}")
        elif owner in self._ports:
            start = self.scope.buffers[self._ports[owner]].pointer
        else:
            region, start = owner.home, self.scope.buffers[self._arena].pointer
            if isinstance(region, host.Arena):
                region, offset = region.region, self.index(self._linked.memory.offset(owner))
            if isinstance(region, Region):
                start = self.builder.value(f"load ptr, ptr {self._cell(region)}")
        return self.builder.pure(f"getelementptr i8, ptr {start}, i64 {offset}")

    def _element(self, element: Element, kind: str) -> str:
        address = f"getelementptr {kind}, ptr {self._address(element.value.storage)}, i64 {element.position}"
        return self.builder.value(f"load {kind}, ptr {self.builder.pure(address)}, align 1")

    def _holds(self, condition: Expr | Element) -> str:
        if isinstance(condition, Element):
            return self.builder.value(f"icmp ne i8 {self._element(condition, 'i8')}, 0")
        return Evaluator(self.builder, self.scope).value(condition).ref

    def _nested(self, statements: Sequence[Statement]) -> None:
        scope, self._sizes = self.scope, self._sizes.new_child()
        self.run(statements)
        self.scope, self._sizes = scope, self._sizes.parents

    def emit(self, statement: Statement) -> None:
        builder = self.builder
        match statement:
            case host.Call():
                self._call(statement)
            case host.Copy():
                self._copy(statement)
            case host.Overwrite(target, positions, rows, count, size, records):
                places = [f"ptr {self._address(each)}" for each in (target, records, positions, rows)]
                self._journalled(
                    "overwrite", journal.OVERWRITE, *places, *(f"i64 {self.index(n)}" for n in (count, size))
                )
            case host.RollBack():
                self._journalled("roll_back", journal.ROLL_BACK, *(f"ptr {self._address(each)}" for each in statement))
            case host.Clear(target):
                fill = ("ptr", self._address(target)), ("i8", "0"), ("i64", self.index(target.type._bytes()))
                builder.call("void", "llvm.memset.p0.i64", *fill, ("i1", "false"))
            case host.Bind(var, Element() as element):
                self.bind(var, self._element(element, "i64"))
            case host.Store(cell, Storage() as source):
                builder.do(f"store ptr {self._address(source)}, ptr {self._cell(cell)}")
            case host.Arena(region=Region() as region):
                if (packing := self._linked.memory.arenas.get(statement)) is not None:
                    self.run(
                        [*packing.statements, host.Reserve(region, packing.size, self._linked.largest_in(statement))]
                    )
            case host.Reserve():
                self._reserve(statement)
            case host.If(condition, if_true, if_false):
                builder.either(
                    self._holds(condition), "void", lambda: self._nested(if_true), lambda: self._nested(if_false)
                )
            case host.While():
                self._while(statement)
            case _:
                super().emit(statement)

    def _journalled(self, name: str, definition: str, *arguments: str) -> None:
        self.builder.unit.declare("declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)")
        self.builder.unit.declare(definition)
        self.builder.do(f"call void @tenloom.{name}({', '.join(arguments)})")

    def _reserve(self, statement: host.Reserve) -> None:
        builder, size = self.builder, self.index(statement.size)
        reserve = builder.pure(f"load ptr, ptr {self.word(self.tables[False], RESERVE)}")
        done = builder.value(
            f"call i32 {reserve}(ptr {self._cell(statement.region)}, i64 {size}, i64 {self.index(statement.kept)})"
        )
        with failing(builder, self.scope, builder.value(f"icmp eq i32 {done}, 0")) as report:
            report(Fault("memory", (f"there is no memory for {statement.owner}, which needs ", " bytes")), size, 0)

    def _copy(self, copy: host.Copy) -> None:
        builder, size = self.builder, self.index(copy.size)
        target, source = self._address(copy.target), self._address(copy.source)
        offset, stride = self.index(copy.offset), self.index(copy.stride)
        with (
            builder.when(builder.value(f"icmp ne i64 {size}, 0")),
            builder.loop(0, self.index(copy.rows), "row") as row,
        ):
            to = builder.pure(
                f"getelementptr i8, ptr {target}, i64 {builder.add(offset, builder.multiply(row, stride))}"
            )
            start = builder.pure(f"getelementptr i8, ptr {source}, i64 {builder.multiply(row, size)}")
            builder.call("void", "llvm.memcpy.p0.p0.i64", ("ptr", to), ("ptr", start), ("i64", size), ("i1", "false"))

    def _while(self, loop: host.While) -> None:
        builder, scope, stop = self.builder, self.scope, self.builder.fresh("stop")
        with (
            builder.region(),
            builder.loop(0, 2**63 - 1 if loop.trips is None else self.index(loop.trips), "trip") as trip,
        ):
            if loop.flag is not None:
                builder.do(f"br i1 {self._holds(loop.flag)}, label %{(going := builder.fresh('going'))}, label %{stop}")
                builder.start(going)
            poll(builder, scope)
            self.bind(loop.counter, trip)
            self._nested(loop.body)
        builder.do(f"br label %{stop}")
        builder.start(stop)
        self.scope = scope

    def _held(self, size: Expr) -> str:
        """Return the address of a size. Each is stored once."""
        if size not in self._sizes:
            self._sizes[size] = self.builder.alloca("i64", "size")
            self.builder.do(f"store i64 {self.index(size)}, ptr {self._sizes[size]}")
        return self._sizes[size]

    def _call(self, call: host.Call) -> None:
        builder, arguments = self.builder, self._linked.arguments(call)
        poll(builder, self.scope)
        for position, each in enumerate(arguments):  # A model's kernel reads no shapes and no dtypes.
            data = self._address(each.storage, each.weight_offset) if isinstance(each, Tensor) else self._held(each)
            slot = builder.pure(f"getelementptr {ARGUMENT_TYPE}, ptr {self._arguments}, i64 {position}")
            builder.do(f"store ptr {data}, ptr {slot}")
        passed = ("ptr", self._arguments), ("i64", str(len(arguments))), ("ptr", "%context")
        status = builder.call("i32", self._linked.symbol(call), *passed, pure=False)
        with failing(builder, self.scope, builder.value(f"icmp ne i32 {status}, 0")):
            builder.do(f"store i32 {call.layer + 1}, ptr {builder.value('getelementptr i32, ptr %context, i64 7')}")
        self._lap(call.layer + 1, self.index(self._linked.operations(call)), self.index(self._linked.traffic(call)))


def _define_sizes(unit: Unit, linked: Linked) -> Signature:
    program: HostProgram = linked.program
    arena = linked.memory.arenas[program.arena]
    values = [arena.size, *(size for port in program.outputs if port.cell is None for size in port.value.type.shape)]
    result = Buffer("sizes", (index_const(len(values)),), "int64")
    function = _Function(unit, "sizes", [*map(_buffer, program.inputs), result], [result])
    function.run([*program.checks, *arena.statements])
    for position, value in enumerate(values):
        stored = Evaluator(function.builder, function.scope).value(value, "int64")
        function.builder.do(f"store {stored.typed}, ptr {function.word(result, position)}")
    return function.finish()


def define_entry(unit: Unit, linked: Linked, run: type[Run] = Run) -> tuple[Signature, ...]:
    """Add `run`, `sizes` and `commit`."""
    table = _block("state", "int64")
    commit = _TableFunction(unit, "commit", [table], [table])
    commit.tables = {True: table}
    commit.run(linked.program.commit)
    return run(unit, linked).finish(), _define_sizes(unit, linked), commit.finish()
