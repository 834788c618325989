"""The sizes that a trace holds for. Python's branches on a size are decided while tracing, and ONNX keeps one side."""

import contextlib
import functools
import itertools
import math
import operator
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any
from unittest import mock

import torch

from tenloom import te
from tenloom.ir import ops
from tenloom.ir.expr import TRUE
from tenloom.ir.stmt import Requirement

Decision = tuple[Any, str]  # A condition in PyTorch's symbols, and where it was met.

# By the names of the classes of PyTorch's symbolic expressions.
_OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add, "Mul": operator.mul, "FloorDiv": operator.floordiv, "CleanDiv": operator.floordiv,
    "Mod": operator.mod, "PythonMod": operator.mod, "Max": te.max, "Min": te.min, "And": te.all, "Or": te.any,
    "Equality": operator.eq, "Unequality": operator.ne, "LessThan": operator.le, "StrictLessThan": operator.lt,
    "GreaterThan": operator.ge, "StrictGreaterThan": operator.gt,
}  # fmt: skip
_TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep
# The tracer takes every size to be at least this, to keep clear of broadcasting. `Trials` tries the smaller ones.
_ASSUMED_LEAST = 2


def _translated(expr: Any, sizes: Mapping[Any, Any]) -> Any:
    """Raises `KeyError` for what has no counterpart here."""
    if expr.is_Integer or expr.is_Symbol:
        return ops.convert(int(expr) if expr.is_Integer else sizes[expr])
    if expr.is_Pow and expr.exp.is_Integer and expr.exp > 0:
        return math.prod([_translated(expr.base, sizes)] * int(expr.exp))
    return functools.reduce(_OPERATIONS[type(expr).__name__], [_translated(arg, sizes) for arg in expr.args])


def _only_excludes_small_sizes(condition: Any) -> bool:
    if not condition.is_Relational:
        return False
    condition = condition.reversed if condition.lhs.is_Integer else condition
    if not condition.rhs.is_Integer or "Mod" in type(condition.lhs).__name__:
        return False
    return condition.rel_op in ("!=", ">", ">=") and bool(
        0 <= condition.rhs < _ASSUMED_LEAST + (condition.rel_op == ">=")
    )


def _at(path: str, line: int) -> str:
    return f" at {os.path.basename(path)}:{line}"


def _decisions(environment: Any) -> Iterator[Decision]:
    """Yield each condition that the tracer took to be true, and where, if that is known."""
    for guard in environment.guards:
        frame = guard.sloc.framework_loc
        # PyTorch's own guards are about strides and shortcuts, and change no result.
        if not getattr(frame, "filename", _TORCH_FOLDER).startswith(_TORCH_FOLDER):
            yield guard.expr, _at(frame.filename, frame.lineno)
    for each in itertools.chain(*environment.deferred_runtime_asserts.values()):
        yield each.expr, ""


@contextlib.contextmanager
def watching_branches() -> Iterator[list[Decision]]:
    """Collect the conditions on sizes that Python code outside PyTorch branches on, as they were decided.

    The tracer's own records do not tell `if n > 1` from what it assumes of every size.
    """
    branches: list[Decision] = []
    decide = torch.SymBool.__bool__

    def decide_and_note(condition: Any) -> bool:
        expr, frame = condition.node.expr, sys._getframe(1)
        outcome = bool(decide(condition))
        while frame.f_code.co_name == "__bool__" and frame.f_back:  # As in `if n:`.
            frame = frame.f_back
        # Code that PyTorch generates belongs to no module.
        if frame.f_globals.get("__name__", "torch").partition(".")[0] != "torch":
            branches.append((expr if outcome else ~expr, _at(frame.f_code.co_filename, frame.f_lineno)))
        return outcome

    with mock.patch.object(torch.SymBool, "__bool__", decide_and_note):
        yield branches


class Guards:
    """What an exported program assumes of the sizes of its inputs, which have `names` in the ONNX model."""

    def __init__(self, traced: Any, names: Sequence[str], branches: Sequence[Decision]) -> None:
        examples = {node.name: node.meta.get("val") for node in traced.graph.nodes if node.op == "placeholder"}
        tensors = [examples.get(name) for name in traced.graph_signature.user_inputs]
        shapes = [each.shape for each in tensors if isinstance(each, torch.Tensor)]
        sizes = {(name, axis): n for name, shape in zip(names, shapes, strict=False) for axis, n in enumerate(shape)}
        nodes = {place: size.node for place, size in sizes.items() if isinstance(size, torch.SymInt)}
        self._places = {node.expr: place for place, node in nodes.items()}
        self._excluded: list[tuple[tuple[str, int], int]] = []
        self._examples = {node.expr: node.hint for node in nodes.values()}
        self._conditions = []
        for size, span in traced.range_constraints.items():
            if size in self._places:
                self._conditions += [(size >= span.lower, ""), *[(size <= span.upper, "")] * bool(span.upper < 2**62)]
        if nodes:
            environment = next(iter(nodes.values())).shape_env
            self._conditions += _decisions(environment)
            self._conditions = [each for each in self._conditions if not _only_excludes_small_sizes(each[0])]
            self._conditions[:0] = [(environment.replace(condition), where) for condition, where in branches]

    def exclude(self, sizes: Iterable[tuple[tuple[str, int], int]]) -> None:
        """Refuse some sizes too, each of one axis of an input."""
        self._excluded += sizes

    def requirements(self, shapes: Mapping[str, Sequence[Any]]) -> list[Requirement]:
        """Return the assumptions in terms of the shapes of a graph's inputs."""
        sizes = {size: shapes[name][axis] for size, (name, axis) in self._places.items() if name in shapes}
        found = []
        for condition, where in self._conditions:
            symbols = [each for each in sizes if each in condition.free_symbols]
            if not symbols:
                continue
            try:
                ours = _translated(condition, sizes)
            except KeyError:
                ours = ops.all_of(ops.convert(sizes[each]) == self._examples[each] for each in symbols)
            if ours is not TRUE:
                found.append(Requirement(ours, f"PyTorch traced the module for {ours}{where}"))
        for (name, axis), size in self._excluded:
            if name in shapes and (ours := ops.convert(shapes[name][axis]) != size) is not TRUE:
                found.append(Requirement(ours, f"PyTorch traced the module for {ours}, and it differs at {size}"))
        return found
