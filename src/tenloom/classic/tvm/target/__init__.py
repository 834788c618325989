"""`tvm.target`."""

from tenloom.classic.tvm.target import target
from tenloom.classic.tvm.target.target import Target, arm_cpu, create, cuda, current_target, micro, vta

__all__ = ["Target", "arm_cpu", "create", "cuda", "current_target", "micro", "target", "vta"]
