"""Ways to define operators: from `topi` functions, and with parameters that decide a shape."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from tenloom.relay.expr import Call, Constant, Expr, Tuple
from tenloom.relay.operator import Operator, _operators, operator
from tenloom.te import Tensor
from tenloom.topi.sizes import refuse


def from_topi(name: str, function: Callable[..., Any], *parameters: str, static: str = "") -> Operator:
    """Make an operator of a `topi` function, with its first parameters renamed."""
    signature = inspect.signature(function)
    old = list(signature.parameters.values())
    renamed = [each.replace(name=new) for each, new in zip(old, parameters, strict=False)]
    signature = signature.replace(parameters=renamed + old[len(renamed) :])

    def compute(**arguments: Any) -> Any:
        return function(*(arguments[each] for each in signature.parameters))

    compute.__name__, compute.__doc__ = name.rpartition(".")[2], function.__doc__
    vars(compute)["__signature__"] = signature
    return (shaped_by(name, *static.split()) if static else operator(name))(compute)


class _Shaped(Operator):
    """An operator with parameters that must be known when the graph is built, even if given as graph values."""

    static: tuple[str, ...] = ()

    def _known(self, parameter: str, value: Any) -> Any:
        if isinstance(value, list | tuple | Tuple):
            return [self._known(parameter, item) for item in (value.fields if isinstance(value, Tuple) else value)]
        if isinstance(value, Constant | np.ndarray):
            return (value.numpy() if isinstance(value, Constant) else value).tolist()
        if isinstance(value, Call) and value.op.name == "shape_of":
            return value.args[0].checked_type.shape
        if isinstance(value, Expr):
            what = f"`{parameter}` decides the result's shape, so it cannot be computed while the model runs"
            raise refuse(self.name, what, "Give numbers, a constant, or sizes from `x.checked_type.shape`.")
        return value

    def __call__(self, *args: Any, **keywords: Any) -> Call:
        def given(parameter: str, value: Any) -> Any:
            return self._known(parameter, value) if parameter in self.static else value

        leading = list(map(given, self._signature.parameters, args))
        named = {name: given(name, value) for name, value in keywords.items()}
        return super().__call__(*leading, *args[len(leading) :], **named)


def shaped_by(name: str, *parameters: str) -> Callable[[Callable[..., Any]], Operator]:
    """Like `operator`. A constant or a `shape_of` that is given for one of the parameters becomes an attribute."""

    def define(compute: Callable[..., Any]) -> Operator:
        made = _operators[name] = _Shaped(name, compute)
        made.static = parameters
        return made

    return define


def need_one_dtype(name: str, *operands: Any) -> None:
    """Refuse operands that are not tensors of one dtype. A graph converts nothing unasked."""
    for each in operands:
        if not isinstance(each, Tensor):
            raise refuse(name, f"{each!r} is not a tensor of the graph", "Wrap a number in relay.const.")
    if len({each.dtype for each in operands}) > 1:
        found = " and ".join(f"{each.name} is {each.dtype}" for each in operands)
        raise refuse(name, found, "Give them one dtype with relay.cast.")
