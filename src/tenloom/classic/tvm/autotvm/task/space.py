"""Configuration spaces, and the configurations that templates read."""

import math
import numbers
import random
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tenloom.auto.choices import Choice
from tenloom.base.errors import FormatError, TenloomError, explain, user_line
from tenloom.classic.tuning.bench import InstantiationError
from tenloom.classic.tuning.logs import refuse
from tenloom.classic.tvm.autotvm.task.knobs import (
    ENTITIES,
    AnnotateEntity,
    AnnotateSpace,
    Axis,
    OtherOptionEntity,
    OtherOptionSpace,
    ReorderEntity,
    ReorderSpace,
    SplitEntity,
    SplitSpace,
    TransformSpace,
    VirtualAxis,
    get_factors,
    get_pow2s,
)
from tenloom.search.records import Record

__all__ = [
    "AnnotateEntity", "AnnotateSpace", "Axis", "ConfigEntity", "ConfigSpace", "FallbackConfigEntity",
    "InstantiationError", "OtherOptionEntity", "OtherOptionSpace", "ReorderEntity", "ReorderSpace", "SplitEntity",
    "SplitSpace", "TransformSpace", "VirtualAxis", "get_factors", "get_pow2s",
]  # fmt: skip


class ConfigSpace:
    """Collects a template's knobs. An index counts through them, the knob defined first varying fastest."""

    is_fallback = False
    _starts_with_default = False  # Whether index 0 is the automatic schedule, which is then always measured.

    def __init__(self) -> None:
        self.space_map: dict[str, TransformSpace] = {}
        self._entity_map: dict[str, Any] = {}
        self.errors: list[str] = []
        self.flop: float = 0
        self.cost: float | None = None
        self._filter: Callable[[Any], bool] | None = None
        self._valid: list[int] | None = None

    axis = reduce_axis = VirtualAxis

    def _first_of(self, name: str, space: TransformSpace) -> Any:
        if not len(space):
            raise InstantiationError(explain(f"the knob {name} has no candidates", user_line()))
        return space[0]

    def _define(self, name: str, space: TransformSpace) -> None:
        self._entity_map[name], self.space_map[name], self._valid = self._first_of(name, space), space, None

    def _loops(self, name: str, space: TransformSpace) -> list[Axis]:
        self._define(name, space)
        return [Axis(space, position) for position in range(space.num_output)]

    def define_split(self, name: str, axis: Any, policy: str = "factors", **kwargs: Any) -> list[Axis]:
        """Add a knob that splits an axis into `num_outputs` loops."""
        return self._loops(name, SplitSpace([axis], policy, **kwargs))

    def define_reorder(self, name: str, axes: Sequence[Any], policy: str, **kwargs: Any) -> list[Axis]:
        """Add a knob that orders some loops."""
        return self._loops(name, ReorderSpace(axes, policy, **kwargs))

    def define_annotate(self, name: str, axes: Sequence[Any], policy: str, **kwargs: Any) -> list[Axis]:
        """Add a knob that unrolls, vectorizes or binds some loops."""
        return self._loops(name, AnnotateSpace(axes, policy, **kwargs))

    def define_knob(self, name: str, candidate: Iterable[Any]) -> None:
        """Add a knob that takes one of some values."""
        self._define(name, OtherOptionSpace(candidate))

    def _define_choices(self, made: Mapping[str, Choice]) -> None:
        """Add a knob for each decision of the automatic rules, with its default first."""
        for name, choice in made.items():
            self.define_knob(name, dict.fromkeys([choice.default, *choice.candidates]))
        self._starts_with_default = True

    def _choices(self) -> dict[str, int]:
        """Return the values that could answer the automatic rules."""
        return {name: each.val for name, each in self._entity_map.items() if type(getattr(each, "val", None)) is int}

    def add_flop(self, flop: Any) -> None:
        """Count arithmetic, in place of the count from the definition."""
        self.flop += float(getattr(flop, "value", flop)) if not getattr(flop, "free", ()) else 0

    def raise_error(self, msg: str) -> None:
        """Mark the configuration as invalid. The template goes on."""
        self.errors.append(msg)

    def valid(self) -> bool:
        """Tell whether the template accepted the configuration."""
        return not self.errors

    def multi_filter(self, filter: Callable[[Any], bool]) -> None:
        """Keep only the configurations for which `filter({name: entity})` holds. They keep their indices."""
        self._filter, self._valid = filter, None

    def clear_cache(self) -> None:
        """Ask the filter afresh."""
        self._valid = None

    @property
    def dims(self) -> list[int]:
        """How many candidates each knob has."""
        return [len(space) for space in self.space_map.values()]

    @property
    def range_length(self) -> int:
        """How many indices there are, whether or not the filter keeps them."""
        return math.prod(self.dims)

    def point2knob(self, point: int) -> list[int]:
        """Return each knob's position among its candidates, for an index."""
        positions = []
        for size in self.dims:
            point, position = divmod(point, size)
            positions.append(position)
        return positions

    def knob2point(self, knob: Sequence[int]) -> int:
        """Return the index for each knob's position."""
        dims = self.dims
        return sum(int(position) * math.prod(dims[:at]) for at, position in enumerate(knob))

    def _entities(self, index: int) -> dict[str, Any]:
        return {
            name: space[at] for (name, space), at in zip(self.space_map.items(), self.point2knob(index), strict=True)
        }

    def is_index_valid(self, index: int) -> bool:
        """Tell whether an index is in range, and kept by the filter."""
        return 0 <= index < self.range_length and (self._filter is None or bool(self._filter(self._entities(index))))

    def _indices(self, start: int | None = None, end: int | None = None) -> Sequence[int]:
        wanted = range(start or 0, self.range_length if end is None else min(end, self.range_length))
        if self._filter is None:
            return wanted
        if self._valid is None:
            self._valid = list(filter(self.is_index_valid, range(self.range_length)))
        return [index for index in self._valid if index in wanted]

    def subrange_length(self, start: int, end: int) -> int:
        """Count the valid indices from `start` up to, not including, `end`."""
        if not 0 <= start <= end <= self.range_length:
            raise refuse(f"{start} to {end} is not a part of the range from 0 to {self.range_length}")
        return len(self._indices(start, end))

    def __len__(self) -> int:
        return len(self._indices())

    def get_rand_index(self, start: int | None = None, end: int | None = None, to_exclude: Collection[int] = ()) -> int:
        """Return a valid index at random."""
        indices, excluded = self._indices(start, end), set(to_exclude or ())
        for index in random.sample(indices, min(len(indices), len(excluded) + 1)):
            if index not in excluded:
                return index
        raise refuse("no index is left to choose")

    def get_next_index(self, index: int, n: int = 1, start: int | None = None, end: int | None = None) -> int | None:
        """Return the `n`th valid index after one, or before it if `n` is negative, wrapping around."""
        indices = self._indices(start, end)
        before = len(self._indices(start, index + (n > 0)))
        return indices[(before + n - (n > 0)) % len(indices)] if indices else None

    def sample_ints(self, m: int) -> Any:
        """Return `m` different valid indices at random."""
        return np.array(random.sample(self._indices(), m))

    def random_walk(self, point: int) -> int:
        """Return a valid index at random that differs from another, in one knob if that is possible."""
        knob = self.point2knob(point)
        moves = ([*knob[:at], to, *knob[at + 1 :]] for at, size in enumerate(self.dims) for to in range(size))
        near = [index for index in map(self.knob2point, moves) if index != point and self.is_index_valid(index)]
        return random.choice(near) if near else self.get_rand_index(to_exclude=[point])

    def get(self, index: int) -> "ConfigEntity":
        """Return the configuration with an index."""
        if not self.is_index_valid(index):
            raise IndexError(f"{index} is not an index of this space: it is out of range, or filtered out")
        return ConfigEntity(int(index), None, self._entities(int(index)))

    def __iter__(self) -> Any:
        return iter(self._entity_map)

    def __getitem__(self, name: str) -> Any:
        return self._entity_map[name]

    def __repr__(self) -> str:
        knobs = "".join(f"  {at:2} {name}: {space}\n" for at, (name, space) in enumerate(self.space_map.items()))
        return f"ConfigSpace (len={len(self)}, range_length={self.range_length}, space_map=\n{knobs})"


class ConfigEntity(ConfigSpace):
    """A value for each knob."""

    _record: Record | None = None  # For a model's kernel, what `relay.build` needs.

    def __init__(self, index: int, code_hash: Any, entity_map: Mapping[str, Any], constraints: Any = None) -> None:
        super().__init__()
        self.index, self.code_hash, self._entity_map = index, code_hash, dict(entity_map)

    def _define(self, name: str, space: TransformSpace) -> None:
        if name not in self._entity_map:
            self._entity_map[name] = self._first_of(name, space)
            what = f"the configuration has no value for the knob {name}, which takes its first candidate"
            warnings.warn(explain(what, user_line()), stacklevel=4)

    def get_flatten_feature(self) -> Any:
        """Return the configuration as numbers."""
        features: list[float] = []
        for entity in self._entity_map.values():
            if isinstance(entity, AnnotateEntity):
                features += [each == mark for each in entity.anns for mark in ("unroll", "vec")]
            elif isinstance(entity, ReorderEntity):
                features += np.argsort(entity.perm).tolist()
            elif isinstance(entity, SplitEntity):
                features += entity.size
            elif isinstance(entity.val, numbers.Real):
                features.append(float(entity.val))
        return np.array(features, np.float32)

    def get_other_option(self) -> dict[str, Any]:
        """Return the values of the knobs from `define_knob`."""
        return {name: each.val for name, each in self._entity_map.items() if isinstance(each, OtherOptionEntity)}

    def to_json_dict(self) -> dict[str, Any]:
        """Return the form that a log holds."""
        entities = [(name, entity.tag, entity._value()) for name, entity in self._entity_map.items()]
        return {"index": int(self.index), "code_hash": self.code_hash, "entity": entities}

    @staticmethod
    def from_json_dict(json_dict: Any) -> "ConfigEntity":
        """Read what `to_json_dict` returned."""
        match json_dict:
            case {"index": int(index), "entity": list(listed)}:
                return ConfigEntity(index, json_dict.get("code_hash"), dict(map(_entity_of, listed)))
        raise FormatError("its config is missing or damaged")

    def __repr__(self) -> str:
        return f"{list(self._entity_map.items())},{self.code_hash},{self.index}"


def _entity_of(data: Any) -> tuple[str, Any]:
    match data:
        case [str(name), "sp" | "re" as tag, [*values]] if all(isinstance(each, numbers.Integral) for each in values):
            return name, ENTITIES[tag](values)
        case [str(name), "an" as tag, [*_] as value] | [str(name), "ot" as tag, value]:
            return name, ENTITIES[tag](value)
    raise FormatError(f"its knob {data!r:.60} is damaged")


class FallbackConfigEntity(ConfigSpace):
    """The configuration of a workload that was never tuned: each knob's first candidate, unless one is assigned."""

    is_fallback = True

    def _define(self, name: str, space: TransformSpace) -> None:
        self.space_map[name] = space
        if name not in self._entity_map:
            self._entity_map[name] = self._first_of(name, space)

    def fallback_split(self, name: str, constraints: Sequence[int]) -> None:
        """Choose the largest sizes that divide, from the inside out, each within its limit. -1 is no limit."""
        space = self.space_map[name]
        if not isinstance(space, SplitSpace) or len(constraints) != space.num_output:
            raise refuse(f"{name} is not a split into {len(constraints)} loops")
        sizes, left = list[int](), max(1, space.product)
        for limit in reversed(constraints):
            fitting = [factor for factor in get_factors(left) if limit == -1 or factor <= limit]
            if not fitting:
                raise TenloomError.here(f"no split of {space.product} is within {list(constraints)}")
            sizes.insert(0, fitting[-1])
            left //= fitting[-1]
        self._entity_map[name] = SplitEntity(sizes)

    def __setitem__(self, name: str, entity: Any) -> None:
        self._entity_map[name] = entity

    def __repr__(self) -> str:
        return f"{list(self._entity_map.items())},None"
