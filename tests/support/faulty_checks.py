"""Checks for `tenloom selftest` that go wrong in each way. Its worker process imports them."""

import getpass
import os
import platform
import time
from pathlib import Path

import numpy as np

from tenloom.cli.selftest.measuring import Measured, distance


def crashes(target):
    os.abort()


def hangs(target):
    time.sleep(600)


def raises(target):
    raise OSError(f"{getpass.getuser()}@{platform.node()} cannot open {Path.home() / 'secret' / 'plans.txt'}")


def is_wrong(target):
    return Measured(distance(np.float32([1, np.nan]), np.ones(2)), 1e-3)


def passes(target):
    return Measured(0.0, 0.0, 1.0)
