"""Operator fusion: divides a graph into the groups that each become one kernel.

First each contraction or window takes the elementwise work that follows it, which it can do while its
results are in registers. Then, from the outputs back, every other call joins the one group that reads it.
Last, the three groups of an attention become one, and so may a pointwise convolution and the window after it.
A group is all that its automatic schedule sees; what is stored inside it is the schedule's choice.
"""

import heapq
import inspect
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from tenloom.auto.structure import moving, size_of, uses
from tenloom.base import dtypes
from tenloom.base.context import PassContext
from tenloom.ir import ops
from tenloom.ir.expr import Expr as Scalar
from tenloom.ir.expr import Load
from tenloom.relay.expr import Attributes, Call, Constant, Expr, Function, Tuple, layer
from tenloom.relay.inference import CallKey, instance_of, key_of
from tenloom.relay.operator import Operator
from tenloom.relay.passes.constants import leaves
from tenloom.relay.passes.movement import VIEW, view
from tenloom.relay.passes.simplify import single_value
from tenloom.relay.patterns import Pattern, pattern_of, permutation_of
from tenloom.relay.types import TensorType
from tenloom.relay.visit import rebuilt, users
from tenloom.te.define import compute
from tenloom.te.tensor import ComputeOp, post_order

_ANCHORS = (Pattern.WINDOW, Pattern.CONTRACTION)
# Enough for a normalisation or a softmax. More would only make kernels rarely alike and slow to compile.
_MOST_REDUCTIONS = 3
# With less, recomputing the lines where bands overlap costs more than storing the result.
_LEAST_EXPANSION = 3


@dataclass(frozen=True)
class _Literal:
    type: TensorType
    bits: bytes
    value: Any = field(compare=False)

    def tensor(self) -> Any:
        element = ops.const(self.value, self.type.dtype)
        return compute(self.type.shape, lambda *at: element, "literal")


class Fused(Operator):
    """Several calls as one. An operand is a literal, a list of operands, or a number: an input, then each result."""

    def __init__(self, inputs: int, steps: Sequence[tuple[CallKey, tuple[Any, ...]]]) -> None:
        self.members = tuple(key.op.name for key, _ in steps if key.op is not VIEW) or (VIEW.name,)
        self.name, self._count, self._steps = f"fused({', '.join(self.members)})", inputs, steps
        self._weight_shapes, self._signature = None, inspect.Signature()

    def _inputs(self, attrs: Attributes) -> list[str]:
        return [f"input{position}" for position in range(self._count)]

    def _all_attributes(self, attrs: Attributes) -> list[Attributes]:
        return [key.attrs for key, _ in self._steps]

    def _apply(self, tensors: Sequence[Any], attrs: Attributes) -> Any:
        values = list(tensors)

        def value(operand: Any) -> Any:
            if isinstance(operand, tuple):
                return [value(each) for each in operand]
            return operand.tensor() if isinstance(operand, _Literal) else values[operand]

        for key, operands in self._steps:
            values.append(key.op._apply(value(operands), key.attrs))
        return values[-1]


def members_of(op: Operator) -> tuple[str, ...]:
    """Return the names of the operators that one stands for."""
    return getattr(op, "members", (op.name,))


@dataclass(eq=False)
class _Group:
    members: list[Call]
    anchor: Call | None = None
    reductions: int = 0


def _only_moves(call: Call) -> bool:
    op = instance_of(call).outputs[0].op
    return (
        pattern_of(call) <= Pattern.INJECTIVE and isinstance(op, ComputeOp) and isinstance(op.formula.values[0], Load)
    )


def _multiplies_activations(call: Call) -> bool:
    return pattern_of(call) is Pattern.CONTRACTION and not any(isinstance(arg, Constant) for arg in call.args)


def _is_expansion(call: Call) -> bool:
    """Tell whether a call gives each pixel of float32 images several times its channels, by constant weights."""
    stages = post_order([instance_of(call).outputs[0].op])
    sums = [op for op in stages if isinstance(op, ComputeOp) and op.reduce_axis]
    if pattern_of(call) is not Pattern.CONTRACTION or _multiplies_activations(call) or len(sums) != 1:
        return False
    if len(sums[0].shape) < 4 or sums[0].output(0).dtype != "float32" or call.attrs.get("groups", 1) != 1:
        return False
    summed = moving(sums[0].reduce_axis)
    return len(summed) == 1 and size_of(sums[0].axis[-1]) >= _LEAST_EXPANSION * size_of(*summed)


def _only_picks_rows(call: Call) -> bool:
    """Tell whether a call takes each row whole from one of some tensors, and at most widens it, as from a cache."""

    def picks(value: Scalar) -> bool:
        if value.op == "if_then_else":
            return not uses(value.args[0], last) and all(map(picks, value.args[1:]))
        is_widened = value.op == "cast" and value.args[0].dtype in dtypes.HALVES
        return picks(value.args[0]) if is_widened else isinstance(value, Load)

    op = instance_of(call).outputs[0].op
    if pattern_of(call) > Pattern.INJECTIVE or not isinstance(op, ComputeOp):
        return False
    last = op.axis[-1:]
    return picks(op.formula.values[0])


def _can_feed(anchor: Call, call: Call) -> bool:
    """Tell whether a call costs nothing while an anchor packs its operands: a move, or attention's scale or cache."""
    scales = call.op.name == "multiply" and any(single_value(arg) is not None for arg in call.args)
    return _only_moves(call) or (_multiplies_activations(anchor) and (scales or _only_picks_rows(call)))


class _Grouping:
    def __init__(self, function: Function, most_calls: int, *, joins_windows: bool) -> None:
        self._most_calls = most_calls
        self.readers: dict[Expr, list[Expr]] = {}
        direct = users(function)
        self.position = {node: position for position, node in enumerate(direct)}
        for node in reversed(direct):
            # A tuple is only a way of passing values.
            found = [
                each for user in direct[node] for each in (self.readers[user] if isinstance(user, Tuple) else [user])
            ]
            self.readers[node] = list(dict.fromkeys(found))
        self.group_of: dict[Expr, _Group] = {}
        calls = [node for node in reversed(direct) if isinstance(node, Call)]
        for call in calls:
            if pattern_of(call) in _ANCHORS:
                self._start(self._epilogue(call), call)
        for call in calls:
            if call not in self.group_of and not self._join(call) and call.op is not VIEW:
                self._start([call], None)
        for call in calls:
            if _multiplies_activations(call):
                self._join_attention(self.group_of[call])
            elif joins_windows and pattern_of(call) is Pattern.WINDOW:
                self._join_window(call)
        for call in calls:
            group = self.group_of.get(call)
            if call.op is VIEW and group is not None and self.group_of.get(call.args[0]) is not group:
                self.group_of.pop(call).members.remove(call)  # The memory plan does it for nothing.

    def _feeders(self, group: _Group) -> list[_Group]:
        """Return the groups whose result only this one reads."""
        operands = {leaf for each in group.members for arg in each.args for leaf in leaves(arg)}
        sole = [each for each in operands if all(self.group_of.get(reader) is group for reader in self.readers[each])]
        found = [self.group_of[each] for each in sorted(sole, key=self.position.__getitem__) if each in self.group_of]
        return [each for each in found if each is not group]

    def _join_attention(self, last: _Group) -> None:
        """Make one group of two products with a normalisation between them, so that the scores stay in cache."""
        for middle in self._feeders(last):
            for first in self._feeders(middle) if middle.anchor is None and middle.reductions else ():
                members = [*first.members, *middle.members, *last.members]
                if first.anchor and _multiplies_activations(first.anchor) and len(members) <= self._most_calls:
                    last.members = members
                    self.group_of.update(dict.fromkeys(members, last))
                    return

    def _join_window(self, window: Call) -> None:
        """Make one group of an expansion and the window that alone reads it, so that its result stays in cache."""
        last, image = self.group_of[window], window.args[0]
        first = self.group_of.get(image)
        if first is None or first is last or first.anchor is None or self.readers[image] != [window]:
            return
        members, kind = [*first.members, *last.members], image.checked_type
        if _is_expansion(first.anchor) and kind == first.anchor.checked_type and len(members) <= self._most_calls:
            last.members = members
            self.group_of.update(dict.fromkeys(members, last))

    def _start(self, members: list[Call], anchor: Call | None) -> None:
        group = _Group(members, anchor, sum(pattern_of(each) is Pattern.REDUCTION for each in members))
        self.group_of.update(dict.fromkeys(members, group))

    def _extends(self, node: Expr, members: Sequence[Call]) -> bool:
        """Tell whether a node keeps each of an anchor's results at a place of its own."""
        if not isinstance(node, Call) or node in self.group_of or not isinstance(node.checked_type, TensorType):
            return False
        pattern, earlier = pattern_of(node), {pattern_of(each) for each in members}
        if node.op is VIEW:
            return Pattern.TRANSPOSITION not in earlier
        if pattern is Pattern.TRANSPOSITION:
            order = permutation_of(node)
            return Pattern.VIEW not in earlier and order[-1] == len(order) - 1 and len(self.readers[node.args[0]]) == 1
        shape = TensorType(node.checked_type.shape)
        inside = [leaf for arg in node.args for leaf in leaves(arg) if leaf in members]
        return pattern is Pattern.ELEMENTWISE and all(TensorType(each.checked_type.shape) == shape for each in inside)

    def _epilogue(self, anchor: Call) -> list[Call]:
        members, closed = [anchor], 1
        if not isinstance(anchor.checked_type, TensorType):
            return members
        waiting = {self.position[node]: node for node in self.readers[anchor]}
        order = sorted(waiting)
        while order and len(members) < self._most_calls:
            node = waiting[heapq.heappop(order)]
            if not self._extends(node, members):
                break
            assert isinstance(node, Call)
            members.append(node)
            if not order and node.op is not VIEW:
                closed = len(members)  # Nothing outside reads any member but the last.
            for reader in self.readers[node]:
                if waiting.setdefault(self.position[reader], reader) is reader and self.position[reader] not in order:
                    heapq.heappush(order, self.position[reader])
        return members[:closed]

    def _join(self, call: Call) -> bool:
        groups = {self.group_of.get(reader) for reader in self.readers[call]}
        group, pattern = groups.pop(), pattern_of(call)
        if groups or group is None or pattern > Pattern.REDUCTION or not isinstance(call.checked_type, TensorType):
            return False
        if len(group.members) >= self._most_calls or pattern_of(group.members[0]) is Pattern.OPAQUE:
            return False
        reductions = group.reductions + (pattern is Pattern.REDUCTION)
        if reductions > _MOST_REDUCTIONS or (group.anchor is not None and not _can_feed(group.anchor, call)):
            return False
        group.members.append(call)
        group.reductions, self.group_of[call] = reductions, group
        return True


def _is_single(value: Expr) -> bool:
    return isinstance(value, Constant) and value._size == 1


def _biases(members: Sequence[Call], anchor: Call | None) -> list[Expr]:
    """Return what is added to each channel. As a literal, that of a lone channel would make alike layers differ."""
    added = [arg for each in members if each.op.name == "add" and anchor in each.args for arg in each.args]
    return [each for each in added if each.checked_type.shape and each.checked_type.dtype in dtypes.FLOATS]


class _Fuser:
    def __init__(self) -> None:
        self._operators: dict[Hashable, Fused] = {}
        self.done: dict[Expr, Expr] = {}

    def call(self, members: list[Call], anchor: Call | None) -> Expr:
        """Return the one call that stands for a group."""
        last = members[-1]
        if anchor is not None and any(each.op is VIEW for each in members[members.index(anchor) :]):
            # The anchor's schedule needs the result in its own shape.
            restored = VIEW(last, anchor.checked_type.shape)
            members = [*members, restored]
        outside = [leaf for each in members for arg in each.args for leaf in leaves(arg) if leaf not in members]
        biases = _biases(members, anchor)
        inputs = [each for each in dict.fromkeys(outside) if not _is_single(each) or each in biases]
        numbers = {node: number for number, node in enumerate([*inputs, *members])}

        def operand(node: Expr) -> Any:
            if isinstance(node, Tuple):
                return tuple(map(operand, node.fields))
            if node in numbers:
                return numbers[node]
            assert isinstance(node, Constant)
            return _Literal(node.checked_type, node._array.tobytes(), node._array.item())

        steps = tuple((key_of(each), tuple(map(operand, each.args))) for each in members)
        op = self._operators.setdefault(steps, Fused(len(inputs), steps))
        with layer((anchor or max(members, key=pattern_of)).origin):
            result = Call(op, [self.done[each] for each in inputs], Attributes())
        return result if members[-1] is last else view(result, last.checked_type.shape)


def fuse(function: Function, most_calls: int | None = None, *, joins_windows: bool = False) -> Function:
    """Run the pass. Afterwards every call is of a `Fused` operator, or is a view."""
    most_calls = most_calls or PassContext.current()._option("relay.FuseOps.max_depth")
    grouping = _Grouping(function, most_calls, joins_windows=joins_windows)
    fuser = _Fuser()
    for group in set(grouping.group_of.values()):
        group.members.sort(key=grouping.position.__getitem__)
    for node in grouping.position:
        found = grouping.group_of.get(node)
        if found is None:
            if all(operand in fuser.done for operand in node._operands):
                fuser.done[node] = rebuilt(node, [fuser.done[operand] for operand in node._operands])
        elif node is found.members[-1]:
            is_fused = isinstance(node, Call) and isinstance(node.op, Fused) and len(found.members) == 1
            operands = [fuser.done[operand] for operand in node._operands] if is_fused else []
            fuser.done[node] = rebuilt(node, operands) if is_fused else fuser.call(found.members, found.anchor)
    result = fuser.done[function]
    assert isinstance(result, Function)
    return result
