"""`lower` and `build`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from tenloom.analysis.in_place import in_place_pairs
from tenloom.base.context import PassContext
from tenloom.base.errors import ProgramError, explain, user_line
from tenloom.base.limits import collection_paused, deep_recursion
from tenloom.codegen.llvm.builder import Unit
from tenloom.codegen.llvm.entry import define_kernel
from tenloom.ir.printer import identifier
from tenloom.ir.stmt import IRModule, PrimFunc
from tenloom.passes.pipeline import lower_function
from tenloom.runtime import cache
from tenloom.runtime.artifact import Artifact
from tenloom.runtime.module import Module
from tenloom.target.machine import Machine, host
from tenloom.target.target import Target, resolve
from tenloom.te.emit import to_function
from tenloom.te.schedule import Schedule

# The attribute of a lowered function that holds its `_Source`.
_UNLOWERED = "unlowered"


class _Source(NamedTuple):
    blocks: PrimFunc | None  # None if lowering them again would not give the same.
    loops: PrimFunc


def _refuse(what: str, *details: str) -> ProgramError:
    return ProgramError(explain(what, user_line(), *details))


def _functions(
    source: Any, args: Sequence[Any] | None, name: str, binds: Any, *, add_inputs: bool
) -> dict[str, PrimFunc]:
    if isinstance(source, Schedule):
        if not isinstance(args, Sequence):
            raise _refuse(
                "a schedule needs its list of arguments", "Pass the input and output tensors, as in [A, B, C]."
            )
        return {name: to_function(source, args, binds=binds, add_inputs=add_inputs)}
    if args is not None:
        raise _refuse(
            "only a schedule takes a list of arguments", "A function has its own. Give the target as target=."
        )
    if binds:
        raise _refuse("only a schedule takes binds", "A function has its own buffers.")
    if isinstance(source, PrimFunc):
        return {source.attrs.get("global_symbol", name): source}
    if isinstance(source, IRModule) and source:
        return dict(source)
    if not isinstance(source, list | tuple) or not source:
        raise _refuse(f"cannot compile {source!r}", "Pass a schedule, a function, a module or a list of modules.")
    functions: dict[str, PrimFunc] = {}
    for part in source:
        for key, function in _functions(part, None, name, None, add_inputs=add_inputs).items():
            if functions.setdefault(key, function) is not function:
                raise _refuse(f"two functions are named {key}", "Give each its own name= when lowering.")
    return functions


def _unlowered(function: PrimFunc) -> PrimFunc:
    """Lowering depends on the machine, so it starts again from the blocks, unless a user's pass changed the loops."""
    source: _Source | None = function.attrs.get(_UNLOWERED)
    if source is None:
        return function
    if source.blocks is not None and source.loops.body is function.body and source.loops.params is function.params:
        return source.blocks
    return function.with_body(function.body)


def _lowered(function: PrimFunc, machine: Machine) -> PrimFunc:
    blocks = _unlowered(function)
    loops = lower_function(blocks, machine)
    customized = PassContext.current()._option("tir.add_lower_pass")
    return loops.with_attr(_UNLOWERED, _Source(None if customized else blocks, loops))


@collection_paused()
def lower(inp: Any, args: Sequence[Any] | None = None, name: str = "main", *, binds: Any = None) -> IRModule:
    """Return the loops that a schedule or function becomes. Print the result to read them.

    `binds` maps tensors to buffers from `tir.decl_buffer`, which `args` may then hold in their place.
    They are lowered for the enclosing `with Target`, or else for this machine.
    """
    target = Target.current()
    machine = target.machine if target is not None and target.kind.name == "llvm" else host()
    functions = _functions(inp, args, name, binds, add_inputs=True)
    return IRModule({key: _lowered(function, machine) for key, function in functions.items()})


def compile_functions(functions: Mapping[str, PrimFunc], machine: Machine) -> Artifact:
    """Return the object code of some functions, by name."""
    unit, signatures, symbols = Unit(machine), [], set()
    for key, given in functions.items():
        symbol = f"tenloom_kernel_{identifier(key)}"
        while symbol in symbols:
            symbol += "_"
        symbols.add(symbol)
        function = _unlowered(given)
        with deep_recursion():
            signatures.append(
                define_kernel(unit, lower_function(function, machine), key, symbol, in_place_pairs(function))
            )
    artifact = cache.compiled(unit.text(), machine, auto_vectorize=not unit.has_vectors)
    return replace(artifact, signatures=tuple(signatures), faults=tuple(unit.faults))


@collection_paused()
def build(
    inputs: Any,
    args: Sequence[Any] | None = None,
    target: Any = None,
    *,
    name: str = "default_function",
    binds: Any = None,
) -> Module:
    """Compile a schedule with its arguments, or functions, to native code."""
    artifact = compile_functions(_functions(inputs, args, name, binds, add_inputs=False), resolve(target).machine)
    tensors = {buffer: tensor for tensor, buffer in (binds or {}).items()}
    definition = tuple(tensors.get(arg, arg) for arg in args) if args is not None else None
    return Module([artifact], definition)
