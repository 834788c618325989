"""The libraries that `tenloom bench` compares with. Each writes into an output that it is given."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import threadpoolctl

from tenloom.runtime.model import Array


class Peer(NamedTuple):
    """A name, and a way to get a call on some arrays, the last being the output, at a number of threads."""

    name: str
    prepare: Callable[[Sequence[Array], int], contextlib.AbstractContextManager[Callable[[], Any]]]


class Node(NamedTuple):
    """One ONNX operator. The first takes every input, and each of the rest the result before it."""

    operator: str
    attributes: dict[str, Any]


def numpy_matmul(*, transposed: bool) -> Peer:
    """NumPy's matrix product, which is that of its BLAS."""

    @contextlib.contextmanager
    def prepare(arrays: Sequence[Array], threads: int) -> Iterator[Callable[[], Any]]:
        a, b, c = arrays
        b = b.swapaxes(-1, -2) if transposed else b
        with threadpoolctl.threadpool_limits(threads, "blas"):
            yield lambda: np.matmul(a, b, c)

    return Peer("NumPy", prepare)


def onnx_runtime(*nodes: Node) -> Peer:
    """A chain of operators in ONNX Runtime, fully optimized, with every tensor a run-time input."""

    @contextlib.contextmanager
    def prepare(arrays: Sequence[Array], threads: int) -> Iterator[Callable[[], Any]]:
        from onnx import TensorProto, helper  # Slow to import.

        from tenloom.api.references import onnx_runtime_session

        *inputs, output = arrays
        names = [f"input{position}" for position in range(len(inputs))]
        results = [f"result{position}" for position in range(len(nodes))]
        chain = [
            helper.make_node(node.operator, operands, [result], **node.attributes)
            for node, operands, result in zip(nodes, [names, *([name] for name in results)], results, strict=False)
        ]
        declared = [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, array.shape)
            for name, array in zip([*names, results[-1]], arrays, strict=True)
        ]
        graph = helper.make_graph(chain, "bench", declared[:-1], declared[-1:])
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        session = onnx_runtime_session(model, optimize=True, threads=threads)
        binding = session.io_binding()
        for name, array in zip(names, inputs, strict=True):
            binding.bind_cpu_input(name, array)
        binding.bind_output(results[-1], "cpu", 0, np.float32, output.shape, output.ctypes.data)
        yield lambda: session.run_with_iobinding(binding)

    return Peer("ONNX Runtime", prepare)
