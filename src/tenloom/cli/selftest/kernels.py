"""Checks of single kernels against NumPy in float64, at sizes that leave tails."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

import tenloom
from tenloom import te, topi
from tenloom.auto.arithmetic import with_precision
from tenloom.auto.choices import Choices
from tenloom.auto.scheduler import schedule_for
from tenloom.base import dtypes
from tenloom.cli.selftest.measuring import (
    FLOAT32_TOLERANCE,
    Absent,
    Array,
    Check,
    Measured,
    distance,
    normal,
    run_kernel,
)
from tenloom.runtime import Module, device, nd

# A tensor core truncates as it accumulates, and TF32 keeps 11 bits of each factor.
_TENSOR_CORE_TOLERANCE, _TF32_TOLERANCE = 1e-4, 1e-3
# The instruction that each choice of the rules must lead to.
_INSTRUCTIONS = {"tensor_cores": "mma.sync", "warpgroups": "wgmma.mma_async"}
# A speed check moves on to a larger size only if that should take less than this for a call.
_LONGEST_CALL_SECONDS = 0.3


def _build(target: str, define: Callable[..., Any], inputs: list[Array], choice: str | None) -> tuple[Module, Array]:
    """Return a kernel, with a choice of the rules turned on, and a poisoned array for its result."""
    tensors = [te.placeholder(each.shape, each.dtype.name) for each in inputs]
    output = define(*tensors)
    poison = np.full([int(size) for size in output.shape], math.nan if output.dtype in dtypes.FLOATS else -7)
    poison = poison.astype(dtypes.to_numpy(output.dtype))
    if choice is None:
        return tenloom.kernel([*tensors, output], target), poison
    machine = tenloom.Target(target).machine
    assert machine.gpu is not None
    if not (machine.gpu.has_warpgroups if choice == "warpgroups" else machine.gpu.copies_asynchronously):
        raise Absent(f"Tenloom uses no {_INSTRUCTIONS[choice]} on {machine.gpu.arch}")
    [output] = with_precision([output], machine, "high")
    choices = Choices({f"0.{name}": name == choice for name in _INSTRUCTIONS})
    schedule = schedule_for([output], machine, (), choices)
    module = tenloom.build(schedule, [*tensors, output], target)
    if _INSTRUCTIONS[choice] not in module.imported_modules[0].get_source("ptx"):
        raise tenloom.TenloomError(f"the kernel has no {_INSTRUCTIONS[choice]}")
    return module, poison


def _tolerance(inputs: list[Array], choice: str | None) -> float:
    if choice is None:
        return FLOAT32_TOLERANCE
    return _TF32_TOLERANCE if inputs[0].dtype == np.float32 else _TENSOR_CORE_TOLERANCE


def _check(
    target: str, define: Callable[..., Any], reference: Callable[..., Array], *inputs: Array, choice: str | None = None
) -> Measured:
    module, poison = _build(target, define, list(inputs), choice)
    expected = reference(*(each.astype(np.float64) for each in inputs))
    error_of = functools.partial(distance, expected=expected)
    return run_kernel(module, target, inputs, poison, error_of, _tolerance(list(inputs), choice))


def _elementwise(target: str) -> Measured:
    def define(x: Any, y: Any) -> Any:
        return te.compute(
            x.shape, lambda i, j: te.exp(x[i, j]) / (1 + te.abs(y[j].astype("float32"))) + te.tanh(x[i, j])
        )

    return _check(
        target,
        define,
        lambda x, y: np.exp(x) / (1 + abs(y)) + np.tanh(x),
        normal(1031, 517),
        normal(517, dtype="float16"),
    )


def _integers(target: str) -> Measured:
    x, y = ((normal(10007) * 1000).astype("int32") | 1 for _ in range(2))

    def define(x: Any, y: Any) -> Any:
        return te.compute(x.shape, lambda i: x[i] // y[i] + x[i] % y[i])

    return _check(target, define, lambda x, y: x // y + x % y, x, y)._replace(tolerance=0)


def _transposition(target: str) -> Measured:
    return _check(target, topi.transpose, np.transpose, normal(333, 1025))._replace(tolerance=0)


def _long_sum(target: str) -> Measured:
    return _check(target, lambda x: topi.sum(x, 1), lambda x: x.sum(1), abs(normal(3, 500_009)))


def _softmax_of(x: Array) -> Array:
    powers = np.exp(x - x.max(-1, keepdims=True))
    result: Array = powers / powers.sum(-1, keepdims=True)
    return result


def _softmax(target: str, rows: int = 67, columns: int = 1003) -> Measured:
    return _check(target, topi.nn.softmax, _softmax_of, normal(rows, columns) * 4)


def _layer_norm(target: str) -> Measured:
    def reference(x: Array, scale: Array, shift: Array) -> Any:
        return (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5) * scale + shift

    inputs = normal(45, 768) + 3, normal(768), normal(768)
    return _check(target, lambda x, scale, shift: topi.nn.layer_norm(x, scale, shift, [1], 1e-5), reference, *inputs)


def _product(a: Any, b: Any, *, flips: bool = False) -> Any:
    return topi.nn.matmul(a, b, None, "float32", False, flips)


def _matmul(
    target: str, sizes: tuple[int, int, int], dtype: str = "float32", choice: str | None = None, *, flips: bool = False
) -> Measured:
    rows, columns, depth = sizes
    a, b = normal(rows, depth, dtype=dtype), normal(*((columns, depth) if flips else (depth, columns)), dtype=dtype)
    define = functools.partial(_product, flips=flips)
    return _check(target, define, lambda a, b: a @ (b.T if flips else b), a, b, choice=choice)


def convolved(x: Array, weights: Array) -> Array:
    """Return a padded 3x3 convolution, in the layouts NHWC and HWIO."""
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), (3, 3), (1, 2))
    return np.tensordot(windows, weights, ([4, 5, 3], [0, 1, 2]))


def _convolution(target: str, dtype: str = "float32", choice: str | None = None) -> Measured:
    def define(x: Any, weights: Any) -> Any:
        return topi.nn.conv(x, weights, 1, 1, 1, 1, "NHWC", "HWIO", "float32")

    inputs = normal(2, 7, 9, 64, dtype=dtype), normal(3, 3, 64, 40, dtype=dtype)
    return _check(target, define, convolved, *inputs, choice=choice)


def _attention(target: str, queries: int) -> Measured:
    def reference(q: Array, k: Array, v: Array, mask: Array) -> Any:
        return _softmax_of(q @ np.repeat(k, 2, 1).swapaxes(2, 3) / 8 + mask) @ np.repeat(v, 2, 1)

    keys = 203
    causal = np.triu(np.full((queries, keys), -np.inf, np.float32), 1 + keys - queries)[None, None]
    inputs = normal(1, 4, queries, 64), normal(1, 2, keys, 64), normal(1, 2, keys, 64), causal
    return _check(target, topi.nn.attention, reference, *inputs)


def _bounds_check(target: str) -> Measured:
    """An index outside its table must raise, and leave the device usable."""
    inputs = [normal(50), np.arange(300, dtype="int32") % 50]
    module, poison = _build(target, lambda table, at: te.compute(at.shape, lambda i: table[at[i]]), inputs, None)
    try:
        module(*(nd.array(each, device(target)) for each in (inputs[0], inputs[1] + 1, poison)))
    except tenloom.BoundsError:
        return run_kernel(module, target, inputs, poison, lambda result: distance(result, inputs[0][inputs[1]]), 0)
    return Measured(math.inf, 0, detail="an index outside its table raised no error")


def _square_matmul(target: str, side: int, dtype: str, choice: str | None) -> Measured:
    """The reference multiplies by a few random vectors, which sees every element and takes no time."""
    inputs, probes = [normal(side, side, dtype=dtype) for _ in range(2)], normal(side, 8).astype(np.float64)
    module, poison = _build(target, _product, inputs, choice)
    expected = inputs[0].astype(np.float64) @ (inputs[1].astype(np.float64) @ probes)
    return run_kernel(
        module, target, inputs, poison, lambda x: distance(x @ probes, expected), _tolerance(inputs, choice)
    )


def _largest(measure: Callable[[int], Measured], sizes: tuple[int, ...], power: int) -> tuple[int, Measured]:
    """Measure at growing sizes, for as long as results are right and the device is fast enough."""
    size, found = sizes[0], measure(sizes[0])
    for larger in sizes[1:]:
        if found.error > found.tolerance or (found.seconds or 0) * (larger / size) ** power > _LONGEST_CALL_SECONDS:
            break
        size, found = larger, measure(larger)
    return size, found


def _matmul_speed(target: str, dtype: str = "float32", choice: str | None = None) -> Measured:
    side, found = _largest(lambda side: _square_matmul(target, side, dtype, choice), (256, 1024, 4096), 3)
    rate = f"{2 * side**3 / found.seconds / 1e9:,.0f} GFLOP/s at {side}x{side}x{side}" if found.seconds else ""
    return found._replace(detail=found.detail or rate)


def _softmax_speed(target: str) -> Measured:
    rows, found = _largest(lambda rows: _softmax(target, rows, 4096), (256, 8192), 1)
    rate = f"{8 * rows * 4096 / found.seconds / 1e9:,.1f} GB/s at {rows}x4096" if found.seconds else ""
    return found._replace(detail=found.detail or rate)


_with = functools.partial

CHECKS: dict[str, Check] = {
    "elementwise": _elementwise,
    "integers": _integers,
    "transposition": _transposition,
    "long-sum": _long_sum,
    "softmax": _softmax,
    "layer-norm": _layer_norm,
    "matmul": _with(_matmul, sizes=(259, 131, 197)),
    "matmul-split-k": _with(_matmul, sizes=(33, 20, 4099), flips=True),
    "convolution": _convolution,
    "attention-prefill": _with(_attention, queries=150),
    "attention-decode": _with(_attention, queries=1),
    "bounds-check": _bounds_check,
}
SPEED_CHECKS: dict[str, Check] = {"speed-matmul": _matmul_speed, "speed-softmax": _softmax_speed}
TENSOR_CORE_CHECKS: dict[str, Check] = {
    "wmma-float16": _with(_matmul, sizes=(150, 72, 208), dtype="float16", choice="tensor_cores"),
    "wmma-bfloat16": _with(_matmul, sizes=(37, 131, 512), dtype="bfloat16", choice="tensor_cores", flips=True),
    "wmma-tf32": _with(_matmul, sizes=(150, 72, 200), choice="tensor_cores"),
    "wmma-convolution": _with(_convolution, dtype="float16", choice="tensor_cores"),
    "wgmma-float16": _with(_matmul, sizes=(256, 256, 704), dtype="float16", choice="warpgroups"),
    "wgmma-bfloat16": _with(_matmul, sizes=(150, 128, 256), dtype="bfloat16", choice="warpgroups", flips=True),
    "wgmma-convolution": _with(_convolution, dtype="float16", choice="warpgroups"),
    "speed-wmma-float16": _with(_matmul_speed, dtype="float16", choice="tensor_cores"),
    "speed-wmma-tf32": _with(_matmul_speed, choice="tensor_cores"),
    "speed-wgmma-float16": _with(_matmul_speed, dtype="float16", choice="warpgroups"),
}
