"""DequantizePacked: the block formats of GGUF files, but for those that index large codebooks."""

import math
from collections.abc import Callable
from typing import Any

from tenloom import relay, te
from tenloom.base.errors import ProgramError
from tenloom.frontend.onnx.node import Node, converter
from tenloom.frontend.sizes import dtype_of
from tenloom.frontend.tensors import cast, filled, reshaped
from tenloom.ir import ops
from tenloom.ir.expr import Expr
from tenloom.topi.stages import chosen

_NONLINEAR = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_DOUBLED_FLOAT4 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)


class _Block:
    """Reads the fields of one block, at offsets in bytes."""

    def __init__(self, data: te.Tensor, number: Expr) -> None:
        self._data, self._number = data, number

    def byte(self, offset: Any) -> Expr:
        return self._data(self._number, offset).astype("int32")

    def signed(self, offset: Any) -> Expr:
        return self.byte(offset).astype("int8").astype("int32")

    def half(self, offset: int) -> Expr:
        bits = self.byte(offset) | self.byte(offset + 1) << 8
        return ops.reinterpret("float16", bits.astype("uint16")).astype("float32")

    def single(self, offset: int) -> Expr:
        low, high = (self.byte(at) | self.byte(at + 1) << 8 for at in (offset, offset + 2))
        return ops.reinterpret("float32", low | high << 16)

    def field(self, offset: int, bits: int, run: int, index: Expr) -> Expr:
        """Return one of some fields. Each `run` bytes hold `run` fields in their lowest bits, then the next `run`."""
        per_byte = 8 // bits
        byte = self.byte(offset + index // (run * per_byte) * run + index % run)
        return byte >> (index // run % per_byte * bits).astype("int32") & (1 << bits) - 1

    def five_bits(self, offset: int, index: Expr) -> Expr:
        return self.field(offset + 4, 4, 16, index) | self.field(offset, 1, 1, index) << 4

    def with_six_bit_scales(self, value: Expr, group: Expr) -> Expr:
        """Apply the scale and the minimum of one of eight groups, which share 12 bytes."""

        def unpacked(which: int) -> Expr:
            own = self.byte(4 + 4 * which + group % 4)
            split = self.byte(12 + group % 4) >> 4 * which & 15 | own >> 6 << 4
            return ops.conditional("select", group < 4, own & 63, split)

        return self.half(0) * unpacked(0) * value - self.half(2) * unpacked(1)


def _entry(table: tuple[int, ...], index: Expr) -> Expr:
    return chosen(index, range(len(table)), [ops.const(each, "float32") for each in table])


def _mxfp4(b: _Block, i: Expr) -> Expr:
    exponent = b.byte(0)
    halved = ops.conditional("select", exponent < 2, (exponent + 1) << 21, (exponent - 1) << 23)
    return ops.reinterpret("float32", halved) * _entry(_DOUBLED_FLOAT4, b.field(1, 4, 16, i))


def _q2_k(b: _Block, i: Expr) -> Expr:
    scales = b.byte(i // 16)
    return b.half(80) * (scales & 15) * b.field(16, 2, 32, i) - b.half(82) * (scales >> 4)


def _q3_k(b: _Block, i: Expr) -> Expr:
    scale = (b.field(96, 4, 8, i // 16) | b.field(104, 2, 4, i // 16) << 4) - 32
    return b.half(108) * scale * ((b.field(32, 2, 32, i) | b.field(0, 1, 32, i) << 2) - 4)


def _q6_k(b: _Block, i: Expr) -> Expr:
    return b.half(208) * b.signed(192 + i // 16) * ((b.field(0, 4, 64, i) | b.field(128, 2, 32, i) << 4) - 32)


def _iq4_xs(b: _Block, i: Expr) -> Expr:
    scale = (b.field(4, 4, 1, i // 32) | b.field(2, 2, 1, i // 32) << 4) - 32
    return b.half(0) * scale * _entry(_NONLINEAR, b.field(8, 4, 16, i))


# A block's elements and bytes, and the value of an element.
_FORMATS: dict[str, tuple[int, int, Callable[[_Block, Expr], Expr]]] = {
    "gguf:q4_0": (32, 18, lambda b, i: b.half(0) * (b.field(2, 4, 16, i) - 8)),
    "gguf:q4_1": (32, 20, lambda b, i: b.half(0) * b.field(4, 4, 16, i) + b.half(2)),
    "gguf:q5_0": (32, 22, lambda b, i: b.half(0) * (b.five_bits(2, i) - 16)),
    "gguf:q5_1": (32, 24, lambda b, i: b.half(0) * b.five_bits(4, i) + b.half(2)),
    "gguf:q8_0": (32, 34, lambda b, i: b.half(0) * b.signed(2 + i)),
    "gguf:q8_1": (32, 36, lambda b, i: b.half(0) * b.signed(4 + i)),
    "gguf:q2_k": (256, 84, _q2_k),
    "gguf:q3_k": (256, 110, _q3_k),
    "gguf:q4_k": (256, 144, lambda b, i: b.with_six_bit_scales(b.field(16, 4, 32, i), i // 32)),
    "gguf:q5_k": (
        256,
        176,
        lambda b, i: b.with_six_bit_scales(b.field(48, 4, 32, i) | b.field(16, 1, 32, i) << 4, i // 32),
    ),
    "gguf:q6_k": (256, 210, _q6_k),
    "gguf:q8_k": (256, 292, lambda b, i: b.single(0) * b.signed(4 + i)),
    "gguf:iq4_nl": (32, 18, lambda b, i: b.half(0) * _entry(_NONLINEAR, b.field(2, 4, 16, i))),
    "gguf:iq4_xs": (256, 136, _iq4_xs),
    "gguf:tq2_0": (256, 66, lambda b, i: b.half(64) * (b.field(0, 2, 32, i) - 1)),
    "gguf:mxfp4": (32, 17, _mxfp4),
}


@relay.operator("onnx.dequantize_packed")
def _unpacked(blocks: te.Tensor, format: str) -> Any:
    elements, _, value = _FORMATS[format]
    return te.compute((blocks.shape[0], elements), lambda block, i: value(_Block(blocks, block), i), "unpacked")


@converter("DequantizePacked")
def dequantize_packed(
    node: Node, x: relay.Expr, *, format: str, shape: tuple[int, ...], output_dtype: int = 1
) -> relay.Expr:
    node.choice("format", format, *_FORMATS)
    elements, size, _ = _FORMATS[format]
    if dtype_of(x) != "uint8" or min(shape, default=-1) < 0 or shape[-1] % elements:
        raise ProgramError(f"it makes rows of whole blocks of {elements} from uint8, not {shape} from {dtype_of(x)}")
    blocks, dtype = math.prod(shape) // elements, node.dtype(output_dtype)
    x = reshaped(node.sizes.conform(x, [blocks * size], "its input"), [blocks, size])
    return reshaped(cast(_unpacked(x, format), dtype), shape) if blocks else filled(shape, dtype, 0)
