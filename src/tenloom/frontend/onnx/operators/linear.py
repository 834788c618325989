"""Matrix products and their relatives."""

from typing import Any

from tenloom import relay
from tenloom.base import dtypes
from tenloom.base.errors import ProgramError
from tenloom.frontend.layers import multiplicable, with_depth
from tenloom.frontend.onnx.node import Node, converter
from tenloom.frontend.sizes import Size, dtype_of, rank_of, shape_of
from tenloom.frontend.tensors import cast, scalar_like


@converter("MatMul", widened=True)
def matmul(node: Node, a: relay.Expr, b: relay.Expr) -> relay.Expr:
    return relay.nn.matmul(*multiplicable(node.sizes, a, b))


@converter("Gemm", widened=True)
def gemm(
    node: Node,
    a: relay.Expr,
    b: relay.Expr,
    c: relay.Expr | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    broadcast: int = 1,  # Before opset 7, this promised that C needs no broadcasting.
) -> relay.Expr:
    if rank_of(b) != 2 or not rank_of(a) or (rank_of(a) != 2 and node.opset < 29):
        raise ProgramError(f"it multiplies matrices, not {list(shape_of(a))} and {list(shape_of(b))}")
    dtype, turned = dtype_of(a), bool(transA) and rank_of(a) > 1
    a, b = with_depth(node.sizes, a, rank_of(a) - 1 - turned, b, 1 if transB else 0)
    if transB and not turned:
        result = relay.nn.dense(a, b)
    else:
        result = relay.nn.matmul(a, b, transpose_a=turned, transpose_b=bool(transB))
    working = dtype if dtype in dtypes.FLOATS or (alpha % 1 == 0 and beta % 1 == 0) else "float64"

    def scaled(x: relay.Expr, factor: float) -> relay.Expr:
        x = cast(x, working)
        return x if factor == 1 else x * scalar_like(x, factor)

    if c is None or beta == 0:
        return cast(scaled(result, alpha), dtype)
    return cast(relay.add(*node.sizes.aligned(scaled(result, alpha), scaled(c, beta))), dtype)


@converter("Einsum", widened=True)
def einsum(node: Node, *operands: relay.Expr, equation: str) -> relay.Expr:
    equation = equation.replace(" ", "")
    terms = equation.split("->")[0].split(",")
    labels: list[list[Any]] = []  # Axes under an ellipsis are numbered from its end.
    for term, operand in zip(terms, operands, strict=True):
        head, _, tail = term.partition("...")
        labels.append([*head, *range(len(head + tail) - rank_of(operand), 0), *tail])
    sizes: dict[Any, Size] = {}
    for own, operand in zip(labels, operands, strict=True):
        for label, size in zip(own, shape_of(operand), strict=True):
            (sizes[label],) = node.sizes.broadcast_shape([sizes.get(label, 1)], [size])
    fitted = [node.sizes.fitted(x, tuple(map(sizes.get, own))) for own, x in zip(labels, operands, strict=True)]
    return relay.einsum(fitted, equation)


@converter("Det", widened=True)
def determinant(node: Node, x: relay.Expr) -> relay.Expr:
    *batch, rows, columns = shape_of(x)
    size = node.fixed(node.sizes.common(rows, columns, "for its matrix to be square"), "size")
    return relay.det(node.sizes.conform(x, [*batch, size, size], "its input"))
