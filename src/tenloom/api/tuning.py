"""`tune`: searches for faster schedules of a kernel, or of a model's kernels."""

import collections
import numbers
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tenloom.base.errors import ArgumentError, MismatchError, TenloomError
from tenloom.base.precision import Precision
from tenloom.driver.backends import accelerator_of
from tenloom.ir.stmt import PrimFunc
from tenloom.model.definition import outputs_among
from tenloom.search.accelerators import space_for
from tenloom.search.buffers import Buffers
from tenloom.search.by_hand import HOW_TO_MARK, HandSpace, Scheduler
from tenloom.search.cluster import Cluster, ClusterPool
from tenloom.search.display import showing
from tenloom.search.laboratory import Options
from tenloom.search.pools import Pool
from tenloom.search.records import Outcome, Record, speedup_text
from tenloom.search.simulated import SimulatedPool
from tenloom.search.strategies import STRATEGIES
from tenloom.search.tasks import Task
from tenloom.search.tuner import Tuner, check_positive
from tenloom.target.target import Target, resolve
from tenloom.te.schedule import Schedule
from tenloom.te.tensor import Tensor
from tenloom.tir.schedule import Schedule as BlockSchedule

DEFAULT_SECONDS = 30


@dataclass(frozen=True)
class TuningResult:
    """The result of `tune`. Pass it as `records=` to build with the best schedules that it found.

    `winners` has the best record for each kernel, and `trials` every candidate that was measured. `speedup` is over the
    default schedules, with each kernel counted as often as a model runs it.
    """

    winners: Sequence[Record]  # One for each kernel that was timed.
    trials: Sequence[Record]
    seconds: float
    speedup: float  # Over the default, of those kernels together, each counted as often as a model runs it.

    def __iter__(self) -> Iterator[Record]:
        return iter((*self.trials, *self.winners))

    def __repr__(self) -> str:
        counts = collections.Counter(trial.outcome for trial in self.trials if trial.outcome is not Outcome.OK)
        failed = f" ({', '.join(f'{count} {outcome}' for outcome, count in counts.items())})" if counts else ""
        return f"{len(self.trials)} trials{failed} in {self.seconds:.1f} s: {speedup_text(self.speedup)}"


def _refuse(what: str, *details: str) -> ArgumentError:
    return ArgumentError.here(f"tune: {what}", *details)


def _kernel_task(
    source: Any, target: Target, level: str, schedule: Scheduler | None, sizes: Any, buffers: Any, folder: Any
) -> Task:
    space = space_for(source, target, level) if schedule is None else HandSpace(source, target, schedule)
    registered, args = Buffers(folder), source.params if isinstance(source, PrimFunc) else source
    for key, array in (buffers or {}).items():
        registered.register(next((at for at, arg in enumerate(args) if arg is key), key), array)
    if isinstance(source, PrimFunc):
        name = str(source.attrs.get("global_symbol", "main"))
    else:
        last = outputs_among(source)[-1]
        name = f"{last.name} {last.dtype}{list(last.shape)}"
    if isinstance(space, HandSpace):
        return Task(name, source, space, target.machine, target.model, sizes, registered)
    return Task.automatic(name, space, sizes=sizes, buffers=registered)


def _model_tasks(
    model: Any, target: Target, precision: Precision, sizes: Any, importing: Mapping[str, Any]
) -> list[Task]:
    from tenloom.frontend.options import ImportOptions
    from tenloom.frontend.sources import to_function
    from tenloom.model.writer import allocates
    from tenloom.search.models import tasks_of

    function = to_function(model, **importing, options=ImportOptions(allocates(target.machine)))
    return tasks_of(function.with_attr("precision", precision), target.machine, target.model, sizes)


def _pool(target: Target, cluster: str | Cluster | None, board: Any, timeout: float | None) -> Pool | None:
    if (accelerator := accelerator_of(target)) is not None:
        if cluster is not None or board is not None:
            raise _refuse(f"{target.kind.name} is simulated in this process, so it takes no cluster and no board")
        return SimulatedPool(target, accelerator)
    if board is None and target.kind.name != "c":
        return None if cluster is None else ClusterPool(cluster if isinstance(cluster, Cluster) else Cluster(cluster))
    if cluster is not None:
        raise _refuse("C is measured on a board, not on a cluster")
    from tenloom.micro.boards.tuning import BoardPool  # Slow to import.

    return BoardPool(board, timeout)


def tune(
    source: Any,
    seconds: float | None = None,
    *,
    trials: int | None = None,
    schedule: Scheduler | None = None,
    records: str | os.PathLike[str] | None = None,
    target: Any = None,
    sizes: Mapping[Any, Any] | None = None,
    shapes: Mapping[str, Any] | None = None,
    values: Mapping[str, Any] | None = None,
    example_inputs: Any = None,
    precision: str | None = None,
    weights: str | None = None,
    strategy: str = "auto",
    check_correctness: bool = True,
    buffers: Mapping[Any, Any] | None = None,
    working_dir: str | os.PathLike[str] | None = None,
    timeout: float | None = None,
    cluster: str | Cluster | None = None,
    board: Any = None,
    seed: int = 0,
    progress: bool | None = None,
    on_trial: Callable[[Record], None] | None = None,
) -> TuningResult:
    """Search for faster schedules (autotuning), for some `seconds` or a number of `trials`.

    `source` is a kernel, given as the list of its arguments, or anything that `compile` takes.

    - `records` is a file that each trial is appended to, and from which a later call resumes.
    - `schedule` is a function from `choices` to a schedule. Its choices are tuned instead of the automatic rules'.
    - `sizes` gives the values at which symbolic dimensions are timed.
    - `target`, `shapes`, `values`, `example_inputs`, `precision` and `weights` are as for `compile`.
    - `strategy` names the search algorithm, and `seed` makes it and the random inputs repeatable.
    - `check_correctness` compares every candidate's outputs with a reference. For a kernel, `buffers` gives inputs for
      that, and optionally the expected outputs. `working_dir` saves them.
    - `timeout` is the most seconds for one call of a candidate.
    - `cluster` runs the trials on Dask workers. A `c` target is measured on a `board`.
    - `progress` shows or hides the progress display, and `on_trial` is called with each trial's record.
    """
    if isinstance(source, Schedule | BlockSchedule):
        raise _refuse("a finished schedule has no choices left", *HOW_TO_MARK)
    if isinstance(source, PrimFunc) and schedule is None:
        raise _refuse("a PrimFunc has no automatic schedule to tune", *HOW_TO_MARK[1:])
    if schedule is not None and (precision is not None or not isinstance(source, list | tuple | PrimFunc)):
        raise _refuse("schedule= goes with a PrimFunc or a list of a kernel's arguments, and with no precision=")
    check_positive(seconds=seconds, trials=trials, timeout=timeout)
    if not isinstance(seed, numbers.Integral) or seed < 0:
        raise _refuse(f"seed is {seed!r}", "Give a whole number, from zero up.")
    if strategy not in STRATEGIES:
        raise _refuse(f"there is no strategy {strategy!r}", f"The strategies are: {', '.join(STRATEGIES)}.")
    if not isinstance(records, str | os.PathLike | None):
        raise _refuse(f"records is {records!r:.80}", "Give the path of the file to append to.")
    if not check_correctness and (buffers or working_dir):
        raise _refuse("buffers and working_dir are for checking, and check_correctness is off")
    target, sizes, allowed = resolve(target), dict(sizes or {}), Precision.checked(precision, weights)
    importing = {"shapes": shapes, "values": values, "example_inputs": example_inputs}
    if isinstance(source, list | tuple | Tensor | PrimFunc):
        for name in [name for name, value in {**importing, "weights": weights}.items() if value is not None]:
            raise _refuse(f"{name}= does not apply to a kernel")
        args = [source] if isinstance(source, Tensor) else source
        tasks = [_kernel_task(args, target, allowed.level, schedule, sizes, buffers, working_dir)]
    elif buffers or working_dir:
        raise _refuse("buffers and working_dir apply to a kernel, not to a model")
    else:
        tasks = _model_tasks(source, target, allowed, sizes, importing)
    variables = {var for task in tasks for var in task.scalars}
    for key in sizes.keys() - variables - {var.name for var in variables}:
        names = ", ".join(sorted({var.name for var in variables})) or "none"
        raise _refuse(f"there is no size {key!r}", f"The sizes are: {names}.")

    limit = timeout or Options.run_timeout
    options = Options(check_correctness, build_timeout=max(limit, Options.build_timeout), run_timeout=limit, seed=seed)
    pool = _pool(target, cluster, board, timeout)
    callbacks = [lambda trial: on_trial(trial.record)] if on_trial else []
    tuner = Tuner(tasks, strategy=STRATEGIES[strategy], options=options, pool=pool, log=records, callbacks=callbacks)
    with tuner, showing(tuner, progress):
        tuner.tune(DEFAULT_SECONDS if seconds is None and trials is None else seconds, trials)
    if tuner.trials and not tuner.winners:
        first = tuner.trials[0].record
        what = f"no candidate for {first.name} ran and gave the right result"
        kind = MismatchError if first.outcome is Outcome.WRONG else TenloomError
        raise kind.here(what, f"The default ended as {first.outcome}: {first.message}")
    status = tuner.status()
    return TuningResult(
        list(tuner.winners.values()), [each.record for each in tuner.trials], status.seconds, status.speedup
    )
