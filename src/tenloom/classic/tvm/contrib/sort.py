"""The global functions `tvm.contrib.sort.*`, which kernels reach through `call_packed`."""

from typing import Any

import numpy as np

from tenloom.runtime.registry import register_func


def _order(array: Any, axis: int, is_ascend: Any) -> Any:
    """Equal elements keep their order, in both directions."""
    if is_ascend:
        return np.argsort(array, axis, kind="stable")
    return np.flip(array.shape[axis] - 1 - np.argsort(np.flip(array, axis), axis, kind="stable"), axis)


def _argsort(data: Any, out: Any, axis: int, is_ascend: Any) -> None:
    out.copyfrom(_order(data.numpy(), axis, is_ascend))


def _sort(data: Any, out: Any, axis: int, is_ascend: Any) -> None:
    out.copyfrom(np.take_along_axis(data.numpy(), _order(data.numpy(), axis, is_ascend), axis))


def _argsort_some(data: Any, counts: Any, out: Any, axis: int, is_ascend: Any) -> None:
    rows = np.moveaxis(data.numpy(), axis, -1)
    orders = np.broadcast_to(np.arange(rows.shape[-1]), rows.shape).copy()
    for at, count in zip(np.ndindex(rows.shape[:-1]), counts.numpy().flat, strict=True):
        orders[at][:count] = _order(rows[at][:count], 0, is_ascend)
    out.copyfrom(np.moveaxis(orders, -1, axis))


register_func("tvm.contrib.sort.argsort", _argsort)
register_func("tvm.contrib.sort.argsort_nms", _argsort_some)
register_func("tvm.contrib.sort.sort", _sort)
