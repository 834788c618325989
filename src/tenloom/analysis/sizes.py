"""Works out how each symbolic size is read from the shapes of a function's arguments."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tenloom.arith.linear import Linear, form_of
from tenloom.base.errors import ProgramError, explain
from tenloom.ir.expr import Expr, Var


class SizeSource(NamedTuple):
    """Says that `var = (extent of this dimension - offset) // scale`."""

    var: Var
    argument: int
    dimension: int
    scale: int
    offset: Expr


def size_sources(shapes: Sequence[Sequence[Expr]], scalars: Iterable[Var]) -> list[SizeSource]:
    """Return a source for every size variable that is not a scalar, each after those it uses."""
    known = set(scalars)
    sources: list[SizeSource] = []
    waiting = [(at, dimension, extent) for at, shape in enumerate(shapes) for dimension, extent in enumerate(shape)]
    waiting.sort(key=lambda entry: not isinstance(entry[2], Var))
    while waiting := [entry for entry in waiting if not entry[2].free <= known]:
        for argument, dimension, extent in waiting:
            var, *others = extent.free - known
            form = form_of(extent)
            if not others and var in form.terms and Linear(form.terms[var]).same_as(form.stride(var) or Linear()):
                sources.append(SizeSource(var, argument, dimension, form.terms[var], form.without(var).to_expr()))
                known.add(var)
                break
        else:
            raise ProgramError(
                explain(
                    f"the sizes in `{waiting[0][2]}` cannot be read from the arguments' shapes",
                    "",
                    "Make each size a whole dimension of some argument, or pass it as an argument.",
                )
            )
    return sources
