"""The conditions on sizes under which a trace is what its module computes."""

import contextlib
import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any
from unittest import mock

import torch

from tenloom.frontend.pytorch.aten.graph import Import
from tenloom.frontend.pytorch.aten.node import traced
from tenloom.frontend.pytorch.aten.symbols import UnknownSymbol
from tenloom.ir import ops

Decision = tuple[Any, str]  # A condition in PyTorch's symbols, and where it was met.

_TORCH = os.path.dirname(torch.__file__) + os.sep
# What is decided in these is about strides and shortcuts, and changes no result.
_METADATA = tuple(_TORCH + each for each in ("_prims_common", "_subclasses"))
# The tracer takes every size to be at least this, to keep clear of broadcasting. `trials` tries the smaller ones.
ASSUMED_LEAST = 2


def _only_excludes_small_sizes(condition: Any) -> bool:
    if type(condition).__name__ in ("And", "Or"):
        return (all if type(condition).__name__ == "And" else any)(map(_only_excludes_small_sizes, condition.args))
    if not condition.is_Relational:
        return False
    condition = condition.reversed if condition.lhs.is_Integer else condition
    if not condition.rhs.is_Integer or "Mod" in type(condition.lhs).__name__:
        return False
    return condition.rel_op in ("!=", ">", ">=") and bool(
        0 <= condition.rhs < ASSUMED_LEAST + (condition.rel_op == ">=")
    )


def _at(path: str, line: int) -> str:
    return "" if path.startswith((_TORCH, "<")) else f" at {os.path.basename(path)}:{line}"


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
    """What an exported program assumes of the sizes of its inputs."""

    def __init__(self, program: Any, branches: Sequence[Decision]) -> None:
        examples = map(traced, program.graph.find_nodes(op="placeholder"))
        sizes = [size for each in examples if isinstance(each, torch.Tensor) for size in each.shape]
        nodes = [size.node for size in sizes if isinstance(size, torch.SymInt)]
        self._environment = nodes[0].shape_env if nodes else None
        self._ranges, self._branches = program.range_constraints, branches

    def conditions(self) -> dict[Any, str]:
        """Return each condition, and where it was met. Decomposing an operator may add some."""
        environment = self._environment
        if environment is None:
            return {}
        found: list[Decision] = []
        for guard in environment.guards:
            frame = guard.sloc.framework_loc
            path = getattr(frame, "filename", _TORCH)
            if not path.startswith(_METADATA):
                found.append((guard.expr, _at(path, getattr(frame, "lineno", 0))))
        for size, span in self._ranges.items():
            found += [(size >= span.lower, ""), *[(size <= span.upper, "")] * bool(span.upper < 2**62)]
        found = [*self._branches, *(each for each in found if not _only_excludes_small_sizes(each[0]))]
        replaced = {environment.replace(condition): where for condition, where in reversed(found)}
        backed = environment.backed_var_to_val.keys()
        return {x: where for x, where in reversed(replaced.items()) if x.free_symbols and x.free_symbols <= backed}

    def require(self, made: Import) -> None:
        """Make a model refuse the sizes that the trace does not hold for."""
        made.sizes.subject = "the module"
        for condition, where in self.conditions().items():
            assert self._environment is not None
            try:
                tests = [made.symbols.translated(condition)]
            except UnknownSymbol:
                hints = self._environment.backed_var_to_val
                tests = [made.symbols.translated(x) == int(hints[x]) for x in sorted(condition.free_symbols, key=str)]
            for test in tests:
                made.sizes.require(ops.cast("bool", test), f"to be what PyTorch traced{where}")
