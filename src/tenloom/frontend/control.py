"""Imports branches and loops, for any format. Their bodies are callbacks, which may be called more than once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tenloom import relay
from tenloom.base.errors import ProgramError
from tenloom.base.limits import MAX_SIZE
from tenloom.frontend.data_sizes import SizeReader
from tenloom.frontend.errors import UnsupportedError
from tenloom.frontend.folding import OPAQUE, InnerVar, tensor_of
from tenloom.frontend.sizes import Size, dtype_of, rank_of, replaced, shape_of
from tenloom.frontend.tensors import cast, reshaped
from tenloom.ir import ops
from tenloom.ir.expr import FALSE, SizeVar
from tenloom.ir.expr import Expr as Scalar
from tenloom.ir.stmt import Requirement
from tenloom.relay.control import Branch, HostOp, Loop, closed_over, results_of, size_name
from tenloom.relay.expr import next_serial

Values = Sequence[relay.Expr]


class RanksDiffer(UnsupportedError):
    """The sides of a branch give tensors of different ranks, so the rest of the graph would differ too."""


class Trip(NamedTuple):
    """What a loop's body gives: whether to go on, if it says, the next carried values, and the rows to collect."""

    again: relay.Expr | None
    carried: Values
    rows: Values = ()


def _function(reader: SizeReader, params: Sequence[relay.Var], results: Values) -> relay.Function:
    sizes = reader.sizes
    return relay.Function(params, relay.Tuple(results), requirements=sizes.requirements, definitions=sizes.definitions)


def _closed(
    reader: SizeReader, functions: Sequence[relay.Function], mark: int
) -> tuple[list[relay.Function], list[relay.Expr]]:
    # What comes from weights alone stays inside, where it can be packed.
    return closed_over(functions, lambda node: node._serial < mark and bool(reader.inputs_behind(node)))


def _results(reader: SizeReader, node: HostOp) -> list[relay.Expr]:
    if node.sizes:
        reader.sizes.definitions.append(node)
        reader.sizes.from_data.update(dict.fromkeys(node.sizes, reader.inputs_behind(node)))
    return list(node)


def branch(
    reader: SizeReader, condition: relay.Expr, if_true: Callable[[], Values], if_false: Callable[[], Values]
) -> list[relay.Expr]:
    """Return the tensors that one of two callbacks gives. One that does not fit the sizes fails only if it is taken."""
    sizes, flag, subject = reader.sizes, reshaped(cast(condition, "bool"), ()), reader.sizes.subject
    symbolic = reader.evaluate(flag)
    test = None if symbolic is None else ops.cast("bool", symbolic.item())
    if test is not None and (decided := sizes.decision(test)) is not None:
        return list((if_true if decided else if_false)())
    mark, functions, errors = next_serial(), [], []
    for side, holds in ((if_true, test), (if_false, None if test is None else ~test)):
        with reader.scope():
            if holds is not None:
                sizes.assume(holds)
            try:
                functions.append(_function(reader, [], side()))
            except UnsupportedError:
                raise
            except ProgramError as error:
                errors.append(error)
                functions.append(
                    relay.Function([], relay.Tuple([]), requirements=[Requirement(FALSE, f"{subject}: {error}")])
                )
    sizes.subject = subject
    if len(errors) == 2:
        raise errors[0]
    if errors and test is not None:
        works = bool(results_of(functions[0]))
        sizes.require(test if works else ~test, f"to take the one branch that fits ({errors[0]})")
        return list((if_true if works else if_false)())
    for first, second in () if errors else zip(*map(results_of, functions), strict=True):
        if len(first.shape) != len(second.shape):
            raise RanksDiffer(f"whether it gives {first} or {second} depends on data, and a rank cannot")
    (first_side, second_side), arguments = _closed(reader, functions, mark)
    return _results(reader, Branch(flag if test is None else test, first_side, second_side, arguments))


def _is_true(reader: SizeReader, flag: relay.Expr | None) -> bool:
    known = np.array(True) if flag is None else reader.evaluate(flag)
    return known is not None and known.dtype != object and bool(known.item())


def _all(flags: Sequence[relay.Expr | None]) -> relay.Expr:
    first, *others = [reshaped(flag, ()) for flag in flags if flag is not None] or [relay.Constant(np.array(True))]
    return relay.logical_and(first, _all(others)) if others else first


def _changing(reader: SizeReader, params: Values, results: Values, free: set[Scalar]) -> list[tuple[int, int]]:
    """Return the positions and the axes of the carried dimensions that a trip changes, beside those that are `free`."""
    found = []
    for at, (old, new) in enumerate(zip(params, results, strict=True)):
        if (dtype_of(old), rank_of(old)) != (dtype_of(new), rank_of(new)):
            raise UnsupportedError(
                f"a trip turns {old.checked_type} into {new.checked_type}, but a dtype and a rank must stay"
            )
        pairs = enumerate(zip(shape_of(old), shape_of(new), strict=True))
        found += [(at, axis) for axis, (a, b) in pairs if a not in free and not reader.sizes.are_equal(a, b)]
    return found


def loop(
    reader: SizeReader,
    body: Callable[[SizeVar, Values], Trip],
    initial: Values,
    trips: Size | relay.Expr | None,
    going: relay.Expr | None = None,
) -> tuple[list[relay.Expr], list[relay.Expr]]:
    """Return a loop's last carried values and its collected ones.

    It makes at most `trips`, which is a size or a tensor, for as long as `going` and then each `again` is true.
    """
    sizes, subject = reader.sizes, reader.sizes.subject
    counter, shapes, free = SizeVar(size_name("trip"), "int64"), [shape_of(x) for x in initial], set[Scalar]()
    limit = cast(trips, "int64") if isinstance(trips, relay.Expr) else None
    is_endless = trips is None or limit is not None or (isinstance(trips, int) and trips >= MAX_SIZE)
    most = None if is_endless else ops.convert(sizes.greatest(trips, 0))
    while True:
        mark = next_serial()
        params = [
            InnerVar("carried", relay.TensorType(shape, dtype_of(x))) for shape, x in zip(shapes, initial, strict=True)
        ]
        with reader.scope():
            sizes.counters.append(counter)
            if most is not None and not sizes.holds(most <= 0):
                sizes.assume(counter < most)
            again, carried, rows = body(counter, params)
            sizes.subject = subject
            changing = _changing(reader, params, carried, free)
            if not changing:
                stops = limit is not None or not (_is_true(reader, going) and _is_true(reader, again))
                kept = [
                    [b if a in free else a for a, b in zip(shape, shape_of(x), strict=True)]
                    for shape, x in zip(shapes, carried, strict=True)
                ]
                carried = [sizes.conform(x, shape, "a carried value") for x, shape in zip(carried, kept, strict=True)]
                flags = [_all([again, limit and relay.less(tensor_of([counter + 1], ()), limit)])] * stops
                own = [InnerVar("going", relay.TensorType((), "bool"))] * stops
                function = _function(reader, [*own, *params], [*flags, *carried, *rows])
                break
        for at, axis in changing:
            free.add(size := SizeVar(size_name(f"size{len(free)}"), "int64"))
            shapes[at], sizes.from_data[size] = replaced(shapes[at], axis, size), frozenset([OPAQUE])
    if most is None and not stops:
        raise ProgramError("it never ends, since it has neither a trip count nor a condition that can fail")
    first = [_all([going, limit and relay.greater(limit, relay.const(0, "int64"))])] * stops
    (function,), arguments = _closed(reader, [function], mark)
    results = _results(reader, Loop(function, [*first, *initial], arguments, counter, most, stops=stops))[stops:]
    return results[: len(initial)], results[len(initial) :]
