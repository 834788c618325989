"""Macros: statements with parameters."""

import ast
import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tenloom.script.source import ScriptSource


@dataclass(frozen=True)
class Macro:
    """Statements that are parsed afresh wherever they are called."""

    source: ScriptSource
    definition: ast.FunctionDef
    signature: inspect.Signature
    names: Mapping[str, Any] | None  # Those around its definition, or None to see those around the call.

    def __call__(self, *args: Any, **keywords: Any) -> "Expansion":
        bound = self.signature.bind(*args, **keywords)
        bound.apply_defaults()
        return Expansion(self, dict(bound.arguments))


@dataclass(frozen=True)
class Expansion:
    """A macro with its arguments."""

    macro: Macro
    arguments: dict[str, Any]
    described_as = "a macro, which is a statement,"
