"""Types for calls whose symbolic sizes only have to agree when the function runs, such as `[?, 2] + [3, 2]`."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tenloom.base.errors import ProgramError
from tenloom.ir.expr import ONE
from tenloom.ir.expr import Expr as Scalar
from tenloom.ir.expr import Var as Size
from tenloom.ir.visit import substitute
from tenloom.relay import types
from tenloom.relay.expr import Call, Expr, Var
from tenloom.relay.macros import MacroCall
from tenloom.relay.types import TensorType, TupleType, Type, tensor_types
from tenloom.relay.visit import rewrite

Sizes = Mapping[Any, Scalar]


def is_any(size: Any) -> bool:
    """Tell whether a size comes from `Any()`."""
    return isinstance(size, Size) and size.name == "any"


class _Outline(TensorType):
    """A type with unknown sizes. It equals any type that has `Any()` in their places, and no build sees it."""

    __slots__ = ()
    __hash__ = TensorType.__hash__

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, TensorType) or (self.dtype, len(self.shape)) != (other.dtype, len(other.shape)):
            return False
        return all(a is b or (is_any(a) and is_any(b)) for a, b in zip(self.shape, other.shape, strict=True))


def with_sizes(whole: Type, change: Callable[[Scalar], Any], kind: type[TensorType] = TensorType) -> Type:
    """Return a type with each of its sizes changed."""
    if isinstance(whole, TupleType):
        return TupleType(with_sizes(field, change, kind) for field in whole.fields)
    assert isinstance(whole, TensorType)
    return kind(list(map(change, whole.shape)), whole.dtype)


def loosened(whole: Type, is_known: Callable[[Scalar], bool]) -> Type:
    """Return a type with a new `Any()` for each size that is not known."""
    return with_sizes(whole, lambda size: size if is_known(size) else types.Any(), _Outline)


class Unchecked(MacroCall):
    """A plain call whose sizes are checked once the function is compiled for given shapes."""

    @property
    def expansion(self) -> Expr:
        return Call(self.op, self.args, self.attrs)

    def _type_with(self, sizes: Sizes) -> Type | None:
        kinds = [with_sizes(arg.checked_type, lambda size: substitute(size, sizes)) for arg in self.args]
        try:
            whole: Type = Call(self.op, [Var("x", kind) for kind in kinds], self.attrs).checked_type
        except ProgramError:
            return None
        return whole

    def _guesses(self, unknown: Scalar) -> Iterator[Sizes]:
        """Yield ways in which the sizes might agree: from the right, as in broadcasting, or all being equal."""
        shapes = [kind.shape for arg in self.args for kind in tensor_types(arg.checked_type)]
        columns = list(itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=ONE))
        fixed = [[size for size in column if not size.free and size is not ONE] for column in columns]
        yield {
            symbol: known[0] if known else unknown
            for column, known in zip(columns, fixed, strict=True)
            for size in column
            for symbol in size.free
        }
        symbols = [symbol for shape in shapes for size in shape for symbol in size.free]
        for size in (unknown, *itertools.chain(*fixed)):
            yield dict.fromkeys(symbols, size)

    def _inferred(self) -> Type:
        unknown = types.Any()
        sizes = next((guess for guess in self._guesses(unknown) if self._type_with(guess)), None)
        if sizes is None:
            return super()._inferred()  # It says what is wrong.
        for symbol in list(sizes):  # Keep only the assumptions that are needed.
            fewer = {key: value for key, value in sizes.items() if key is not symbol}
            sizes = fewer if self._type_with(fewer) else sizes
        return loosened(self._type_with(sizes) or super()._inferred(), lambda size: unknown not in size.free)


def typed(graph: Any) -> Any:
    """Return a graph with all its types inferred."""

    def rule(node: Expr, original: Expr) -> Expr:
        if isinstance(node, Call):
            try:
                node.checked_type  # noqa: B018
            except ProgramError:
                node = Unchecked(node.op, node.args, node.attrs)
                node.checked_type  # noqa: B018
        return node

    try:
        graph.checked_type  # noqa: B018
    except ProgramError:
        graph = rewrite(graph, rule)
        graph.checked_type  # noqa: B018
    return graph
