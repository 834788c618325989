"""`tvm.tir.schedule.instruction`."""

from tenloom.tir.schedule import Instruction, InstructionKind

__all__ = ["Instruction", "InstructionKind"]
