"""What an assignment or a declaration in script defines, and where its name is visible."""

import ast
import contextlib
import functools
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from tenloom.ir import ops, vectors
from tenloom.ir.expr import INDEX_DTYPES, ONE, ZERO, Expr, Var, index_const
from tenloom.ir.stmt import (
    Block,
    BlockAxis,
    Buffer,
    BufferRegion,
    For,
    Let,
    LoopKind,
    Range,
    Stmt,
    Store,
    assignment,
    sequence,
)
from tenloom.script import forms
from tenloom.script.buffers import BufferType, as_value, describe, over, whole
from tenloom.script.evaluate import Budget, Evaluator, is_symbolic
from tenloom.script.macros import Expansion
from tenloom.script.scalars import ScalarType
from tenloom.script.source import ScriptSource, refusal
from tenloom.script.suites import Suite


class Binder(Evaluator):
    """Keeps the open suites of one function, and adds definitions to them."""

    def __init__(self, source: ScriptSource, names: Mapping[str, Any], budget: Budget | None = None) -> None:
        super().__init__(source, names, budget)
        self._suites: list[Suite] = []
        self._ranges: dict[Var, Range] = {}  # Of the loops and axes so far.
        self._params: dict[Any, Any] = {}  # Each parameter, with the buffer that a handle has been matched to.
        self._undefined: set[Var | Buffer] = set()  # Declared, and not yet given a value or memory.
        self._has_blocks = True

    @property
    def _suite(self) -> Suite:
        return self._suites[-1]

    @contextlib.contextmanager
    def _inside(self, kind: str = "plain", repeats: bool = False) -> Iterator[Suite]:
        outer, self.names = self.names, self.names.new_child()
        meanings = dict(self.meanings)
        self._suites.append(Suite(kind, repeats))
        yield self._suite
        for thread in self._suites.pop().threads:  # Its name lives on, to be launched again.
            self._undefined.add(thread)
            self.uses.pop(thread, None)
        self.names, self.meanings = outer, meanings

    def _within(self, kind: str, form: str) -> Suite:
        if self._suite.kind != kind:
            raise refusal(f"{form} belongs directly inside a {kind}")
        return self._suite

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
        if isinstance(kind, BufferType | Buffer):
            kind = kind if isinstance(kind, BufferType) else BufferType(kind)
            param = kind.named(name)
        elif kind is forms.handle or isinstance(kind, forms.Handle):
            param = forms.Handle(name, getattr(kind, "dtype", None))
        elif isinstance(kind, ScalarType | Var):
            param = _variable(name, kind)
        else:
            raise refusal(f"the parameter {name} needs a type", "Use T.Buffer(shape, dtype), T.handle or T.int32.")
        self._params[param] = param
        self._name_value(name, kind.seen(param) if isinstance(kind, BufferType) else param)

    def _launch(self, thread: forms.Thread) -> None:
        var, extent = thread.var, thread.extent
        self._undefined.discard(var)
        self._ranges[var] = Range(ZERO, extent)
        self._suite.variables.add(var)
        self._suite.threads.append(var)
        self._suite.items.append(functools.partial(For, var, ZERO, extent, kind=LoopKind.THREAD, thread=thread.tag))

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
        if isinstance(value, BufferRegion) and isinstance(target, ast.Name):
            value = as_value(value) if sum(span.extent is not ONE for span in value.region) == 1 else value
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
                buffer = value.layout.named(name)
                self.names[name] = value.layout.seen(buffer)
                self._suite.allocate(buffer, value.window, value.hoists)
                if value.values:
                    self._suite.items.append(_filling(buffer, value.values))
            case forms.Match():
                self.names[name] = value.layout.seen(self._match(value.source, value.layout.named(name)))
            case vectors.Vector():
                self._check_not_updated(name)
                self._name_value(name, self._held(name, value))
            case BufferType():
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
                else:
                    value = self._named(name, value)
                self._name_value(name, value)

    def _named(self, name: str, value: Any) -> Any:
        """Return what a name stands for. Indices are put in place, where block schedules and shapes can use them."""
        expr = ops.convert(value) if is_symbolic(value) else ZERO
        is_plain_code = not self._has_blocks and any(suite.repeats for suite in self._suites)
        is_computed = expr.reads or (bool(expr.args) and (is_plain_code or not expr.is_index))
        return self._let(name, value) if is_computed and expr.dtype != "handle" else value

    def _held(self, name: str, value: vectors.Vector) -> Any:
        """Return a vector that keeps its value, whatever is stored later."""
        if not (first := value.lane(ZERO)).reads:
            return value
        held = Buffer(name, (value.lanes,), first.dtype)
        lanes = held.vload(vectors.ramp(0, 1, value.lanes))
        self._suite.allocate(held, None, hoists=False)
        self._suite.items.append(assignment(lanes, value))
        return lanes

    def _define(self, var: Var, value: Expr) -> None:
        """Let a declared variable stand for a value, as a new name would."""
        if var not in self._undefined or var in self.meanings:
            raise refusal(f"{var.name} has a value already")
        self.uses.pop(var, None)
        self.meanings[var] = self._named(var.name, value)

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
        domain = axis.domain or (self._ranges.get(axis.value) if isinstance(axis.value, Var) else None)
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

    def _match(self, source: Any, buffer: Buffer) -> Any:
        self._undefined -= {var for size in (*buffer.shape, *buffer.strides, buffer.elem_offset) for var in size.free}
        if not isinstance(source, forms.Handle):
            self._suite.view(buffer, source)
        elif source not in self._params:
            raise refusal("this handle is not a parameter, so it points at nothing")
        elif source.dtype not in (None, buffer.dtype):
            raise refusal(f"{source.name} points at {source.dtype}, not {buffer.dtype}")
        elif self._params[source] is not source and source.dtype is not None:
            return over(self._params[source], buffer)
        elif self._params[source] is not source:
            raise refusal(f"{source.name} is matched to {self._params[source].name} already")
        else:
            if any(suite.repeats for suite in self._suites):
                self._within("function", "matching a parameter")
            for suite in self._suites:
                suite.outside_axes(ops.product(buffer.shape), "a shape")
            self._params[source] = buffer
        return buffer


def _filling(buffer: Buffer, values: tuple[Expr, ...]) -> Block:
    """Return the block that stores a buffer's constants. Schedules take it for their producer."""
    places = itertools.product(*(range(whole(extent)) for extent in buffer.shape))
    stores = [Store(buffer, tuple(map(index_const, at)), value) for at, value in zip(places, values, strict=True)]
    return Block(f"{buffer.name}_constants", (), sequence(stores))


def _variable(name: str, kind: ScalarType | Var, holds_data: bool = False) -> Var:
    if isinstance(kind, ScalarType):
        return Var(name, kind.scalar_dtype, holds_data=holds_data)
    return type(kind)(name, kind.dtype, holds_data=holds_data or not kind.is_index)
