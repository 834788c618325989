"""`tvm.relay.qnn.op`. Each operator is one call until it is built, and rounds as it did in classic TVM."""

import inspect
from collections.abc import Iterable
from typing import Any

from tenloom.classic import absent
from tenloom.classic.paths import add_submodules
from tenloom.classic.tvm.relay._deferred import constant_arrays
from tenloom.classic.tvm.relay._macros import macro
from tenloom.classic.tvm.relay.qnn import _computed, _lowering
from tenloom.classic.tvm.relay.qnn._lowering import requantize_config
from tenloom.relay.expr import Attributes, Constant, Expr, Tuple
from tenloom.relay.macros import Macro

_SETTINGS = ("rounding", "compute_dtype")
_REQUANTIZING = ("add", "concatenate", "mul", "requantize", "softmax", "subtract")


class _Configured(Macro):
    """An operator whose calls keep the `requantize_config` that they are made in."""

    def _call(self, args: Iterable[Expr], attrs: Attributes) -> Any:
        with requantize_config(*(attrs[name] for name in _SETTINGS)):
            return super()._call(args, Attributes({**attrs, **dict(zip(_SETTINGS, _lowering.settings(), strict=True))}))


def _constant(value: Any) -> Any:
    """Return a scale or a zero point as constants, or None if it is computed while the model runs."""
    if not isinstance(value, Expr):
        return value
    arrays = constant_arrays([value])
    if arrays is None:
        return None
    return Tuple(map(Constant, arrays)) if isinstance(value, Tuple) else Constant(arrays[0])


def _operator(name: str) -> Macro:
    lower = getattr(_lowering, name)
    signature = inspect.signature(lower)
    added = [each for each in _SETTINGS if name in _REQUANTIZING and each not in signature.parameters]

    def expand(**arguments: Any) -> Any:
        with requantize_config(*(arguments.pop(each) for each in added)):
            numbers = {key: _constant(x) for key, x in arguments.items() if "scale" in key or "zero_point" in key}
            if None not in numbers.values():
                return lower(**arguments | numbers)
            if name not in _computed.__all__:
                absent.refuse("relay.qnn.computed_scale", f"a scale or a zero point of qnn.{name} is not a constant")
            return getattr(_computed, name)(**arguments)

    extra = [inspect.Parameter(each, inspect.Parameter.KEYWORD_ONLY, default="None") for each in added]
    expand.__name__, expand.__doc__ = name, lower.__doc__
    vars(expand)["__signature__"] = signature.replace(parameters=[*signature.parameters.values(), *extra])
    return macro(f"qnn.{name}", _Configured if name in _REQUANTIZING else Macro)(expand)


simulated_quantize = macro("qnn.simulated_quantize")(_computed.simulated_quantize)
simulated_dequantize = macro("qnn.simulated_dequantize")(_computed.simulated_dequantize)
globals().update({name: _operator(name) for name in _lowering.__all__})

__all__ = ["requantize_config", "simulated_dequantize", "simulated_quantize"]
__all__ += _lowering.__all__
__path__: list[str] = []  # So that absent modules import from inside it.
__getattr__ = absent.attributes(__name__)
add_submodules(__name__, "qnn")
