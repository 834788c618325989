"""Finds the products in a program that the GEMM unit can do, and the work after each that the ALU can."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tenloom.arith.analyzer import Analyzer
from tenloom.arith.linear import form_of
from tenloom.ir import ops
from tenloom.ir.expr import ONE, TRUE, ZERO, Expr, IntImm, Load, Var, all_same
from tenloom.ir.visit import loads, rewrite, rewrite_loads, substitute
from tenloom.te import Tensor
from tenloom.te.tensor import ComputeOp, Operation
from tenloom.vta.environment import Environment
from tenloom.vta.work import unchained


@dataclass(frozen=True, eq=False)
class Layer:
    """A sum of products. The axes that fill a block are its `row`, if a block has several, `column` and `depth`.

    `result` is the last stage that the accelerator computes, and `ending` its value before it is narrowed,
    in terms of `total`. If there is no `ending`, the result is the sum itself, which is too wide to store at once.
    """

    total: Load
    data: Load
    weights: Load
    spatial: dict[Var, int]
    reducing: dict[Var, int]
    row: Var | None
    column: Var
    depth: Var
    result: Tensor
    ending: Expr | None


def _own_dimension(var: Var, load: Load) -> bool:
    """Tell whether an axis is one whole index of a read, and has no part in the others."""
    users = [at for at, index in enumerate(load.indices) if var in index.free]
    return len(users) == 1 and load.indices[users[0]] is var


def _factors(op: ComputeOp, env: Environment, analyzer: Analyzer) -> list[Load] | None:
    formula = op.formula
    if formula.combiner is None or formula.combiner.operator != "add" or formula.where is not TRUE or formula.init:
        return None
    term = analyzer.simplify(formula.values[0])
    if (
        term.op != "mul"
        or term.dtype != env.acc_dtype
        or formula.combiner.identity_element[0] is not ops.cast(term.dtype, 0)
    ):
        return None
    factors = [each.args[0] if each.op == "cast" else each for each in term.args]
    reads = [each for each in factors if isinstance(each, Load) and not any(at.reads for at in each.indices)]
    return reads if len(reads) == 2 else None


def _ranges(op: ComputeOp) -> tuple[dict[Var, int], dict[Var, int]] | None:
    """Return the extents of the spatial axes and of the reducing ones, if they are plain."""
    spatial, reducing = dict[Var, int](), dict[Var, int]()
    for axis, span in op._ranges().items():
        if span.min is not ZERO or not isinstance(span.extent, IntImm) or span.extent.value < 1:
            return None
        (reducing if axis.reduces else spatial)[axis.var] = span.extent.value
    return spatial, reducing


def _analyzer(extents: dict[Var, int]) -> Analyzer:
    """Know each axis's range, except that one of a single value stays itself, since it may fill a block."""
    analyzer = Analyzer()
    for var, extent in extents.items():
        analyzer = analyzer.within(var, ZERO, ops.convert(max(2, extent)))
    return analyzer


def _operand(expr: Expr, env: Environment) -> Expr:
    """Drop the widening of a read, which a load into the accumulator does."""
    widens = expr.op == "cast" and expr.dtype == env.acc_dtype and expr.args[0].dtype == env.out_dtype
    return expr.args[0] if widens and isinstance(expr.args[0], Load) else expr


def ending_operands(ending: Expr, total: Load) -> list[Load]:
    """Return what the work after a sum reads, besides the sum."""
    return [each for each in loads(ending) if each is not total]


def _suits_alu(ending: Expr, total: Load, env: Environment) -> bool:
    others = ending_operands(ending, total)
    if any(each.dtype not in (env.acc_dtype, env.out_dtype) or any(at.reads for at in each.args) for each in others):
        return False
    # The ALU sees each of them widened already.
    found = unchained(rewrite(ending, lambda part: _operand(part, env)))
    if isinstance(found, str):
        return False
    operands = [found[0], *(step.operand for step in found[1])]
    return all(isinstance(each, Load | IntImm) for each in operands) and sum(each is total for each in operands) == 1


def _ending(
    total: Load, operations: Sequence[Operation], outputs: Sequence[Tensor], env: Environment
) -> tuple[Tensor, Expr] | None:
    """Follow a sum through elementwise stages to the one that narrows it."""
    tensor: Tensor = total.source
    value: Expr = total
    while tensor.dtype == env.acc_dtype and tensor not in outputs:
        readers = [op for op in operations if tensor in op.input_tensors]
        op = readers[0]
        if len(readers) > 1 or not isinstance(op, ComputeOp) or op.reduce_axis or op.num_outputs > 1:
            return None
        if not all_same(op.shape, tensor.shape):
            return None
        own = substitute(op.formula.values[0], dict(zip((axis.var for axis in op.axis), total.indices, strict=True)))
        for read in (each for each in loads(own) if each.source is tensor):
            places = zip(read.indices, total.indices, tensor.shape, strict=True)
            if not all(at is axis or (extent is ONE and at is ZERO) for at, axis, extent in places):
                return None
        value = _replacing(own, tensor, value)
        tensor = op.output(0)
    narrows = value.op == "cast" and value.dtype == env.out_dtype and value.args[0].dtype == env.acc_dtype
    return (tensor, value.args[0]) if narrows and _suits_alu(value.args[0], total, env) else None


def _replacing(expr: Expr, tensor: Tensor, value: Expr) -> Expr:
    return rewrite_loads(expr, lambda load: value if load.source is tensor else load)


def find_layers(operations: Sequence[Operation], outputs: Sequence[Tensor], env: Environment) -> Iterator[Layer]:
    """Yield the layers among some operations, which are in order."""
    fused: set[Tensor] = set()
    for op in operations:
        ranges = _ranges(op) if isinstance(op, ComputeOp) else None
        if not isinstance(op, ComputeOp) or ranges is None:
            continue
        spatial, reducing = ranges
        factors = _factors(op, env, _analyzer(spatial | reducing))
        if factors is None:
            continue
        # The operand that a window slides over is the data.
        factors.sort(key=lambda load: not any(len(form_of(index).terms) > 1 for index in load.indices))
        for data, weights in (factors, factors[::-1]):
            rows = [var for var in spatial if _own_dimension(var, data) and var not in weights.free]
            columns = [var for var in spatial if _own_dimension(var, weights) and var not in data.free]
            depths = [var for var in reducing if _own_dimension(var, data) and _own_dimension(var, weights)]
            if columns and depths and (data.dtype, weights.dtype) == (env.inp_dtype, env.wgt_dtype):
                total = Load(op.output(0), list(spatial))
                found = _ending(total, operations, outputs, env)
                # Of two sums that meet in one ending, only the first takes it.
                result, ending = found if found and found[0] not in fused else (op.output(0), None)
                fused.add(result)
                row = _best_fit(rows, spatial, env.BATCH) if rows and env.BATCH > 1 else None
                column, depth = _best_fit(columns, spatial, env.BLOCK_OUT), _best_fit(depths, reducing, env.BLOCK_IN)
                yield Layer(total, data, weights, spatial, reducing, row, column, depth, result, ending)
                break


def _best_fit(axes: Sequence[Var], extents: dict[Var, int], lanes: int) -> Var:
    """Return the last of the axes that waste the fewest lanes."""
    return min(reversed(axes), key=lambda var: -extents[var] % lanes / extents[var])
