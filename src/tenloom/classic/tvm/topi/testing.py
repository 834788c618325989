"""NumPy references for the operators, and the choice of an implementation by target."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tenloom import te, topi
from tenloom.classic import paths
from tenloom.classic.tvm.topi import backends
from tenloom.driver import build
from tenloom.runtime import nd
from tenloom.target import Target
from tenloom.topi import testing as _references


def _target(target: Any) -> Target:
    return target if isinstance(target, Target) else Target(target)


def dispatch(target: Any, dispatch_map: Mapping[str, Any]) -> Any:
    """Return the entry for the first of a target's keys that has one, or else the "generic" entry."""
    return dispatch_map[next((key for key in _target(target).keys if key in dispatch_map), "generic")]


def get_injective_schedule(target: Any) -> Callable[[Any], te.Schedule]:
    """Return the function that schedules some outputs for a target."""

    def schedule(outs: Any) -> te.Schedule:
        with _target(target):
            return backends.schedule(outs)

    return schedule


get_broadcast_schedule = get_elemwise_schedule = get_reduce_schedule = get_injective_schedule


def get_conv2d_nchw_implement(target: Any) -> tuple[Callable[..., te.Tensor], Callable[[Any], te.Schedule]]:
    """Return the compute and the schedule function of a convolution."""
    return topi.nn.conv2d_nchw, get_injective_schedule(target)


def compare_numpy_tvm(
    inputs: Sequence[Any],
    output: Any,
    target: Any,
    device: Any,
    compute: Callable[..., te.Tensor],
    schedule: Callable[..., te.Schedule],
) -> None:
    """Build an operator, run it on some arrays, and assert that it gives `output` to within 1e-4."""
    tensors = [te.placeholder(array.shape, array.dtype) for array in inputs]
    with _target(target):
        result = compute(*tensors)
        function = build(schedule([result]), [*tensors, result])
    got = nd.empty(output.shape, output.dtype, device)
    function(*(nd.array(array, device) for array in inputs), got)
    np.testing.assert_allclose(got.numpy(), output, atol=1e-4, rtol=1e-4)


def upsampling_python(data: Any, scale: Any, layout: str = "NCHW") -> Any:
    """Scale to the nearest neighbour, as in v0.7."""
    return _references.resize2d_python(data, scale, layout, "nearest_neighbor", "asymmetric").astype(data.dtype)


def bilinear_resize_python(
    image: Any, out_size: Any, layout: str, coordinate_transformation_mode: str = "align_corners"
) -> Any:
    """Resize linearly to a size, as in v0.7."""
    scale = [
        size / image.shape[layout.index(axis)] for axis, size in zip("DHW"[-len(out_size) :], out_size, strict=True)
    ]
    return _references.resize2d_python(image, scale, layout, "linear", coordinate_transformation_mode)


def poolnd_python(
    np_data: Any, kernel: Any, strides: Any, dilation: Any, padding_before: Any, padding_after: Any, pool_type: str,
    count_include_pad: bool = True, ceil_mode: bool = False, dtype: Any = "float32", layout: str | None = None,
) -> Any:  # fmt: skip
    """Pool as classic TVM's reference does: a maximum counts padding as 0, or else as the lowest finite number."""
    window = kernel, strides, dilation, padding_before, padding_after
    result = _references.poolnd_python(np_data, *window, pool_type, count_include_pad, ceil_mode, dtype, layout)
    if pool_type != "max":
        return result
    # The share of each window that holds data.
    inside = _references.poolnd_python(np.ones(np_data.shape), *window, "avg", True, ceil_mode, "float64", layout)
    lowest = (np.finfo if result.dtype.kind == "f" else np.iinfo)(result.dtype).min
    return np.where(inside < 1, np.maximum(result, 0 if count_include_pad else lowest), result)


def lstm_python(
    Xs: Any, Wi: Any, Wh: Any, Bi: Any = None, Bh: Any = None, h_init: Any = None, c_init: Any = None, proj: Any = None,
    p_i: Any = None, p_f: Any = None, p_o: Any = None, f_act: str = "sigmoid", g_act: str = "tanh", h_act: str = "tanh",
    reverse: bool = False, weight_layout: str = "IFGO",
) -> tuple[Any, Any]:  # fmt: skip
    """Return the hidden state and the memory after each step."""
    activations: dict[str, Any] = {"sigmoid": lambda x: 1 / (1 + np.exp(-x)), "tanh": np.tanh}
    f, g, h = (activations[name] for name in (f_act, g_act, h_act))
    Bi, Bh, p_i, p_f, p_o = (0 if each is None else each for each in (Bi, Bh, p_i, p_f, p_o))
    hidden = np.zeros((Xs.shape[1], Wh.shape[1]), Xs.dtype) if h_init is None else h_init
    memory, steps = 0 if c_init is None else c_init, []
    for x in Xs[::-1] if reverse else Xs:
        gates = dict(zip(weight_layout, np.split(x @ Wi.T + Bi + hidden @ Wh.T + Bh, 4, 1), strict=True))
        memory = f(gates["F"] + p_f * memory) * memory + f(gates["I"] + p_i * memory) * g(gates["G"])
        hidden = f(gates["O"] + p_o * memory) * h(memory)
        hidden = hidden if proj is None else hidden @ proj.T
        steps.append((hidden, memory))
    return np.stack([each for each, _ in steps]), np.stack([each for _, each in steps])


upsampling3d_python, trilinear_resize3d_python = upsampling_python, bilinear_resize_python

__all__ = [
    "bilinear_resize_python", "compare_numpy_tvm", "dispatch", "get_broadcast_schedule", "get_conv2d_nchw_implement",
    "get_elemwise_schedule", "get_injective_schedule", "get_reduce_schedule", "lstm_python", "poolnd_python",
    "trilinear_resize3d_python", "upsampling3d_python", "upsampling_python",
]  # fmt: skip
__all__ += paths.adopt(__name__, _references)

paths.add_submodules(__name__, "common conv2d_nchw_python conv2d_nhwc_python dilate_python poolnd_python")
