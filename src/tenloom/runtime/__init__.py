"""Runs compiled code: arrays, devices, modules and timing. It knows nothing of the IR."""

from tenloom.runtime.device import Device, cpu, device
from tenloom.runtime.function import Function
from tenloom.runtime.module import Module, load_module
from tenloom.runtime.nd import NDArray
from tenloom.runtime.timing import BenchmarkResult

__all__ = ["BenchmarkResult", "Device", "Function", "Module", "NDArray", "cpu", "device", "load_module"]
