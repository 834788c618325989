"""Splits an ATen graph into regions that Tenloom compiles, and a graph that calls them and runs the rest in PyTorch."""

from __future__ import annotations

import enum
import operator
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, GraphModule, Node
from torch.utils import _pytree as pytree

from tenloom.frontend.pytorch.aten import unsupported
from tenloom.frontend.pytorch.aten.symbols import SYMBOLIC

aten = torch.ops.aten

# Where a node runs: this, or the stage of a region. Regions have the odd stages, and PyTorch those between.
_OUTSIDE = -1


class _Kind(enum.Enum):
    INPUT = enum.auto()
    COMPILED = enum.auto()
    EAGER = enum.auto()
    # Views and arithmetic on sizes are repeated wherever they are needed. So outputs alias as they do in eager mode.
    FREE = enum.auto()
    # What follows from weights alone is repeated in each region, where it is folded.
    CONSTANT = enum.auto()


class Size(NamedTuple):
    """One dimension of an argument of the whole graph."""

    position: int
    axis: int


class Region(NamedTuple):
    """A graph to compile, and what each of its placeholders is given.

    A position counts through the whole graph's arguments, and on through the values that the region's call passes.
    A placeholder for a `Size` is an empty tensor, whose last dimension has that size.
    """

    module: GraphModule
    sources: Sequence[int | Size]


def value_of(node: Node) -> Any:
    """Return the fake tensor or the symbolic number that a node was traced with."""
    return node.meta.get("val")


def is_view(node: Node) -> bool:
    """Tell whether a node's result shares the memory of its first argument."""
    if node.target is operator.getitem:
        return is_view(node.args[0])
    return node.target is aten._unsafe_view.default or bool(getattr(node.target, "is_view", False))


def symbols_in(value: Any) -> Iterator[Any]:
    """Yield the symbols of some numbers, and of some tensors' shapes."""
    for leaf in pytree.tree_leaves(value):
        for number in leaf.shape if isinstance(leaf, torch.Tensor) else [leaf]:
            yield from number.node.expr.free_symbols if isinstance(number, SYMBOLIC) else ()


def _is_plain(value: Any) -> bool:
    """Tell whether a value's memory holds just what the value is."""
    return not isinstance(value, torch.Tensor) or not (value.is_neg() or value.is_conj() or value._is_zerotensor())


def _name(node: Node) -> str:
    return str(getattr(node.target, "overloadpacket", getattr(node.target, "__name__", node.target)))


class Partition:
    """`run(regions, args)` calls `regions[n](args, *values)` for each region. `reasons` tell why operators are in none.

    `weights` are the positions of the arguments that may be compiled in. If the regions are for a `gpu`, whatever makes
    a tensor on the CPU is left to PyTorch.
    """

    def __init__(self, module: GraphModule, weights: Collection[int], gpu: torch.device | None = None) -> None:
        self._module, self._nodes, self._gpu = module, list(module.graph.nodes), gpu
        self._positions = {node: at for at, node in enumerate(module.graph.find_nodes(op="placeholder"))}
        self.reasons: dict[str, str] = {}
        self._kinds: dict[Node, _Kind] = {}
        self._stages: dict[Node, int] = {}
        # The nodes that follow from weights and sizes alone.
        self.constants = {x for x, at in self._positions.items() if at in weights or isinstance(value_of(x), SYMBOLIC)}
        self._classify()
        self._needed: dict[Node, set[int]] = defaultdict(set)  # Where each node's value is read.
        self._homes: dict[Node, set[int]] = {}  # Where it is computed.
        self._place()
        self.eager = [node for node, kind in self._kinds.items() if kind is _Kind.EAGER and node.op != "output"]
        tensors = (node for node in self._positions if not isinstance(value_of(node), SYMBOLIC))
        self.read_outside = {self._positions[node] for node in tensors if _OUTSIDE in self._needed[node]}
        self.regions: list[Region] = []
        self.run = self._outer().forward

    def _kind(self, node: Node) -> _Kind:
        if node.op != "call_function":
            return {"placeholder": _Kind.INPUT, "get_attr": _Kind.FREE, "output": _Kind.EAGER}[node.op]
        operands = node.all_input_nodes
        if node.target is operator.getitem:
            return self._kinds[operands[0]]
        if node.target is aten._local_scalar_dense.default:  # Only tensors come out of a region.
            return _Kind.EAGER
        results = pytree.tree_leaves(value_of(node))
        if self._gpu and any(isinstance(each, torch.Tensor) and each.device != self._gpu for each in results):
            return _Kind.EAGER
        why = unsupported(node)
        if why is None and not all(_is_plain(value_of(each)) for each in (node, *operands)):
            why = "a tensor is a negated or conjugated view"
        if why is not None:
            self.reasons.setdefault(_name(node), why)
            return _Kind.EAGER
        if is_view(node) or isinstance(value_of(node), (*SYMBOLIC, int, float)):
            return _Kind.FREE
        if any(isinstance(each, SYMBOLIC) for each in results):
            self.reasons.setdefault(_name(node), "some of its results are numbers")
            return _Kind.EAGER
        if value_of(node) is None and all(isinstance(value_of(each), SYMBOLIC) for each in operands):
            return _Kind.EAGER  # An assertion on sizes.
        return _Kind.CONSTANT if self.constants.issuperset(operands) else _Kind.COMPILED

    def _classify(self) -> None:
        latest_effect = 0
        for node in self._nodes:
            kind = self._kinds[node] = self._kind(node)
            stage = max((self._stages[each] for each in node.all_input_nodes), default=0)
            if kind is _Kind.EAGER:
                stage += stage % 2
                if node.is_impure():  # Random numbers are drawn in the order of the program.
                    stage = latest_effect = max(stage, latest_effect)
            elif kind in (_Kind.COMPILED, _Kind.CONSTANT):
                stage |= 1
            if kind in (_Kind.FREE, _Kind.CONSTANT) and self.constants.issuperset(node.all_input_nodes):
                self.constants.add(node)
            self._stages[node] = stage

    def _place(self) -> None:
        for node in reversed(self._nodes):
            needed, own = self._needed[node], {self._stages[node]}
            self._homes[node] = {
                _Kind.INPUT: {_OUTSIDE},
                _Kind.EAGER: {_OUTSIDE},
                _Kind.FREE: needed,
                _Kind.COMPILED: own,
                _Kind.CONSTANT: needed if needed and _OUTSIDE not in needed else needed - {_OUTSIDE} | own,
            }[self._kinds[node]]
            for each in node.all_input_nodes:
                self._needed[each] |= self._homes[node]

    def _sizes(self) -> dict[Any, Size]:
        """Return where to read each symbol that is a dimension of an argument."""
        return {
            size.node.expr: Size(position, axis)
            for node, position in self._positions.items()
            for axis, size in enumerate(getattr(value_of(node), "shape", ()))
            if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol
        }

    def _region(self, stage: int) -> tuple[Region, list[Node], list[Node]]:
        """Return a region, the nodes that its call passes, and those that it gives."""
        members = [node for node in self._nodes if stage in self._homes[node]]
        inputs = [node for node in self._nodes if stage in self._needed[node] - self._homes[node]]
        outputs = [x for x in members if self._stages[x] == stage and self._needed[x] - self._homes[x]]
        symbols = {symbol for node in (*inputs, *members) for symbol in symbols_in(value_of(node))}
        numbers = (node for node in self._positions if isinstance(value_of(node), SYMBOLIC) and node not in inputs)
        inputs += [node for node in numbers if value_of(node).node.expr in symbols]
        passed = [node for node in inputs if node not in self._positions]
        positions = self._positions | {node: len(self._positions) + at for at, node in enumerate(passed)}
        graph, copies, sources = Graph(), {}, list[int | Size]()
        for node in inputs:
            copies[node] = graph.placeholder(node.name)
            copies[node].meta["val"] = value_of(node)
            sources.append(positions[node])
        shapes = (getattr(value_of(node), "shape", ()) for node in inputs)
        given = {size.node.expr for shape in shapes for size in shape if isinstance(size, torch.SymInt)}
        arguments = list(self._positions)
        for symbol, size in self._sizes().items():
            if symbol in symbols - given:
                tensor = value_of(arguments[size.position])
                empty = tensor.new_empty([0, tensor.shape[size.axis]], dtype=torch.uint8)
                graph.placeholder(f"size_{symbol}").meta["val"] = empty
                sources.append(size)
        for node in members:
            copies[node] = graph.node_copy(node, copies.__getitem__)
        graph.output([copies[node] for node in outputs])
        return Region(GraphModule(self._module, graph), sources), passed, outputs

    def _outer(self) -> GraphModule:
        graph, copies = Graph(), dict[Node, Node]()
        regions, args = graph.placeholder("regions"), graph.placeholder("args")
        by_stage = defaultdict(list)
        for node in self._nodes[:-1]:
            by_stage[self._stages[node]].append(node)
        for stage, nodes in sorted(by_stage.items()):
            if any(stage in homes for homes in self._homes.values()):
                region, passed, outputs = self._region(stage)
                callee = graph.call_function(operator.getitem, (regions, len(self.regions)))
                results = graph.call_method("__call__", (callee, args, *map(copies.__getitem__, passed)))
                copies |= {x: graph.call_function(operator.getitem, (results, at)) for at, x in enumerate(outputs)}
                self.regions.append(region)
            for node in nodes:
                if node in self._positions and _OUTSIDE in self._needed[node]:
                    copies[node] = graph.call_function(operator.getitem, (args, self._positions[node]))
                elif node not in self._positions and _OUTSIDE in self._homes[node]:
                    copies[node] = graph.node_copy(node, copies.__getitem__)
        graph.output(torch.fx.node.map_arg(self._nodes[-1].args[0], copies.__getitem__))
        return GraphModule(self._module, graph)
