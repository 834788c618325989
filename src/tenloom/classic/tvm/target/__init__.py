"""`tvm.target`."""

from tenloom.classic.tvm.target import target
from tenloom.classic.tvm.target.target import Target, arm_cpu, create, cuda, current_target, micro, rasp, vta

__all__ = ["Target", "arm_cpu", "create", "cuda", "current_target", "micro", "rasp", "target", "vta"]
