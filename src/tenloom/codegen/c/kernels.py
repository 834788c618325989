"""Writes one GPU kernel, and says how to launch it."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from tenloom.analysis.threads import has_shared_scope, is_thread_loop
from tenloom.arith.analyzer import Analyzer
from tenloom.arith.linear import Linear, form_of
from tenloom.base import dtypes
from tenloom.base.errors import ScheduleError, explain, user_line
from tenloom.codegen.c import fragments, hopper, textures, vectors, warpgroups
from tenloom.codegen.c.crossing import without_allreduces
from tenloom.codegen.c.expressions import Evaluator, Scope
from tenloom.codegen.c.gpu_dialects import GpuDialect
from tenloom.codegen.c.source import Code, SourceFile, call, held_as, stored_as
from tenloom.codegen.c.statements import FunctionWriter
from tenloom.ir import ops
from tenloom.ir.calls import BEGIN_COPIES, COPY_MARKS, PRODUCT_MARKS
from tenloom.ir.expr import ONE, ZERO, Expr, IntImm, Load, Pointer, Var, constant_value, index_const
from tenloom.ir.matrices import holds_fragments, matrix_call
from tenloom.ir.stmt import Allocate, Buffer, Evaluate, For, LoopKind, Stmt, Store
from tenloom.ir.visit import buffers_read, buffers_written, expressions, map_children, statements
from tenloom.ir.warpgroups import PanelCopy, warpgroup_call
from tenloom.passes.multiply_adds import fuse_multiply_adds
from tenloom.runtime.signature import Fault
from tenloom.target.gpu import MAX_LOCAL_BYTES, Gpu

_SHARED_ALIGNMENT = fragments.ALIGNMENT
_LEAST_ASYNC_BYTES = 4


class WrittenKernel(NamedTuple):
    """What a launch passes, in order: buffers, scalars, tensor maps, and where to report a fault if it can have one."""

    buffers: Sequence[Buffer]
    alignments: Sequence[int]
    scalars: Sequence[tuple[Var, str]]  # With the dtype that each is passed as.
    maps: Sequence[tuple[Buffer, int]]  # With the stride of its rows.
    can_fail: bool
    grid: Sequence[Expr]
    block: Sequence[Expr]
    static_bytes: int  # Of shared memory.
    dynamic_bytes: Expr
    only_for_hopper: bool


def _opened(kernel: For) -> tuple[dict[str, For], Stmt]:
    """Return the loop of each tag, and what every thread runs."""
    loops: dict[str, For] = {}

    def visit(stmt: Stmt) -> Stmt:
        if is_thread_loop(stmt):
            loops[stmt.thread] = stmt
            return visit(stmt.body)
        return map_children(stmt, visit)

    return loops, visit(kernel)


def _allocated(stmt: Stmt) -> list[Buffer]:
    made = (buffer for inner in statements(stmt) if isinstance(inner, Allocate) for buffer in inner.buffers)
    return list(dict.fromkeys(made))


def _waits(stmt: Stmt) -> bool:
    return any(expr.op == "barrier" for expr in expressions(stmt))


def _left_by(mark: Expr) -> int | None:
    """Return how many groups a wait leaves under way, or None for another mark."""
    return (constant_value(mark.args[0]) or 0) if mark.args else None


class KernelWriter(FunctionWriter):
    """Writes a lowered thread loop as a kernel."""

    def __init__(self, source: SourceFile, kernel: For, gpu: Gpu, image_widths: Mapping[str, int]) -> None:
        assert isinstance(source.dialect, GpuDialect)
        super().__init__(source, kernel)
        self._dialect, self._gpu, self._image_widths = source.dialect, gpu, image_widths
        self._loops, body = _opened(kernel)
        body = fuse_multiply_adds(body)
        self._fragments = fragments.Fragments(body)
        if not gpu.has_tensor_cores:
            body = self._fragments.as_loops(body)
        elif self._fragments:
            fragments.require_whole_warps(body, self._loops)
        warpgroups.require_common_copies(body, self._loops)
        if not gpu.has_warpgroups:
            body = warpgroups.as_loops(body, self._loops)
        self._hopper = warpgroups.Warpgroups(self, body, self._loops)
        self._body = without_allreduces(body, self._loops, gpu.warp_size, gpu.max_threads)
        made = _allocated(self._body)
        self._shared = dict.fromkeys(filter(has_shared_scope, made), "")
        used = buffers_read(kernel) | buffers_written(kernel)
        self._alignments = {buffer: dtypes.size_of(buffer.dtype) for buffer in used - set(made)}
        self._can_fail = self._copying = False

    def write(
        self, name: str, analyzer: Analyzer, outside: Sequence[Buffer | Var], aliased: Collection[Buffer]
    ) -> WrittenKernel:
        """Add the kernel to the source. `outside` is what is in scope, of which `aliased` may share memory."""
        free = frozenset().union(*(expr.free for expr in expressions(self._body)))
        free |= frozenset().union(*(loop.extent.free for loop in self._loops.values()))
        buffers = [each for each in outside if isinstance(each, Buffer) and each in self._alignments]
        scope, written, params, scalars = Scope(analyzer), buffers_written(self._body), [], []
        for buffer in buffers:
            scope = scope.holding(buffer, self.lines.names.fresh(buffer.name))
            params.append(self._parameter(buffer, scope.buffers[buffer], buffer in written, buffer in aliased))
        for var in (each for each in outside if isinstance(each, Var) and each in free):
            dtype = scope.width(form_of(var)) if var.is_index else var.dtype
            scope = scope.bind(var, self.lines.names.fresh(var.name), dtype)
            scalars.append((var, "uint8" if dtype == "bool" else held_as(dtype)))
            params.append(f"{self.source.type_of(scalars[-1][1])} {scope.variables[var].code}")
        sizes = frozenset(var for var, _ in scalars)
        scope = self._start_threads(scope)
        static_bytes, dynamic_bytes = self._declare_shared(scope, sizes)
        self.emit(self._body, scope)
        for (buffer, _), map_name in self._hopper.maps.items():
            self._require_alignment(buffer, warpgroups.MAP_ALIGNMENT)
            params.append(f"const __grid_constant__ tl_tensor_map {map_name}")
        if self._can_fail:
            params.append(f"{self._dialect.global_memory}{self.source.type_of('int64')}* tl_fault")
        if dynamic_bytes is not ZERO and self._dialect.dynamic_parameter:
            params.append(self._dialect.dynamic_parameter)
        grid, block = (
            [self._loops[tag].extent if (tag := f"{kind}.{axis}") in self._loops else ONE for axis in "xyz"]
            for kind in ("blockIdx", "threadIdx")
        )
        fixed = tuple(extent.value for extent in block if isinstance(extent, IntImm) and extent.value > 0)
        blocks = constant_value(ops.product(grid))
        alone = blocks is not None and blocks <= self._gpu.multiprocessors
        most = math.prod(analyzer.interval(form_of(extent))[1] for extent in block)
        threads = most if isinstance(most, int) and 0 < most < self._gpu.max_threads else self._gpu.max_threads
        head = (
            f"{self._dialect.kernel(fixed if len(fixed) == 3 else None, threads, alone)}\n{name}({', '.join(params)})"
        )
        self.source.add_function(head, self.lines)
        alignments = [self._alignments[buffer] for buffer in buffers]
        passed = buffers, alignments, scalars, list(self._hopper.maps), self._can_fail
        return WrittenKernel(*passed, grid, block, static_bytes, dynamic_bytes, bool(self._hopper.panels))

    def _element_type(self, buffer: Buffer) -> str:
        return self.source.type_of(stored_as(buffer.dtype))

    def _parameter(self, buffer: Buffer, name: str, written: bool, aliased: bool) -> str:
        if textures.is_texture(buffer):
            if written and buffer in buffers_read(self._body):
                why = "One kernel both reads and writes it."
                raise textures.refusal(buffer, why, "Compute it in another scope, and copy it with cache_read.")
            return f"__{'write' if written else 'read'}_only image2d_t {name}"
        # A compiler may move accesses through a restricted pointer past a barrier. That would break an exchange
        # between threads, and would undo a fetch that a loop starts early. Restricted outputs alone let it do that.
        loops = [stmt for stmt in statements(self._body) if isinstance(stmt, For)]
        ordered = any(_waits(loop) and (written or buffer in buffers_read(loop)) for loop in loops)
        ordered |= written and buffer in buffers_read(self._body) and _waits(self._body)
        restrict = "" if aliased or ordered else f"{self._dialect.restrict} "
        return (
            f"{self._dialect.global_memory}{'' if written else 'const '}{self._element_type(buffer)}* {restrict}{name}"
        )

    def _start_threads(self, scope: Scope) -> Scope:
        for tag, loop in self._loops.items():
            limit = self._gpu.max_threads if tag.startswith("thread") else 2**31 - 1
            name = self.lines.names.fresh(tag[0] + tag[-1])
            self.lines.add(f"const int {name} = {self._dialect.position(tag)};")
            scope = replace(scope, analyzer=scope.analyzer.with_range(loop.var, ZERO, loop.extent, limit))
            scope = scope.bind(loop.var, name, "int32")
        return scope

    def _most_elements(self, buffer: Buffer, scope: Scope) -> int:
        most = scope.analyzer.interval(form_of(buffer.shape[0]))[1]
        if not isinstance(most, int):
            what = f"{buffer.name} is {buffer.scope} memory, but its size, {buffer.shape[0]}, has no constant bound"
            raise ScheduleError(explain(what, user_line(), "Compute it inside a loop that was split by a constant."))
        return max(most, 1)

    def _declare_shared(self, scope: Scope, sizes: frozenset[Var]) -> tuple[int, Expr]:
        """Declare every shared buffer at the top, as OpenCL asks. Return the static and the dynamic bytes."""
        dialect, static, dynamic, panels = self._dialect, 0, ZERO.asobject(), self._hopper.panels
        # Panels come first, with nothing static before them, which keeps them aligned.
        most_static = 0 if panels else dialect.static_shared_bytes
        for buffer in sorted(self._shared, key=lambda each: each not in panels):
            alignment = warpgroups.ALIGNMENT if buffer in panels else _SHARED_ALIGNMENT
            name = self._shared[buffer] = self.lines.names.fresh(buffer.name)
            kind, count = self._element_type(buffer), buffer.shape[0]
            count = count if count.free and count.free <= sizes else index_const(self._most_elements(buffer, scope))
            size = ops.ceildiv(count * dtypes.size_of(buffer.dtype), alignment) * alignment
            fixed = constant_value(size)
            if fixed and buffer.scope != "shared.dyn" and static + fixed <= most_static:
                static += fixed
                self.lines.add(
                    f"{dialect.shared_memory}{dialect.aligned.format(_SHARED_ALIGNMENT)} {kind} {name}[{count}];"
                )
                continue
            if dynamic is ZERO and dialect.dynamic_declaration:
                self.lines.add(dialect.dynamic_declaration.format(alignment))
            offset, pointer = Evaluator(self, scope, dynamic).index(dynamic).code, f"{dialect.shared_pointer}{kind}*"
            start = f"({pointer})(({dialect.shared_pointer}char*)tl_shared + ({offset}))"
            self.lines.add(
                f"const tl_panels {name}{{{start}}};" if buffer in panels else f"{pointer} {name} = {start};"
            )
            dynamic = dynamic + size
        if self._hopper.maps:
            self._hopper.start(dynamic, scope)
            dynamic = dynamic + hopper.RING * hopper.BARRIER_BYTES
        return static, dynamic

    def allocate(self, buffer: Buffer, scope: Scope) -> str:
        if buffer in self._shared:
            return self._shared[buffer]
        name, count = self.lines.names.fresh(buffer.name), self._most_elements(buffer, scope)
        if textures.is_texture(buffer):
            raise textures.refusal(buffer, "It is computed inside another stage's kernel.", "Compute it at the root.")
        if self._is_fragment(buffer):
            self.lines.add(self._fragments.declaration(self.source, buffer, name, count))
            return name
        size = count * dtypes.size_of(buffer.dtype)
        if size > MAX_LOCAL_BYTES:
            what = f"each thread needs {size} bytes for {buffer.name}, and the limit is {MAX_LOCAL_BYTES}"
            raise ScheduleError(explain(what, user_line(), "Compute it at a loop further in."))
        aligned = f"{self._dialect.aligned.format(vectors.WIDEST_BYTES)} " * (
            count > 1 and self._dialect.aligns_vectors
        )
        self.lines.add(f"{aligned}{self._element_type(buffer)} {name}[{count}];")
        return name

    def _is_fragment(self, buffer: Buffer) -> bool:
        return self._gpu.has_tensor_cores and holds_fragments(buffer.scope)

    def _images(self, evaluator: Evaluator, scope: Scope) -> textures.Images:
        return textures.Images(self.source, self._image_widths, evaluator, scope.analyzer)

    def load(self, load: Load, evaluator: Evaluator, scope: Scope) -> Code:
        if self._is_fragment(load.source):
            raise self._fragments.misused(load.source)
        if textures.is_texture(load.source):
            return self._images(evaluator, scope).read(load)
        return super().load(load, evaluator, scope)

    def store(self, store: Store, scope: Scope) -> None:
        if self._is_fragment(store.buffer):
            raise self._fragments.misused(store.buffer)
        if textures.is_texture(store.buffer):
            raise textures.refusal(store.buffer, "It is not written in whole pixels.", "Vectorize its last axis.")
        super().store(store, scope)

    def failure(self, fault: Fault, a: Code, b: Code) -> str:
        # The thread carries on, since others may wait for it.
        self._can_fail = True
        return f"{call(self.source.helper('report'), 'tl_fault', str(self.source.status_of(fault)), a, b)};"

    def perform(self, expr: Expr, scope: Scope) -> None:
        if expr.op == "barrier":
            self.lines.add(*[hopper.PROXY_FENCE] * self._hopper.needs_fences, self._dialect.barrier)
        elif expr.op in COPY_MARKS:
            self._mark_copies(expr)
        elif expr.op in PRODUCT_MARKS and self._gpu.has_warpgroups:
            self._hopper.mark(expr.op, _left_by(expr) or 0, scope)
        elif isinstance(found := warpgroup_call(Evaluate(expr)), PanelCopy):
            self._hopper.copy(found, scope, self._copying)
        elif found is not None:
            self._hopper.multiply(found, scope)
        elif expr.op == vectors.MOVE:
            to, origin, lanes = expr.args
            assert isinstance(to, Pointer) and isinstance(origin, Pointer) and isinstance(lanes, IntImm)
            self._move(to, origin, lanes.value, Evaluator(self, scope, expr), scope)
        elif instruction := matrix_call(expr):
            if instruction.memory is not None:
                self._require_alignment(instruction.memory.pointer.source, fragments.ALIGNMENT)
            self.lines.add(self._fragments.instruction(instruction, Evaluator(self, scope, expr), scope.analyzer))
        else:
            super().perform(expr, scope)

    def _mark_copies(self, mark: Expr) -> None:
        """A GPU that cannot copy asynchronously has finished each copy already."""
        self._copying = self._gpu.copies_asynchronously and mark.op == BEGIN_COPIES
        if self._gpu.copies_asynchronously and mark.op != BEGIN_COPIES:
            self._hopper.finish_copies(left := _left_by(mark))
            action = "commit_group" if left is None else f"wait_group {left}"
            self.lines.add(f'asm volatile("cp.async.{action};" ::: "memory");')

    def _require_alignment(self, buffer: Buffer, size: int) -> None:
        if buffer in self._alignments:
            self._alignments[buffer] = max(self._alignments[buffer], size)

    def _space(self, buffer: Buffer) -> str:
        if buffer in self._alignments:
            return self._dialect.global_memory
        return self._dialect.shared_pointer if buffer in self._shared else ""

    def _move(self, to: Pointer, origin: Pointer, lanes: int, evaluator: Evaluator, scope: Scope) -> None:
        if textures.is_texture(to.source) or textures.is_texture(origin.source):
            spaces = self._space(to.source), self._space(origin.source)
            self.lines.add(self._images(evaluator, scope).move(to, origin, spaces))
            return
        if self._dialect.aligns_vectors:
            for buffer in (to.source, origin.source):
                self._require_alignment(buffer, lanes * dtypes.size_of(buffer.dtype))
        size = lanes * dtypes.size_of(to.source.dtype)
        if (
            self._copying
            and size >= _LEAST_ASYNC_BYTES
            and to.source in self._shared
            and origin.source in self._alignments
        ):
            ends = (evaluator.operand(each).text for each in (to, origin))
            self.lines.add(f"{call(self.source.helper(f'copy_async_{size}'), *ends)};")
            return
        if self._dialect.aligns_vectors:
            self.source.helper("copy")
        self.lines.add(self._dialect.copy_vector(evaluator.operand(to).text, evaluator.operand(origin).text, lanes))

    def _movable(self, buffer: Buffer, first: Linear, lanes: int) -> bool:
        aligned = all(step % lanes == 0 for step in (first.const, *first.terms.values()))
        if textures.is_texture(buffer):
            return aligned and lanes == textures.CHANNELS
        return not self._is_fragment(buffer) and (aligned or not self._dialect.aligns_vectors)

    def loop(self, loop: For, scope: Scope) -> None:
        if loop.kind is LoopKind.VECTORIZED:
            self.emit(vectors.with_vector_moves(loop, self._movable), scope)
        else:
            super().loop(loop, scope)
