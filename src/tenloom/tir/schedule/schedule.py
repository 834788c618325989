"""`Schedule`: the primitives, as users call them. docs/block-schedules.md says what each refuses."""

from collections.abc import Callable, Sequence
from typing import Any

from tenloom.analysis.regions import block_reads, block_writes
from tenloom.ir.expr import Expr, index_const
from tenloom.ir.stmt import Buffer, LoopKind
from tenloom.ir.visit import substitute
from tenloom.tir.schedule import (
    blockize,
    caching,
    einsum,
    factoring,
    index_tables,
    inlining,
    layout,
    nests,
    placement,
    queries,
    reduction,
    reindexing,
    rolling,
    sampling,
    sequences,
    tensorize,
    unsafe,
)
from tenloom.tir.schedule.arguments import annotation_value, buffer_position, flag, integer, items, number, text
from tenloom.tir.schedule.copies import buffer_of
from tenloom.tir.schedule.handles import BlockRV, ExprRV, LoopRV
from tenloom.tir.schedule.index_map import IndexMap
from tenloom.tir.schedule.instruction import BUFFER_ROLES, VERSION
from tenloom.tir.schedule.padding import decompose_padding
from tenloom.tir.schedule.session import Session, Target, step
from tenloom.tir.schedule.tree import Refusal

BlockLike = BlockRV | str
BufferLike = tuple[str, int] | str | Buffer


def _as_recorded(factors: Sequence[Any]) -> list[Any]:
    return [each if each is None or (isinstance(each, Expr) and each.free) else int(each) for each in factors]


def _versioned(version: int, *attrs: Any) -> list[Any]:
    """Return the attributes that record one version of a primitive."""
    if not 1 <= integer(version, "version") <= VERSION:
        raise Refusal(f"Its version is {version}, and this release has 1 to {VERSION}.", "Use a release that has it.")
    return [*attrs, int(version)] if version > 1 else [*attrs]


class Schedule(Session):
    """Rewrites the loops and blocks of functions, one checked step at a time, and records the steps.

    A step that could change the result raises `ScheduleError` and changes nothing. Where a block is expected, its name
    will do. With `debug_mask="all"`, the verifier runs after each step.
    """

    @step
    def get_block(self, name: str, func_name: str | None = None) -> BlockRV:
        """Return the block of a name. The whole body is the block `root`."""
        function = self._function_named(func_name)
        site = queries.block_named(self._trees[function], text(name, "name"))
        return self._one(BlockRV, "GetBlock", site, [], [str(name), function], made=[site])

    @step
    def get_loops(self, block: BlockLike) -> list[LoopRV]:
        """Return the loops around a block, outermost first, up to the block that holds it."""
        handle, site = self._block(block)
        return self._record("GetLoops", site, [handle], made=site.loops)

    @step
    def get_child_blocks(self, block_or_loop: BlockLike | LoopRV) -> list[BlockRV]:
        """Return the outermost blocks inside a block or a loop."""
        handle, site = self._block_or_loop(block_or_loop)
        return self._record("GetChildBlocks", site, [handle], made=queries.child_blocks(site))

    @step
    def get_producers(self, block: BlockLike) -> list[BlockRV]:
        """Return the blocks that write what a block reads."""
        handle, site = self._block(block)
        return self._record("GetProducers", site, [handle], made=queries.producers(site))

    @step
    def get_consumers(self, block: BlockLike) -> list[BlockRV]:
        """Return the blocks that read what a block writes."""
        handle, site = self._block(block)
        return self._record("GetConsumers", site, [handle], made=queries.consumers(site))

    @step
    def get_output_blocks(self, scope_block: BlockLike, *, version: int = VERSION) -> list[BlockRV]:
        """Return the blocks inside a block, at any depth, that write a buffer from outside it."""
        handle, site = self._block(scope_block)
        return self._record(
            "GetOutputBlocks", site, [handle], _versioned(version), made=queries.output_blocks(site, version)
        )

    @step
    def sample_perfect_tile(
        self, loop: LoopRV, n: int, max_innermost_factor: int = 16, decision: Sequence[int] | None = None
    ) -> list[ExprRV]:
        """Choose `n` factors that multiply to a loop's extent."""
        site, n, most = self._site(loop, LoopRV), integer(n, "n"), integer(max_innermost_factor, "max_innermost_factor")
        given = None if decision is None else [integer(each, "a factor") for each in items(decision, "decision")]
        factors = sampling.perfect_tile(site, n, most, given, self._random())
        return self._record("SamplePerfectTile", site, [loop], [n, most], made=factors, decision=factors)

    @step
    def sample_partitioned_tile(
        self,
        loop: LoopRV,
        n: int,
        partition_pos: int = 0,
        innerpart_factor: int = 1,
        decision: Sequence[int] | None = None,
    ) -> list[ExprRV]:
        """Like `sample_perfect_tile`. The product of the factors from `partition_pos` on has `innerpart_factor`."""
        site = self._site(loop, LoopRV)
        options = (
            integer(n, "n"),
            integer(partition_pos, "partition_pos"),
            integer(innerpart_factor, "innerpart_factor"),
        )
        given = None if decision is None else [integer(each, "a factor") for each in items(decision, "decision")]
        factors = sampling.partitioned_tile(site, *options, given, self._random())
        return self._record("SamplePartitionedTile", site, [loop], options, made=factors, decision=factors)

    @step
    def sample_categorical(
        self, candidates: Sequence[int], probs: Sequence[float], decision: int | None = None
    ) -> ExprRV:
        """Choose one of some integers. The decision is its position."""
        values = [integer(each, "a candidate") for each in items(candidates, "candidates")]
        weights = [float(number(each, "a probability")) for each in items(probs, "probs")]
        given = None if decision is None else integer(decision, "decision")
        chosen = sampling.categorical(values, weights, given, self._random())
        return self._one(
            ExprRV, "SampleCategorical", None, [], [values, weights], made=[values[chosen]], decision=chosen
        )

    @step
    def sample_compute_location(self, block: BlockLike, decision: int | None = None) -> LoopRV:
        """Choose a legal place for `compute_at` to put a block: a consumer's loop, -1 to stay, or -2 to inline."""
        handle, site = self._block(block)
        given = None if decision is None else integer(decision, "decision")
        chosen, loop = sampling.compute_location(site, given, self._random())
        place = loop or Target(self._name_of(site.tree), chosen, "sampled place that is not a loop")
        return self._one(LoopRV, "SampleComputeLocation", site, [handle], made=[place], decision=chosen)

    def _factor(self, factor: Any) -> Expr | None:
        value = self._evaluated(factor)
        if value is None or (isinstance(factor, ExprRV) and value == -1):
            return None
        return value if isinstance(value, Expr) and value.is_index else index_const(integer(value, "a factor"))

    @step
    def split(
        self,
        loop: LoopRV,
        factors: Sequence[int | Expr | None],
        preserve_unit_iters: bool = True,
        disable_predication: bool = False,
    ) -> list[LoopRV]:
        """Replace a loop by one for each factor, outermost first. One factor may be None, to be inferred."""
        site, given = self._site(loop, LoopRV), items(factors, "factors")
        options = flag(preserve_unit_iters, "preserve_unit_iters"), flag(disable_predication, "disable_predication")
        tree, made = nests.split(site, [self._factor(each) for each in given], *options)
        return self._record("Split", site, [loop, *_as_recorded(given)], options, tree=tree, made=made)

    @step
    def loop_partition(
        self, loop: LoopRV, factors: Sequence[int | Expr | None], preserve_unit_iters: bool = True
    ) -> list[LoopRV]:
        """Replace a loop by consecutive loops of these extents. One that is None, or else a last one, has the rest."""
        site, given = self._site(loop, LoopRV), items(factors, "factors")
        preserves = flag(preserve_unit_iters, "preserve_unit_iters")
        tree, made = sequences.loop_partition(site, [self._factor(each) for each in given], preserves)
        return self._record("LoopPartition", site, [loop, *_as_recorded(given)], [preserves], tree=tree, made=made)

    @step
    def merge(self, *loops: LoopRV) -> LoopRV:
        """Replace loops of one range that follow one another by one, which runs each of their bodies."""
        sites = [self._site(loop, LoopRV) for loop in loops]
        tree, made = sequences.merge(sites)
        return self._one(LoopRV, "Merge", sites[0], loops, tree=tree, made=[made])

    @step
    def fuse(self, *loops: LoopRV, preserve_unit_iters: bool = True) -> LoopRV:
        """Replace directly nested loops, given outermost first, by one."""
        sites, preserves = (
            [self._site(loop, LoopRV) for loop in loops],
            flag(preserve_unit_iters, "preserve_unit_iters"),
        )
        tree, made = nests.fuse(sites, preserves)
        return self._one(LoopRV, "Fuse", sites[0], loops, [preserves], tree=tree, made=[made])

    @step
    def reorder(self, *ordered_loops: LoopRV) -> None:
        """Put loops of one nest in the given order. Loops that are not given keep their places."""
        sites = [self._site(loop, LoopRV) for loop in ordered_loops]
        self._record("Reorder", next(iter(sites), None), ordered_loops, tree=nests.reorder(sites) if sites else None)

    @step
    def reorder_block_iter_var(self, block: BlockLike, new_order: Sequence[int]) -> None:
        """List a block's axes in another order, given by their old positions. Its loops stay as they are."""
        handle, site = self._block(block)
        order = [integer(each, "a position") for each in items(new_order, "new_order")]
        self._record("ReorderBlockIterVar", site, [handle, order], tree=layout.reorder_block_axes(site, order))

    @step
    def add_unit_loop(self, block_or_loop: BlockLike | LoopRV) -> LoopRV:
        """Put a loop of one iteration around a block or a loop."""
        handle, site = self._block_or_loop(block_or_loop)
        tree, made = nests.add_unit_loop(site)
        return self._one(LoopRV, "AddUnitLoop", site, [handle], tree=tree, made=[made])

    def _mark(self, name: str, loop: LoopRV, kind: LoopKind, *thread: str) -> None:
        site = self._site(loop, LoopRV)
        self._record(name, site, [loop], thread, tree=nests.mark(site, kind, *thread))

    @step
    def parallel(self, loop: LoopRV) -> None:
        """Share a loop's iterations among the CPU's threads."""
        self._mark("Parallel", loop, LoopKind.PARALLEL)

    @step
    def vectorize(self, loop: LoopRV) -> None:
        """Run a loop's iterations in the lanes of vectors."""
        self._mark("Vectorize", loop, LoopKind.VECTORIZED)

    @step
    def unroll(self, loop: LoopRV) -> None:
        """Write a loop's body out once for each iteration."""
        self._mark("Unroll", loop, LoopKind.UNROLLED)

    @step
    def bind(self, loop: LoopRV, thread_axis: str) -> None:
        """Make each iteration of a loop a GPU block, a thread or a virtual thread."""
        self._mark("Bind", loop, LoopKind.THREAD, text(thread_axis, "thread_axis"))

    def _move(
        self, kind: str, block: BlockLike, loop: LoopRV, preserve_unit_loops: bool, index: int, version: int = 1
    ) -> None:
        handle, site = self._block(block)
        options = flag(preserve_unit_loops, "preserve_unit_loops"), integer(index, "index")
        attrs = _versioned(version, *options)
        target = self._handles.get(loop) if isinstance(loop, LoopRV) else None
        forwards = kind == "ComputeAt"
        if isinstance(target, Target) and isinstance(target.key, int):
            inline = inlining.compute_inline if forwards else inlining.reverse_compute_inline
            tree = inline(site) if target.key == sampling.INLINED else None
        elif forwards:
            tree = placement.compute_at(site, self._site(loop, LoopRV), *options)
        else:
            tree = placement.reverse_compute_at(site, self._site(loop, LoopRV), *options, version)
        self._record(kind, site, [handle, loop], attrs, tree=tree)

    @step
    def compute_at(self, block: BlockLike, loop: LoopRV, preserve_unit_loops: bool = False, index: int = -1) -> None:
        """Move a producer under a loop of its consumers, to compute in each iteration what that one reads."""
        self._move("ComputeAt", block, loop, preserve_unit_loops, index)

    @step
    def reverse_compute_at(
        self,
        block: BlockLike,
        loop: LoopRV,
        preserve_unit_loops: bool = False,
        index: int = -1,
        *,
        version: int = VERSION,
    ) -> None:
        """Move a consumer under a loop of its producer, to use in each iteration what that one wrote."""
        self._move("ReverseComputeAt", block, loop, preserve_unit_loops, index, version)

    @step
    def compute_inline(self, block: BlockLike) -> None:
        """Put a block's expression in place of each read of its buffer."""
        handle, site = self._block(block)
        self._record("ComputeInline", site, [handle], tree=inlining.compute_inline(site))

    @step
    def reverse_compute_inline(self, block: BlockLike) -> None:
        """Fold a block into its producer."""
        handle, site = self._block(block)
        self._record("ReverseComputeInline", site, [handle], tree=inlining.reverse_compute_inline(site))

    def _cache(
        self, kind: str, block: BlockLike, index: int, scope: str, consumer_blocks: Any, version: int
    ) -> BlockRV:
        consumers = [
            self._block(each) for each in items([] if consumer_blocks is None else consumer_blocks, "consumer_blocks")
        ]
        handle, site = self._block(block)
        options = integer(index, "the buffer's index"), text(scope, "storage_scope")
        attrs = _versioned(version, *options)
        primitive = caching.cache_read if kind == "CacheRead" else caching.cache_write
        tree, made = primitive(site, *options, [each for _, each in consumers], version)
        return self._one(BlockRV, kind, site, [handle, [each for each, _ in consumers]], attrs, tree=tree, made=[made])

    @step
    def cache_read(
        self,
        block: BlockLike,
        read_buffer_index: int | str | Buffer,
        storage_scope: str,
        consumer_blocks: Sequence[BlockLike] | None = None,
        *,
        version: int = VERSION,
    ) -> BlockRV:
        """Copy a buffer that a block reads, and make its readers, or only `consumer_blocks`, read the copy."""
        block, index = self._indexed(block, "read", read_buffer_index)
        return self._cache("CacheRead", block, index, storage_scope, consumer_blocks, version)

    @step
    def cache_write(
        self,
        block: BlockLike,
        write_buffer_index: int | str | Buffer,
        storage_scope: str,
        consumer_blocks: Sequence[BlockLike] | None = None,
        *,
        version: int = VERSION,
    ) -> BlockRV:
        """Make a block write a new buffer, which is then copied to the old. `consumer_blocks` read the new one."""
        block, index = self._indexed(block, "write", write_buffer_index)
        return self._cache("CacheWrite", block, index, storage_scope, consumer_blocks, version)

    def _reindex_cache(self, role: str, block: BlockLike, buffer: Any, scope: str, index_map: Any) -> BlockRV:
        handle, index = self._indexed(block, role, buffer)
        site, options = self._site(handle, BlockRV), (index, text(scope, "storage_scope"))
        kept, known = self._index_map(index_map, len(site.stmt.axes))
        tree, made = reindexing.reindex_cache(site, role, *options, known)
        return self._one(BlockRV, f"ReindexCache{role.title()}", site, [handle, kept], options, tree=tree, made=[made])

    @step
    def reindex_cache_read(
        self,
        block: BlockLike,
        read_buffer_index: int | str | Buffer,
        storage_scope: str,
        index_map: IndexMap | Callable[..., Any],
    ) -> BlockRV:
        """Like `cache_read` for this block alone, with a cache that is indexed by a map of the block's axes."""
        return self._reindex_cache("read", block, read_buffer_index, storage_scope, index_map)

    @step
    def reindex_cache_write(
        self,
        block: BlockLike,
        write_buffer_index: int | str | Buffer,
        storage_scope: str,
        index_map: IndexMap | Callable[..., Any],
    ) -> BlockRV:
        """Like `cache_write`, with a cache that is indexed by a map of the block's axes."""
        return self._reindex_cache("write", block, write_buffer_index, storage_scope, index_map)

    @step
    def cache_inplace(
        self, block: BlockLike, read_buffer_index: int | str | Buffer, storage_scope: str
    ) -> list[BlockRV]:
        """Make a block update a copy of a buffer that it reads and writes. Return the copy in and the copy back."""
        handle, index = self._indexed(block, "read", read_buffer_index)
        site, options = self._site(handle, BlockRV), (index, text(storage_scope, "storage_scope"))
        tree, made = caching.cache_inplace(site, *options)
        return self._record("CacheInplace", site, [handle], options, tree=tree, made=made)

    @step
    def cache_index(self, block: BlockLike, storage_scope: str, cse_thresh: int = 0) -> list[BlockRV]:
        """Compute into tables the index expressions that occur at least `cse_thresh` times in a block's loads."""
        handle, site = self._block(block)
        options = text(storage_scope, "storage_scope"), integer(cse_thresh, "cse_thresh")
        tree, made = index_tables.cache_index(site, *options)
        return self._record("CacheIndex", site, [handle], options, tree=tree, made=made)

    def _cache_at(self, role: str, loop: LoopRV, block: BlockLike, buffer: Any, scope: str) -> BlockRV:
        handle, index = self._indexed(block, role, buffer)
        site, options = self._site(handle, BlockRV), (index, text(scope, "storage_scope"))
        primitive = caching.read_at if role == "read" else caching.write_at
        tree, made = primitive(self._site(loop, LoopRV), site, *options)
        return self._one(BlockRV, f"{role.title()}At", site, [loop, handle], options, tree=tree, made=[made])

    @step
    def read_at(
        self, loop: LoopRV, block: BlockLike, read_buffer_index: int | str | Buffer, storage_scope: str
    ) -> BlockRV:
        """Copy, in each iteration of a loop around a block, what the iteration reads of a buffer."""
        return self._cache_at("read", loop, block, read_buffer_index, storage_scope)

    @step
    def write_at(
        self, loop: LoopRV, block: BlockLike, write_buffer_index: int | str | Buffer, storage_scope: str
    ) -> BlockRV:
        """Make a block write a cache, and copy back in each iteration of a loop around it what that one wrote."""
        return self._cache_at("write", loop, block, write_buffer_index, storage_scope)

    @step
    def rolling_buffer(self, block: BlockLike, write_buffer_index: int | str | Buffer) -> None:
        """Keep what a block's overlapping tiles share in a circular buffer, and compute each element once."""
        handle, index = self._indexed(block, "write", write_buffer_index)
        site = self._site(handle, BlockRV)
        tree = rolling.rolling_buffer(site, buffer_of(site, "write", index))
        self._record("RollingBuffer", site, [handle], [index], tree=tree)

    def _indexed(self, block: BlockLike, role: str, buffer: Any) -> tuple[BlockRV, int]:
        """Return a block's handle, and the position of a buffer that may be given by name."""
        handle, site = self._block(block)
        if not isinstance(buffer, str | Buffer):
            return handle, integer(buffer, "the buffer's index")
        regions = (block_reads if role == "read" else block_writes)(site.stmt)
        found = [at for at, each in enumerate(regions) if each.buffer is buffer or each.buffer.name == buffer]
        if len(found) != 1:
            names = ", ".join(each.buffer.name for each in regions)
            raise Refusal(
                f"It does not {role} exactly one buffer {getattr(buffer, 'name', buffer)!r}.", f"It {role}s: {names}."
            )
        return handle, found[0]

    @step
    def reindex(self, block: BlockLike, buffer: BufferLike) -> BlockRV:
        """Copy a buffer through one that the block indexes by its axes alone."""
        handle, site = self._block(block)
        role, index = buffer_position(site, buffer)
        tree, made = reindexing.reindex(site, role, index)
        return self._one(BlockRV, "ReIndex", site, [handle], [index, BUFFER_ROLES.index(role)], tree=tree, made=[made])

    @step
    def decompose_reduction(self, block: BlockLike, loop: LoopRV) -> BlockRV:
        """Run a reduction's init just before a loop. Return the new block; the old one is renamed `_update`."""
        handle, site = self._block(block)
        tree, made = reduction.decompose_reduction(site, self._site(loop, LoopRV))
        return self._one(BlockRV, "DecomposeReduction", site, [handle, loop], tree=tree, made=[made])

    @step
    def decompose_padding(self, block: BlockLike, loop: LoopRV) -> BlockRV:
        """Write a block's padding just before a loop, in a block that is returned. The old one keeps the interior."""
        handle, site = self._block(block)
        tree, made = decompose_padding(site, self._site(loop, LoopRV))
        return self._one(BlockRV, "DecomposePadding", site, [handle, loop], tree=tree, made=[made])

    @step
    def can_decompose_padding(self, block: BlockLike, loop: LoopRV) -> bool:
        """Tell whether `decompose_padding` would be accepted."""
        sites = self._block(block)[1], self._site(loop, LoopRV)
        try:
            decompose_padding(*sites)
        except Refusal:
            return False
        return True

    @step
    def rfactor(self, loop: LoopRV, factor_axis: int, *, version: int = VERSION) -> BlockRV:
        """Give each iteration of a reduction loop a partial result, along a new dimension at `factor_axis`."""
        site, axis = self._site(loop, LoopRV), integer(factor_axis, "factor_axis")
        attrs = _versioned(version, axis)
        tree, made = factoring.rfactor(site, axis, version)
        return self._one(BlockRV, "RFactor", site, [loop], attrs, tree=tree, made=[made])

    @step
    def blockize(self, target: LoopRV | Sequence[BlockLike], preserve_unit_iters: bool = True) -> BlockRV:
        """Wrap a loop and the block inside it in a new block, whose instances are tiles. Or wrap a list of blocks."""
        preserves = flag(preserve_unit_iters, "preserve_unit_iters")
        if isinstance(target, list | tuple):
            blocks = [self._block(each) for each in target]
            tree, made = blockize.group([site for _, site in blocks], preserves)
            site, target = blocks[0][1], [handle for handle, _ in blocks]
        else:
            site = self._site(target, LoopRV)
            tree, made = blockize.blockize(site, preserves)
        return self._one(BlockRV, "Blockize", site, [target], [preserves], tree=tree, made=[made])

    @step
    def tensorize(
        self, block_or_loop: BlockLike | LoopRV, tensor_intrin: str, preserve_unit_iters: bool = True
    ) -> None:
        """Replace a tile by the implementation of the registered intrinsic whose description it matches."""
        handle, site = self._block_or_loop(block_or_loop)
        options = text(tensor_intrin, "tensor_intrin"), flag(preserve_unit_iters, "preserve_unit_iters")
        self._record("Tensorize", site, [handle], options, tree=tensorize.tensorize(site, *options))

    @step
    def annotate(self, block_or_loop: BlockLike | LoopRV, ann_key: str, ann_val: Any) -> None:
        """Attach a value to a block or a loop, such as `pragma_auto_unroll_max_step`."""
        (handle, site), key = self._block_or_loop(block_or_loop), text(ann_key, "ann_key")
        value = annotation_value(ann_val)
        self._record("Annotate", site, [handle, value], [key], tree=queries.annotate(site, key, self._evaluated(value)))

    @step
    def unannotate(self, block_or_loop: BlockLike | LoopRV, ann_key: str, *, version: int = VERSION) -> None:
        """Take a value off a block or a loop."""
        (handle, site), key = self._block_or_loop(block_or_loop), text(ann_key, "ann_key")
        self._record(
            "Unannotate", site, [handle], _versioned(version, key), tree=queries.unannotate(site, key, version)
        )

    @step
    def storage_align(
        self, block: BlockLike, buffer_index: int, axis: int, factor: int, offset: int, *, version: int = VERSION
    ) -> None:
        """Pad a stride of a buffer that a block writes, until `stride % factor == offset`."""
        handle, index = self._indexed(block, "write", buffer_index)
        site, options = (
            self._site(handle, BlockRV),
            (integer(axis, "axis"), integer(factor, "factor"), integer(offset, "offset")),
        )
        attrs = _versioned(version, index, *options)
        tree = layout.storage_align(site, buffer_of(site, "write", index), *options, version)
        self._record("StorageAlign", site, [handle], attrs, tree=tree)

    @step
    def set_scope(self, block: BlockLike, buffer_index: int | str | Buffer, storage_scope: str) -> None:
        """Keep a buffer that a block writes in another kind of memory."""
        handle, index = self._indexed(block, "write", buffer_index)
        site, scope = self._site(handle, BlockRV), text(storage_scope, "storage_scope")
        tree = layout.set_scope(site, buffer_of(site, "write", index), scope)
        self._record("SetScope", site, [handle], [index, scope], tree=tree)

    def _index_map(self, given: Any, rank: int) -> tuple[IndexMap, IndexMap]:
        """Return a map as the trace keeps it, and with the values of its handles put in."""
        if not isinstance(given, IndexMap) and not callable(given):
            raise Refusal(f"index_map is {given!r}.", "Give a function from the old indices to a list of new ones.")
        kept = given if isinstance(given, IndexMap) else IndexMap.from_func(given, rank)
        values = self._values_in(kept)
        return kept, IndexMap(kept.initial_indices, tuple(substitute(index, values) for index in kept.final_indices))

    @step
    def transform_layout(
        self,
        block: BlockLike,
        buffer: BufferLike,
        index_map: IndexMap | Callable[..., Any],
        pad_value: float | IndexMap | Callable[..., Any] | None = None,
        *,
        assume_injective_transform: bool = False,
    ) -> None:
        """Store a buffer's elements where a map sends them.

        Positions that it skips need a `pad_value`, or `assume_injective_transform`, which leaves them unset.
        """
        handle, site = self._block(block)
        role, index = buffer_position(site, buffer)
        target = buffer_of(site, role, index)
        separators: list[int] = []
        if callable(index_map):
            index_map, separators = IndexMap.from_func_with_separators(index_map, len(target.shape))
        kept, known = self._index_map(index_map, len(target.shape))
        pad = layout.padding_of(pad_value, len(known.final_indices))
        gaps = flag(assume_injective_transform, "assume_injective_transform")
        tree = layout.transform_layout(site, target, known, pad, allows_gaps=gaps)
        self._record("TransformLayout", site, [handle, kept], [index, BUFFER_ROLES.index(role), pad, gaps], tree=tree)
        if separators:
            self.set_axis_separator(handle, (role, index), separators)

    @step
    def set_axis_separator(self, block: BlockLike, buffer: BufferLike, axis_separators: Sequence[int] | None) -> None:
        """Merge a buffer's dimensions between separators, so that it has one dimension for each group."""
        handle, site = self._block(block)
        role, index = buffer_position(site, buffer)
        given = items([] if axis_separators is None else axis_separators, "axis_separators")
        separators = [integer(each, "a separator") for each in given]
        tree = layout.set_axis_separator(site, buffer_of(site, role, index), separators)
        self._record("SetAxisSeparator", site, [handle], [index, BUFFER_ROLES.index(role), separators], tree=tree)

    @step
    def transform_block_layout(
        self, block: BlockLike, index_map: IndexMap | Callable[..., Any], *, version: int = VERSION
    ) -> None:
        """Give a block the axes that a map makes of its old ones, and one loop for each."""
        handle, site = self._block(block)
        kept, known = self._index_map(index_map, len(site.stmt.axes))
        attrs = _versioned(version)
        tree = layout.transform_block_layout(site, known, version)
        self._record("TransformBlockLayout", site, [handle, kept], attrs, tree=tree)

    @step
    def pad_einsum(self, block: BlockLike, padding: Sequence[int]) -> None:
        """Round each axis of a sum of products up to a multiple, using copies of its buffers padded with zeros."""
        handle, site = self._block(block)
        multiples = [integer(each, "a multiple") for each in items(padding, "padding")]
        self._record("PadEinsum", site, [handle], [multiples], tree=einsum.pad_einsum(site, multiples))

    @step
    def unsafe_set_dtype(self, block: BlockLike, buffer_index: int | str | Buffer, dtype: str) -> None:
        """Keep a buffer that a block writes in another dtype. Its values are rounded to that, so results may change."""
        handle, index = self._indexed(block, "write", buffer_index)
        site, name = self._site(handle, BlockRV), text(dtype, "dtype")
        tree = unsafe.set_dtype(site, buffer_of(site, "write", index), name)
        self._record("UnsafeSetDType", site, [handle], [index, name], tree=tree)

    @step
    def unsafe_hide_buffer_access(self, block: BlockLike, buf_type: str, buf_index_array: Sequence[int]) -> None:
        """Take some regions out of those that a block lists as "read" or as "write"."""
        (handle, site), role = self._block(block), text(buf_type, "buf_type")
        positions = [integer(each, "a position") for each in items(buf_index_array, "buf_index_array")]
        tree = unsafe.hide_buffer_access(site, role, positions)
        self._record("UnsafeHideBufferAccess", site, [handle, role, positions], tree=tree)

    @step
    def enter_postproc(self) -> None:
        """Mark where the steps begin that `remove_postproc` leaves out of a trace."""
        self._record("EnterPostproc", None, [])
