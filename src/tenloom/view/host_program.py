"""A model's host program, as a graph of its layers and as a listing. Both show its branches and loops."""

import itertools
import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tenloom.base.text import printable
from tenloom.model.blueprint import Blueprint, Branch, DynamicSize, Loop, Producer, Step
from tenloom.runtime.model import Model
from tenloom.te.outline import INDENT
from tenloom.view.content import Edge, Graph, Node, Row, Statement

# A kernel's name is wrapped, since names differ at any place. Its number tells apart those that are longer still.
_HEADING_WIDTH, _HEADING_LINES = 26, 3


class Call(NamedTuple):
    """What is shown of one layer."""

    kernel: int
    name: str
    time: str


def _blocks(step: Step) -> list[tuple[str, Sequence[Step]]]:
    if isinstance(step, Branch):
        return [("true", step.if_true), ("false", step.if_false)]
    return [("body", step.body)] if isinstance(step, Loop) else []


def all_steps(steps: Sequence[Step]) -> Iterator[Step]:
    """Yield each step, and then those within it."""
    for step in steps:
        yield step
        for _, block in _blocks(step):
            yield from all_steps(block)


def _value(sources: Sequence[Producer]) -> str:
    """Name a tensor by what may have made it. One that nothing made is a constant."""
    names = [f"t{each + 1}" if isinstance(each, int) else printable(each) for each in dict.fromkeys(sources)]
    return " | ".join(names) or "constant"


def _header(step: Branch | Loop) -> str:
    if isinstance(step, Branch):
        return f"if {step.condition or _value(step.sources)}"
    parts = [f"for _ in range({step.trips})"] * bool(step.trips) + [f"while {_value(step.sources)}"] * step.stops
    return " ".join(parts) or "while True"


def listing_of(model: Model, calls: Sequence[Call]) -> tuple[Statement, ...]:
    """Return the calls in the order that they run, within their branches and loops."""
    blueprint: Blueprint = model._blueprint

    def lines(steps: Sequence[Step], indent: str) -> Iterator[Statement]:
        if indent and not steps:
            yield Statement(f"{indent}pass")
        for step in steps:
            if isinstance(step, int):
                kernel, name, time = calls[step]
                operands = ", ".join(_value(each) for each in blueprint.reads[step] if each)
                text = f"{indent}{_value([step])} = {name.replace(' + ', '_')}({operands})"
                yield Statement(f"{text}  # {time}" if time else text, kernel)
            elif isinstance(step, DynamicSize):
                yield Statement(f"{indent}{step.name} = read_size({_value(step.sources)})")
            else:
                yield Statement(f"{indent}{_header(step)}:")
                for side, block in _blocks(step):
                    if side == "false" and block:
                        yield Statement(f"{indent}else:")
                    if side != "false" or block:
                        yield from lines(block, indent + INDENT)

    return *lines(blueprint.steps, ""), Statement(f"return {', '.join(map(_value, blueprint.results))}")


def _layer_node(call: Call, hint: str, result: str) -> Node:
    first, *rest = textwrap.wrap(
        call.name, _HEADING_WIDTH, max_lines=_HEADING_LINES, placeholder=" \N{HORIZONTAL ELLIPSIS}"
    ) or [""]
    headings = Row(first, f"#{call.kernel + 1}", "heading"), *(Row(each, "", "heading") for each in rest)
    return Node((*headings, Row(result, call.time)), "temporary", hint, call.kernel)


def graph_of(model: Model, calls: Sequence[Call]) -> Graph:
    """Return a node for each layer, input, state and output, and for each branch and loop."""
    blueprint: Blueprint = model._blueprint
    nodes = [_layer_node(calls[at], f"{_value([at])}: {x.name}", x.result) for at, x in enumerate(model._layers)]
    places: dict[Producer, int] = {at: at for at in range(len(nodes))}
    places |= {spec.name: at for at, spec in enumerate((*model.inputs, *model.states), len(nodes))}
    for role, specs in (("input", model.inputs), ("state", model.states), ("output", model.outputs)):
        for spec in specs:
            shape = ", ".join(map(str, spec.shape))
            nodes.append(Node((Row(spec.name, role, "heading"), Row(f"{spec.dtype}[{shape}]")), role))

    def arrows(sources: Sequence[Producer], target: int, first_later: int) -> list[Edge]:
        """A layer that runs later can only give its value to a loop's next iteration."""
        return [Edge(places[x], target, None, "back" * (isinstance(x, int) and x >= first_later)) for x in sources]

    read_by = [[source for operand in operands for source in operand] for operands in blueprint.reads]
    edges = [edge for at, sources in enumerate(read_by) for edge in arrows(sources, at, at)]
    for at, sources in enumerate(blueprint.results, len(nodes) - len(model.outputs)):
        edges += arrows(sources, at, len(calls))
    numbers = {Branch: itertools.count(1), Loop: itertools.count(1)}

    def add(step: Branch | Loop) -> int:
        name = f"{'branch' if isinstance(step, Branch) else 'loop'} {next(numbers[type(step)])}"
        own, inside = len(nodes), [each for each in all_steps([step]) if isinstance(each, int)]
        nodes.append(Node((Row(name, "", "heading"), Row(_header(step))), "control"))
        edges.extend(arrows(step.sources, own, min(inside, default=len(calls))))
        for side, block in _blocks(step):
            layers = {each for each in all_steps(block) if isinstance(each, int)}
            for each in (each for each in block if not isinstance(each, DynamicSize)):
                at, reads = (each, read_by[each]) if isinstance(each, int) else (add(each), each.sources)
                nodes[at] = nodes[at]._replace(rows=(*nodes[at].rows, Row(f"in {name}", side, "control")))
                # The rest of the block follows from these through its data.
                if not any(isinstance(x, int) and x in layers and x < at for x in reads):
                    edges.append(Edge(own, at, None, "control"))
        return own

    for step in blueprint.steps:
        if isinstance(step, Branch | Loop):
            add(step)
    return Graph("", tuple(nodes), tuple(dict.fromkeys(edges)))
