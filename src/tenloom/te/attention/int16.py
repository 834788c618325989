"""Attention whose two GEMMs are in int16. Each query, key and value has a scale, and so has each row of weights.

Queries and keys are scaled by their Euclidean norms. A value's scale goes into its weights, whose sum is then bounded.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tenloom.ir import ops
from tenloom.ir.expr import FALSE, Expr
from tenloom.ir.stmt import REGISTER_SCOPE
from tenloom.te.attention.kernel import KEY_BLOCK, Writer, larger
from tenloom.te.narrow.int16 import LARGEST, rounded_word, scale_for
from tenloom.te.narrow.norms import SMALLEST_NORMAL, inverse_of, magnitude_bits
from tenloom.tir.ir_builder import BufferVar

# Their product is below 2^31, with room for the rounding of each weight.
_LARGEST_VALUE, _SUM_OF_WEIGHTS = 4095, 2**19 - KEY_BLOCK


class Int16Writer(Writer):
    """A word of queries or keys has a feature of each half. One of weights or values has two keys a vector apart."""

    def _allocate(self, block: int, depth: int, width: int) -> None:
        super()._allocate(block, depth, width)
        self._half = half = -(-self._found.features // 2)
        self._query_words, self._query_scales = self._words("queries", block, half), self._array("scales", block)
        self._key_words = self._words("keys", half, KEY_BLOCK + self._lanes)
        self._value_words = self._words("values", KEY_BLOCK // 2, width)
        self._key_scales, self._value_scales = self._array("key_scales", KEY_BLOCK), self._array("sizes", KEY_BLOCK)

    def _has_few(self, queries: Expr) -> Expr:
        return FALSE

    def _words(self, name: str, *shape: int) -> BufferVar:
        return self._array(f"{name}_words", *shape, dtype="int32")

    def _feature_word(self, feature: Callable[[Expr], Expr], j: Expr, scale: Expr) -> Expr:
        is_there = self._found.features % 2 == 0 or j + self._half < self._found.features
        second = ops.conditional("if_then_else", is_there, feature(j + self._half), 0.0)
        return rounded_word((feature(j), second), inverse_of(scale))

    def _reduced(self, operator: str, size: int, term: Callable[[Expr], Expr], dtype: str) -> Expr:
        """Combine the terms of a row, of which none is negative."""
        lanes, cell = self._array("lanes", self._lanes, dtype=dtype), self._array("reduced", 1, dtype=dtype)
        with self._lane() as lane:
            lanes[lane] = ops.const(0, dtype)
        for first in range(0, size, self._lanes):
            with self._lane(min(self._lanes, size - first)) as lane:
                lanes[lane] = ops.binary(operator, lanes[lane], term(first + lane))
        cell[0] = ops.const(0, dtype)
        self._fold(operator, cell, 0, lanes)
        result: Expr = cell[0]
        return result

    def _prepare_query(self, row: Expr) -> None:
        features, queries = self._found.features, self._queries
        squares = self._reduced("add", features, lambda at: queries[row, at] * queries[row, at], "float32")
        peak = self._reduced("max", features, lambda at: magnitude_bits(queries[row, at]), "int32")
        self._query_scales[row] = scale = self.let("scale", scale_for(squares, peak, features))
        with self._lane(self._half) as j:
            self._query_words[row, j] = self._feature_word(lambda at: queries[row, at], j, scale)

    def _pack(self, start: Expr, count: Expr, depth: int, width: int) -> None:
        super()._pack(start, count, depth, width)
        with self._loop(ops.ceildiv(count, self._lanes), "vector") as vector:
            self._quantize_keys(vector * self._lanes)
        with self._loop(ops.ceildiv(count, 2 * self._lanes), "pair") as pair:
            self._quantize_values(pair, count, width)

    def _quantize_keys(self, first: Expr) -> None:
        keys, features = self._keys, self._found.features
        squares = self._array("squares", self._lanes, scope=REGISTER_SCOPE)
        peaks = self._array("peaks", self._lanes, dtype="int32", scope=REGISTER_SCOPE)
        with self._lane() as lane:
            squares[lane], peaks[lane] = 0.0, 0
        with self._loop(features, "feature") as feature, self._lane() as lane:
            value = keys[feature, first + lane]
            squares[lane] += value * value
            peaks[lane] = ops.binary("max", peaks[lane], magnitude_bits(value))
        with self._lane() as lane:
            self._key_scales[first + lane] = scale_for(squares[lane], peaks[lane], features)
        with self._loop(self._half, "word") as j, self._lane() as lane:
            scale = self._key_scales[first + lane]
            self._key_words[j, first + lane] = self._feature_word(lambda at: keys[at, first + lane], j, scale)

    def _quantize_values(self, pair: Expr, count: Expr, width: int) -> None:
        lanes, values, scales, first = self._lanes, self._values, self._value_scales, pair * 2 * self._lanes
        with self._loop(2 * lanes, "key") as offset:
            key = first + offset
            with self.if_scope(key >= count), self._lane(width) as channel:
                values[key, channel] = 0.0
            peak = self._reduced("max", width, lambda at: magnitude_bits(values[key, at]), "int32")
            scales[key] = ops.reinterpret("float32", peak)
        inverses = self._array("inverses", 2 * lanes)
        with self._lane(2 * lanes) as offset:
            scales[first + offset] = ops.binary("max", scales[first + offset] * (1 / _LARGEST_VALUE), SMALLEST_NORMAL)
            inverses[offset] = inverse_of(scales[first + offset])
        with self._loop(lanes, "key") as offset, self._lane(width) as channel:
            both = (values[first + at, channel] * inverses[at] for at in (offset, offset + lanes))
            self._value_words[pair * lanes + offset, channel] = rounded_word(both, ops.const(1.0), is_bounded=True)

    def _products(self, scores: BufferVar, first: Expr, rows: Expr, column: Expr, columns: int) -> None:
        with self._register_tile(rows, columns, "int32") as (sums, each):
            with self._loop(self._half, "word") as j, each() as (row, at):
                sums[row, at] += _dot(self._query_words[first + row, j], self._key_words[j, column + at])
            with each() as (row, at):
                product = sums[row, at].astype("float32") * self._key_scales[column + at]
                scores[row, column + at] = product * self._query_scales[first + row]

    def _mix(self, powers: BufferVar, scales: BufferVar, first: Expr, rows: Expr, count: Expr) -> None:
        lanes, pairs = self._lanes, ops.ceildiv(count, 2 * self._lanes)
        words, factors = self._words("weights", self._rows, KEY_BLOCK // 2), self._array("factors", self._rows)
        with self._loop(rows, "row") as row:
            self._scale_weights(powers, factors, row, ops.ceildiv(count, lanes))
        with self._loop(rows, "row") as row, self._loop(pairs, "pair") as pair, self._lane() as lane:
            both = (powers[row, (2 * pair + at) * lanes + lane] for at in (0, 1))
            words[row, pair * lanes + lane] = rounded_word(both, inverse_of(factors[row]), is_bounded=True)
        with (
            self._loop(self._chunks, "chunk") as chunk,
            self._register_tile(rows, self._chunk, "int32") as (sums, each),
        ):
            with self._loop(pairs * lanes, "word") as j, each() as (row, at):
                sums[row, at] += _dot(words[row, j], self._value_words[j, chunk * self._chunk + at])
            with each() as (row, at):
                cell = first + row, chunk * self._chunk + at
                added = sums[row, at].astype("float32") * factors[row]
                self._mixed[cell] = ops.fma(self._mixed[cell], scales[row], added)

    def _scale_weights(self, powers: BufferVar, factors: BufferVar, row: Expr, vectors: Expr) -> None:
        """Multiply a row of weights by their values' scales, and find its own."""
        lanes = self._lanes
        sums, peaks = (self._array(name, lanes, scope=REGISTER_SCOPE) for name in ("sums", "peaks"))
        with self._lane() as lane:
            sums[lane] = peaks[lane] = 0.0
        with self._loop(vectors, "vector") as vector, self._lane() as lane:
            key = vector * lanes + lane
            powers[row, key] = weight = self.let("weight", powers[row, key] * self._value_scales[key])
            sums[lane] += weight
            peaks[lane] = larger(weight, peaks[lane])
        with self.if_scope(vectors % 2 > 0), self._lane() as lane:
            powers[row, vectors * lanes + lane] = 0.0
        total, peak = self._array("total", 1), self._array("peak", 1, dtype="int32")
        bits = self._array("bits", lanes, dtype="int32")
        total[0], peak[0] = 0.0, 0
        with self._lane() as lane:
            bits[lane] = ops.reinterpret("int32", peaks[lane])
        self._fold("add", total, 0, sums)
        self._fold("max", peak, 0, bits)
        by_peak = ops.reinterpret("float32", peak[0]) * (1 / (LARGEST - 1))
        factors[row] = ops.binary("max", total[0] * (1 / _SUM_OF_WEIGHTS), larger(by_peak, ops.const(SMALLEST_NORMAL)))


def _dot(first: Any, second: Any) -> Expr:
    return ops.binary("dot_s16s16", first, second)
