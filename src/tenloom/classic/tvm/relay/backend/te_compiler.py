"""`tvm.relay.backend.te_compiler`, earlier `compile_engine`. Tuning scripts clear it between builds."""

from typing import Any

from tenloom import te, topi
from tenloom.base.errors import ProgramError
from tenloom.classic import absent
from tenloom.ir.stmt import PrimFunc
from tenloom.relay.expr import Call, Constant, Expr, Tuple, TupleGetItem, Var
from tenloom.relay.functions import main_function
from tenloom.relay.inference import flattened, placeholders
from tenloom.relay.visit import post_order
from tenloom.target import Target

__all__ = ["TECompiler", "get", "lower_to_primfunc"]


class TECompiler:
    """Stands for the compile cache."""

    def clear(self) -> None:
        """Do nothing. Kernels are cached by all that decides their code, tuning records too, so none is stale."""


get = TECompiler


def lower_to_primfunc(relay_func: Any, target: Any) -> PrimFunc:
    """Return a function's operators as unscheduled blocks, which are the same for every target.

    The parameters are its inputs, then any constants that are not scalars, then its results.
    """
    Target(target)
    function = main_function(relay_func)
    types = zip(function.params, function.checked_type.arg_types, strict=True)
    values: dict[Expr, Any] = {param: placeholders(kind, param.name_hint) for param, kind in types}
    inputs = list(flattened(list(values.values())))
    for node in post_order(function.body):
        operands = [values[each] for each in node._operands]
        match node:
            case Constant() if not node.checked_type.shape:
                values[node] = _scalar(node)
            case Constant():
                inputs.append(values.setdefault(node, placeholders(node.checked_type, "constant")))
            case Call():
                values[node] = node.op._apply(operands, node.attrs)
            case Tuple():
                values[node] = operands
            case TupleGetItem():
                values[node] = operands[0][node.index]
            case _ if not isinstance(node, Var):
                raise ProgramError.here(f"one kernel cannot hold a {type(node).__name__}", "Use relay.build.")
    results: list[te.Tensor] = []
    for each in flattened(values[function.body]):
        results.append(topi.identity(each) if any(each is other for other in (*inputs, *results)) else each)
    return te.create_prim_func([*inputs, *results])


def _scalar(node: Constant) -> Any:
    return te.compute((), lambda: te.const(node.numpy().item(), node.checked_type.dtype), "constant")


__getattr__ = absent.attributes(__name__)
