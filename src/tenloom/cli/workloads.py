"""The built-in workloads: for each family, its standard cases and how a shape is written."""

import functools
import math
import re
from collections.abc import Callable
from typing import NamedTuple

from tenloom import te
from tenloom.base.errors import TenloomError
from tenloom.cli import peers, programs
from tenloom.cli.peers import Node, Peer
from tenloom.ir.expr import IntImm
from tenloom.te import Tensor


class Case(NamedTuple):
    """One program at one size. A case with no peer is compared with our own build of `fixed`."""

    program: Callable[[], list[Tensor]]
    fixed: Callable[[], list[Tensor]]
    peer: Peer | None
    flops: int | None = None


def constant_shape(tensor: Tensor) -> list[int]:
    """Return the shape of a tensor that has no symbolic size."""
    return [extent.value for extent in tensor.shape if isinstance(extent, IntImm)]


def _matmul(batch: int | None, m: int, n: int, depth: int, flag: int | None) -> Case:
    program = functools.partial(programs.matmul, m, n, depth, batch=batch, transposed=flag is not None)
    return Case(program, program, peers.numpy_matmul(transposed=flag is not None), 2 * (batch or 1) * m * n * depth)


def _symbolic(m: int, n: int, depth: int) -> Case:
    fixed = functools.partial(programs.matmul, m, n, depth)
    return Case(lambda: programs.matmul(te.var("m"), te.var("n"), te.var("k")), fixed, None, 2 * m * n * depth)


def _conv2d(
    batch: int, channels: int, height: int, width: int, filters: int | None, size: int, stride: int | None
) -> Case:
    depthwise, stride = filters is None, stride or 1
    program = functools.partial(
        programs.conv2d, (batch, channels, height, width), filters or channels, size, stride, depthwise=depthwise
    )
    attributes = {"pads": [size // 2] * 4, "strides": [stride] * 2, "group": channels if depthwise else 1}
    _, weights, _, output = program()
    flops = 2 * math.prod(constant_shape(output) + constant_shape(weights)[1:])
    return Case(program, program, peers.onnx_runtime(Node("Conv", attributes), Node("Relu", {})), flops)


def _softmax(rows: int, columns: int) -> Case:
    program = functools.partial(programs.softmax, rows, columns)
    return Case(program, program, peers.onnx_runtime(Node("Softmax", {"axis": -1})))


def _layer_norm(rows: int, columns: int) -> Case:
    program = functools.partial(programs.layer_norm, rows, columns)
    return Case(
        program, program, peers.onnx_runtime(Node("LayerNormalization", {"epsilon": programs.LAYER_NORM_EPSILON}))
    )


class Family(NamedTuple):
    """A kind of workload. In `pattern`, each `#` is a size that `make` is given."""

    syntax: str
    pattern: str
    make: Callable[..., Case]
    standard: tuple[str, ...]

    def case(self, shape: str) -> Case:
        """Return the case that a shape spells."""
        match = re.fullmatch(
            self.pattern.replace("#", r"([1-9][0-9]{0,8})"), shape.strip().replace("\N{MULTIPLICATION SIGN}", "x")
        )
        if match is None:
            raise TenloomError(f"the shape {shape!r} is not of the form {self.syntax}, as in {self.standard[0]}")
        return self.make(*(None if part is None else int(part or 0) for part in match.groups()))


_LARGE = ("1024x1024x1024", "512x512x512", "997x1009x1013")

FAMILIES = {
    "matmul": Family(
        "[BATCH:]MxNxK[t], with t for a transposed B",
        "(?:#:)?#x#x#(?:t())?",
        _matmul,
        (*_LARGE, "64x64x64", "128x3072x768", "1x4096x4096", "1024x1024x1024t", "12:128x128x64"),
    ),
    "symbolic": Family("MxNxK", "#x#x#", _symbolic, _LARGE),
    "conv2d": Family(
        "NxCxHxW[:FILTERS]:kSIZE[sSTRIDE], depthwise without FILTERS",
        "#x#x#x#(?::#)?:k#(?:s#)?",
        _conv2d,
        ("1x128x28x28:128:k3", "1x512x7x7:512:k3", "1x256x56x56:64:k1", "1x256x56x56:256:k1"),
    ),
    "softmax": Family("ROWSxCOLUMNS", "#x#", _softmax, ("1024x768",)),
    "layernorm": Family("ROWSxCOLUMNS", "#x#", _layer_norm, ("1024x768",)),
}
