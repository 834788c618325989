"""CUDA devices, through the driver API.

Work goes to the device's primary context, which PyTorch and CuPy use too. It is queued on the default stream, or
within `on_stream` on the caller's. An event carries the order from one stream to the next.
"""

import contextlib
import ctypes
import functools
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tenloom.base.errors import TargetError, explain, user_line
from tenloom.runtime import dlpack
from tenloom.runtime.device_driver import DeviceError, Memory, Place
from tenloom.runtime.gpu import nvrtc, strided_copy
from tenloom.runtime.gpu.code import GpuCode
from tenloom.runtime.gpu.driver import GpuDriver, Launch, PreparedWork, Region, Rows, TensorMap, library
from tenloom.runtime.gpu.tensor_maps import ENCODER, ENCODER_VERSION, encoded
from tenloom.target.gpu import cuda_gpu

# The driver and DLPack both know the default stream by this number.
_DEFAULT_STREAM = 1
_EVENT_WITHOUT_TIMING = 2


class _Program:
    def __init__(self) -> None:
        self.functions: dict[str, Any] = {}
        self.dynamic_bytes: dict[str, int] = {}  # The shared memory that each has been allowed.


class _Launcher:
    """A launch whose arguments are laid out as the driver reads them."""

    def __init__(self, driver: "Cuda", program: _Program, launch: Launch) -> None:
        self._driver, self._program, self.launch = driver, program, launch
        self.function = program.functions[launch.name]
        self._values = [driver.argument(arg) for arg in launch.args]
        self._pointers = (ctypes.c_void_p * max(1, len(self._values)))(*(value.ctypes.data for value in self._values))
        self.parameters = ctypes.addressof(self._pointers)

    def __call__(self) -> None:
        launch = self.launch
        shape = *launch.grid, *launch.block, launch.shared_bytes
        self._driver.queue("cuLaunchKernel", self.function, *shape, after=(self.parameters, 0), about=launch.name)


class _Graph:
    def __init__(self, driver: "Cuda", executable: Any, launchers: Sequence[_Launcher]) -> None:
        self._driver, self._executable, self._launchers = driver, executable, launchers

    def __call__(self) -> None:
        self._driver.queue("cuGraphLaunch", self._executable)


class Cuda(GpuDriver):
    """A CUDA device."""

    def __init__(self, number: int) -> None:
        super().__init__()
        self._api, self._label = library("cuda.bindings.driver", "cuda"), f"cuda({number})"
        absent = f"the device {self._label} is not available"
        try:
            self._bare("cuInit", 0)
            count = self._bare("cuDeviceGetCount")
        except (RuntimeError, OSError) as error:  # The bindings raise if there is no driver's library to load.
            why = str(error) if isinstance(error, DeviceError) else "No NVIDIA driver is installed."
            remedy = 'Building for "cuda" needs no GPU, but running does.'
            raise TargetError(explain(absent, user_line(), why, remedy)) from None
        if not 0 <= number < count:
            raise TargetError(explain(absent, user_line(), f"CUDA has {count} here."))
        device = self._bare("cuDeviceGet", number)
        major, minor, shared, multiprocessors = (
            self._bare(
                "cuDeviceGetAttribute", getattr(self._api.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), device
            )
            for name in (
                "COMPUTE_CAPABILITY_MAJOR",
                "COMPUTE_CAPABILITY_MINOR",
                "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN",
                "MULTIPROCESSOR_COUNT",
            )
        )
        self.name = self._bare("cuDeviceGetName", 256, device).partition(b"\0")[0].decode(errors="replace")
        self.compute_version, self.gpu = f"{major}.{minor}", cuda_gpu(f"sm_{major}{minor}", shared, multiprocessors)
        self.driver_version = "{}.{}".format(*divmod(self._bare("cuDriverGetVersion") // 10, 100))
        self._device, self._context, self._stream = device, None, _DEFAULT_STREAM
        self._is_behind = False  # Whether `_stream` has yet to wait for `_handover`, which then follows all work.

    def _bare(self, name: str, *args: Any, about: str = "") -> Any:
        """Make a call that needs no context, and check its status."""
        status, *results = getattr(self._api, name)(*args)
        self._check(name, status, about)
        return results[0] if results else None

    def _check(self, name: str, status: Any, about: str = "") -> None:
        if not status:
            return
        failed, text = self._api.cuGetErrorString(status)
        detail = f"{name} gave {status.name}" + ("" if failed else f": {text.decode(errors='replace')}")
        during = f" for {about}" if about else ""
        if status.name == "CUDA_ERROR_OUT_OF_MEMORY":
            raise MemoryError(explain(f"{self._label} is out of memory{during}", user_line(), detail))
        raise DeviceError(explain(f"{self._label} failed{during}", user_line(), detail))

    @contextlib.contextmanager
    def _entered(self) -> Iterator[None]:
        if self._context is None:  # A context takes memory, so describing the device makes none.
            self._context = self._bare("cuDevicePrimaryCtxRetain", self._device)
        self._bare("cuCtxPushCurrent", self._context)
        try:
            yield
        finally:
            self._bare("cuCtxPopCurrent")

    def call(self, name: str, *args: Any, about: str = "") -> Any:
        """Make a call in this device's context, leaving the thread's own as it was."""
        with self._entered():
            return self._bare(name, *args, about=about)

    @functools.cached_property
    def _handover(self) -> Any:
        return self.call("cuEventCreate", _EVENT_WITHOUT_TIMING)

    def own_stream(self) -> int:
        with self.lock:
            if self._is_behind:
                self.call("cuStreamWaitEvent", self._stream, self._handover, 0)
                self._is_behind = False
            return self._stream

    def queue(self, name: str, *args: Any, after: Sequence[Any] = (), about: str = "") -> None:
        """Make a call that takes a stream after `args`."""
        with self.lock:
            self.call(name, *args, self.own_stream(), *after, about=about)

    def _switch(self, stream: int) -> None:
        leaving, self._stream = self._stream, stream
        if stream != leaving and not self._is_behind:
            self.call("cuEventRecord", self._handover, leaving)
            self._is_behind = True

    @contextlib.contextmanager
    def on_stream(self, stream: int | None) -> Iterator[None]:
        with self.lock:
            outer = self._stream
            try:
                self._switch(outer if stream is None else stream or _DEFAULT_STREAM)
                yield
            finally:
                self._switch(outer)

    def order_before(self, stream: int | None) -> None:
        if stream != dlpack.NO_WAITING:
            with self.on_stream(stream or _DEFAULT_STREAM):
                self.own_stream()

    def _release_with(self, owner: object, name: str, handle: Any) -> None:
        def release() -> None:
            # A context that has failed says so to the next real call. It frees nothing, and a finalizer cannot raise.
            with contextlib.suppress(DeviceError):
                self.sync()
                self.call(name, handle)

        weakref.finalize(owner, release).atexit = False

    @contextlib.contextmanager
    def _event(self, flags: int) -> Iterator[Any]:
        event = self.call("cuEventCreate", flags)
        try:
            yield event
        finally:
            self.call("cuEventDestroy", event)

    def memory_bytes(self) -> tuple[int | None, int | None]:
        with self._entered():
            status, free, total = self._api.cuMemGetInfo()
        self._check("cuMemGetInfo", status)
        return int(free), int(total)

    def allocate(self, size: int) -> Memory:
        if size >= 2**63:
            raise MemoryError(explain(f"{self._label} is out of memory for {size} bytes", user_line()))
        memory = Memory(int(self.call("cuMemAlloc", max(size, 16), about=f"{size} bytes")))
        self._release_with(memory, "cuMemFree", memory.address)
        return memory

    def write(self, to: Place, data: np.ndarray[Any, Any]) -> None:
        with self.lock:
            self.queue("cuMemcpyHtoDAsync", to.address, data.ctypes.data, data.nbytes)
            self.queue("cuStreamSynchronize")

    def read(self, origin: Place, data: np.ndarray[Any, Any]) -> None:
        with self.lock:
            self.queue("cuMemcpyDtoHAsync", data.ctypes.data, origin.address, data.nbytes)
            self.queue("cuStreamSynchronize")

    def copy(self, to: Place, origin: Place, size: int) -> None:
        self.queue("cuMemcpyDtoDAsync", to.address, origin.address, size)

    @functools.cached_property
    def _copies(self) -> _Program:
        return self.load(strided_copy.CODE)

    def copier(self, rows: Rows) -> PreparedWork:
        return self.step(self._copies, strided_copy.launch_of(rows))

    def sync(self) -> None:
        # Finalizers call this on any thread and at any moment, so it takes no lock and changes no stream.
        self.call("cuCtxSynchronize")

    def load(self, code: GpuCode) -> _Program:
        fits = code.arch.rstrip("af") == self.gpu.arch
        module = self.call("cuModuleLoadData", code.binary if fits else nvrtc.compiled(code.source, self.gpu.arch))
        program = _Program()
        self._release_with(program, "cuModuleUnload", module)
        for kernel in code.kernels:
            program.functions[kernel.name] = self.call("cuModuleGetFunction", module, kernel.name.encode())
        return program

    def argument(self, arg: Region | TensorMap | np.generic) -> np.ndarray[Any, Any]:
        """Return the bytes that a kernel is passed."""
        if not isinstance(arg, TensorMap):
            return np.array(np.uint64(arg.place.address) if isinstance(arg, Region) else arg)
        with self._entered():
            entry = self._bare("cuGetProcAddress", ENCODER.encode(), ENCODER_VERSION, 0)
            if not entry:
                raise TargetError(explain(f"the driver of {self._label} has no {ENCODER}", user_line()))
            status, described = encoded(int(entry), arg)
            self._check(ENCODER, self._api.CUresult(status))
        return described

    def step(self, program: _Program, launch: Launch) -> PreparedWork:
        launcher = _Launcher(self, program, launch)
        if launch.shared_bytes > program.dynamic_bytes.get(launch.name, 0):
            limit = self._api.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            self.call("cuFuncSetAttribute", launcher.function, limit, launch.shared_bytes, about=launch.name)
            program.dynamic_bytes[launch.name] = launch.shared_bytes
        return launcher

    def joined(self, steps: Sequence[PreparedWork]) -> PreparedWork:
        """Make a graph node by node. Capturing a stream would be undone by any other thread's call meanwhile."""
        launchers = [step for step in steps if isinstance(step, _Launcher)]
        if not steps or len(launchers) < len(steps):
            return super().joined(steps)
        graph, earlier = self.call("cuGraphCreate", 0), list[Any]()
        try:
            for each in launchers:
                node = self._api.CUDA_KERNEL_NODE_PARAMS()
                node.func, node.sharedMemBytes, node.kernelParams = (
                    each.function,
                    each.launch.shared_bytes,
                    each.parameters,
                )
                node.gridDimX, node.gridDimY, node.gridDimZ = each.launch.grid
                node.blockDimX, node.blockDimY, node.blockDimZ = each.launch.block
                earlier = [
                    self.call("cuGraphAddKernelNode", graph, earlier, len(earlier), node, about=each.launch.name)
                ]
            executable = self.call("cuGraphInstantiate", graph, 0)
        finally:
            self.call("cuGraphDestroy", graph)
        joined = _Graph(self, executable, launchers)
        self._release_with(joined, "cuGraphExecDestroy", executable)
        return joined

    def seconds(self, work: PreparedWork) -> float:
        with self.lock, self._event(0) as start, self._event(0) as end:
            self.queue("cuEventRecord", start)
            work()
            self.queue("cuEventRecord", end)
            self.call("cuEventSynchronize", end)
            return float(self.call("cuEventElapsedTime", start, end)) / 1e3
