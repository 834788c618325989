"""A hand-written function is refused, or does what the interpreter does with all its loops serial."""

import collections
import re
import warnings
from dataclasses import replace

import numpy as np
from support.nests import random_function

import tenloom
from tenloom.analysis.races import RaceWarning
from tenloom.base.errors import BoundsError, InternalError, TenloomError
from tenloom.interp import interpret
from tenloom.ir.stmt import For, LoopKind
from tenloom.ir.visit import map_children
from tenloom.passes.intake import admit


def serial(stmt):
    stmt = map_children(stmt, serial)
    return replace(stmt, kind=LoopKind.SERIAL) if isinstance(stmt, For) else stmt


def outcome(run, function, seed):
    random = np.random.default_rng(seed)
    shapes = [[1 + seed % 3 if size.free else int(size) for size in each.shape] for each in function.params]
    arrays = [random.integers(0, 9, shape, "int32") for shape in shapes]
    try:
        run(*arrays)
    except TenloomError as error:
        return error
    return [array.tolist() for array in arrays]


def judge(seed, compiled):
    function = random_function(seed)
    expected = outcome(
        lambda *arrays: interpret(replace(function, body=serial(function.body)), *arrays), function, seed
    )
    with warnings.catch_warnings(action="ignore", category=RaceWarning):
        try:
            admitted = admit(function)
        except TenloomError as error:
            assert not isinstance(error, InternalError)
            # A function that runs well serially can only have a race, or be wrong for another size.
            assert isinstance(expected, TenloomError) or re.search("race|independent| n = ", str(error)), (seed, error)
            return "refused"
        if isinstance(expected, TenloomError) and (not isinstance(expected, BoundsError) or "domain" in str(expected)):
            return "undefined"
        runs = [lambda *arrays: interpret(admitted, *arrays)] + ([tenloom.build(function)] if compiled else [])
    for run in runs:
        got = outcome(run, function, seed)
        assert isinstance(got, TenloomError) if isinstance(expected, TenloomError) else got == expected, (seed, got)
    return "stopped" if isinstance(expected, TenloomError) else "equal"


def test_admitted_functions_keep_their_meaning():
    verdicts = collections.Counter(judge(seed, compiled=False) for seed in range(300))
    assert verdicts["equal"] > 100 and verdicts["refused"] > 40


def test_compiled_functions_keep_their_meaning():
    assert collections.Counter(judge(seed, compiled=True) for seed in range(500, 580))["equal"] > 30
