"""Variables: what a model keeps from run to run, and carries through its branches and loops."""

import contextlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from tenloom import relay
from tenloom.base import dtypes
from tenloom.base.errors import ProgramError
from tenloom.frontend.errors import UnsupportedError
from tenloom.frontend.folding import InnerVar
from tenloom.frontend.sizes import Sizes, dtype_of, is_fixed, shape_of
from tenloom.frontend.tflite.files import Array
from tenloom.relay.visit import post_order

_Result = TypeVar("_Result")
_RELATIVE = ".xor_initial"
_ENDINGS = ("", ".next", _RELATIVE, f"{_RELATIVE}.next")


class Handle(NamedTuple):
    """Names a variable. Those with one `key` are the same."""

    name: str
    key: Hashable


class States(NamedTuple):
    """The parameters that are state, with their next values, and the others, with the constants that they are."""

    kept: dict[relay.Var, relay.Expr]
    replaced: dict[relay.Var, relay.Expr]


class _NotCarried(Exception):
    """A body assigns variables that its branch or its loop does not carry yet."""

    def __init__(self, values: dict[Handle, relay.Expr]) -> None:
        self.values = values


class _State:
    """State starts as zero bits, so a variable that does not is held as the bits that differ from its first value."""

    def __init__(self, name: str, first: Array) -> None:
        bits = f"uint{8 * first.itemsize}" if first.dtype.name in dtypes.FLOATS else first.dtype.name
        self._dtype, self._first = first.dtype.name, first.view(bits)
        self._is_relative = bool(self._first.any())
        name += _RELATIVE * self._is_relative
        self.param = InnerVar(name, relay.TensorType(first.shape, bits if self._is_relative else self._dtype))
        self.at_start = _as(self.stored(self.param), self._dtype)

    def stored(self, value: relay.Expr) -> relay.Expr:
        if not self._is_relative:
            return value
        is_uniform = np.all(self._first == self._first.flat[0])
        first = relay.Constant(np.array(self._first.flat[0]) if is_uniform else self._first)
        differing = relay.not_equal if self._dtype == "bool" else relay.bitwise_xor
        return differing(_as(value, self._first.dtype.name), first)


def _as(value: relay.Expr, dtype: str) -> relay.Expr:
    return value if dtype_of(value) == dtype else relay.reinterpret(value, dtype)


class Variables:
    """The value of each variable at the point that an import has reached. No state takes one of the `names`."""

    def __init__(self, sizes: Sizes, names: Sequence[str]) -> None:
        self._sizes, self._names = sizes, set(names)
        self._states: dict[Handle, _State] = {}
        self._assigned: dict[Handle, relay.Expr] = {}

    def __contains__(self, handle: Handle) -> bool:
        return handle in self._states or handle in self._assigned

    def declare(self, handle: Handle, first: Array) -> None:
        """Give a variable the value that it has before the first run."""
        name, count = handle.name or "variable", 1
        while not self._names.isdisjoint(name + ending for ending in _ENDINGS):
            name, count = f"{handle.name or 'variable'}_{count}", count + 1
        self._names |= {name + ending for ending in _ENDINGS}
        self._states[handle] = _State(name, first)

    def read(self, handle: Handle) -> relay.Expr:
        """Return a variable's value."""
        if handle not in self:
            raise ProgramError(f"the variable {handle.name!r} is read before it is assigned")
        return self._assigned[handle] if handle in self._assigned else self._states[handle].at_start

    def assign(self, handle: Handle, value: relay.Expr) -> None:
        """Give a variable a value. One that has had a first value keeps its shape."""
        if handle in self._states:
            first, own = self._states[handle].at_start, shape_of(value)
            differs = any(is_fixed(a) and a != b for a, b in zip(own, shape_of(first), strict=False))
            if differs or (dtype_of(value), len(own)) != (dtype_of(first), len(shape_of(first))):
                raise UnsupportedError(f"that turns a variable of {first.checked_type} into {value.checked_type}")
            value = self._sizes.conform(value, shape_of(first), f"the variable {handle.name!r}")
        self._assigned[handle] = value

    @contextlib.contextmanager
    def apart(self) -> Iterator[dict[Handle, relay.Expr]]:
        """Collect what is assigned inside, and undo it."""
        before, changes = dict(self._assigned), dict[Handle, relay.Expr]()
        try:
            yield changes
            changes.update((each, value) for each, value in self._assigned.items() if value is not before.get(each))
        finally:
            self._assigned = before

    def within(
        self, carried: dict[Handle, relay.Expr], body: Callable[[], _Result]
    ) -> tuple[_Result, list[relay.Expr]]:
        """Import a body that starts with some values of the carried variables. Also return those that it ends with."""
        with self.apart() as changes:
            self._assigned |= carried
            result, ends = body(), list(map(self.read, carried))
        if missing := {each: value for each, value in changes.items() if each not in carried}:
            raise _NotCarried(missing)
        return result, ends

    def carrying(self, convert: Callable[[dict[Handle, relay.Expr]], list[relay.Expr]]) -> list[relay.Expr]:
        """Import a branch or a loop, again whenever its bodies, which run `within`, prove to assign more variables.

        `convert` is given their values beforehand, and returns its own results and then their values afterwards.
        """
        handles: list[Handle] = []
        while True:
            try:
                results = convert({each: self.read(each) for each in handles})
                break
            except _NotCarried as missing:
                handles += missing.values
                for handle, value in missing.values.items():
                    if handle in self:
                        continue
                    if not is_fixed(*shape_of(value)):
                        raise UnsupportedError("that gives a variable a shape which is not fixed") from None
                    self.declare(handle, np.zeros(shape_of(value), dtypes.to_numpy(dtype_of(value))))
        own = len(results) - len(handles)
        for handle, value in zip(handles, results[own:], strict=True):
            self.assign(handle, value)
        return results[:own]

    def states(self, results: Sequence[relay.Expr]) -> States:
        """Sort out the parameters at the end of a run. A variable that never changes, or is never read, is no state."""
        later = {x.param: x.stored(self._assigned[each]) for each, x in self._states.items() if each in self._assigned}
        seen, pending = set[relay.Expr](), list(results)
        while pending:
            found = post_order(relay.Tuple(pending), lambda node: node not in seen)
            seen.update(found)
            pending = [later[node] for node in found if isinstance(node, relay.Var) and node in later]
        kept: dict[relay.Var, relay.Expr] = {param: value for param, value in later.items() if param in seen}
        others = [each.param for each in self._states.values() if each.param not in kept]
        return States(kept, {x: relay.Constant(np.zeros(shape_of(x), dtypes.to_numpy(dtype_of(x)))) for x in others})
