"""Unrolls nests into one stream: interleaves virtual threads, loads micro-ops and infers the tokens."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tenloom.base.errors import ScheduleError
from tenloom.ir.expr import Var, constant_value
from tenloom.ir.expr_text import identifier
from tenloom.ir.stmt import Buffer, Stmt
from tenloom.ir.visit import own_expressions, statements
from tenloom.vta import isa
from tenloom.vta.allocation import Allocation
from tenloom.vta.environment import Environment
from tenloom.vta.isa import DramTensor, Instruction, Uop
from tenloom.vta.nests import Loop, Nest, Node, nests_in, read_nests, stage_of
from tenloom.vta.points import evaluate
from tenloom.vta.program import Program
from tenloom.vta.selection import Selected, Selector
from tenloom.vta.tokens import with_tokens
from tenloom.vta.work import accesses_of, refusal


def _turns(thread: Sequence[Selected]) -> Iterator[list[Selected]]:
    """Cut a thread where it would next wait for another unit: before it loads again, and after it stores."""
    turn: list[Selected] = []
    previous, has_loaded = "", False
    for each in thread:
        unit = each.instruction.unit
        if unit != previous and (previous == isa.STORE or (unit == isa.LOAD and has_loaded)):
            yield turn
            turn, has_loaded = [], False
        turn.append(each)
        previous, has_loaded = unit, has_loaded or unit == isa.LOAD
    yield turn


def _fewest_runs(node: Node) -> int:
    if isinstance(node, Nest):
        return 1
    return (constant_value(node.extent) or 1) * sum(map(_fewest_runs, node.body))


def _too_long(root: Loop) -> ScheduleError:
    busiest: Node = root
    while isinstance(busiest, Loop):
        busiest = max(busiest.body, key=_fewest_runs)
    what = f"the program would have more than {isa.MAX_INSTRUCTIONS} instructions"
    return refusal(busiest.stage, what, "Use larger tiles, and put each pragma on the outermost loop of its tile.")


class _Unroller:
    def __init__(self, root: Loop, env: Environment) -> None:
        allocation = Allocation(root, env)
        if _fewest_runs(root) > isa.MAX_INSTRUCTIONS:
            raise _too_long(root)
        self.names: dict[Buffer, str] = {}
        for buffer in (each.source for nest in nests_in(root) for each in accesses_of(nest.work)):
            if env._memory_of(buffer) is None and buffer not in self.names:
                name, taken = identifier(buffer.name), {isa.UOPS, *self.names.values()}
                choices = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(1)))
                self.names[buffer] = next(each for each in choices if each not in taken)
        self._selectors = {
            nest: Selector(nest, allocation, env, self.names.__getitem__, identifier(nest.stage))
            for nest in nests_in(root)
        }
        self._root, self._count = root, 0

    def unroll(self, node: Node, values: dict[Var, int]) -> list[Selected]:
        if isinstance(node, Nest):
            selected = self._selectors[node].select(values)
            self._count += len(selected) or 1
            if self._count > isa.MAX_INSTRUCTIONS:
                raise _too_long(self._root)
            return selected
        if not all(evaluate(guard, values) for guard in node.guards):
            return []
        iterations = []
        for iteration in range(int(evaluate(node.extent, values))):
            values[node.var] = iteration
            iterations.append([each for child in node.body for each in self.unroll(child, values)])
        if node.threads:
            rounds = itertools.zip_longest(*map(_turns, iterations), fillvalue=[])
            iterations = [turn for turns in rounds for turn in turns]
        return list(itertools.chain.from_iterable(iterations))


def _with_micro_ops(stream: Sequence[Selected], depth: int) -> tuple[list[Uop], list[Instruction]]:
    """Load each list of micro-ops before its first use. When their buffer is full, it starts afresh."""
    table: list[Uop] = []
    in_table: dict[tuple[Uop, ...], int] = {}
    resident: dict[tuple[Uop, ...], int] = {}
    instructions, free = [], 0
    for instruction, uops in stream:
        if isinstance(sweep := instruction.operation, isa.Sweep):
            if uops not in in_table:
                in_table[uops] = len(table)
                table += uops
            if uops not in resident:
                if free + len(uops) > depth:
                    resident, free = {}, 0
                load = isa.Load("uop", free, isa.UOPS, in_table[uops], 1, len(uops), len(uops))
                instructions.append(Instruction(load, instruction.stage))
                resident[uops], free = free, free + len(uops)
            instruction = instruction._replace(operation=replace(sweep, uop=resident[uops]))
        instructions.append(instruction)
    return table, instructions


def _size(buffer: Buffer) -> int:
    size = 1
    for extent in buffer.shape:
        if (value := constant_value(extent)) is None:
            raise refusal(buffer.name, f"its size {extent} is not a constant", "The stream is fixed when it is built.")
        size *= value
    return size


def _check_is_fixed(stmt: Stmt) -> None:
    bound = {each.var for each in statements(stmt) if hasattr(each, "var")}
    for part in statements(stmt):
        for var in {var for expr in own_expressions(part) for var in expr.free} - bound:
            what = f"it depends on {var.name}, which is not a constant"
            raise refusal(stage_of(part), what, "The instruction stream is fixed when it is built.")


def assemble(stmt: Stmt, env: Environment) -> tuple[Program, list[Buffer]]:
    """Return the program for some flattened statements, and the buffer that each of its tensors is."""
    _check_is_fixed(stmt)
    root = read_nests(stmt, env)
    unroller = _Unroller(root, env)
    tensors = tuple(DramTensor(name, buffer.dtype, _size(buffer)) for buffer, name in unroller.names.items())
    table, instructions = _with_micro_ops(unroller.unroll(root, {}), env._memories["uop"].depth)
    if len(instructions) < isa.MAX_INSTRUCTIONS:
        program = with_tokens(Program(env, tensors, tuple(table), tuple(instructions)))
        if len(program.instructions) <= isa.MAX_INSTRUCTIONS:
            return program, list(unroller.names)
    raise _too_long(root)
