"""A kernel's entry point: it reads the sizes, checks the arguments, and only then computes."""

from collections.abc import Collection

from tenloom.analysis.sizes import size_sources
from tenloom.arith.analyzer import Analyzer
from tenloom.base import dtypes
from tenloom.base.limits import MAX_SIZE
from tenloom.codegen.llvm import arithmetic, casts
from tenloom.codegen.llvm.builder import Builder, Index, Unit
from tenloom.codegen.llvm.expressions import Evaluator
from tenloom.codegen.llvm.memory import Pointer
from tenloom.codegen.llvm.scope import AlignedPointer, Scope, failing
from tenloom.codegen.llvm.statements import outline
from tenloom.codegen.llvm.values import Value, stored_as
from tenloom.ir import ops
from tenloom.ir.calls import imported_llvm
from tenloom.ir.expr import IntImm, Var
from tenloom.ir.printer import plainly
from tenloom.ir.stmt import BY_RULES, Buffer, PrimFunc
from tenloom.ir.visit import buffers_written
from tenloom.passes.multiply_adds import fuse_multiply_adds
from tenloom.passes.simplify import entry_analyzer
from tenloom.runtime.signature import ARGUMENT_TYPE, Fault, Parameter, Signature

# The attribute of a function that holds the arguments which a device writes at its request.
WRITTEN_ELSEWHERE = "tenloom.written_elsewhere"

# The attribute of a function that only a model's generated code calls. That passes sizes in 64 bits, whatever their
# dtype, and arrays that fit them.
CALLED_BY_A_MODEL = "tenloom.called_by_a_model"
# Callers' arrays may start at any byte.
_ARGUMENT_ALIGNMENT = 1


class Entry:
    """The start of a function that is called with described arguments."""

    def __init__(self, unit: Unit, function: PrimFunc) -> None:
        self.builder, self._function = Builder(unit), function
        self.scope, self._trusts = Scope(Analyzer()), CALLED_BY_A_MODEL in function.attrs

    def _refuse(self, condition: str, *parts: str, values: tuple[Index, Index] = (0, 0)) -> None:
        with failing(self.builder, self.scope, condition) as report:
            report(Fault("argument", parts), *values)

    def _expect(self, actual: Index, expected: Index, *parts: str) -> None:
        if actual != expected:
            self._refuse(self.builder.value(f"icmp ne i64 {actual}, {expected}"), *parts, values=(actual, expected))

    def _field(self, position: int, field: int, kind: str) -> str:
        address = self.builder.pure(f"getelementptr {ARGUMENT_TYPE}, ptr %arguments, i64 {position}, i32 {field}")
        return self.builder.pure(f"load {kind}, ptr {address}")

    def _extent(self, position: int, dimension: int) -> str:
        address = self.builder.pure(f"getelementptr i64, ptr {self._field(position, 1, 'ptr')}, i64 {dimension}")
        return self.builder.pure(f"load i64, ptr {address}")

    def read_arguments(self) -> None:
        builder, params = self.builder, self._function.params
        if not self._trusts:
            self._expect("%count", len(params), "got ", " arguments, but takes ", "")
        buffers = {}
        for position, param in enumerate(params):
            rank = len(param.shape) if isinstance(param, Buffer) else 0
            is_wide = isinstance(param, Var) and param.is_index and self._trusts
            dtype = "int64" if is_wide else param.dtype
            kind = rank | dtypes.dlpack_code(dtype) << 32
            if not self._trusts:
                rule = f"{param.name} must be {dtype} with {rank} dimensions"
                self._expect(self._field(position, 2, "i64"), kind, rule)
            storage = AlignedPointer(self._field(position, 0, "ptr"), _ARGUMENT_ALIGNMENT)
            if isinstance(param, Buffer):
                buffers[param] = storage
            else:
                value = casts.from_memory(builder, Pointer(builder, storage, stored_as(dtype)).load(), dtype)
                self.scope = self.scope.bind(
                    param, casts.cast(builder, value, "int64").ref if param.is_index else value
                )
        self.scope = Scope(self.scope.analyzer, self.scope.variables, buffers)

    def check_sizes(self) -> None:
        builder, params = self.builder, self._function.params
        shapes = [param.shape if isinstance(param, Buffer) else () for param in params]
        for size in size_sources(shapes, list(self.scope.variables)):
            value = builder.add(
                self._extent(size.argument, size.dimension), Evaluator(builder, self.scope).index(-size.offset)
            )
            if size.scale != 1:
                value = arithmetic.apply(
                    builder, "floordiv", Value(str(value), "int64"), Value(str(size.scale), "int64")
                ).ref
            self.scope = self.scope.bind(size.var, value)
        evaluator = Evaluator(builder, self.scope)
        for var in filter(entry_analyzer(self._function).is_size, self.scope.variables):
            if var.is_index:
                value = evaluator.index(var)
                words = f"the size {var.name} is ", f", but must be from 0 to {MAX_SIZE}"
                self._refuse(builder.value(f"icmp ugt i64 {value}, {MAX_SIZE}"), *words, values=(value, 0))
        for position, shape in enumerate(() if self._trusts else shapes):
            for dimension, extent in enumerate(shape):
                why = "" if isinstance(extent, IntImm) else f"{plainly(str(extent))} = "
                parts = f"dimension {dimension} of {params[position].name} is ", f", but must be {why}", ""
                self._expect(self._extent(position, dimension), evaluator.index(extent), *parts)
        for requirement in self._function.requirements:
            self._refuse(evaluator.value(~requirement.condition).ref, requirement.message)

    def check_overlaps(self, written: Collection[Buffer], in_place: Collection[tuple[Buffer, Buffer]]) -> None:
        builder, evaluator = self.builder, Evaluator(self.builder, self.scope)
        spans: dict[Buffer, tuple[Index, Index]] = {}
        for buffer, storage in self.scope.buffers.items():
            start: Index = builder.pure(f"ptrtoint ptr {storage.pointer} to i64")
            size = builder.multiply(evaluator.index(ops.product(buffer.shape)), dtypes.size_of(buffer.dtype))
            spans[buffer] = start, builder.add(start, size)
        buffers = list(spans)
        for position, a in enumerate(buffers):
            for b in buffers[:position]:
                if a not in written and b not in written:
                    continue
                start, end = (
                    builder.extremum("max", spans[a][0], spans[b][0]),
                    builder.extremum("min", spans[a][1], spans[b][1]),
                )
                overlap = builder.value(f"icmp slt i64 {start}, {end}")
                if ((a, b) in in_place or (b, a) in in_place) and dtypes.size_of(a.dtype) == dtypes.size_of(b.dtype):
                    overlap = builder.value(
                        f"and i1 {overlap}, {builder.value(f'icmp ne i64 {spans[a][0]}, {spans[b][0]}')}"
                    )
                output, other = (a, b) if a in written else (b, a)
                self._refuse(
                    overlap, f"the output {output.name} shares memory with {other.name}; give it an array of its own"
                )


def define_kernel(
    unit: Unit, function: PrimFunc, name: str, symbol: str, in_place: Collection[tuple[Buffer, Buffer]]
) -> Signature:
    """Add a lowered function to a module. `in_place` lists the (input, output) that may be one array."""
    entry, written = (
        Entry(unit, function),
        buffers_written(function.body) | function.attrs.get(WRITTEN_ELSEWHERE, set()),
    )
    unit.needs_all_passes |= BY_RULES not in function.attrs
    for text in imported_llvm(function):
        unit.foreign.add_import(text)
    entry.read_arguments()
    entry.check_sizes()
    entry.check_overlaps(written, in_place)

    builder = entry.builder
    scope = Scope(entry_analyzer(function), entry.scope.variables, entry.scope.buffers)
    body = fuse_multiply_adds(function.body)
    compute, args = outline(unit, "compute", scope, lambda writer, inner: writer.emit(body, inner))
    failed = builder.value(f"call i32 {compute}({', '.join(f'{kind} {operand}' for kind, operand in args)})")
    builder.do(f"ret i32 {failed}")
    builder.start(scope.unwind)
    builder.do("ret i32 1")
    builder.finish(f"i32 @{symbol}(ptr %arguments, i64 %count, ptr %context)")
    for needed in unit.foreign.needed():
        unit.status_of(Fault("symbol", (needed,)))

    parameters = tuple(
        Parameter(param.name, param.dtype, None, False)
        if isinstance(param, Var)
        else Parameter(param.name, param.dtype, tuple(map(str, param.shape)), param in written)
        for param in function.params
    )
    return Signature(name, symbol, parameters)
