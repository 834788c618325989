"""`tvm.relay.qnn.transform`."""

import functools

from tenloom.classic.tvm.relay._macros import name_of
from tenloom.classic.tvm.relay._registered import legalized
from tenloom.classic.tvm.relay.transform import everywhere, pass_of
from tenloom.ir.passes import Pass
from tenloom.relay.expr import Expr
from tenloom.relay.macros import MacroCall

__all__ = ["CanonicalizeOps", "Legalize"]


def _lowered(node: Expr) -> Expr:
    return node.expansion if isinstance(node, MacroCall) and name_of(node).startswith("qnn.") else node


def CanonicalizeOps() -> Pass:
    """Replace each quantized operator by the calls that compute it."""
    return pass_of("QnnCanonicalize", 1, everywhere(_lowered))


def Legalize() -> Pass:
    """Replace calls by what the functions that are registered as `FTVMQnnLegalize` return."""
    return pass_of("QnnLegalize", 1, functools.partial(legalized, key="FTVMQnnLegalize"))
