"""The kinds of knob. A space lists one knob's candidates in classic order, and an entity is one of them."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from tenloom.classic.tuning.logs import refuse, require_among
from tenloom.ir.expr import Expr, constant_value
from tenloom.te.axis import IterVar, thread_axis
from tenloom.tir.schedule.sampling import divisors

_ANNOTATIONS = ("none", "unroll", "vec")
_REORDER_OPTIONS = {
    "identity": (),
    "all": (),
    "interval_all": ("lower", "upper"),
    "candidate": ("candidate",),
    "interleave": ("spatial", "reduce"),
}


class Axis(NamedTuple):
    """One of the loops that a knob yields, for other knobs to refer to."""

    space: Any
    position: int


class VirtualAxis:
    """An axis, as a knob sees it. Its `length` is -1 unless it is a known constant."""

    def __init__(self, var: Any, name: str | None = None) -> None:
        self.name, self.num_output = name or getattr(var, "name", "axis"), 1
        self.is_derived: bool = isinstance(var, Axis) or (isinstance(var, IterVar) and var.dom is None)
        if isinstance(var, VirtualAxis):
            var, self.is_derived = var.length, var.is_derived
        elif isinstance(var, IterVar) and var.dom is not None:
            var = var.dom.extent
        elif not self.is_derived and not isinstance(var, Expr) and not hasattr(var, "__index__"):
            raise refuse(f"{var!r:.80} is not an axis", "Give an axis of an operation, or its length.")
        length = None if self.is_derived else constant_value(var) if isinstance(var, Expr) else int(var)
        self.length: int = -1 if length is None else length

    def __repr__(self) -> str:
        return f"vaxis({self.name})"


class _Entity:
    tag: str  # In logs.
    _attribute: str

    def _value(self) -> Any:
        return getattr(self, self._attribute)

    def __repr__(self) -> str:
        return str(self._value())


class SplitEntity(_Entity):
    """The sizes of an axis's parts, outermost first. The first may be -1."""

    tag, _attribute = "sp", "size"

    def __init__(self, size: Sequence[int]) -> None:
        self.size = size

    def apply(self, sch: Any, op: Any, axis: IterVar) -> list[IterVar]:
        """Split an axis, and return the loops, outermost first."""
        loops = [axis]
        for position in range(1, len(self.size)):
            loops[-1:] = sch[op].split(loops[-1], int(math.prod(self.size[position:])))
        return loops


class ReorderEntity(_Entity):
    """An order of loops, by their positions."""

    tag, _attribute = "re", "perm"

    def __init__(self, perm: Sequence[int]) -> None:
        self.perm = perm

    def apply(self, sch: Any, op: Any, axes: Sequence[IterVar]) -> list[IterVar]:
        """Reorder some loops, and return them in their new order."""
        order = [axes[position] for position in self.perm if position < len(axes)]
        sch[op].reorder(*order)
        return order


class AnnotateEntity(_Entity):
    """What to do with each of some loops, or else at which of them to compute each of some caches."""

    tag, _attribute = "an", "anns"

    def __init__(self, anns: Sequence[Any]) -> None:
        self.anns = anns

    def apply(
        self,
        sch: Any,
        op: Any,
        axes: Sequence[IterVar],
        axis_lens: Any = None,
        max_unroll: int | None = None,
        vec_size: Any = None,
        cfg: Any = None,
        source: Any = None,
    ) -> list[IterVar]:
        """Mark the loops. Unrolling beyond `max_unroll`, or a vector not among `vec_size`, makes `cfg` invalid."""
        stage, loops = sch[op], list(axes)
        if source is not None:
            for tensors, position in zip(source, self.anns, strict=True):
                for tensor in tensors:
                    sch[tensor].compute_at(stage, loops[position])
            return loops
        for at, annotation in enumerate(self.anns):
            if annotation == "unroll":
                if max_unroll and axis_lens[at] > max_unroll:
                    cfg.raise_error(f"a loop of {axis_lens[at]} steps is too long to unroll")
                stage.unroll(loops[at])
            elif annotation == "vec":
                if vec_size and axis_lens[at] not in vec_size:
                    cfg.raise_error(f"a vector cannot have {axis_lens[at]} lanes")
                stage.vectorize(loops[at])
            elif annotation == "fuse":
                loops[at + 1] = stage.fuse(loops[at], loops[at + 1])
            elif annotation != "none":
                stage.bind(loops[at], thread_axis(annotation))
        return loops


class OtherOptionEntity(_Entity):
    """Any value."""

    tag, _attribute = "ot", "val"

    def __init__(self, val: Any) -> None:
        self.val = val


ENTITIES: dict[str, Any] = {kind.tag: kind for kind in (SplitEntity, ReorderEntity, AnnotateEntity, OtherOptionEntity)}


def get_factors(n: int) -> list[int]:
    """Return the divisors of a number, ascending."""
    return divisors(n) if n else []


def get_pow2s(n: int) -> list[int]:
    """Return the powers of two up to a number."""
    return [1 << power for power in range(n.bit_length())]


class TransformSpace:
    """A knob's candidates. They are listed only when asked for, since applying a record needs none."""

    policy: str | None = None
    num_output = 0
    _entity: Any

    def _values(self) -> Iterable[Any]:
        return ()

    @functools.cached_property
    def entities(self) -> list[Any]:
        """The candidates."""
        return list(map(self._entity, self._values()))

    def __len__(self) -> int:
        return len(self.entities)

    def __getitem__(self, index: int) -> Any:
        return self.entities[index]

    def __repr__(self) -> str:
        return f"{type(self).__name__.removesuffix('Space')}(policy={self.policy}) len={len(self)}"


class SplitSpace(TransformSpace):
    """The ways to split an axis. The innermost size varies slowest."""

    _entity = SplitEntity

    def __init__(
        self,
        axes: Sequence[Any],
        policy: str,
        num_outputs: int = 0,
        filter: Any = None,
        max_factor: int = 1 << 31,
        no_tail: bool | None = None,
        candidate: Any = None,
    ) -> None:
        require_among("a split's policy", policy, ("factors", "power2", "verbose", "candidate"))
        axis = VirtualAxis(axes[0])
        self.policy, self.product, self.num_output = policy, axis.length, num_outputs
        self._filter, self._most, self._listed = filter, max_factor, candidate
        self._exact = policy == "factors" if no_tail is None else no_tail
        if num_outputs < 1:
            raise refuse("a split needs num_outputs, the number of loops that it yields")
        if policy == "candidate" and (not candidate or any(len(sizes) != num_outputs for sizes in candidate)):
            raise refuse(f"this split needs candidate=, with lists of {num_outputs} sizes")
        if policy != "candidate" and axis.is_derived:
            raise refuse(f"the length of {axis.name} is not known before lowering", "Give the length as a number.")

    def _sizes(self, factors: Sequence[int], inner: list[int]) -> Iterator[list[int]]:
        if len(inner) == self.num_output - 1:
            yield [-1, *inner]
            return
        for factor in factors:
            product, length = factor * math.prod(inner), max(1, self.product)
            if product <= length and not (self._exact and length % product):
                yield from self._sizes(factors, [factor, *inner])

    def _values(self) -> Iterable[Any]:
        length = max(1, self.product)
        divisors = get_factors(length) if self.policy != "power2" else []
        powers = get_pow2s(length) if self.policy != "factors" else []
        factors = sorted({each for each in (*divisors, *powers) if each <= self._most})
        listed = map(list, self._listed) if self.policy == "candidate" else self._sizes(factors, [])
        return [sizes for sizes in listed if self._filter is None or self._filter(SplitEntity(sizes))]

    def __repr__(self) -> str:
        return f"Split(policy={self.policy}, product={self.product}, num_outputs={self.num_output}) len={len(self)}"


def _merges(chains: Sequence[Sequence[int]]) -> Iterator[list[int]]:
    """Yield the merges of some chains in which the loops of each level, counted from the inside, stay together."""
    if not any(chains):
        yield []
    longest = max(map(len, chains), default=0)
    for at, chain in enumerate(chains):
        if chain and len(chain) == longest:
            for rest in _merges([*chains[:at], chain[1:], *chains[at + 1 :]]):
                yield [chain[0], *rest]


class ReorderSpace(TransformSpace):
    """The orders of some loops."""

    _entity = ReorderEntity

    def __init__(self, axes: Sequence[Any], policy: str, **options: Any) -> None:
        require_among("a reorder's policy", policy, _REORDER_OPTIONS)
        if options.keys() != set(needs := _REORDER_OPTIONS[policy]):
            raise refuse(f"the policy {policy} takes these options: {', '.join(needs) or 'none'}")
        self.policy, self.num_output, self._axes, self._options = policy, len(axes), list(axes), options

    def _positions(self, loops: Iterable[Any]) -> list[int]:
        def is_same(a: Any, b: Any) -> bool:
            return a is b or (isinstance(a, Axis | int) and isinstance(b, Axis | int) and a == b)

        return [next(at for at, axis in enumerate(self._axes) if is_same(axis, loop)) for loop in loops]

    def _values(self) -> Iterable[Any]:
        whole, options = list(range(self.num_output)), self._options
        if self.policy == "candidate":
            return map(self._positions, options["candidate"])
        if self.policy == "interleave":
            spatial, reducing = (list(map(self._positions, options[name])) for name in ("spatial", "reduce"))
            outer = list(_merges([*(chain[:-1] for chain in spatial)]))
            inner = list(_merges([*(chain[-1:] for chain in spatial), *reducing]))
            return [a + b for a in outer for b in inner]
        start, stop = (
            (0, 0) if self.policy == "identity" else (options.get("lower", 0), options.get("upper", len(whole)))
        )
        return ([*whole[:start], *middle, *whole[stop:]] for middle in itertools.permutations(whole[start:stop]))


class AnnotateSpace(TransformSpace):
    """The ways to mark some loops."""

    _entity = AnnotateEntity

    def __init__(self, axes: Sequence[Any], policy: str, num_anchor: int = 1) -> None:
        self.policy, self.num_output, self._anchors = policy, len(axes), num_anchor
        self._marks = policy.replace("try", "none").split("_")
        if policy not in ("bind_gpu", "bind_gpu_virtual", "locate_cache") and not {*self._marks} <= {*_ANNOTATIONS}:
            known = "try_unroll, try_vec, try_unroll_vec, bind_gpu, bind_gpu_virtual and locate_cache"
            raise refuse(f"there is no annotation policy {policy!r}", f"The policies are {known}.")

    def _bound(self) -> list[str]:
        levels = ["blockIdx", *["vthread"] * (self.policy == "bind_gpu_virtual"), "threadIdx"]
        sides = "zyx"[3 - min(3, self.num_output // len(levels)) :]
        if not sides:
            raise refuse(f"the policy {self.policy} needs at least {len(levels)} loops")
        tags = [level if level == "vthread" else f"{level}.{side}" for level in levels for side in sides]
        return ["fuse"] * (self.num_output - len(tags)) + tags

    def _values(self) -> Iterable[Any]:
        if self.policy == "locate_cache":
            return map(list, itertools.combinations(range(self.num_output), self._anchors))
        if self._marks[0] == "bind":
            return [self._bound()]
        return (list(each) for each in itertools.product(self._marks, repeat=self.num_output) if each.count("vec") < 2)


class OtherOptionSpace(TransformSpace):
    """Some values."""

    _entity = OtherOptionEntity

    def __init__(self, candidate: Iterable[Any]) -> None:
        self._listed = list(candidate)

    def _values(self) -> Iterable[Any]:
        return self._listed

    def __repr__(self) -> str:
        return f"OtherOption({self.entities}) len={len(self)}"
