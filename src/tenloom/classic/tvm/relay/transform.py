"""`tvm.relay.transform`: each function returns a pass, which is called on a module and returns a new one."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tenloom.base.context import PassContext
from tenloom.base.errors import ArgumentError
from tenloom.classic import absent
from tenloom.classic.paths import add_submodules
from tenloom.classic.tvm.relay import _deferred, _layouts, _mixed_precision, _registered, _rewrites
from tenloom.classic.tvm.relay._gradients import gradient
from tenloom.classic.tvm.relay.build_module import build_config
from tenloom.ir.passes import ModulePass, Pass, PassInfo, PrintIR, Sequential, module_pass, pass_decorator
from tenloom.ir.stmt import IRModule
from tenloom.relay.expr import Call, Expr, Function
from tenloom.relay.passes import common, constants, fusion, integers, layout, scales, simplify
from tenloom.relay.visit import rewrite

__all__ = [
    "AlterOpLayout", "BackwardFoldScaleAxis", "CanonicalizeCast", "CanonicalizeOps", "CombineParallelBatchMatmul",
    "CombineParallelConv2D", "CombineParallelDense", "ConvertLayout", "DeadCodeElimination", "DefuseOps",
    "DynamicToStatic", "EliminateCommonSubexpr", "FakeQuantizationToInteger", "FastMath", "FoldConstant",
    "FoldConstantExpr", "FoldExplicitPadding", "FoldScaleAxis", "ForwardFoldScaleAxis", "FunctionPass", "FuseOps",
    "InferType", "InferTypeLocal", "Inline", "InlinePrimitives", "LambdaLift", "Legalize", "PartialEvaluate",
    "PassContext", "PrintIR", "RemoveUnusedFunctions", "Sequential", "SimplifyExpr", "SimplifyInference",
    "ToBasicBlockNormalForm", "ToGraphNormalForm", "ToMixedPrecision", "build_config", "function_pass", "module_pass",
]  # fmt: skip
__all__ += ["FirstOrderGradient", "gradient"]


class FunctionPass(ModulePass):
    """Runs `function(graph, module, context)` on each graph of a module, and infers the types of the results."""

    def transform(self, module: Any, context: PassContext) -> IRModule:
        if not isinstance(module, IRModule):
            what = f"the pass {self.info.name} takes a module, not {type(module).__name__}"
            raise ArgumentError.here(what, "Wrap a function with IRModule.from_expr.")
        functions = dict(module)
        for name, function in module.items():
            if isinstance(function, Function):
                InferTypeLocal(function)
                functions[name] = self._returned(self._function(function, module, context), Function)
                InferTypeLocal(functions[name])
        return IRModule(functions)


function_pass = pass_decorator(FunctionPass, "transform_function")


def _pass(name: str, opt_level: int, *changes: Callable[[Function], Function]) -> Pass:
    def apply(function: Function, module: IRModule, context: PassContext) -> Function:
        return functools.reduce(lambda graph, change: change(graph), changes, function)

    return FunctionPass(apply, PassInfo(opt_level, name))


def _named(name: str, opt_level: int, *changes: Callable[[Function], Function]) -> Callable[[], Pass]:
    return lambda: _pass(name, opt_level, *changes)


def _everywhere(rule: Callable[[Expr], Expr]) -> Callable[[Any], Any]:
    return lambda graph: rewrite(graph, lambda node, original: rule(node))


def InferTypeLocal(expr: Expr) -> Any:
    """Return an expression's type."""
    return expr.checked_type


def FoldConstantExpr(expr: Any, mod: Any = None) -> Any:
    """Fold the constants of one expression, which needs nothing from its module."""
    return constants.fold_constants(expr)


FirstOrderGradient = _named("FirstOrderGradient", 0, gradient)
InferType = _named("InferType", 0)
PartialEvaluate = _named("PartialEvaluate", 1, constants.fold_constants)
SimplifyInference = _named("SimplifyInference", 0, simplify.simplify_inference, _everywhere(_rewrites.without_dropout))
SimplifyExpr = _named("SimplifyExpr", 0, simplify.simplify)
CanonicalizeOps = _named("CanonicalizeOps", 3, _everywhere(_rewrites.bias_as_add))
AlterOpLayout = _named("AlterOpLayout", 3, _registered.altered, simplify.simplify, layout.move_channels_last)
DefuseOps = _named("DefuseOps", 3, _everywhere(_rewrites.defused))
FoldScaleAxis, ForwardFoldScaleAxis, BackwardFoldScaleAxis = (
    _named(f"{side}FoldScaleAxis", 3, simplify.simplify, constants.fold_constants, scales.fold_scales)
    for side in ("", "Forward", "Backward")
)

# What these passes establish holds of every graph, from the moment that it is made.
Inline, InlinePrimitives, LambdaLift, ToGraphNormalForm, ToBasicBlockNormalForm = (
    _named(name, 1)
    for name in ("Inline", "InlinePrimitives", "LambdaLift", "ToGraphNormalForm", "ToBasicBlockNormalForm")
)
# A build has no need of these: its functions are vector code, its kernels read padding and casts in place, and its
# products use every core without being joined.
FastMath, CanonicalizeCast, FoldExplicitPadding = (
    _named(name, level) for name, level in (("FastMath", 4), ("CanonicalizeCast", 3), ("FoldExplicitPadding", 0))
)


def _combining(name: str) -> Callable[..., Pass]:
    def make(min_num_branches: int = 3, to_batch: bool = True) -> Pass:
        """Return a graph with the same results. No branches are joined, however many they are."""
        return _pass(name, 4)

    return make


CombineParallelBatchMatmul, CombineParallelConv2D, CombineParallelDense = (
    _combining(f"CombineParallel{name}") for name in ("BatchMatmul", "Conv2D", "Dense")
)
DynamicToStatic = _named("DynamicToStatic", 2, _deferred.made_static)
FakeQuantizationToInteger = _named("FakeQuantizationToInteger", 0, integers.compute_in_integers)


def EliminateCommonSubexpr(fskip: Callable[[Expr], Any] | None = None) -> Pass:
    """Merge nodes that compute the same value, except the calls for which `fskip` is true."""

    def merged(function: Function) -> Any:
        first: dict[Any, Expr] = {}

        def rule(node: Expr, original: Expr) -> Expr:
            is_kept = fskip is not None and isinstance(node, Call) and fskip(node)
            return node if is_kept else first.setdefault(common.structure_of(node), node)

        return rewrite(function, rule)

    return _pass("EliminateCommonSubexpr", 3, merged)


def FoldConstant(fold_qnn: bool = False) -> Pass:
    """Compute what depends on constants alone. Quantized operators are plain calls, so they are folded either way."""
    return _pass("FoldConstant", 2, constants.fold_constants)


def Legalize(legalize_map_attr_name: str = _registered.LEGALIZE) -> Pass:
    """Replace calls by what the functions that are registered under a key return."""
    return _pass("Legalize", 1, functools.partial(_registered.legalized, key=legalize_map_attr_name))


def ToMixedPrecision(mixed_precision_type: str = "float16", missing_op_mode: int = 1) -> Pass:
    """Convert convolutions and products to a 16-bit float. Operators with no rule fail (0), warn (1) or follow (2)."""
    return _pass("ToMixedPrecision", 0, lambda f: _mixed_precision.converted(f, mixed_precision_type, missing_op_mode))


def DeadCodeElimination(inline_once: bool = False) -> Pass:
    """A graph holds only what its result needs, and a `Let` is inlined when it is made, as `inline_once` asks."""
    return _pass("DeadCodeElimination", 1)


def FuseOps(fuse_opt_level: int = -1) -> Pass:
    """Group calls into kernels. At level 0, which -1 takes from the `PassContext`, each call is its own."""

    def fuse(function: Function) -> Function:
        level = PassContext.current().opt_level if fuse_opt_level == -1 else fuse_opt_level
        return fusion.fuse(function, None if level else 1)

    return _pass("FuseOps", 0, fuse)


def ConvertLayout(desired_layouts: Mapping[str, Sequence[str]]) -> Pass:
    """Give operators, by name, a layout for their data and one for their kernel, which may be "default"."""
    return _pass("ConvertLayout", 3, functools.partial(_layouts.convert_layout, desired=desired_layouts))


def RemoveUnusedFunctions(entry_functions: Sequence[str] | None = None) -> Pass:
    """Keep only the entry functions, by default `main`. Each holds a copy of whatever it calls."""
    kept = entry_functions or ["main"]

    def remove(module: IRModule, context: PassContext) -> IRModule:
        return IRModule({name: function for name, function in module.items() if name in kept})

    return ModulePass(remove, PassInfo(1, "RemoveUnusedFunctions"))


add_submodules(__name__, "transform")
__getattr__ = absent.attributes(__name__)
