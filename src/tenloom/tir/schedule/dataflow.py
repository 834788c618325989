"""When a block is a plain function of its inputs, so that it may be moved, repeated or inlined."""

from collections.abc import Sequence
from dataclasses import replace

from tenloom.analysis.accesses import Access, accesses
from tenloom.analysis.dependence import is_one_to_one
from tenloom.analysis.labels import is_reduction, over_domain
from tenloom.analysis.witnesses import variables_of
from tenloom.arith.linear import form_of
from tenloom.arith.spans import Span
from tenloom.ir import ops
from tenloom.ir.calls import has_effects
from tenloom.ir.expr import Expr, Var
from tenloom.ir.stmt import NOTHING, Allocate, Block, Buffer, For, Range, Seq, sequence
from tenloom.ir.visit import children, expressions, own_expressions, substitute
from tenloom.tir.schedule.dependence import determined_loops, holds_first_if_ever, is_covered, sets_before_reading
from tenloom.tir.schedule.images import Image, image
from tenloom.tir.schedule.rewriting import mentioned_within
from tenloom.tir.schedule.tree import Refusal, Site, shared_loops


def span_of(domain: Range) -> Span:
    """Return the first and last value of a range."""
    return Span(form_of(domain.min), form_of(domain.min) + form_of(domain.extent) - 1)


def axis_loops(block: Block) -> list[For]:
    """Return a loop over the domain of each axis."""
    return [For(axis.var, axis.domain.min, axis.domain.extent, NOTHING) for axis in block.axes]


def instance_accesses(site: Site) -> list[Access]:
    """Return a block's accesses in terms of its axes, which stand as the outermost loops around them."""
    place = over_domain(site.stmt, site.scope.place.analyzer)
    return [access for access in accesses(sequence(children(site.stmt)), place) if not access.is_inner]


def binding_variables(block: Block, *, reduces: bool) -> frozenset[Var]:
    """Return the variables that move a block along its reducing axes, or along its spatial ones."""
    return variables_of(axis.value for axis in block.axes if axis.reduces is reduces)


def reduction_loops(site: Site) -> list[Site]:
    """Return the loops that move a block along a reducing axis."""
    reducing = binding_variables(site.stmt, reduces=True)
    return [loop for loop in site.loops if loop.stmt.var in reducing]


def instances(site: Site) -> Image | None:
    """Return exactly the values that a block's axes take, if that can be said."""
    values = [axis.value for axis in site.stmt.axes]
    return image(values, [site.stmt.predicate], [loop.stmt for loop in site.loops], site.scope.place.analyzer)


def runs_once(site: Site, outermost: Site) -> bool:
    """Tell whether the loops from `outermost` inwards run no instance of a block twice."""
    loops = [loop.stmt.var for loop in site.loops[site.loops.index(outermost) :]]
    values = [site.place.resolved(axis.value) for axis in site.stmt.axes]
    return is_one_to_one(values, site.place.where(site.stmt.predicate), loops)


def takes_first_step(site: Site, loops: Sequence[Site]) -> bool:
    """Tell whether a block's predicate lets it run where some loops start, if it ever runs in them."""
    starts = {loop.stmt.var: loop.stmt.min for loop in loops}
    return all(
        holds_first_if_ever(part, starts) or site.place.analyzer.holds(site.place.resolved(substitute(part, starts)))
        for part in ops.conjuncts(site.stmt.predicate)
    )


def starts_with_init(site: Site) -> bool:
    """Tell whether each element's reduction runs its init before any other step, and each step once."""
    loops = reduction_loops(site)
    starts = {loop.stmt.var: loop.stmt.min for loop in loops}
    analyzer = site.place.analyzer
    reducing = [axis for axis in site.stmt.axes if axis.reduces]
    if not all(analyzer.holds(substitute(axis.value, starts).equal(axis.domain.min)) for axis in reducing):
        return False
    if not binding_variables(site.stmt, reduces=False).isdisjoint(starts):
        # A loop that does both was fused. Its elements all have a first step if the axes still fill a box.
        box = instances(site)
        if box is None or box.conditions:
            return False
    return not loops or (takes_first_step(site, loops) and runs_once(site, loops[0]))


def impurity(site: Site) -> str | None:
    """Say why a unit's elements are not each a function of its inputs alone, if they are not."""
    block = site.stmt
    if not isinstance(block, Block) or site.parent is None:
        return "it is not a block with axes"
    if not mentioned_within(block).isdisjoint(loop.stmt.var for loop in site.loops):
        return "it uses a loop variable directly, not through an axis"
    if any(expr.reads for expr in own_expressions(block)):
        return "its axes or its predicate depend on data"
    effects = any(map(has_effects, expressions(block)))
    found = instance_accesses(site)
    if any(access.by_address and not access.place.views for access in found) or (effects and not site.written):
        return "it makes a call whose effect is not known"
    spatial = {axis.var for axis in block.axes if not axis.reduces}
    reducing = {axis.var for axis in block.axes if axis.reduces}
    for buffer in site.written:
        own = [access for access in found if access.buffer is buffer]
        if len(site.writers(buffer)) > 1:
            return f"it is not the only writer of {buffer.name}"
        if not spatial <= determined_loops(own, 0):
            return f"two values of a spatial axis may touch one element of {buffer.name}"
        if reducing and block.init is None:
            return "it has a reducing axis and no init"
        if not reducing.isdisjoint(variables_of(index for access in own for index in access.indices)):
            return f"a reducing axis chooses the element of {buffer.name}"
        if not sets_before_reading(own, len(spatial)):
            return f"it reads elements of {buffer.name} that it has not set"
    if reducing and not starts_with_init(site):
        return "its loops do not run the init first and each step once"
    return None


def require_pure(site: Site) -> None:
    """Refuse a block that is neither a complete block nor a reduction block."""
    why = impurity(site)
    if why is not None:
        raise Refusal(
            f"The {site} is neither a complete block nor a reduction block: {why}.",
            "The step needs a block that alone defines each element that it writes. If an earlier step, such as "
            "decompose_reduction, changed the block, take this one first.",
        )


def require_accumulating(site: Site) -> None:
    """Refuse a block that is not a reduction whose steps may come in any order."""
    if site.stmt.init is None or not any(axis.reduces for axis in site.stmt.axes):
        raise Refusal(f"The {site} is not a reduction block.", "It needs a reducing axis and an init.")
    require_pure(site)
    if not is_reduction(site.stmt):
        raise Refusal(
            f"The steps of {site} cannot be regrouped.",
            "Write the update as `C[...] = C[...] op value`, with +, *, min, max, &, | or ^.",
        )


def require_plain_path(site: Site) -> None:
    """Refuse a block or loop that stands under anything but loops."""
    for above in site.ancestors:
        at_top = isinstance(above.stmt, Allocate) and not above.loops and not above.stmt.windows
        if not at_top and (not isinstance(above.stmt, For | Seq) or above.units[:1] == [above]):
            raise Refusal(
                f"The {site} stands under {above}, which the step cannot carry along.",
                "Use T.where for a condition, and allocate buffers at the top of the function or block.",
            )


def _varying_loops(reader: Site, buffer: Buffer, *, moved: bool) -> set[Site]:
    """Return the loops around a reader during which an element that it reads may yet change."""
    writers = [writer for writer in reader.writers(buffer) if writer is not reader]
    for writer in writers:
        if writer.order > reader.order:
            raise Refusal(
                f"The {reader} reads {buffer.name} before {writer} writes it.",
                "The step needs every producer of the block to come before it.",
            )
    near = [writer for writer in writers if shared_loops(reader, writer)]
    if not near:
        return set()
    loops = max((shared_loops(reader, writer) for writer in near), key=len)
    writes = [access for writer in near for access in writer.accesses_of(buffer, writes=True)]
    # Otherwise an unwritten element holds nothing, so a program that means anything has written it already.
    if moved or len(writers) > 1 or not reader.owns(buffer):
        for read in reader.accesses_of(buffer, writes=False):
            if not is_covered(read, writes):
                raise Refusal(
                    f"Under {loops[-1]}, {reader} may read elements of {buffer.name} that are not yet computed.",
                    "Choose a loop further out.",
                )
    if len(writers) == 1 and impurity(near[0]) is None:
        return {*reduction_loops(near[0]), *varying_loops(near[0])}.intersection(loops)
    fixed = set[Var]()
    for depth in sorted({len(shared_loops(reader, writer)) for writer in near}):
        inside = [each for writer in near if loops[depth - 1].encloses(writer) for each in writer.accesses_of(buffer)]
        start = max([0, *(d for writer in near if (d := len(shared_loops(reader, writer))) < depth)])
        fixed |= determined_loops(inside, start)
    return {loop for loop in loops if loop.stmt.var not in fixed}


def varying_loops(site: Site, *, moved: bool = False) -> set[Site]:
    """Return the loops around a block during which its inputs may yet change, as partial sums do."""
    inputs = sorted(site.read - site.written, key=lambda buffer: buffer.name)
    return set().union(*(_varying_loops(site, buffer, moved=moved) for buffer in inputs))


def require_final_inputs(site: Site, *, moved: bool = False) -> None:
    """Refuse a block unless the last run of each of its instances sees the final value of its inputs."""
    used = variables_of(own_expressions(site.stmt))
    for loop in sorted(varying_loops(site, moved=moved), key=lambda loop: loop.order):
        readers = [reader for buffer in site.written for reader in site.readers(buffer) if loop.encloses(reader)]
        gathers = any(index.reads for access in site.accesses for index in access.indices)
        if loop.stmt.var in used or readers or gathers:
            raise Refusal(
                f"Under {loop}, {site} sees partial results, and no later iteration corrects what it makes of them.",
                "Choose a loop outside the reduction.",
            )


def require_function(site: Site) -> None:
    """Refuse a block unless everything that reads its elements sees one function of its inputs' final values."""
    require_plain_path(site)
    require_pure(site)
    require_final_inputs(site)
    for buffer in site.written:
        for reader in site.readers(buffer):
            if reader.order < site.order:
                raise Refusal(
                    f"The {reader} reads {buffer.name} before {site} writes it.",
                    "The step needs every consumer of the block to come after it.",
                )
            if shared_loops(reader, site) and isinstance(reader.stmt, Block):
                _require_final_for(reader, buffer)


def _require_final_for(reader: Site, buffer: Buffer) -> None:
    used = variables_of(own_expressions(reader.stmt))
    for loop in _varying_loops(reader, buffer, moved=False):
        if loop.stmt.var in used or impurity(reader) is not None:
            raise Refusal(
                f"Under {loop}, {reader} uses partial results in {buffer.name}.",
                "Leave their producer where it is.",
            )
        require_final_inputs(reader)


def require_ready(reader: Site, buffer: Buffer) -> None:
    """Refuse unless a reader still finds its elements of a buffer computed, now that their writer has moved."""
    if _varying_loops(reader, buffer, moved=True):
        raise Refusal(f"The {reader} would read partial results in {buffer.name}.", "Choose a loop further out.")


def restrictions(site: Site, box: Image) -> list[Expr]:
    """Return the conditions on a block's axes, beyond their domains, under which they are in `box`."""
    analyzer = site.scope.place.analyzer
    for axis in site.stmt.axes:
        analyzer = analyzer.within(axis.var, axis.domain.min, axis.domain.extent)
    return [each for each in box.holding([axis.var for axis in site.stmt.axes]) if not analyzer.holds(each)]


def reduction_restrictions(site: Site) -> list[Expr] | None:
    """Like `restrictions`, for the reducing axes alone. None unless every element takes the same steps."""
    block, loops = site.stmt, [loop.stmt for loop in reduction_loops(site)]
    moving, axes = {loop.var for loop in loops}, tuple(axis for axis in block.axes if axis.reduces)
    conditions = [part for part in ops.conjuncts(block.predicate) if not moving.isdisjoint(part.free)]
    box = image([axis.value for axis in axes], conditions, loops, site.scope.place.analyzer)
    if box is None or not moving.isdisjoint(binding_variables(block, reduces=False)):
        return None
    reducing = Site(replace(block, axes=axes), site.parent, site.tree, site.order)
    found = restrictions(reducing, box)
    return found if variables_of(found).isdisjoint(loop.stmt.var for loop in site.loops) else None
