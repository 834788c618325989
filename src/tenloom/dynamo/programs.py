"""Compiles a region with its weights, or finds it in the compile cache."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
import xxhash
from torch.fx import GraphModule
from torch.utils import _pytree as pytree

from tenloom import relay
from tenloom.api.building import build_graph
from tenloom.base.errors import FormatError
from tenloom.base.extensions import is_extended
from tenloom.base.limits import collection_paused
from tenloom.dynamo.layouts import Dense, Strided
from tenloom.dynamo.partition import value_of
from tenloom.dynamo.settings import Settings
from tenloom.frontend.pytorch.aten import from_aten
from tenloom.frontend.pytorch.aten.symbols import SYMBOLIC
from tenloom.frontend.pytorch.aten.tensors import to_numpy
from tenloom.frontend.tensors import transposed
from tenloom.model.kernels import settings_key
from tenloom.relay.visit import bind
from tenloom.runtime import cache
from tenloom.runtime.program import Program, read_program


class Weight(NamedTuple):
    """A tensor to compile in, and a digest of its contents."""

    tensor: torch.Tensor
    digest: bytes


class Request(NamedTuple):
    """A graph, its weights and its inputs' layouts by the names of their placeholders, and its outputs' layouts."""

    module: GraphModule
    weights: Mapping[str, Weight]
    inputs: Mapping[str, Dense | Strided]
    outputs: Sequence[Dense]


def _described(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.dtype, value.shape, value.stride()
    return (type(value), value, value.node.expr.is_nonnegative) if isinstance(value, SYMBOLIC) else value


def _description(module: GraphModule) -> list[Any]:
    """Return all that a graph computes, as values that `repr` prints in full."""
    rows = []
    for node in module.graph.nodes:
        traced = [_described(each) for each in pytree.tree_leaves(value_of(node))]
        rows.append([node.name, node.op, str(node.target), node.args, node.kwargs, traced])
        if node.op == "get_attr":
            held = operator.attrgetter(node.target)(module)
            is_graph = isinstance(held, GraphModule)
            rows.append(_description(held) if is_graph else [xxhash.xxh3_128_digest(to_numpy(held).tobytes())])
    return rows


def _key(request: Request, settings: Settings) -> str | None:
    compiler = settings_key(settings.target.machine)
    if compiler is None or settings.records is not None or is_extended():
        return None
    digests = {name: weight.digest for name, weight in request.weights.items()}
    framework = str(torch.__version__), torch.get_default_dtype()
    layouts = request.inputs, request.outputs
    return repr((compiler, framework, settings.precision, _description(request.module), digests, layouts))


def _imported(request: Request) -> relay.Function:
    function = from_aten(request.module, {name: weight.tensor for name, weight in request.weights.items()})
    params, values = [], {}
    for param in function.params:
        if param.name_hint in request.inputs:
            stored, values[param] = request.inputs[param.name_hint].inputs(param)
            params += stored
        else:
            params.append(param)
    results = function.body.fields if isinstance(function.body, relay.Tuple) else [function.body]
    body = relay.Tuple(transposed(x, layout.order) for x, layout in zip(results, request.outputs, strict=True))
    operands = bind(relay.Tuple([*function.definitions, body]), values).fields
    return function._with(params, operands).with_attr("movable_weights", True)


def program_of(request: Request, settings: Settings, is_worth_keeping: Callable[[], bool]) -> Program:
    """Return a region's program. A new one goes into the cache if `is_worth_keeping()`."""

    @collection_paused()
    def found() -> Program:
        key = _key(request, settings)
        if key is not None:
            with contextlib.suppress(OSError, FormatError):  # A missing or damaged entry is simply not there.
                return read_program(cache.model_path(key))
        function = _imported(request).with_attr("precision", settings.precision)
        program = build_graph(function, settings.target, settings.records)._program
        if key is not None and program.constants.size < cache.room_for_models() and is_worth_keeping():
            cache.store(cache.model_path(key), program.write)
        return program

    return settings.context.copy().run(found)
