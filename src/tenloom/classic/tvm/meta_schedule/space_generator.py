"""What `tune_tir` samples from: the user's function, or rules for any function of blocks."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tenloom.base.errors import ScheduleError
from tenloom.classic import absent
from tenloom.classic.tuning.logs import require_among
from tenloom.ir.expr import constant_value
from tenloom.ir.visit import own_expressions, statements, subexpressions
from tenloom.target.target import Target, resolve
from tenloom.tir.schedule import Schedule

__all__ = ["PostOrderApply", "ScheduleFn"]

# A tile of accumulators: the defaults for its last two dimensions, and the most rows that are unrolled.
_TILE, _MOST_UNROLLED = (4, 16), 16
_DEPTH = 256  # The default block of a reduction.
_LEAST_PARALLEL_STEPS = 1 << 15
_THREADS = [32, 64, 128, 256]


class ScheduleFn:
    """Samples with a function that takes a `tir.Schedule`, and changes it or returns one or several others."""

    def __init__(
        self, sch_fn: Callable[[Schedule], Any], sch_rules: Any = (), postprocs: Any = (), mutator_probs: Any = ()
    ) -> None:
        for name, given in {"sch_rules": sch_rules, "postprocs": postprocs, "mutator_probs": mutator_probs}.items():
            require_among(name, given or "from-target", ["from-target"])
        self._function, self._label = sch_fn, getattr(sch_fn, "__qualname__", type(sch_fn).__name__)

    def _generator(self, target: Target) -> Callable[[Schedule], Any]:
        return self._function

    def generate_design_space(self, mod: Any, seed: int | None = None) -> list[Schedule]:
        """Return the schedules that one sampling makes, for the current target."""
        schedule = Schedule(mod, seed=seed)
        made = self._generator(resolve(None))(schedule) or schedule
        return list(made) if isinstance(made, Sequence) else [made]


class PostOrderApply(ScheduleFn):
    """Inlines what is cheap, tiles each reduction, and spreads loops over threads and vector lanes."""

    def __init__(self) -> None:
        super().__init__(by_rules)
        self._label = "rules"

    def _generator(self, target: Target) -> Callable[[Schedule], Any]:
        return functools.partial(by_rules, on_gpu="gpu" in target.keys)


def as_generator(space: Any) -> ScheduleFn:
    """Return the generator that a function, or the name of the built-in rules, stands for."""
    if not isinstance(space, ScheduleFn) and not callable(space):
        require_among("space", space, ["post-order-apply"])
    return space if isinstance(space, ScheduleFn) else ScheduleFn(space) if callable(space) else PostOrderApply()


class TuneContext:
    """A function, a target and a space, from which schedules can be sampled without measuring them."""

    def __init__(
        self, mod: Any, *, target: Any = None, space_generator: Any = "post-order-apply", task_name: str = "main",
        rand_state: int = -1,
    ) -> None:  # fmt: skip
        self.mod, self.target, self.task_name = Schedule(mod).mod, resolve(target), task_name
        self.space_generator, self.rand_state = as_generator(space_generator), rand_state

    def generate_design_space(self) -> list[Schedule]:
        """Return the schedules that one sampling makes."""
        with self.target:
            return self.space_generator.generate_design_space(self.mod, self.rand_state)


@contextlib.contextmanager
def _if_legal(sch: Schedule) -> Iterator[None]:
    with contextlib.suppress(ScheduleError), sch._all_or_nothing():
        yield


def _steps(sch: Schedule, loops: Sequence[Any]) -> float:
    return math.prod(constant_value(sch.get(loop).extent) or math.inf for loop in loops)


def _spread(sch: Schedule, outer: Sequence[Any], lanes: Any, steps: float) -> None:
    if outer and sch.get(sch.sample_categorical([0, 1], [0.5, 0.5], int(steps >= _LEAST_PARALLEL_STEPS))):
        with _if_legal(sch):
            sch.parallel(sch.fuse(*outer) if len(outer) > 1 else outer[0])
    with _if_legal(sch):
        sch.vectorize(lanes)


def _tile(sch: Schedule, block: Any, spatial: Sequence[Any], reducing: Sequence[Any]) -> None:
    """Order the loops as spatial, reducing, spatial, reducing, spatial. The last level is a register tile."""

    def cut(loop: Any, sizes: list[int], most: int) -> Any:
        return sch.split(loop, sch.sample_perfect_tile(loop, len(sizes), most, sizes))

    steps, sizes = _steps(sch, [*spatial, *reducing]), [*[1] * len(spatial), *_TILE][-len(spatial) :]
    outer, middle, inner = zip(*(cut(a, [1, 1, b], 64) for a, b in zip(spatial, sizes, strict=True)), strict=True)
    blocks, terms = zip(*(cut(loop, [1, _DEPTH], -1) for loop in reducing), strict=True)
    sch.reorder(*outer, *blocks, *middle, *terms, *inner)
    for loop in inner[:-1] if _steps(sch, inner[:-1]) <= _MOST_UNROLLED else ():
        sch.unroll(loop)
    _spread(sch, outer, inner[-1], steps)
    with _if_legal(sch):
        sch.decompose_reduction(block, blocks[0])


def _is_guarded(block: Any) -> bool:
    roots = [expr for stmt in statements(block.body) for expr in own_expressions(stmt)]
    return any(each.op == "if_then_else" for each in subexpressions(*roots))


def _bind(sch: Schedule, block: Any, spatial: Sequence[Any], reducing: Sequence[Any]) -> None:
    """Give each element a thread."""
    if spatial and reducing:
        sch.reorder(*spatial, *reducing)
    whole = sch.fuse(*spatial) if spatial else sch.add_unit_loop(reducing[0] if reducing else block)
    blocks, threads = sch.split(whole, [None, sch.sample_categorical(_THREADS, [1] * len(_THREADS), 2)])
    sch.bind(blocks, "blockIdx.x")
    sch.bind(threads, "threadIdx.x")


def _lay_out(sch: Schedule, block: Any, on_gpu: bool) -> None:
    loops, axes = sch.get_loops(block), sch.get(block).axes
    summed = {var for axis in axes if axis.reduces for var in axis.value.free}
    reducing = [loop for loop in loops if sch.get(loop).var in summed]
    spatial = [loop for loop in loops if sch.get(loop).var not in summed]
    if on_gpu:
        _bind(sch, block, spatial, reducing)
    elif spatial and reducing:
        _tile(sch, block, spatial, reducing)
    elif spatial:
        steps = _steps(sch, loops)
        *outer, lanes = sch.split(loops[-1], sch.sample_perfect_tile(loops[-1], 2, 64, [1, _TILE[-1]]))
        _spread(sch, loops[:-1] or outer, lanes, steps)


def _inlined(sch: Schedule, block: Any) -> bool:
    own, readers = sch.get(block), [sch.get(each) for each in sch.get_consumers(block)]
    if not readers or any(axis.reduces for axis in own.axes):
        return False
    # In a reduction, each element would be computed many times over.
    is_cheap = not _is_guarded(own) and not any(axis.reduces for each in readers for axis in each.axes)
    with _if_legal(sch):
        if sch.get(sch.sample_categorical([0, 1], [0.5, 0.5], int(is_cheap))):
            sch.compute_inline(block)
            return True
    return False


def by_rules(sch: Schedule, on_gpu: bool = False) -> None:
    for block in sch.get_child_blocks(sch.get_block("root")):
        if not _inlined(sch, block):
            with _if_legal(sch):
                _lay_out(sch, block, on_gpu)


__getattr__ = absent.attributes(__name__)
