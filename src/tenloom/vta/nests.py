"""Divides loops into nests, each of which becomes a few instructions, and the outer loops that repeat them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from tenloom.analysis.threads import is_virtual
from tenloom.arith.analyzer import Analyzer, negated
from tenloom.base.errors import ScheduleError, explain
from tenloom.ir import ops
from tenloom.ir.expr import ONE, ZERO, Expr, IntImm, Var, constant_value
from tenloom.ir.stmt import Allocate, Buffer, Evaluate, For, If, Seq, Stmt, Store
from tenloom.ir.visit import buffers_written, map_own_expressions, own_expressions, statements, substitute_in
from tenloom.vta import intrinsics
from tenloom.vta.environment import ALU, DMA_COPY, Environment
from tenloom.vta.points import is_one_to_one
from tenloom.vta.work import Chain, Product, Work, accesses_of, refusal, work_of

PRAGMAS = (DMA_COPY, ALU, intrinsics.SKIP + DMA_COPY, intrinsics.SKIP + ALU)
_MOST_GEMM_STEPS = 1 << 20


@dataclass(eq=False)
class Nest:
    """One statement, with the loops that its instructions cover and the conditions under which it runs."""

    work: Work
    loops: tuple[tuple[Var, int], ...] = ()
    guards: tuple[Expr, ...] = ()

    @property
    def stage(self) -> str:
        """The name of what it writes."""
        return str(self.work.dst.source.name)

    @property
    def size(self) -> int:
        """How many points it has."""
        return math.prod(extent for _, extent in self.loops)


@dataclass(eq=False)
class Loop:
    """A loop that is unrolled into the stream. Each iteration has `buffers` afresh, and runs only under `guards`."""

    var: Var
    extent: Expr
    body: list["Nest | Loop"]
    buffers: list[Buffer] = field(default_factory=list)
    threads: bool = False
    guards: tuple[Expr, ...] = ()


Node = Nest | Loop


def nests_in(node: Node) -> Iterator[Nest]:
    """Yield the nests in order."""
    if isinstance(node, Nest):
        yield node
    else:
        for child in node.body:
            yield from nests_in(child)


def _is_reduction(first: Nest, second: Nest) -> bool:
    """Tell whether one nest resets each accumulator and another adds to it, so that a loop around both can be split."""
    same_cell = first.work.dst is second.work.dst and isinstance(second.work, Chain | Product)
    sets = len(accesses_of(first.work)) == 1
    return same_cell and sets and is_one_to_one(first.work.dst.indices[0], first.loops, first.guards)


def stage_of(stmt: Stmt) -> str:
    """Name the stage that a statement belongs to. Those attached to its loops come before it."""
    leaves = [each for each in statements(stmt) if isinstance(each, Store | Evaluate)]
    return next((buffer.name for leaf in reversed(leaves) for buffer in buffers_written(leaf)), "")


class _Reader:
    def __init__(self, env: Environment) -> None:
        self._env = env

    def check(self, buffer: Buffer) -> Buffer:
        memory = self._env._memory_of(buffer)
        if memory is None:
            scopes = ", ".join(self._env._scopes)
            what = f"it is computed among the accelerator's loops, in the scope {buffer.scope}"
            raise refusal(buffer.name, what, f"Compute it at the root, or give it one of the scopes {scopes}.")
        if buffer.dtype != memory.dtype:
            raise refusal(buffer.name, f"it is {buffer.dtype}, but the {memory.title} buffer holds {memory.dtype}")
        if not isinstance(buffer.shape[0], IntImm):
            raise refusal(buffer.name, f"its size, {buffer.shape[0]}, is not a constant")
        return buffer

    def read(self, stmt: Stmt, pragma: str, analyzer: Analyzer, buffers: list[Buffer]) -> list[Node]:
        """Return the nodes of a statement, and add those that it allocates outside any loop to `buffers`."""
        if isinstance(stmt, Seq):
            return [node for part in stmt.stmts for node in self.read(part, pragma, analyzer, buffers)]
        if isinstance(stmt, Allocate):
            buffers += map(self.check, stmt.buffers)
            return self.read(stmt.body, pragma, analyzer, buffers)
        stmt = map_own_expressions(stmt, analyzer.simplify)
        if isinstance(stmt, Store | Evaluate):
            work = work_of(stmt, pragma, self._env)
            return [] if work is None else [Nest(work)]
        if not isinstance(stmt, For | If) or any(each.reads for each in own_expressions(stmt)):
            what = "its loops or conditions depend on data, or it has several results"
            raise refusal(stage_of(stmt), what, "The instruction stream is fixed when it is built.")
        if isinstance(stmt, For):
            return self._loop(stmt, pragma, analyzer, buffers)
        nodes = []
        for condition, side in ((stmt.condition, stmt.body), (negated(stmt.condition), stmt.otherwise)):
            condition = analyzer.simplify(condition)
            if side is not None and constant_value(condition) != 0:
                for node in self.read(side, pragma, analyzer.assuming(condition), buffers):
                    nodes.append(replace(node, guards=(*ops.conjuncts(condition), *node.guards)))
        return nodes

    def _loop(self, loop: For, pragma: str, analyzer: Analyzer, buffers: list[Buffer]) -> list[Node]:
        own = [name for name in loop.pragmas if name in PRAGMAS]
        if len(own) > 1:
            raise refusal(stage_of(loop), f"the loop {loop.var} has both {own[0]} and {own[1]}")
        pragma, extent = own[0] if own else pragma, constant_value(loop.extent)
        if loop.thread and (extent is None or not is_virtual(loop.thread)):
            what = f"VTA cannot bind {loop.var} to {loop.thread}"
            raise ScheduleError(explain(what, loop.origin, "It has only virtual threads, of a fixed number: cthread."))
        if extent is not None and extent <= 1:
            return self.read(substitute_in(loop.body, {loop.var: loop.min}), pragma, analyzer, buffers) * (extent > 0)
        body = loop.body if loop.min is ZERO else substitute_in(loop.body, {loop.var: loop.var + loop.min})
        inner: list[Buffer] = []
        nodes = self.read(body, pragma, analyzer.within(loop.var, ZERO, loop.extent), inner)
        nests = [each for each in nodes if isinstance(each, Nest)]
        if extent is not None and not inner and not loop.thread and len(nests) == len(nodes):
            wider = [replace(each, loops=((loop.var, extent), *each.loops)) for each in nests]
            covers = pragma or all(isinstance(n.work, Product) and n.size <= _MOST_GEMM_STEPS for n in wider)
            if covers and (len(wider) == 1 or (len(wider) == 2 and _is_reduction(*wider))):
                return [*wider]
        return [Loop(loop.var, loop.extent, nodes, inner, bool(loop.thread))] if nodes else []


def read_nests(stmt: Stmt, env: Environment) -> Loop:
    """Return flattened statements as one iteration of a loop."""
    buffers: list[Buffer] = []
    return Loop(Var("once"), ONE, _Reader(env).read(stmt, "", Analyzer(), buffers), buffers)
