"""Integer dot products of 32-bit words, in the machine's instructions where it has them, and loads of whole words."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import TYPE_CHECKING

from tenloom.arith.linear import Linear, form_of
from tenloom.base import dtypes
from tenloom.codegen.llvm.builder import Builder
from tenloom.codegen.llvm.scope import Scope
from tenloom.codegen.llvm.values import Value, constant, fenced, instruction, shuffle, splat, type_of
from tenloom.ir import semantics
from tenloom.ir.expr import Expr, Load
from tenloom.ir.stmt import REGISTER_SCOPE, Buffer
from tenloom.ir.words import WORD_BITS, joined_reads

if TYPE_CHECKING:
    from tenloom.codegen.llvm.expressions import Evaluator

_DOT_PRODUCTS = (*semantics.DOT_PRODUCTS, "dot_bf16")
_PAIR_PRODUCTS = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}


def _as_parts(builder: Builder, words: Value, dtype: str) -> Value:
    lanes = words.lanes * dtypes.BITS[words.dtype] // dtypes.BITS[dtype]
    return Value(builder.pure(f"bitcast {words.typed} to {type_of(dtype, lanes)}"), dtype, lanes)


def _native(builder: Builder, op: str, total: Value, a: Value, b: Value) -> Value:
    if op == "dot_u8s8":
        name = f"llvm.x86.avx512.vpdpbusd.{total.lanes * WORD_BITS}"
        return total._replace(ref=builder.call(total.type, name, total.argument, a.argument, b.argument))
    if op == "dot_s16s16" and builder.machine.accumulates_int16(total.lanes):
        a, b = (_as_parts(builder, each, "int16") for each in (a, b))
        name = f"llvm.x86.avx512.vpdpwssd.{total.lanes * WORD_BITS}"
        return total._replace(ref=builder.call(total.type, name, total.argument, a.argument, b.argument))
    if op == "dot_bf16":
        kind = f"<{2 * total.lanes} x bfloat>"
        pairs = [(kind, builder.pure(f"bitcast {each.typed} to {kind}")) for each in (a, b)]
        is_arm = builder.machine.arch == "aarch64"
        name = "aarch64.neon.bfdot.v4f32.v8bf16" if is_arm else f"x86.avx512bf16.dpbf16ps.{total.lanes * WORD_BITS}"
        return total._replace(ref=builder.call(total.type, f"llvm.{name}", total.argument, *pairs))
    a, b = (_as_parts(builder, each, semantics.DOT_PRODUCTS[op][0]) for each in (a, b))
    if op == "dot_s8s8":
        name = f"llvm.aarch64.neon.sdot.{total.suffix}.{a.suffix}"
        return total._replace(ref=builder.call(total.type, name, total.argument, a.argument, b.argument))
    products = builder.call(total.type, f"llvm.x86.{_PAIR_PRODUCTS[total.lanes]}", a.argument, b.argument)
    # LLVM would regroup the additions of unrolled steps, and run out of registers.
    return fenced(builder, instruction(builder, "add", total, total._replace(ref=products)))


def _half_by_half(builder: Builder, total: Value, a: Value, b: Value) -> Value:
    words = [_as_parts(builder, each, "int32") for each in (a, b)]
    for op, operand in (("shl", 16), ("and", -1 << 16)):
        x, y = (_as_parts(builder, instruction(builder, op, word, operand), "float32") for word in words)
        total = instruction(builder, "fadd", total, instruction(builder, "fmul", x, y))
    return total


def _part_by_part(builder: Builder, op: str, total: Value, a: Value, b: Value) -> Value:
    if op == "dot_bf16":
        return _half_by_half(builder, total, a, b)
    emit, taken = functools.partial(instruction, builder), semantics.DOT_PRODUCTS[op]
    rest = WORD_BITS - dtypes.BITS[taken[0]]
    for above in range(0, WORD_BITS, dtypes.BITS[taken[0]]):
        x, y = (
            emit("ashr" if dtype in dtypes.SIGNED else "lshr", emit("shl", word, above), rest)
            for word, dtype in zip((a, b), taken, strict=True)
        )
        total = emit("add", total, emit("mul", x, y))
    return total


def _add_dot_product(builder: Builder, op: str, a: Value, b: Value, total: Value | None = None) -> Value:
    """Return the dot product of two words in each lane, plus any accumulator."""
    total = total or constant(0, a.dtype)
    lanes, widths = max(each.lanes for each in (total, a, b)), builder.machine.dot_products.get(op, ())
    operands = [splat(builder, each, lanes) for each in (total, a, b)]
    if lanes in widths:
        return _native(builder, op, *operands)
    if not widths or lanes < min(widths):
        return _part_by_part(builder, op, *operands)
    halves = []
    for start in (0, lanes // 2):
        total, a, b = (shuffle(builder, each, None, range(start, start + lanes // 2)) for each in operands)
        halves.append(_add_dot_product(builder, op, a, b, total))
    return shuffle(builder, halves[0], halves[1], range(lanes))


def _as_one_read(builder: Builder, reads: list[Load]) -> Load | None:
    """Return one read for some neighbouring ones, from an alias of their buffer that has wider elements."""
    buffer, first, count = reads[0].source, form_of(reads[0].args[0]), len(reads)
    neighbours = all(form_of(read.args[0]).same_as(first + at) for at, read in enumerate(reads))
    if not neighbours or buffer.scope == REGISTER_SCOPE or any(n % count for n in (first.const, *first.terms.values())):
        return None
    wide = Buffer(buffer.name, (buffer.shape[0] // count,), f"int{count * dtypes.BITS[buffer.dtype]}")
    position = Linear(first.const // count, {atom: times // count for atom, times in first.terms.items()})
    return Load(builder.unit.aliases.setdefault((buffer, count), wide), [position.to_expr()])


def _widened_pairs(builder: Builder, pairs: Value, dtype: str) -> Value:
    """Return the words that hold, in 16 bits each, the two 8-bit values in each lane."""
    parts = _as_parts(builder, pairs, dtype)
    widening = "sext" if dtype in dtypes.SIGNED else "zext"
    halves = Value(builder.pure(f"{widening} {parts.typed} to {type_of('int16', parts.lanes)}"), "int16", parts.lanes)
    return _as_parts(builder, halves, "int32")


def evaluate(builder: Builder, scope: Scope, evaluator: Evaluator, expr: Expr) -> Value | None:
    """Evaluate a dot product, a sum with one, or a word that one load gives. None for any other expression."""
    if expr.op in _DOT_PRODUCTS:
        return _add_dot_product(builder, expr.op, *map(evaluator.value, expr.args))
    if expr.op == "add" and expr.args[1].op in _DOT_PRODUCTS:
        total, product = expr.args
        return _add_dot_product(builder, product.op, *map(evaluator.value, (*product.args, total)))
    if expr.op == "sub_s16":
        a, b = map(evaluator.value, expr.args)
        a, b = (_as_parts(builder, splat(builder, each, max(a.lanes, b.lanes)), "int16") for each in (a, b))
        return _as_parts(builder, instruction(builder, "sub", a, b), "int32")
    parts = joined_reads(expr)
    whole = _as_one_read(builder, parts) if parts else None
    if whole is None:
        return None
    aliased = replace(scope, buffers={**scope.buffers, whole.source: scope.buffers[parts[0].source]})
    loaded = type(evaluator)(builder, aliased).value(whole)
    return loaded if whole.dtype == "int32" else _widened_pairs(builder, loaded, parts[0].dtype)
