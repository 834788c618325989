"""`ConvertLayout`: moves chosen operators to other layouts, and carries those through the operators that follow."""

from collections.abc import Mapping, Sequence
from typing import Any

from tenloom.base.errors import ArgumentError
from tenloom.classic.tvm.relay._macros import called, get, name_of
from tenloom.relay.expr import Call, Expr, Function, Tuple, TupleGetItem
from tenloom.relay.op import elementwise, expand_dims, layout_transform
from tenloom.relay.types import TensorType
from tenloom.relay.visit import rewrite

# Operators that take vectors along the one axis that they name, or tensors that lie alike.
_ALONG_AXIS = ("nn.bias_add", "nn.batch_norm", "nn.prelu", "nn.softmax", "nn.log_softmax", "nn.lrn", "concatenate")
_ACTIVATIONS = "dropout elu gelu hard_sigmoid hard_swish leaky_relu mish relu selu silu softplus softsign"
POINTWISE = {*elementwise.__all__, *(f"nn.{name}" for name in _ACTIVATIONS.split())} - {"cast_like"}


def conversion(value: Expr) -> tuple[str, str] | None:
    """Return the layouts from and to which a value is converted, if it only has its axes reordered."""
    if isinstance(value, Call) and value.op is layout_transform:
        stored, seen = value.attrs.src_layout, value.attrs.dst_layout
        return (stored, seen) if sorted(stored) == sorted(seen) and stored.isupper() else None
    return None


def _moved(value: Expr, old: str, new: str) -> Expr:
    if isinstance(value, Tuple):
        return Tuple([_moved(field, old, new) for field in value.fields])
    if isinstance(value, Call) and value.op is layout_transform and value.attrs.dst_layout == old:
        old, value = value.attrs.src_layout, value.args[0]
    return value if old == new else layout_transform(value, old, new)


def _layout_attribute(call: Call) -> str | None:
    return next((name for name in ("data_layout", "layout") if name in call.attrs), None)


def _usual_kernel(call: Call, layout: str) -> str:
    spatial = "".join(letter for letter in layout if letter in "DHW")
    transposed = call.op.name.endswith("transpose")
    if layout.endswith("C"):
        channels = call.args[0].checked_type.shape[call.attrs.data_layout.index("C")]
        return spatial + ("OI" if 1 < call.attrs.groups == channels and not transposed else "IO")
    return ("IO" if transposed else "OI") + spatial


def _in_layout(call: Call, layout: str, kernel_layout: str | None = None) -> Expr:
    name = _layout_attribute(call)
    if name is None:
        raise ArgumentError.here(f"{call.op.name} has no layout to convert")
    old, attrs = call.attrs[name], {**call.attrs, name: layout}
    args = [_moved(call.args[0], old, layout), *call.args[1:]]
    if "out_layout" in attrs:
        attrs["out_layout"] = ""
    if "kernel_layout" in attrs and kernel_layout is not None:
        attrs["kernel_layout"] = _usual_kernel(call, layout) if kernel_layout == "default" else kernel_layout
        args[1] = _moved(args[1], call.attrs.kernel_layout, attrs["kernel_layout"])
    return _moved(called(call.op, args, attrs), layout, call.attrs.get("out_layout") or old)


def with_conversions(old: Call, new: Call) -> Expr:
    """Return a replacement that names other layouts than a call did, with its operands and its result converted."""
    names, args = (_layout_attribute(old), _layout_attribute(new)), list(new.args)
    if names[0] is None or names[1] is None:
        return new
    before, after = old.attrs[names[0]], new.attrs[names[1]]
    args[0] = _moved(args[0], before, after)
    if "kernel_layout" in old.attrs and "kernel_layout" in new.attrs:
        at = new.op._inputs(new.attrs).index("weight")
        args[at] = _moved(args[at], old.attrs.kernel_layout, new.attrs.kernel_layout)
    result = Call(new.op, args, new.attrs)
    return _moved(result, new.attrs.get("out_layout") or after, old.attrs.get("out_layout") or before)


def _broadcast(value: Expr, seen: str, stored: str) -> Expr:
    shape = value.checked_type.shape
    missing = len(seen) - len(shape)
    return _moved(expand_dims(value, 0, missing) if missing else value, seen, stored) if shape else value


def _following(call: Call) -> Expr:
    """Return a call in the layout that its data is converted from, if it can work in any."""
    operands = call.args[0].fields if call.args and isinstance(call.args[0], Tuple) else call.args
    found = next(filter(None, map(conversion, operands)), None)
    if found is None or call.op is layout_transform:
        return call
    stored, seen = found
    if call.attrs.get("layout") == seen and len(call.args) == 1 and isinstance(call.checked_type, TensorType):
        return _in_layout(call, stored)
    if call.op.name in _ALONG_AXIS and isinstance(call.attrs.axis, int):
        attrs = {**call.attrs, "axis": stored.index(seen[call.attrs.axis])}
        result = Call(call.op, [_moved(call.args[0], seen, stored), *call.args[1:]], attrs)
        if isinstance(result.checked_type, TensorType):
            return _moved(result, stored, seen)
        first, *statistics = result
        return Tuple([_moved(first, stored, seen), *statistics])
    if call.op.name in POINTWISE and len(call.checked_type.shape) == len(seen):
        return _moved(Call(call.op, [_broadcast(arg, seen, stored) for arg in call.args], call.attrs), stored, seen)
    return call


def convert_layout(function: Function, desired: Mapping[str, Sequence[str]]) -> Function:
    """Run the pass."""
    for name, layouts in desired.items():
        get(name)
        if isinstance(layouts, str) or not 1 <= len(layouts) <= 2 or layouts[0] == "default":
            remedy = 'Give the layout of the data, then that of any kernel, as in ["NHWC", "default"].'
            raise ArgumentError.here(f"the layouts for {name} are {layouts!r}", remedy)

    def rule(node: Any, original: Expr) -> Any:
        if isinstance(node, TupleGetItem) and isinstance(node.tuple_value, Tuple):
            return node.tuple_value[node.index]
        if name_of(node) in desired:
            return _in_layout(node, *desired[node.op.name])
        return _following(node) if isinstance(node, Call) else node

    result: Function = rewrite(function, rule)
    return result
