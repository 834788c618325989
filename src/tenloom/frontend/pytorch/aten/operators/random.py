"""Random numbers. They have PyTorch's distributions, but come from Tenloom's generator."""

from typing import Any

from tenloom import relay
from tenloom.frontend.pytorch.aten.node import Node, converter
from tenloom.relay.op.selection import random_normal, random_uniform


@converter("rand.default", "rand_like.default", "randn.default", "randn_like.default", is_random=True)
def draw(node: Node, *_: Any) -> relay.Expr:
    operator = random_normal if node.name.startswith("randn") else random_uniform
    return operator(*node.randomness.stream(None), node.shape, node.dtype)


@converter("randint.default", "randint.low", is_random=True)
def draw_integers(node: Node, *arguments: Any) -> relay.Expr:
    low, high = (node.fixed(each, "limit") for each in (0, *arguments)[-3:-1])
    return relay.floor(random_uniform(*node.randomness.stream(None), node.shape, "float64", low, high))
