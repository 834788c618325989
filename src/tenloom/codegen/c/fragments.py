"""The instructions of tensor cores: CUDA's `wmma`, and elsewhere the plain loops that they mean."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from tenloom.arith.analyzer import Analyzer
from tenloom.base import dtypes
from tenloom.base.errors import ScheduleError, explain, user_line
from tenloom.codegen.c.expressions import Evaluator
from tenloom.codegen.c.source import SourceFile, call, prefix
from tenloom.ir import ops
from tenloom.ir.expr import ONE, ZERO, Expr, Load, Pointer, Var, constant_value, index_const
from tenloom.ir.matrices import (
    ACCUMULATOR,
    FILL,
    LOAD,
    MULTIPLY,
    TF32_DROPPED,
    TF32_SHAPE,
    Fragment,
    MatrixCall,
    holds_tf32,
    matrix_call,
    tile_of,
)
from tenloom.ir.stmt import Allocate, Buffer, Evaluate, For, If, Let, Stmt, Store, While, sequence
from tenloom.ir.visit import children, map_children, own_expressions, statements, substitute

ALIGNMENT = 32  # Of the address that a tile is loaded from or stored to.
_ROW_ALIGNMENT = 16
_WARP = 32
_TYPES = {"float16": "half", "bfloat16": "__nv_bfloat16", "int8": "signed char", "uint8": "unsigned char"}
_TYPES |= {"float32": "float", "int32": "int"}
_PRODUCTS = {"float16": ("float32", "float16"), "bfloat16": ("float32",), "int8": ("int32",), "uint8": ("int32",)}
_PRODUCTS |= {"float32": ("float32",)}
# The instruction would cut the low bits off, which biases a sum.
_ROUND_TO_TF32 = """template <typename Fragment> __device__ __forceinline__ void round_to_tf32(Fragment &fragment) {
    #pragma unroll
    for (int at = 0; at < fragment.num_elements; at++) fragment.x[at] = wmma::__float_to_tf32(fragment.x[at]);
}"""


def _refuse(what: str, *details: str) -> ScheduleError:
    return ScheduleError(explain(what, user_line(), *details))


def _call_in(stmt: Stmt) -> MatrixCall | None:
    return matrix_call(stmt.value) if isinstance(stmt, Evaluate) else None


def _as_tf32(value: Expr) -> Expr:
    bits = (ops.reinterpret("int32", value) + (TF32_DROPPED + 1) // 2) & ~TF32_DROPPED
    return ops.conditional("select", ops.unary("isnan", value), value, ops.reinterpret("float32", bits))


@dataclass
class _Kind:
    shape: tuple[int, ...]
    by_columns: bool | None = None


class Fragments:
    """The fragments of one kernel."""

    def __init__(self, body: Stmt) -> None:
        calls = [found for stmt in statements(body) if (found := _call_in(stmt))]
        self._kinds: dict[Buffer, _Kind] = {}
        for each in sorted(calls, key=lambda each: each.name == MULTIPLY):
            self._note(each)

    def __bool__(self) -> bool:
        return bool(self._kinds)

    def _note(self, each: MatrixCall) -> None:
        buffers = [fragment.first.buffer for fragment in each.fragments]
        shape = each.shape or next((self._kinds[buffer].shape for buffer in buffers if buffer in self._kinds), ())
        for buffer in buffers:
            kind = self._kinds.setdefault(buffer, _Kind(shape))
            if each.name == LOAD and buffer.scope != ACCUMULATOR and kind.by_columns is None:
                kind.by_columns = each.by_columns
            if (
                not shape
                or kind.shape != shape
                or (each.name == LOAD and kind.by_columns not in (None, each.by_columns))
            ):
                raise _refuse(f"the fragments in {buffer.name} must all be filled with one shape and one layout")
        if each.name == MULTIPLY:
            d, a, b, c = (buffer.dtype for buffer in buffers)
            if a != b or c != d or d not in _PRODUCTS.get(a, ()):
                known = "; ".join(f"{inputs} into {' or '.join(totals)}" for inputs, totals in _PRODUCTS.items())
                raise _refuse(f"tensor cores cannot multiply {a} by {b} into {d}", f"They take: {known}.")
            if a == "float32" and shape != TF32_SHAPE:
                raise _refuse(f"tensor cores cannot multiply {a} by {b} in the shape {shape}", f"Use {TF32_SHAPE}.")

    def _sides(self, buffer: Buffer) -> tuple[int, int]:
        return tile_of(buffer.scope, self._kinds[buffer].shape)

    def as_loops(self, stmt: Stmt) -> Stmt:
        """Replace each instruction by loops, in which every thread works on a whole tile."""
        each = _call_in(stmt)
        if each is None:
            return map_children(stmt, self.as_loops)
        row, column = Var("row"), Var("column")

        def element(fragment: Fragment, i: Expr, j: Expr) -> Load:
            buffer = fragment.first.buffer
            rows, columns = self._sides(buffer)
            return Load(buffer, [fragment.first.position + (fragment.number * rows + i) * columns + j])

        def assign(to: Load, value: Expr) -> Stmt:
            return Store(to.source, to.indices, ops.cast(to.dtype, value))

        held = element(each.fragments[0], row, column)
        if each.name == MULTIPLY:
            k, (a, b, c) = Var("k"), each.fragments[1:]
            total = Load(Buffer("total", (ONE,), "float32" if "float" in held.dtype else held.dtype, "local"), [ZERO])
            term = ops.cast(total.dtype, element(a, row, k)) * ops.cast(total.dtype, element(b, k, column))
            summing = For(k, ZERO, index_const(self._kinds[held.source].shape[2]), assign(total, total + term))
            steps = [assign(total, element(c, row, column)), summing, assign(held, total)]
            body: Stmt = Allocate((total.source,), sequence(steps))
        elif each.memory is None:
            body = assign(held, each.value)
        else:
            outer, inner = (column, row) if each.by_columns else (row, column)
            kept = Load(each.memory.buffer, [each.memory.position + outer * each.value + inner])
            loaded = _as_tf32(kept) if holds_tf32(held.source) else kept
            body = assign(held, loaded) if each.name == LOAD else assign(kept, held)
        rows, columns = map(index_const, self._sides(held.source))
        return For(row, ZERO, rows, For(column, ZERO, columns, body))

    def declaration(self, source: SourceFile, buffer: Buffer, name: str, elements: int) -> str:
        """Return the line that declares a buffer's fragments in CUDA."""
        if buffer not in self._kinds or buffer.dtype not in _TYPES:
            raise self.misused(buffer)
        source.require("#include <mma.h>\nnamespace wmma = nvcuda::wmma;")
        if holds_tf32(buffer):
            source.require(_ROUND_TO_TF32)
        kind, (rows, columns) = self._kinds[buffer], self._sides(buffer)
        layout = [] if buffer.scope == ACCUMULATOR else [f"wmma::{'col' if kind.by_columns else 'row'}_major"]
        element = "wmma::precision::tf32" if holds_tf32(buffer) else _TYPES[buffer.dtype]
        fields = [buffer.scope.replace(".", "::"), *map(str, kind.shape), element, *layout]
        return f"wmma::fragment<{', '.join(fields)}> {name}[{-(-elements // (rows * columns))}];"

    @staticmethod
    def misused(buffer: Buffer) -> ScheduleError:
        """Return the error for an ordinary access to fragments."""
        what = f"{buffer.name}, of {buffer.dtype}, has the scope {buffer.scope}, so only tensor cores can use it"
        return _refuse(what, "Tensorize every stage that reads or writes it, or give it another scope.")

    def instruction(self, each: MatrixCall, evaluator: Evaluator, analyzer: Analyzer) -> str:
        """Return an instruction's line in CUDA."""

        def named(fragment: Fragment) -> str:
            buffer = fragment.first.buffer
            rows, columns = self._sides(buffer)
            number = analyzer.simplify(fragment.first.position // (rows * columns) + fragment.number)
            return evaluator.element(buffer, number).text

        fragments, buffer = list(map(named, each.fragments)), each.fragments[0].first.buffer
        if each.name == MULTIPLY:
            return f"{call('wmma::mma_sync', *fragments)};"
        if each.name == FILL or each.memory is None:
            value = prefix(f"({_TYPES[buffer.dtype]})", evaluator.value(each.value, buffer.dtype))
            return f"{call('wmma::fill_fragment', fragments[0], value)};"
        kept, start, size = each.memory.buffer, each.memory.position, dtypes.size_of(buffer.dtype)
        for what, elements, multiple in (("start", start, ALIGNMENT), ("stride", each.value, _ROW_ALIGNMENT)):
            if not analyzer.holds((elements * size % multiple).equal(0)):
                why = (
                    f"Its {what}, {analyzer.simplify(elements)}, may not be a multiple of {multiple // size} elements."
                )
                raise _refuse(f"tensor cores cannot reach a tile of {kept.name}", why, "Pad it, with storage_align.")
        address = (
            f"({'const ' * (each.name == LOAD)}{_TYPES[buffer.dtype]}*){evaluator.operand(Pointer(kept, [start], ''))}"
        )
        operands = [fragments[0], address] if each.name == LOAD else [address, fragments[0]]
        layout = [f"wmma::mem_{'col' if each.by_columns else 'row'}_major"] * (buffer.scope == ACCUMULATOR)
        moving = call(f"wmma::{each.name.removeprefix('tvm_')}", *operands, evaluator.index(each.value).code, *layout)
        return f"{moving}; round_to_tf32({fragments[0]});" if holds_tf32(buffer) else f"{moving};"


def require_whole_warps(body: Stmt, threads: Mapping[str, For]) -> None:
    """Raise unless all the threads of a warp reach each instruction together, with the same operands."""
    x = threads.get("threadIdx.x")
    if x is None or (constant_value(x.extent) or 1) % _WARP:
        what = f"tensor cores need whole warps, but threadIdx.x has the extent {x.extent if x else 1}"
        raise _refuse(what, f"Bind a loop of {_WARP}, such as one of a cooperative fetch, to threadIdx.x.")
    warp, lane = Var("warp"), Var("lane")
    analyzer = Analyzer().within(warp, ZERO, x.extent // _WARP).within(lane, ZERO, index_const(_WARP))

    for stmt, deciding in guarded_statements(body):
        for expr in deciding if _call_in(stmt) else ():
            if lane in analyzer.simplify(substitute(expr, {x.var: warp * _WARP + lane})).free:
                why = f"`{expr}` differs between the threads of a warp."
                raise _refuse("a warp cannot run a tensor core's instruction together", why)


def guarded_statements(stmt: Stmt, around: tuple[Expr, ...] = ()) -> Iterator[tuple[Evaluate, list[Expr]]]:
    """Yield each evaluation, with the expressions that decide whether and how it runs. Its own is the last."""
    if isinstance(stmt, Evaluate):
        yield stmt, [*around, stmt.value]
    inside = (*around, *own_expressions(stmt)) if isinstance(stmt, If | For | While | Let) else around
    for child in children(stmt):
        yield from guarded_statements(child, inside)
