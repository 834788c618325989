"""Launches a parallel loop on the thread pool, and caches the buffers that a thread keeps from task to task."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from tenloom.base import dtypes
from tenloom.codegen.llvm.builder import Builder, Index
from tenloom.codegen.llvm.expressions import Evaluator
from tenloom.codegen.llvm.scope import AlignedPointer, Scope, Service, acquired, failing, service
from tenloom.ir import ops
from tenloom.ir.expr import ZERO, Expr
from tenloom.ir.stmt import Buffer
from tenloom.runtime.signature import POOL_KEEPS
from tenloom.target.machine import CACHE_LINE_BYTES

# `kept` points to two words that last until the thread leaves the loop: null or memory to release, and a key.
PARAMETERS = ("i64 %begin", "i64 %end", "ptr %kept")


def _release_kept(builder: Builder, kept: str) -> None:
    memory = builder.value(f"load ptr, ptr {kept}")
    with builder.when(builder.value(f"icmp ne ptr {memory}, null")):
        builder.do(f"call void {service(builder, Service.RELEASE)}(ptr {memory})")
        builder.do(f"store ptr null, ptr {kept}")


def kept_buffers(
    builder: Builder, scope: Scope, buffers: Sequence[Buffer], key: Expr, fill: Callable[[Scope], None]
) -> Scope:
    """Return a scope with some buffers, which are filled unless the thread still has those of the same key."""
    evaluator, offsets = Evaluator(builder, scope), list[Expr]([ZERO])
    for each in buffers:
        lines = ops.ceildiv(each.shape[0] * dtypes.size_of(each.dtype), CACHE_LINE_BYTES)
        offsets.append(offsets[-1] + lines * CACHE_LINE_BYTES)
    wanted, (*starts, size) = evaluator.index(key), map(evaluator.index, offsets)

    def holding(memory: str) -> Scope:
        pointers = (builder.pure(f"getelementptr i8, ptr {memory}, i64 {start}") for start in starts)
        own = {x: AlignedPointer(at, dtypes.size_of(x.dtype)) for x, at in zip(buffers, pointers, strict=True)}
        return replace(scope, buffers={**scope.buffers, **own})

    slot = builder.pure("getelementptr i64, ptr %kept, i64 1")
    is_empty = builder.value(f"icmp eq ptr {builder.value('load ptr, ptr %kept')}, null")
    differs = builder.value(f"icmp ne i64 {builder.value(f'load i64, ptr {slot}')}, {wanted}")
    with builder.when(builder.value(f"select i1 {is_empty}, i1 true, i1 {differs}")):
        _release_kept(builder, "%kept")
        memory = acquired(builder, scope, buffers[0].name, size)
        builder.do(f"store ptr {memory}, ptr %kept")
        builder.do(f"store i64 {wanted}, ptr {slot}")
        fill(holding(memory))
    return holding(builder.value("load ptr, ptr %kept"))


def _call_keeping(task: Builder, chunk: str, operands: Sequence[str]) -> str:
    """Call a chunk with the pool's `kept`. A user's own pool passes none, so then nothing outlasts the call."""
    own = task.alloca("[2 x i64]", "kept")
    task.do(f"store ptr null, ptr {own}")
    sign = task.value(f"load atomic i64, ptr {task.value('getelementptr i64, ptr %context, i64 4')} monotonic, align 8")
    given = task.value(f"select i1 {task.value(f'icmp eq i64 {sign}, {POOL_KEEPS}')}, ptr %kept, ptr null")
    kept = task.value(f"select i1 {task.value(f'icmp eq ptr {given}, null')}, ptr {own}, ptr {given}")
    status = task.value(f"call i32 {chunk}({', '.join(operands)}, ptr {kept})")
    _release_kept(task, own)
    return status


def launch(
    builder: Builder,
    scope: Scope,
    chunk: str,
    fields: Sequence[tuple[str, str]],
    count: Index,
    is_heavy: Expr | None,
    *,
    keeps: bool,
) -> None:
    """Run a function of some typed operands and `PARAMETERS` over a loop: on the pool, unless there is little work."""
    # The pool calls a task with one pointer, so what the chunk needs is passed through memory.
    closure = builder.alloca(f"[{len(fields)} x i64]", "closure")
    task, name, operands = Builder(builder.unit), builder.unit.function_name("task"), []
    for position, (kind, operand) in enumerate(fields):
        slot = builder.pure(f"getelementptr i64, ptr {closure}, i64 {position}")
        builder.do(f"store {kind} {operand}, ptr {slot}")
        slot = task.value(f"getelementptr i64, ptr %closure, i64 {position}")
        operands.append(f"{kind} {task.value(f'load {kind}, ptr {slot}')}")
    operands += PARAMETERS[:-1]
    if keeps:
        task.do("%context = load ptr, ptr %closure")
    result = (
        _call_keeping(task, chunk, operands)
        if keeps
        else task.value(f"call i32 {chunk}({', '.join(operands)}, ptr null)")
    )
    task.do(f"ret i32 {result}")
    task.finish(f"internal i32 {name}(ptr %closure, {', '.join(PARAMETERS)})")

    def pooled() -> str:
        parallel_for = service(builder, Service.PARALLEL_FOR)
        return builder.value(f"call i32 {parallel_for}(ptr {name}, ptr {closure}, i64 {count})")

    def alone() -> str:
        return builder.value(f"call i32 {name}(ptr {closure}, i64 0, i64 {count}, ptr null) noinline")

    if is_heavy is None:
        status = pooled()
    else:
        status = builder.either(Evaluator(builder, scope).value(is_heavy, "bool").ref, "i32", pooled, alone)
    with failing(builder, scope, builder.value(f"icmp ne i32 {status}, 0")):
        pass  # The task has reported why.
