"""Reads graphs from text: what the printer writes, and the same with nested calls, infix arithmetic and blocks."""

import base64
import json
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tenloom.base import dtypes
from tenloom.base.errors import ArgumentError, TenloomError
from tenloom.base.limits import deep_recursion
from tenloom.ir import ops
from tenloom.ir.stmt import IRModule, Requirement
from tenloom.relay.expr import Constant, Expr, Function, If, Tuple, TupleGetItem, Var, layer
from tenloom.relay.literals import WORDS, Literals, number
from tenloom.relay.operator import get_operator
from tenloom.relay.tokens import Tokens
from tenloom.relay.types import TensorType

Scope = ChainMap[str, Expr]
Caller = Callable[[str, Sequence[Expr], Mapping[str, Any]], Expr]

_LEVELS = (
    {"==": "equal", "!=": "not_equal", "<": "less", "<=": "less_equal", ">": "greater", ">=": "greater_equal"},
    {"+": "add", "-": "subtract"},
    {"*": "multiply", "/": "divide"},
)


def call_operator(name: str, args: Sequence[Expr], attrs: Mapping[str, Any]) -> Expr:
    """Call an operator. The arguments fill the first of its parameters that are not among the attributes."""
    operator = get_operator(name)
    return operator(**dict(zip(operator._inputs(operator._attributes(attrs, len(args))), args, strict=True)), **attrs)


def _bare(token: str) -> str:
    """Return the name in `%x`, `@f` or `%"any text"`."""
    return str(json.loads(token[1:])) if token[1] == '"' else token[1:]


class Parser:
    """`call` makes each call of an operator. `tables` has what `meta[name][position]` stands for."""

    def __init__(
        self, text: str, source_name: str, call: Caller = call_operator, tables: Mapping[str, Any] | None = None
    ) -> None:
        if not isinstance(text, str):
            raise ArgumentError.here(f"a {type(text).__name__} is not the text of a graph")
        self._tokens = tokens = Tokens(text, source_name)
        self._literals, self._call, self._tables = Literals(tokens), call, tables or {}
        self._starts: dict[str, int] = {}
        self._functions: dict[str, tuple[Function, int] | None] = {}  # With where each ends. None while it is read.
        for at, token in enumerate(tokens.all):
            is_defined = token.kind == "global" and tokens.all[at - 1].text == "def"
            if is_defined and self._starts.setdefault(_bare(token.text), at + 1) != at + 1:
                raise tokens.error(f"{token.text} is defined twice", line=token.line)

    def read(self) -> Any:
        """Return a module if the text has definitions, and else a function or a value."""
        tokens = self._tokens
        try:
            with deep_recursion():
                result = self._module() if tokens.next.text == "def" else self._block(ChainMap(), None)
        except (TenloomError, TypeError, ValueError, OverflowError, RecursionError) as error:
            if isinstance(error, TenloomError) and tokens.source_name + ":" in str(error):
                raise
            raise tokens.error(str(error), line=tokens.all[max(tokens.position - 1, 0)].line) from error
        if tokens.next.kind != "end":
            raise tokens.error(f"{tokens.next.text:.40} follows the end of the graph")
        return result

    def _module(self) -> IRModule:
        functions = {}
        while self._tokens.accept("def"):
            name = _bare(self._tokens.take("global"))
            functions[name], self._tokens.position = self._global(name)
        return IRModule(functions)

    def _global(self, name: str) -> tuple[Function, int]:
        """Read a definition when it is first needed, since a call may come before it."""
        tokens = self._tokens
        if name not in self._starts:
            raise tokens.error(f"there is no function @{name}")
        if name not in self._functions:
            self._functions[name], resume, tokens.position = None, tokens.position, self._starts[name]
            self._functions[name] = self._function(ChainMap()), tokens.position
            tokens.position = resume
        if (found := self._functions[name]) is None:
            raise tokens.error(f"@{name} calls itself", "A call is a copy of the function's body.")
        return found

    def _variable(self, scope: Scope) -> Var:
        name = self._tokens.take("local")
        scope[name] = made = Var(_bare(name), self._literals.type() if self._tokens.accept(":") else None)
        return made

    def _arguments(self, positional: Callable[[], Any]) -> tuple[list[Any], dict[str, Any]]:
        tokens, args, attrs = self._tokens, list[Any](), dict[str, Any]()

        def argument() -> None:
            if not tokens.is_at("name", "="):
                args.append(positional())
            elif (name := tokens.take("name")) in attrs:
                raise tokens.error(f"{name}= is given twice")
            else:
                tokens.expect("=")
                attrs[name] = self._literals.value()

        tokens.expect("(")
        tokens.listed(argument, ")")
        return args, attrs

    def _function(self, outer: Scope) -> Function:
        scope, requirements = outer.new_child(), list[Requirement]()
        params, attrs = self._arguments(lambda: self._variable(scope))
        declared = self._literals.type() if self._tokens.accept("->") else None
        body = self._braced(scope, requirements)
        return Function(params, body, declared, attrs=attrs, requirements=requirements)

    def _braced(self, outer: Scope, requirements: list[Requirement] | None = None) -> Expr:
        self._tokens.expect("{")
        result = self._block(outer.new_child(), requirements)
        self._tokens.expect("}")
        return result

    def _block(self, scope: Scope, requirements: list[Requirement] | None) -> Expr:
        tokens = self._tokens
        while True:
            if tokens.accept("free_var"):
                self._variable(scope)
            elif requirements is not None and tokens.accept("require"):
                condition = ops.convert(self._literals.value())
                message = json.loads(tokens.take("string")) if tokens.accept(",") else f"it needs {condition}"
                requirements.append(Requirement(condition, message))
            elif tokens.accept("let") or tokens.is_at("local", "="):
                name = tokens.take("local")
                declared = self._literals.type() if tokens.accept(":") else None
                tokens.expect("=")
                scope[name] = value = self._expression(scope)
                if declared is not None and value.checked_type != declared:
                    raise tokens.error(f"{name} is declared as {declared}, but is {value.checked_type}")
            else:
                result = self._expression(scope)
                tokens.accept(";")
                return result
            tokens.accept(";")

    def _expression(self, scope: Scope) -> Expr:
        tokens = self._tokens
        with layer(tokens.where()):
            value = tokens.infix(_LEVELS, lambda: self._operand(scope), lambda name, *args: self._call(name, args, {}))
        if not (tokens.on_same_line and tokens.accept("if")):
            return value
        condition = self._expression(scope)
        tokens.expect("else")
        return If(condition, value, self._expression(scope))

    def _operand(self, scope: Scope) -> Expr:
        tokens = self._tokens
        if tokens.accept("-"):
            return self._number(-1) if tokens.next.kind == "number" else -self._operand(scope)
        value = self._primary(scope)
        while True:
            if tokens.next.kind == "field":
                value = TupleGetItem(value, int(tokens.take("field")[1:]))
            elif isinstance(value, Function) and tokens.on_same_line and tokens.accept("("):
                value = value(*tokens.listed(lambda: self._expression(scope), ")"))
            else:
                return value

    def _number(self, sign: int) -> Constant:
        value, dtype = number(self._tokens.take("number"))
        return Constant(np.array(sign * value, dtypes.to_numpy(dtype)))

    def _primary(self, scope: Scope) -> Expr:
        tokens = self._tokens
        if tokens.next.kind == "local":
            if tokens.next.text not in scope:
                raise tokens.error(f"{tokens.next.text} is not defined")
            return scope[tokens.take("local")]
        if tokens.next.kind == "global":
            return self._global(_bare(tokens.take("global")))[0]
        if tokens.next.kind == "number":
            return self._number(1)
        if tokens.accept("("):
            fields = tokens.listed(lambda: self._block(scope.new_child(), None), ")")
            return fields[0] if len(fields) == 1 and tokens.all[tokens.position - 2].text != "," else Tuple(fields)
        if tokens.next.kind != "name":
            raise tokens.error(f"expected a value, not {tokens.next.text:.40}")
        return self._named(tokens.take("name"), scope)

    def _named(self, name: str, scope: Scope) -> Expr:
        tokens = self._tokens
        if name in ("True", "False"):
            return Constant(WORDS[name])
        if name in dtypes.BITS:
            return Constant(np.array(self._literals.operand(), dtypes.to_numpy(name)).reshape(()))
        if name == "fn":
            return self._function(scope)
        if name == "const":
            return self._array()
        if name == "meta":
            return self._from_table()
        if name != "if":
            return self._call(name, *self._arguments(lambda: self._expression(scope)))
        condition, if_true = self._primary(scope), self._braced(scope)
        tokens.expect("else")
        return If(condition, if_true, self._primary(scope) if tokens.next.text == "if" else self._braced(scope))

    def _array(self) -> Constant:
        tokens = self._tokens
        tokens.expect("(")
        kind = self._literals.type()
        if not isinstance(kind, TensorType) or not tokens.accept(","):
            raise tokens.error("this constant has no elements", "Write the graph with relay.to_text, which has them.")
        data = base64.b64decode(json.loads(tokens.take("string")), validate=True)
        tokens.expect(")")
        return Constant(np.frombuffer(data, dtypes.to_numpy(kind.dtype)).reshape(kind.concrete_shape))

    def _from_table(self) -> Expr:
        tokens = self._tokens
        tokens.expect("[")
        name = tokens.take("name")
        tokens.expect("]")
        tokens.expect("[")
        position, table = int(tokens.take("number")), self._tables.get(name, ())
        if position >= len(table) or not isinstance(value := table[position], Expr):
            raise tokens.error(f"no value is given for meta[{name}][{position}]")
        tokens.expect("]")
        return value


def from_text(text: str, source_name: str = "text") -> Any:
    """Read what `to_text` wrote: a module if the text has `def`s, and else a function or a value."""
    return Parser(text, source_name).read()
