"""Evaluates the expressions in script. Python's values stay Python's, and anything else builds IR.

Text from `from_source` is *sealed*: it reaches only the names that it is given and the members listed here.
"""

import ast
import difflib
import functools
import operator
import re
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from types import ModuleType, SimpleNamespace
from typing import Any

from tenloom.ir import ops, syntax
from tenloom.ir.expr import Arithmetic, Expr, Var
from tenloom.ir.stmt import Buffer, BufferRegion
from tenloom.ir.vectors import Vector, lanewise
from tenloom.script import buffers, forms
from tenloom.script.buffers import Alias, VectorBuffer, as_value, describe
from tenloom.script.members import Members
from tenloom.script.source import ScriptSource, refusal

# Steps of evaluation that sealed text may take, beside one for each of its characters.
MAX_STEPS = 200_000
_MOST_BITS = 1100  # Enough for any float.

_OPERATORS: dict[type, tuple[str, Callable[[Any, Any], Any]]] = {
    ast.Add: ("add", operator.add),
    ast.Sub: ("sub", operator.sub),
    ast.Mult: ("mul", operator.mul),
    ast.Div: ("truediv", operator.truediv),
    ast.FloorDiv: ("floordiv", operator.floordiv),
    ast.Mod: ("floormod", operator.mod),
    ast.Pow: ("pow", operator.pow),
    ast.LShift: ("shl", operator.lshift),
    ast.RShift: ("shr", operator.rshift),
    ast.BitAnd: ("and", operator.and_),
    ast.BitOr: ("or", operator.or_),
    ast.BitXor: ("xor", operator.xor),
    ast.Eq: ("eq", operator.eq),
    ast.NotEq: ("ne", operator.ne),
    ast.Lt: ("lt", operator.lt),
    ast.LtE: ("le", operator.le),
    ast.Gt: ("gt", operator.gt),
    ast.GtE: ("ge", operator.ge),
    ast.Is: ("", operator.is_),
    ast.IsNot: ("", operator.is_not),
    ast.In: ("", lambda item, items: item in items),
    ast.NotIn: ("", lambda item, items: item not in items),
}
_MEMBERS: dict[Any, tuple[str, ...]] = {
    Buffer: ("shape", "dtype", "strides", "elem_offset", "data", "access_ptr", "flat", "vload", "vstore", "name"),
    Alias: ("shape", "dtype", "strides", "elem_offset", "data", "access_ptr"),
    VectorBuffer: ("shape", "dtype", "data"),
    Expr: ("dtype", "astype", "value"),
    Vector: ("dtype", "astype"),
}

SEALED_BUILTINS = {
    each.__name__: each for each in (abs, all, any, bool, enumerate, float, int, len, list, max, min, range, tuple, zip)
}


def is_symbolic(value: Any) -> bool:
    """Tell whether a value is known only when the kernel runs, or has a dtype of its own."""
    return isinstance(value, Arithmetic)


def _varies(value: Any) -> bool:
    return isinstance(value, Vector) or (is_symbolic(value) and ops.convert(value).op != "const")


def _is_undecided(left: Any, right: Any) -> bool:
    """Tell whether Python would call two values different that may be equal when the kernel runs."""
    if isinstance(left, list | tuple) and isinstance(right, list | tuple):
        return len(left) == len(right) and any(map(_is_undecided, left, right))
    return left is not right and (_varies(left) or _varies(right)) and ops.is_scalar(left) and ops.is_scalar(right)


def _is_boolean(value: Any) -> bool:
    return isinstance(value, bool) or (is_symbolic(value) and ops.convert(value).dtype == "bool")


def _members(owner: Any) -> list[str]:
    if isinstance(owner, ModuleType) and owner.__name__.startswith("tenloom."):
        return list(getattr(owner, "__all__", ()))
    if isinstance(owner, SimpleNamespace) or owner is forms.axis:
        return [name for name in vars(owner) if not name.startswith("_")]
    return [name for kind, names in _MEMBERS.items() if isinstance(owner, kind) for name in names]


def _closest(name: str, known: Any, prefix: str = "") -> list[str]:
    return [f"Did you mean {prefix}{match}?" for match in difflib.get_close_matches(name, list(known), n=1)]


class Budget:
    """What sealed text may still spend on steps, and on the sizes of the lists and strings that it makes."""

    def __init__(self, source: ScriptSource) -> None:
        self._left = MAX_STEPS + sum(map(len, source.lines))

    def spend(self, steps: int) -> None:
        """Count some work."""
        self._left -= max(steps, 0)
        if self._left < 0:
            raise refusal(f"parsing takes more than {MAX_STEPS} steps", "Write loops, not long lists or deep macros.")

    def weigh(self, value: Any) -> None:
        """Count everything in a value, as often as it occurs there."""
        pending = [value]
        while pending:
            item = pending.pop()
            if isinstance(item, list | tuple | dict | str | range):
                self.spend(len(item) if not isinstance(item, range) else len(item[: 2 * MAX_STEPS]))
            if isinstance(item, list | tuple | dict):
                pending += item.values() if isinstance(item, dict) else item
            elif isinstance(item, int) and item.bit_length() > _MOST_BITS:
                raise refusal("this number is too large for any dtype")


class Evaluator:
    """Gives each expression its value. Without a `budget`, the text is trusted as Python itself would trust it."""

    def __init__(self, source: ScriptSource, names: Mapping[str, Any], budget: Budget | None = None) -> None:
        self.source, self.budget = source, budget
        self.names: ChainMap[str, Any] = ChainMap({}, dict(names))
        self.uses: dict[Var | Buffer, tuple[ScriptSource, ast.AST]] = {}  # Where each was first mentioned.
        self.meanings: dict[Var, Any] = {}  # Of the declared variables that a `T.LetStmt` has bound.

    def value(self, node: ast.expr) -> Any:
        """Return an expression's value."""
        try:
            method = getattr(self, f"_{type(node).__name__.lower()}", None)
            if method is None:
                raise refusal(f"script has no {type(node).__name__} expression")
            result = method(node)
            if self.budget is not None:
                self.budget.spend(1)
                if not isinstance(node, ast.Name | ast.Constant):
                    self.budget.weigh(result)
        except Exception as cause:
            error = self.source.placed(node, cause)
            raise error from error.__cause__
        return result

    def _constant(self, node: ast.Constant) -> Any:
        if isinstance(node.value, bytes | complex | type(...)):
            raise refusal("script has no such constant")
        if self.budget is not None and isinstance(node.value, int):
            self.budget.weigh(node.value)
        return node.value

    def _name(self, node: ast.Name) -> Any:
        if node.id not in self.names:
            hint = _closest(node.id, self.names) or ["A name is visible from its definition to the end of its suite."]
            raise refusal(f"{node.id} is not defined", *hint)
        found = self.names[node.id]
        found = self.meanings.get(found, found) if isinstance(found, Var) else found
        if isinstance(found, Var | Buffer):
            self.uses.setdefault(found, (self.source, node))
        return found

    def _attribute(self, node: ast.Attribute) -> Any:
        owner, name = self.value(node.value), node.attr
        if isinstance(owner, Members):
            return owner.callee(name)
        owner = as_value(owner) if name in _MEMBERS[Vector] else owner
        if isinstance(owner, Buffer) and name == "flat":
            return buffers.flat(owner)
        if isinstance(owner, Buffer | Alias) and name == "access_ptr":
            return functools.partial(buffers.pointer_into, owner)
        if (self.budget is None or name in _members(owner)) and hasattr(owner, name):
            return getattr(owner, name)
        text = ast.unparse(node.value) if isinstance(node.value, ast.Name | ast.Attribute) else describe(owner)
        raise refusal(f"{text} has no member {name} in script", *_closest(name, _members(owner), f"{text}."))

    def items(self, nodes: list[ast.expr]) -> list[Any]:
        """Return the values of a list of expressions, with `*` spread out."""
        found = []
        for node in nodes:
            found += self._spread(node.value) if isinstance(node, ast.Starred) else [self.value(node)]
        return found

    def _spread(self, node: ast.expr) -> list[Any]:
        items = self.value(node)
        if getattr(items, "__iter__", None) is None:
            raise self.source.error(node, f"{describe(items)} is not a list")
        return list(items)

    def _list(self, node: ast.List) -> list[Any]:
        return self.items(node.elts)

    def _tuple(self, node: ast.Tuple) -> tuple[Any, ...]:
        return tuple(self.items(node.elts))

    def _dict(self, node: ast.Dict) -> dict[Any, Any]:
        found: dict[Any, Any] = {}
        for key, item in zip(node.keys, node.values, strict=True):
            found |= self.value(item) if key is None else {self.value(key): self.value(item)}
        return found

    def _slice(self, node: ast.Slice) -> slice:
        return slice(*[part and self.value(part) for part in (node.lower, node.upper, node.step)])

    def _joinedstr(self, node: ast.JoinedStr) -> str:
        return "".join(self.items(node.values))

    def _formattedvalue(self, node: ast.FormattedValue) -> str:
        value = self.value(node.value)
        if self.budget is not None and (node.format_spec or not isinstance(value, int | float | str)):
            raise refusal("only numbers and text can be put into text, and with no format")
        converted = {ord("r"): repr, ord("s"): str, ord("a"): ascii}.get(node.conversion, lambda same: same)(value)
        return format(converted, self.value(node.format_spec) if node.format_spec else "")

    def _listcomp(self, node: ast.ListComp | ast.GeneratorExp) -> list[Any]:
        outer, self.names = self.names, self.names.new_child()
        found = [self.value(node.elt) for _ in self._rounds(node.generators)]
        self.names = outer
        return found

    _generatorexp = _listcomp

    def _rounds(self, generators: list[ast.comprehension]) -> Iterator[None]:
        if not generators:
            yield
            return
        for item in self._spread(generators[0].iter):
            self.names.update(self.unpacked(generators[0].target, item))
            if all(self._known(self.value(test)) for test in generators[0].ifs):
                yield from self._rounds(generators[1:])

    def _known(self, test: Any) -> bool:
        if _varies(test):
            raise refusal(f"`{test}` is not known until the kernel runs")
        return bool(test)

    def unpacked(self, target: ast.expr, value: Any) -> list[tuple[str, Any]]:
        """Return each name in the target of an assignment, with its part of the value."""
        if isinstance(target, ast.Name):
            return [(target.id, value)]
        if not isinstance(target, ast.Tuple | ast.List):
            raise self.source.error(target, "only a name, or an element of a buffer, can be assigned to")
        values = list(value) if isinstance(value, list | tuple) else [value]
        stars = [at for at, each in enumerate(target.elts) if isinstance(each, ast.Starred)]
        if len(stars) == 1 and (spare := len(values) - len(target.elts) + 1) >= 0:
            values[stars[0] : stars[0] + spare] = [values[stars[0] : stars[0] + spare]]
        if len(values) != len(target.elts):
            raise self.source.error(target, f"{len(target.elts)} names are given {len(values)} values")
        names = [each.value if isinstance(each, ast.Starred) else each for each in target.elts]
        return [pair for name, item in zip(names, values, strict=True) for pair in self.unpacked(name, item)]

    def _subscript(self, node: ast.Subscript) -> Any:
        owner, subscript = self.value(node.value), self.value(node.slice)
        if isinstance(owner, Buffer):
            return buffers.subscripted(owner, subscript)
        if isinstance(owner, Expr) and owner.dtype == "handle":
            buffer, offset = buffers.pointee(owner)
            return buffers.flat(buffer)[offset + ops.convert_index(subscript, "an index")]
        if isinstance(owner, forms.Handle):
            raise refusal(f"{owner.name} is a handle, not a buffer", "Give it a shape with T.match_buffer.")
        if not hasattr(owner, "__getitem__") or isinstance(owner, type):
            raise refusal(f"{describe(owner)} cannot be indexed")
        if isinstance(owner, list | tuple) and _varies(subscript):
            raise refusal(f"a list cannot be indexed by `{subscript}`", "Put the values in a buffer.")
        return owner[subscript]

    def keywords(self, call: ast.Call) -> dict[str, Any]:
        """Return the keyword arguments of a call."""
        found: dict[str, Any] = {}
        for keyword in call.keywords:
            found |= {keyword.arg: self.value(keyword.value)} if keyword.arg else self.value(keyword.value)
        return found

    def _call(self, node: ast.Call) -> Any:
        function, args, keywords = self.value(node.func), self.items(node.args), self.keywords(node)
        if not callable(function):
            raise refusal(f"{describe(function)} cannot be called")
        if function is min or function is max:
            values = args[0] if len(args) == 1 and isinstance(args[0], list | tuple) else args
            if any(map(is_symbolic, values := [as_value(each) for each in values])) and not keywords:
                pair = functools.partial(lanewise, functools.partial(syntax.binary, function.__name__))
                return functools.reduce(pair, values)
        if function is bool and len(args) == 1 and is_symbolic(args[0]):
            return forms.condition(args[0])
        if (function is all or function is any) and len(args) == 1 and isinstance(args[0], list | tuple):
            truths = [forms.condition(each) if is_symbolic(each) else bool(each) for each in args[0]]
            return self._logical("and" if function is all else "or", iter([function is all, *truths]))
        if (function is int or function is float) and len(args) == 1 and _varies(args[0]):
            raise refusal(f"`{args[0]}` is not known until the kernel runs", "Convert it with .astype(dtype).")
        try:
            result = function(*args, **keywords)
        except TypeError as error:
            misfit = re.match(r"[\w.<>]+\(\) (.*argument.*)", str(error))
            if misfit is None or not isinstance(node.func, ast.Attribute):
                raise
            raise refusal(f"{ast.unparse(node.func)}: {misfit[1]}") from error
        if isinstance(result, forms.Scoped):
            inside = set(ast.walk(node))
            for var in [var for var in result.variables if var in self.uses and self.uses[var][1] in inside]:
                del self.uses[var]
            return result.value
        return list(result) if isinstance(result, zip | enumerate) else result

    def operate(self, op: ast.AST, left: Any, right: Any) -> Any:
        """Apply one of Python's binary operators."""
        if type(op) not in _OPERATORS:
            raise refusal("script has no such operator")
        name, apply = _OPERATORS[type(op)]
        if name and any(isinstance(side, Vector | BufferRegion) for side in (left, right)):
            return lanewise(functools.partial(syntax.binary, name), as_value(left), as_value(right))
        if isinstance(op, ast.In | ast.NotIn):
            items = right if isinstance(right, list | tuple | dict) else ()
            if is_symbolic(left) or any(_is_undecided(left, item) for item in items):
                raise refusal("`in` needs values that are known when the script is parsed", "Compare with == and `or`.")
        by_python = isinstance(op, ast.Is | ast.IsNot) or not (is_symbolic(left) or is_symbolic(right))
        if by_python and isinstance(op, ast.Is | ast.IsNot | ast.Eq | ast.NotEq) and _is_undecided(left, right):
            raise refusal("this cannot be decided when the script is parsed", "Compare single values, with ==.")
        repeats = isinstance(op, ast.Mult) and (isinstance(left, list | tuple) or isinstance(right, list | tuple))
        if name and not repeats and (is_symbolic(left) or is_symbolic(right)):
            return syntax.binary(name, left, right)
        if name and (isinstance(left, Buffer | Alias) or isinstance(right, Buffer | Alias)):
            raise refusal("a whole buffer is not a number", "Index it, as in A[i].")
        if self.budget is not None:
            self._foresee(self.budget, op, left, right)
        return apply(left, right)

    def _foresee(self, budget: Budget, op: ast.AST, left: Any, right: Any) -> None:
        """Refuse an operation whose result would be huge, before it is made."""
        if isinstance(op, ast.Pow | ast.LShift) and isinstance(right, int) and right > _MOST_BITS:
            raise refusal("this number is too large for any dtype")
        if isinstance(op, ast.Mod) and isinstance(left, str):
            raise refusal("text cannot be formatted with %", "Use an f-string.")
        for items, times in ((left, right), (right, left)):
            if isinstance(op, ast.Mult) and isinstance(items, list | tuple | str) and hasattr(times, "__index__"):
                budget.spend(len(items) * operator.index(times))

    def _binop(self, node: ast.BinOp) -> Any:
        return self.operate(node.op, self.value(node.left), self.value(node.right))

    def _unaryop(self, node: ast.UnaryOp) -> Any:
        return lanewise(functools.partial(self._prefixed, node), as_value(self.value(node.operand)))

    def _prefixed(self, node: ast.UnaryOp, value: Any) -> Any:
        if isinstance(node.op, ast.Not):
            return ops.unary("not", forms.condition(value)) if is_symbolic(value) else not value
        if isinstance(node.op, ast.UAdd):
            return syntax.number(value)
        return -syntax.number(value) if isinstance(node.op, ast.USub) else ~syntax.number(value)

    def _logical(self, op: str, values: Iterator[Any]) -> Any:
        result = as_value(next(values))
        while is_symbolic(result) or bool(result) == (op == "and"):
            following = next(values, self)
            if following is self:
                break
            following = as_value(following)
            if isinstance(result, Vector) or isinstance(following, Vector):
                following = lanewise(lambda *pair: self._logical(op, iter(pair)), result, following)
            elif is_symbolic(result) and _is_boolean(result) and _is_boolean(following):
                following = ops.binary(op, forms.condition(result), forms.condition(following))
            elif is_symbolic(result):  # As in Python, the value is one of the operands.
                sides = (following, result) if op == "and" else (result, following)
                following = syntax.conditional("if_then_else", forms.condition(result), *sides)
            result = following
        return result

    def _boolop(self, node: ast.BoolOp) -> Any:
        return self._logical("and" if isinstance(node.op, ast.And) else "or", map(self.value, node.values))

    def _compare(self, node: ast.Compare) -> Any:
        values = self.items([node.left, *node.comparators])
        return self._logical("and", map(self.operate, node.ops, values, values[1:]))

    def _ifexp(self, node: ast.IfExp) -> Any:
        test = self.value(node.test)
        if not is_symbolic(test):
            return self.value(node.body if test else node.orelse)
        return syntax.conditional("if_then_else", test, self.value(node.body), self.value(node.orelse))
