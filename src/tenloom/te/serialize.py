"""Tensors, operations and schedules as JSON: the IR's table, with more kinds of node. A schedule is its trace."""

from collections.abc import Mapping
from typing import Any

from tenloom.base.errors import ProgramError
from tenloom.ir import ops, serialize
from tenloom.ir.expr import Expr, Load, Var
from tenloom.ir.stmt import THREAD_TAGS, Buffer, Range, Stmt
from tenloom.te.axis import IterVar, ThreadVar
from tenloom.te.define import placeholder
from tenloom.te.extern import ExternOp, extern
from tenloom.te.formula import Formula
from tenloom.te.intrinsic import TensorIntrin
from tenloom.te.reduction import Combiner, Reduce
from tenloom.te.scan import ScanOp, scan
from tenloom.te.schedule import Schedule, replayed
from tenloom.te.tensor import ComputeOp, Operation, PlaceholderOp, Tensor, VectorTensor, post_order

__all__ = ["load_json", "save_json"]

_Exprs = tuple[Expr, ...]
_Tensors = tuple[Tensor, ...]
_Buffers = tuple[Buffer, ...]
_Attributes = Mapping[str, Any]

# The attributes that each kind is made again from.
_FIELDS: dict[type, tuple[str, ...]] = {
    ThreadVar: ("name", "tag"),
    IterVar: ("var", "dom", "reduces", "thread_tag"),
    Combiner: ("name", "lhs", "rhs", "result", "identity_element"),
    Reduce: ("combiner", "source", "axis", "condition", "init", "value_index"),
    Formula: ("values", "combiner", "spans", "where", "init", "domain"),
    Tensor: ("op", "value_index"),
    VectorTensor: ("op", "value_index"),
    PlaceholderOp: ("name", "shape", "dtype"),
    ComputeOp: ("name", "axis", "formula", "tag", "attrs", "called"),
    ExternOp: ("name", "inputs", "input_placeholders", "output_placeholders", "body", "tag", "attrs"),
    ScanOp: ("name", "init", "update", "state_placeholder", "inputs", "tag", "attrs"),
    TensorIntrin: ("name", "op", "inputs", "buffers", "scalar_params", "body", "reduce_init", "reduce_update"),
}


class _Table(serialize.NodeTable):
    def __init__(self) -> None:
        super().__init__()
        self._listed: set[Operation] = set()

    def _parts(self, value: Any) -> tuple[str, dict[str, Any]]:
        if isinstance(value, Operation) and value not in self._listed:
            # Each operation comes after those that it reads, which keeps the recursion shallow.
            *earlier, _ = found = post_order([value])
            self._listed.update(found)
            self.value(earlier)
        if isinstance(value, Schedule):
            trace = value.trace
            return "Schedule", {"outputs": value.outputs, "steps": trace.as_json(), "given": dict(trace._given)}
        if type(value) is Load and isinstance(value.source, Tensor):
            return "Element", {"tensor": value.source, "indices": value.indices}
        if type(value) in _FIELDS:
            return type(value).__name__, {name: getattr(value, name) for name in _FIELDS[type(value)]}
        try:
            return super()._parts(value)
        except ProgramError:
            remedy = "Expressions, statements, functions, modules of loops, tensors and te schedules can."
            raise ProgramError.here(f"a {type(value).__name__} cannot be saved as JSON", remedy) from None


def _thread(name: str, tag: str) -> ThreadVar:
    if tag not in THREAD_TAGS:
        raise ValueError(f"{tag!r} is not a thread tag")
    return ThreadVar(name, tag)


def _axis(var: Var, dom: Range | None, reduces: bool, thread_tag: str) -> IterVar:
    axis = IterVar(var.name, dom, reduces=reduces, thread_tag=thread_tag)
    axis.var = var
    return axis


def _tensor(op: Operation, value_index: int) -> Tensor:
    return op.output(value_index)


def _vectors(op: Operation, value_index: int) -> Tensor:
    return VectorTensor(op.output(value_index))


def _element(tensor: Tensor, indices: _Exprs) -> Expr:
    return tensor(*indices)


def _placeholder(name: str, shape: _Exprs, dtype: str) -> Operation:
    return placeholder(shape, dtype, name).op


def _compute(
    name: str,
    axis: tuple[IterVar, ...],
    formula: Formula,
    tag: str,
    attrs: _Attributes,
    called: tuple[TensorIntrin, int, int] | None,
) -> Operation:
    ops.convert_shape([each.dom and each.dom.extent for each in axis], name)
    op = ComputeOp(name, axis, formula, [value.dtype for value in formula.body()], tag, attrs)
    op.called = called
    return op


def _extern(
    name: str,
    inputs: _Tensors,
    input_placeholders: _Buffers,
    output_placeholders: _Buffers,
    body: Stmt,
    tag: str,
    attrs: _Attributes,
) -> Operation:
    shapes = [each.shape for each in output_placeholders]
    made = extern(shapes, inputs, lambda *_: body, name, None, input_placeholders, output_placeholders, tag, attrs)
    op: Operation = (made[0] if isinstance(made, list) else made).op
    return op


def _scan(
    name: str,
    init: _Tensors,
    update: _Tensors,
    state_placeholder: _Tensors,
    inputs: _Tensors,
    tag: str,
    attrs: _Attributes,
) -> Operation:
    made = scan(init, update, state_placeholder, inputs, name, tag, attrs)
    op: Operation = (made[0] if isinstance(made, list) else made).op
    return op


def _schedule(outputs: tuple[Operation, ...], steps: _Attributes, given: _Attributes) -> Schedule:
    return replayed(list(outputs), steps, given)


def _reduction(
    combiner: Combiner, source: _Exprs, axis: tuple[IterVar, ...], condition: Expr, init: _Exprs, value_index: int
) -> Expr:
    return Reduce(combiner, source, axis, condition, init, value_index)


_BUILDERS: dict[str, Any] = {
    "ThreadVar": _thread, "IterVar": _axis, "Combiner": Combiner, "Reduce": _reduction, "Formula": Formula,
    "Tensor": _tensor, "VectorTensor": _vectors, "Element": _element, "PlaceholderOp": _placeholder,
    "ComputeOp": _compute, "ExternOp": _extern, "ScanOp": _scan, "TensorIntrin": TensorIntrin, "Schedule": _schedule,
}  # fmt: skip


def save_json(node: Any) -> str:
    """Return tensors, operations, schedules or any IR as JSON. What is saved together shares its parts when loaded."""
    return serialize.save_json(node, table=_Table())


def load_json(json_str: str | bytes) -> Any:
    """Return what `save_json` was given. Nothing in the text is evaluated."""
    return serialize.load_json(json_str, builders=_BUILDERS)
