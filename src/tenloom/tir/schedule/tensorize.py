"""Tensor intrinsics: a description of a tile's computation, and the code to put in its place."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from tenloom.analysis.accesses import without_blocks
from tenloom.analysis.regions import block_reads, block_writes
from tenloom.analysis.witnesses import variables_of
from tenloom.arith.analyzer import Analyzer
from tenloom.base.errors import ProgramError
from tenloom.ir.equality import parts_of
from tenloom.ir.expr import ONE, Expr, IntImm, Load
from tenloom.ir.stmt import (
    NOTHING,
    ROOT_ATTRS,
    Block,
    Buffer,
    BufferRegion,
    Evaluate,
    For,
    If,
    Let,
    PrimFunc,
    Range,
    Stmt,
    Store,
    View,
)
from tenloom.ir.visit import buffers_written, loads, replace_buffers, substitute, substitute_in
from tenloom.tir.matching import Matcher
from tenloom.tir.schedule.blockize import blockize
from tenloom.tir.schedule.tree import Refusal, Site, Tree, with_fresh_keys

_registered: dict[str, TensorIntrin] = {}


@dataclass(frozen=True, eq=False)
class TensorIntrin:
    """Two functions over the same buffers: `desc` says what is computed, and `impl` is trusted to compute it."""

    desc: PrimFunc
    impl: PrimFunc

    def __post_init__(self) -> None:
        def signature(function: PrimFunc) -> list[tuple[str, int]] | None:
            if isinstance(function, PrimFunc) and all(isinstance(param, Buffer) for param in function.params):
                return [(param.dtype, len(param.shape)) for param in function.params if isinstance(param, Buffer)]
            return None

        if signature(self.desc) is None or signature(self.desc) != signature(self.impl):
            raise ProgramError.here(
                "a tensor intrinsic's description and implementation do not take the same buffers",
                "Give two PrimFuncs whose parameters are all buffers, alike in number, dtype and rank.",
            )

    @staticmethod
    def register(name: str, desc: PrimFunc, impl: PrimFunc, override: bool = False) -> None:
        """Make an intrinsic known to `Schedule.tensorize` by a name."""
        if name in _registered and not override:
            what = f"the tensor intrinsic {name!r} is already registered"
            raise ProgramError.here(what, "Choose another name, or pass override=True.")
        _registered[name] = TensorIntrin(desc, impl)

    @staticmethod
    def get(name: str, allow_missing: bool = False) -> TensorIntrin | None:
        """Return the intrinsic of a name."""
        if name not in _registered and not allow_missing:
            what = f"no tensor intrinsic is registered as {name!r}"
            raise ProgramError.here(what, "Call TensorIntrin.register first.")
        return _registered.get(name)


class _Mismatch(Exception):
    """What differs, then the program's side and the description's."""


def _require_alike(field: str, *buffers: Buffer) -> None:
    if len({getattr(each, field) for each in buffers}) > 1:
        raise _Mismatch(f"{field}s", *(f"{each.name}: {getattr(each, field)}" for each in buffers))


class _Matcher(Matcher):
    """Compares a tile's statements with a description's, finding where each of the description's buffers lies."""

    def __init__(self, desc: PrimFunc, analyzer: Analyzer) -> None:
        self._params = {param for param in desc.params if isinstance(param, Buffer)}
        super().__init__(analyzer, frozenset(), variables_of(size for param in self._params for size in param.shape))

    def _same_read(self, mine: Load, theirs: Load) -> bool:
        is_plain = len(mine.indices) == len(mine.source.shape) and all(
            at.is_index and not at.reads for at in mine.indices
        )
        return is_plain and theirs.source in self._params and super()._same_read(mine, theirs)

    def _require(self, what: str, ours: Expr, theirs: Expr) -> None:
        if not self.same(ours, theirs):
            for a, b in zip(loads(ours), loads(theirs), strict=False):
                _require_alike("dtype", a.source, b.source)
            raise _Mismatch(what, ours, theirs)
        for described, (buffer, _) in self.origins.items():
            _require_alike("scope", buffer, described)

    def statement(self, ours: Stmt, theirs: Stmt) -> None:
        left, right = parts_of(ours), parts_of(theirs)
        if len(left) != len(right):
            raise _Mismatch("statements", ours, theirs)
        for a, b in zip(left, right, strict=True):
            self._single(a, b)

    def _single(self, ours: Any, theirs: Any) -> None:
        if type(ours) is not type(theirs) or not isinstance(ours, For | Store | If | Let | Evaluate):
            raise _Mismatch("statements", ours, theirs)
        if isinstance(ours, Store):
            self._require("accesses", Load(ours.buffer, ours.indices), Load(theirs.buffer, theirs.indices))
        if isinstance(ours, Store | Let | Evaluate):
            self._require("expressions", ours.value, theirs.value)
        outside = self._analyzer
        if isinstance(ours, For):
            self._require(f"starts of the loop {ours.var}", ours.min, theirs.min)
            self._require(f"extents of the loop {ours.var}", ours.extent, theirs.extent)
            self._analyzer = outside.within(ours.var, ours.min, ours.extent)
        if isinstance(ours, For | Let):
            self.values[theirs.var] = ours.var
            self._points |= {ours.var}
        if isinstance(ours, If):
            self._require("expressions", ours.condition, theirs.condition)
            self.statement(ours.otherwise or NOTHING, theirs.otherwise or NOTHING)
        if isinstance(ours, For | Let | If):
            self.statement(ours.body, theirs.body)
        self._analyzer = outside


def _views(intrinsic: TensorIntrin, matcher: _Matcher) -> list[tuple[Buffer, BufferRegion]]:
    views = []
    for described, buffer in zip(intrinsic.desc.params, intrinsic.impl.params, strict=True):
        assert isinstance(described, Buffer) and isinstance(buffer, Buffer)
        if described not in matcher.origins:
            raise Refusal(f"The description never uses its buffer {described.name}.", "Take it out of both functions.")
        source, corner = matcher.origins[described]
        sizes = [substitute(size, matcher.values) for size in described.shape]
        for ours, theirs in zip(sizes, buffer.shape, strict=True):
            if isinstance(theirs, IntImm) and not Analyzer().holds(ours.equal(theirs)):
                raise Refusal(
                    f"The implementation's {buffer.name} has an extent of {theirs}, not {ours}.", "Give both one shape."
                )
        sizes = [ONE] * (len(corner) - len(sizes)) + sizes
        views.append((buffer, BufferRegion(source, tuple(map(Range, corner, sizes)))))
    written = buffers_written(intrinsic.desc.body)
    for described, (_, region) in zip(intrinsic.desc.params, views, strict=True):
        if described in written and sum(other.buffer is region.buffer for _, other in views) > 1:
            raise Refusal(
                f"{region.buffer.name} would stand for two of the intrinsic's buffers, one of which it writes.",
                "Give the block a copy with cache_read or cache_write.",
            )
    return views


def tensorize(target: Site, name: str, preserve_unit_iters: bool) -> Tree:
    """Replace the body of a block, or a loop that is first made one, by an intrinsic's implementation."""
    if name not in _registered:
        raise Refusal(f"No tensor intrinsic is registered as {name!r}.", "Call TensorIntrin.register first.")
    intrinsic = _registered[name]
    if isinstance(target.stmt, For):
        tree, made = blockize(target, preserve_unit_iters)
        target = tree.find(made)
    block: Block = target.stmt
    matcher = _Matcher(intrinsic.desc, target.children[-1].place.analyzer)
    ours, theirs = without_blocks(block.body), without_blocks(intrinsic.desc.body)
    try:
        matcher.statement(ours, theirs)
    except _Mismatch as mismatch:
        what, left, right = mismatch.args
        shown = [f"These {what} differ:", *_labelled("program:  ", left), *_labelled("intrinsic:", right)]
        shown += ["In full:", *_labelled("program:  ", ours), *_labelled("intrinsic:", theirs)]
        raise Refusal(
            f"The tile does not match the description of {name!r}.",
            *shown,
            "Split and reorder the loops to match it. If the tile has an init, decompose_reduction first.",
        ) from None
    body = with_fresh_keys(intrinsic.impl.body)
    views = _views(intrinsic, matcher)
    # Each use has its own copy of the buffers, and of the variables that describe their layout.
    layouts = [part for buffer, _ in views for part in (*buffer.shape, *buffer.strides, buffer.elem_offset)]
    fresh = {var: type(var)(var.name, var.dtype) for var in variables_of(layouts)}
    body = substitute_in(body, fresh)
    for buffer, region in reversed(views):
        shape, strides = (tuple(substitute(each, fresh) for each in group) for group in (buffer.shape, buffer.strides))
        own = replace(buffer, shape=shape, strides=strides, elem_offset=substitute(buffer.elem_offset, fresh))
        body = View(own, region, replace_buffers(body, {buffer: own}))
    # The new body may hide its accesses in a call, so the block declares those of the old one.
    reads, writes = block_reads(block), block_writes(block)
    attrs = {**block.attrs, **intrinsic.impl.attrs.get(ROOT_ATTRS, {})}
    return target.tree.replacing(target, replace(block, body=body, reads=reads, writes=writes, attrs=attrs))


def _labelled(label: str, side: object) -> list[str]:
    first, *rest = str(side).splitlines() or [""]
    return [f"  {label} {first}", *(f"  {' ' * len(label)} {line}" for line in rest)]
