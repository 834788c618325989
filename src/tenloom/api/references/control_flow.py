"""Runs the branches and the loops of a relay graph in Python, for the reference that `check` compares with."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tenloom import relay
from tenloom.base import dtypes
from tenloom.base.errors import ArgumentError
from tenloom.base.limits import MAX_SIZE
from tenloom.ir.expr import Expr, Var, index_const
from tenloom.ir.visit import substitute
from tenloom.relay.control import Branch, HostOp, Loop, ReadSizes

Sizes = dict[Var, int]
# Gives the tensors of a function, for its arguments and the sizes so far.
Call = Callable[[relay.Function, Sequence[Any], Sizes], list[Any]]


def _number(size: Expr, sizes: Sizes) -> int:
    return int(substitute(size, {var: index_const(sizes[var]) for var in size.free}))  # type: ignore[call-overload,no-any-return]


def _bind_sizes(node: HostOp, kinds: Sequence[Any], arrays: Sequence[Any], sizes: Sizes) -> None:
    for kind, array in zip(kinds, arrays, strict=True):
        sizes.update(
            (size, value) for size, value in zip(kind.shape, array.shape, strict=True) if size in set(node.sizes)
        )


def _run_loop(node: Loop, operands: Sequence[Any], sizes: Sizes, call: Call) -> list[Any]:
    carried, rows, kinds = list(operands[: node.carried]), [], node.checked_type.fields
    for trip in itertools.count() if node.trips is None else range(_number(node.trips, sizes)):
        if node.stops and not carried[0]:
            break
        inner = {**sizes, node.counter: trip}
        _bind_sizes(node, kinds[: node.carried], carried, inner)
        results = call(node.functions[0], [*carried, *operands[node.carried :]], inner)
        carried = results[: node.carried]
        rows.append(results[node.carried :])
    nothing = sizes | dict.fromkeys(node.sizes, 0)
    empty = (
        np.zeros([_number(x, nothing) for x in kind.shape], dtypes.to_numpy(kind.dtype))
        for kind in kinds[node.carried :]
    )
    return [*carried, *(map(np.stack, zip(*rows, strict=True)) if rows else empty)]


def run_host_op(node: HostOp, operands: Sequence[Any], sizes: Sizes, call: Call) -> list[Any]:
    """Return a node's tensors, and add the sizes that it defines."""
    if isinstance(node, ReadSizes):
        sizes.update(
            (var, int(np.clip(operands[0].flat[at], -MAX_SIZE, MAX_SIZE))) for var, at in node.positions.items()
        )
        return []
    if isinstance(node, Branch):
        holds, arguments = (operands[0], operands[1:]) if node.test is None else (_number(node.test, sizes), operands)
        function = node.functions[0 if holds else 1]
        if not (results := call(function, arguments, dict(sizes))) and function.requirements:
            raise ArgumentError(function.requirements[0].message)
    else:
        assert isinstance(node, Loop)
        results = _run_loop(node, operands, sizes, call)
    _bind_sizes(node, node.checked_type.fields, results, sizes)
    return results
