"""The back end for CUDA and OpenCL."""

from collections.abc import Mapping
from dataclasses import replace

from tenloom.analysis.threads import stored_by_several_threads
from tenloom.codegen.c.textures import plan_textures
from tenloom.codegen.offload import Offloader
from tenloom.driver.backends import CUDA_COMPILERS, SOURCE_REWRITERS, Backend, Lowered
from tenloom.driver.cpu import native_code
from tenloom.passes.pipeline import PASSES, Pass
from tenloom.passes.sorts import expand_sorts
from tenloom.passes.spills import spill_thread_buffers
from tenloom.runtime.artifact import Artifact
from tenloom.runtime.gpu import nvrtc
from tenloom.runtime.gpu.code import GpuCode
from tenloom.target.machine import Machine

# These lay out a CPU's vector registers.
_FOR_CPUS = ("promote_accumulators", "privatize_lanes")


def _cuda_binary(source: str, arch: str) -> bytes:
    return next(filter(None, (each(source, arch) for each in CUDA_COMPILERS)), None) or nvrtc.compiled(source, arch)


def device_code(functions: Mapping[str, Lowered], machine: Machine) -> Artifact:
    """Return the kernels of some functions, by name, and the CPU's code that launches them."""
    gpu = machine.gpu
    assert gpu is not None
    offloader, launching = Offloader(gpu), {}
    for name, (function, in_place) in functions.items():
        repeated = stored_by_several_threads(function.body)
        pairs = [pair for pair in in_place if pair[1] not in repeated]
        launching[name] = Lowered(offloader.host_part(function, name, {each for pair in pairs for each in pair}), pairs)
    source = offloader.source.text()
    for rewrite in SOURCE_REWRITERS:
        source = rewrite(gpu.kind, source)
    binary = _cuda_binary(source, offloader.arch) if gpu.kind == "cuda" else b""
    code = GpuCode(gpu.kind, offloader.arch, source, binary, tuple(offloader.kernels), tuple(offloader.source.faults))
    return replace(native_code(launching, machine, optimize=False), device=code)


BACKEND = Backend(
    [
        Pass("expand_sorts", 0, expand_sorts),
        Pass("plan_textures", 0, plan_textures),
        *(step for step in PASSES[:-1] if step.name not in _FOR_CPUS),
        # Its indices must come before the last pass, which checks them for overflow.
        Pass("spill_thread_buffers", 0, spill_thread_buffers, for_threads=True),
        PASSES[-1],
    ],
    lambda functions, target: device_code(functions, target.machine),
)
