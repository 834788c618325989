"""Turns the statements of a function in script into IR."""

import ast
import contextlib
import functools
from collections import ChainMap
from collections.abc import Iterator, Mapping
from typing import Any

from tenloom.ir import ops
from tenloom.ir.expr import ONE, ZERO, Var
from tenloom.ir.stmt import (
    Block,
    Buffer,
    Evaluate,
    For,
    If,
    PrimFunc,
    Range,
    Seq,
    Stmt,
    While,
)
from tenloom.ir.vectors import split_dtype
from tenloom.script import buffers, forms, scalars
from tenloom.script.binding import Binder
from tenloom.script.buffers import describe
from tenloom.script.evaluate import is_symbolic
from tenloom.script.macros import Expansion
from tenloom.script.scalars import ScalarType
from tenloom.script.source import refusal

MAX_MACRO_DEPTH = 100
MAX_NESTED_LOOPS = 90

_REMEDIES: dict[type, tuple[str, str]] = {
    ast.Break: ("`break`", "Use `while`, with the reason to stop in its condition."),
    ast.Continue: ("`continue`", "Put the rest of the loop's body under an `if`."),
    ast.FunctionDef: ("`def` inside a function", "Define a T.macro outside the function."),
}
_BUFFERS = Buffer | buffers.Alias | buffers.VectorBuffer


class Parser(Binder):
    """Parses one function."""

    _loop_depth = _macro_depth = 0
    _result: Any = None  # The type that the function is declared to return.

    def _body(self, nodes: list[ast.stmt], names: Any = (), repeats: bool = True) -> Stmt:
        with self._inside(repeats=repeats) as suite:
            for name, value in names:
                self._name_value(name, value)
            self._statements(nodes)
        return suite.close()

    def _statements(self, nodes: list[ast.stmt]) -> None:
        for node in nodes:
            with self._at(node):
                method = getattr(self, f"_do_{type(node).__name__.lower()}", None)
                if method is None:
                    what, *remedy = _REMEDIES.get(type(node), (f"{type(node).__name__} statement",))
                    raise refusal(f"script has no {what}", *remedy)
                if self.budget is not None:
                    self.budget.spend(1)
                method(node)

    @contextlib.contextmanager
    def _at(self, node: ast.AST) -> Iterator[None]:
        source = self.source
        try:
            yield
        except Exception as cause:
            error = source.placed(node, cause)
            raise error from error.__cause__

    def function(
        self, node: ast.FunctionDef, types: Mapping[str, Any], well_formed: bool, around: Mapping[str, Any]
    ) -> PrimFunc:
        """Parse a definition. `types` has annotations that Python has evaluated, and the rest can see `around`."""
        spec = node.args
        with self._inside("function") as suite, self._at(node):
            if spec.vararg or spec.kwarg or spec.kwonlyargs or spec.defaults:
                raise refusal("a function in script has only plain parameters, with no defaults")
            self._has_blocks = any(getattr(each, "attr", None) == "block" for each in ast.walk(node))
            self.names.maps.insert(1, dict(around))
            self._result = node.returns and self.value(node.returns)
            if node.returns is not None and not isinstance(self._result, ScalarType | None):
                remedy = "Write other results to a buffer that is a parameter."
                raise self.source.error(node.returns, "a function returns nothing, or one number", remedy)
            for arg in (*spec.posonlyargs, *spec.args):
                with self._at(arg):
                    self._parameter(arg, types)
            del self.names.maps[1]
            self._statements(node.body)
            for handle, buffer in self._params.items():
                if isinstance(buffer, forms.Handle):
                    raise refusal(f"the handle {handle.name} is never matched", "Give it a shape with T.match_buffer.")
        for used, (source, where) in self.uses.items():
            if well_formed and used in self._undefined:
                remedy = "A variable gets its value from the shape or strides of a T.match_buffer."
                if isinstance(used, Buffer):
                    remedy = "Use T.alloc_buffer, or pass data= to give another buffer a new shape."
                raise source.error(where, f"{used.name} is declared, but nothing defines it", remedy)
        body, attrs = suite.without_root()
        return PrimFunc(tuple(self._params.values()), body, tuple(suite.said.get("require", ())), attrs)

    def _do_pass(self, node: ast.Pass) -> None:
        """Nothing is added."""

    def _do_assert(self, node: ast.Assert) -> None:
        message = self.value(node.msg) if node.msg else f"`{ast.unparse(node.test)[:200]}` does not hold"
        test = self.value(node.test)
        if is_symbolic(test) or not test:
            self._suite.items.append(forms.assertion(test if is_symbolic(test) else False, message))

    def _do_return(self, node: ast.Return) -> None:
        value = node.value and self.value(node.value)
        if not ops.is_scalar(value):
            what = f"a function can `return` a number, but not {describe(value)}"
            raise refusal(what, "Write other results to a buffer that is a parameter.")
        self._effect(scalars.ret(value, self._result))

    def _do_if(self, node: ast.If) -> None:
        test = self.value(node.test)
        if not is_symbolic(test):
            self._statements(node.body if self._is_true(test) else node.orelse)
            return
        condition, body = forms.condition(test), self._body(node.body)
        self._suite.items.append(If(condition, body, self._body(node.orelse) if node.orelse else None))

    def _is_true(self, test: Any) -> bool:
        if isinstance(test, Buffer | buffers.Alias) or hasattr(test, "described_as"):
            raise refusal(f"{describe(test)} is not a condition")
        return bool(test)

    def _do_while(self, node: ast.While) -> None:
        if node.orelse:
            raise refusal("a loop in script has no `else`")
        self._suite.items.append(While(forms.condition(self.value(node.test)), self._body(node.body)))

    def _iterations(self, node: ast.expr) -> tuple[forms.Loops, int]:
        if not isinstance(node, ast.Call) or self.value(node.func) is not range:
            loops = self.value(node)
            if not isinstance(loops, forms.Loops):
                raise refusal(f"a loop cannot run over {describe(loops)}", "Use range, T.grid or T.serial.")
            return loops, 1
        args = self.items(node.args)
        if not 1 <= len(args) <= 3:
            raise refusal(f"range takes 1 to 3 arguments, not {len(args)}")
        step = buffers.whole(args.pop()) if len(args) == 3 else 1
        if step == 0:
            raise refusal("the step of a range cannot be zero")
        return forms.serial(*args, **self.keywords(node)), step

    def _do_for(self, node: ast.For) -> None:
        if node.orelse:
            raise refusal("a loop in script has no `else`")
        with self._at(node.iter):
            loops, step = self._iterations(node.iter)
        self._loop_depth += len(loops.spans)
        if self._loop_depth > MAX_NESTED_LOOPS:
            raise refusal(f"loops are nested more than {MAX_NESTED_LOOPS} deep")
        variables, spans = [Var("i", dtype) for _, dtype in loops.spans], [span for span, _ in loops.spans]
        named = self.unpacked(node.target, variables[0] if len(variables) == 1 else variables)
        for name, part in named:
            for count, var in enumerate(part if isinstance(part, list) else [part]):
                var.name = f"{name}_{count}" if isinstance(part, list) else name
        if step != 1:  # The loop counts the steps.
            named = [(named[0][0], variables[0] * step + spans[0].min)]
            spans = [Range(ZERO, ops.ceildiv(spans[0].extent * (1 if step > 0 else -1), abs(step)))]
        self._ranges.update(zip(variables, spans, strict=True))
        body = self._body(node.body, named)
        for var, span in reversed(list(zip(variables, spans, strict=True))):
            body = For(var, span.min, span.extent, body, origin=self.source.place(node), **loops.options)
        self._loop_depth -= len(loops.spans)
        self._suite.items.append(body)

    def _do_with(self, node: ast.With, done: int = 0) -> None:
        if done == len(node.items):
            self._statements(node.body)
            return
        item = node.items[done]
        opened, target = self.value(item.context_expr), item.optional_vars
        if isinstance(opened, forms.Region):
            if target is not None:
                raise refusal(f"T.{opened.kind} gives nothing to name", "Declare axes inside a block, with T.axis.")
            self._region(opened, functools.partial(self._do_with, node, done + 1))
            return
        if not isinstance(
            opened, forms.Allocation | forms.Thread | forms.Pragma | forms.Binding | forms.Match | Stmt | _BUFFERS
        ):
            raise self.source.error(item.context_expr, f"{describe(opened)} cannot follow `with`")
        with self._inside() as suite:
            if target is None:
                self._effect(opened)
            else:
                self._assign(target, opened)
            self._do_with(node, done + 1)
        self._suite.items.append(suite.close())

    def _region(self, region: forms.Region, parse: Any) -> None:
        outer = self._within("block", "T.init") if region.kind == "init" else self._suite
        with self._inside("block" if region.kind == "block" else "plain", repeats=region.kind != "scope") as suite:
            parse()
        if region.kind == "init":
            self._say(outer, "init", outer.standing_alone(suite.close()))
        else:
            made: Block | Seq = suite.block(region.name) if region.kind == "block" else Seq((suite.close(),))
            outer.items.append(made)

    def _do_expr(self, node: ast.Expr) -> None:
        if isinstance(node.value, ast.Compare):
            raise refusal("a comparison is not a statement", "To store a value, write one = sign.")
        if not isinstance(node.value, ast.Constant) or node.value.value is not ...:
            self._effect(self.value(node.value))

    def _effect(self, value: Any) -> None:
        if isinstance(value, forms.Property):
            self._declare(value)
        elif isinstance(value, forms.Thread):
            self._launch(value)
        elif isinstance(value, forms.Pragma):
            self._suite.items.append(functools.partial(For, Var("scope"), ZERO, ONE, pragmas=value.annotations))
        elif isinstance(value, Expansion):
            self._expand(value)
        elif isinstance(value, forms.Binding) and value.var is not None:
            self._define(value.var, value.value)
        elif isinstance(value, Stmt) or is_symbolic(value):
            stmt = forms.evaluate(value)
            if isinstance(stmt, Evaluate) and stmt.value.op == "ret":
                stmt = Evaluate(scalars.ret(stmt.value.args[0], self._result))
            self._suite.items.append(stmt)
        elif value is not None and not isinstance(value, str):
            raise refusal(f"{describe(value)} is not a statement")

    def _expand(self, call: Expansion) -> None:
        macro, outer = call.macro, (self.source, self.names)
        if self._macro_depth >= MAX_MACRO_DEPTH:
            raise refusal(f"macros call each other more than {MAX_MACRO_DEPTH} deep")
        self._macro_depth += 1
        self.source = macro.source
        self.names = self.names.new_child() if macro.names is None else ChainMap({}, dict(macro.names))
        self.names.update(call.arguments)
        self._statements(macro.definition.body)
        self.source, self.names = outer
        self._macro_depth -= 1

    def _do_assign(self, node: ast.Assign) -> None:
        if len(node.targets) != 1:
            raise refusal("a statement assigns to one target only")
        self._assign(node.targets[0], self.value(node.value))

    def _do_augassign(self, node: ast.AugAssign) -> None:
        self._assign(node.target, self.operate(node.op, self.value(node.target), self.value(node.value)))

    def _do_annassign(self, node: ast.AnnAssign) -> None:
        kind = self.value(node.annotation)
        if (
            isinstance(node.target, ast.Name)
            and node.value
            and (kind is forms.handle or isinstance(kind, forms.Handle))
        ):
            self._bind(node.target.id, forms.address(self.value(node.value), getattr(kind, "dtype", None)))
            return
        if not isinstance(node.target, ast.Name) or node.value is None or not isinstance(kind, ScalarType | Var):
            raise refusal("a typed name is written `x: T.float32 = value`")
        if isinstance(kind, ScalarType) and split_dtype(kind.scalar_dtype)[1]:
            self._bind(node.target.id, kind(self.value(node.value)))
            return
        self._check_not_updated(node.target.id)
        self._name_value(node.target.id, self._let(node.target.id, self.value(node.value), kind))
