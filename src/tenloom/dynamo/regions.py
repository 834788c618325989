"""A region with its weights compiled in, called on PyTorch's tensors."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from tenloom.base.errors import ProgramError, ShapeError
from tenloom.dynamo.gpus import GpuCall
from tenloom.dynamo.layouts import Dense, Shape, Strided, layout_of
from tenloom.dynamo.partition import Region, Size, value_of
from tenloom.dynamo.programs import Request, Weight, program_of
from tenloom.dynamo.settings import Settings
from tenloom.dynamo.sharing import share_weights
from tenloom.frontend.pytorch.aten.tensors import to_torch
from tenloom.runtime.gpu.executor import GpuExecutor
from tenloom.runtime.prepared import PreparedCall, PreparedExecutor

Values = tuple[Any, ...]

_REMEMBERED_SHAPES = 1024
_CPU = torch.device("cpu")
_NUMBERS = {torch.SymInt: torch.int64, torch.SymFloat: torch.float64, torch.SymBool: torch.bool}

# `data_ptr` counts as a write.
_address = getattr(torch.Tensor, "const_data_ptr", torch.Tensor.data_ptr)
_shape_and_dtype = operator.attrgetter("shape", "dtype")


class Arguments(NamedTuple):
    """How many arguments the whole graph has, and which of them are weights, whose shapes and strides never vary."""

    total: int
    weights: frozenset[int]


class _Input(NamedTuple):
    source: int | Size
    example: Any
    layout: Dense | Strided | None  # None for a number or a size.


class _Plan(NamedTuple):
    """A call at some shapes and strides."""

    call: PreparedCall | GpuCall
    conversions: Sequence[tuple[int, Callable[[Any], torch.Tensor]]]  # By the position of the value.
    tensors: Callable[
        [Sequence[Any]], Sequence[torch.Tensor]
    ]  # Picks one for each input. Any will do for an empty one.
    outputs: Sequence[Callable[[], torch.Tensor]]


def picker(positions: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """Return what takes some items out of a sequence, with no loop in Python."""
    if len(positions) > 1:
        return operator.itemgetter(*positions)
    return operator.itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))


def _summary(region: Region) -> str:
    names = dict.fromkeys(str(node.target) for node in region.module.graph.nodes if node.op == "call_function")
    return f"a graph of {', '.join(list(names)[:3])}{' and more' * (len(names) > 3)}"


class EagerRegion:
    """Runs a region that could not be compiled."""

    def __init__(self, region: Region) -> None:
        self._region = region

    def __call__(self, args: Values, *passed: Any) -> Sequence[torch.Tensor]:
        values = args + passed
        with torch.no_grad(), torch._C._DisableAutocast():
            results: Sequence[torch.Tensor] = self._region.module(
                *(None if isinstance(each, Size) else values[each] for each in self._region.sources)
            )
        return results


class CompiledRegion:
    """Takes the whole graph's arguments, and then the values that earlier parts of the graph pass."""

    def __init__(
        self,
        region: Region,
        arguments: Arguments,
        weights: Mapping[int, Weight],
        settings: Settings,
        is_worth_keeping: Callable[[], bool],
    ) -> None:
        self._region, self._settings, self._device = region, settings, settings.gpu or _CPU
        constants, inputs = {}, dict[str, _Input]()
        for node, source in zip(region.module.graph.find_nodes(op="placeholder"), region.sources, strict=True):
            example = value_of(node)
            if isinstance(source, Size) or not isinstance(example, torch.Tensor):
                inputs[node.name] = _Input(source, example, None)
            elif source in weights:
                constants[node.name] = weights[source]
            else:
                is_in_place = source < arguments.total and example.device == self._device
                inputs[node.name] = _Input(source, example, (layout_of if is_in_place else Dense.like)(example))
        results = [value_of(node) for node in region.module.graph.output_node().args[0]]
        self._outputs = [(Dense.like(each), each.dtype) for each in results]
        layouts = {name: each.layout for name, each in inputs.items() if each.layout is not None}
        request = Request(region.module, constants, layouts, [layout for layout, _ in self._outputs])
        program = program_of(request, settings, is_worth_keeping)
        self._shared = share_weights(program)
        self._executor = GpuExecutor(program) if settings.gpu else PreparedExecutor(program)
        self._inputs = [inputs[spec.name] for spec in program.inputs if spec.name in inputs]
        varying = (x.source.position if isinstance(x.source, Size) else x.layout and x.source for x in self._inputs)
        self._varying = picker(sorted({at for at in varying if at is not None} - arguments.weights))
        self._plans: dict[Values, _Plan] = {}

    def _plan(self, values: Values) -> _Plan:
        shapes, positions, conversions = list[Shape](), list[int](), list[tuple[int, Callable[[Any], torch.Tensor]]]()
        for source, example, layout in self._inputs:
            own: list[Shape]
            if isinstance(source, Size):
                own = [(0, values[source.position].shape[source.axis])]
                source = source.position
            elif layout is None:
                own = [()]
                conversions.append(
                    (source, functools.partial(torch.tensor, dtype=_NUMBERS[type(example)], device=self._device))
                )
            else:
                tensor = values[source]
                if (tensor.dtype, tensor.ndim) != (example.dtype, example.ndim):
                    raise ShapeError(f"a tensor is {tensor.dtype}{list(tensor.shape)}, which is not what was traced")
                if not layout.fits(tensor.shape, tensor.stride()):
                    if isinstance(layout, Strided):
                        raise ShapeError(f"a tensor has the strides {tensor.stride()}, which are not those traced")
                    conversions.append((source, layout.copy))
                if tensor.device != self._device:  # PyTorch lets a scalar on the CPU join a GPU's arithmetic.
                    conversions.append((source, operator.methodcaller("to", self._device)))
                own = layout.shapes(tensor)
            shapes += own
            positions += [source] * len(own)
        call = (
            GpuCall(self._executor, shapes, self._device, [dtype for _, dtype in self._outputs])
            if isinstance(self._executor, GpuExecutor)
            else PreparedCall(self._executor, shapes)
        )
        outputs = [
            functools.partial(torch.empty_strided, *layout.geometry(shape), dtype=dtype, device=self._device)
            for (layout, dtype), shape in zip(self._outputs, call.output_shapes, strict=True)
            if shape is not None
        ]
        return _Plan(call, conversions, picker(positions), outputs)

    def __call__(self, args: Values, *passed: Any) -> Sequence[torch.Tensor]:
        values: Any = args + passed
        varying = self._varying(values)
        key = (*map(_shape_and_dtype, varying), *map(torch.Tensor.stride, varying))
        plan = self._plans.get(key)
        if plan is None:
            try:
                plan = self._plan(values)
            except ShapeError as error:
                results = EagerRegion(self._region)(args, *passed)  # If the sizes are wrong, PyTorch says so.
                self._settings.fall_back({f"{_summary(self._region)}, at some sizes": str(error)})
                return results
            if len(self._plans) >= _REMEMBERED_SHAPES:
                self._plans.clear()
            self._plans[key] = plan
        if plan.conversions:
            values = list(values)
            for position, convert in plan.conversions:
                values[position] = convert(values[position])
        outputs = list(map(operator.call, plan.outputs))
        torch.get_num_threads()  # On a new thread, this is what hands OpenMP the number.
        for position, array in plan.call(map(_address, (*plan.tensors(values), *outputs))):
            tensor = array if isinstance(array, torch.Tensor) else to_torch(array)
            outputs.insert(position, tensor.as_strided(*self._outputs[position][0].geometry(array.shape)).clone())
        return outputs


def compile_region(
    region: Region,
    arguments: Arguments,
    weights: Mapping[int, Weight],
    settings: Settings,
    is_worth_keeping: Callable[[], bool],
) -> CompiledRegion | EagerRegion:
    """Return what runs a region. `weights` are compiled in, by their positions."""
    if not region.module.graph.output_node().args[0]:  # It only asserts.
        return EagerRegion(region)
    try:
        return CompiledRegion(region, arguments, weights, settings, is_worth_keeping)
    except ProgramError as error:
        settings.fall_back({_summary(region): str(error)})
        return EagerRegion(region)
