"""Tensor intrinsics: a description of a tile's computation, and the code to put in its place."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from tenloom.analysis.accesses import without_blocks
from tenloom.analysis.regions import block_reads, block_writes
from tenloom.analysis.witnesses import variables_of
from tenloom.arith.analyzer import Analyzer
from tenloom.arith.linear import Linear
from tenloom.base.errors import ProgramError
from tenloom.ir.equality import parts_of, without_widening
from tenloom.ir.expr import ONE, ZERO, Expr, IntImm, Load, Var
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
from tenloom.ir.visit import buffers_written, replace_buffers, substitute, substitute_in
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


class _Matcher:
    """Compares a tile with a description, finding where each of the description's buffers lies."""

    def __init__(self, desc: PrimFunc, analyzer: Analyzer) -> None:
        self._params = set(desc.params)
        self._free = {
            var for param in desc.params if isinstance(param, Buffer) for size in param.shape for var in size.free
        }
        self._analyzer, self._inner = analyzer, set[Var]()
        self.values: dict[Var, Expr] = {}
        self.corners: dict[Buffer, tuple[Buffer, list[Linear]]] = {}

    def _same_index(self, what: str, ours: Expr, theirs: Expr) -> None:
        if (
            isinstance(theirs, Var)
            and theirs in self._free
            and theirs not in self.values
            and self._inner.isdisjoint(ours.free)
        ):
            self.values[theirs] = ours
        elif not self._analyzer.holds(ours.equal(substitute(theirs, self.values))):
            raise _Mismatch(what, ours, theirs)

    def _access(self, ours: Load, theirs: Load) -> None:
        extra = len(ours.indices) - len(theirs.indices)
        if theirs.source not in self._params or extra < 0 or len(ours.indices) != len(ours.source.shape):
            raise _Mismatch("accesses", ours, theirs)
        for field in ("dtype", "scope"):
            if getattr(ours.source, field) != getattr(theirs.source, field):
                sides = [f"{each.source.name}: {getattr(each.source, field)}" for each in (ours, theirs)]
                raise _Mismatch(f"{field}s", *sides)
        offsets = [ZERO] * extra + [substitute(index, self.values) for index in theirs.indices]
        if not all(index.is_index and not index.reads for index in (*ours.indices, *offsets)):
            raise _Mismatch("indices", ours, theirs)
        corner = [self._analyzer.form(a - b) for a, b in zip(ours.indices, offsets, strict=True)]
        buffer, known = self.corners.setdefault(theirs.source, (ours.source, corner))
        moves = any(not self._inner.isdisjoint(atom.free) for form in corner for atom in form.terms)
        if moves or buffer is not ours.source or not all(map(Linear.same_as, corner, known)):
            raise _Mismatch("accesses", ours, theirs)

    def _expression(self, ours: Expr, theirs: Expr) -> None:
        if ours.is_index and theirs.is_index and not ours.reads and not theirs.reads:
            self._same_index("indices", ours, theirs)
            return
        ours, theirs = without_widening(ours), without_widening(theirs)
        if (ours.op, ours.dtype, type(ours)) != (theirs.op, theirs.dtype, type(theirs)):
            raise _Mismatch("expressions", ours, theirs)
        if isinstance(ours, Load) and isinstance(theirs, Load):
            self._access(ours, theirs)
        elif len(ours.args) != len(theirs.args) or (not ours.args and ours is not substitute(theirs, self.values)):
            raise _Mismatch("expressions", ours, theirs)
        else:
            for a, b in zip(ours.args, theirs.args, strict=True):
                self._expression(a, b)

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
            self._access(Load(ours.buffer, ours.indices), Load(theirs.buffer, theirs.indices))
        if isinstance(ours, Store | Let | Evaluate):
            self._expression(ours.value, theirs.value)
        outside = self._analyzer
        if isinstance(ours, For):
            self._same_index(f"starts of the loop {ours.var}", ours.min, theirs.min)
            self._same_index(f"extents of the loop {ours.var}", ours.extent, theirs.extent)
            self._analyzer = outside.within(ours.var, ours.min, ours.extent)
        if isinstance(ours, For | Let):
            self.values[theirs.var] = ours.var
            self._inner.add(ours.var)
        if isinstance(ours, If):
            self._expression(ours.condition, theirs.condition)
            self.statement(ours.otherwise or NOTHING, theirs.otherwise or NOTHING)
        if isinstance(ours, For | Let | If):
            self.statement(ours.body, theirs.body)
        self._analyzer = outside


def _views(intrinsic: TensorIntrin, matcher: _Matcher) -> list[tuple[Buffer, BufferRegion]]:
    views = []
    for described, buffer in zip(intrinsic.desc.params, intrinsic.impl.params, strict=True):
        assert isinstance(described, Buffer) and isinstance(buffer, Buffer)
        if described not in matcher.corners:
            raise Refusal(f"The description never uses its buffer {described.name}.", "Take it out of both functions.")
        source, corner = matcher.corners[described]
        sizes = [substitute(size, matcher.values) for size in described.shape]
        for ours, theirs in zip(sizes, buffer.shape, strict=True):
            if isinstance(theirs, IntImm) and not Analyzer().holds(ours.equal(theirs)):
                raise Refusal(
                    f"The implementation's {buffer.name} has an extent of {theirs}, not {ours}.", "Give both one shape."
                )
        sizes = [ONE] * (len(corner) - len(sizes)) + sizes
        views.append((buffer, BufferRegion(source, tuple(map(Range, (each.to_expr() for each in corner), sizes)))))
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
