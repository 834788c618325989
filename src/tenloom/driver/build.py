"""`lower` and `build`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from tenloom.analysis.accesses import without_blocks
from tenloom.analysis.in_place import in_place_pairs
from tenloom.base.context import PassContext
from tenloom.base.errors import ProgramError, explain, user_line
from tenloom.base.limits import collection_paused, deep_recursion
from tenloom.driver import cpu
from tenloom.driver.backends import Lowered, backend_of, has_backend
from tenloom.ir.linking import linked
from tenloom.ir.stmt import IRModule, PrimFunc
from tenloom.passes.pipeline import PASSES, Pass, lower_function
from tenloom.runtime.artifact import Artifact
from tenloom.runtime.module import Module
from tenloom.target.machine import Machine
from tenloom.target.target import Target, resolve
from tenloom.te.emit import to_function
from tenloom.te.narrow.arithmetic import rounding_of
from tenloom.te.schedule import Schedule

# The attribute of a lowered function that holds its `_LoweredFunction`.
_UNLOWERED = "unlowered"


class _LoweredFunction(NamedTuple):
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
        return linked({source.attrs.get("global_symbol", name): source})
    if isinstance(source, IRModule) and source:
        return linked(source) if all(isinstance(each, PrimFunc) for each in source.values()) else dict(source)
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
    source: _LoweredFunction | None = function.attrs.get(_UNLOWERED)
    if source is None:
        return function
    if source.blocks is not None and source.loops.body is function.body and source.loops.params is function.params:
        return source.blocks
    return function.with_body(function.body)


def _lowered(function: PrimFunc, target: Target) -> PrimFunc:
    blocks = _unlowered(function)
    loops = lower_function(blocks, target.host_machine, backend_of(target).passes)
    customized = PassContext.current()._option("tir.add_lower_pass")
    return loops.with_attr(_UNLOWERED, _LoweredFunction(None if customized else blocks, loops))


@collection_paused()
def lower(inp: Any, args: Sequence[Any] | None = None, name: str = "main", *, binds: Any = None) -> IRModule:
    """Lower a schedule or a function to loops, and return an `IRModule`. Print it to read them.

    `args` lists a schedule's input and output tensors. `binds` maps tensors to buffers from `tir.decl_buffer`, which
    `args` may then hold in their place. The target is that of the enclosing `with Target`, or else this machine.
    """
    target = Target.current()
    target = target if target is not None and has_backend(target) else Target("llvm")
    functions = _functions(inp, args, name, binds, add_inputs=True)
    return IRModule({key: _lowered(function, target) for key, function in functions.items()})


def plain_loops(schedule: Schedule, args: Sequence[Any], name: str = "main", binds: Any = None) -> IRModule:
    """Return a schedule's own loops and guards, before any pass has improved them."""
    blocks = _functions(schedule, args, name, binds, add_inputs=True)[name]
    loops = replace(blocks, body=without_blocks(blocks.body))
    return IRModule({name: loops.with_attr(_UNLOWERED, _LoweredFunction(blocks, loops))})


def _all_lowered(functions: Mapping[str, PrimFunc], machine: Machine, passes: Sequence[Pass]) -> dict[str, Lowered]:
    blocks = {key: _unlowered(given) for key, given in functions.items()}
    return {key: Lowered(lower_function(each, machine, passes), in_place_pairs(each)) for key, each in blocks.items()}


@deep_recursion()
def compile_functions(functions: Mapping[str, PrimFunc], machine: Machine) -> Artifact:
    """Return the object code of some functions, by name, for a CPU or its GPU."""
    if machine.gpu is not None:
        from tenloom.driver import gpu  # Slow to import.

        return gpu.device_code(_all_lowered(functions, machine, gpu.BACKEND.passes), machine)
    if machine.is_plain_c:
        from tenloom.driver import c  # Slow to import.

        return c.c_code(_all_lowered(functions, machine, c.C_PASSES), machine)
    return cpu.native_code(_all_lowered(functions, machine, PASSES), machine)


@deep_recursion()
def compile_for(functions: Mapping[str, PrimFunc], target: Target) -> Artifact:
    """Return the code of some functions, by name, for any target."""
    backend = backend_of(target)
    return backend.generate(_all_lowered(functions, target.host_machine, backend.passes), target)


@collection_paused()
def build(
    inputs: Any,
    args: Sequence[Any] | None = None,
    target: Any = None,
    *,
    name: str = "default_function",
    binds: Any = None,
) -> Module:
    """Compile to native code for a `target`, by default this machine, and return a callable `Module`.

    `inputs` is a `te.Schedule` with the list of its tensors as `args`, a `PrimFunc`, an `IRModule` or a list of
    modules. `name` names a schedule's function, and `binds` is as for `lower`.
    """
    functions, target = _functions(inputs, args, name, binds, add_inputs=False), resolve(target)
    artifact = compile_for(functions, target)
    tensors = {buffer: tensor for tensor, buffer in (binds or {}).items()}
    definition = tuple(tensors.get(arg, arg) for arg in args) if args is not None else None
    rounding = rounding_of(inputs.tensors, target.host_machine) if isinstance(inputs, Schedule) else 0.0
    return Module([artifact], definition, rounding)
