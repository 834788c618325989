"""`check` for kernels: compares compiled code with its tensor expressions, evaluated in NumPy."""

import contextlib
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from tenloom.base import dtypes
from tenloom.base.errors import ArgumentError, MismatchError
from tenloom.base.limits import deep_recursion
from tenloom.ir.expr import Var
from tenloom.runtime import Module
from tenloom.runtime.gpu.function import GpuFunction
from tenloom.runtime.gpu.mirror import Mirror
from tenloom.runtime.nd import as_numpy
from tenloom.te.prim_func import create_prim_func
from tenloom.te.reference import Array, Reference, sizes_from_shapes
from tenloom.te.samples import element_name, index_limits, judge, random_array, sample_positions
from tenloom.te.tensor import PlaceholderOp, Tensor

if TYPE_CHECKING:
    from tenloom.micro.boards import Board

# Primes, so that no tile divides them, and large enough for several tiles.
_AWKWARD_SIZES = (67, 53, 37, 29, 19, 13, 11, 7)
_MOST_ELEMENTS = 1 << 24


@dataclass(frozen=True)
class CheckReport:
    """The result of a kernel's check that passed.

    `compared` of the outputs' `elements` were compared. `worst` is the largest error, as a fraction of the bound on its
    rounding error, so it is at most 1.
    """

    compared: int
    elements: int
    worst: float


def check_refusal(what: str, *details: str) -> ArgumentError:
    """Return the error for arguments that `check` cannot take."""
    return ArgumentError.here(f"check: {what}", *details)


def _is_output(arg: Any) -> bool:
    return isinstance(arg, Tensor) and not isinstance(arg.op, PlaceholderOp)


def _chosen_sizes(args: Sequence[Any], given: Mapping[Any, int]) -> dict[Var, Any]:
    parts = [part for arg in args for part in (arg.shape if isinstance(arg, Tensor) else [arg])]
    variables = sorted({var for part in parts for var in part.free}, key=lambda var: var.serial)
    fixed = {}
    for key, value in given.items():
        # Names need not be unique, so a variable stands for itself alone.
        meant = [var for var in variables if var is key or (isinstance(key, str) and var.name == key)]
        if not meant:
            names = ", ".join(var.name for var in variables) or "none"
            raise check_refusal(f"there is no size {key!r}", f"The sizes are: {names}.")
        fixed.update(dict.fromkeys(meant, value))
    for skipped in range(len(_AWKWARD_SIZES)):
        defaults = itertools.cycle(_AWKWARD_SIZES[skipped:])
        sizes = {var: fixed.get(var, True if var.dtype == "bool" else next(defaults)) for var in variables}
        shapes = [Reference({}, sizes).shape(arg.shape) for arg in args if isinstance(arg, Tensor)]
        if max(map(math.prod, shapes), default=0) <= _MOST_ELEMENTS:
            break
    if any(extent < 0 for shape in shapes for extent in shape):
        raise check_refusal(f"a shape is negative with the sizes {sizes}", "Choose others with sizes=.")
    return sizes


def _sizes_of(args: Sequence[Any], inputs: Sequence[Any]) -> dict[Var, Any]:
    wanted = [arg for arg in args if not _is_output(arg)]
    if len(inputs) != len(wanted):
        raise check_refusal(
            f"got {len(inputs)} inputs instead of {len(wanted)}",
            f"Pass {', '.join(arg.name for arg in wanted)}, or none.",
        )
    sizes = {arg: value for arg, value in zip(wanted, inputs, strict=True) if isinstance(arg, Var)}
    for arg, value in zip(wanted, inputs, strict=True):
        if isinstance(arg, Tensor) and np.ndim(value) != arg.ndim:
            raise check_refusal(f"{arg.name} must have {arg.ndim} dimensions, not {np.ndim(value)}")
    declared = [arg.shape if isinstance(arg, Tensor) else () for arg in wanted]
    return sizes_from_shapes(declared, [np.shape(value) for value in inputs], sizes)


def _expect_same_bits(tensor: Tensor, now: Array, before: Array, why: str) -> None:
    bits = f"u{now.itemsize}"
    for position in np.flatnonzero(now.view(bits) != before.view(bits))[:1]:
        raise MismatchError.here(f"check: {element_name(tensor.name, now.shape, position)} is wrong", why)


@deep_recursion()
def check_kernel(
    module: Module,
    inputs: Sequence[Any],
    sizes: Mapping[Any, int] | None,
    samples: int,
    seed: int,
    board: "Board | None",
) -> CheckReport:
    """Run a kernel twice on poisoned outputs, and compare `samples` elements of each with its definition."""
    args = getattr(module, "_definition", None)
    if args is None:
        raise check_refusal(
            "this module does not know its definition", "Check what `kernel` returns, or `build` for a schedule."
        )
    generator = np.random.default_rng(seed)
    if samples < 1:
        raise check_refusal(f"samples is {samples}", "Compare at least one element.")
    if inputs and sizes:
        raise check_refusal("got both inputs and sizes=", "The inputs decide the sizes, so give one or the other.")
    inputs = tuple(as_numpy(value)[()] for value in inputs)
    scalars = _chosen_sizes(args, _sizes_of(args, inputs) if inputs else sizes or {})
    given, shape_of = iter(inputs), Reference({}, scalars).shape
    values: list[Any] = []
    for arg in args:
        if isinstance(arg, Var):
            values.append(next(given) if inputs else scalars[arg])
        elif _is_output(arg):
            values.append(np.empty(shape_of(arg.shape), dtypes.to_numpy(arg.dtype)))
        else:
            values.append(np.asarray(next(given)) if inputs else None)
    if not inputs:
        tensors = {at: arg for at, arg in enumerate(args) if values[at] is None}
        indexing = any(tensor.dtype in dtypes.INTEGERS for tensor in tensors.values())
        limits = index_limits(create_prim_func(args), shape_of) if indexing else {}
        for at, tensor in tensors.items():
            values[at] = random_array(generator, shape_of(tensor.shape), tensor.dtype, limits.get(at))
    outputs = [(arg, value) for arg, value in zip(args, values, strict=True) if _is_output(arg)]

    # Outputs start as two different kinds of junk. An element that differs afterwards depended on it.
    results: list[Array] = []
    arrays = {arg: value for arg, value in zip(args, values, strict=True) if isinstance(arg, Tensor)}
    originals = {arg: np.array(value, order="C") for arg, value in arrays.items() if not _is_output(arg)}
    with board.open(module) if board else contextlib.nullcontext() as session:
        for junk in (0x00, 0xFF):
            for arg, output in outputs:
                output.reshape(-1).view(np.uint8)[:] = junk & 1 if arg.dtype == "bool" else junk
            if session is not None:
                session._call(values)
            elif isinstance(module.entry_func, GpuFunction):
                Mirror(module.entry_func, values)()
            else:
                module(*values)
            results = results or [output.copy() for _, output in outputs]
    for tensor, original in originals.items():
        _expect_same_bits(tensor, arrays[tensor], original, "It is an input, and the kernel has changed it.")
    reference = Reference(originals, scalars, getattr(module, "_rounding", 0.0), is_random=not inputs)
    compared, worst = 0, 0.0
    for (tensor, output), first in zip(outputs, results, strict=True):
        _expect_same_bits(
            tensor, output, first, "It differs between two runs: it is never written, or there is a race."
        )
        positions = sample_positions(generator, output.shape, samples)
        if len(positions):
            expected = reference.at_positions(tensor, positions)
            verdict = judge(tensor.name, output.shape, positions, output.reshape(-1)[positions], expected)
            if verdict.wrong:
                count = f"{verdict.wrong} of {len(positions)} compared elements are wrong."
                raise MismatchError.here(f"check: {verdict.element} is wrong", f"It {verdict.problem}.", count)
            compared, worst = compared + int(np.isfinite(expected.slack).sum()), max(worst, verdict.worst)
    elements = sum(output.size for _, output in outputs)
    if elements and not compared:
        raise check_refusal(
            "on these inputs every result overflows or hangs on a rounding, so nothing could be compared",
            "Pass inputs that suit the program.",
        )
    return CheckReport(compared, elements, worst)
