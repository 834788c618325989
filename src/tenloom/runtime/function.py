"""Calling one compiled function."""

import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tenloom.base import dtypes
from tenloom.base.errors import ArgumentError, BoundsError, InternalError, TenloomError, explain, user_line
from tenloom.runtime import callback, dlpack, foreign
from tenloom.runtime.native import Launcher
from tenloom.runtime.nd import NDArray
from tenloom.runtime.signature import RETURN_VALUE, Fault, Parameter, Signature

Array = np.ndarray[Any, Any]

ERRORS: dict[str, type[Exception]] = {
    "argument": ArgumentError,
    "data": ArgumentError,
    "bounds": BoundsError,
    "memory": MemoryError,
    "assertion": TenloomError,
}


class Function:
    """A compiled function. Outputs are passed in, and overwritten.

    Contiguous NumPy, `nd` and DLPack arrays are used where they lie. Others go through a copy.
    """

    def __init__(self, signature: Signature, faults: Sequence[Fault], link: Callable[[], Launcher]) -> None:
        self._signature, self._faults, self._link = signature, faults, link
        self._launch: Launcher = self._link_and_launch

    def _link_and_launch(self, args: tuple[Any, ...]) -> Any:
        foreign.require_symbols(self._faults)
        self._launch = self._link()
        return self._launch(args)

    def __call__(self, *args: Any) -> Any:
        outcome = self._launch(args)
        return None if outcome is None else self._recover(args, outcome)

    def __repr__(self) -> str:
        return f"<Function {self._signature}>"

    def _recover(self, args: Sequence[Any], outcome: Any) -> Any:
        """Finish a call that the native code declined or that failed."""
        parameters = self._signature.parameters
        if parameters and parameters[-1].name == RETURN_VALUE and len(args) == len(parameters) - 1:
            result = np.empty((), dtypes.to_numpy(parameters[-1].dtype))
            self(*args, result)
            return result.item()
        views = self._views(args)
        if outcome is False:
            dense = tuple(view if view.flags.c_contiguous else view.copy() for view in views)
            outcome = self._launch(dense)
            if outcome is None:
                for parameter, view, copy in zip(self._signature.parameters, views, dense, strict=True):
                    if parameter.is_output and copy is not view:
                        view[...] = copy
                return None
            if outcome is False:
                raise InternalError(f"{self._signature} declined converted arguments")
        status, *values = outcome
        fault = self._faults[status - 1]
        if fault.kind == "python":
            raise callback.claim_exception(values[0])
        raise self._failure(fault, values, [(view.dtype.name, view.shape) for view in views])

    def _failure(self, fault: Fault, values: Sequence[int], given: Sequence[tuple[str, Sequence[int]]]) -> Exception:
        kinds = ", ".join(f"{dtype}{list(shape)}" for dtype, shape in given)
        details = f"It takes {self._signature}", f"and got ({kinds})."
        return ERRORS[fault.kind](explain(f"{self._signature.name}: {fault.message(values)}", user_line(), *details))

    def _refuse(self, what: str, *details: str) -> ArgumentError:
        return ArgumentError(
            explain(f"{self._signature.name}: {what}", user_line(), *details, f"It takes {self._signature}.")
        )

    def _expect_count(self, args: Sequence[Any]) -> None:
        count = len(self._signature.parameters)
        if len(args) != count:
            raise self._refuse(f"got {len(args)} arguments instead of {count}", "Outputs are arguments too.")

    def _views(self, args: Sequence[Any]) -> list[Array]:
        """Return each argument as a plain NumPy array of its parameter's dtype."""
        parameters = self._signature.parameters
        self._expect_count(args)
        views = [
            self._scalar(parameter, arg) if parameter.shape is None else self._array(parameter, arg)
            for parameter, arg in zip(parameters, args, strict=True)
        ]
        # The kernel checks contiguous arrays for overlap, but it will see only copies of the others.
        outputs = [(parameter, view) for parameter, view in zip(parameters, views, strict=True) if parameter.is_output]
        for position, (parameter, view) in enumerate(outputs):
            if not view.flags.c_contiguous and _overlaps_itself(view):
                raise self._refuse(f"elements of the output {parameter.name} share memory", "Pass an array of its own.")
            for other, earlier in outputs[:position]:
                if not (view.flags.c_contiguous and earlier.flags.c_contiguous) and np.shares_memory(view, earlier):
                    raise self._refuse(
                        f"the output {parameter.name} shares memory with {other.name}", "Pass an array of its own."
                    )
        return views

    def _scalar(self, parameter: Parameter, arg: Any) -> Array:
        value = arg[()] if isinstance(arg, np.ndarray) else arg
        if parameter.dtype in dtypes.FLOATS:
            fits = isinstance(value, numbers.Real | np.generic)
        else:
            low, high = dtypes.integer_range(parameter.dtype)
            fits = isinstance(value, numbers.Integral | np.bool_) and low <= int(value) <= high
        if not fits:
            raise self._refuse(f"{parameter.name} must be a number that fits {parameter.dtype}, not {arg!r}")
        return np.array(value, dtypes.to_numpy(parameter.dtype))

    def _array(self, parameter: Parameter, arg: Any) -> Array:
        name = parameter.name
        view = checked_view(name, arg, parameter.dtype, len(parameter.shape or ()), self._refuse)
        if parameter.is_output and (not view.flags.writeable or isinstance(arg, np.generic)):
            raise self._refuse(f"the output {name} is read-only", "Pass an array that can be written, such as a copy.")
        return view


def checked_view(name: str, arg: Any, dtype: str, rank: int, refuse: Callable[..., ArgumentError]) -> Array:
    """View any kind of array as the plain one that native code takes, or raise `refuse(what, remedy)`."""
    if isinstance(arg, NDArray) and not arg.device.shares_memory:
        raise refuse(f"{name} is on {arg.device}, but must be on the CPU", "Copy it with .numpy().")
    if isinstance(arg, NDArray | np.ndarray | np.generic):
        view = np.asarray(arg)
    elif hasattr(arg, "__dlpack__"):
        try:
            view = dlpack.view(arg)
        except (BufferError, RuntimeError) as error:
            raise refuse(f"{name} cannot be used on the CPU: {error}") from error
    else:
        raise refuse(f"{name} is a {type(arg).__name__}, not an array", "Pass a NumPy, nd or DLPack array.")
    wanted = dtypes.to_numpy(dtype)
    if view.dtype != wanted:
        raise refuse(f"{name} is {view.dtype}, but must be {dtype}", f'Convert it with .astype("{dtype}").')
    if view.ndim != rank:
        raise refuse(f"{name} has the shape {view.shape}, but must have {rank} dimensions")
    return view if view.dtype is wanted else view.view(wanted)


def _overlaps_itself(view: Array) -> bool:
    reach = view.itemsize
    for stride, extent in sorted(
        (abs(stride), extent) for stride, extent in zip(view.strides, view.shape, strict=True)
    ):
        if extent > 1 and stride < reach:
            return True
        reach += stride * (extent - 1)
    return False
