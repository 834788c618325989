"""The random operators. The standard leaves their generator open, so the numbers are not another runtime's."""

from collections.abc import Sequence
from typing import Any

from tenloom import relay
from tenloom.frontend.onnx.node import Node, converter
from tenloom.frontend.sizes import Size, dtype_of, shape_of
from tenloom.frontend.tensors import cast, part, scalar_like
from tenloom.relay.op.selection import random_normal, random_uniform


def _kind(node: Node, like: relay.Expr | None, shape: Sequence[Size], dtype: int | None) -> tuple[Any, str]:
    own = "float32" if like is None else dtype_of(like)
    return shape if like is None else shape_of(like), own if dtype is None else node.dtype(dtype)


@converter("RandomUniform", "RandomUniformLike")
def uniform(
    node: Node,
    like: Any = None,
    *,
    shape: Any = (),
    dtype: Any = None,
    low: float = 0.0,
    high: float = 1.0,
    seed: Any = None,
) -> relay.Expr:
    return random_uniform(*node.randomness.stream(seed), *_kind(node, like, shape, dtype), low, high)


@converter("RandomNormal", "RandomNormalLike")
def normal(
    node: Node,
    like: Any = None,
    *,
    shape: Any = (),
    dtype: Any = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: Any = None,
) -> relay.Expr:
    return random_normal(*node.randomness.stream(seed), *_kind(node, like, shape, dtype), mean, scale)


@converter("Bernoulli")
def bernoulli(node: Node, chance: relay.Expr, *, dtype: Any = None, seed: Any = None) -> relay.Expr:
    shape, wanted = _kind(node, chance, (), dtype)
    drawn = random_uniform(*node.randomness.stream(seed), shape, "float64")
    return cast(relay.less(drawn, cast(chance, "float64")), wanted)


@converter("Multinomial")
def multinomial(
    node: Node, logits: relay.Expr, *, dtype: int = 6, sample_size: int = 1, seed: Any = None
) -> relay.Expr:
    batch, classes = shape_of(logits)
    node.sizes.require(classes >= 1, "to have a class to draw")
    totals = relay.cumsum(relay.nn.softmax(cast(logits, "float64"), 1), 1)
    drawn = random_uniform(*node.randomness.stream(seed), (batch, sample_size), "float64") * part(
        totals, 1, classes - 1, 1
    )
    # Scaled down by a rounding, so that the last total is never reached.
    return relay.searchsorted(totals, drawn * scalar_like(drawn, 1 - 2.0**-52), True, node.dtype(dtype))
