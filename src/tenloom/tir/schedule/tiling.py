"""Splitting and reordering a block's loops, so that the innermost are those of a tensor intrinsic."""

from tenloom.analysis.labels import reduction_variables
from tenloom.ir.expr import constant_value
from tenloom.ir.stmt import Block, For
from tenloom.ir.visit import statements
from tenloom.tir.schedule.handles import BlockRV, LoopRV
from tenloom.tir.schedule.schedule import Schedule
from tenloom.tir.schedule.tensorize import TensorIntrin


def _tile_of(intrinsic: TensorIntrin) -> list[tuple[int | None, bool]]:
    """Return the extent of each loop of a description, and whether it is a reduction loop."""
    parts = list(statements(intrinsic.desc.body))
    reducing = {var for part in parts if isinstance(part, Block) for var in reduction_variables(part)}
    return [(constant_value(part.extent), part.var in reducing) for part in parts if isinstance(part, For)]


def tile_with_tensor_intrin(
    sch: Schedule, block: BlockRV, intrin_name: str, allow_padding: bool = False
) -> LoopRV | None:
    """Give a block an innermost tile with an intrinsic's extents, and return the tile's first loop, for `tensorize`.

    Each of the intrinsic's loops, from the last, takes the innermost loop of its kind that is left. If one is missing,
    or is no multiple of the extent, nothing changes and None is returned. `allow_padding` uses `pad_einsum` for those.
    """
    intrinsic = TensorIntrin.get(intrin_name)
    assert intrinsic is not None
    site = sch._site(block, BlockRV)
    nest, reducing = [loop.stmt for loop in site.loops], reduction_variables(site.stmt)
    own = [at for at, loop in enumerate(site.loops) if loop.units == [site]]
    factors: dict[int, int] = {}
    for extent, reduces in reversed(_tile_of(intrinsic)):
        alike = [at for at in own if at not in factors and (nest[at].var in reducing) is reduces]
        if not alike or not extent:
            return None
        factors[alike[-1]] = extent
    ragged = [at for at in factors if not site.place.analyzer.holds((nest[at].extent % factors[at]).equal(0))]
    if not factors or (ragged and not allow_padding):
        return None
    with sch._all_or_nothing():
        if ragged:
            multiples = {nest[at].var: factors[at] for at in ragged}
            sch.pad_einsum(
                block, [next((multiples[var] for var in multiples if var is axis.value), 1) for axis in site.stmt.axes]
            )
        loops, tile = sch.get_loops(block), []
        for at, factor in reversed(factors.items()):
            loops[at], inner = sch.split(loops[at], [None, factor])
            tile.append(inner)
        sch.reorder(*loops[own[0] :], *tile)
    return tile[0]
