"""The sizes that a trace holds for. Python's branches on a size are decided while tracing, and ONNX keeps one side."""

import functools
import itertools
import math
import operator
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from tenloom import te
from tenloom.ir import ops
from tenloom.ir.expr import TRUE
from tenloom.ir.stmt import Requirement

# By the names of the classes of PyTorch's symbolic expressions.
_OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add, "Mul": operator.mul, "FloorDiv": operator.floordiv, "CleanDiv": operator.floordiv,
    "Mod": operator.mod, "PythonMod": operator.mod, "Max": te.max, "Min": te.min, "And": te.all, "Or": te.any,
    "Equality": operator.eq, "Unequality": operator.ne, "LessThan": operator.le, "StrictLessThan": operator.lt,
    "GreaterThan": operator.ge, "StrictGreaterThan": operator.gt,
}  # fmt: skip
_TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep
# The tracer takes every size to be at least this, to keep clear of broadcasting. Its graphs serve smaller ones too.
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


def _decisions(environment: Any) -> Iterator[tuple[Any, str]]:
    """Yield each condition that the tracer took to be true, and where, if that is known."""
    for guard in environment.guards:
        frame = guard.sloc.framework_loc
        # PyTorch's own guards are about strides and shortcuts, and change no result.
        if not getattr(frame, "filename", _TORCH_FOLDER).startswith(_TORCH_FOLDER):
            yield guard.expr, f" at {os.path.basename(frame.filename)}:{frame.lineno}"
    for each in itertools.chain(*environment.deferred_runtime_asserts.values()):
        yield each.expr, ""


class Guards:
    """What an exported program assumes of the sizes of its inputs, which have `names` in the ONNX model."""

    def __init__(self, traced: Any, names: Sequence[str]) -> None:
        examples = {node.name: node.meta.get("val") for node in traced.graph.nodes if node.op == "placeholder"}
        tensors = [examples.get(name) for name in traced.graph_signature.user_inputs]
        shapes = [each.shape for each in tensors if isinstance(each, torch.Tensor)]
        sizes = {(name, axis): n for name, shape in zip(names, shapes, strict=False) for axis, n in enumerate(shape)}
        nodes = {place: size.node for place, size in sizes.items() if isinstance(size, torch.SymInt)}
        self._places = {node.expr: place for place, node in nodes.items()}
        self._examples = {node.expr: node.hint for node in nodes.values()}
        self._conditions = []
        for size, span in traced.range_constraints.items():
            if size in self._places:
                self._conditions += [(size >= span.lower, ""), *[(size <= span.upper, "")] * bool(span.upper < 2**62)]
        if nodes:
            self._conditions += _decisions(next(iter(nodes.values())).shape_env)

    def requirements(self, shapes: Mapping[str, Sequence[Any]]) -> list[Requirement]:
        """Return the assumptions in terms of the shapes of a graph's inputs."""
        sizes = {size: shapes[name][axis] for size, (name, axis) in self._places.items() if name in shapes}
        found = []
        for condition, where in self._conditions:
            symbols = [each for each in sizes if each in condition.free_symbols]
            if not symbols or _only_excludes_small_sizes(condition):
                continue
            try:
                ours = _translated(condition, sizes)
            except KeyError:
                ours = ops.all_of(ops.convert(sizes[each]) == self._examples[each] for each in symbols)
            if ours is not TRUE:
                found.append(Requirement(ours, f"PyTorch traced the module for {ours}{where}"))
        return found
