"""Verifies what a block declares: the domains of its axes, and the regions that it reads and writes."""

from collections.abc import Sequence

from tenloom.analysis.accesses import Access, Place, accesses, places
from tenloom.analysis.witnesses import Point, deciding_variables, describe, points, size_samples, value_at
from tenloom.base.errors import BoundsError, ProgramError, explain, user_line
from tenloom.ir import ops
from tenloom.ir.expr import Expr
from tenloom.ir.stmt import HIDES_ACCESSES, Block, Buffer, BufferRegion, Range, Stmt

_Box = tuple[Range, ...]


def line_at(place: Place) -> str:
    """Return the user's line that is nearest to a place."""
    return next((loop.origin for loop in reversed(place.loops) if loop.origin), None) or user_line()


def verify_claims(root: Stmt, start: Place) -> None:
    """Raise if a block in `root` certainly leaves the domain of an axis or a region that it declares."""
    for stmt, place in places(root, start):
        if isinstance(stmt, Block):
            inside = place.inside(stmt)
            _verify_axes(stmt, inside[-1][1])
            if (stmt.reads is not None or stmt.writes is not None) and not stmt.attrs.get(HIDES_ACCESSES):
                _verify_regions(stmt, inside)


def _within(index: Expr, span: Range) -> Expr:
    return ops.all_of([index >= span.min, index < span.min + span.extent])


def _counterexample(claim: Expr, place: Place) -> Point | None:
    """Return a point at which a claim is false, if there is one whatever the sizes are."""
    if place.analyzer.holds(claim):
        return None
    varied = claim.free | deciding_variables(place)
    found = []
    for sizes in size_samples(varied - {loop.var for loop in place.loops}):
        point = next((point for point in points(place, varied, sizes) if value_at(claim, point) == 0), None)
        if point is None:
            return None
        found.append(point)
    return found[0]


def _verify_axes(block: Block, inside: Place) -> None:
    for axis in block.axes:
        value, domain = inside.resolved(axis.var), _resolved(axis.domain, inside)
        if any(loop.var is value and loop.min is domain.min and loop.extent is domain.extent for loop in inside.loops):
            continue
        point = _counterexample(_within(value, domain), inside)
        if point is not None:
            raise BoundsError(
                explain(
                    f"the axis {axis.var} of {block.name} leaves its domain",
                    line_at(inside),
                    f"It is {value_at(value, point)}{describe(point, value.free)}.",
                    f"The domain is {_text(axis.domain)}.",
                    "Correct the domain, or leave those iterations out with T.where.",
                )
            )


def _resolved(span: Range, place: Place) -> Range:
    return Range(ops.as_index(place.resolved(span.min)), ops.as_index(place.resolved(span.extent)))


def _text(span: Range) -> str:
    return f"{span.min}:{span.min + span.extent}"


def _boxes(declared: Sequence[BufferRegion], place: Place) -> dict[Buffer, list[_Box]]:
    """Return declared regions in terms of the loops, and of the buffers beneath views."""
    boxes: dict[Buffer, list[_Box]] = {}
    for each in declared:
        buffer, first = place.cell(each.buffer, [span.min for span in each.region])
        last = place.cell(each.buffer, [span.min + span.extent - 1 for span in each.region])[1]
        boxes.setdefault(buffer, []).append(tuple(Range(a, b - a + 1) for a, b in zip(first, last, strict=True)))
    return boxes


def _verify_regions(block: Block, inside: Sequence[tuple[Stmt, Place]]) -> None:
    body = inside[-1][1]
    reads, writes = (_boxes(declared or (), body) for declared in (block.reads, block.writes))
    for access in (access for stmt, place in inside for access in accesses(stmt, place)):
        if (access.is_inner and access.buffer not in body.homes) or (block.reads, block.writes)[access.writes] is None:
            continue
        boxes = (writes if access.writes else reads).get(access.buffer, [])
        if access.by_address:
            # What a call does with an address is taken on trust.
            if access.buffer not in reads | writes and None not in (block.reads, block.writes):
                raise _undeclared(block, access, f"It passes on {access!r}")
            continue
        if not access.writes and any(_accumulates(each) for each in access.place.blocks[len(body.blocks) - 1 :]):
            if block.writes is None:
                continue
            boxes = [*boxes, *writes.get(access.buffer, [])]
        _verify_covered(block, access, boxes)


def _accumulates(block: Block) -> bool:
    return block.init is not None or any(axis.reduces for axis in block.axes)


def _verify_covered(block: Block, access: Access, boxes: Sequence[_Box]) -> None:
    verb = "writes" if access.writes else "reads"
    if not boxes:
        raise _undeclared(block, access, f"It {verb} {access!r}")
    claim = ops.any_of(
        ops.all_of(
            _within(index, span)
            for index, span in zip(access.indices, box, strict=True)
            if not (index.reads or span.min.reads or span.extent.reads)
        )
        for box in boxes
    )
    point = _counterexample(claim, access.place)
    if point is not None:
        raise _undeclared(block, access, f"It {verb} {access!r}, which is outside them{describe(point, claim.free)}")


def _undeclared(block: Block, access: Access, deed: str) -> ProgramError:
    kind = "writes" if access.writes else "reads"
    declared = [
        f"{each.buffer.name}[{', '.join(map(_text, each.region))}]"
        for each in (block.writes if access.writes else block.reads) or ()
    ]
    return ProgramError(
        explain(
            f"the declared {kind} of {block.name} do not cover its body",
            line_at(access.place),
            f"{deed}. It declares {', '.join(declared) or 'nothing'}.",
            f"Correct T.{kind}, or leave it out to have it inferred.",
        )
    )
