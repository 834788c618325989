"""Contractions written in Einstein's notation."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tenloom import te
from tenloom.ir import ops
from tenloom.ir.expr import Expr
from tenloom.te import Tensor
from tenloom.topi.sizes import Size, broadcast_shape, greatest, need_same, refuse, same_size, shape_of, shapes
from tenloom.topi.stages import Position, define, spans

__all__ = ["einsum"]

_TERM = r"[A-Za-z]*(?:\.\.\.)?[A-Za-z]*"
# What a symbolic size is taken to be, in choosing which pair to contract first.
_TYPICAL_SIZE = 128


class _Term(NamedTuple):
    tensor: Tensor
    labels: list[str]


def _labels(term: str, unnamed: int) -> list[str]:
    """Return a term's labels. Those of an ellipsis count from its right, so that they broadcast."""
    before, dots, after = term.partition("...")
    return [*before, *(f"e{n}" for n in reversed(range(unnamed if dots else 0))), *after]


def _parse(subscripts: str, operands: Sequence[Tensor]) -> tuple[list[_Term], list[str]]:
    text = "".join(subscripts.split())
    inputs, arrow, output = text.partition("->")
    written = inputs.split(",")
    if len(written) != len(operands) or not all(re.fullmatch(_TERM, term) for term in [*written, output]):
        raise refuse("einsum", f"{subscripts!r} is not an equation for {len(operands)} tensors, like 'ij,jk->ik'")
    unnamed = [each.ndim - len(term.replace("...", "")) for term, each in zip(written, operands, strict=True)]
    terms = [_Term(each, _labels(term, count)) for each, term, count in zip(operands, written, unnamed, strict=True)]
    for term, (tensor, labels) in zip(written, terms, strict=True):
        if len(labels) != tensor.ndim:
            raise refuse("einsum", f"the term {term!r} does not fit {shapes(tensor)}")
    if not arrow:
        output = "..." + "".join(sorted(label for label, n in Counter(inputs).items() if n == 1 and label.isalpha()))
    result = _labels(output, max(unnamed))
    if len(set(result)) < len(result) or not set(result) <= {label for term in terms for label in term.labels}:
        raise refuse("einsum", f"the result of {subscripts!r} must have labels of the operands, each once")
    return terms, result


def _sizes(terms: Sequence[_Term]) -> dict[str, Size]:
    sizes: dict[str, Size] = {}
    for tensor, labels in terms:
        for label, size in zip(labels, shape_of(tensor), strict=True):
            need_same("einsum", f"the label {label}", size, tensor.shape[labels.index(label)], tensor)
            known = sizes.get(label, 1)
            if isinstance(known, Expr) and isinstance(size, Expr) and not same_size(known, size):
                # The larger one, so that the kernel's checks refuse sizes that neither agree nor stretch.
                larger = ops.conditional("select", size.equal(1), known, greatest(known, size))
                sizes[label] = ops.conditional("select", known.equal(1), size, larger)
            else:
                (sizes[label],) = broadcast_shape("einsum", [[known], [size]], *(term.tensor for term in terms))
    return sizes


def _subscript(index: Any, size: Size, whole: Size) -> Any:
    """Return the index along an axis, which is stretched if its size is 1."""
    if isinstance(size, int) or same_size(size, whole):
        return 0 if size == 1 else index
    return ops.conditional("select", size.equal(1), 0, index)


def _contracted(terms: Sequence[_Term], kept: Sequence[str], sizes: Mapping[str, Size]) -> _Term:
    summed = [label for label in dict.fromkeys(label for term in terms for label in term.labels) if label not in kept]
    ks = spans([sizes[label] for label in summed], summed)

    def element(at: Position) -> Any:
        index = dict(zip([*kept, *summed], [*at, *ks], strict=True))
        first, *others = [
            tensor(*(_subscript(index[x], size, sizes[x]) for x, size in zip(labels, shape_of(tensor), strict=True)))
            for tensor, labels in terms
        ]
        product = math.prod(others, start=first)
        return te.sum(product, axis=ks) if ks else product

    return _Term(define([sizes[label] for label in kept], element, "T_einsum", "einsum", kept), list(kept))


def einsum(subscripts: str, *operand: Tensor) -> Tensor:
    """Contract tensors as NumPy's `einsum` does. More than two go a pair at a time, the cheapest first."""
    terms, result = _parse(subscripts, operand)
    sizes = _sizes(terms)

    def labels_of(chosen: Sequence[int]) -> list[str]:
        return list(dict.fromkeys(label for n in chosen for label in terms[n].labels))

    def work(chosen: Sequence[int]) -> int:
        return math.prod(size if isinstance(size := sizes[each], int) else _TYPICAL_SIZE for each in labels_of(chosen))

    while len(terms) > 2:
        pair = min(itertools.combinations(range(len(terms)), 2), key=work)
        rest = [n for n in range(len(terms)) if n not in pair]
        kept = [label for label in labels_of(pair) if label in {*result, *labels_of(rest)}]
        terms = [_contracted([terms[n] for n in pair], kept, sizes), *(terms[n] for n in rest)]
    return _contracted(terms, result, sizes).tensor
