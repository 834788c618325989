"""Lets Ctrl-C stop generated code: long loops poll the alarm that `runtime/signals.ll` describes."""

import math

from tenloom.codegen.llvm.builder import Builder
from tenloom.codegen.llvm.scope import Scope, Service, failing
from tenloom.ir.expr import constant_value
from tenloom.ir.stmt import For, LoopKind, Stmt, While
from tenloom.ir.visit import children

# In iterations of innermost loops: what runs long enough to need a poll, and what is enough to hide its cost.
_LONG_LOOP, _LONG_BODY = 1 << 18, 1 << 6
_LANES_PER_ITERATION = 64

# A caller in C leaves Python's entry null, and has nothing after it. Python gives an alarm only on its main thread.
_FIND_ALARM = f"""@tenloom.calm = private constant i32 0
define internal ptr @tenloom.alarm(ptr %context) alwaysinline #0 {{
  %python.slot = getelementptr i64, ptr %context, i64 {Service.CALL_PYTHON.value}
  %python = load ptr, ptr %python.slot, !invariant.load !{{}}
  %from.python = icmp ne ptr %python, null
  %past = zext i1 %from.python to i64
  %slot = getelementptr i64, ptr %python.slot, i64 %past
  %given = load ptr, ptr %slot, !invariant.load !{{}}
  %none = icmp eq ptr %given, null
  %alarm = select i1 %none, ptr @tenloom.calm, ptr %given
  ret ptr %alarm
}}"""


def poll(builder: Builder, scope: Scope) -> None:
    """Leave the function if a signal handler has raised. The runtime has the exception, so no fault is reported."""
    builder.unit.declare(_FIND_ALARM)
    alarm = builder.pure("call ptr @tenloom.alarm(ptr %context)")
    state = builder.value(f"load volatile i32, ptr {alarm}")
    with builder.when(builder.value(f"icmp ne i32 {state}, 0"), unlikely=True):
        must_stop = builder.value(f"load ptr, ptr {builder.value(f'getelementptr ptr, ptr {alarm}, i64 1')}")
        with failing(builder, scope, builder.value(f"call i1 {must_stop}() cold")):
            pass


def needs_poll(loop: For) -> bool:
    """Tell whether a loop should poll in each iteration. An innermost one never does."""
    return _iterations(loop.body) >= _LONG_BODY and _iterations(loop) >= _LONG_LOOP


def _iterations(stmt: Stmt) -> float:
    if isinstance(stmt, While):
        return math.inf
    inside = sum(map(_iterations, children(stmt)))
    if not isinstance(stmt, For):
        return inside
    extent = max(1, constant_value(stmt.extent) or stmt.limit or math.inf)
    if stmt.kind is LoopKind.UNROLLED:
        return inside and extent * inside
    if stmt.kind.fills_lanes:
        return inside + extent / _LANES_PER_ITERATION
    return extent * (1 + inside)
