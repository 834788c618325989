"""`tvm.testing.auto_scheduler`: small registered workloads, under the names that classic tests use."""

from typing import Any

from tenloom import te, topi
from tenloom.classic.tvm import auto_scheduler

Tensors = list[te.Tensor]


def _product(a: te.Tensor, b: te.Tensor, name: str, **attrs: Any) -> Any:
    k = te.reduce_axis((0, a.shape[1]), "k")
    return te.compute((a.shape[0], b.shape[1]), lambda i, j: te.sum(a[i, k] * b[k, j], k), name, attrs=attrs)


@auto_scheduler.register_workload
def matmul_auto_scheduler_test(N: int, M: int, K: int) -> Tensors:
    """A matrix product whose second operand may take any layout."""
    a, b = te.placeholder((N, K), name="A"), te.placeholder((K, M), name="B")
    return [a, b, _product(a, b, "C", layout_free_placeholders=[b])]


def matmul_auto_scheduler_test_rename_0(N: int, M: int, K: int) -> Tensors:
    """A matrix product, registered under another name than its own."""
    a, b = te.placeholder((N, K), name="A"), te.placeholder((K, M), name="B")
    return [a, b, _product(a, b, "C")]


auto_scheduler.register_workload("matmul_auto_scheduler_test_rename_1", matmul_auto_scheduler_test_rename_0)


@auto_scheduler.register_workload
def double_matmul_auto_scheduler_test(N: int) -> Tensors:
    """The product of three square matrices."""
    a, b, c = (te.placeholder((N, N), name=name) for name in "ABC")
    return [a, b, c, _product(_product(a, b, "D"), c, "E")]


@auto_scheduler.register_workload
def parallel_matmul_auto_scheduler_test(N: int) -> Tensors:
    """Two products that share an operand."""
    a, b, c = (te.placeholder((N, N), name=name) for name in "ABC")
    return [a, b, c, _product(a, b, "D"), _product(a, c, "E")]


@auto_scheduler.register_workload
def conv2d_nchw_bn_relu_auto_scheduler_test(
    N: int, H: int, W: int, CI: int, CO: int, kernel_size: int, strides: Any, padding: Any, dilation: Any = 1
) -> Tensors:
    """A convolution, a bias, a scale, an offset and a ReLU, each a stage."""
    data = te.placeholder((N, CI, H, W), name="Data")
    kernel = te.placeholder((CO, CI, kernel_size, kernel_size), name="Kernel")
    bias, scale, offset = (te.placeholder((CO, 1, 1), name=name) for name in ("Bias", "Bn_scale", "Bn_offset"))
    conv: Any = topi.nn.conv2d_nchw(data, kernel, strides, padding, dilation)
    return [data, kernel, bias, offset, scale, topi.nn.relu((conv + bias) * scale + offset)]


@auto_scheduler.register_workload
def max_pool2d_auto_scheduler_test(N: int, H: int, W: int, CI: int, padding: int) -> Tensors:
    """A 2 by 2 max pool with stride 1."""
    data = te.placeholder((N, CI, H, W), name="Data")
    return [data, topi.nn.pool2d(data, [2, 2], [1, 1], [1, 1], [padding] * 4, "max")]


@auto_scheduler.register_workload
def min_nm_auto_scheduler_test(N: int, M: int) -> Tensors:
    """The least of each row."""
    a = te.placeholder((N, M), name="A")
    return [a, topi.min(a, axis=-1)]


@auto_scheduler.register_workload
def softmax_nm_auto_scheduler_test(N: int, M: int) -> Tensors:
    """The softmax of each row."""
    a = te.placeholder((N, M), name="A")
    return [a, topi.nn.softmax(a, axis=1)]


@auto_scheduler.register_workload
def softmax_abcd_auto_scheduler_test(a: int, b: int, c: int, d: int) -> Tensors:
    """The softmax along the last of four axes."""
    data = te.placeholder((a, b, c, d), name="A")
    return [data, topi.nn.softmax(data, axis=-1)]


@auto_scheduler.register_workload
def zero_rank_compute_auto_scheduler_test(N: int) -> Tensors:
    """The first element of a vector."""
    a = te.placeholder((N,), name="A")
    return [a, te.compute((), lambda: a[0], "B")]


@auto_scheduler.register_workload
def zero_rank_reduce_auto_scheduler_test(N: int) -> Tensors:
    """The sum of a vector."""
    a, k = te.placeholder((N,), name="A"), te.reduce_axis((0, N), "k")
    return [a, te.compute((), lambda: te.sum(a[k], k), "B")]


@auto_scheduler.register_workload
def invalid_compute_definition() -> Tensors:
    """A sum whose two reduction axes have one name. Classic TVM refuses it, and Tenloom does not."""
    a, (r, s) = te.placeholder((10, 10), name="A"), (te.reduce_axis((0, 2), "r1") for _ in range(2))
    return [a, te.compute((10,), lambda i: te.sum(a[i, r + s], [r, s]), "B")]


def get_tiled_matmul() -> tuple[auto_scheduler.ComputeDAG, Any]:
    """Return a product of 512 by 512 matrices, and a state that tiles it on four levels."""
    *_, c = tensors = matmul_auto_scheduler_test(512, 512, 512)
    dag = auto_scheduler.ComputeDAG(tensors)
    state = dag.get_init_state()
    i, j, k = state[c].iters
    levels = zip(state.split(c, i, [4, 8, 8]), state.split(c, j, [8, 4, 4]), strict=True)
    state.reorder(c, [*(loop for level in levels for loop in level), k])
    return dag, state
