"""Reverse-mode differentiation of graphs. An operator's gradient follows from its tensor expressions."""

import functools
import inspect
from collections.abc import Callable, Collection, Sequence
from typing import Any

from tenloom.base import dtypes
from tenloom.base.errors import ProgramError, TenloomError, explain
from tenloom.base.extensions import note_registration
from tenloom.relay.control import flat_tuple
from tenloom.relay.expr import Attributes, Call, Expr, If, Tuple, TupleGetItem, Var, layer
from tenloom.relay.gradient_rules import RULES, GradientRule
from tenloom.relay.inference import CallKey, flattened, key_of, placeholders
from tenloom.relay.macros import expanded
from tenloom.relay.op.creation import ones, zeros
from tenloom.relay.operator import Operator, get_operator
from tenloom.relay.types import TensorType, TupleType, Type, nested, tensor_types
from tenloom.relay.visit import post_order
from tenloom.te.define import compute
from tenloom.te.gradients.reverse import adjoints_of
from tenloom.te.tensor import Tensor
from tenloom.te.tensor import post_order as stages_of

# One for each tensor within a value. None stands for zeros.
Adjoints = list[Expr | None]

_REMEMBERED_OPERATORS = 1024
_rules = dict(RULES)


def register_gradient(op: Operator | str) -> Callable[[GradientRule], GradientRule]:
    """Give an operator a gradient in place of the derived one: `rule(call, adjoint)` lists its arguments' adjoints."""
    operator = op if isinstance(op, Operator) else get_operator(op)

    def register(rule: GradientRule) -> GradientRule:
        note_registration()
        _rules[operator] = rule
        return rule

    return register


class _Gradient(Operator):
    """The adjoint of one tensor among a call's arguments, from the adjoints of some of its results.

    Of the arguments' tensors and then those adjoints, it takes only the ones that it `reads`, by number.
    """

    def __init__(self, key: CallKey, position: int, results: tuple[int, ...]) -> None:
        self._key, self._position, self._results = key, position, results
        whole = TupleType(key.types)
        self._inputs_like = list(flattened(placeholders(whole, "input")))
        outputs = self._forward(self._inputs_like)
        self._all_like = [*self._inputs_like, *(placeholders(_type(outputs[at]), f"head{at}") for at in results)]
        found = self._backward(self._all_like)
        stages = set(stages_of([] if found is None else [found.op]))
        self.is_zero, self.reads = found is None, [at for at, each in enumerate(self._all_like) if each.op in stages]
        names = [f"operand{at}" for at in self.reads]

        def from_operands(**operands: Tensor) -> Any:
            return self._backward([operands.get(f"operand{at}", each) for at, each in enumerate(self._all_like)])

        parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names]
        # As attributes, these tell one gradient from another when graphs are printed or compared.
        shapes = tuple(each.shape for each in self._inputs_like)
        about = {"position": position, "results": results, "shapes": shapes, "forward": tuple(key.attrs.items())}
        parameters += [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=x) for name, x in about.items()]
        vars(from_operands)["__signature__"] = inspect.Signature(parameters)
        super().__init__(f"gradient({key.op.name})", from_operands)

    def _all_attributes(self, attrs: Attributes) -> list[Attributes]:
        return self._key.op._all_attributes(self._key.attrs)

    def _forward(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        return list(flattened(self._key.op._apply(nested(TupleType(self._key.types), iter(inputs)), self._key.attrs)))

    def _backward(self, tensors: Sequence[Tensor]) -> Tensor | None:
        count = len(self._inputs_like)
        inputs, heads = list(tensors[:count]), tensors[count:]
        # In a fused group, one tensor may be several arguments, or be computed from another.
        source = inputs[self._position]
        inputs[self._position] = compute(source.shape, lambda *at: source(*at), source.name)
        outputs = self._forward(inputs)
        pairs = [(outputs[at], head) for at, head in zip(self._results, heads, strict=True)]
        return adjoints_of(pairs, [inputs[self._position]])[0]


_gradient_operator = functools.lru_cache(_REMEMBERED_OPERATORS)(_Gradient)


def _type(tensor: Tensor) -> TensorType:
    return TensorType(tensor.shape, tensor.dtype)


def _kinds(value: Expr) -> list[TensorType]:
    return list(tensor_types(value.checked_type))


def _has_floats(value: Expr) -> bool:
    return any(kind.dtype in dtypes.FLOATS for kind in _kinds(value))


def _assembled(whole: Type, adjoints: Adjoints) -> Expr:
    """Return some adjoints as one value of a type."""

    def value(part: Any) -> Expr:
        return Tuple(map(value, part)) if isinstance(part, list) else part

    pairs = zip(adjoints, tensor_types(whole), strict=True)
    return value(nested(whole, (zeros(kind.shape, kind.dtype) if each is None else each for each, kind in pairs)))


def _always_evaluated(root: Expr, known: dict[Expr, set[Expr]]) -> set[Expr]:
    """Return the nodes that a value needs whichever branches are taken."""
    if root not in known:
        found, pending = set[Expr](), [root]
        while pending:
            if (node := pending.pop()) in found:
                continue
            found.add(node)
            if isinstance(node, If):
                found |= _always_evaluated(node.true_branch, known) & _always_evaluated(node.false_branch, known)
            pending += [node.cond] if isinstance(node, If) else node._operands
        known[root] = found
    return known[root]


class _Backward:
    """The adjoints within a graph or one branch of it. They go no further back than `ends`."""

    def __init__(self, active: set[Expr], inputs: Collection[Expr], ends: Collection[Expr] = ()) -> None:
        self._active, self._inputs, self._ends = active, inputs, ends
        self.adjoints: dict[Expr, Adjoints] = {}

    def _add(self, node: Expr, shares: Sequence[Expr | None], start: int = 0) -> None:
        if node not in self._active:
            return
        kinds = _kinds(node)
        for at, share in enumerate(shares, start):
            if share is not None and kinds[at].dtype in dtypes.FLOATS:
                totals = self.adjoints.setdefault(node, [None] * len(kinds))
                totals[at] = share if (total := totals[at]) is None else total + share

    def run(self, root: Expr, heads: Adjoints) -> dict[Expr, Adjoints]:
        self._add(root, heads)
        for node in reversed(post_order(root, lambda each: each in self._active and each not in self._ends)):
            if node not in self.adjoints or self._active.isdisjoint(node._operands):
                continue
            adjoints = self.adjoints[node]
            if isinstance(node, Call):
                with layer(node.origin):
                    self._through_call(node, adjoints)
            elif isinstance(node, Tuple):
                shares = iter(adjoints)
                for field in node.fields:
                    self._add(field, [next(shares) for _ in _kinds(field)])
            elif isinstance(node, TupleGetItem):
                before = TupleType(node.tuple_value.checked_type.fields[: node.index])
                self._add(node.tuple_value, adjoints, len(list(tensor_types(before))))
            elif isinstance(node, If):
                self._through_branches(node, adjoints, root)
            else:
                what = f"an imported {getattr(node, 'name', type(node).__name__)} has no gradient"
                raise ProgramError(explain(what, getattr(node, "origin", "")))
        return self.adjoints

    def _through_call(self, call: Call, adjoints: Adjoints) -> None:
        if call.op in _rules:
            self._by_rule(call, adjoints)
            return
        heads = {at: each for at, each in enumerate(adjoints) if each is not None}
        leaves = [(arg, at, leaf) for arg in call.args for at, leaf in enumerate(flat_tuple(arg).fields)]
        operands = [*(leaf for *_, leaf in leaves), *heads.values()]
        for position, (arg, at, leaf) in enumerate(leaves):
            if (leaf if isinstance(arg, Tuple) and leaf in set(arg.fields) else arg) not in self._active:
                continue
            try:
                op = _gradient_operator(key_of(call), position, tuple(heads)) if _has_floats(leaf) else None
            except TenloomError as error:
                raise ProgramError(explain(f"cannot differentiate {call.op.name}", call.origin, str(error))) from error
            if op is not None and not op.is_zero:
                self._add(arg, [op(*(operands[each] for each in op.reads))], at)

    def _by_rule(self, call: Call, adjoints: Adjoints) -> None:
        shares = _rules[call.op](call, _assembled(call.checked_type, adjoints))
        if isinstance(shares, Expr) or len(shares) != len(call.args):
            what = f"the gradient of {call.op.name} must be a list, with a value or None for each of its arguments"
            raise ProgramError(explain(what, call.origin))
        for arg, share in zip(call.args, shares, strict=True):
            if share is not None and arg in self._active:
                if share.checked_type != arg.checked_type:
                    what = f"the gradient of {call.op.name} gives {share.checked_type} for {arg.checked_type}"
                    raise ProgramError(explain(what, call.origin))
                self._add(arg, flat_tuple(share).fields)

    def _through_branches(self, node: If, adjoints: Adjoints, root: Expr) -> None:
        """What only one branch evaluates is differentiated inside a branch too, so that it never runs needlessly."""
        ends = {*_always_evaluated(root, {}), *self._inputs, *self._ends}
        sides = [_Backward(self._active, self._inputs, ends).run(side, adjoints) for side in node._operands[1:]]
        for end in dict.fromkeys(each for side in sides for each in side if each in ends):
            nothing: Adjoints = [None] * len(_kinds(end))
            values = [_assembled(end.checked_type, side.get(end, nothing)) for side in sides]
            self._add(end, flat_tuple(If(node.cond, *values)).fields)


def gradient(output: Expr, inputs: Expr | Sequence[Expr], head: Expr | None = None) -> list[Expr]:
    """Return the gradient of `sum(output * head)` for each input, which may be any value of the graph.

    The head has the output's type, and is ones by default. Integers, and what the output does not depend on, get zeros.
    """
    listed = list(inputs) if isinstance(inputs, Sequence) else [inputs]
    for each in (output, *listed, *([] if head is None else [head])):
        if not isinstance(each, Expr):
            raise ProgramError.here(f"gradient: a {type(each).__name__} is not a value of a graph")
    output, *listed = expanded(Tuple([output, *listed])).fields
    kinds = _kinds(output)
    if head is not None and head.checked_type != output.checked_type:
        raise ProgramError.here(f"gradient: the head is {head.checked_type}, but the output is {output.checked_type}")
    heads: Adjoints = [*([ones(kind.shape, kind.dtype) for kind in kinds] if head is None else flat_tuple(head).fields)]
    active = set(filter(_has_floats, listed))
    for node in post_order(output):
        if not isinstance(node, Var) and not active.isdisjoint(node._operands) and _has_floats(node):
            active.add(node)
    found = _Backward(active, set(listed)).run(output, heads)
    return [_assembled(each.checked_type, found.get(each, [None] * len(_kinds(each)))) for each in listed]
