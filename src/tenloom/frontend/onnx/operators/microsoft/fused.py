"""Operators that are a few standard ones in a row. The graph passes fuse them again."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from tenloom import relay
from tenloom.frontend.errors import UnsupportedError
from tenloom.frontend.onnx.node import Node, converter
from tenloom.frontend.onnx.operators.microsoft.domain import DOMAIN, standard
from tenloom.frontend.onnx.operators.quantization import dequantize
from tenloom.frontend.sizes import rank_of, shape_of
from tenloom.frontend.tensors import cast, filled, part, scalar_like, transposed

# The activations that are fused, and their parameters in order.
_ACTIVATIONS = dict.fromkeys(["Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "HardSwish"], ()) | {
    **dict.fromkeys(["Elu", "LeakyRelu", "ThresholdedRelu"], ("alpha",)),
    "Clip": ("min", "max"),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
}


def added(node: Node, total: relay.Expr, *terms: relay.Expr | None) -> relay.Expr:
    """Add the terms that are given, in order."""
    for term in terms:
        total = total if term is None else relay.add(*node.sizes.aligned(total, term))
    return total


@converter("Gelu", "BiasGelu", "FastGelu", domain=DOMAIN, widened=True)
def gelu(node: Node, x: relay.Expr, bias: Any = None) -> relay.Expr:
    return relay.nn.gelu(added(node, x, bias), node.op_type == "FastGelu")


@converter("QuickGelu", domain=DOMAIN, widened=True)
def quick_gelu(node: Node, x: relay.Expr, *, alpha: float = 1.702) -> relay.Expr:
    return x * relay.sigmoid(x * scalar_like(x, alpha))


@converter("FusedConv", domain=DOMAIN, widened=True)
def conv(
    node: Node,
    x: relay.Expr,
    w: relay.Expr,
    bias: Any = None,
    residual: Any = None,
    *,
    activation: str | None = None,
    activation_params: tuple[float, ...] = (),
    **attributes: Any,
) -> Any:
    result = added(node, standard(node, "Conv", x, w, bias, **attributes), residual)
    if activation is None:
        return result
    node.choice("activation", activation, *_ACTIVATIONS)
    parameters: dict[str, Any] = dict(zip(_ACTIVATIONS[activation], activation_params, strict=True))
    return standard(node, activation, result, **parameters)


@converter("FusedGemm", domain=DOMAIN, widened=True)
def gemm(node: Node, *inputs: Any, activation: str, **attributes: Any) -> Any:
    node.choice("activation", activation, *_ACTIVATIONS)
    own = {
        name: attributes.pop(key) for name in _ACTIVATIONS[activation] if (key := f"activation_{name}") in attributes
    }
    for unknown in attributes.keys() - {"alpha", "beta", "transA", "transB"}:
        raise UnsupportedError(f"its attribute {unknown!r} is not supported")
    return standard(node, activation, standard(node, "Gemm", *inputs, **attributes), **own)


@converter("FusedMatMul", "TransposeMatMul", domain=DOMAIN, widened=True)
def matmul(
    node: Node,
    a: relay.Expr,
    b: relay.Expr,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Any:
    def arranged(x: relay.Expr, rows_first: int, turned: int) -> relay.Expr:
        last = rank_of(x) - 1
        order = [*range(1, last), 0, last] if rows_first else list(range(last + 1))
        return transposed(x, order[:-2] + order[-2:][::-1] if turned else order)

    result = standard(node, "MatMul", arranged(a, transBatchA, transA), arranged(b, transBatchB, transB))
    return result if alpha == 1 else result * scalar_like(result, alpha)


def _inverse_rms(node: Node, x: relay.Expr, axis: int, epsilon: float) -> relay.Expr:
    squares = relay.mean(x * x, list(range(node.axis(axis, x), rank_of(x))), True)
    return scalar_like(x, 1) / relay.sqrt(squares + scalar_like(x, epsilon))


# ONNX Runtime puts this one in the standard's domain.
@converter("SimplifiedLayerNormalization")
def rms_norm(
    node: Node, x: relay.Expr, scale: relay.Expr, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Any, ...]:
    result = standard(node, "RMSNormalization", x, scale, axis=axis, epsilon=epsilon, stash_type=stash_type)
    return result, _inverse_rms(node, cast(x, node.dtype(stash_type)), axis, epsilon) if node.wants(1) else None


@converter("SkipLayerNormalization", domain=DOMAIN, widened=True)
def skip_layer_norm(
    node: Node, x: Any, skip: Any, gamma: Any, beta: Any = None, bias: Any = None, *, epsilon: float = 1e-12
) -> tuple[Any, ...]:
    total = added(node, x, bias, skip)
    results = standard(
        replace(node, outputs=node.outputs[:3]), "LayerNormalization", total, gamma, beta, epsilon=epsilon
    )
    return *(*results, None, None)[:3], total


@converter("SkipSimplifiedLayerNormalization", domain=DOMAIN, widened=True)
def skip_rms_norm(
    node: Node, x: Any, skip: Any, gamma: Any, bias: Any = None, *, epsilon: float = 1e-12
) -> tuple[Any, ...]:
    if node.wants(1):
        raise UnsupportedError("its output mean is not supported")
    total = added(node, x, bias, skip)
    inverse = _inverse_rms(node, total, -1, epsilon) if node.wants(2) else None
    return standard(node, "RMSNormalization", total, gamma, epsilon=epsilon), None, inverse, total


def _embedded(
    node: Node, inputs: Sequence[Any], real: Callable[[relay.Expr, int], relay.Expr], epsilon: float
) -> tuple[Any, ...]:
    """Add up and normalize embeddings. `real(stored, n)` gives the values in some rows of the nth table or vector."""
    given: list[Any] = [*inputs, *[None] * (9 - len(inputs))]
    words, segments, *tables, gamma, beta, mask, positions = given
    batch, length = shape_of(words)

    def rows(table: int, indices: Any) -> Any:
        return None if indices is None else real(relay.take(tables[table], indices, 0, mode="fast"), table)

    if positions is None:
        node.sizes.require(length <= shape_of(tables[1])[0], "to stay inside its table of positions")
    placed = real(part(tables[1], 0, 0, length), 1) if positions is None else rows(1, positions)
    total = added(node, rows(0, words), placed, rows(2, segments))
    operands = total, real(gamma, 3), real(beta, 4)
    (result,) = standard(replace(node, outputs=()), "LayerNormalization", *operands, epsilon=epsilon)
    if mask is None:
        return result, filled([batch], "int32", 0), total
    mask = node.sizes.conform(mask, [batch, length], "the mask")
    return result, relay.sum(cast(relay.equal(mask, scalar_like(mask, 1)), "int32"), 1), total


# `mask_index_type` only tells shape inference whether the second output is used.
@converter("EmbedLayerNormalization", domain=DOMAIN)
def embed_layer_norm(node: Node, *inputs: Any, epsilon: float = 1e-12, mask_index_type: int = 1) -> tuple[Any, ...]:
    return _embedded(node, inputs, lambda stored, _: stored, epsilon)


@converter("QEmbedLayerNormalization", domain=DOMAIN)
def quantized_embed_layer_norm(node: Node, *inputs: Any, epsilon: float = 1e-12) -> tuple[Any, ...]:
    scales, zeros = inputs[8:13], inputs[13:]
    return _embedded(node, inputs[:8], lambda stored, n: dequantize(node, stored, scales[n], zeros[n]), epsilon)[:2]
