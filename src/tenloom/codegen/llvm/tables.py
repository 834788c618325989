"""Looks bytes up in a table of 256 with register permutes. A gather of bytes would go lane by lane."""

import functools

from tenloom.base import dtypes
from tenloom.codegen.llvm import casts
from tenloom.codegen.llvm.builder import Builder
from tenloom.codegen.llvm.memory import Pointer
from tenloom.codegen.llvm.values import Value, instruction, select, shuffle, stored_as
from tenloom.ir import ops
from tenloom.ir.expr import constant_value
from tenloom.ir.stmt import Buffer
from tenloom.target.machine import Machine

_ENTRIES = 256
_LANES = 16


def fits_registers(machine: Machine, buffer: Buffer) -> bool:
    """Tell whether a buffer is such a table, on a machine that can permute it."""
    is_table = dtypes.size_of(buffer.dtype) == 1 and constant_value(ops.product(buffer.shape)) == _ENTRIES
    return is_table and not buffer.strides and ("avx512f" in machine.features or machine.arch == "aarch64")


def _with_avx512(builder: Builder, table: Pointer, positions: Value) -> Value:
    """One instruction picks from 32 words, so each half of the table takes one, and a shift then picks the byte."""
    emit, positions = functools.partial(instruction, builder), casts.cast(builder, positions, "uint32")
    words, kind = emit("lshr", positions, 2), positions.type
    quarters = [builder.pure(f"bitcast {table.plus(at).load(64).typed} to {kind}") for at in range(0, _ENTRIES, 64)]
    low, high = (
        words._replace(ref=builder.call(kind, "llvm.x86.avx512.vpermi2var.d.512", (kind, a), words.argument, (kind, b)))
        for a, b in (quarters[:2], quarters[2:])
    )
    word = select(builder, emit("icmp ult", positions, _ENTRIES // 2, "bool"), low, high)
    return casts.cast(builder, emit("lshr", word, emit("shl", emit("and", positions, 3), 3)), "uint8")


def _with_neon(builder: Builder, table: Pointer, positions: Value) -> Value:
    """One instruction picks from 64 bytes, and keeps the lanes whose positions lie beyond them."""
    result = positions = casts.cast(builder, positions, "uint8")
    for start in range(0, _ENTRIES, 64):
        rows = [table.plus(at).load(_LANES).argument for at in range(start, start + 64, _LANES)]
        within = instruction(builder, "sub", positions, start).argument
        picked = builder.call(result.type, "llvm.aarch64.neon.tbx4.v16i8", result.argument, *rows, within)
        result = result._replace(ref=picked)
    return result


def looked_up(builder: Builder, table: Pointer, positions: Value, dtype: str) -> Value:
    """Return each lane's entry, in its memory form. No position can make this read outside the table."""
    count = positions.lanes
    if count > _LANES:
        halves = [shuffle(builder, positions, None, range(at, at + count // 2)) for at in (0, count // 2)]
        first, second = (looked_up(builder, table, each, dtype) for each in halves)
        return shuffle(builder, first, second, range(count))
    filled = shuffle(builder, positions, None, [min(lane, count) for lane in range(_LANES)])
    entries = (_with_neon if "neon" in builder.machine.features else _with_avx512)(builder, table, filled)
    return shuffle(builder, entries._replace(dtype=stored_as(dtype)), None, range(count))
