"""Divides a lowered function between a GPU and the CPU that launches its kernels.

The CPU's part is an ordinary function, so it checks arguments and reads sizes as any other does. It touches no
array. It only tells the runtime what to allocate and to launch, by the calls that `runtime.gpu.code` describes.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

from tenloom.analysis.threads import is_thread_loop
from tenloom.arith.analyzer import Analyzer
from tenloom.base import dtypes
from tenloom.base.errors import ScheduleError, explain, user_line
from tenloom.codegen.c import textures
from tenloom.codegen.c.gpu_dialects import DIALECTS
from tenloom.codegen.c.kernels import KernelWriter, WrittenKernel
from tenloom.codegen.c.source import Names, SourceFile
from tenloom.codegen.llvm.entry import WRITTEN_ELSEWHERE
from tenloom.ir import ops
from tenloom.ir.calls import call_packed
from tenloom.ir.expr import FALSE, TRUE, Expr, Var, constant_value
from tenloom.ir.stmt import Allocate, Buffer, Evaluate, For, Let, LoopKind, PrimFunc, Requirement, Stmt, Store, sequence
from tenloom.ir.visit import buffers_written, loads, map_children, own_expressions, subexpressions
from tenloom.passes.simplify import entry_analyzer
from tenloom.runtime.gpu.code import ALLOCATE, IMAGE, LAUNCH, RELEASE, Kernel
from tenloom.target.gpu import Gpu


def _exact(size: Expr) -> Expr:
    return ops.cast("int64", ops.as_index(size))


class Offloader:
    """Collects the kernels of some functions in one source."""

    def __init__(self, gpu: Gpu) -> None:
        self.source, self.kernels = SourceFile(DIALECTS[gpu.kind]), list[Kernel]()
        self.arch = gpu.arch  # What the source must be compiled for.
        self._gpu, self._names = gpu, Names(self.source.dialect)

    def host_part(self, function: PrimFunc, name: str, aliased: Collection[Buffer]) -> PrimFunc:
        """Take the kernels out of a function. `aliased` are the arguments that may be one array."""
        slots = {param: at for at, param in enumerate(function.params) if isinstance(param, Buffer)}
        sizes = [
            var for buffer in slots for extent in buffer.shape for var in sorted(extent.free, key=lambda v: v.serial)
        ]
        known = list(dict.fromkeys([*function.params, *sizes]))
        requirements, at_entry = list(function.requirements), frozenset(each for each in known if isinstance(each, Var))

        widths = function.attrs.get(textures.WIDTHS, {})

        def launch(kernel: For, analyzer: Analyzer, outside: Sequence[Buffer | Var]) -> Stmt:
            symbol = self._names.fresh(f"{name}_kernel")
            written = KernelWriter(self.source, kernel, self._gpu, widths).write(symbol, analyzer, outside, aliased)
            for amount, most, what, remedy in self._limits(written):
                fits = analyzer.simplify(amount <= most)
                message = f"{symbol} needs {amount} {what}, and the limit is {most}"
                if fits is FALSE:
                    raise ScheduleError(explain(message, kernel.origin or user_line(), remedy))
                if fits is not TRUE and fits.free <= at_entry:
                    requirements.append(Requirement(fits, message))
            places = tuple(slots[buffer] for buffer in written.buffers)
            kinds = tuple(dtype for _, dtype in written.scalars)
            maps = tuple((slots[buffer], stride) for buffer, stride in written.maps)
            self.kernels.append(Kernel(symbol, places, tuple(written.alignments), kinds, written.can_fail, maps))
            if written.only_for_hopper:
                self.arch = "sm_90a"
            shape = map(_exact, [*written.grid, *written.block, written.dynamic_bytes])
            values = [ops.cast(dtype, var) for var, dtype in written.scalars]
            return Evaluate(call_packed(LAUNCH, len(self.kernels) - 1, *shape, *values))

        def visit(stmt: Stmt, analyzer: Analyzer, outside: list[Buffer | Var]) -> Stmt:
            _refuse_work(stmt, self._gpu)
            if is_thread_loop(stmt):
                return launch(stmt, analyzer, outside)
            if isinstance(stmt, Allocate):
                before, after = [], []
                for buffer in stmt.buffers:
                    slot = slots.setdefault(buffer, len(function.params) + len(slots))
                    if textures.is_texture(buffer):
                        before.append(self._image(buffer, slot, widths[buffer.name]))
                        continue
                    size = _exact(buffer.shape[0]) * dtypes.size_of(buffer.dtype)
                    before.append(Evaluate(call_packed(ALLOCATE, slot, size)))
                    after.append(Evaluate(call_packed(RELEASE, slot)))
                return sequence([*before, visit(stmt.body, analyzer, [*outside, *stmt.buffers]), *after])
            if isinstance(stmt, For):
                analyzer = analyzer.with_range(stmt.var, stmt.min, stmt.extent, stmt.limit)
                stmt = replace(stmt, kind=LoopKind.SERIAL)
            inside = [*outside, stmt.var] if isinstance(stmt, For | Let) else outside
            return map_children(stmt, lambda child: visit(child, analyzer, inside))

        body = visit(function.body, entry_analyzer(function), known)
        return PrimFunc(function.params, body, tuple(requirements), {WRITTEN_ELSEWHERE: buffers_written(function.body)})

    def _image(self, buffer: Buffer, slot: int, width: int) -> Stmt:
        if not DIALECTS[self._gpu.kind].has_images:
            raise textures.refusal(buffer, f"Textures are for opencl, not {self._gpu.kind}.")
        height = _exact(ops.ceildiv(buffer.shape[0], width * textures.CHANNELS))
        return Evaluate(call_packed(IMAGE, slot, width, height, buffer.dtype))

    def _limits(self, kernel: WrittenKernel) -> list[tuple[Expr, int, str, str]]:
        gpu, threads = self._gpu, ops.product(kernel.block)
        fewer = "Split the loop, and bind a shorter one."
        limits = [(threads, gpu.max_threads, "threads in a block", fewer)]
        for kind, extents, most in (
            ("threadIdx", kernel.block, gpu.max_block),
            ("blockIdx", kernel.grid, gpu.max_grid),
        ):
            limits += [(extents[at], most[at], f"along {kind}.{axis}", fewer) for at, axis in enumerate("xyz")]
        shared = kernel.dynamic_bytes + kernel.static_bytes
        if constant_value(shared) != 0:
            limits.append((shared, gpu.shared_bytes, "bytes of shared memory", "Cache smaller tiles."))
        return limits


def _refuse_work(stmt: Stmt, gpu: Gpu) -> None:
    """Raise if a statement outside every kernel touches an array or calls out."""
    own = list(own_expressions(stmt))
    touched = [stmt.buffer] if isinstance(stmt, Store) else [load.source for load in loads(*own)]
    if touched:
        verb = "computed" if isinstance(stmt, Store) else "used"
        what = f"{touched[0].name} is {verb} outside every loop that is bound to a thread, so {gpu.kind} cannot run it"
        remedy = (
            'Bind a loop of its stage to "blockIdx.x" or "threadIdx.x", inline it, or compute it inside a bound stage.'
        )
        raise ScheduleError(explain(what, user_line(), remedy))
    if any(part.op in ("call_packed", "call_extern") for part in subexpressions(*own)):
        raise ScheduleError(explain(f"a function for {gpu.kind} cannot call out between its kernels", user_line()))
