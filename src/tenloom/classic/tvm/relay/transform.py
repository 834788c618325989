"""`tvm.relay.transform`: each function returns a pass, which is called on a module and returns a new one."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tenloom.base.context import PassContext
from tenloom.base.errors import ArgumentError
from tenloom.classic import absent
from tenloom.classic.paths import add_submodules
from tenloom.classic.tvm.ir.diagnostics import rendering
from tenloom.classic.tvm.relay import (
    _combining,
    _deferred,
    _layouts,
    _mixed_precision,
    _registered,
    _rewrites,
    _simplifying,
    dataflow_pattern,
)
from tenloom.classic.tvm.relay._branches import with_choices
from tenloom.classic.tvm.relay._gradients import gradient
from tenloom.classic.tvm.relay._macros import AnyCall
from tenloom.classic.tvm.relay._modules import with_functions
from tenloom.classic.tvm.relay._outlines import typed
from tenloom.classic.tvm.relay.build_module import build_config
from tenloom.ir.passes import ModulePass, Pass, PassInfo, PrintIR, Sequential, module_pass, pass_decorator
from tenloom.ir.stmt import IRModule
from tenloom.relay.expr import Expr, Function, Var
from tenloom.relay.macros import MacroCall, expanded
from tenloom.relay.operator import attribute_key
from tenloom.relay.passes import common, constants, fusion, scales, simplify
from tenloom.relay.types import TensorType
from tenloom.relay.visit import bind, rewrite

__all__ = [
    "AlterOpLayout", "BackwardFoldScaleAxis", "BatchingOps", "CanonicalizeCast", "CanonicalizeOps", "ChangeBatch",
    "CombineParallelBatchMatmul", "CombineParallelConv2D", "CombineParallelDense", "ConvertLayout",
    "DeadCodeElimination", "DefuseOps", "DynamicToStatic", "EliminateCommonSubexpr", "FakeQuantizationToInteger",
    "FastMath", "FirstOrderGradient", "FoldConstant", "FoldConstantExpr", "FoldExplicitPadding", "FoldScaleAxis",
    "ForwardFoldScaleAxis", "FunctionPass", "FuseOps", "InferType", "InferTypeLocal", "Inline", "InlinePrimitives",
    "LambdaLift", "Legalize", "MergeComposite", "PartialEvaluate", "PassContext", "PrintIR", "RemoveUnusedFunctions",
    "Sequential", "SimplifyExpr", "SimplifyInference", "ToBasicBlockNormalForm", "ToGraphNormalForm",
    "ToMixedPrecision", "build_config", "function_pass", "gradient", "module_pass",
]  # fmt: skip

Change = Callable[[Function], Function]


class FunctionPass(ModulePass):
    """Runs `function(graph, module, context)` on each graph of a module, and infers the types of the results."""

    def transform(self, module: Any, context: PassContext) -> IRModule:
        if not isinstance(module, IRModule):
            what = f"the pass {self.info.name} takes a module, not {type(module).__name__}"
            raise ArgumentError.here(what, "Wrap a function with IRModule.from_expr.")
        functions = dict(module)
        for name, function in module.items():
            if isinstance(function, Function):
                with rendering(module):
                    result = self._function(typed(with_choices(function)), module, context)
                    functions[name] = typed(self._returned(result, Function))
        return with_functions(module, functions)


function_pass = pass_decorator(FunctionPass, "transform_function")


def pass_of(name: str, opt_level: int, *changes: Change) -> Pass:
    """Return a pass that makes some changes to each graph, in order."""

    def apply(function: Function, module: IRModule, context: PassContext) -> Function:
        return functools.reduce(lambda graph, change: change(graph), changes, function)

    return FunctionPass(apply, PassInfo(opt_level, name))


def _named(name: str, opt_level: int, *changes: Change) -> Callable[[], Pass]:
    return lambda: pass_of(name, opt_level, *changes)


def everywhere(rule: Callable[..., Expr], *options: Any) -> Callable[[Any], Any]:
    """Return a change that replaces each node by `rule(node, *options)`."""
    return lambda graph: rewrite(graph, lambda node, original: rule(node, *options))


def _own(*changes: Change) -> tuple[Change, ...]:
    """Return some of Tenloom's own passes, followed by a return to the operators that programs know."""
    return *changes, everywhere(_rewrites.in_classic_operators)


FirstOrderGradient = _named("FirstOrderGradient", 0, gradient)
InferType = _named("InferType", 0)
PartialEvaluate = _named("PartialEvaluate", 1, everywhere(_rewrites.folded, False))
SimplifyInference = _named(
    "SimplifyInference", 0, *_own(simplify.simplify_inference, everywhere(_rewrites.without_dropout))
)
SimplifyExpr = _named("SimplifyExpr", 0, everywhere(_simplifying.simplified))
CanonicalizeOps = _named("CanonicalizeOps", 3, everywhere(_rewrites.bias_as_add))
AlterOpLayout = _named("AlterOpLayout", 3, _registered.altered)
DefuseOps = _named("DefuseOps", 3, everywhere(_rewrites.defused))
DynamicToStatic = _named("DynamicToStatic", 2, _deferred.made_static)
FoldExplicitPadding = _named("FoldExplicitPadding", 0, everywhere(_rewrites.with_own_padding))
FoldScaleAxis, ForwardFoldScaleAxis, BackwardFoldScaleAxis = (
    _named(f"{side}FoldScaleAxis", 3, *_own(simplify.simplify, constants.fold_constants, scales.fold_scales))
    for side in ("", "Forward", "Backward")
)

# What these passes establish holds of every graph, from the moment that it is made.
Inline, InlinePrimitives, LambdaLift, ToGraphNormalForm, ToBasicBlockNormalForm = (
    _named(name, 1)
    for name in ("Inline", "InlinePrimitives", "LambdaLift", "ToGraphNormalForm", "ToBasicBlockNormalForm")
)
# And these hold of every build: `exp`, `tanh` and `erf` are vector code, and kernels read casts in place.
FastMath, CanonicalizeCast = _named("FastMath", 4), _named("CanonicalizeCast", 3)


def InferTypeLocal(expr: Expr) -> Any:
    """Return an expression's type."""
    return typed(with_choices(expr)).checked_type


def FoldConstantExpr(expr: Any, mod: Any = None, fold_qnn: bool = False) -> Any:
    """Fold the constants of one expression, which needs nothing from its module."""
    return everywhere(_rewrites.folded, fold_qnn)(expr)


def FoldConstant(fold_qnn: bool = False) -> Pass:
    """Compute what depends on constants and fixed shapes alone. Quantized operators stay unless `fold_qnn`."""
    return pass_of("FoldConstant", 2, everywhere(_rewrites.folded, fold_qnn))


def _combined(name: str, layer: _combining.Layer, min_num_branches: int) -> Pass:
    return pass_of(f"CombineParallel{name}", 4, lambda graph: _combining.combined(graph, layer, min_num_branches))


def CombineParallelConv2D(min_num_branches: int = 3) -> Pass:
    """Join convolutions of the same data that differ only in their filters."""
    return _combined("Conv2D", _combining.CONV2D, min_num_branches)


def CombineParallelDense(min_num_branches: int = 3, to_batch: bool = True) -> Pass:
    """Join dense layers of the same data: into a `batch_matmul`, or else into one wider layer."""
    return _combined("Dense", _combining.DENSE_AS_BATCH if to_batch else _combining.DENSE, min_num_branches)


def CombineParallelBatchMatmul(min_num_branches: int = 3) -> Pass:
    """Join batched products with the same first operand."""
    return _combined("BatchMatmul", _combining.BATCH_MATMUL, min_num_branches)


def BatchingOps() -> Pass:
    """Join parallel convolutions, dense layers and batched products."""
    return Sequential([CombineParallelConv2D(), CombineParallelDense(), CombineParallelBatchMatmul()])


def FakeQuantizationToInteger(hard_fail: bool = False, use_qat: bool = False, optional_qnn_ops: Any = None) -> Pass:
    """Compute in integers between a dequantize and a quantize. With `hard_fail`, raise where that is not possible."""
    absent.options("relay.transform.FakeQuantizationToInteger", use_qat=use_qat, optional_qnn_ops=optional_qnn_ops)
    return pass_of("FakeQuantizationToInteger", 0, expanded, lambda graph: _rewrites.in_integers(graph, hard_fail))


def EliminateCommonSubexpr(fskip: Callable[[Expr], Any] | None = None) -> Pass:
    """Merge nodes that compute the same value, except the calls for which `fskip` is true."""

    def merged(node: Expr, first: dict[Any, Expr]) -> Expr:
        if fskip is not None and isinstance(node, AnyCall) and fskip(node):
            return node
        is_macro = isinstance(node, MacroCall)
        key = (node.op, node.args, attribute_key(node.attrs)) if is_macro else common.structure_of(node)  # type: ignore[attr-defined]
        return first.setdefault(key, node)

    return pass_of("EliminateCommonSubexpr", 3, lambda graph: everywhere(merged, {})(graph))


def Legalize(legalize_map_attr_name: str = _registered.LEGALIZE) -> Pass:
    """Replace calls by what the functions that are registered under a key return."""
    return pass_of("Legalize", 1, functools.partial(_registered.legalized, key=legalize_map_attr_name))


def ToMixedPrecision(mixed_precision_type: str = "float16", missing_op_mode: int = 1) -> Pass:
    """Convert convolutions and products to a 16-bit float. Operators with no rule fail (0), warn (1) or follow (2)."""
    change = functools.partial(_mixed_precision.converted, dtype=mixed_precision_type, missing_op_mode=missing_op_mode)
    return pass_of("ToMixedPrecision", 0, change)


def DeadCodeElimination(inline_once: bool = False, ignore_impurity: bool = False) -> Pass:
    """A graph holds only what its result needs, no operator is impure, and a `Let` is inlined when it is made."""
    return pass_of("DeadCodeElimination", 1)


def FuseOps(fuse_opt_level: int = -1) -> Pass:
    """Group calls into primitive functions. At level 0, which -1 takes from the `PassContext`, each has its own."""

    def fuse(function: Function) -> Function:
        level = PassContext.current().opt_level if fuse_opt_level == -1 else fuse_opt_level
        return fusion.fuse(function, None if level else 1)

    return pass_of("FuseOps", 0, expanded, fuse, everywhere(_rewrites.as_function_call))


def MergeComposite(pattern_table: Sequence[Sequence[Any]]) -> Pass:
    """Move matches into functions whose attribute `Composite` names them. An entry is (name, pattern[, check])."""

    def merging(name: str, pattern: Any, *check: Any) -> Change:
        return lambda graph: typed(dataflow_pattern.partition(pattern, graph, {"Composite": name}, *check))

    return pass_of("MergeComposite", 0, *(merging(*entry) for entry in pattern_table))


def ChangeBatch(data: Mapping[Var, int], batch_size: int = 16) -> Pass:
    """Give some inputs another size, each along one axis."""

    def resized(param: Var) -> Var:
        shape = list(param.checked_type.shape)
        shape[data[param]] = batch_size
        return Var(param.name_hint, TensorType(shape, param.checked_type.dtype))

    def change(function: Function) -> Function:
        new = {param: resized(param) if param in data else param for param in function.params}
        return function._with(new.values(), [bind(operand, new) for operand in function._operands])

    return pass_of("ChangeBatch", 1, change)


def ConvertLayout(desired_layouts: Mapping[str, Sequence[str]]) -> Pass:
    """Give operators, by name, a layout for their data and one for their kernel, which may be "default"."""
    return pass_of("ConvertLayout", 3, functools.partial(_layouts.convert_layout, desired=desired_layouts))


def RemoveUnusedFunctions(entry_functions: Sequence[str] | None = None) -> Pass:
    """Keep only the entry functions, by default `main`. Each holds a copy of whatever it calls."""
    kept = entry_functions or ["main"]

    def remove(module: IRModule, context: PassContext) -> IRModule:
        return with_functions(module, {name: function for name, function in module.items() if name in kept})

    return ModulePass(remove, PassInfo(1, "RemoveUnusedFunctions"))


__path__: list[str] = []  # So that absent modules import from inside it.
add_submodules(__name__, "transform")
__getattr__ = absent.attributes(__name__)
