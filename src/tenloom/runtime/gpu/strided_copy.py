"""CUDA kernels that copy rows.

`cuMemcpy2D` may refuse strides that it did not choose itself, and a kernel joins a graph like any other.
"""

import math

import numpy as np

from tenloom.runtime.gpu.code import GpuCode, Kernel
from tenloom.runtime.gpu.driver import Launch, Rows

_THREADS, _UNITS = 256, (16, 4, 1)

_SOURCE = """struct alignas({unit}) tl_unit_{unit} {{ unsigned char bytes[{unit}]; }};
extern "C" __global__ void __launch_bounds__({threads})
tl_copy_rows_{unit}(tl_unit_{unit}* to, const tl_unit_{unit}* from, long long size, long long rows,
                    long long to_stride, long long from_stride) {{
  const long long at = blockIdx.x * {threads}ll + threadIdx.x, row = at / size, column = at - row * size;
  if (row < rows) to[row * to_stride + column] = from[row * from_stride + column];
}}
"""

# It names no architecture, so it is compiled for the device that loads it.
CODE = GpuCode(
    "cuda",
    "",
    "".join(_SOURCE.format(unit=unit, threads=_THREADS) for unit in _UNITS),
    b"",
    tuple(Kernel(f"tl_copy_rows_{unit}", (), (), (), False) for unit in _UNITS),
    (),
)


def launch_of(rows: Rows) -> Launch:
    """Return the launch that makes a copy, in the widest units that it is aligned to."""
    common = math.gcd(rows.to, rows.origin, rows.size, rows.to_stride, rows.origin_stride)
    unit = next(unit for unit in _UNITS if common % unit == 0)
    size = rows.size // unit
    args = rows.to, rows.origin, size, rows.number, rows.to_stride // unit, rows.origin_stride // unit
    grid = -(-size * rows.number // _THREADS), 1, 1
    return Launch(f"tl_copy_rows_{unit}", grid, (_THREADS, 1, 1), 0, list(map(np.int64, args)))
