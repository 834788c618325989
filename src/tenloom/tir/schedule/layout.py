"""Changing where a buffer keeps its elements, and how a block counts its instances."""

import itertools
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any

from tenloom.analysis.sizes import size_sources
from tenloom.analysis.verify import size_variables
from tenloom.analysis.witnesses import variables_of
from tenloom.arith.analyzer import Analyzer, negated
from tenloom.base.errors import ProgramError
from tenloom.ir import ops
from tenloom.ir.expr import ZERO, Expr, Load, Var
from tenloom.ir.stmt import (
    BUFFER_DIM_ALIGN,
    NOTHING,
    Allocate,
    Block,
    BlockAxis,
    Buffer,
    For,
    LoopKind,
    Stmt,
    Store,
    View,
    checked_scope,
)
from tenloom.ir.visit import replace_buffers, substitute
from tenloom.tir.schedule import dataflow
from tenloom.tir.schedule.arguments import number
from tenloom.tir.schedule.dependence import require_no_new_race
from tenloom.tir.schedule.index_map import IndexMap
from tenloom.tir.schedule.inlining import require_elementwise
from tenloom.tir.schedule.rewriting import (
    conjunction,
    from_zero,
    nest,
    relocated,
    tidy,
    with_accesses,
    with_axis_values,
    within,
)
from tenloom.tir.schedule.tree import BlockName, Edit, Refusal, Site, Tree, inserting, step_holding


def _allocation(block: Site, buffer: Buffer) -> Site | None:
    homes = (site for site in block.tree.sites if isinstance(site.stmt, Allocate) and site.encloses(block))
    return next((site for site in homes if buffer in site.stmt.buffers), None)


def own_allocation(block: Site, buffer: Buffer) -> Site:
    """Return where a buffer is allocated, and refuse one that is not."""
    home = _allocation(block, buffer)
    if home is None:
        raise Refusal(
            f"{buffer.name} is an argument or a view, so its storage is not the function's.",
            "Make a copy with cache_write.",
        )
    return home


def _reallocated(block: Site, old: Buffer, new: Buffer) -> Tree:
    return block.tree.edited({own_allocation(block, old): lambda stmt: replace_buffers(stmt, {old: new})})


def set_scope(block: Site, buffer: Buffer, scope: str) -> Tree:
    """Keep a buffer in another kind of memory."""
    if scope == buffer.scope:
        return block.tree
    tree = _reallocated(block, buffer, new := replace(buffer, scope=checked_scope(scope)))
    while views := [
        site
        for site in tree.sites
        if isinstance(site.stmt, View) and site.stmt.source.buffer is new and site.stmt.buffer.scope != scope
    ]:
        view = views[0].stmt
        own = replace(view.buffer, scope=scope)
        tree = tree.replacing(views[0], replace(view, buffer=own, body=replace_buffers(view.body, {view.buffer: own})))
    require_no_new_race(block.scope, tree, [new])
    return tree


def storage_align(block: Site, buffer: Buffer, axis: int, factor: int, offset: int, version: int) -> Tree:
    """Pad the stride of one dimension of a buffer until `stride % factor == offset`."""
    rank = len(buffer.shape)
    if not -rank <= axis < rank:
        raise Refusal(f"The axis is {axis}, and {buffer.name} has {rank} dimensions.", f"Use {-rank} to {rank - 1}.")
    if factor < 1:
        raise Refusal(f"The factor is {factor}.", "Use a positive one.")
    if version > 1 and BUFFER_DIM_ALIGN in block.stmt.attrs:
        raise Refusal(f"It has an annotation {BUFFER_DIM_ALIGN!r} that is not in force.", "Call unannotate first.")
    return _reallocated(block, buffer, buffer._aligned(axis % rank, factor, offset))


def _inverted(
    index_map: IndexMap, shape: Sequence[Expr], tree: Tree, suffix: str
) -> tuple[list[For], list[Expr], list[Expr]]:
    """Return loops over the new shape, the old indices there, and the conditions under which there are any."""
    sizes = size_variables(tree.function)
    for var in variables_of(index_map.final_indices) - sizes - set(index_map.initial_indices):
        raise Refusal(
            f"The index map uses {var}, which is not a size of the function.", "Use only its own arguments and sizes."
        )
    inverse, extents, real = index_map._inverted(shape, tree.analyzer, suffix)
    loops = [For(var, ZERO, extent, NOTHING) for var, extent in zip(inverse.initial_indices, extents, strict=True)]
    return loops, list(inverse.final_indices), real


def padding_of(given: Any, rank: int) -> float | IndexMap | None:
    """Return a `pad_value` as a number, or as a map from the new indices to one integer."""
    at = tuple(Var(f"axis{n}") for n in range(rank))
    value = given.map_indices(at) if isinstance(given, IndexMap) else given(*at) if callable(given) else given
    value = value[0] if isinstance(value, list | tuple) and len(value) == 1 else value
    if not isinstance(value, Expr) or not (value.free or value.reads):
        return None if value is None else number(value, "pad_value")
    if value.reads or not value.is_index or not value.free <= set(at):
        raise Refusal(f"pad_value is `{value}`.", "Give a constant, or integer arithmetic on the new indices.")
    return IndexMap(at, (value,))


def _padding(new: Buffer, loops: list[For], real: list[Expr], pad: float | IndexMap) -> Stmt:
    axes = tuple(BlockAxis(Var(f"v_{loop.var.name}"), from_zero(loop.extent), loop.var) for loop in loops)
    at = tuple(axis.var for axis in axes)
    value = ops.cast(new.dtype, pad.map_indices(at)[0]) if isinstance(pad, IndexMap) else ops.const(pad, new.dtype)
    store = Store(new, at, value)
    return nest(loops, Block(BlockName(f"buffer_{new.name}_padding"), axes, store, negated(conjunction(real))))


def _holder(block: Site, buffer: Buffer) -> Site:
    """Return the statement that holds every use of a buffer whose layout may change."""
    tree, home = block.tree, _allocation(block, buffer)
    if home is None and buffer not in tree.function.params:
        raise Refusal(f"{buffer.name} is a view of another buffer.", "Transform that one, before it is viewed.")
    if buffer.alignments or buffer.strides or (home is not None and buffer in home.stmt.windows):
        raise Refusal(f"{buffer.name} has strides of its own.", "Transform the layout before storage_align.")
    top = tree.sites[0].children[0] if home is None else home
    for unit in top.units:
        require_elementwise(unit, buffer)
    return top


def _relocated(top: Site, old: Buffer, new: Buffer, index_map: IndexMap, *edits: tuple[Site, Edit]) -> Tree:
    def change(stmt: Stmt) -> Stmt:
        return relocated(stmt, old, new, lambda indices: tuple(map(tidy, index_map.map_indices(indices))))

    tree = top.tree.edited([*edits, (top, change)])
    if old in tree.function.params:
        tree = tree.with_signature(params=tuple(new if param is old else param for param in tree.function.params))
        _require_sizes_given(tree)
    return _simplified_accesses(tree, tree.sites, [new])


def transform_layout(
    block: Site, buffer: Buffer, index_map: IndexMap, pad_value: float | IndexMap | None, *, allows_gaps: bool
) -> Tree:
    """Store each element of a buffer at the position that a map gives for it."""
    top = _holder(block, buffer)
    loops, _, real = _inverted(index_map, buffer.shape, block.tree, "axis")
    if real and pad_value is None and not allows_gaps:
        raise Refusal(
            f"The new shape {[loop.extent for loop in loops]} has positions that no element of {buffer.name} goes to.",
            "Give a pad_value for them, or use factors that divide the extents.",
        )
    new = replace(buffer, shape=tuple(loop.extent for loop in loops))
    writers = [unit for unit in top.units if buffer in unit.written]
    if not real or not writers or pad_value is None:
        return _relocated(top, buffer, new, index_map)
    steps, fill = top.steps(), _padding(new, loops, real, pad_value)
    return _relocated(top, buffer, new, index_map, inserting(steps, step_holding(steps, writers[-1]) + 1, fill))


def set_axis_separator(block: Site, buffer: Buffer, separators: Sequence[int]) -> Tree:
    """Merge the dimensions between separators, so that a buffer has one for each group."""
    ends = [0, *separators, len(buffer.shape)]
    if not separators:
        return block.tree
    if ends != sorted(set(ends)):
        raise Refusal(
            f"The separators are {list(separators)}.",
            f"They must rise, and lie between the {len(buffer.shape)} dimensions of {buffer.name}.",
        )
    old, groups = tuple(Var("at") for _ in buffer.shape), [slice(*pair) for pair in itertools.pairwise(ends)]
    index_map = IndexMap(old, tuple(ops.row_major(old[group], buffer.shape[group]) for group in groups))
    new = replace(buffer, shape=tuple(tidy(ops.product(buffer.shape[group])) for group in groups))
    return _relocated(_holder(block, buffer), buffer, new, index_map)


def reorder_block_axes(block: Site, order: Sequence[int]) -> Tree:
    """List a block's axes in another order. Its loops stay as they are."""
    old: Block = block.stmt
    if sorted(order) != list(range(len(old.axes))):
        raise Refusal(f"The order is {list(order)}.", f"Give the position of each of its {len(old.axes)} axes once.")
    axes = tuple(old.axes[position] for position in order)
    for position, axis in enumerate(axes):
        for later in axes[position:]:
            if later.var in axis.domain.min.free | axis.domain.extent.free:
                raise Refusal(f"The domain of {axis.var} depends on {later.var}.", "Keep those two in their order.")
    return block.tree.replacing(block, replace(old, axes=axes))


def _require_sizes_given(tree: Tree) -> None:
    params = tree.function.params
    shapes = [param.shape if isinstance(param, Buffer) else () for param in params]
    scalars = [param for param in params if isinstance(param, Var)]
    try:
        known = {*scalars, *(size.var for size in size_sources(shapes, scalars))}
    except ProgramError:
        known = set()
    for var in variables_of(size for shape in shapes for size in shape) - known:
        raise Refusal(f"No argument's shape would say what {var} is.", "Pass it as an argument, or transform a cache.")


def _simplified_accesses(tree: Tree, sites: Iterable[Site], buffers: Collection[Buffer]) -> Tree:
    """Drop the quotients and remainders that the axes' domains decide, such as those of a tile."""

    def simplifying(analyzer: Analyzer) -> Edit:
        def position(indices: tuple[Expr, ...]) -> tuple[Expr, ...]:
            return tuple(
                new if at.is_index and (new := analyzer.simplify(at)).depth < at.depth and new.free else at
                for at in indices
            )

        def edit(store: Stmt) -> Stmt:
            for buffer in buffers:
                store = with_accesses(
                    store,
                    buffer,
                    lambda load: Load(load.source, position(load.indices)),
                    lambda old: replace(old, indices=position(old.indices)),
                )
            return store

        return edit

    stores = [site for site in sites if isinstance(site.stmt, Store) and (site.read | site.written) & set(buffers)]
    return tree.edited([(site, simplifying(site.place.analyzer)) for site in stores])


def transform_block_layout(block: Site, index_map: IndexMap, version: int) -> Tree:
    """Give a block the axes that a map makes of its old ones, and one loop for each."""
    dataflow.require_function(block)
    old: Block = block.stmt
    if old.init is not None:
        dataflow.require_accumulating(block)
    box = dataflow.instances(block)
    top = block.loops[0] if block.loops else block
    if top.units != [block] or box is None or dataflow.restrictions(block, box):
        raise Refusal(
            f"The {block} does not run over its whole domain in loops of its own.", "Take this step before moving it."
        )
    if any(loop.stmt.kind is not LoopKind.SERIAL or loop.stmt.pragmas for loop in block.loops):
        raise Refusal(
            f"A loop of {block} is marked, which the new loops could not keep.", "Mark loops after this step."
        )
    own = {axis.var for axis in old.axes}
    if any(axis.domain.min is not ZERO or not own.isdisjoint(axis.domain.extent.free) for axis in old.axes):
        raise Refusal(f"The axes of {block} do not each count from zero on their own.", "Use split, fuse and reorder.")
    loops, values, real = _inverted(index_map, [axis.domain.extent for axis in old.axes], block.tree, "ax")
    if real:
        raise Refusal("The map leaves gaps in the new axes.", "Use factors that divide the extents, or use split.")
    axes = []
    for n, (loop, index) in enumerate(zip(loops, index_map.final_indices, strict=True)):
        pairs = zip(index_map.initial_indices, old.axes, strict=True)
        kinds = {axis.reduces for var, axis in pairs if var in index.free}
        if len(kinds) > 1:
            raise Refusal(f"The new axis `{index}` mixes spatial and reducing axes.", "Keep the two kinds apart.")
        axes.append(BlockAxis(Var(f"v{n}"), from_zero(loop.extent), loop.var, True in kinds))
    renamed = {loop.var: axis.var for loop, axis in zip(loops, axes, strict=True)}
    inside = {axis.var: substitute(value, renamed) for axis, value in zip(old.axes, values, strict=True)}
    starts = {axis.var: ZERO for axis in axes if axis.reduces}
    analyzer = within(block.tree.analyzer, dataflow.axis_loops(replace(old, axes=tuple(axes))))
    if not all(analyzer.holds(substitute(inside[axis.var], starts).equal(0)) for axis in old.axes if axis.reduces):
        raise Refusal(
            "The reduction would not start with its first term.", "Map the start of each reducing axis to zero."
        )
    new = replace(with_axis_values(old, inside), axes=tuple(axes), predicate=conjunction([]))
    tree = block.tree.replacing(top, nest(loops, new))
    if version == 1:
        return tree
    moved = next(site for site in tree.sites if site.stmt is new)
    return _simplified_accesses(tree, filter(moved.encloses, tree.sites), block.read | block.written)
