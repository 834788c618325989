"""Writes a lowered function as a plain C function, which allocates nothing."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from tenloom.arith.analyzer import Analyzer
from tenloom.arith.linear import form_of
from tenloom.arith.values import Interval, ValueRanges
from tenloom.base import dtypes
from tenloom.base.errors import TargetError
from tenloom.base.limits import MAX_SIZE
from tenloom.codegen.c import selection, tiles
from tenloom.codegen.c.expressions import Evaluator, Scope
from tenloom.codegen.c.plain_dialect import MATH, STRING
from tenloom.codegen.c.source import Code, SourceFile, call, prefix, stored_as
from tenloom.codegen.c.statements import FunctionWriter
from tenloom.ir.calls import NATIVE_CALLS, imported_llvm, text_of
from tenloom.ir.expr import ZERO, Expr, Pointer, SizeVar, Var
from tenloom.ir.stmt import Allocate, Buffer, For, Let, PrimFunc, Stmt
from tenloom.ir.visit import buffers_read, buffers_written, children, expressions
from tenloom.passes.multiply_adds import fuse_multiply_adds
from tenloom.passes.simplify import entry_analyzer
from tenloom.runtime.foreign import MATH_LIBRARY
from tenloom.runtime.signature import Fault

# A larger temporary goes in the arena, so that the stack stays small.
_LARGEST_ON_STACK = 128
_SHORT_NAMES = {"outer": "o", "inner": "i", "fused": "", "c": ""}
_STRING_FUNCTIONS = ("memcpy", "memmove", "memset", "memcmp")


class WrittenFunction(NamedTuple):
    """A function that takes its parameters, then the sizes that are not among those, and then its scratch."""

    name: str
    scratch: tuple[tuple[str, int], ...]  # The dtype and the bytes of each.
    can_fail: bool  # Then it returns a status.


def sizes_of(function: PrimFunc) -> list[Var]:
    """Return the variables of a function's shapes that are not parameters."""
    extents = [extent for param in function.params if isinstance(param, Buffer) for extent in param.shape]
    found = [var for extent in extents for var in sorted(extent.free, key=lambda var: var.serial)]
    return [var for var in dict.fromkeys(found) if not any(var is param for param in function.params)]


def passed_as(var: Var) -> str:
    """Return the dtype in which a scalar is passed."""
    return "int64" if var.is_index and var.dtype != "int32" else "float32" if "float16" in var.dtype else var.dtype


def _bound_temporaries(stmt: Stmt, analyzer: Analyzer, elements: dict[Buffer, int]) -> None:
    """Note the most elements that each temporary can have."""
    for buffer in stmt.buffers if isinstance(stmt, Allocate) else ():
        count = analyzer.interval(form_of(buffer.shape[0]))[1]
        if not isinstance(count, int):
            what = f"the size of the temporary {buffer.name}, {buffer.shape[0]}, has no constant bound"
            remedy = "C code allocates nothing. Fix the size, or compute it inside a loop that was split by a constant."
            raise TargetError.here(what, remedy)
        elements[buffer] = max(count, elements.get(buffer, 1))
    if isinstance(stmt, For):
        analyzer = analyzer.with_range(stmt.var, stmt.min, stmt.extent, stmt.limit)
    for child in children(stmt):
        _bound_temporaries(child, analyzer, elements)


class PlainWriter(FunctionWriter):
    """`known` bounds the elements of parameters that are constants."""

    def __init__(self, source: SourceFile, function: PrimFunc, known: Mapping[Buffer, Interval]) -> None:
        if imported_llvm(function):
            raise TargetError.here("C cannot hold the code that import_llvm is given", "Link its C beside this.")
        self._ranges = ValueRanges(known)
        self._function = replace(function, body=selection.narrowed(fuse_multiply_adds(function.body), self._ranges))
        super().__init__(source, self._function.body)
        self._elements: dict[Buffer, int] = {}
        _bound_temporaries(self._function.body, entry_analyzer(function), self._elements)
        self._scratch: dict[Buffer, tuple[str, int]] = {}
        self._near: set[Buffer] = set()  # On the stack, or already counted from a tile's corner.
        self._can_fail = False

    def write(self, name: str, aliased: Collection[Buffer], comment: str, trips: Mapping[Var, Expr]) -> WrittenFunction:
        """Add the function to the source. `aliased` are the parameters that may be one array.

        `trips` bounds the sizes that are counters of the caller's loops.
        """
        function, names = self._function, self.lines.names
        narrow = [var for var in (*function.params, *sizes_of(function)) if isinstance(var, Var) and var.is_index]
        fits = [bound for var in narrow if passed_as(var) == "int32" for bound in (var > -(2**31), var < 2**31)]
        scope, written, params = Scope(entry_analyzer(function).assuming(*fits)), buffers_written(function.body), {}
        for param in (*function.params, *sizes_of(function)):
            own = names.fresh(param.name)
            if isinstance(param, Buffer):
                scope, const = scope.holding(param, own), "const " * (param not in written)
                params[own] = f"{const}{self._element(param.dtype)}*{' restrict' * (param not in aliased)}"
            else:
                scope, params[own] = scope.bind(param, own, passed_as(param)), self.source.type_of(passed_as(param))
        self.lines.add("TL_BARRIER();")
        self._check_sizes(scope, trips)
        self.emit(function.body, scope)
        params |= {own: f"{self._element(buffer.dtype)}* restrict" for buffer, (own, _) in self._scratch.items()}
        self.lines.mention_unused(params)
        if self._can_fail:
            self.lines.add("return 0;")
        head = declaration(f"TL_LAYER {'int32_t' if self._can_fail else 'void'} {name}", params)
        self.source.add_function(f"{comment}\n{head}".lstrip(), self.lines)
        scratch = tuple((buffer.dtype, size) for buffer, (_, size) in self._scratch.items())
        return WrittenFunction(name, scratch, self._can_fail)

    def _element(self, dtype: str) -> str:
        return self.source.type_of(stored_as(dtype))

    def _check_sizes(self, scope: Scope, trips: Mapping[Var, Expr]) -> None:
        unknown, given = [var for var in scope.variables if var not in trips], Analyzer()
        for counter in (var for var in scope.variables if var in trips):
            given = given.within(counter, ZERO, trips[counter])
        sizes = [var for var in unknown if isinstance(var, SizeVar) and var.is_index]
        checks = [(Code(f"{scope.variables[var].code} < 0"), f"the size {var.name} is negative") for var in sizes]
        for var in (var for var in unknown if scope.analyzer.is_size(var) and passed_as(var) == "int64"):
            checks.append((Code(f"{scope.variables[var].code} > {MAX_SIZE}"), f"the size {var.name} is too large"))
        unproved = replace(scope, analyzer=Analyzer())
        for each in self._function.requirements:
            if each.condition.free <= trips.keys() and given.holds(each.condition):
                continue
            holds = Evaluator(self, unproved, each.condition).value(each.condition, "bool")
            checks.append((prefix("!", holds), each.message))
        for wrong, message in checks:
            self.lines.add(f"if ({wrong}) {self.failure(Fault('argument', (message,)), wrong, wrong)}")

    def allocate(self, buffer: Buffer, scope: Scope) -> str:
        count = self._elements[buffer]
        size = count * dtypes.size_of(buffer.dtype)
        if size <= _LARGEST_ON_STACK:
            name = self.lines.names.fresh(buffer.name)
            self._near.add(buffer)
            self.lines.add(f"{self._element(buffer.dtype)} {name}[{count}];")
            return name
        if buffer not in self._scratch:
            self._scratch[buffer] = self.lines.names.lasting(buffer.name), size
        return self._scratch[buffer][0]

    def emit(self, stmt: Stmt, scope: Scope) -> None:
        if isinstance(stmt, Allocate):
            for buffer in stmt.buffers:
                scope = scope.holding(buffer, self.allocate(buffer, scope))
                if buffer not in buffers_read(stmt.body):
                    self.lines.add(f"(void){scope.buffers[buffer]};")
            self.emit(stmt.body, scope)
        elif isinstance(stmt, Let) and not any(stmt.var in each.free for each in expressions(stmt.body)):
            self.perform(stmt.value, scope)
            self.emit(stmt.body, scope)
        else:
            super().emit(stmt, scope)

    def failure(self, fault: Fault, a: Code, b: Code) -> str:
        self._can_fail = True
        message = fault.parts[0].removesuffix("the index is ") + "an index is out of range" * (fault.kind == "bounds")
        return f"return {self.source.status_of(Fault(fault.kind, (message,)))};"

    def unrolls(self, loop: For) -> bool:
        return tiles.is_unrolled(loop)

    def loop(self, loop: For, scope: Scope) -> None:
        if (ends := tiles.widened_word(loop)) is not None:
            addresses = map(Evaluator(self, scope, *ends).operand, ends)
            self.lines.add(f"{call(self.source.helper('widen_int8x4'), *addresses)};")
            return
        found = tiles.corners(loop, scope.analyzer, lambda buffer: buffer in scope.buffers and buffer not in self._near)
        if not found:
            super().loop(loop, scope)
            return
        (tile, views), written = tiles.from_corners(loop, found), buffers_written(loop)
        for buffer, corner in found.items():
            name, address = self.lines.names.fresh(views[buffer].name), Pointer(buffer, [corner], "")
            kind = f"{'const ' * (buffer not in written)}{self._element(buffer.dtype)}*"
            self.lines.add(f"{kind} {name} = {Evaluator(self, scope, address).operand(address)};")
            scope = scope.holding(views[buffer], name)
            self._near.add(views[buffer])
            self._ranges.alias(views[buffer], buffer)
        self.emit(tile, scope)

    def loop_name(self, var: Var) -> str:
        parts = [_SHORT_NAMES.get(part, part) for part in var.name.split(".")]
        return "_".join(filter(None, parts)) or var.name

    def operation(self, expr: Expr, evaluator: Evaluator) -> Code | None:
        return selection.better_operation(self.source, expr, evaluator, self._ranges)

    def call(self, call: Expr, evaluator: Evaluator) -> Code:
        name = text_of(call.args[0]) if call.op in NATIVE_CALLS else ""
        if name in MATH_LIBRARY or name in _STRING_FUNCTIONS:
            self.source.require(MATH if name in MATH_LIBRARY else STRING)
        elif name.isidentifier() and name not in self.source.dialect.helpers:
            result, *params = (self._foreign_type(each) for each in (call, *call.args[1:]))
            self.source.require(f"extern {result} {name}({', '.join(params) or 'void'});")
        elif "." in name and not name.startswith("llvm."):
            raise TargetError.here(f"{name} is not the name of a C function")
        return super().call(call, evaluator)

    def _foreign_type(self, expr: Expr) -> str:
        if expr.dtype == "handle":
            while expr.op == "offset_pointer":
                expr = expr.args[0]
            return "const " * ("w" not in getattr(expr, "access", "w")) + "void*"
        return "void" if expr.dtype == "void" else self.source.type_of(expr.dtype)


def declaration(head: str, params: Mapping[str, str]) -> str:
    """Return a function's head, given the type of each parameter by its name. A long one takes several lines."""
    return listing(head, [f"{kind} {name}" for name, kind in params.items()] or ["void"])


def listing(head: str, items: list[str]) -> str:
    """Return `head(items)`, on several lines if it is long."""
    line = f"{head}({', '.join(items)})"
    return line if len(line) <= 110 else f"{head}(\n    " + ",\n    ".join(items) + ")"
