"""Writes expressions. A part that is used twice is named, and an index is 32 bits wide where its range allows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

from tenloom.arith.analyzer import Analyzer
from tenloom.arith.linear import Linear, form_of
from tenloom.base import dtypes
from tenloom.codegen.c import operators
from tenloom.codegen.c.source import Code, Lines, call, held_as, infix, prefix, ternary
from tenloom.codegen.floor_division import expand_floor_division, is_float_floor_division
from tenloom.ir import ops
from tenloom.ir.branches import shared_conditionals
from tenloom.ir.calls import NATIVE_CALLS, has_effects, text_of
from tenloom.ir.expr import COMPARISONS, CONDITIONALS, Expr, FloatImm, IntImm, Load, Pointer, Var
from tenloom.ir.stmt import Buffer
from tenloom.ir.visit import subexpressions
from tenloom.runtime.signature import Fault

if TYPE_CHECKING:
    from tenloom.codegen.c.statements import FunctionWriter

_LARGEST_MULTIPLIED_POWER = 4
# A longer expression is named, since compilers limit how deeply parentheses nest.
_LONGEST_TEXT = 400


class Index(NamedTuple):
    """An exact integer, and the dtype of its text: int32 or int64."""

    code: Code
    dtype: str


@dataclass(frozen=True)
class Scope:
    """What a statement's text depends on."""

    analyzer: Analyzer
    variables: Mapping[Var, Index] = field(default_factory=dict)  # Of data, the dtype is the variable's own.
    buffers: Mapping[Buffer, str] = field(default_factory=dict)

    def bind(self, var: Var, name: str, dtype: str) -> Scope:
        """Give a variable its name in the source."""
        return replace(self, variables={**self.variables, var: Index(Code(name), dtype)})

    def holding(self, buffer: Buffer, name: str) -> Scope:
        """Give a buffer its name in the source."""
        return replace(self, buffers={**self.buffers, buffer: name})

    def width(self, *forms: Linear) -> str:
        """Return the narrowest dtype that holds every partial sum of some indices."""
        for form in forms:
            reach = abs(form.const)
            for atom, coefficient in form.terms.items():
                reach += abs(coefficient) * max(1, *map(abs, self.analyzer.atom_interval(atom)))
            if reach >= 2**31:
                return "int64"
        return "int32"


class Evaluator:
    """Writes the expressions of one statement. Lines that they need first go to `lines`."""

    def __init__(self, writer: FunctionWriter, scope: Scope, *roots: Expr) -> None:
        self._writer, self._source, self._scope, self._lines = writer, writer.source, scope, writer.lines
        self._uses = Counter(id(arg) for part in subexpressions(*roots) for arg in part.args)
        self._uses.update(map(id, roots))
        self._named: dict[Expr, Index] = {}
        # C leaves the order of operands open, so around a call with effects each step is a statement.
        self._in_order = any(has_effects(arg) for root in roots for arg in root.args)

    def _name(self, value: Index, stem: str = "t") -> Index:
        if value.code.text.isidentifier():
            return value
        name = self._lines.names.fresh(stem)
        self._lines.add(f"const {self._source.type_of(value.dtype)} {name} = {value.code};")
        return Index(Code(name), value.dtype)

    def _once(self, expr: Expr, compute: Callable[[], Index]) -> Index:
        if expr in self._named:
            return self._named[expr]
        value = compute()
        if self._in_order and expr.reads:
            return self._name(value)
        short = expr.is_index and not expr.reads and expr.depth <= 3
        if (self._uses[id(expr)] > 1 and not short) or len(value.code.text) > _LONGEST_TEXT:
            value = self._named[expr] = self._name(value)
        return value

    def index(self, expr: Expr) -> Index:
        """Write an index."""
        form = form_of(expr if expr.is_index else ops.as_index(expr))
        dtype, total = self._scope.width(form), None
        ordered = sorted(form.terms.items(), key=lambda term: (term[1] < 0, -abs(term[1])))
        widest = "int32"
        for atom, coefficient in ordered:
            factor = self._atom(atom)
            alone = len(ordered) == 1 and coefficient == 1 and not form.const
            term, widest = self._widened(factor, "int32" if alone else dtype), max(widest, factor.dtype)
            if alone:
                return factor
            if abs(coefficient) != 1:
                term = infix(term, "*", self._literal(abs(coefficient)))
            if total is None:
                total = term if coefficient > 0 else prefix("-", term)
            else:
                total = infix(total, "+" if coefficient > 0 else "-", term)
        if total is None:
            return Index(self._literal(form.const), dtype)
        if form.const:
            total = infix(total, "+" if form.const > 0 else "-", self._literal(abs(form.const)))
        return Index(total, max(dtype, widest))

    def _literal(self, value: int) -> Code:
        return operators.constant(self._source, dtypes.wrap(value, "int64"), "int32" if abs(value) < 2**31 else "int64")

    def _widened(self, value: Index, dtype: str) -> Code:
        return operators.cast(self._source, value.code, value.dtype, max(dtype, value.dtype))

    def _atom(self, atom: Expr) -> Index:
        return self._scope.variables[atom] if isinstance(atom, Var) else self._once(atom, lambda: self._new_atom(atom))

    def _new_atom(self, atom: Expr) -> Index:
        op, args = atom.op, atom.args
        if op in CONDITIONALS:
            dtype = self._scope.width(form_of(atom))
            return Index(self._conditional(atom, dtype), dtype)
        if op == "checked":
            return self._checked(atom)
        if op == "index":
            dtype = "int64" if args[0].is_index or args[0].dtype in ("uint32", "int64", "uint64") else "int32"
            return Index(self.value(args[0], dtype), dtype)
        a, b = self.index(args[0]), self.index(args[1])
        dtype = max(a.dtype, b.dtype, self._scope.width(form_of(atom)) if op == "mul" else "int32")
        if op == "mul":
            return Index(infix(self._widened(a, dtype), "*", b.code), dtype)
        lowest, least_divisor = (self._scope.analyzer.interval(form_of(arg))[0] for arg in args)
        if op.startswith("floor") and isinstance(args[1], IntImm) and args[1].value.bit_count() == 1 <= least_divisor:
            symbol, by = (">>", least_divisor.bit_length() - 1) if op == "floordiv" else ("&", least_divisor - 1)
            return Index(infix(self._widened(a, dtype), symbol, self._literal(by)), dtype)
        if op not in ("min", "max") and least_divisor > 0 and (lowest >= 0 or not op.startswith("floor")):
            return Index(infix(a.code, "/" if op.endswith("div") else "%", b.code), dtype)
        return Index(operators.apply(self._source, op, dtype, a.code, b.code), dtype)

    def _checked(self, check: Expr) -> Index:
        value, extent = self._name(Index(self.value(check.args[0], "int64"), "int64")), self.index(check.args[1])
        fault = Fault("bounds", (f"{text_of(check.args[2])}: the index is ", " and the extent is ", ""))
        wrong = infix(infix(value.code, "<", Code("0")), "||", infix(value.code, ">=", extent.code))
        name, dtype = self._lines.names.fresh("checked"), self._scope.width(form_of(check.args[1]))
        self._lines.add(f"{self._source.type_of(dtype)} {name} = 0;")
        self._lines.add(f"if ({wrong}) {self._writer.failure(fault, value.code, extent.code)}")
        self._lines.add(f"else {name} = {operators.cast(self._source, value.code, 'int64', dtype)};")
        return Index(Code(name), dtype)

    def value(self, expr: Expr, dtype: str | None = None) -> Code:
        """Write an expression, converted to `dtype` if one is given."""
        dtype = dtype or expr.dtype
        if isinstance(expr, IntImm | FloatImm):
            if dtype == expr.dtype:
                return operators.constant(self._source, expr.value, dtype)
            return self.value(ops.cast(dtype, expr))
        if expr.is_index:
            found = self.index(expr)
        elif isinstance(expr, Var):
            found = self._scope.variables[expr]
        else:
            found = self._once(expr, lambda: Index(self._compute(expr), expr.dtype))
        return operators.cast(self._source, found.code, found.dtype, dtype)

    def stored(self, expr: Expr, dtype: str) -> Code:
        """Write the bits that store a value. A 16-bit float that is only moved is never converted."""
        if expr.dtype == dtype != held_as(dtype):
            if isinstance(expr, FloatImm):
                return Code(f"{dtypes.to_numpy(dtype).type(expr.value).view('uint16'):#06x} /* {expr.value} */")
            if expr.op == "if_then_else" and all(isinstance(side, Load | FloatImm) for side in expr.args[1:]):
                bits = [ops.reinterpret("uint16", side) for side in expr.args[1:]]
                return self.value(ops.conditional(expr.op, expr.args[0], *bits))
        return operators.to_memory(self._source, self.value(expr, dtype), dtype)

    def name_of(self, buffer: Buffer) -> str:
        """Return a buffer's name in the source."""
        return self._scope.buffers[buffer]

    def element(self, buffer: Buffer, index: Expr) -> Code:
        """Write a buffer's element, as it is stored."""
        return Code(f"{self.name_of(buffer)}[{self.index(index).code}]")

    def operand(self, expr: Expr) -> Code:
        """Write an operand of a call, which may be an address."""
        if isinstance(expr, Pointer):
            return prefix("&", self.element(expr.source, expr.args[0]))
        if expr.op == "offset_pointer":
            return infix(self.operand(expr.args[0]), "+", self.index(expr.args[1]).code)
        return self._writer.call(expr, self) if expr.dtype == "handle" else self.value(expr)

    def _compute(self, expr: Expr) -> Code:
        source, op, args = self._source, expr.op, expr.args
        if isinstance(expr, Load):
            return operators.from_memory(source, self._writer.load(expr, self, self._scope), expr.dtype)
        if is_float_floor_division(expr):
            return self.value(expand_floor_division(expr), expr.dtype)
        if (better := self._writer.operation(expr, self)) is not None:
            return better
        if op in CONDITIONALS:
            return self._conditional(expr, expr.dtype)
        if op in NATIVE_CALLS or op == "call_packed":
            return self._writer.call(expr, self)
        if expr.dtype == "bool" and op in ("and", "or") and args[1].reads:
            return self._short_circuit(expr)
        if op in ("cast", "argument"):
            return self.value(args[0], expr.dtype)
        dtype = ops.operand_dtype(expr)
        if op == "reinterpret":
            return operators.reinterpret(source, self.value(args[0], dtype), dtype, expr.dtype)
        if op in COMPARISONS and args[0].is_index and args[1].is_index:
            return operators.apply(source, op, dtype, *(self.index(arg).code for arg in args))
        operands = [self.value(arg, dtype) for arg in args]
        if op == "pow" and isinstance(args[1], FloatImm) and args[1].value in range(1, _LARGEST_MULTIPLIED_POWER + 1):
            power = base = self._name(Index(operands[0], dtype)).code
            for _ in range(int(args[1].value) - 1):
                power = infix(power, "*", base)
            return operators.cast(source, power, "float64" if dtype == "float64" else "float32", dtype)
        return operators.apply(source, op, dtype, *operands)

    def _apart(self, expr: Expr, dtype: str) -> tuple[list[str], Code]:
        """Write an expression that may not be evaluated at all. Return the lines that it needs, too."""
        outer, named = self._lines, self._named
        self._lines, self._named = Lines(outer.names), dict(named)
        value = self.value(expr, dtype)
        lines, self._lines, self._named = self._lines.lines, outer, named
        return lines, value

    def _short_circuit(self, expr: Expr) -> Code:
        first = self.value(expr.args[0])
        lines, second = self._apart(expr.args[1], "bool")
        if not lines:
            return operators.apply(self._source, expr.op, "bool", first, second)
        decided = list[str](), operators.constant(self._source, expr.op == "or", "bool")
        sides = [(lines, second), decided]
        return self._branch(first, "bool", sides if expr.op == "and" else sides[::-1])

    def _conditional(self, expr: Expr, dtype: str) -> Code:
        condition = self.value(expr.args[0])
        if expr.op == "select" or not (expr.args[1].reads or expr.args[2].reads):
            return ternary(condition, *(self.value(side, dtype) for side in expr.args[1:]))
        for shared in shared_conditionals(expr):
            if not shared.is_index and shared not in self._named:
                self._named[shared] = self._name(Index(self.value(shared), shared.dtype))
        sides = [self._apart(side, dtype) for side in expr.args[1:]]
        if any(lines for lines, _ in sides):
            return self._branch(condition, dtype, sides)
        return ternary(condition, sides[0][1], sides[1][1])

    def _branch(self, condition: Code, dtype: str, sides: list[tuple[list[str], Code]]) -> Code:
        name = self._lines.names.fresh("chosen")
        self._lines.add(f"{self._source.type_of(dtype)} {name};")
        for head, (lines, value) in zip((f"if ({condition})", "else"), sides, strict=True):
            with self._lines.block(head):
                self._lines.add(*lines, f"{name} = {value};")
        return Code(name)

    def native_call(self, expr: Expr) -> Code:
        """Write a call of a function by its name, which may be that of one of the dialect's helpers."""
        name = text_of(expr.args[0])
        name = self._source.helper(name) if name in self._source.dialect.helpers else name
        return call(name, *map(self.operand, expr.args[1:]))
