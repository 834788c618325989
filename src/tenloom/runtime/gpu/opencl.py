"""OpenCL devices, through pyopencl."""

import contextlib
import functools
import itertools
import os
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from tenloom.base.errors import TargetError, explain, user_line
from tenloom.runtime.device_driver import DeviceError, Memory, Place
from tenloom.runtime.gpu.code import GpuCode
from tenloom.runtime.gpu.driver import GpuDriver, Launch, PreparedWork, Region, Rows, library
from tenloom.target.gpu import Gpu

# OpenCL hides addresses, so they are made up: a buffer's number, and then this many bits of offset.
_OFFSET_BITS = 40
_REMEMBERED_SUB_BUFFERS = 4096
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


class _Block:
    """A buffer, and the sub-buffers that kernels have been given."""

    def __init__(self, buffer: Any, size: int) -> None:
        self.buffer, self._size = buffer, size
        self._sub_buffer = functools.lru_cache(_REMEMBERED_SUB_BUFFERS)(buffer.get_sub_region)

    def part(self, offset: int, size: int) -> Any:
        """A kernel may not write a buffer while it uses a sub-buffer of it, so every part is a sub-buffer."""
        return self.buffer if size == self._size else self._sub_buffer(offset, size)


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
        self._device, self._process = device, os.getpid()
        self._blocks: dict[int, _Block] = {}
        self._numbers, self._free_numbers = itertools.count(1), list[int]()
        with self._checked("opening it"):
            self._context = cl.Context([device])
            self._queue = cl.CommandQueue(self._context, properties=cl.command_queue_properties.PROFILING_ENABLE)
            self._nothing = cl.Buffer(self._context, cl.mem_flags.READ_WRITE, 16)  # Stands for every empty array.
            self.name, self.compute_version = device.name.strip(), device.version.split()[1]
            self.driver_version = device.driver_version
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
            number = self._free_numbers.pop() if self._free_numbers else next(self._numbers)
        self._blocks[number], memory = _Block(buffer, size), Memory(number << _OFFSET_BITS)
        weakref.finalize(memory, self._free, number).atexit = False
        return memory

    def _free(self, number: int) -> None:
        del self._blocks[number]  # OpenCL keeps the buffer until the work on it is done.
        self._free_numbers.append(number)

    def _find(self, address: int) -> tuple[_Block, int]:
        number, offset = divmod(address, 1 << _OFFSET_BITS)
        return self._blocks[number], offset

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
        block, offset = self._find(to.address)
        with self._checked("copying to it"):
            self._cl.enqueue_copy(self._queue, block.buffer, data, dst_offset=offset, is_blocking=True)

    def read(self, origin: Place, data: np.ndarray[Any, Any]) -> None:
        block, offset = self._find(origin.address)
        with self._checked("copying from it"):
            self._cl.enqueue_copy(self._queue, data, block.buffer, src_offset=offset, is_blocking=True)

    def copy(self, to: Place, origin: Place, size: int) -> None:
        self._copy_rows(Rows(to.address, origin.address, size, 1, size, size))

    def copier(self, rows: Rows) -> PreparedWork:
        return functools.partial(self._copy_rows, rows)

    def _copy_rows(self, rows: Rows) -> None:
        (target, to), (source, origin) = self._find(rows.to), self._find(rows.origin)
        layout: dict[str, Any] = {"dst_offset": to, "src_offset": origin, "byte_count": rows.size}
        if rows.number > 1:
            layout = {
                "dst_origin": divmod(to, rows.to_stride)[::-1],
                "src_origin": divmod(origin, rows.origin_stride)[::-1],
                "dst_pitches": (rows.to_stride,),
                "src_pitches": (rows.origin_stride,),
                "region": (rows.size, rows.number),
            }
        with self._checked("copying within it"):
            self._cl.enqueue_copy(self._queue, target.buffer, source.buffer, **layout)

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

    def _buffer(self, region: Region) -> Any:
        if region.place.memory.handle is not None:  # An image.
            return region.place.memory.handle
        if not region.size:
            return self._nothing
        block, offset = self._find(region.place.address)
        return block.part(offset, region.size)

    def step(self, program: Any, launch: Launch) -> PreparedWork:
        cl, kernel, doing = self._cl, program[launch.name], f"launching {launch.name}"
        threads = tuple(blocks * each for blocks, each in zip(launch.grid, launch.block, strict=True))
        with self._checked(doing):
            # Unless the kernel takes it, there is no size to give.
            local = [cl.LocalMemory(max(launch.shared_bytes, 8))] * (kernel.num_args - len(launch.args))

        def enqueue() -> None:
            with self._checked(doing), self.lock:
                args = [self._buffer(arg) if isinstance(arg, Region) else arg for arg in launch.args]
                for position, arg in enumerate([*args, *local]):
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
