"""Decides whether a candidate's results are right.

A baseline program runs once, and is compared with the definition at sampled points, in float64. Each candidate
is then compared with the baseline's whole output. Where they are not close, the definition decides.
"""

import contextlib
import hashlib
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from tenloom.auto.choices import Choices
from tenloom.base import dtypes
from tenloom.base.errors import ArgumentError, BoundsError, MismatchError, TenloomError
from tenloom.base.limits import deep_recursion
from tenloom.ir.stmt import Buffer, PrimFunc
from tenloom.model.definition import outputs_among
from tenloom.search.automatic import AutomaticSpace
from tenloom.search.jobs import Array, Failure, Fixture, Program, Result, Run, Tolerance
from tenloom.search.laboratory import Draft, Laboratory
from tenloom.search.records import Outcome
from tenloom.search.spaces import Candidate
from tenloom.search.tasks import Task
from tenloom.target.machine import host
from tenloom.te.narrow.arithmetic import is_quantized, rounding_of
from tenloom.te.reference import Estimate, Reference, gaps
from tenloom.te.samples import index_limits, judge, nonnegative, random_array, sample_positions
from tenloom.te.tensor import ComputeOp, PlaceholderOp, post_order

_SAMPLES = 128
# Plain loops of more steps than this are slow, so the automatic schedule is the baseline instead.
_MOST_PLAIN_STEPS = 1 << 25
# Steps a second that plain loops reach on any machine.
_SLOWEST_RATE = 2e6
_EXACT = Tolerance(0, 0)
# A few runs on nudged inputs give only a sample of how far an element can move.
_NUDGED_RUNS, _MARGIN, _LEAST_NUDGE = 6, 8, 2.0**-20


class UnsuitableInputs(ArgumentError):
    """A program cannot run on the inputs that were given or made for it."""


class Oracle:
    """A task's inputs and expected outputs, against which candidates are checked."""

    def __init__(self, task: Task, laboratory: Laboratory) -> None:
        self._task, self._laboratory = task, laboratory
        self._generator = np.random.default_rng(laboratory.options.seed)
        self._given = task.buffers.of(task) if task.buffers else {}
        self._outputs = [] if isinstance(task.definition, PrimFunc) else outputs_among(task.definition)
        self._rounding = rounding_of(self._outputs, task.machine)
        self._limits = index_limits(task.plain, task.shape_of)
        self._reference: Reference | None = None
        self._baseline: Program | None = None
        self.fixture = self._first_suitable()
        self._movements = self._nudged_movements() if laboratory.options.check and is_quantized(self._outputs) else {}

    @cached_property
    def conditions(self) -> object:
        """A key for everything but the program that can change a trial's outcome."""
        given = {at: hashlib.sha256(array.tobytes()).hexdigest() for at, array in sorted(self._given.items())}
        return list(self._task.scalars.values()), self._task.weight_bytes, self._laboratory.options.check, given

    def _inputs(self) -> Iterator[list[Array]]:
        """Yield ever tamer arguments: signed, then positive, then with the smallest integers."""
        task = self._task
        for positive, most in ((False, None), (True, None), (True, 2), (True, 1)):
            arrays = []
            for at, param in enumerate(task.plain.params):
                if not isinstance(param, Buffer):
                    arrays.append(np.array(task.scalars[param], dtypes.to_numpy(param.dtype)))
                elif at in self._given and at not in task.outputs:
                    arrays.append(self._given[at])
                else:
                    shape, limit = task.shape_of(param.shape), most or self._limits.get(at)
                    array = random_array(self._generator, shape, param.dtype, limit)
                    arrays.append(nonnegative(array) if positive else array)
            yield arrays

    def _first_suitable(self) -> Fixture:
        task, fixture, problem = self._task, None, ""
        for arrays in self._inputs():
            try:
                fixture = self._expecting(arrays) if self._laboratory.options.check else self._fixture(arrays)
            except BoundsError as error:
                problem = str(error)
                continue
            results = [fixture.arguments[at] for at in task.outputs]
            if all(np.isfinite(each).sum() >= 0.9 * each.size for each in results):
                break
        if fixture is None:
            remedy = "Register inputs that suit it."
            raise UnsuitableInputs.here(f"{task.name} cannot run on its inputs", problem, remedy)
        if self._laboratory.options.check and self._has_formulas():
            self._reference = self._reference_for(fixture.arguments)
        return fixture

    def _fixture(self, arrays: Sequence[Array]) -> Fixture:
        task = self._task
        # Timing reads other values in place of the weights, which would not do for indices.
        weights = frozenset(at for at in task.constants if at not in self._limits and task.weight_bytes)
        return Fixture(
            os.urandom(12).hex(), arrays, dict.fromkeys(task.outputs, _EXACT), {}, weights, task.weight_bytes
        )

    def _has_formulas(self) -> bool:
        if isinstance(self._task.definition, PrimFunc):
            return False
        stages = post_order(each.op for each in self._outputs)
        # A formula says nothing of a word whose bits hang on a rounding. The baseline rounds nearly alike.
        return all(isinstance(op, ComputeOp | PlaceholderOp) for op in stages) and not is_quantized(self._outputs)

    def _reference_for(self, arrays: Sequence[Array]) -> Reference:
        assert not isinstance(self._task.definition, PrimFunc)
        inputs = dict(zip(self._task.definition, arrays, strict=True))
        return Reference(inputs, self._task.scalars, self._rounding, is_random=not self._given)

    def _run_baseline(self, fixture: Fixture) -> dict[int, Array]:
        task, laboratory = self._task, self._laboratory
        if self._baseline is None:
            # A GPU's candidates, and a board's, are held to the CPU's results.
            cpu = host() if task.machine.is_plain_c else replace(task.machine, gpu=None)
            candidate = Candidate(task.plain)
            if task.steps > _MOST_PLAIN_STEPS and not isinstance(task.definition, PrimFunc):
                constants = [task.definition[at] for at in task.constants]
                candidate = AutomaticSpace(task.definition, cpu, constants=constants).program(Choices())
            [built] = laboratory.build([Draft(candidate)], cpu)
            if isinstance(built, Failure):
                raise TenloomError.here(f"{task.name} cannot be built", built.message)
            self._baseline = built
        timeout = max(laboratory.options.run_timeout, 10) + task.steps / _SLOWEST_RATE
        result = laboratory.run(task.machine, fixture, Run(fixture.token, [self._baseline], None, False, timeout))
        if isinstance(result, Failure):
            if result.message.startswith(BoundsError.__name__):
                raise BoundsError(result.message)
            raise TenloomError.here(f"{task.name} fails without any schedule", result.message)
        return dict(result.outputs)

    def _expecting(self, arrays: list[Array]) -> Fixture:
        """Return the fixture for some inputs, with the outputs that they should give."""
        task, starts = self._task, {}
        results = self._run_baseline(self._fixture(arrays))
        if isinstance(task.definition, PrimFunc):
            # Loops may add to an output, or write only a part of it. Then what it held before counts.
            junk = {at: arrays[at] for at in task.outputs}
            poisoned, results = results, self._run_baseline(self._fixture(arrays)._replace(starts=junk))
            if any(results[at].tobytes() != poisoned[at].tobytes() for at in results):
                starts = junk
        self._reference = self._reference_for(arrays) if self._has_formulas() else None
        tolerances = {at: self._verified(at, result) for at, result in results.items()}
        expected = [self._given.get(at, results.get(at, array)) for at, array in enumerate(arrays)]
        return self._fixture(expected)._replace(outputs=tolerances, starts=starts)

    @deep_recursion()
    def _defined(self, output: int, positions: Array) -> Estimate | None:
        """Return what the definition gives at some flat positions, unless it runs outside code."""
        if self._reference is None or isinstance(self._task.definition, PrimFunc):
            return None
        try:
            return self._reference.at_positions(self._task.definition[output], positions)
        except ArgumentError:
            return None

    def _verified(self, output: int, result: Array) -> Tolerance:
        """Check an output of the baseline, and return what rounding typically allows there."""
        positions = sample_positions(self._generator, result.shape, _SAMPLES)
        defined = self._defined(output, positions) if len(positions) else None
        if defined is None:
            return self._by_rule_of_thumb(result)
        if problem := self._mismatch(output, positions, result.reshape(-1)[positions], defined):
            raise MismatchError.here(f"{self._task.name} is compiled wrongly before any tuning", problem)
        value, slack = defined
        typical = (slack > 0) & np.isfinite(slack) & (value != 0)
        if not typical.any():
            return _EXACT
        return Tolerance(float(np.median(slack[typical])), float(np.median(slack[typical] / np.abs(value[typical]))))

    def _by_rule_of_thumb(self, result: Array) -> Tolerance:
        """Allow for the coarsest float that is stored, for the longest reduction, and for narrow arithmetic."""
        task = self._task
        finite = result[np.isfinite(result)].astype(np.float64)
        if result.dtype.name not in dtypes.FLOATS or not finite.size:
            return _EXACT
        floats = [(store.buffer, count) for store, count in task.stores if store.buffer.dtype in dtypes.FLOATS]
        precision = min([dtypes.PRECISION[result.dtype.name], *(dtypes.PRECISION[each.dtype] for each, _ in floats)])
        sized = [
            (each, count) for each, count in floats if all(size.free <= task.scalars.keys() for size in each.shape)
        ]
        terms = max((count / max(1, math.prod(task.shape_of(each.shape))) for each, count in sized), default=1)
        relative = 2.0**-precision * (16 + 8 * math.sqrt(terms)) + 4 * self._rounding
        return Tolerance(relative * math.sqrt(np.mean(np.square(finite))), relative)

    def _mismatch(self, output: int, positions: Array, values: Array, expected: Estimate) -> str | None:
        param = self._task.plain.params[output]
        assert isinstance(param, Buffer)
        verdict = judge(param.name, self._task.shape_of(param.shape), positions, values, expected)
        return f"{verdict.element} {verdict.problem}" if verdict.wrong else None

    def _nudged_movements(self) -> dict[int, Array]:
        """Return how far each result moves when the inputs are nudged, since an epilogue can magnify a rounding."""
        task, found = self._task, dict[int, Array]()
        for _ in range(_NUDGED_RUNS):
            arrays = list(self.fixture.arguments)
            for at in (at for at, each in enumerate(arrays) if each.dtype == np.float32 and at not in task.outputs):
                shares = self._generator.uniform(-1, 1, arrays[at].shape) * max(self._rounding / 2, _LEAST_NUDGE)
                arrays[at] = np.asarray(arrays[at] * (1 + shares), np.float32)
            with contextlib.suppress(BoundsError):
                for at, result in self._run_baseline(self._fixture(arrays)).items():
                    found[at] = np.maximum(found.get(at, 0), gaps(result, self.fixture.arguments[at]))
        return found

    def judged(self, result: Result | Failure) -> Result | Failure:
        """Return a failure if any of the elements that a worker found not to be close is really wrong."""
        for output, positions, values, total in result.suspects if isinstance(result, Result) else ():
            whole = self.fixture.arguments[output]
            stored = whole.reshape(-1)[positions]
            stored = stored.astype(np.float64) if stored.dtype.name in dtypes.FLOATS else stored
            expected = self._defined(output, positions)
            if expected is None:
                moved = self._movements[output].reshape(-1)[positions] if self._movements else np.zeros(len(stored))
                expected = Estimate(stored, self.fixture.outputs[output].absolute + _MARGIN * moved)
            elif output in self._given:
                expected = Estimate(stored, 2 * expected.slack)  # The user's values were rounded too.
            if problem := self._mismatch(output, positions, values, expected):
                return Failure(Outcome.WRONG, f"{problem} ({total} of {whole.size} elements differ)")
        return result
