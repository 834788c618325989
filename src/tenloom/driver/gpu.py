"""The back end for CUDA and OpenCL."""

from collections.abc import Mapping
from dataclasses import replace

from tenloom.analysis.threads import stored_by_several_threads
from tenloom.codegen.offload import Offloader
from tenloom.driver.backends import Backend, Lowered
from tenloom.driver.cpu import native_code
from tenloom.passes.pipeline import PASSES
from tenloom.runtime.artifact import Artifact
from tenloom.runtime.device import device, driver_of
from tenloom.runtime.gpu import nvrtc
from tenloom.runtime.gpu.code import GpuCode
from tenloom.runtime.gpu.driver import GpuDriver
from tenloom.target.gpu import Gpu, describe
from tenloom.target.target import Target

# These lay out a CPU's vector registers.
_FOR_CPUS = ("promote_accumulators", "privatize_lanes")


def gpu_of(target: Target) -> Gpu:
    """Return the GPU that a target stands for: as its options say, or else the first that is present."""
    first = device(target.kind.name)
    driver = driver_of(first) if first.exist else None
    return describe(target.kind.name, target.attrs, driver.gpu if isinstance(driver, GpuDriver) else None)


def _generate(functions: Mapping[str, Lowered], target: Target) -> Artifact:
    gpu = gpu_of(target)
    offloader, launching = Offloader(gpu), {}
    for name, (function, in_place) in functions.items():
        repeated = stored_by_several_threads(function.body)
        pairs = [pair for pair in in_place if pair[1] not in repeated]
        launching[name] = Lowered(offloader.host_part(function, name, {each for pair in pairs for each in pair}), pairs)
    source = offloader.source.text()
    binary = nvrtc.compiled(source, gpu.arch) if gpu.kind == "cuda" else b""
    code = GpuCode(gpu.kind, gpu.arch, source, binary, tuple(offloader.kernels), tuple(offloader.source.faults))
    return replace(native_code(launching, target.host_machine, optimize=False), device=code)


BACKEND = Backend([step for step in PASSES if step.name not in _FOR_CPUS], _generate)
