"""What a GPU's driver does beyond holding memory."""

import abc
import importlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tenloom.base.errors import TargetError, explain, user_line
from tenloom.runtime.device_driver import DeviceError, Driver, Memory, Place
from tenloom.runtime.gpu.code import GpuCode
from tenloom.target.gpu import Gpu

# Asks the device for some work, and returns without waiting for it.
PreparedWork = Callable[[], None]


class Region(NamedTuple):
    """The memory of one buffer."""

    place: Place
    size: int


class TensorMap(NamedTuple):
    """A buffer of 16-bit floats as rows of some length, from which a Hopper GPU copies 64x64 panels."""

    region: Region
    stride: int


class Launch(NamedTuple):
    """One run of a kernel, whose grid and block are not empty."""

    name: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    shared_bytes: int  # Beyond those that the kernel declares.
    args: Sequence[Region | TensorMap | np.generic]


class Rows(NamedTuple):
    """A copy of `number` rows of `size` bytes, which is not empty. Its two ends do not overlap."""

    to: int
    origin: int
    size: int
    number: int
    to_stride: int
    origin_stride: int


def at(address: int) -> Place:
    """Return a place in memory that someone else keeps alive."""
    return Place(Memory(address))


class GpuDriver(Driver):
    """A GPU. It finds memory by address alone, so prepared work is valid whenever its addresses are."""

    gpu: Gpu
    name: str
    compute_version: str
    driver_version: str
    view_alignment = 1  # What the address of any buffer that a kernel is given must be a multiple of.

    @abc.abstractmethod
    def load(self, code: GpuCode) -> Any:
        """Return a program, which is unloaded when it is collected."""

    @abc.abstractmethod
    def step(self, program: Any, launch: Launch) -> PreparedWork:
        """Prepare a launch. The step keeps its program and its memory alive."""

    @abc.abstractmethod
    def copier(self, rows: Rows) -> PreparedWork:
        """Prepare a strided copy."""

    @abc.abstractmethod
    def seconds(self, work: PreparedWork) -> float:
        """Return the time that the device takes for some work, by its own clock."""

    def memory_bytes(self) -> tuple[int | None, int | None]:
        """Return the bytes of memory that are free, and those in all, if they are known."""
        return None, None

    def image(self, width: int, height: int, dtype: str) -> Memory:
        """Return an image of four channels, with unset contents."""
        raise DeviceError(f"{self.name} has no images")

    def joined(self, steps: Sequence[PreparedWork]) -> PreparedWork:
        """Return one step that does all of these, in the way that is quickest to repeat."""

        def in_turn() -> None:
            for step in steps:
                step()

        return in_turn


def library(module: str, extra: str) -> Any:
    """Import a package that an extra installs."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        remedy = f'Install it with: pip install "tenloom[{extra}]"'
        raise TargetError(explain(f"{extra} needs a package that is missing: {error}", user_line(), remedy)) from None
