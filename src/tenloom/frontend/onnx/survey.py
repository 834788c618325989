"""Checks a whole model before any of it is converted: its order, its size, its nesting and its operators."""

import functools
import heapq
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import onnx

from tenloom.base.errors import FormatError
from tenloom.frontend.errors import UnsupportedError
from tenloom.frontend.onnx.node import CONVERTERS

NEWEST_OPSET = 29
MAX_NODES = 500_000  # With functions expanded, and a loop's body once for each time that it is converted.
MAX_NESTING = 30  # Of subgraphs and function calls together.

Functions = Mapping[tuple[str, str, str], onnx.FunctionProto]

_REASONS = {
    "it works on text": "RegexFullMatch StringConcat StringNormalizer StringSplit",
}


def domain_of(owner: Any) -> str:
    """Return the domain of a node, a function or an operator set. The standard one is empty."""
    return "" if owner.domain == "ai.onnx" else str(owner.domain)


def opsets_of(owner: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    """Return the version of each domain that a model or a function uses."""
    return {domain_of(each): each.version for each in owner.opset_import}


def function_key(node: onnx.NodeProto) -> tuple[str, str, str]:
    """Return what identifies the function that a node may call."""
    return domain_of(node), node.op_type, node.overload


@functools.lru_cache(4096)
def schema_of(domain: str, op_type: str, opset: int) -> Any:
    """Return the standard's description of an operator, or None."""
    try:
        return onnx.defs.get_schema(op_type, opset, domain)
    except (onnx.defs.SchemaError, TypeError):
        return None


def too_large() -> UnsupportedError:
    """Return the error for a model past the limit of size."""
    return UnsupportedError(f"the model has more than {MAX_NODES} nodes, with its functions written out")


def too_deep() -> UnsupportedError:
    """Return the error for a model past the limit of nesting."""
    return UnsupportedError(f"the model's subgraphs and functions are nested more than {MAX_NESTING} deep")


def need_distinct(names: Iterable[str]) -> None:
    """Refuse a name that is defined twice. An empty one stands for an output that is left out."""
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            raise FormatError(f"the model defines {name!r} twice")


def _subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    return (each.g for each in node.attribute if each.type == onnx.AttributeProto.GRAPH and not each.ref_attr_name)


def _used_by(node: onnx.NodeProto) -> set[str]:
    """Return the names that a node reads, those that its subgraphs take from outside included."""
    used = set(node.input)
    for graph in _subgraphs(node):
        inner = {value.name for value in graph.output}.union(*map(_used_by, graph.node))
        own = {value.name for value in (*graph.input, *graph.initializer)}
        used |= inner - own - {name for each in graph.node for name in each.output}
    return used


def in_order(nodes: Sequence[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """Return nodes so that each follows those it reads, keeping their order where it already does."""
    nodes = list(nodes)
    need_distinct(name for node in nodes for name in node.output)
    makers = {name: position for position, node in enumerate(nodes) for name in node.output if name}
    awaited = [{makers[name] for name in _used_by(node) if name in makers} for node in nodes]
    readers: list[list[int]] = [[] for _ in nodes]
    for position, sources in enumerate(awaited):
        for source in sources:
            readers[source].append(position)
    ready, ordered = [position for position, sources in enumerate(awaited) if not sources], []
    while ready:
        position = heapq.heappop(ready)
        ordered.append(nodes[position])
        for reader in readers[position]:
            awaited[reader].remove(position)
            if not awaited[reader]:
                heapq.heappush(ready, reader)
    if len(ordered) < len(nodes):
        position, seen = next(at for at, sources in enumerate(awaited) if sources), set()
        while position not in seen:
            seen.add(position)
            position = min(awaited[position])
        raise FormatError(f"the model has a cycle: {nodes[position].output[0]!r} depends on itself")
    return ordered


class _Survey:
    def __init__(self, functions: Functions) -> None:
        self.unsupported: Counter[str] = Counter()
        self._functions = functions
        self._counts: dict[tuple[str, str, str], int | None] = {}

    def count(self, nodes: Iterable[onnx.NodeProto], opsets: Mapping[str, int], depth: int) -> int:
        """Return how many nodes these stand for, and note the operators that nothing defines."""
        if depth > MAX_NESTING:
            raise too_deep()
        total = 0
        for node in nodes:
            total += 1 + sum(self.count(graph.node, opsets, depth + 1) for graph in _subgraphs(node))
            key = function_key(node)
            if key in self._functions:
                total += self._count_function(key, opsets, depth)
            elif (description := _unsupported(key[0], str(node.op_type), opsets.get(key[0], 1))) is not None:
                self.unsupported[description] += 1
            if total > MAX_NODES:
                raise too_large()
        return total

    def _count_function(self, key: tuple[str, str, str], opsets: Mapping[str, int], depth: int) -> int:
        if key not in self._counts:
            function, self._counts[key] = self._functions[key], None
            self._counts[key] = self.count(function.node, {**opsets, **opsets_of(function)}, depth + 1)
        count = self._counts[key]
        if count is None:
            raise FormatError(f"the model has a cycle: the function {key[1]!r} calls itself")
        return count


def _unsupported(domain: str, op_type: str, opset: int) -> str | None:
    """Describe an operator, if it has neither a converter nor a body."""
    schema = schema_of(domain, op_type, opset)
    name = f"{domain}.{op_type}" if domain else op_type
    if (domain, op_type) in CONVERTERS:
        return None
    for reason, op_types in _REASONS.items():
        if name in op_types.split():
            return f"{name} ({reason})"
    return None if schema is not None and (schema.has_function or schema.has_context_dependent_function) else name


def is_random(model: onnx.ModelProto) -> bool:
    """Tell whether a model has a random operator."""

    def within(nodes: Iterable[onnx.NodeProto]) -> bool:
        random = ("Random", "Bernoulli", "Multinomial")
        return any(
            node.op_type.startswith(random) or any(within(each.node) for each in _subgraphs(node)) for node in nodes
        )

    return any(within(each.node) for each in (model.graph, *model.functions))


def survey(model: onnx.ModelProto, functions: Functions) -> None:
    """Refuse a model that is past a limit, or that has operators which cannot be converted."""
    opsets = opsets_of(model)
    newest = min(NEWEST_OPSET, onnx.defs.onnx_opset_version())
    if opsets.get("", 1) > newest:
        what = f"the model uses opset {opsets['']}, and the newest that is known is {newest}"
        raise UnsupportedError.here(what, "Export it for an older one, or upgrade onnx and Tenloom.")
    if len(model.graph.node) > MAX_NODES:
        raise too_large()
    need_distinct(value.name for value in model.graph.input)
    walk = _Survey(functions)
    walk.count(model.graph.node, opsets, 0)
    if walk.unsupported:
        listed = [name if uses == 1 else f"{name} in {uses} nodes" for name, uses in sorted(walk.unsupported.items())]
        remedy = "An operator can be added with tenloom.frontend.onnx.converter."
        raise UnsupportedError.here(f"unsupported operators: {', '.join(listed)}", remedy)
