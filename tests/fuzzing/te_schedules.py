"""Fuzzes te schedules: a step is refused, or the schedule still computes what the plain program does."""

import functools
import json
import random

import numpy as np
from fuzzing import te_programs
from fuzzing.te_steps import Stepper
from fuzzing.variations import random_target
from support.values import fenced, poisoned

import tenloom
from tenloom import te
from tenloom.interp import interpret
from tenloom.ir.equality import assert_structural_equal
from tenloom.te.emit import to_function


def _schedule(program):
    return te.create_schedule([tensor.op for tensor in program.outputs])


def _arrays(program, seed):
    generator = np.random.default_rng(seed)
    shapes = [[program.concrete(extent) for extent in tensor.shape] for tensor in program.args]
    return [
        poisoned(shape, tensor.dtype)
        if tensor in program.outputs
        else generator.integers(-4, 5, shape).astype(tensor.dtype)
        for tensor, shape in zip(program.args, shapes, strict=True)
    ]


def _runners(program, schedule, target):
    """The blocks, and two ways to run them. Only the interpreter has GPU threads."""
    blocks = to_function(schedule, program.args)
    runners = {"blocks": functools.partial(interpret, blocks)}
    if any(step.name in ("bind", "env_threads") for step in schedule._steps):
        runners["loops"] = functools.partial(interpret, tenloom.lower(blocks)["main"])
    else:
        try:
            runners["native code"] = tenloom.build(blocks, target=target)
        except tenloom.TargetError as error:
            assert "has no constant bound" in str(error)  # C allocates nothing.
    return blocks, runners


def _check_runs(program, runners, seed):
    expected = _arrays(program, seed)
    interpret(to_function(_schedule(program), program.args), *expected)
    for name, runner in runners.items():
        arrays = [fenced(array, at_start=bool(seed % 2)) for array in _arrays(program, seed)]
        runner(*arrays)
        for tensor, actual, wanted in zip(program.args, arrays, expected, strict=True):
            np.testing.assert_array_equal(actual, wanted, f"{tensor.name}, from the {name}")


def _check_round_trips(trace, blocks, intrinsics, seed):
    namespace = {}
    exec(trace.as_python(), namespace)
    for replay in (te.Trace.from_json(json.dumps(trace.as_json())).apply, namespace["apply_steps"]):
        twin = te_programs.make(seed)
        sizes, declared = {var.name: var for var in twin.sizes}, iter(intrinsics)
        given = {name: sizes[name] if name in sizes else next(declared) for name in trace.as_json()["given"]}
        schedule = replay(_schedule(twin), **given)
        assert_structural_equal(to_function(schedule, twin.args), blocks)
        assert schedule.trace == trace


def run(seed, on_device=None, target=None):
    """Tries one random schedule, and returns how many steps were accepted and how many refused.

    With `on_device`, which makes more runners of the blocks, the schedule binds threads.
    """
    program, choices = te_programs.make(seed), random.Random(f"steps {seed}")
    schedule, target = _schedule(program), target or random_target(random.Random(f"target {seed}"))
    stepper = Stepper(schedule, program, choices, threads=choices.random() < 0.3 or bool(on_device))
    history, built, refused = [], [], 0

    def is_refused(action):
        """Some steps are refused only at lowering. Taking them back lets the sequence go on."""
        try:
            action()
        except tenloom.ScheduleError:
            saved, declared = history.pop()
            schedule._restore(saved)
            del stepper.intrinsics[declared:]
            return True
        return False

    try:
        for _ in range(choices.randint(3, 16)):
            history.append((schedule._save(), len(stepper.intrinsics)))
            refused += is_refused(stepper.step) or is_refused(lambda: to_function(schedule, program.args))
        while is_refused(lambda: built.extend(_runners(program, schedule, target))):
            refused += 1
        blocks, runners = built
        _check_runs(program, on_device(blocks) if on_device else runners, seed)
        if seed % 4 == 0:  # They cost as much as the rest, and seldom fail.
            _check_round_trips(schedule.trace, blocks, stepper.intrinsics, seed)
    except Exception as error:
        stages = [repr(each.op) for each in schedule.tensors]
        error.add_note("\n".join([f"seed {seed}, {target}", *stages, repr(schedule.trace)]))
        raise
    return len(schedule._steps), refused
