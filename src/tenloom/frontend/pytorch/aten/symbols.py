"""PyTorch's symbolic numbers in Tenloom's terms.

An integer or a condition becomes a size expression, and a float becomes a float64 tensor of no dimensions.
"""

import contextlib
import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from tenloom import relay, te
from tenloom.frontend.data_sizes import SizeReader
from tenloom.frontend.errors import UnsupportedError
from tenloom.frontend.folding import tensor_of
from tenloom.frontend.sizes import Shape, Size
from tenloom.frontend.tensors import cast
from tenloom.ir import ops
from tenloom.ir.expr import Expr

SYMBOLIC = torch.SymInt, torch.SymFloat, torch.SymBool

# By the names of the classes of SymPy's and PyTorch's expressions.
_OF_SIZES: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add, "Mul": operator.mul, "FloorDiv": operator.floordiv, "CleanDiv": operator.floordiv,
    "CeilDiv": te.ceildiv, "Mod": operator.mod, "PythonMod": operator.mod, "Max": te.max, "Min": te.min,
    "And": te.all, "Or": te.any, "Equality": operator.eq, "Unequality": operator.ne, "LessThan": operator.le,
    "StrictLessThan": operator.lt, "GreaterThan": operator.ge, "StrictGreaterThan": operator.gt,
}  # fmt: skip
_OF_FLOATS = {
    "Add": "add", "Mul": "multiply", "IntTrueDiv": "divide", "FloatTrueDiv": "divide", "FloatPow": "power",
    "Pow": "power", "PowByNatural": "power", "Max": "maximum", "Min": "minimum", "Abs": "abs", "ToFloat": "copy",
    "TruncToInt": "trunc", "TruncToFloat": "trunc", "FloorToInt": "floor", "CeilToInt": "ceil", "RoundToInt": "round",
    "floor": "floor", "ceiling": "ceil", "Equality": "equal", "Unequality": "not_equal", "LessThan": "less_equal",
    "StrictLessThan": "less", "GreaterThan": "greater_equal", "StrictGreaterThan": "greater",
    **{f"OpaqueUnaryFn_{name}": name for name in ("sqrt", "exp", "log", "log2", "sin", "cos", "tan", "tanh")},
}  # fmt: skip


class UnknownSymbol(UnsupportedError):
    """An expression has a symbol that nothing has defined yet, or a function with no counterpart here."""


def as_tensor(value: Any, dtype: str) -> relay.Expr:
    """Return a tensor, a size or a number as a tensor of a dtype. Integers wrap, as in PyTorch."""
    if isinstance(value, relay.Expr):
        return cast(value, dtype)
    if isinstance(value, Expr):
        return cast(tensor_of([value], (), "bool" if value.dtype == "bool" else "int64"), dtype)
    with np.errstate(all="ignore"):
        return relay.Constant(np.asarray(value).astype(dtype))


class Symbols:
    """What each of PyTorch's expressions stands for. The first size that is seen to equal one gives its form."""

    def __init__(self, reader: SizeReader) -> None:
        self._reader, self._sizes = reader, reader.sizes
        self._known: dict[Any, Any] = {}

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Forget afterwards what is learned inside."""
        outer = dict(self._known)
        try:
            yield
        finally:
            self._known = outer

    def define(self, expr: Any, value: Any) -> None:
        """Say what a symbol or an expression stands for, unless that is known."""
        self._known.setdefault(expr, value)

    def define_shape(self, example: torch.Tensor, shape: Shape) -> None:
        """Define each symbol that is one of a traced tensor's sizes."""
        for traced, size in zip(example.shape, shape, strict=True):
            if isinstance(traced, torch.SymInt) and traced.node.expr.is_Symbol:
                self.define(traced.node.expr, size)

    def value(self, number: Any) -> Any:
        """Translate a number, symbolic or not."""
        return self.translated(number.node.expr) if isinstance(number, SYMBOLIC) else number

    def translated(self, expr: Any) -> Any:
        """Translate a SymPy expression."""
        if expr not in self._known:
            self._known[expr] = self._translate(expr)
        return self._known[expr]

    def _translate(self, expr: Any) -> Any:
        name = type(expr).__name__
        if name in ("BooleanTrue", "BooleanFalse"):
            return bool(expr)
        if getattr(expr, "is_Number", False):
            return int(expr) if expr.is_Integer else float(expr)
        if name == "Piecewise":
            return self._chosen(expr.args)
        args = [self.translated(arg) for arg in expr.args]
        if not any(isinstance(arg, relay.Expr | float) for arg in args):
            if name in _OF_SIZES:
                return self._of_sizes(name, args)
            if name in ("Pow", "PowByNatural") and isinstance(args[1], int) and args[1] >= 0:
                return self._sizes.simplify(math.prod([args[0]] * args[1]))
            if name in ("Not", "Abs", "Identity"):
                x = ops.convert(args[0])
                return self._sizes.simplify(
                    ~ops.cast("bool", x) if name == "Not" else te.max(x, -x) if name == "Abs" else x
                )
        if name not in _OF_FLOATS:
            raise UnknownSymbol(f"the symbolic value {expr} is not supported")
        function, floats = relay.get_operator(_OF_FLOATS[name]), [as_tensor(arg, "float64") for arg in args]
        result = function(*floats) if len(floats) == 1 else functools.reduce(function, floats)
        if expr.is_Relational:
            return self._reader.read(result)[0] != 0
        return self._reader.read(result, signed=True)[0] if expr.is_integer else result

    def _of_sizes(self, name: str, args: Sequence[Size]) -> Size:
        operands = [ops.cast("bool", arg) if name in ("And", "Or") else ops.convert(arg) for arg in args]
        return self._sizes.simplify(ops.convert(functools.reduce(_OF_SIZES[name], operands)))

    def _chosen(self, cases: Sequence[Any]) -> Size:
        value, condition = map(self.translated, cases[0].args)
        if len(cases) == 1:
            return value
        return self._sizes.simplify(
            ops.conditional("select", ops.cast("bool", condition), value, self._chosen(cases[1:]))
        )

    def agreed(self, traced: Any, own: Size, *, keeps_form: bool = False) -> Size:
        """Require a size to be what PyTorch traced, or let it define that, and return the form to use."""
        expr = traced.node.expr if isinstance(traced, SYMBOLIC) else None
        is_new = expr is not None and not expr.is_Number and expr not in self._known
        try:
            size = self.value(traced)
        except UnknownSymbol:
            self._solve(expr, own)
            size = own
        if not self._sizes.are_equal(own, size):
            self._sizes.common(own, size, "for its size to be the one that PyTorch traced")
        if is_new and keeps_form:
            size = self._known[expr] = own
        return size

    def _solve(self, expr: Any, own: Size) -> None:
        """Define an expression, and its symbol too if it is a multiple of one plus a constant."""
        offset, term = expr.as_coeff_Add()
        factor, symbol = term.as_coeff_Mul()
        self._known[expr] = own
        if symbol.is_Symbol and symbol is not expr and factor.is_Integer and offset.is_Integer:
            self._sizes.require((own - int(offset)) % int(factor) == 0, f"for a size to be {expr}")
            self._known[symbol] = self._sizes.simplify((own - int(offset)) // int(factor))

    def shape(self, example: torch.Tensor) -> Shape:
        """Return the shape that PyTorch traced."""
        return tuple(map(self.value, example.shape))
