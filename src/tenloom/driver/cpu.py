"""The back end for CPUs."""

from collections.abc import Mapping
from dataclasses import replace

from tenloom.codegen.llvm.builder import Unit
from tenloom.codegen.llvm.entry import define_kernel
from tenloom.driver.backends import Backend, Lowered
from tenloom.ir.printer import identifier
from tenloom.passes.pipeline import PASSES
from tenloom.runtime import cache
from tenloom.runtime.artifact import Artifact
from tenloom.target.machine import Machine


def native_code(functions: Mapping[str, Lowered], machine: Machine, *, optimize: bool = True) -> Artifact:
    """Return the object code of some functions, by name."""
    unit, signatures, symbols = Unit(machine), [], set()
    for key, (function, in_place) in functions.items():
        symbol = f"tenloom_kernel_{identifier(key)}"
        while symbol in symbols:
            symbol += "_"
        symbols.add(symbol)
        signatures.append(define_kernel(unit, function, key, symbol, in_place))
    artifact = cache.compiled(unit.text(), machine, optimize=optimize, passes=unit.passes)
    return replace(artifact, signatures=tuple(signatures), faults=tuple(unit.faults))


BACKEND = Backend(PASSES, lambda functions, target: native_code(functions, target.machine))
