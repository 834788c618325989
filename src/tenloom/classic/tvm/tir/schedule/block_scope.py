"""`tvm.tir.schedule.block_scope`."""

from tenloom.tir.schedule import BlockScope, Dependency, DepKind, StmtSRef

__all__ = ["BlockScope", "DepKind", "Dependency", "StmtSRef"]
