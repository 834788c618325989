"""IR as script, which parses back to a structurally equal function."""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tenloom.base.limits import deep_recursion
from tenloom.ir.equality import IGNORED_ATTRIBUTES, allocations_of, as_position, as_stored, parts_of
from tenloom.ir.expr import TRUE, Expr, SizeVar, StringImm, Var, constant_value
from tenloom.ir.expr_text import ExpressionWriter, Written, identifier, quoted
from tenloom.ir.ops import as_index
from tenloom.ir.returns import result_dtype
from tenloom.ir.stmt import (
    Allocate,
    Block,
    BlockAxis,
    Buffer,
    BufferRegion,
    Evaluate,
    For,
    If,
    IRModule,
    Let,
    LoopKind,
    PrimFunc,
    Range,
    Stmt,
    Store,
    View,
    While,
)

__all__ = ["format_expr", "format_function", "format_module", "format_stmt", "identifier"]

_INDENT = "    "


def _is_zero(expr: Expr) -> bool:
    return constant_value(as_position(expr)) == 0


def _widest(*bounds: Written) -> str:
    """Return the dtype that the parser gives a variable with these bounds."""
    return "int64" if any(bound.expr.dtype == "int64" for bound in bounds) else "int32"


def _type_of(var: Var, is_index: bool) -> str:
    """Return a variable's type, for a place where the parser assumes `is_index`."""
    options = ["is_size_var=True"] * isinstance(var, SizeVar)
    options += ["holds_data=True"] * (is_index and not var.is_index)
    return f"T.{var.dtype}({', '.join(options)})" if options else f"T.{var.dtype}"


def _declared_type(var: Var) -> str:
    return _type_of(var, var.dtype in ("int32", "int64"))


def _layout_variables(buffer: Buffer) -> set[int]:
    return {id(var) for expr in (*buffer.shape, *buffer.strides, buffer.elem_offset) for var in expr.free}


def _is_plain(loop: Stmt) -> bool:
    return isinstance(loop, For) and loop.kind is LoopKind.SERIAL and not loop.pragmas and loop.limit is None


class _Printer(ExpressionWriter):
    def __init__(self) -> None:
        super().__init__()
        self.lines: list[str] = []
        self._indent = ""
        self._domains: dict[int, Range] = {}  # Of the loops around the present statement.
        self._in_layouts: set[int] = set()

    def line(self, text: str) -> None:
        for each in (*self.preamble, text):
            first, *rest = each.split("\n")
            self.lines += [self._indent + first.rstrip(), *(f"{self._indent}    {more}" for more in rest)]
        self.preamble.clear()

    @contextlib.contextmanager
    def _suite(self, header: str, *bound: Var) -> Iterator[None]:
        """Indent what is printed inside. The header of a loop gets `for` and its variables in front."""
        self.open_scope()
        self.line(f"for {', '.join(map(self.define, bound))} in {header}:" if bound else f"{header}:")
        self._indent += _INDENT
        start = len(self.lines)
        yield
        if len(self.lines) == start:
            self.line("pass")
        self._indent = self._indent[: -len(_INDENT)]
        self.close_scope()

    def statements(self, body: Stmt, hoists: bool = False) -> None:
        """Print the rest of a suite. In one that `hoists`, the parser moves allocations to the top."""
        pending, first = parts_of(body)[::-1], True
        while pending:
            stmt = pending.pop()
            if not isinstance(stmt, Let | Allocate | View):
                self._statement(stmt)
            elif pending or (hoists and not first and isinstance(stmt, Allocate)):
                with self._suite("with T.scope()"):
                    self.statements(stmt)
            else:
                pending = parts_of(self._definition(stmt))[::-1]
            first = False

    def _definition(self, stmt: Let | Allocate | View) -> Stmt:
        """Print what a statement defines, and return the statement that it is defined for."""
        if isinstance(stmt, Let):
            value = self.write(as_index(stmt.value) if stmt.var.is_index else stmt.value)
            kind = _type_of(stmt.var, value.expr.is_index and stmt.var.dtype in ("int32", "int64"))
            self.line(f"{self.define(stmt.var)}: {kind} = {value.text}")
            return stmt.body
        if isinstance(stmt, View):
            self._buffer(stmt.buffer, "match_buffer", [self._region(stmt.source)], scope=stmt.source.buffer.scope)
            return stmt.body
        allocations, body = allocations_of(stmt)
        for buffer, window in allocations:
            spans = ", ".join([f"({self.positions([span.min, span.extent])})" for span in window or ()])
            self._buffer(buffer, "alloc_buffer", last=[f"window=[{spans}]"] * (window is not None))
        return body

    def _layout(self, buffer: Buffer, scope: str = "global", own_offset: bool = False) -> list[str]:
        args = [f"({self.positions(buffer.shape)}{',' * (len(buffer.shape) == 1)})", quoted(buffer.dtype)]
        if buffer.strides:
            args.append(f"strides=[{self.positions(buffer.strides)}]")
        if not own_offset and (buffer.offset_factor != 1 or not _is_zero(buffer.elem_offset)):
            args.append(f"elem_offset={self.position(buffer.elem_offset).text}")
        if buffer.scope != scope:
            args.append(f"scope={quoted(buffer.scope)}")
        if own_offset or buffer.offset_factor != 1:
            args.append(f"offset_factor={buffer.offset_factor}")
        if buffer.alignments:
            args.append(f"alignments={list(buffer.alignments)}")
        return args

    def _buffer(
        self,
        buffer: Buffer,
        form: str,
        first: Sequence[str] = (),
        last: Sequence[str] = (),
        *,
        scope: str = "global",
        named: bool = False,
    ) -> None:
        """Print a buffer's definition. One that is `named` has been mentioned already."""
        offset = buffer.elem_offset
        # `offset_factor` makes a variable for the offset, which then needs no declaration.
        own_offset = type(offset) is Var and offset.dtype == "int32" and not self.knows(offset)
        own_offset = own_offset and not any(offset in each.free for each in (*buffer.shape, *buffer.strides))
        args = [*first, *self._layout(buffer, scope, own_offset), *last]
        if form == "alloc_buffer" and len(buffer.shape) == 1:
            args[0] = f"[{self.positions(buffer.shape)}]"  # Every allocation of lowered code, where (n,) is noise.
        name = self.name(buffer) if named else self.define(buffer)
        if own_offset:
            self.define(offset, f"{name}.elem_offset")
        if form == "match_buffer":
            self._in_layouts |= _layout_variables(buffer)
        self.line(f"{name} = T.{form}({', '.join(args)})")

    def _region(self, region: BufferRegion) -> str:
        spans = [
            self.position(span.min).text
            if constant_value(as_position(span.extent)) == 1
            else ":".join([end.text for end in self.ends(span)])
            for span in region.region
        ]
        return self.element(region.buffer, spans)

    def _statement(self, stmt: Stmt) -> None:
        match stmt:
            case Store():
                indices = [str(constant_value(i)) if i.op == "const" else self.text(i) for i in stmt.indices]
                self.line(f"{self.element(stmt.buffer, indices)} = {self.text(as_stored(stmt))}")
            case Evaluate(value=Expr(op="assert", args=(condition, StringImm() as message))):
                self.line(f"assert {self.text(condition)}, {quoted(message.value)}")
            case Evaluate(value=Expr(op="ret", args=(value,))):
                self.line(f"return {self.text(value)}")
            case Evaluate():
                self.line(f"T.evaluate({self.text(stmt.value)})")
            case For():
                self._loops(stmt)
            case While():
                with self._suite(f"while {self.text(stmt.condition)}"):
                    self.statements(stmt.body)
            case If():
                self._branches(stmt)
            case Block():
                self._block(stmt)

    def _branches(self, stmt: If) -> None:
        chain = []
        rest: Sequence[Stmt] = [stmt]
        while len(rest) == 1 and isinstance(branch := rest[0], If):
            chain.append((self.text(branch.condition), branch.body))
            rest = [] if branch.otherwise is None else parts_of(branch.otherwise)
            otherwise = branch.otherwise
        for position, (condition, body) in enumerate(chain):
            with self._suite(f"{'elif' if position else 'if'} {condition}"):
                self.statements(body)
        if rest and otherwise is not None:
            with self._suite("else"):
                self.statements(otherwise)

    def _bounds(self, span: Range, var: Var, *others: Written) -> tuple[list[str], list[str]]:
        """Return a variable's bounds, and the option that says its dtype if they do not."""
        start, stop = self.ends(span)
        texts = [stop.text] if _is_zero(span.min) else [start.text, stop.text]
        implied = _widest(start, stop, *others)
        if implied != var.dtype == "int64" and isinstance(stop.parsed, int):
            return [*texts[:-1], f"T.int64({stop.text})"], []
        return texts, [f'dtype="{var.dtype}"'] * (implied != var.dtype)

    def _grid(self, loop: For) -> list[For]:
        """Return the plain loops from this one down to a block, which read best on one line."""
        nest: list[Any] = [loop]
        while _is_plain(last := nest[-1]) and _is_zero(last.min) and len(inside := parts_of(last.body)) == 1:
            if last.extent.reads or any(outer.var in last.extent.free for outer in nest[:-1]):
                break
            if last.var.dtype != as_position(last.extent).dtype and as_position(last.extent).op != "const":
                break
            nest.append(inside[0])
        return nest[:-1] if len(nest) > 2 and isinstance(nest[-1], Block) else [loop]

    def _loops(self, loop: For) -> None:
        nest = self._grid(loop)
        bounds = [self._bounds(Range(each.min, each.extent), each.var) for each in nest]
        if len(nest) > 1 and not any(options for _, options in bounds):
            header = f"T.grid({', '.join([texts[0] for texts, _ in bounds])})"
        else:
            nest, (args, options) = [loop], bounds[0]
            options += [f"thread={quoted(loop.thread)}"] * (loop.kind is LoopKind.THREAD)
            options += [f"limit={loop.limit}"] * (loop.limit is not None)
            options += [f"annotations={self.value(loop.pragmas)}"] * bool(loop.pragmas)
            form = "range" if _is_plain(loop) and not options else f"T.{loop.kind.value}"
            header = f"{form}({', '.join(args + options)})"
        outer = self._domains
        self._domains = outer | {id(each.var): Range(each.min, each.extent) for each in nest}
        with self._suite(header, *[each.var for each in nest]):
            self.statements(nest[-1].body)
        self._domains = outer

    def _follows_loop(self, axis: BlockAxis) -> bool:
        span = self._domains.get(id(axis.value))
        if span is None or axis.var.dtype != axis.value.dtype:
            return False
        return span.min is axis.domain.min and span.extent is axis.domain.extent

    def _axes(self, axes: Sequence[BlockAxis]) -> None:
        runs: list[list[BlockAxis]] = []
        for axis in axes:
            if runs and self._follows_loop(axis) and self._follows_loop(runs[-1][-1]):
                runs[-1].append(axis)
            else:
                runs.append([axis])
        for run in runs:
            values = [self.position(axis.value) for axis in run]
            if len(run) > 1:
                kinds = "".join(["R" if axis.reduces else "S" for axis in run])
                form = f'remap("{kinds}", [{", ".join([value.text for value in values])}])'
            else:
                ends, options = self._bounds(run[0].domain, run[0].var, values[0])
                domain = ends[0] if len(ends) == 1 else f"({', '.join(ends)})"
                form = f"{'reduce' if run[0].reduces else 'spatial'}({', '.join([domain, values[0].text, *options])})"
            self.line(f"{', '.join([self.define(axis.var) for axis in run])} = T.axis.{form}")

    def _attributes(self, form: str, attrs: Mapping[str, Any], symbol: Any = None) -> None:
        shown = {"global_symbol": symbol} if symbol is not None else {}
        shown |= {key: value for key, value in attrs.items() if key not in IGNORED_ATTRIBUTES}
        if shown:
            self.line(f"T.{form}({self.value(shown)})")

    def _block(self, block: Block) -> None:
        with self._suite(f"with T.block({quoted(block.name)})"):
            self._axes(block.axes)
            if block.predicate is not TRUE:
                self.line(f"T.where({self.text(block.predicate)})")
            for role, regions in (("reads", block.reads), ("writes", block.writes)):
                if regions is not None:
                    self.line(f"T.{role}({', '.join([self._region(region) for region in regions])})")
            self._attributes("block_attr", block.attrs)
            if block.init is not None:
                with self._suite("with T.init()"):
                    self.statements(block.init)
            self.statements(block.body, hoists=True)

    def _signature(self, params: Sequence[Buffer | Var]) -> tuple[list[str], list[tuple[str, Buffer]]]:
        """Return each parameter's text, and the handles that need a `match_buffer`, since Python runs annotations."""
        texts, handles = [], []
        for param in params:
            if isinstance(param, Var):
                texts.append(f"{self.define(param)}: {_declared_type(param)}")
            elif _layout_variables(param):
                handles.append((self.unused(f"{self.define(param)}_handle"), param))
                texts.append(f"{handles[-1][0]}: T.handle")
            else:
                texts.append(f"{self.define(param)}: T.Buffer({', '.join(self._layout(param))})")
        return texts, handles

    def _body(self, function: PrimFunc, name: str, handles: Sequence[tuple[str, Buffer]]) -> None:
        for handle, buffer in handles:
            self._buffer(buffer, "match_buffer", [handle], named=True)
        symbol = name if name != identifier(name) else function.attrs.get("global_symbol")
        self._attributes("func_attr", function.attrs, None if symbol == identifier(name) else symbol)
        for requirement in function.requirements:
            self.line(f"T.require({self.text(requirement.condition)}, {quoted(requirement.message)})")
        match parts_of(function.body):
            case [Block(axes=(), name="root" | "")] | [Allocate(body=Block(axes=(), name="root" | ""))]:
                with self._suite("with T.scope()"):  # Or it would be read as the implicit root.
                    self.statements(function.body)
            case _:
                self.statements(function.body, hoists=True)

    def function(self, function: PrimFunc, name: str) -> None:
        params, handles = self._signature(function.params)
        result = "" if (dtype := result_dtype(function)) is None else f" -> T.{dtype}"
        with self._suite(f"def {identifier(name)}({', '.join(params)}){result}"):
            self._body(function, name, handles)
            end = len(self.lines)
            for buffer in [each for each in self.free if isinstance(each, Buffer)]:
                self._buffer(buffer, "Buffer", named=True)
        variables = [each for each in self.free if isinstance(each, Var)]
        types = [kind if kind.endswith(")") else f"{kind}()" for kind in map(_declared_type, variables)]
        declared = [f"{_INDENT}{self.name(var)} = {kind}" for var, kind in zip(variables, types, strict=True)]
        closed = all(id(each) in self._in_layouts for each in self.free)
        decorator = "@T.prim_func" if closed else "@T.prim_func(check_well_formed=False)"
        self.lines = [decorator, self.lines[0], *declared, *self.lines[end:], *self.lines[1:end]]


@deep_recursion()
def format_expr(expr: Expr) -> str:
    """Return an expression as text."""
    writer = ExpressionWriter()
    text = writer.text(expr)
    return "; ".join([*writer.preamble, text])


@deep_recursion()
def plainly(text: str) -> str:
    """Rewrite the sizes in a message as a person would write them."""
    return re.sub(r"\bT\.(?:int64|int32|(?=\w+\())", "", re.sub(r"\bT\.int(?:32|64)\((-?\d+)\)", r"\1", text))


def format_stmt(stmt: Stmt) -> str:
    """Return a statement as text."""
    printer = _Printer()
    printer.statements(stmt)
    return "\n".join(printer.lines) or "pass"


@deep_recursion()
def format_function(function: PrimFunc, name: str) -> str:
    """Return a function as script."""
    printer = _Printer()
    printer.function(function, str(name))
    return "\n".join(printer.lines)


def format_module(module: IRModule) -> str:
    """Return a module as script."""
    if not all(isinstance(function, PrimFunc) for function in module.values()):  # Graphs have no script.
        return "\n\n".join([f"# {name}\n{function!r}" for name, function in module.items()])
    texts = [format_function(function, name) for name, function in module.items()] or ["pass"]
    body = "\n\n".join([_INDENT + text.replace("\n", "\n" + _INDENT) for text in texts])
    return f"@I.ir_module\nclass Module:\n{body}"
