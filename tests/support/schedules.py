"""Running a `te` schedule in every way that there is, and expecting one to be refused."""

import contextlib
import re

import numpy as np
import pytest

import tenloom
from support.gpus import on_gpu
from support.values import fenced, poisoned
from tenloom import te
from tenloom.interp import interpret


def start(*outputs):
    """A schedule of plain loops."""
    return te.create_schedule([tensor.op for tensor in outputs])


def assert_gives(schedule, args, inputs, *expected, native=True):
    """The interpreted loops, and native or GPU code, fill the last arguments as expected. Returns the loops' text."""
    loops = tenloom.lower(schedule, args)["main"]
    runners = [lambda *arrays: interpret(loops, *arrays), (tenloom.build if native else on_gpu)(schedule, args)]
    for run in runners:
        outputs = [
            fenced(poisoned(np.shape(each), tensor.dtype))
            for each, tensor in zip(expected, args[len(inputs) :], strict=True)
        ]
        run(*(fenced(each) if isinstance(each, np.ndarray) else each for each in inputs), *outputs)
        for output, wanted in zip(outputs, expected, strict=True):
            np.testing.assert_allclose(output, wanted, rtol=1e-6)
    return str(loops)


@contextlib.contextmanager
def refused(*phrases, error=tenloom.ScheduleError):
    """The error has each phrase, in order, and names a line of a test."""
    with pytest.raises(error, match="(?s)" + ".*".join(map(re.escape, phrases))) as caught:
        yield
    assert re.search(r"\w+\.py:\d+", str(caught.value)), caught.value
