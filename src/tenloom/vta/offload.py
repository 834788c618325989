"""Replaces the accelerator's stages by a call that runs their instruction stream. The CPU keeps the rest."""

from collections.abc import Iterator
from dataclasses import replace

from tenloom.ir.calls import text_of
from tenloom.ir.expr import ZERO, Pointer, StringImm, index_const, node
from tenloom.ir.stmt import Allocate, Buffer, Evaluate, For, PrimFunc, Seq, Stmt, sequence
from tenloom.ir.visit import buffers_read, buffers_written, expressions, statements
from tenloom.passes.pipeline import Pass
from tenloom.target.machine import Machine
from tenloom.vta import intrinsics
from tenloom.vta.assembly import assemble
from tenloom.vta.environment import Environment, get_env
from tenloom.vta.nests import PRAGMAS, stage_of
from tenloom.vta.work import callee_of, refusal

# The registered function that takes a listing and its tensors.
RUN = "tenloom.vta.run"


def _outermost(stmt: Stmt, allocated: list[Buffer]) -> Iterator[Stmt]:
    """Yield the statements that are in no loop, and gather the buffers around them."""
    if isinstance(stmt, Allocate):
        allocated += stmt.buffers
        yield from _outermost(stmt.body, allocated)
    elif isinstance(stmt, Seq):
        for part in stmt.stmts:
            yield from _outermost(part, allocated)
    else:
        yield stmt


def _used(stmt: Stmt) -> set[Buffer]:
    return buffers_read(stmt) | buffers_written(stmt)


def _is_for_accelerator(stmt: Stmt, env: Environment) -> bool:
    return any(map(env._memory_of, _used(stmt))) or any(
        (isinstance(part, For) and (part.thread or not part.pragmas.keys().isdisjoint(PRAGMAS)))
        or callee_of(part).endswith((intrinsics.RESET, intrinsics.UPDATE))
        for part in statements(stmt)
    )


def _call(stages: list[Stmt], on_chip: list[Buffer], env: Environment) -> Stmt:
    body = sequence(stages)
    used, written = _used(body), buffers_written(body)
    program, buffers = assemble(Allocate(tuple(each for each in on_chip if each in used), body), env)
    arrays = [
        node("array", "handle", Pointer(buffer, [ZERO], "rw" if buffer in written else "r"), index_const(tensor.size))
        for buffer, tensor in zip(buffers, program.tensors, strict=True)
    ]
    return Evaluate(node("call_packed", "int32", StringImm(RUN), StringImm(str(program)), *arrays))


def offload(function: PrimFunc, machine: Machine) -> PrimFunc:
    """Run the pass."""
    env, allocated = get_env(), list[Buffer]()
    parts = list(_outermost(function.body, allocated))
    on_chip = [each for each in allocated if env._memory_of(each)]
    done: list[Stmt] = []
    waiting: list[Stmt] = []  # For the accelerator. The CPU's stages go ahead of these if they can.
    for position, part in enumerate(parts):
        if _is_for_accelerator(part, env):
            waiting.append(part)
            continue
        earlier = sequence(waiting)
        if buffers_written(earlier) & _used(part) or _used(earlier) & buffers_written(part):
            later = sequence(parts[position:])
            for buffer in (each for each in on_chip if each in _used(earlier) & _used(later)):
                what = f"it would have to stay on the chip while the CPU computes {stage_of(part)}"
                raise refusal(buffer.name, what, "Use compute_at to put it beside its reader.")
            done.append(_call(waiting, on_chip, env))
            waiting = []
        done.append(part)
    body = sequence([*done, _call(waiting, on_chip, env)] if waiting else done)
    in_dram = tuple(each for each in allocated if each not in on_chip)
    return replace(function, body=Allocate(in_dram, body) if in_dram else body)


OFFLOAD = Pass("vta.offload", 0, offload)


def listings_in(function: PrimFunc) -> list[str]:
    """Return the instruction streams of a lowered function."""
    calls = [expr for expr in expressions(function.body) if expr.op == "call_packed" and text_of(expr.args[0]) == RUN]
    return [text_of(call.args[1]) for call in calls]
