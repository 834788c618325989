"""Computes, while compiling, what depends on constants alone."""

from collections.abc import Iterator
from typing import Any

from tenloom.base.errors import BoundsError
from tenloom.ir.expr import IntImm
from tenloom.relay.evaluate import evaluate
from tenloom.relay.expr import Call, Constant, Expr, Function, Tuple
from tenloom.relay.inference import instance_of
from tenloom.relay.passes.simplify import selected
from tenloom.relay.types import TupleType, Type, tensor_types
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


def folded(node: Expr) -> Expr:
    """Return a call's value if its arguments are constants, or else the node."""
    if not isinstance(node, Call):
        return node
    given = [leaf for arg in node.args for leaf in leaves(arg)]
    arrays = [each._array for each in given if isinstance(each, Constant)]
    sizes = [each._bytes() for each in tensor_types(node.checked_type)]
    if len(arrays) < len(given) or not all(isinstance(size, IntImm) for size in sizes):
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
    """Run the pass."""
    result: Function = rewrite(function, lambda node, original: folded(selected(node)))
    return result
