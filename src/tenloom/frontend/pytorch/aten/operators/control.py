"""`torch.cond` and `torch.while_loop`. A graph among their arguments arrives as a function of its inputs."""

from collections.abc import Callable, Sequence
from typing import Any

from tenloom import relay
from tenloom.frontend import control
from tenloom.frontend.pytorch.aten.node import Call, Node, converter
from tenloom.frontend.pytorch.aten.symbols import as_tensor
from tenloom.frontend.sizes import dtype_of

Body = Callable[..., Any]


def _tensors(values: Sequence[Any]) -> list[relay.Expr]:
    return [each if isinstance(each, relay.Expr) else as_tensor(each, "int64") for each in values]


def _like(node: Node, values: Sequence[relay.Expr], examples: Sequence[Any]) -> list[Any]:
    """Turn the tensors that stand for integers into integers again."""
    pairs = zip(values, examples, strict=True)
    return [x if hasattr(example, "dtype") else node.reader.read(x, signed=True)[0] for x, example in pairs]


def _flag(value: Any) -> relay.Expr:
    value = value[0] if isinstance(value, list | tuple) else value
    return value if isinstance(value, relay.Expr) and dtype_of(value) == "bool" else as_tensor(value, "bool")


@converter("higher_order::cond")
def cond(node: Node, condition: Any, if_true: Body, if_false: Body, operands: Sequence[Any]) -> list[Any]:
    results = control.branch(
        node.reader, _flag(condition), lambda: _tensors(if_true(*operands)), lambda: _tensors(if_false(*operands))
    )
    return _like(node, results, node.result)


@converter("higher_order::while_loop")
def while_loop(node: Node, test: Body, body: Body, initial: Sequence[Any], others: Sequence[Any]) -> list[Any]:
    def trip(counter: Any, carried: Sequence[relay.Expr]) -> control.Trip:
        later = body(*_like(node, carried, node.result), *others)
        return control.Trip(_flag(test(*later, *others)), _tensors(later))

    last, _ = control.loop(node.reader, trip, _tensors(initial), None, _flag(test(*initial, *others)))
    return _like(node, last, node.result)


@converter("higher_order::wrap_with_set_grad_enabled")
def with_gradients(node: Node, is_enabled: bool, body: Body, *operands: Any) -> Any:
    return body(*operands)


def _autocasts(call: Call) -> str | None:
    return "autocast is not supported" if call.fx.args[2] else None


@converter("higher_order::wrap_with_autocast", refuses=_autocasts)
def without_autocast(
    node: Node, device: str, dtype: Any, is_enabled: bool, caches: Any, body: Body, *operands: Any
) -> Any:
    return body(*operands)
