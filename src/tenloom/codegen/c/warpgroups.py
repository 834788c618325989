"""Hopper's instructions in a kernel: checks that they fit the hardware, or elsewhere the plain loops that they mean."""

from collections.abc import Iterator, Mapping

from tenloom.analysis.threads import is_within_block
from tenloom.arith.analyzer import Analyzer
from tenloom.base.errors import ScheduleError, explain, user_line
from tenloom.codegen.c import hopper
from tenloom.codegen.c.expressions import Evaluator, Scope
from tenloom.codegen.c.fragments import guarded_statements
from tenloom.codegen.c.source import Code, call
from tenloom.codegen.c.statements import FunctionWriter
from tenloom.ir import ops
from tenloom.ir.calls import BEGIN_PRODUCTS, COMMIT_PRODUCTS, WAIT_PRODUCTS
from tenloom.ir.expr import ZERO, Expr, Load, Pointer, Var, constant_value, index_const
from tenloom.ir.matrices import Address
from tenloom.ir.stmt import Buffer, For, Stmt, Store, guarded
from tenloom.ir.visit import buffers_written, loads, map_children, own_expressions, statements, substitute
from tenloom.ir.warpgroups import (
    PANEL,
    STEPS,
    THREADS,
    MatrixOperand,
    PanelCopy,
    Product,
    first_lines,
    lines_of_sum,
    warpgroup_call,
    warpgroup_calls,
)

ALIGNMENT = 1024  # The swizzle repeats after 8 rows of a panel, and goes by the address.
MAP_ALIGNMENT = 16
_EIGHT_ROWS, _VECTOR = 8 * PANEL, 8


def _refuse(what: str, *details: str) -> ScheduleError:
    return ScheduleError(explain(what, user_line(), *details))


def _within_block(loops: Mapping[str, For]) -> list[Var]:
    return [loop.var for tag, loop in loops.items() if is_within_block(tag)]


def _is_first(loops: Mapping[str, For]) -> Expr:
    return ops.all_of([var.equal(0) for var in _within_block(loops)])


def require_common_copies(body: Stmt, loops: Mapping[str, For]) -> None:
    """Raise unless all of a block's threads ask for each panel alike, since only the first copies it."""
    for stmt, deciding in guarded_statements(body):
        if isinstance(warpgroup_call(stmt), PanelCopy):
            for expr in deciding:
                if not expr.free.isdisjoint(_within_block(loops)):
                    raise _refuse("a panel is copied once for a block", f"`{expr}` differs between its threads.")


def as_loops(stmt: Stmt, loops: Mapping[str, For]) -> Stmt:
    """Replace each instruction by the loops that it means."""
    found = warpgroup_call(stmt)
    if found is None:
        return map_children(stmt, lambda child: as_loops(child, loops))

    def element(start: Address, offset: Expr) -> Load:
        return Load(start.buffer, [start.position + offset])

    outer, inner = Var("outer"), Var("inner")
    if isinstance(found, PanelCopy):
        to, value = element(found.to, outer * PANEL + inner), element(found.origin, outer * found.stride + inner)
        row = For(inner, ZERO, index_const(PANEL), Store(to.source, to.indices, value))
        return guarded(_is_first(loops), For(outer, ZERO, index_const(PANEL), row))
    pairs = zip((found.a, found.b), lines_of_sum(outer), strict=True)
    a, b = (ops.cast("float32", element(each.start, each.offset(line, inner))) for each, line in pairs)
    total = element(found.sums, outer)
    summing = For(inner, ZERO, index_const(STEPS), Store(total.source, total.indices, total + a * b))
    return For(outer, ZERO, index_const(found.width // 2), summing)


class Warpgroups:
    """The instructions of one CUDA kernel."""

    def __init__(self, writer: FunctionWriter, body: Stmt, loops: Mapping[str, For]) -> None:
        self._writer, self._loops, self._in_group = writer, loops, False
        calls = list(warpgroup_calls(body))
        self.panels = {start.buffer for each in calls for start, _ in each.spans()}
        self._sums = list(dict.fromkeys(each.sums.buffer for each in calls if isinstance(each, Product)))
        copied = dict.fromkeys((each.origin.buffer, each.stride) for each in calls if isinstance(each, PanelCopy))
        # The name of the tensor map of each buffer and stride.
        self.maps = {key: writer.lines.names.fresh(f"{key[0].name}.map") for key in copied}
        # Ordinary stores reach these instructions only through a fence.
        self.needs_fences = any(isinstance(stmt, Store) and stmt.buffer in self.panels for stmt in statements(body))
        if calls:
            writer.source.require(hopper.TYPES)
            self._check_buffers(body)
        if self._sums:
            self._check_threads(body)

    def _check_buffers(self, body: Stmt) -> None:
        for buffer in buffers_written(body) & {buffer for buffer, _ in self.maps}:
            raise _refuse(f"panels cannot be copied from {buffer.name}, which the same kernel writes")
        for stmt in statements(body):
            for load in () if warpgroup_call(stmt) else loads(*own_expressions(stmt)):
                if isinstance(load, Pointer) and load.source in self.panels:
                    raise _refuse(f"{load.source.name} holds panels, so no other call can be given its address")

    def _check_threads(self, body: Stmt) -> None:
        x = self._loops.get("threadIdx.x")
        if x is None or (constant_value(x.extent) or 1) % THREADS:
            what = f"a warpgroup is {THREADS} threads, but threadIdx.x has the extent {x.extent if x else 1}"
            raise _refuse(what, f"Bind a loop of {THREADS} to it.")
        group, warp, row, pair = places = [Var(name) for name in ("group", "warp", "row", "pair")]
        analyzer = Analyzer()
        for var, extent in zip(places, (x.extent // THREADS, *map(index_const, (4, 8, 4))), strict=True):
            analyzer = analyzer.within(var, ZERO, extent)

        def by_place(expr: Expr) -> Expr:
            return substitute(expr, {x.var: group * THREADS + warp * 32 + row * 4 + pair})

        def shared_by_all(product: Product, conditions: list[Expr]) -> Iterator[tuple[Expr, Expr]]:
            yield from ((expr, by_place(expr)) for expr in (*conditions, product.sums.position))
            for operand, line in zip((product.a, product.b), first_lines(warp, row, pair), strict=True):
                yield operand.start.position, by_place(operand.start.position) - operand.offset(line, 0)

        for stmt, deciding in guarded_statements(body):
            if isinstance(product := warpgroup_call(stmt), Product):
                for given, common in shared_by_all(product, deciding[:-1]):
                    if not analyzer.simplify(common).free.isdisjoint((warp, row, pair)):
                        why = f"`{given}` does not follow threadIdx.x as the instruction does."
                        raise _refuse("a warpgroup cannot run a product together", why)

    def _on_groups(self, helper: str, *args: Code | str) -> None:
        self._writer.lines.add(f"{call(self._writer.source.helper(helper), 'tl_copies', *args)};")

    def start(self, offset: Expr, scope: Scope) -> None:
        """Set up the mbarriers, at some offset in dynamic shared memory."""
        evaluator = Evaluator(self._writer, scope, offset, first := _is_first(self._loops))
        barriers = f"(unsigned)__cvta_generic_to_shared(tl_shared + ({evaluator.index(offset).code}))"
        self._writer.lines.add(f"tl_groups tl_copies = {{{barriers}, 0, 0, {evaluator.value(first, 'bool')}}};")
        self._on_groups("start_groups")

    def finish_copies(self, left: int | None) -> None:
        """Commit a group of copies, or else wait until only some are left."""
        if self.maps:
            self._on_groups(*(["commit_group"] if left is None else ["wait_groups", str(left)]))

    def _start_of(self, buffer: Buffer, position: Expr, slack: int, scope: Scope) -> Code:
        """Write the address of a group of 8 rows, or of up to `slack` elements further on."""
        if not scope.analyzer.holds(ops.all_of([(position % STEPS).equal(0), position % _EIGHT_ROWS <= slack])):
            why = f"`{position}` may not be at the start of 8 rows of a panel."
            raise _refuse(f"Hopper's instructions cannot reach that part of {buffer.name}", why)
        return Evaluator(self._writer, scope, position).operand(Pointer(buffer, [position], ""))

    def copy(self, copy: PanelCopy, scope: Scope, in_group: bool) -> None:
        """Write a copy. Outside a group, it is waited for at once."""
        start = copy.origin.position
        row, column = (scope.analyzer.simplify(each) for each in (start // copy.stride, start % copy.stride))
        fits = ops.all_of([(column % _VECTOR).equal(0), column + PANEL <= copy.stride])
        if copy.stride % _VECTOR or not scope.analyzer.holds(fits):
            why = f"Its stride, {copy.stride}, and its column, {column}, must be multiples of {_VECTOR}."
            raise _refuse(f"a panel of {copy.origin.buffer.name} cannot be copied", why, "It must lie within its rows.")
        to = self._start_of(copy.to.buffer, copy.to.position, 0, scope)
        evaluator = Evaluator(self._writer, scope, row, column)
        corner = (evaluator.index(each).code for each in (row, column))
        self._on_groups("copy_panel", to, self.maps[copy.origin.buffer, copy.stride], *corner)
        for left in () if in_group else (None, 0):
            self.finish_copies(left)

    def _common_start(self, operand: MatrixOperand, scope: Scope) -> Code:
        x = self._loops["threadIdx.x"].var
        position = scope.analyzer.simplify(substitute(operand.start.position, {x: x // THREADS * THREADS}))
        return self._start_of(operand.start.buffer, position, (PANEL - STEPS) * operand.along_k, scope)

    def multiply(self, product: Product, scope: Scope) -> None:
        """Write a product. Outside a group, it is waited for at once."""
        alone, operands = not self._in_group, (product.a, product.b)
        if alone:
            self.mark(BEGIN_PRODUCTS, 0, scope)
        name = self._writer.source.helper(f"wgmma_{product.width}_{product.a.start.buffer.dtype}")
        majors = ", ".join(str(each.along_k).lower() for each in operands)
        first = Pointer(product.sums.buffer, [product.sums.position], "")
        args = Evaluator(self._writer, scope, first).operand(first), *(self._common_start(e, scope) for e in operands)
        self._writer.lines.add(f"{call(f'{name}<{majors}>', *args)};")
        for mark in (COMMIT_PRODUCTS, WAIT_PRODUCTS) if alone else ():
            self.mark(mark, 0, scope)

    def mark(self, mark: str, left: int, scope: Scope) -> None:
        """Begin a group of products, commit it, or wait until only some are `left`."""
        action = {BEGIN_PRODUCTS: "fence", COMMIT_PRODUCTS: "commit_group"}.get(mark, "wait_group")
        line = f'asm volatile("wgmma.{action}.sync.aligned{f" {left}" * (mark == WAIT_PRODUCTS)};" ::: "memory");'
        pin = self._writer.source.helper("pin")
        pins = [f"{call(pin, scope.buffers[each])};" for each in self._sums if each in scope.buffers]
        self._in_group = mark == BEGIN_PRODUCTS
        self._writer.lines.add(*pins * self._in_group, line, *pins * (mark == WAIT_PRODUCTS))
