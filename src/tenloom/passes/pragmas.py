"""Gives annotations one spelling, refuses those that would be ignored, and gathers imported LLVM IR."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from tenloom.base.errors import ScheduleError
from tenloom.ir.calls import IMPORT_LLVM, imported_llvm
from tenloom.ir.expr import IntImm
from tenloom.ir.stmt import BACKEND_PRAGMAS, PARALLEL_PRAGMAS, PRAGMAS, ROOT_ATTRS, Block, For, PrimFunc, Stmt
from tenloom.ir.visit import map_children
from tenloom.passes import software_pipeline
from tenloom.target.machine import Machine

# Annotations that change classic TVM's code but would not change ours, with what to do instead. Others are notes.
_NOT_CARRIED_OUT = {
    "software_pipeline_": "A loop takes a stage and an order. For asynchronous copies, use pipeline in te.",
    "double_buffer_scope": "Give the loop a software_pipeline_stage, or use double_buffer in a te schedule.",
    "rolling_buffer_scope": "Use rolling_buffer in a te schedule.",
    "buffer_dim_align": "Use storage_align.",
    "permuted_layout": "Use transform_layout.",
    "auto_copy": "Split, bind and vectorize the loops of the copy.",
    "tir.manifest_shared_memory_local_stage": "Use a second cache_read.",
    "pragma_": f"The pragmas are: {', '.join(f'pragma_{name}' for name in PRAGMAS)}.",
}


def _plain(annotations: Mapping[str, Any], owner: str, known: Collection[str] = ()) -> dict[str, Any]:
    for key in (key for key in annotations if key not in known):
        for start, remedy in _NOT_CARRIED_OUT.items():
            if key.startswith(start) and key.removeprefix("pragma_") not in (
                *PRAGMAS,
                *PARALLEL_PRAGMAS,
                *BACKEND_PRAGMAS,
            ):
                what = f"{owner} has the annotation {key!r}, which Tenloom does not carry out"
                raise ScheduleError.here(what, "Take it off, for example with unannotate.", remedy)
    named = {key.removeprefix("pragma_"): value for key, value in annotations.items()}
    return {key: each.value if isinstance(each, IntImm) else each for key, each in named.items() if key != IMPORT_LLVM}


def read_pragmas(function: PrimFunc, machine: Machine) -> PrimFunc:
    """Run the pass."""

    def visit(stmt: Stmt) -> Stmt:
        if isinstance(stmt, For) and stmt.pragmas:
            stmt = replace(stmt, pragmas=_plain(stmt.pragmas, f"the loop {stmt.var.name}", software_pipeline.KEYS))
        elif isinstance(stmt, Block) and stmt.attrs:
            stmt = replace(stmt, attrs=_plain(stmt.attrs, f"the block {stmt.name}"))
        return map_children(stmt, visit)

    imports = imported_llvm(function)
    root = function.attrs.get(ROOT_ATTRS)
    function = replace(function, body=visit(Block("root", (), function.body, attrs=root) if root else function.body))
    return function.with_attr(IMPORT_LLVM, imports) if imports else function
