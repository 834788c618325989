"""Converts an fx graph node by node."""

from __future__ import annotations

import functools
import operator
from collections.abc import Hashable, Sequence
from typing import Any

import torch

from tenloom import relay
from tenloom.base.dtypes import HALVES
from tenloom.base.errors import ProgramError
from tenloom.frontend.data_sizes import SizeReader
from tenloom.frontend.errors import UnsupportedError
from tenloom.frontend.folding import tensor_of
from tenloom.frontend.options import ImportOptions
from tenloom.frontend.pytorch.aten.expansion import Expansions
from tenloom.frontend.pytorch.aten.node import Node, converter_of, traced
from tenloom.frontend.pytorch.aten.support import is_symbolic_arithmetic, obstacle
from tenloom.frontend.pytorch.aten.symbols import SYMBOLIC, Symbols
from tenloom.frontend.pytorch.aten.tensors import dtype_name, to_numpy
from tenloom.frontend.randomness import Randomness
from tenloom.frontend.sizes import Sizes, dtype_of, is_fixed, shape_of
from tenloom.frontend.tensors import cast
from tenloom.relay.expr import current_layer


def _layer_name(fx: torch.fx.Node) -> str:
    """Return a node's name, after the path of the module that it came from."""
    paths = [path for path, _ in fx.meta.get("nn_module_stack", {}).values()]
    return f"{paths[-1]}.{fx.name}" if paths and paths[-1] else str(fx.name)


def _is_empty(example: Any) -> bool:
    return isinstance(example, torch.Tensor) and is_fixed(*example.shape) and 0 in example.shape


def _is_only_asserted(fx: torch.fx.Node) -> bool:
    """Tell whether a number goes into nothing but assertions."""
    is_assertion = fx.target is torch.ops.aten._assert_scalar.default
    return is_assertion or (isinstance(traced(fx), SYMBOLIC) and all(map(_is_only_asserted, fx.users)))


def _about_storage(module: torch.fx.GraphModule) -> set[torch.fx.Node]:
    """Return the nodes that only assert where a view begins in its storage. A graph's tensors have none."""
    found: set[torch.fx.Node] = set()
    for fx in module.graph.nodes:
        is_offset = fx.target is torch.ops.aten.sym_storage_offset.default and _is_only_asserted(fx)
        if is_offset or not found.isdisjoint(fx.all_input_nodes):
            found.add(fx)
    return found


def _widened(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_widened, value))
    return value.astype("float32") if isinstance(value, relay.Expr) and dtype_of(value) in HALVES else value


def refuse_inputs(module: torch.fx.GraphModule) -> None:
    """Raise if a graph reads a tensor of a kind that is not supported."""
    for fx in module.graph.find_nodes(op="placeholder"):
        if fx.users and (why := obstacle(fx)):
            raise UnsupportedError(f"the input {fx.name!r}: {why}")


class Import:
    """What the graphs of one model share."""

    def __init__(self, options: ImportOptions) -> None:
        self.sizes = Sizes(options)
        self.reader, self.randomness = SizeReader(self.sizes), Randomness(self.sizes)
        self.symbols, self._expansions = Symbols(self.reader), Expansions()
        self._weights: dict[Hashable, tuple[torch.Tensor, relay.Expr]] = {}

    def constant(self, tensor: torch.Tensor) -> relay.Expr:
        """Return a weight. Tied ones are one constant."""
        key = tensor.data_ptr(), tensor.dtype, tuple(tensor.shape), tensor.stride()
        if key not in self._weights:
            self._weights[key] = tensor, relay.Constant(to_numpy(tensor))
        return self._weights[key][1]

    def settled(self, value: Any, example: Any) -> Any:
        """Return a result with the dtype and the shape that PyTorch traced."""
        if isinstance(example, list | tuple):
            values = [*(value if isinstance(value, list | tuple) else [value]), *[None] * len(example)]
            return list(map(self.settled, values, example))
        if _is_empty(example):
            return tensor_of([], tuple(example.shape), dtype_name(example.dtype))
        if isinstance(example, torch.Tensor) and value is not None:
            pairs = zip(example.shape, shape_of(value), strict=True)
            shape = [self.symbols.agreed(*pair, keeps_form=True) for pair in pairs]
            return cast(self.sizes.conform(value, shape, "its result"), dtype_name(example.dtype))
        if isinstance(example, SYMBOLIC) and value is not None and example.node.expr.is_Symbol:
            self.symbols.define(example.node.expr, value)
        return value

    def bind(self, module: torch.fx.GraphModule, arguments: Sequence[Any]) -> dict[torch.fx.Node, Any]:
        """Give each placeholder a value, whose sizes define PyTorch's symbols. One for a number may be None."""
        given = dict(zip(module.graph.find_nodes(op="placeholder"), arguments, strict=True))
        for fx, value in given.items():
            if isinstance(example := traced(fx), torch.Tensor) and value is not None:
                self.symbols.define_shape(example, shape_of(value))
        return {fx: self.settled(value, traced(fx)) for fx, value in given.items()}

    def run(self, module: torch.fx.GraphModule, arguments: Sequence[Any]) -> Any:
        """Convert a graph, given a value for each placeholder."""
        values, skipped = self.bind(module, arguments), _about_storage(module)
        for fx in (each for each in module.graph.nodes if each not in skipped):
            if fx.op == "output":
                return torch.fx.node.map_arg(fx.args[0], values.__getitem__)
            if fx.op == "get_attr":
                values[fx] = self._attribute(operator.attrgetter(fx.target)(module))
            elif fx.op != "placeholder":
                values[fx] = self._named(fx, values)
            elif values[fx] is None and fx.users:
                values[fx] = self.symbols.value(traced(fx))
        raise ProgramError("the graph has no output")

    def _attribute(self, value: Any) -> Any:
        if isinstance(value, torch.fx.GraphModule):
            return functools.partial(self._run_body, value)
        return self.constant(value) if isinstance(value, torch.Tensor) else value

    def _run_body(self, module: torch.fx.GraphModule, *arguments: Any) -> Any:
        with self.symbols.scope():
            return self.run(module, arguments)

    def _named(self, fx: torch.fx.Node, values: dict[torch.fx.Node, Any]) -> Any:
        if fx.target is operator.getitem:
            return values[fx.args[0]][fx.args[1]]
        name = current_layer() if "is_expanded" in fx.meta else _layer_name(fx)
        subject = self.sizes.subject = f"{getattr(fx.target, 'overloadpacket', fx.target)} {name!r}"
        try:
            with relay.layer(name):
                return self._converted(fx, values)
        except ProgramError as error:
            error.args = (f"{subject}: {error}",)
            raise

    def _converted(self, fx: torch.fx.Node, values: dict[torch.fx.Node, Any]) -> Any:
        example = traced(fx)
        if why := obstacle(fx):
            if (expansion := self._expansions.of(fx)) is None:
                raise UnsupportedError(why)
            return self.settled(self._run_body(expansion, *(values[each] for each in fx.all_input_nodes)), example)
        if is_symbolic_arithmetic(fx):
            return self.symbols.value(example)
        if _is_empty(example):
            return self.settled(None, example)
        found, node = converter_of(fx.target), Node(fx, self.reader, self.symbols, self.randomness)
        assert found is not None
        positional, keywords = torch.fx.node.map_arg(node.arguments, values.__getitem__)
        arguments = list(positional.values())
        return self.settled(
            found.convert(node, *(_widened(arguments) if found.widened else arguments), **keywords), example
        )
