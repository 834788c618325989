"""Folding a block into its consumers, or into its producer."""

from dataclasses import replace

from tenloom.ir import ops
from tenloom.ir.expr import Expr, Load, Var
from tenloom.ir.stmt import Buffer, Store
from tenloom.ir.visit import loads, rewrite_loads, substitute
from tenloom.tir.schedule import dataflow
from tenloom.tir.schedule.decoding import decode
from tenloom.tir.schedule.dependence import require_no_new_race, written_image
from tenloom.tir.schedule.rewriting import as_element, conjunction, tidy, undecided, with_accesses, within, without_lets
from tenloom.tir.schedule.tree import Refusal, Site, Tree, releasing, removed, shared_loops


def _formula(block: Site) -> Store:
    """Return the one store of a block, with any names that it gives to values written out."""
    body = without_lets(block.stmt.body)
    if block.stmt.init is not None or any(axis.reduces for axis in block.stmt.axes):
        raise Refusal(
            f"The {block} is a reduction, so no one expression gives its value.",
            "Use compute_at or reverse_compute_at.",
        )
    if not isinstance(body, Store) or len(body.indices) != len(body.buffer.shape):
        raise Refusal(f"The body of {block} is not a single store.", "Use compute_at or reverse_compute_at.")
    return body


def _require_hidden(user: Site, buffer: Buffer) -> None:
    if not user.owns(buffer):
        raise Refusal(
            f"{buffer.name} is an output, and would no longer be written.",
            "Use compute_at or reverse_compute_at, which keep it.",
        )


def require_elementwise(unit: Site, buffer: Buffer) -> None:
    """Refuse a unit that reaches a buffer other than one element at a time, by its own name."""
    for access in unit.accesses_of(buffer):
        if access.by_address or any(source is buffer for source, _ in access.place.views.values()):
            raise Refusal(
                f"The {unit} reaches {buffer.name} through a view or an address.", "Take this step before tensorize."
            )


def _axes_at(block: Site, indices: tuple[Expr, ...]) -> tuple[list[Var], dict[Var, Expr]]:
    """Return a variable for each index, and the block's axes in terms of them."""
    cell = [Var("at") for _ in indices]
    analyzer = within(block.scope.place.analyzer, dataflow.axis_loops(block.stmt))
    plain = {index: at for index, at in zip(indices, cell, strict=True) if isinstance(index, Var)}
    axes = [axis.var for axis in block.stmt.axes]
    solved = decode(indices, axes, analyzer, cell) | {var: plain[var] for var in axes if var in plain}
    if len(solved) < len(axes):
        position = ", ".join(map(str, indices))
        raise Refusal(
            f"The indices [{position}] do not determine every axis of {block}.", "Use compute_at or reverse_compute_at."
        )
    return cell, solved


def _position(load: Load) -> list[Expr]:
    if len(load.indices) != len(load.source.shape):
        raise Refusal(f"`{load}` indexes {load.source.name} as if it were flat.", "Give one index for each dimension.")
    return [ops.as_index(index) for index in load.indices]


def _at(cell: list[Var], solved: dict[Var, Expr], position: list[Expr]) -> dict[Var, Expr]:
    values = dict(zip(cell, position, strict=True))
    moved = {var: substitute(value, values) for var, value in solved.items()}
    return {var: value if isinstance(solved[var], Var) else tidy(value) for var, value in moved.items()}


def compute_inline(block: Site) -> Tree:
    """Replace each read of a block's buffer by the expression that the block would have stored."""
    store = _formula(block)
    dataflow.require_function(block)
    buffer, readers = store.buffer, block.readers(store.buffer)
    _require_hidden(block, buffer)
    if len(block.scope.units) == 1:
        raise Refusal("It is the only block in its scope.", "There is nothing to inline it into.")
    cell, solved = _axes_at(block, store.indices)

    def expand(load: Load) -> Expr:
        return as_element(substitute(store.value, _at(cell, solved, _position(load))), buffer.dtype)

    for reader in readers:
        require_elementwise(reader, buffer)
    edits = [(reader, lambda old: with_accesses(old, buffer, expand)) for reader in readers]
    tree = block.tree.edited([*edits, (block, removed), releasing(block, buffer)])
    require_no_new_race(block.scope, tree, block.read)
    return tree


def _only_producer(block: Site) -> tuple[Site, Buffer]:
    produced = {writer: buffer for buffer in block.read for writer in block.writers(buffer)}
    if not produced:
        raise Refusal(f"The {block} has no producer.", "Use compute_inline to fold it into its consumers.")
    producer = max(produced, key=lambda site: site.order)
    for other in produced:
        if other is not producer and shared_loops(other, producer):
            raise Refusal(
                f"The {block} needs both {other} and {producer}, which share a loop.", "Use reverse_compute_at."
            )
    buffer = produced[producer]
    others = [reader for reader in producer.readers(buffer) if reader is not block]
    if others:
        raise Refusal(
            f"The {others[0]} reads {buffer.name} too, which would no longer be written.", "Use reverse_compute_at."
        )
    return producer, buffer


def reverse_compute_inline(block: Site) -> Tree:
    """Make the producer of a block store the block's result in place of its own."""
    store = _formula(block)
    dataflow.require_function(block)
    producer, buffer = _only_producer(block)
    _require_hidden(producer, buffer)
    dataflow.require_plain_path(producer)
    dataflow.require_pure(producer)
    source = _formula(producer)
    reads = [load for load in loads(store.value, *store.indices) if load.source is buffer]
    if len(reads) > 1 or any(load is reads[0] for load in loads(*store.indices)):
        raise Refusal(
            f"An instance of {block} uses more of {buffer.name} than the value of one element.",
            "Use compute_inline on the producer.",
        )
    require_elementwise(block, buffer)
    box = dataflow.instances(block)
    if box is None:
        raise Refusal(f"It cannot be told which instances of {block} run.", "Inline it before reshaping its loops.")

    wanted, written = _position(reads[0]), [ops.as_index(index) for index in source.indices]
    _require_always_read(block, reads[0])
    analyzer = within(producer.scope.place.analyzer, dataflow.axis_loops(producer.stmt))
    values = _at(*_axes_at(block, tuple(wanted)), written)
    values = {var: value if isinstance(value, Var) else analyzer.simplify(value) for var, value in values.items()}
    # Only the elements that the block read lead to a store.
    conditions = [substitute(index, values).equal(at) for index, at in zip(wanted, written, strict=True)]
    conditions += box.holding([values[axis.var] for axis in block.stmt.axes])
    bindings = {axis.var: axis.value for axis in producer.stmt.axes}
    guards = [substitute(each, bindings) for each in undecided(conditions, analyzer)]

    hole = Var("value", buffer.dtype, holds_data=True)
    value = rewrite_loads(store.value, lambda load: hole if load is reads[0] else load)
    value = substitute(value, {**values, hole: as_element(source.value, buffer.dtype)})
    body = Store(store.buffer, tuple(substitute(index, values) for index in store.indices), value)
    predicate = conjunction([producer.stmt.predicate, *guards])
    merged = replace(producer.stmt, body=body, predicate=predicate, reads=None, writes=None)
    tree = block.tree.edited([(producer, lambda old: merged), (block, removed), releasing(producer, buffer)])
    site = tree.find(merged)
    dataflow.require_final_inputs(site)
    require_no_new_race(block.scope, tree, site.read | site.written)
    return tree


def _require_always_read(block: Site, load: Load) -> None:
    """Refuse a block that has instances without an element of its producer, as padding has."""
    for access in dataflow.instance_accesses(block):
        if access.buffer is load.source and access.place.conditions:
            analyzer = within(block.scope.place.analyzer, dataflow.axis_loops(block.stmt))
            producer = block.writers(load.source)[0]
            region = written_image(producer.accesses_of(load.source, writes=True)[0], 0)
            if region is None or not all(map(analyzer.holds, region.holding(access.indices))):
                raise Refusal(
                    f"Some instances of {block} do not read {load.source.name}, so its producer would not run them.",
                    "Use compute_inline on the producer.",
                )
