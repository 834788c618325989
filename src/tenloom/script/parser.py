"""Turns the statements of a function in script into IR."""

import ast
import contextlib
import functools
import inspect
from collections import ChainMap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tenloom.ir import ops
from tenloom.ir.expr import INDEX_DTYPES, ONE, ZERO, Expr, Var
from tenloom.ir.stmt import (
    Block,
    BlockAxis,
    Buffer,
    For,
    If,
    Let,
    LoopKind,
    PrimFunc,
    Range,
    Seq,
    Stmt,
    While,
)
from tenloom.script import buffers, forms
from tenloom.script.buffers import Layout, describe
from tenloom.script.evaluate import Budget, Evaluator, is_symbolic
from tenloom.script.scalars import ScalarType
from tenloom.script.source import Source, refusal
from tenloom.script.suites import Suite

MAX_MACRO_DEPTH = 100
MAX_NESTED_LOOPS = 90

_REMEDIES: dict[type, tuple[str, str]] = {
    ast.Return: ("`return`", "Write results to a buffer that is a parameter."),
    ast.Break: ("`break`", "Use `while`, with the reason to stop in its condition."),
    ast.Continue: ("`continue`", "Put the rest of the loop's body under an `if`."),
    ast.FunctionDef: ("`def` inside a function", "Define a T.macro outside the function."),
}


@dataclass(frozen=True)
class Macro:
    """Statements that are parsed afresh wherever they are called."""

    source: Source
    definition: ast.FunctionDef
    signature: inspect.Signature
    names: Mapping[str, Any] | None  # Those around its definition, or None to see those around the call.

    def __call__(self, *args: Any, **keywords: Any) -> "Expansion":
        bound = self.signature.bind(*args, **keywords)
        bound.apply_defaults()
        return Expansion(self, dict(bound.arguments))


@dataclass(frozen=True)
class Expansion:
    """A macro with its arguments."""

    macro: Macro
    arguments: dict[str, Any]
    described_as = "a macro, which is a statement,"


class Parser(Evaluator):
    """Parses one function."""

    def __init__(self, source: Source, names: Mapping[str, Any], budget: Budget | None = None) -> None:
        super().__init__(source, names, budget)
        self._suites: list[Suite] = []
        self._ranges: dict[Var, Range] = {}  # Of the loops and axes so far.
        self._params: dict[Any, Any] = {}  # Each parameter, with the buffer that a handle has been matched to.
        self._undefined: set[Var | Buffer] = set()  # Declared, and not yet given a value or memory.
        self._loop_depth = self._macro_depth = 0

    @property
    def _suite(self) -> Suite:
        return self._suites[-1]

    @contextlib.contextmanager
    def _inside(self, kind: str = "plain", repeats: bool = False) -> Iterator[Suite]:
        outer, self.names = self.names, self.names.new_child()
        self._suites.append(Suite(kind, repeats))
        yield self._suite
        for thread in self._suites.pop().threads:  # Its name lives on, to be launched again.
            self._undefined.add(thread)
            self.uses.pop(thread, None)
        self.names = outer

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

    def _within(self, kind: str, form: str) -> Suite:
        if self._suite.kind != kind:
            raise refusal(f"{form} belongs directly inside a {kind}")
        return self._suite

    def function(
        self, node: ast.FunctionDef, types: Mapping[str, Any], well_formed: bool, around: Mapping[str, Any]
    ) -> PrimFunc:
        """Parse a definition. `types` has annotations that Python has evaluated, and the rest can see `around`."""
        spec = node.args
        with self._inside("function") as suite, self._at(node):
            if spec.vararg or spec.kwarg or spec.kwonlyargs or spec.defaults:
                raise refusal("a function in script has only plain parameters, with no defaults")
            if node.returns is not None and ast.unparse(node.returns) != "None":
                raise self.source.error(node.returns, "a function returns nothing", _REMEDIES[ast.Return][1])
            self.names.maps.insert(1, dict(around))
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

    def _parameter(self, arg: ast.arg, types: Mapping[str, Any]) -> None:
        name = arg.arg
        if name in self.names.maps[0]:
            raise refusal(f"there are two parameters named {name}")
        kind = types[name] if name in types else arg.annotation and self.value(arg.annotation)
        if isinstance(kind, str):
            quoted = ast.parse(kind, mode="eval").body
            for part in ast.walk(quoted):
                ast.copy_location(part, arg)
            kind = self.value(quoted)
        param: Any
        if isinstance(kind, Layout | Buffer):
            param = (kind if isinstance(kind, Layout) else Layout(kind)).named(name)
        elif kind is forms.handle:
            param = forms.Handle(name)
        elif isinstance(kind, ScalarType | Var):
            param = _variable(name, kind)
        else:
            raise refusal(f"the parameter {name} needs a type", "Use T.Buffer(shape, dtype), T.handle or T.int32.")
        self._params[param] = param
        self._name_value(name, param)

    def _do_pass(self, node: ast.Pass) -> None:
        """Nothing is added."""

    def _do_assert(self, node: ast.Assert) -> None:
        message = self.value(node.msg) if node.msg else f"`{ast.unparse(node.test)[:200]}` does not hold"
        test = self.value(node.test)
        if is_symbolic(test):
            self._suite.items.append(forms.assertion(test, message))
        elif not test:
            raise refusal(f"an assertion fails as the script is parsed: {message}")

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
        return forms.serial(*args, **{each.arg: self.value(each.value) for each in node.keywords}), step  # type: ignore[misc]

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
        if not isinstance(opened, forms.Allocation | forms.Thread | forms.Binding | Stmt | Buffer | buffers.Alias):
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
        if not isinstance(node.value, ast.Constant) or node.value.value is not ...:
            self._effect(self.value(node.value))

    def _effect(self, value: Any) -> None:
        if isinstance(value, forms.Property):
            self._declare(value)
        elif isinstance(value, forms.Thread):
            self._launch(value)
        elif isinstance(value, Expansion):
            self._expand(value)
        elif isinstance(value, Stmt) or is_symbolic(value):
            self._suite.items.append(forms.evaluate(value))
        elif value is not None and not isinstance(value, str):
            raise refusal(f"{describe(value)} is not a statement")

    def _launch(self, thread: forms.Thread) -> None:
        var, extent = thread.var, thread.extent
        self._undefined.discard(var)
        self._ranges[var] = Range(ZERO, extent)
        self._suite.variables.add(var)
        self._suite.threads.append(var)
        self._suite.items.append(functools.partial(For, var, ZERO, extent, kind=LoopKind.THREAD, thread=thread.tag))

    def _expand(self, call: Expansion) -> None:
        macro, outer = call.macro, (self.source, self.names)
        if self._macro_depth >= MAX_MACRO_DEPTH:
            raise refusal(f"macros call each other more than {MAX_MACRO_DEPTH} deep")
        self._macro_depth += 1
        self.source = macro.source
        self.names = self.names.new_child() if macro.names is None else ChainMap({}, macro.names)  # type: ignore[arg-type]
        self.names.update(call.arguments)
        self._statements(macro.definition.body)
        self.source, self.names = outer
        self._macro_depth -= 1

    def _say(self, suite: Suite, form: str, value: Any) -> None:
        if form in suite.said:
            raise refusal(f"this block has a T.{form} already")
        suite.said[form] = value

    def _declare(self, said: forms.Property) -> None:
        form, value = said.form, said.value
        suite = self._within("function" if form in ("func_attr", "require") else "block", f"T.{form}")
        if form == "require":
            suite.outside_axes(value.condition, "T.require")
            suite.said.setdefault(form, []).append(value)
        elif form in ("func_attr", "block_attr"):
            suite.said[form] = suite.said.get(form, {}) | value
        else:
            self._say(
                suite, form, suite.outside_axes(value, "T.where") if form == "where" else suite.outer_regions(value)
            )

    def _do_assign(self, node: ast.Assign) -> None:
        if len(node.targets) != 1:
            raise refusal("a statement assigns to one target only")
        self._assign(node.targets[0], self.value(node.value))

    def _do_augassign(self, node: ast.AugAssign) -> None:
        self._assign(node.target, self.operate(node.op, self.value(node.target), self.value(node.value)))

    def _do_annassign(self, node: ast.AnnAssign) -> None:
        kind = self.value(node.annotation)
        if not isinstance(node.target, ast.Name) or node.value is None or not isinstance(kind, ScalarType | Var):
            raise refusal("a typed name is written `x: T.float32 = value`")
        self._check_not_updated(node.target.id)
        self._name_value(node.target.id, self._let(node.target.id, self.value(node.value), kind))

    def _assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Subscript):
            self._suite.items.append(forms.store(self.value(target), value))
            return
        if isinstance(target, ast.Tuple) and any(isinstance(each, ast.Subscript) for each in target.elts):
            if not isinstance(value, tuple | list) or len(value) != len(target.elts):
                raise refusal(f"{len(target.elts)} targets need as many values")
            # Every value is read before any is written, so that a swap works.
            held = [
                self._let("held", each) if is_symbolic(each) and ops.convert(each).reads else each for each in value
            ]
            for part, each in zip(target.elts, held, strict=True):
                self._assign(part, each)
            return
        if isinstance(value, forms.Binding) and not value.evaluated:
            self.names.update(self.unpacked(target, value.value))
            return
        for name, part in self.unpacked(target, value):
            self._bind(name, part)

    def _bind(self, name: str, value: Any) -> None:
        match value:
            case forms.Axis():
                self.names[name] = self._axis(name, value)
            case [forms.Axis(), *_] if all(isinstance(each, forms.Axis) for each in value):
                self.names[name] = [self._axis(f"{name}_{count}", each) for count, each in enumerate(value)]
            case forms.Allocation():
                self.names[name] = buffer = value.layout.named(name)
                self._suite.allocate(buffer, value.window, value.hoists)
            case forms.Match():
                self.names[name] = self._match(value.source, value.layout.named(name))
            case Layout():
                self.names[name] = buffer = value.named(name)
                self._undefined.add(buffer)
            case forms.Thread():
                value.var.name, self.names[name] = name, value.var
                self._launch(value)
            case Var(name=""):
                value.name, self.names[name] = name, value
                self._undefined.add(value)
            case forms.Region() | forms.Property() | forms.Loops() | Expansion() | Stmt():
                raise refusal(f"{describe(value)} cannot be given a name")
            case _:
                self._check_not_updated(name)
                if isinstance(value, forms.Binding):
                    value = self._let(name, value.value) if value.evaluated else value.value
                elif is_symbolic(value) and _needs_variable(ops.convert(value)):
                    value = self._let(name, value)
                self._name_value(name, value)

    def _name_value(self, name: str, value: Any) -> None:
        self.names[name] = value
        self._suite.values[name] = value

    def _check_not_updated(self, name: str) -> None:
        """Python would carry a new value out of a loop or a branch. Script cannot, so it must not seem to."""
        visible = self.names.get(name, self)
        depth = max([at for at, suite in enumerate(self._suites, 1) if suite.values.get(name, suite) is visible] or [0])
        if depth and any(suite.repeats for suite in self._suites[depth:]):
            remedy = f'Keep it in a buffer: {name} = T.alloc_buffer((1,), "float32"), then {name}[0] = ...'
            raise refusal(f"{name} is a value from outside this suite, and cannot be changed here", remedy)

    def _let(self, name: str, value: Any, kind: ScalarType | Var | None = None) -> Var:
        dtype = ops.convert(value).dtype if kind is None else _variable(name, kind).dtype
        exact = dtype in INDEX_DTYPES and ops.convert(value).is_index
        expr = ops.convert(value) if exact else ScalarType(dtype)(value)
        var = _variable(name, kind or ScalarType(dtype), holds_data=not expr.is_index)
        self._suite.variables.add(var)
        self._suite.items.append(functools.partial(Let, var, expr))
        return var

    def _axis(self, name: str, axis: forms.Axis) -> Expr:
        suite = self._within("block", "T.axis")
        domain = axis.domain or self._ranges.get(axis.value)  # type: ignore[call-overload]
        if domain is None and axis.value.op != "const":
            remedy = "For any other value, use T.axis.spatial(extent, value) or T.axis.reduce."
            raise refusal(f"T.axis.remap takes loop variables, and `{axis.value}` is not one", remedy)
        value = suite.outside_axes(axis.value, "an axis")
        if axis.kind == "opaque":
            return value
        var = Var(name, axis.dtype)
        self._ranges[var] = domain or Range(value, ONE)
        suite.axes.append(BlockAxis(var, self._ranges[var], value, axis.kind == "reduce"))
        return var

    def _match(self, source: Any, buffer: Buffer) -> Buffer:
        self._undefined -= {var for size in (*buffer.shape, *buffer.strides, buffer.elem_offset) for var in size.free}
        if not isinstance(source, forms.Handle):
            self._suite.view(buffer, source)
        elif self._params[source] is not source:
            raise refusal(f"{source.name} is matched to {self._params[source].name} already")
        else:
            self._within("function", "matching a parameter").outside_axes(ops.product(buffer.shape), "a shape")
            self._params[source] = buffer
        return buffer


def _needs_variable(expr: Expr) -> bool:
    """Tell whether a named expression is computed once. Indices are put in place, where they can be analysed."""
    return expr.dtype != "handle" and (expr.reads or (bool(expr.args) and not expr.is_index))


def _variable(name: str, kind: ScalarType | Var, holds_data: bool = False) -> Var:
    if isinstance(kind, ScalarType):
        return Var(name, kind.scalar_dtype, holds_data=holds_data)
    return type(kind)(name, kind.dtype, holds_data=holds_data or not kind.is_index)
