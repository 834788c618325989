"""The layers of `tvm.topi.nn` that only classic programs have, each written with Tenloom's."""

from collections.abc import Callable
from typing import Any

from tenloom import te, topi
from tenloom.te import Tensor
from tenloom.topi.sizes import need_choice, need_rank, need_shape, per_axis, refuse
from tenloom.topi.sparse import sparse_dense
from tenloom.topi.stages import Position, define, spans

__all__ = [
    "dense_pack", "depthwise_conv2d_backward_input_nhwc", "depthwise_conv2d_backward_weight_nhwc", "lstm",
    "sparse_conv2d", "unpack_NCHWc_to_nchw",
]  # fmt: skip


def dense_pack(data: Tensor, weight: Tensor, bias: Tensor | None = None, out_dtype: Any = None) -> Tensor:
    """`dense`, with a weight of [units / block, in, block]."""
    need_rank("dense_pack", weight, 3)
    return topi.nn.dense(data, topi.layout_transform(weight, f"NC{weight.shape[2]}n", "NC"), bias, out_dtype)


def unpack_NCHWc_to_nchw(packed_out: Tensor, out_dtype: Any) -> Any:
    """Join the blocks of channels."""
    need_rank("unpack_NCHWc_to_nchw", packed_out, 5)
    return topi.cast(topi.layout_transform(packed_out, f"NCHW{packed_out.shape[4]}c", "NCHW"), out_dtype)


def _depthwise_gradient(data: Tensor, kernel: Tensor, of: Tensor, head: Tensor, stride: Any, padding: Any) -> Tensor:
    return te.gradient(topi.nn.depthwise_conv2d_nhwc(data, kernel, stride, padding, 1), of, head)[0]


def depthwise_conv2d_backward_input_nhwc(
    Filter: Tensor, Out_grad: Tensor, oshape: Any, ishape: Any, stride: Any, padding: Any
) -> Tensor:
    """Return the gradient of a depthwise convolution for its data, whose shape is `ishape`."""
    need_shape("depthwise_conv2d_backward_input_nhwc", Out_grad, oshape)
    data = te.placeholder(ishape, Out_grad.dtype)
    return _depthwise_gradient(data, Filter, data, Out_grad, stride, padding)


def depthwise_conv2d_backward_weight_nhwc(
    Input: Tensor, Out_grad: Tensor, oshape: Any, fshape: Any, stride: Any, padding: Any
) -> Tensor:
    """Return the gradient of a depthwise convolution for its filter, whose shape is `fshape`."""
    need_shape("depthwise_conv2d_backward_weight_nhwc", Out_grad, oshape)
    kernel = te.placeholder(fshape, Out_grad.dtype)
    return _depthwise_gradient(Input, kernel, kernel, Out_grad, stride, padding)


def sparse_conv2d(
    dense_data: Tensor, sparse_data: Tensor, sparse_indices: Tensor, sparse_indptr: Tensor, layout: str = "NHWC",
    kernel_size: Any = 1,
) -> Tensor:  # fmt: skip
    """Convolve with a 1x1 kernel that is a sparse matrix of [filters, channels]."""
    need_choice("sparse_conv2d", "layout", layout, ("NHWC", "NCHW"))
    if per_axis("sparse_conv2d", "kernel_size", kernel_size, 2) != [1, 1]:
        raise refuse("sparse_conv2d", f"kernel_size is {kernel_size}, not 1")
    data = topi.layout_transform(dense_data, layout, "NHWC")
    blocks = topi.expand_dims(sparse_data, 2) if sparse_data.ndim == 2 else sparse_data
    rows = sparse_dense(topi.reshape(data, [-1, data.shape[3]]), blocks, sparse_indices, sparse_indptr)
    return topi.layout_transform(topi.reshape(rows, [*data.shape[:3], rows.shape[1]]), "NHWC", layout)


def lstm(
    Xs: Tensor, Wi: Tensor, Wh: Tensor, Bi: Any = None, Bh: Any = None, h_init: Any = None, c_init: Any = None,
    proj: Any = None, p_i: Any = None, p_f: Any = None, p_o: Any = None, f_act: Callable[..., Any] = te.sigmoid,
    g_act: Callable[..., Any] = te.tanh, h_act: Callable[..., Any] = te.tanh, reverse: bool = False,
    weight_layout: str = "IFGO",
) -> list[Tensor]:  # fmt: skip
    """Return the hidden state and the memory after each step over [step, batch, in], in the order of the steps taken.

    `proj` projects the hidden state. The peepholes `p_i`, `p_f` and `p_o` have the memory's shape.
    """
    if sorted(weight_layout) != sorted("IFGO"):
        raise refuse("lstm", f"weight_layout is {weight_layout!r}, not an order of I, F, G and O")
    (steps, batch, _), width, out_width = Xs.shape, Wi.shape[0] // 4, Wh.shape[1]
    inputs = topi.nn.dense(topi.flip(Xs, 0) if reverse else Xs, Wi, Bi)
    states = [te.placeholder((steps + 1, batch, size), Xs.dtype, "state") for size in (out_width, width)]
    k, j = spans([out_width, width])

    def stage(size: Any, element: Callable[..., Any], name: str) -> Tensor:
        return define([steps + 1, batch, size], lambda at: element(*at), name)

    def first(given: Tensor | None, state: Tensor) -> Tensor:
        def element(at: Position) -> Any:
            return te.const(0, Xs.dtype) if given is None else given(*at[1:])

        return define([1, *state.shape[1:]], element, "first")

    recurrent = stage(4 * width, lambda t, b, n: te.sum(states[0](t - 1, b, k) * Wh(n, k), axis=k), "recurrent")

    def gate(name: str, t: Any, b: Any, n: Any, peephole: Any = None, seen: Any = None) -> Any:
        at = weight_layout.index(name) * width + n
        total = inputs(t - 1, b, at) + recurrent(t, b, at)
        total = total if Bh is None else total + Bh(at)
        return total if peephole is None else total + peephole(b, n) * seen

    def remembered(t: Any, b: Any, n: Any) -> Any:
        old = states[1](t - 1, b, n)
        return f_act(gate("F", t, b, n, p_f, old)) * old + f_act(gate("I", t, b, n, p_i, old)) * g_act(
            gate("G", t, b, n)
        )

    memory = stage(width, remembered, "memory")
    shown = stage(width, lambda t, b, n: f_act(gate("O", t, b, n, p_o, memory(t, b, n))), "shown")
    hidden = full = stage(width, lambda *at: shown(*at) * h_act(memory(*at)), "hidden")
    if proj is not None:
        hidden = stage(out_width, lambda t, b, n: te.sum(full(t, b, j) * proj(n, j), axis=j), "projected")
    scans = te.scan([first(h_init, states[0]), first(c_init, states[1])], [hidden, memory], states)
    return [topi.strided_slice(each, [1], [steps + 1]) for each in scans]
