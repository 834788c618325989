"""Constant folding."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tenloom.base.dtypes import HALVES
from tenloom.base.errors import BoundsError
from tenloom.ir.expr import IntImm
from tenloom.relay.evaluate import evaluate
from tenloom.relay.expr import Call, Constant, Expr, Function, Tuple
from tenloom.relay.inference import instance_of
from tenloom.relay.narrow import Blocks, NarrowConstant, narrow_constant
from tenloom.relay.passes.movement import PERMUTE, VIEW
from tenloom.relay.passes.simplify import selected
from tenloom.relay.types import TensorType, TupleType, Type, tensor_types
from tenloom.relay.visit import rewrite

# A result larger than this and than its operands, such as a huge broadcast, is left to be made when it is used.
_MOST_GROWTH_BYTES = 1 << 27


def leaves(value: Expr) -> Iterator[Expr]:
    """Yield the fields of nested tuples, or the value itself."""
    if isinstance(value, Tuple):
        for field in value.fields:
            yield from leaves(field)
    else:
        yield value


def _nested(whole: Type, arrays: Iterator[Any]) -> Expr:
    if isinstance(whole, TupleType):
        return Tuple([_nested(field, arrays) for field in whole.fields])
    return Constant(next(arrays))


def _kept_narrow(call: Call) -> Constant | None:
    """Fold a call that only widens or rearranges weights, and leave them in the width that they have."""
    first, *rest = constants = [each for each in call.args if isinstance(each, Constant)] or [Constant(0)]
    if len(constants) != len(call.args) or not isinstance(result := call.checked_type, TensorType):
        return None
    if isinstance(first, NarrowConstant) and call.op in (PERMUTE, VIEW):
        return first.permuted(call.attrs.axes) if call.op is PERMUTE else first.reshaped(result.concrete_shape)
    if result.dtype != "float32" or first.checked_type.shape != result.shape:
        return None
    if call.op.name == "cast" and first.checked_type.dtype in HALVES:
        return narrow_constant(first._array)
    if call.op.name == "qnn.dequantize" and first.checked_type.dtype in ("int8", "uint8"):
        given = {**call.attrs, **dict(zip(call.op._inputs(call.attrs)[1:], (x._array for x in rest), strict=True))}
        scales, zeros = np.asarray(given["scale"], "float32"), np.asarray(given["zero_point"])
        return narrow_constant(Blocks.of(first._array, 8, scales, zeros)) if Blocks.hold(first._array, zeros) else None
    return None


def folded(node: Expr) -> Expr:
    """Return a call's value if its arguments are constants, or else the node."""
    if not isinstance(node, Call):
        return node
    if (narrow := _kept_narrow(node)) is not None:
        return narrow
    given = [leaf for arg in node.args for leaf in leaves(arg)]
    if not all(isinstance(each, Constant) for each in given):
        return node
    arrays = [each._array for each in given if isinstance(each, Constant)]
    sizes = [each._bytes() for each in tensor_types(node.checked_type)]
    if not all(isinstance(size, IntImm) for size in sizes):
        return node
    if sum(map(int, sizes)) > _MOST_GROWTH_BYTES + 4 * sum(array.nbytes for array in arrays):  # type: ignore[arg-type]
        return node
    instance = instance_of(node)
    if instance.sizes:
        return node
    try:
        results = evaluate(instance.outputs, dict(zip(instance.inputs, arrays, strict=True)))
    except BoundsError:
        return node  # It fails when it runs, which in a branch may be never.
    return _nested(node.checked_type, iter(results))


def fold_constants(function: Function) -> Function:
    """Evaluate at compile time what depends on constants alone."""
    result: Function = rewrite(function, lambda node, original: folded(selected(node)))
    return result
