"""Fixtures made by assignment, and running a file's tests."""

import copy
import functools
import inspect
import itertools
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import pytest

from tenloom.base.errors import ArgumentError
from tenloom.classic.tvm.ir.base import assert_structural_equal
from tenloom.ir.passes import Pass
from tenloom.ir.stmt import IRModule, PrimFunc
from tenloom.script import decorators

__all__ = ["CompareBeforeAfter", "fixture", "main", "parameter", "parameters"]

_KEPT_RESULTS = 8
_groups = itertools.count()


def _for_session(function: Callable[..., Any], namespace: Mapping[str, Any], **options: Any) -> Any:
    """Return a fixture that those of any scope can take. In a class, pytest allows that only of a static method."""
    made: Any = staticmethod(function) if "__qualname__" in namespace else function
    return pytest.fixture(scope="session", **options)(made)


def _taking(values: Sequence[Any], ids: Sequence[str] | None, namespace: Mapping[str, Any]) -> Any:
    def each_value(*instance: Any, request: pytest.FixtureRequest) -> Any:
        return request.param

    return _for_session(each_value, namespace, params=list(values), ids=ids)


def parameter(*values: Any, ids: Sequence[str] | None = None, by_dict: Mapping[str, Any] | None = None) -> Any:
    """Return a fixture that takes each value in turn. It is named by the variable that it is assigned to."""
    if by_dict is not None:
        if values or ids:
            raise ArgumentError.here("by_dict gives both the values and their ids", "Pass it alone.")
        values, ids = tuple(by_dict.values()), list(by_dict)
    return _taking(values, ids, sys._getframe(1).f_locals)


def parameters(*value_sets: Sequence[Any], ids: Sequence[str] | None = None) -> list[Any]:
    """Return a fixture for each column of some rows. They go from row to row together."""
    if len({len(row) for row in value_sets}) != 1:
        raise ArgumentError.here("parameters needs rows of one length")
    if ids is None:
        plain = (str, int, float, bool, type(None))
        ids = [
            "-".join(str(item) if isinstance(item, plain) else f"case{number}" for item in row)
            for number, row in enumerate(value_sets)
        ]
    # The columns depend on one fixture of rows, which pytest must find beside them in the module or class.
    rows, namespace = f"_parameter_rows_{next(_groups)}", sys._getframe(1).f_locals
    namespace[rows] = _taking(value_sets, ids, namespace)

    def column(position: int) -> Any:
        def value(*instance: Any, **given: Any) -> Any:
            return given[rows][position]

        kinds = inspect.Parameter
        signature = inspect.Signature([kinds("instance", kinds.VAR_POSITIONAL), kinds(rows, kinds.KEYWORD_ONLY)])
        vars(value)["__signature__"] = signature
        return _for_session(value, namespace)

    return [column(position) for position in range(len(value_sets[0]))]


def _key(value: Any) -> Any:
    try:
        hash(value)
    except TypeError:
        return id(value)
    return type(value), value


def _remembering(function: Callable[..., Any]) -> Callable[..., Any]:
    kept: dict[Any, tuple[Any, Any]] = {}

    @functools.wraps(function)
    def remembered(*instance: Any, **inputs: Any) -> Any:
        key = (*map(type, instance), *map(_key, inputs.values()))
        # The inputs are kept too, so that no other object takes an id that is in a key.
        kept[key] = kept.pop(key) if key in kept else (inputs, function(*instance, **inputs))
        if len(kept) > _KEPT_RESULTS:
            del kept[next(iter(kept))]
        return copy.deepcopy(kept[key][1])

    return remembered


def fixture(func: Callable[..., Any] | None = None, *, cache_return_value: bool = False) -> Any:
    """Make a fixture. With `cache_return_value`, tests that give it the same inputs get copies of one result."""
    if func is None:
        return functools.partial(fixture, cache_return_value=cache_return_value)
    return pytest.fixture(_remembering(func) if cache_return_value else func)


def main() -> NoReturn:
    """Run the tests of the calling file, and exit."""
    plugin = f"{__name__.rpartition('.')[0]}._hooks"
    sys.exit(pytest.main([sys._getframe(1).f_code.co_filename, "-p", plugin, *sys.argv[1:]]))


def _as_fixture(name: str, member: Any) -> Any:
    """Return a fixture for a member of a `CompareBeforeAfter`, unless it is one already."""
    value = member
    if inspect.isfunction(member) and (name == "transform" or "self" in inspect.signature(member).parameters):
        return pytest.fixture(member, name=name)
    if inspect.isfunction(member):
        value = decorators.prim_func(member, private=True)
    elif isinstance(member, type) and not issubclass(member, BaseException):
        members = {key: each for key, each in vars(member).items() if not key.startswith("__")}
        parsed = {key: decorators.prim_func(each) for key, each in members.items() if inspect.isfunction(each)}
        value = decorators.module_of(members | parsed)
    elif not isinstance(member, PrimFunc | IRModule | Pass | type):
        return member
    return pytest.fixture(lambda self: value, name=name)


class CompareBeforeAfter:
    """A test that the pass `transform` turns `before` into `expected`, or raises `expected` if it is an exception.

    Each may be a value, a function in script with no decorator, or a method that returns the value.
    """

    def __init_subclass__(cls) -> None:
        for name in ("before", "expected", "transform"):
            if name in vars(cls):
                setattr(cls, name, _as_fixture(name, vars(cls)[name]))

    def test_compare(self, before: Any, expected: Any, transform: Any) -> None:
        """Apply the pass and compare."""
        module = IRModule({"main": before}) if isinstance(before, PrimFunc) else before
        if isinstance(expected, type):
            with pytest.raises(expected):
                transform(module)
        else:
            after = transform(module)
            assert_structural_equal(after["main"] if isinstance(before, PrimFunc) else after, expected)
