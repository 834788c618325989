"""Runs TorchScript's graphs from Python, so that `torch.export` can trace them with symbolic sizes."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils import _pytree as pytree

from tenloom.frontend.errors import UnsupportedError

_DTYPES = {
    0: torch.uint8, 1: torch.int8, 2: torch.int16, 3: torch.int32, 4: torch.int64, 5: torch.float16, 6: torch.float32,
    7: torch.float64, 9: torch.complex64, 10: torch.complex128, 11: torch.bool, 15: torch.bfloat16,
}  # fmt: skip
# TorchScript holds these as integers.
_ENUMS: dict[str, Any] = {
    "dtype": _DTYPES,
    "layout": [torch.strided],
    "memory_format": [torch.contiguous_format, torch.preserve_format, torch.channels_last, torch.channels_last_3d],
}


class _Boxed(NamedTuple):
    """A number that `torch.jit.trace` keeps in a tensor, as it does with every size."""

    number: Any


def _number(x: Any) -> Any:
    return x.number if isinstance(x, _Boxed) else x.item() if isinstance(x, torch.Tensor) else x


def _divide(a: Any, b: Any, mode: str | None = None) -> Any:
    return a / b if mode is None else a // b if mode == "floor" or (a >= 0 and b > 0) else math.trunc(a / b)


def _extend(items: list[Any], more: Sequence[Any]) -> list[Any]:
    items.extend(more)
    return items


# These apply where no operand is a tensor.
_OF_NUMBERS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("mul", "neg", "pow", "abs", "eq", "ne", "lt", "le", "gt", "ge")},
    "add": lambda a, b, alpha=1: a + b if alpha == 1 else a + alpha * b, "sub": lambda a, b, alpha=1: a - alpha * b,
    "rsub": lambda a, b, alpha=1: b - alpha * a, "div": _divide, "floordiv": operator.floordiv,
    "floor_divide": operator.floordiv, "remainder": operator.mod, "floor": math.floor, "ceil": math.ceil,
    "sqrt": torch.sym_sqrt, "__and__": operator.and_, "__or__": operator.or_, "__not__": torch.sym_not,
    "detach": lambda x: x,
    "__range_length": lambda low, high, step: torch.sym_max((high - low + step - (1 if step > 0 else -1)) // step, 0),
    "__derive_index": lambda index, start, step: start + index * step,
}  # fmt: skip
_OF_ANYTHING: dict[str, Callable[..., Any]] = {
    "aten::size": lambda x, dim=None: list(x.shape) if dim is None else x.shape[dim],
    "aten::dim": lambda x: x.dim(), "aten::numel": lambda x: x.numel(),
    "aten::len": lambda x: x.shape[0] if isinstance(x, torch.Tensor) else len(x),
    "aten::__getitem__": operator.getitem, "aten::_set_item": lambda x, key, value: x.__setitem__(key, value) or x,
    "aten::__is__": operator.is_, "aten::__isnot__": operator.is_not, "aten::__contains__": operator.contains,
    "aten::append": lambda items, x: _extend(items, [x]), "aten::extend": _extend, "aten::list": list,
    "aten::format": lambda text, *values: text.format(*values), "aten::warn": lambda *_: None,
    "prim::ListConstruct": lambda *items: list(items), "prim::TupleConstruct": lambda *items: items,
    "prim::DictConstruct": lambda *items: dict(zip(items[::2], items[1::2], strict=True)),
    "prim::TupleIndex": operator.getitem, "prim::unchecked_cast": lambda x: x, "prim::Uninitialized": lambda: None,
    "prim::dtype": lambda x: x.dtype, "prim::device": lambda x: x.device, "prim::layout": lambda x: x.layout,
    "prim::data": lambda x: x, "prim::is_nested": lambda x: False, "prim::is_cuda": lambda x: x.is_cuda,
    "prim::requires_grad": lambda x: False, "aten::is_grad_enabled": lambda: False,
    "prim::min": lambda *x: torch.sym_min(*x) if len(x) == 2 else min(*x),
    "prim::max": lambda *x: torch.sym_max(*x) if len(x) == 2 else max(*x),
}  # fmt: skip
_CONVERSIONS: dict[str, Callable[[Any], Any]] = {
    "aten::Int": torch.sym_int, "aten::IntImplicit": torch.sym_int, "aten::Float": torch.sym_float,
    "aten::FloatImplicit": torch.sym_float, "aten::ScalarImplicit": lambda x: x, "prim::NumToTensor": _Boxed,
}  # fmt: skip


def _unboxed(value: Any) -> Any:
    if isinstance(value, _Boxed):
        is_float = isinstance(value.number, float | torch.SymFloat)
        return torch.scalar_tensor(value.number, dtype=torch.float64 if is_float else torch.int64)
    if isinstance(value, list | tuple) and any(isinstance(each, _Boxed) for each in value):
        return type(value)(map(_unboxed, value))
    return value


def _nodes(block: Any) -> Iterator[Any]:
    for node in block.nodes():
        yield node
        for inner in node.blocks():
            yield from _nodes(inner)


class _Frame:
    """The values of one run of a graph, by their unique numbers."""

    def __init__(self, constants: dict[int, Any], values: dict[int, Any] | None = None) -> None:
        self._constants, self._values = constants, dict(values or {})
        self._given = frozenset(self._values)

    def _read(self, values: Any) -> list[Any]:
        return [self._values[each.unique()] for each in values]

    def run(self, block: Any, arguments: Sequence[Any]) -> list[Any]:
        self._values.update(zip((each.unique() for each in block.inputs()), arguments, strict=True))
        for node in block.nodes():
            outputs = [each.unique() for each in node.outputs()]
            if node.kind() in ("prim::Constant", "prim::GetAttr") and outputs[0] in self._given:
                continue
            self._values.update(zip(outputs, self._results(node, self._read(node.inputs())), strict=False))
        return self._read(block.outputs())

    def _results(self, node: Any, inputs: list[Any]) -> Sequence[Any]:
        kind = node.kind()
        match kind:
            case "prim::Constant":
                return [self._constants[node.output().unique()]]
            case "prim::GetAttr":
                return [getattr(inputs[0], node.s("name"))]
            case "prim::SetAttr":
                setattr(inputs[0], node.s("name"), inputs[1])
                return []
            case "prim::ListUnpack" | "prim::TupleUnpack":
                return list(inputs[0])
            case "prim::ConstantChunk":
                return list(inputs[0].chunk(node.i("chunks"), node.i("dim")))
            case "prim::RaiseException":
                raise RuntimeError(inputs[0])
            case "prim::If":
                return self._branch(node, inputs[0])
            case "prim::Loop":
                return self._loop(node, *inputs)
            case "aten::Bool":  # One that depends on data stays a tensor.
                return [
                    inputs[0].reshape(()).bool() if isinstance(inputs[0], torch.Tensor) else _number(inputs[0]) != 0
                ]
        if kind in _CONVERSIONS:
            return [_CONVERSIONS[kind](_number(inputs[0]))]
        if kind in _OF_ANYTHING:
            return [_OF_ANYTHING[kind](*(inputs if "Construct" in kind else map(_unboxed, inputs)))]
        result = self._call(node, inputs)
        return result if node.outputsSize() > 1 else [result]

    def _call(self, node: Any, inputs: list[Any]) -> Any:
        namespace, _, name = node.kind().partition("::")
        if namespace == "prim" or node.schema() == "(no schema)":
            raise UnsupportedError.here(f"TorchScript's {node.kind()} is not supported")
        if not any(isinstance(each, torch.Tensor) for each in inputs):
            if name in _OF_NUMBERS:
                result = _OF_NUMBERS[name](*map(_number, inputs))
                return _Boxed(result) if any(isinstance(each, _Boxed) for each in inputs) else result
            if name == "slice" and isinstance(inputs[0], list):
                return inputs[0][slice(*inputs[1:])]
        schema, args, kwargs = torch._C.parse_schema(node.schema()), [], {}
        for parameter, value in zip(schema.arguments, map(_unboxed, inputs), strict=True):
            value = _ENUMS[parameter.name][value] if parameter.name in _ENUMS and type(value) is int else value
            if parameter.kwarg_only:
                kwargs[parameter.name] = value
            else:
                args.append(value)
        return getattr(getattr(getattr(torch.ops, namespace), name), schema.overload_name or "default")(*args, **kwargs)

    def _closed(self, node: Any) -> tuple[tuple[Any, ...], Callable[[Sequence[Any]], "_Frame"]]:
        """Return the tensors that a node's blocks read from outside, and what makes a frame with others for them."""
        inner = [each for block in node.blocks() for each in (*_nodes(block), block.returnNode())]
        for each in inner:  # Weights are among them.
            if each.kind() == "prim::Constant" or (
                each.kind() == "prim::GetAttr" and each.input().unique() in self._values
            ):
                self._values[each.output().unique()] = self._results(each, self._read(each.inputs()))[0]
        read = {
            x.unique(): self._values[x.unique()] for each in inner for x in each.inputs() if x.unique() in self._values
        }
        leaves, spec = pytree.tree_flatten(read)
        operands = {id(x): x for x in leaves if isinstance(x, torch.Tensor | torch.SymInt)}

        def frame(values: Sequence[Any]) -> _Frame:
            given = dict(zip(operands, values, strict=True))
            return _Frame(self._constants, pytree.tree_unflatten([given.get(id(x), x) for x in leaves], spec))

        return tuple(operands.values()), frame

    def _branch(self, node: Any, condition: Any) -> Sequence[Any]:
        if_true, if_false = node.blocks()
        if not isinstance(condition, torch.Tensor):
            return self.run(if_true if condition else if_false, [])
        operands, frame = self._closed(node)

        def side(block: Any) -> Callable[..., Any]:
            return lambda *values: _fresh(frame(values).run(block, []))

        return list(torch.ops.higher_order.cond(condition, side(if_true), side(if_false), operands))

    def _loop(self, node: Any, trips: Any, going: Any, *initial: Any) -> Sequence[Any]:
        (body,), trip, carried = node.blocks(), 0, list(initial)
        while not isinstance(going, torch.Tensor):
            if not going or trip >= trips:
                return carried
            (going, *carried), trip = _Frame(self._constants, self._values).run(body, [trip, *carried]), trip + 1
        (operands, frame), count = self._closed(node), len(carried)
        is_tensor = [isinstance(each, torch.Tensor) for each in carried]

        def values(tensors: Sequence[Any]) -> list[Any]:
            return [x if whole else x.item() for x, whole in zip(tensors, is_tensor, strict=True)]

        def step(trip: Any, _: Any, *rest: Any) -> tuple[Any, ...]:
            return _fresh([trip + 1, *frame(rest[count:]).run(body, [trip.item(), *values(rest[:count])])])

        first = _fresh([trip, going, *carried])
        last = torch.ops.higher_order.while_loop(lambda trip, going, *_: going & (trip < trips), step, first, operands)
        return values(last[2:])


def _fresh(values: Sequence[Any]) -> tuple[torch.Tensor, ...]:
    """Return the results of a body as new tensors, which PyTorch's branches and loops require."""
    tensors = (_unboxed(x if isinstance(x, torch.Tensor | _Boxed) else _Boxed(x)) for x in values)
    return tuple(each.clone(memory_format=torch.contiguous_format) for each in tensors)


class _Mirror(torch.nn.Module):  # type: ignore[misc]
    """A plain module with the weights and the other attributes of a TorchScript module."""

    def __init__(self, script: Any) -> None:
        super().__init__()
        self._script: Callable[[], Any] = lambda: script
        self._parameters.update(script.named_parameters(recurse=False, remove_duplicate=False))
        self._buffers.update(script.named_buffers(recurse=False, remove_duplicate=False))
        self._modules.update((name, _Mirror(child)) for name, child in script._modules.items())

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name.startswith("__"):
                raise
            return getattr(self._script(), name)


class Interpreted(_Mirror):
    """Computes what a TorchScript module does."""

    def __init__(self, script: Any) -> None:
        super().__init__(script)
        graph, constants = script.inlined_graph, dict[int, Any]()
        for node in _nodes(graph):
            if node.kind() == "prim::Constant":
                value: Any = None if node.output().type().kind() == "FunctionType" else node.output().toIValue()
                is_number = (
                    isinstance(value, torch.Tensor) and not value.ndim and value.dtype in (torch.int64, torch.float64)
                )
                constants[node.output().unique()] = _Boxed(value.item()) if is_number else value
        self._program: Callable[[], Any] = lambda: (graph, constants)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        graph, constants = self._program()
        later = self._script().forward.schema.arguments[1 + len(args) :]
        arguments = [self, *args, *(kwargs.get(each.name, each.default_value) for each in later)]
        (result,) = _Frame(constants).run(graph, arguments)
        return pytree.tree_map(_unboxed, result, is_leaf=lambda x: isinstance(x, _Boxed))
