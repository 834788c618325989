"""OpenCL devices, through pyopencl."""

import contextlib
import functools
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from tenloom.base.errors import TargetError, explain, user_line
from tenloom.runtime.device_driver import DeviceError, Memory, Place
from tenloom.runtime.gpu.code import GpuCode
from tenloom.runtime.gpu.driver import GpuDriver, Launch, PreparedWork, Region, TensorMap, library
from tenloom.target.gpu import Gpu

_PAGE = 4096
# OpenCL on a CPU allows more, but a schedule that relied on it would run on no GPU.
_MOST_THREADS = 1024
_OUT_OF_MEMORY = ("MEM_OBJECT_ALLOCATION_FAILURE", "OUT_OF_HOST_MEMORY", "INVALID_BUFFER_SIZE")


@functools.cache
def _devices() -> list[Any]:
    """Return every platform's devices, the GPUs first."""
    cl, found = library("pyopencl", "opencl"), []
    with contextlib.suppress(cl.Error):  # Finding none is an error to OpenCL.
        for platform in cl.get_platforms():
            with contextlib.suppress(cl.Error):
                found += platform.get_devices()
    return sorted(found, key=lambda device: not device.type & cl.device_type.GPU)


class OpenCL(GpuDriver):
    """An OpenCL device, with one queue."""

    def __init__(self, number: int) -> None:
        super().__init__()
        self._cl, self._label, devices = library("pyopencl", "opencl"), f"opencl({number})", _devices()
        if not 0 <= number < len(devices):
            why = f"OpenCL has {len(devices)} here." if devices else "No OpenCL driver is installed."
            remedy = "Install the GPU's driver, or PoCL to run on the CPU."
            raise TargetError(explain(f"the device {self._label} is not available", user_line(), why, remedy))
        cl, device = self._cl, devices[number]
        self._device, self._next_address, self._process = device, _PAGE, os.getpid()
        with self._checked("opening it"):
            self._context = cl.Context([device])
            self._queue = cl.CommandQueue(self._context, properties=cl.command_queue_properties.PROFILING_ENABLE)
            self.name, self.compute_version = device.name.strip(), device.version.split()[1]
            self.view_alignment = device.mem_base_addr_align // 8
            x, y, z = (min(size, _MOST_THREADS) for size in device.max_work_item_sizes[:3])
            threads = min(device.max_work_group_size, _MOST_THREADS)
            self.gpu = Gpu("opencl", "", threads, device.local_mem_size, 1, device.max_compute_units, (x, y, z))

    @contextlib.contextmanager
    def _checked(self, doing: str) -> Iterator[None]:
        if os.getpid() != self._process:
            raise DeviceError(f"{self._label} was opened before this process forked. Start processes with 'spawn'.")
        try:
            yield
        except self._cl.Error as error:
            kind = MemoryError if any(status in str(error) for status in _OUT_OF_MEMORY) else DeviceError
            what = "is out of memory" if kind is MemoryError else "failed"
            raise kind(explain(f"{self._label} {what} while {doing}", user_line(), str(error))) from None

    def memory_bytes(self) -> tuple[int | None, int | None]:
        return None, int(self._device.global_mem_size)

    def allocate(self, size: int) -> Memory:
        if size > self._device.max_mem_alloc_size:
            most = f"It allocates at most {self._device.max_mem_alloc_size} at once."
            raise MemoryError(explain(f"{self._label} is out of memory for {size} bytes", user_line(), most))
        with self._checked(f"allocating {size} bytes"), self.lock:
            buffer = self._cl.Buffer(self._context, self._cl.mem_flags.READ_WRITE, max(size, 16))
            address, self._next_address = self._next_address, self._next_address + (size // _PAGE + 1) * _PAGE
        return Memory(address, buffer)

    def image(self, width: int, height: int, dtype: str) -> Memory:
        cl, device = self._cl, self._device
        if not device.image_support:
            return super().image(width, height, dtype)
        if width > device.image2d_max_width or height > device.image2d_max_height:
            most = f"The most is {device.image2d_max_width} by {device.image2d_max_height}."
            raise DeviceError(explain(f"{self._label} cannot hold a texture of {width} by {height}", user_line(), most))
        kind = cl.ImageFormat(
            cl.channel_order.RGBA, cl.channel_type.HALF_FLOAT if dtype == "float16" else cl.channel_type.FLOAT
        )
        with self._checked("allocating a texture"):
            return Memory(0, cl.create_image(self._context, cl.mem_flags.READ_WRITE, kind, (width, max(height, 1))))

    def write(self, to: Place, data: np.ndarray[Any, Any]) -> None:
        with self._checked("copying to it"):
            self._cl.enqueue_copy(self._queue, to.memory.handle, data, dst_offset=to.offset, is_blocking=True)

    def read(self, origin: Place, data: np.ndarray[Any, Any]) -> None:
        with self._checked("copying from it"):
            self._cl.enqueue_copy(self._queue, data, origin.memory.handle, src_offset=origin.offset, is_blocking=True)

    def copy(self, to: Place, origin: Place, size: int) -> None:
        offsets = {"dst_offset": to.offset, "src_offset": origin.offset}
        with self._checked("copying within it"):
            self._cl.enqueue_copy(self._queue, to.memory.handle, origin.memory.handle, byte_count=size, **offsets)

    def sync(self) -> None:
        with self._checked("finishing its work"):
            self._queue.finish()

    def load(self, code: GpuCode) -> Any:
        cl = self._cl
        exact = self._device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        with self._checked("compiling"):
            options = ["-w", *["-cl-fp32-correctly-rounded-divide-sqrt"] * bool(exact)]
            try:
                program = cl.Program(self._context, code.source).build(options)
            except cl.RuntimeError as error:
                log = [line for line in str(error).splitlines() if line.strip()][:20]
                raise TargetError(explain(f"{self._label} cannot compile the kernels", user_line(), *log)) from None
            return {kernel.name: cl.Kernel(program, kernel.name) for kernel in code.kernels}

    def _argument(self, arg: Region | TensorMap | np.generic) -> Any:
        if not isinstance(arg, Region):
            return arg
        (memory, offset), size = arg
        return memory.handle.get_sub_region(offset, size) if offset and size else memory.handle

    def step(self, program: Any, launch: Launch) -> PreparedWork:
        cl, kernel, doing = self._cl, program[launch.name], f"launching {launch.name}"
        threads = tuple(blocks * each for blocks, each in zip(launch.grid, launch.block, strict=True))
        with self._checked(doing):
            args = [self._argument(arg) for arg in launch.args]
            # Unless the kernel takes it, there is no size to give.
            args += [cl.LocalMemory(max(launch.shared_bytes, 8))] * (kernel.num_args - len(args))

        def enqueue() -> None:
            with self._checked(doing), self.lock:
                for position, arg in enumerate(args):
                    kernel.set_arg(position, arg)
                cl.enqueue_nd_range_kernel(self._queue, kernel, threads, launch.block)

        return enqueue

    def seconds(self, work: PreparedWork) -> float:
        with self._checked("timing"), self.lock:
            start = self._cl.enqueue_marker(self._queue)
            work()
            end = self._cl.enqueue_marker(self._queue)
            self._queue.finish()
            return float(end.profile.end - start.profile.end) / 1e9
