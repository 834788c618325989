"""Pooling."""

from collections.abc import Callable
from typing import Any

from tenloom import topi
from tenloom.relay.op.defining import from_topi, shaped_by
from tenloom.relay.op.nn.convolution import in_layout
from tenloom.relay.operator import Operator, operator
from tenloom.te import Tensor
from tenloom.topi.layouts import DataLayout

__all__ = [
    "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d", "adaptive_max_pool1d", "adaptive_max_pool2d",
    "adaptive_max_pool3d", "avg_pool1d", "avg_pool2d", "avg_pool3d", "global_avg_pool1d", "global_avg_pool2d",
    "global_avg_pool3d", "global_max_pool1d", "global_max_pool2d", "global_max_pool3d", "lp_pool", "max_pool1d",
    "max_pool2d", "max_pool3d", "max_pool_with_indices",
]  # fmt: skip


def _registered(name: str, compute: Callable[..., Tensor], *static: str) -> Operator:
    compute.__name__ = name
    return (shaped_by(f"nn.{name}", *static) if static else operator(f"nn.{name}"))(compute)


def _sliding(letters: str) -> tuple[Operator, Operator]:
    rank, pool = len(letters), getattr(topi.nn, f"pool{len(letters)}d")
    ones, zeros, usual = (1,) * rank, (0,) * rank, f"NC{letters}"

    def maximum(
        data: Tensor, pool_size: Any = ones, strides: Any = ones, dilation: Any = ones, padding: Any = zeros,
        layout: str = usual, out_layout: str = "", ceil_mode: bool = False,
    ) -> Tensor:  # fmt: skip
        """Take the maximum of each window."""
        return in_layout(
            pool(data, pool_size, strides, dilation, padding, "max", ceil_mode, layout), layout, out_layout
        )

    def average(
        data: Tensor, pool_size: Any = ones, strides: Any = ones, dilation: Any = ones, padding: Any = zeros,
        layout: str = usual, out_layout: str = "", ceil_mode: bool = False, count_include_pad: bool = False,
    ) -> Tensor:  # fmt: skip
        """Take the average of each window."""
        result = pool(data, pool_size, strides, dilation, padding, "avg", ceil_mode, layout, count_include_pad)
        return in_layout(result, layout, out_layout)

    return _registered(f"max_pool{rank}d", maximum), _registered(f"avg_pool{rank}d", average)


def _adaptive(kind: str, letters: str) -> tuple[Operator, Operator]:
    name = f"{kind}_pool{len(letters)}d"

    def adaptive(data: Tensor, output_size: Any = None, layout: str = f"NC{letters}", out_layout: str = "") -> Tensor:
        """Pool the spatial axes down to a size, with windows that cover them as evenly as they can."""
        own = [data.shape[axis] for axis in DataLayout(name, layout, data).whole(letters)]
        size = own if output_size is None or output_size == () else output_size
        return in_layout(topi.nn.adaptive_pool(data, size, kind, layout), layout, out_layout)

    def whole(data: Tensor, layout: str = f"NC{letters}", out_layout: str = "") -> Tensor:
        """Pool each spatial axis down to size 1."""
        return adaptive(data, 1, layout, out_layout)

    return _registered(f"adaptive_{name}", adaptive, "output_size"), _registered(f"global_{name}", whole)


max_pool1d, avg_pool1d = _sliding("W")
max_pool2d, avg_pool2d = _sliding("HW")
max_pool3d, avg_pool3d = _sliding("DHW")
adaptive_max_pool1d, global_max_pool1d = _adaptive("max", "W")
adaptive_max_pool2d, global_max_pool2d = _adaptive("max", "HW")
adaptive_max_pool3d, global_max_pool3d = _adaptive("max", "DHW")
adaptive_avg_pool1d, global_avg_pool1d = _adaptive("avg", "W")
adaptive_avg_pool2d, global_avg_pool2d = _adaptive("avg", "HW")
adaptive_avg_pool3d, global_avg_pool3d = _adaptive("avg", "DHW")
lp_pool = from_topi("nn.lp_pool", topi.nn.lp_pool, "data", "pool_size", "strides")
max_pool_with_indices = from_topi(
    "nn.max_pool_with_indices", topi.nn.max_pool_with_indices, "data", "pool_size", "strides"
)
