"""The keys of tuning records. Stored records depend on these texts, so they must never change."""

import hashlib
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from tenloom.base.limits import deep_recursion
from tenloom.ir.expr import Expr, FloatImm, IntImm, Load, StringImm, Var
from tenloom.ir.stmt import Buffer, PrimFunc, Store
from tenloom.ir.visit import children, own_expressions, statements
from tenloom.target.machine import Machine
from tenloom.te.extern import ExternOp
from tenloom.te.tensor import ComputeOp, Tensor, post_order


class Workload(NamedTuple):
    """A computation, apart from its names. Those of one `family` differ only in their `extents`."""

    key: str
    family: str
    extents: tuple[int, ...]


class _Outline:
    """Lists a program's parts, each in terms of those before it."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._numbers: dict[int, int] = {}
        self._skeleton: list[str] = []
        self._extents: list[int] = []

    def add(self, thing: object, *parts: object) -> int:
        number = self._numbers[id(thing)] = len(self._lines)
        self._lines.append(ascii(parts))
        return number

    def array(self, array: Tensor | Buffer, *role: object) -> int:
        if id(array) not in self._numbers:
            self.add(array, "array", array.dtype, self.listed(array.shape), *role)
            self._skeleton.append(f"{array.dtype}[{len(array.shape)}]")
            self.measure(array.shape)
        return self._numbers[id(array)]

    def measure(self, extents: Iterable[Expr]) -> None:
        self._extents += [extent.value if isinstance(extent, IntImm) else 0 for extent in extents]

    def _number(self, expr: Expr) -> int:
        if id(expr) in self._numbers:
            return self._numbers[id(expr)]
        detail: object = None
        if isinstance(expr, IntImm | FloatImm | StringImm):
            detail = expr.value
        elif isinstance(expr, Load):
            detail = self.array(expr.source)
        elif not expr.is_index and expr.dtype != "bool":
            self._skeleton.append(expr.op)
        return self.add(expr, expr.op, "index" if expr.is_index else expr.dtype, detail, self.listed(expr.args))

    def listed(self, exprs: Iterable[Expr]) -> list[int]:
        return [self._number(expr) for expr in exprs]

    def body(self, root: Any) -> None:
        for stmt in statements(root):
            written = self.array(stmt.buffer) if isinstance(stmt, Store) else None
            bound = self.listed(
                [stmt.var] if hasattr(stmt, "var") else [axis.var for axis in getattr(stmt, "axes", ())]
            )
            self.add(stmt, type(stmt).__name__, len(children(stmt)), written, bound, self.listed(own_expressions(stmt)))

    def workload(self, *results: object) -> Workload:
        def digest(lines: Sequence[str]) -> str:
            return hashlib.sha256("\n".join(lines).encode()).hexdigest()[:24]

        return Workload(digest([*self._lines, ascii(results)]), digest(self._skeleton), tuple(self._extents))


@deep_recursion()
def workload_of(outputs: Sequence[Tensor], constants: Collection[Tensor] = ()) -> Workload:
    """Identify the program that computes `outputs`, in which the inputs among `constants` are known beforehand."""
    outline = _Outline()
    for op in post_order(tensor.op for tensor in outputs):
        reads = [outline.array(tensor) for tensor in op.input_tensors]
        if isinstance(op, ComputeOp):
            formula, combiner = op.formula, op.formula.combiner
            axes = [outline.listed(axis.var for axis in each) for each in (op.axis, op.reduce_axis)]
            rule = combiner and [*combiner.lhs, *combiner.rhs, *combiner.result, *combiner.identity_element]
            outline.add(op, "compute", axes, outline.listed(rule or ()), outline.listed(formula.expressions()))
            outline.measure(span.extent for span in formula.spans.values())
        elif isinstance(op, ExternOp):
            outline.body(op.body)
        for tensor in op._outputs:
            outline.array(tensor, reads, tensor in constants)
    return outline.workload(*map(outline.array, outputs))


@deep_recursion()
def workload_of_function(function: PrimFunc) -> Workload:
    """Identify a program of loops."""
    outline = _Outline()
    params = [outline.listed([each]) if isinstance(each, Var) else outline.array(each) for each in function.params]
    outline.body(function.body)
    return outline.workload(*params)


def target_key(machine: Machine, model: str = "unknown") -> str:
    """Name the machines on which one schedule is the best. `model` is the target's own label for the device."""
    label = "" if model == "unknown" else f"/{model}"
    if (gpu := machine.gpu) is not None:
        return f"{gpu.kind}/{gpu.arch or 'any'}/{gpu.multiprocessors}-multiprocessor{label}"
    return f"{machine.arch}/{machine.cpu}/{machine.vector_bytes * 8}-bit/{machine.cores}-thread{label}"
