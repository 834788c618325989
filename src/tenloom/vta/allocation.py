"""Gives each on-chip buffer its address.

An ALU stage works in place of an operand that nothing needs afterwards, stages that are never needed
at the same time share blocks, and each virtual thread has its own copy of what is inside it.
"""

from collections.abc import Iterator
from typing import NamedTuple

from tenloom.arith.linear import Linear
from tenloom.ir.expr import Expr, IntImm, Load, Var, constant_value
from tenloom.ir.stmt import Buffer
from tenloom.vta.environment import Environment, Memory
from tenloom.vta.nests import Loop, Nest, Node, nests_in
from tenloom.vta.points import is_one_to_one
from tenloom.vta.work import Chain, accesses_of, refusal


def _with_loops(
    node: Node, loops: tuple[tuple[Var, int], ...] = ()
) -> Iterator[tuple[Nest, tuple[tuple[Var, int], ...]]]:
    """Yield each nest with all its loops, unless the extent of one varies."""
    if isinstance(node, Nest):
        yield node, (*loops, *node.loops)
    elif isinstance(node.extent, IntImm):
        for child in node.body:
            yield from _with_loops(child, (*loops, (node.var, node.extent.value)))


def _sole_writers(loop: Loop) -> Iterator[Nest]:
    written = [nest.work.dst.source for nest in nests_in(loop)]
    for node in loop.body:
        if isinstance(node, Loop):
            yield from _sole_writers(node)
        elif node.work.dst.source in loop.buffers and written.count(node.work.dst.source) == 1:
            yield node


def _elements(buffer: Buffer) -> int:
    return constant_value(buffer.shape[0]) or 0


class _Addresses(NamedTuple):
    """The blocks that one iteration of a loop takes, the address of each buffer, and the blocks of each."""

    size: int
    addresses: dict[Buffer, Linear]
    shares: dict[Buffer, int]


class Allocation:
    """The address of every buffer, in blocks and in terms of the virtual threads around it."""

    def __init__(self, root: Loop, env: Environment) -> None:
        self._env, self._hosts = env, dict[Buffer, Buffer]()
        # The nests that write all that their buffer ever holds, in one run. The blocks that they skip are spare.
        self.sole_writers = set(_sole_writers(root))
        self._work_in_place(root)
        self._addresses: dict[Buffer, Linear] = {}
        for memory in env._scopes.values():
            layout = self._lay_out(root, memory)
            if layout.size > memory.depth:
                sizes = {buffer: blocks * memory.block_bytes for buffer, blocks in layout.shares.items()}
                needed, available = (blocks * memory.block_bytes for blocks in (layout.size, memory.depth))
                raise refusal(
                    max(sizes, key=sizes.__getitem__).name,
                    f"the {memory.title} buffer overflows, with {needed} bytes needed and {available} available",
                    f"Over all virtual threads, {', '.join(f'{each.name} takes {sizes[each]}' for each in sizes)}.",
                    "Use smaller tiles, or compute_at a loop further in.",
                )
            self._addresses |= layout.addresses

    def host(self, buffer: Buffer) -> Buffer:
        """Return the buffer whose blocks another lies in."""
        return self._hosts.get(buffer, buffer)

    def address(self, buffer: Buffer) -> Linear:
        """Return the first block of a buffer, which for a tensor in DRAM is zero."""
        return self._addresses.get(self.host(buffer), Linear())

    def is_same_cell(self, one: Expr, other: Load) -> bool:
        """Tell whether an operand is the very element that another access is."""
        same_buffer = isinstance(one, Load) and self.host(one.source) is self.host(other.source)
        return same_buffer and one.args[0] is other.args[0]

    def _uses(self, node: Node, buffer: Buffer) -> list[Load]:
        return [each for nest in nests_in(node) for each in accesses_of(nest.work) if self.host(each.source) is buffer]

    def _can_overwrite(self, loop: Loop, position: int, chain: Chain) -> bool:
        dst, head = chain.dst, chain.head
        if not isinstance(head, Load) or head.indices[0] is not dst.indices[0]:
            return False
        host, result = self.host(head.source), dst.source
        if host is result or not {host, result} <= set(loop.buffers) or _elements(result) > _elements(host):
            return False
        # Only the first step can still read the operand.
        reads = 1 + sum(step.operand is head for step in chain.steps[:1])
        writers = [nest for nest in nests_in(loop) if nest.work.dst.source is result]
        is_last_use = sum(len(self._uses(node, host)) for node in loop.body[position:]) == reads
        return is_last_use and len(writers) == 1 and not any(self._uses(each, result) for each in loop.body[:position])

    def _work_in_place(self, loop: Loop) -> None:
        for position, node in enumerate(loop.body):
            for nest, loops in _with_loops(node):
                for chain in nest.work.variants() if isinstance(nest.work, Chain) else ():
                    if self._can_overwrite(loop, position, chain) and is_one_to_one(
                        chain.dst.args[0], loops, nest.guards
                    ):
                        assert isinstance(chain.head, Load)
                        nest.work, self._hosts[chain.dst.source] = chain, self.host(chain.head.source)
                        break
            if isinstance(node, Loop):
                self._work_in_place(node)

    def _threaded(self, loop: Loop, memory: Memory) -> _Addresses:
        size, addresses, shares = self._lay_out(loop, memory)
        if not loop.threads:
            return _Addresses(size, addresses, shares)
        count, own = constant_value(loop.extent) or 1, Linear.of_atom(loop.var) * size
        addresses = {buffer: address + own for buffer, address in addresses.items()}
        return _Addresses(size * count, addresses, {buffer: blocks * count for buffer, blocks in shares.items()})

    def _lay_out(self, loop: Loop, memory: Memory) -> _Addresses:
        parts: list[tuple[int, int, _Addresses]] = []  # Each with the first and last of the loop's nodes that need it.
        for buffer in loop.buffers:
            users = [at for at, node in enumerate(loop.body) if self._uses(node, buffer)]
            if users and self._env._memory_of(buffer) is memory:
                blocks = -(-_elements(buffer) // memory.block)
                parts.append((users[0], users[-1], _Addresses(blocks, {buffer: Linear()}, {buffer: blocks})))
        parts += [(at, at, self._threaded(node, memory)) for at, node in enumerate(loop.body) if isinstance(node, Loop)]
        taken: list[tuple[int, int, int]] = []  # Blocks from and up to, and the last node that needs them.
        addresses, shares = dict[Buffer, Linear](), dict[Buffer, int]()
        for first, last, part in sorted(parts, key=lambda each: (each[0], -each[1])):
            start = 0
            for low, high, until in sorted(taken):
                if until >= first and low < start + part.size and start < high:
                    start = high
            taken.append((start, start + part.size, last))
            addresses |= {buffer: address + start for buffer, address in part.addresses.items()}
            shares |= part.shares
        return _Addresses(max((high for _, high, _ in taken), default=0), addresses, shares)
