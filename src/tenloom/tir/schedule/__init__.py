"""Block schedules: checked rewrites of a function's loops and blocks, and the traces that record them."""

from tenloom.base.errors import ScheduleError
from tenloom.tir.schedule.handles import BlockRV, ExprRV, LoopRV
from tenloom.tir.schedule.index_map import IndexMap
from tenloom.tir.schedule.instruction import Instruction, InstructionKind
from tenloom.tir.schedule.schedule import Schedule
from tenloom.tir.schedule.session import ScheduleDebugMask
from tenloom.tir.schedule.state import BlockScope, Dependency, DepKind, ScheduleState, StmtSRef
from tenloom.tir.schedule.tensorize import TensorIntrin
from tenloom.tir.schedule.tiling import tile_with_tensor_intrin
from tenloom.tir.schedule.trace import Trace

__all__ = [
    "BlockRV",
    "BlockScope",
    "DepKind",
    "Dependency",
    "ExprRV",
    "IndexMap",
    "Instruction",
    "InstructionKind",
    "LoopRV",
    "Schedule",
    "ScheduleDebugMask",
    "ScheduleError",
    "ScheduleState",
    "StmtSRef",
    "TensorIntrin",
    "Trace",
    "tile_with_tensor_intrin",
]
