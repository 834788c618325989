"""A compiled model's layers, kernels and control flow, kept for `tenloom.view`. It holds no weights."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tenloom.ir.expr import Expr
from tenloom.ir.printer import plainly
from tenloom.model import host
from tenloom.model.host import Element, HostProgram, Storage, Value
from tenloom.model.kernels import Kernel

# The name of an input or a state, or the number of the layer that makes a value.
Producer = str | int


class Branch(NamedTuple):
    """An `if`. Its condition is on sizes, or else is a tensor that one of `sources` makes."""

    condition: str
    sources: tuple[Producer, ...]
    if_true: tuple[Step, ...]
    if_false: tuple[Step, ...]


class Loop(NamedTuple):
    """A loop, with its maximum trip count if it has one. If it `stops`, a flag from one of `sources` ends it."""

    trips: str
    stops: bool
    sources: tuple[Producer, ...]
    body: tuple[Step, ...]


class DynamicSize(NamedTuple):
    """A symbolic dimension that is read from a tensor, which one of `sources` produces."""

    name: str
    sources: tuple[Producer, ...]


# A number stands for the call of that layer.
Step = int | Branch | Loop | DynamicSize


class Blueprint(NamedTuple):
    """Each layer's kernel, what may have made each of its operands, and where each output comes from.

    `steps` is the host program without its memory management and its checks.
    """

    kernels: tuple[Kernel, ...]
    reads: tuple[tuple[tuple[Producer, ...], ...], ...]
    results: tuple[tuple[Producer, ...], ...]
    steps: tuple[Step, ...]
    weight_formats: tuple[frozenset[str], ...]  # Of each layer's narrow weights.

    @staticmethod
    def of(program: HostProgram, kernels: Sequence[Kernel]) -> Blueprint:
        """Describe a host program, given the kernel of each layer."""
        makers: dict[Storage, Producer] = {port.value.storage: port.name for port in (*program.inputs, *program.states)}
        makers |= {value.storage: call.layer for call in program.calls for value in call.outputs}

        def sources(value: Value) -> tuple[Producer, ...]:
            return tuple(makers[each] for each in program.makers(value.storage) if each in makers)

        def origin(operand: Expr | Element | None) -> tuple[Producer, ...]:
            return sources(operand.value) if isinstance(operand, Element) else ()

        def text(operand: Expr | Element | None) -> str:
            return plainly(str(operand)) if isinstance(operand, Expr) else ""

        def steps(statements: Sequence[host.Statement]) -> Iterator[Step]:
            for each in statements:
                blocks = [tuple(steps(block)) for block in host.blocks_of(each)]
                if isinstance(each, host.Call):
                    yield each.layer
                elif isinstance(each, host.Bind) and isinstance(each.source, Element):
                    yield DynamicSize(text(each.var), origin(each.source))
                elif isinstance(each, host.If) and (any(blocks) or isinstance(each.condition, Element)):
                    yield Branch(text(each.condition), origin(each.condition), *blocks)
                elif isinstance(each, host.While):
                    yield Loop(text(each.trips), each.flag is not None, origin(each.flag), *blocks)

        return Blueprint(
            tuple(kernels),
            tuple(tuple(map(sources, call.inputs)) for call in program.calls),
            tuple(sources(port.value) for port in program.outputs),
            tuple(steps(program.body)),
            tuple(getattr(call.call.op, "weight_formats", frozenset()) for call in program.calls),
        )
