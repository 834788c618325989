"""The tables in which kernels read weights that are quantized in blocks."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from tenloom.ir.expr import Expr
from tenloom.ir.words import WORD_BITS
from tenloom.relay.narrow import Array, Blocks
from tenloom.te.narrow import fields
from tenloom.te.narrow.int16 import LONGEST_BLOCK
from tenloom.te.tensor import Tensor


def _packed(values: Array, bits: int, places: Sequence[int]) -> Array:
    """Join the fields along the last axis into bytes, in some order."""
    per_byte = 8 // bits
    packed = np.empty((*values.shape[:-1], len(places) // per_byte), "uint8")
    for at in range(packed.shape[-1]):
        own = places[at * per_byte : (at + 1) * per_byte]
        packed[..., at] = functools.reduce(np.bitwise_or, (values[..., n] << k * bits for k, n in enumerate(own)))
    return packed


def _padded(values: Array, multiple: int, filler: int = 0) -> Array:
    missing = -values.shape[-1] % multiple
    return np.pad(values, [*[(0, 0)] * (values.ndim - 1), (0, missing)], constant_values=filler) if missing else values


def block_size(blocks: Blocks, axis: int) -> int | None:
    """Return how many weights along an axis a sum can scale at once, if they fill whole words."""
    length, own, per_word = int(blocks.values.shape[axis]), blocks.sizes[axis], WORD_BITS // blocks.bits
    if own >= length:
        return math.ceil(length / math.ceil(length / LONGEST_BLOCK) / per_word) * per_word
    return max((size for size in range(per_word, LONGEST_BLOCK + 1, per_word) if own % size == 0), default=None)


def word_tables(blocks: Blocks, axis: int, size: int) -> list[Array]:
    """Return the words, the scales and any zero points. Their blocks are the last axes."""
    bits, sizes = blocks.bits, [size if at == axis else 1 for at in range(blocks.values.ndim)]
    places = fields.places_in_word(bits)
    values = _padded(np.moveaxis(blocks.values, axis, -1), size, 1 << bits - 1)
    words = _packed(values.reshape(*values.shape[:-1], -1, size // len(places), len(places)), bits, places)
    parameters = [blocks.spread(each, sizes) for each in (blocks.scales, blocks.zeros) if each is not None]
    return [words.view("<i4")[..., 0], *(np.moveaxis(each, axis, -1) for each in parameters)]


def byte_tables(blocks: Blocks) -> list[Array]:
    """Return bytes that hold neighbours along the first axis, so that vectors along the others need one shift."""
    per_byte = 8 // blocks.bits
    values = _padded(np.moveaxis(blocks.values, 0, -1), per_byte)
    packed = _packed(values.reshape(*values.shape[:-1], -1, per_byte), blocks.bits, range(per_byte))
    return [np.moveaxis(packed[..., 0], -1, 0), *(each for each in (blocks.scales, blocks.zeros) if each is not None)]


def _widened(word: Expr, place: Expr, bits: int, parameters: Sequence[Tensor], block: Sequence[Expr]) -> Expr:
    scales, *zeros = parameters
    field = word.astype("int32") >> (place * bits).astype("int32") & (1 << bits) - 1
    centred = field - (zeros[0](*block).astype("int32") if zeros else 1 << bits - 1)
    result: Expr = centred.astype("float32") * scales(*block).astype("float32")
    return result


def element_of_bytes(bits: int, sizes: Sequence[int], tables: Sequence[Tensor], at: Sequence[Expr]) -> Expr:
    """Widen one element of what `byte_tables` gave."""
    per_byte, block = 8 // bits, [index // size for index, size in zip(at, sizes, strict=True)]
    return _widened(tables[0](at[0] // per_byte, *at[1:]), at[0] % per_byte, bits, tables[1:], block)


def element_of_words(bits: int, size: int, tables: Sequence[Tensor], at: Sequence[Expr]) -> Expr:
    """Widen one element of what `word_tables` gave for the last axis."""
    (*row, k), per_word = at, WORD_BITS // bits
    place = k % per_word // 2 + k % 2 * (per_word // 2)
    return _widened(tables[0](*row, k // size, k % size // per_word), place, bits, tables[1:], [*row, k // size])
