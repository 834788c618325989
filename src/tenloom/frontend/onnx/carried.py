"""Takes any ONNX value through a branch or a loop, which carry only tensors."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tenloom import relay
from tenloom.frontend.data_sizes import SizeReader
from tenloom.frontend.errors import UnsupportedError
from tenloom.frontend.onnx import narrow
from tenloom.frontend.ragged import Ragged, Template, template_of
from tenloom.frontend.sizes import dtype_of, rank_of, shape_of


class Form(NamedTuple):
    """How a value is carried. A sequence goes item by item if it has a `length`, and else as a `Ragged`."""

    kind: str  # "a tensor", "a sequence" or "an empty optional".
    dtype: str | None = None
    length: int | None = None
    template: Template | None = None


def form_of(value: Any) -> Form:
    """Return the narrowest form that holds a value."""
    if value is None:
        return Form("an empty optional")
    if isinstance(value, Ragged):
        return Form("a sequence", dtype_of(value.data), None, value.template)
    if not isinstance(value, list):
        return Form("a tensor", narrow.element_dtype(value))
    is_alike = len(set(map(rank_of, value))) == 1
    template = template_of(list(map(shape_of, value))) if is_alike else None
    return Form("a sequence", dtype_of(value[0]) if value else None, len(value), template)


def widened(a: Form, b: Form) -> Form:
    """Return the form that holds the values of two."""
    if a.kind != b.kind:
        raise UnsupportedError(f"whether it gives {a.kind} or {b.kind} depends on data")
    if a.length == b.length and (a.length is not None or a.kind != "a sequence"):
        return a
    templates = [form.template for form in (a, b) if form.length != 0]
    known = [each for each in templates if each is not None]
    if len(known) < len(templates) or len(set(map(len, known))) > 1:
        raise UnsupportedError("its sequence has a length that depends on data, and items of different ranks")
    return Form(a.kind, a.dtype or b.dtype, None, template_of(known))


def packed(reader: SizeReader, values: Sequence[Any], forms: Sequence[Form]) -> list[relay.Expr]:
    """Return the tensors that stand for some values."""
    tensors: list[relay.Expr] = []
    for value, (kind, dtype, length, template) in zip(values, forms, strict=True):
        if kind != "a sequence":
            tensors += [] if value is None else [narrow.bits_of(value)]
        elif length is not None:
            tensors += value
        else:
            assert dtype is not None and template is not None
            ragged = value if isinstance(value, Ragged) else Ragged.of(reader, value, dtype, template)
            tensors += ragged.data, ragged.shapes
    return tensors


def unpacked(tensors: Sequence[relay.Expr], forms: Sequence[Form]) -> list[Any]:
    """Undo `packed`."""

    def value(form: Form, rest: Iterator[relay.Expr]) -> Any:
        if form.kind != "a sequence":
            return None if form.dtype is None else narrow.from_bits(next(rest), form.dtype)
        if form.length is not None:
            return [next(rest) for _ in range(form.length)]
        return Ragged(next(rest), next(rest), form.template or ())

    remaining = iter(tensors)
    return [value(form, remaining) for form in forms]
