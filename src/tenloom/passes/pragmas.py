"""Gives annotations one spelling, and gathers the LLVM IR that a function imports."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tenloom.ir.calls import IMPORT_LLVM, imported_llvm
from tenloom.ir.expr import IntImm
from tenloom.ir.stmt import ROOT_ATTRS, Block, For, PrimFunc, Stmt
from tenloom.ir.visit import map_children
from tenloom.target.machine import Machine


def _plain(annotations: Mapping[str, Any]) -> dict[str, Any]:
    named = {key.removeprefix("pragma_"): value for key, value in annotations.items()}
    return {key: each.value if isinstance(each, IntImm) else each for key, each in named.items() if key != IMPORT_LLVM}


def read_pragmas(function: PrimFunc, machine: Machine) -> PrimFunc:
    """Run the pass."""

    def visit(stmt: Stmt) -> Stmt:
        if isinstance(stmt, For) and stmt.pragmas:
            stmt = replace(stmt, pragmas=_plain(stmt.pragmas))
        elif isinstance(stmt, Block) and stmt.attrs:
            stmt = replace(stmt, attrs=_plain(stmt.attrs))
        return map_children(stmt, visit)

    imports = imported_llvm(function)
    root = function.attrs.get(ROOT_ATTRS)
    function = replace(function, body=visit(Block("root", (), function.body, attrs=root) if root else function.body))
    return function.with_attr(IMPORT_LLVM, imports) if imports else function
