"""Writes the statements of one function. A subclass says where memory comes from and how a fault is reported."""

import abc
from dataclasses import replace

from tenloom.arith.linear import form_of
from tenloom.base.errors import InternalError, TargetError, explain, user_line
from tenloom.codegen.c.expressions import Evaluator, Scope
from tenloom.codegen.c.source import Code, Lines, Names, SourceFile, infix, prefix
from tenloom.ir.calls import NATIVE_CALLS, has_effects, text_of
from tenloom.ir.expr import Expr, IntImm, Load, StringImm, Var
from tenloom.ir.stmt import Allocate, Buffer, Evaluate, For, If, Let, LoopKind, Seq, Stmt, Store, While
from tenloom.ir.visit import expressions, subexpressions
from tenloom.runtime.signature import Fault


class FunctionWriter(abc.ABC):
    """Writes a lowered function's body into `lines`."""

    def __init__(self, source: SourceFile, body: Stmt) -> None:
        called = [text_of(part.args[0]) for part in subexpressions(*expressions(body)) if part.op in NATIVE_CALLS]
        self.source, self.lines = source, Lines(Names(source.dialect, frozenset(called)))

    @abc.abstractmethod
    def allocate(self, buffer: Buffer, scope: Scope) -> str:
        """Declare a temporary, and return its name."""

    @abc.abstractmethod
    def failure(self, fault: Fault, a: Code, b: Code) -> str:
        """Return the one statement that reports a fault. If it does not leave, a bad index is taken as zero."""

    def load(self, load: Load, evaluator: Evaluator, scope: Scope) -> Code:
        """Return an element as it is stored."""
        return evaluator.element(load.source, load.args[0])

    def operation(self, expr: Expr, evaluator: Evaluator) -> Code | None:
        """Return a better way than the general one to write an operation on data, if there is one."""
        return None

    def call(self, call: Expr, evaluator: Evaluator) -> Code:
        """Return a call out of the function."""
        if call.op not in NATIVE_CALLS or text_of(call.args[0]).startswith("llvm."):
            what = f"the text {call}" if isinstance(call, StringImm) else f"a call of {text_of(call.args[0])}"
            raise TargetError(explain(f"{self.source.dialect.name} code cannot hold {what}", user_line()))
        return evaluator.native_call(call)

    def emit(self, stmt: Stmt, scope: Scope) -> None:
        """Write a statement."""
        match stmt:
            case Seq():
                for part in stmt.stmts:
                    self.emit(part, scope)
            case Store():
                self.store(stmt, scope)
            case Evaluate():
                self.perform(stmt.value, scope)
            case If():
                self._if(stmt, scope)
            case Let():
                self.let(stmt, scope)
            case Allocate():
                for buffer in stmt.buffers:
                    scope = scope.holding(buffer, self.allocate(buffer, scope))
                self.emit(stmt.body, scope)
            case For():
                self.loop(stmt, scope)
            case While():
                with self.lines.block("while (true)"):
                    condition = Evaluator(self, scope, stmt.condition).value(stmt.condition, "bool")
                    self.lines.add(f"if ({prefix('!', condition)}) break;")
                    self.emit(stmt.body, scope)
            case _:
                raise InternalError(f"a {type(stmt).__name__} reached code generation")

    def store(self, store: Store, scope: Scope) -> None:
        """Write an assignment to an element."""
        value, dtype, symbol = store.value, store.buffer.dtype, "="
        if dtype in ("float32", "float64") and value.op == "add" and value.args[0] is Load(store.buffer, store.indices):
            value, symbol = (value, "=") if has_effects(value) else (value.args[1], "+=")
        evaluator = Evaluator(self, scope, value, *store.indices)
        bits = evaluator.stored(value, dtype)
        self.lines.add(f"{evaluator.element(store.buffer, store.indices[0])} {symbol} {bits};")

    def perform(self, expr: Expr, scope: Scope) -> None:
        """Write an expression that is evaluated for its effect."""
        evaluator = Evaluator(self, scope, expr)
        if expr.op == "assert":
            report = self.failure(Fault("assertion", (text_of(expr.args[1]),)), Code("0"), Code("0"))
            self.lines.add(f"if ({prefix('!', evaluator.value(expr.args[0]))}) {report}")
        elif expr.op in NATIVE_CALLS or expr.op == "call_packed":
            self.lines.add(f"{self.call(expr, evaluator)};")
        elif expr.dtype not in ("void", "handle"):  # A prefetch is a hint, and a lone thread waits for no other.
            self.lines.add(f"{prefix('(void)', evaluator.value(expr))};")

    def let(self, stmt: Let, scope: Scope) -> None:
        """Write a named value and the statement that uses it."""
        evaluator, var = Evaluator(self, scope, stmt.value), stmt.var
        value, dtype = (
            evaluator.index(stmt.value) if var.is_index else (evaluator.value(stmt.value, var.dtype), var.dtype)
        )
        name = self.lines.names.fresh(var.name)
        self.lines.add(f"const {self.source.type_of(dtype)} {name} = {value};")
        if var.is_index and stmt.value.is_index:
            scope = replace(scope, analyzer=scope.analyzer.with_range(var, stmt.value, IntImm("int32", 1), None))
        self.emit(stmt.body, scope.bind(var, name, dtype))

    def _if(self, stmt: If, scope: Scope) -> None:
        with self.lines.block(f"if ({Evaluator(self, scope, stmt.condition).value(stmt.condition, 'bool')})"):
            self.emit(stmt.body, scope)
        if stmt.otherwise is not None:
            with self.lines.block("else"):
                self.emit(stmt.otherwise, scope)

    def loop(self, loop: For, scope: Scope) -> None:
        """Write a loop whose iterations run in turn."""
        if loop.kind is LoopKind.THREAD:
            what = f"the loop {loop.var} is bound to {loop.thread}, which {self.source.dialect.name} does not have"
            raise TargetError(explain(what, loop.origin))
        last = form_of(loop.min) + form_of(loop.extent)
        dtype, evaluator = scope.width(form_of(loop.min), last), Evaluator(self, scope, loop.min, loop.extent)
        start, end = evaluator.index(loop.min).code, evaluator.index(last.to_expr())
        bound = end.code
        if loop.min.reads or loop.extent.reads:  # The body may change what they read.
            bound = Code(self.lines.names.fresh("end"))
            self.lines.add(f"const {self.source.type_of(end.dtype)} {bound} = {end.code};")
        if self.unrolls(loop) and self.source.dialect.unroll:
            self.lines.add(self.source.dialect.unroll)
        inside = replace(scope, analyzer=scope.analyzer.with_range(loop.var, loop.min, loop.extent, loop.limit))
        with self.lines.names.scope():
            name = self.lines.names.fresh(self.loop_name(loop.var))
            running = infix(Code(name), "<", bound)
            with self.lines.block(f"for ({self.source.type_of(dtype)} {name} = {start}; {running}; ++{name})"):
                self.emit(loop.body, inside.bind(loop.var, name, dtype))

    def loop_name(self, var: Var) -> str:
        """Return what to call a loop's variable."""
        return var.name

    def unrolls(self, loop: For) -> bool:
        """Tell whether to ask the compiler to write out a loop."""
        return loop.kind is LoopKind.UNROLLED and isinstance(loop.extent, IntImm)
