"""The graph passes, in order."""

from collections.abc import Callable, Collection
from functools import partial

from tenloom.base.context import PassContext
from tenloom.base.precision import FULL_PRECISION
from tenloom.ir.passes import Pass, PassInfo
from tenloom.ir.stmt import IRModule
from tenloom.relay.control import throughout
from tenloom.relay.expr import Function
from tenloom.relay.passes.common import eliminate_common_subexpressions
from tenloom.relay.passes.constants import fold_constants
from tenloom.relay.passes.dot_products import prepare_dot_products
from tenloom.relay.passes.fusion import fuse
from tenloom.relay.passes.inner_products import use_inner_products
from tenloom.relay.passes.integers import compute_in_integers
from tenloom.relay.passes.layout import move_channels_last
from tenloom.relay.passes.narrow_weights import BITS, narrow, widen_weights
from tenloom.relay.passes.precompute import precompute_stages
from tenloom.relay.passes.scales import fold_scales
from tenloom.relay.passes.simplify import simplify, simplify_inference
from tenloom.relay.passes.windows import share_windows
from tenloom.relay.passes.winograd import use_winograd
from tenloom.target.machine import Machine


class GraphPass(Pass):
    """Changes each graph of a module."""

    def __init__(self, name: str, opt_level: int, change: Callable[[Function], Function]) -> None:
        super().__init__(PassInfo(opt_level, name))
        self._change = change

    def transform(self, module: IRModule, context: PassContext) -> IRModule:
        return IRModule(
            {name: throughout(f, self._change) if isinstance(f, Function) else f for name, f in module.items()}
        )


_SIMPLIFY = GraphPass("SimplifyExpr", 0, simplify)
_FOLD = GraphPass("FoldConstant", 1, fold_constants)

# These leave each layer the operator that the model gave it.
_GENERAL = (
    # Before constants are folded, which would turn quantized weights into floats.
    GraphPass("FakeQuantizationToInteger", 2, compute_in_integers),
    GraphPass("SimplifyInference", 0, simplify_inference),
    _SIMPLIFY,
    _FOLD,
    # Before scales are folded, which depends on what is shared.
    GraphPass("EliminateCommonSubexpr", 2, eliminate_common_subexpressions),
    GraphPass("FoldScaleAxis", 2, fold_scales),
)
PASSES = (
    *_GENERAL,
    GraphPass("Winograd", 2, use_winograd),
    GraphPass("AlterOpLayout", 2, move_channels_last),
    # The layout leaves transpositions of constants, and ones that are repeated or move nothing.
    _SIMPLIFY,
    _FOLD,
    GraphPass("EliminateCommonSubexpr", 2, eliminate_common_subexpressions),
    # After the layout, which needs each operator's own definition.
    GraphPass("FoldConstant", 1, precompute_stages),
    # After equal values are merged, which would undo it.
    GraphPass("ShareWindows", 1, share_windows),
    GraphPass("FuseOps", 1, fuse),
)


def simplified_graph(function: Function) -> Function:
    """Return a graph with its constants, norms and scales folded, before anything is chosen for a machine."""
    context, module = PassContext.current(), IRModule({"main": function})
    for each in _GENERAL:
        if context._enables(each.info.name, each.info.opt_level):
            module = each(module)
    result: Function = module["main"]
    return result


def optimize(function: Function, skipped: Collection[str] = (), machine: Machine | None = None) -> Function:
    """Return a graph after the passes that the `PassContext` enables, with each call ready to be a kernel."""
    context, module = PassContext.current(), IRModule({"main": function})
    *early, fusion = PASSES
    # After the layout, which decides the axis that words are joined along.
    own = [GraphPass("DotProducts", 2, partial(prepare_dot_products, machine=machine))] if machine else []
    if machine and machine.gpu is None and not machine.is_plain_c and context._enables("FuseWindows", 2):
        fusion = GraphPass(fusion.info.name, fusion.info.opt_level, partial(fuse, joins_windows=True))
    precision = function.attrs.get("precision", FULL_PRECISION)
    # Winograd's weights are float32, and there are more of them.
    skipped = {*skipped, "Winograd"} if precision.weights in BITS else skipped
    for each in (*early, *own, fusion):
        if each.info.name not in skipped and context._enables(each.info.name, each.info.opt_level):
            module = each(module)
        if each is _FOLD and precision.weights == "float32":
            module = GraphPass("WidenWeights", 0, widen_weights).transform(module, context)
    fused = throughout(module["main"], partial(fuse, most_calls=1))
    if machine is None:
        return fused
    # Last, since these go by whole kernels.
    fused = throughout(fused, partial(narrow, precision=precision, machine=machine))
    if context._enables("WinogradInnerProduct", 2):
        fused = throughout(fused, partial(use_inner_products, machine=machine))
    return fused
