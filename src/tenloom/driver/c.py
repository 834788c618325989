"""The back end for plain C."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from tenloom.base import dtypes
from tenloom.base.limits import deep_recursion
from tenloom.codegen.c.entry import InArena
from tenloom.codegen.c.functions import passed_as, sizes_of
from tenloom.codegen.c.plain_dialect import C99
from tenloom.codegen.c.project import Project, alignment_of, comment, prefix_from
from tenloom.driver.backends import Backend, Lowered
from tenloom.driver.cpu import native_code
from tenloom.ir import ops
from tenloom.ir.calls import NATIVE_CALLS, assertion, call_extern, text_of
from tenloom.ir.expr import ZERO, Expr, IntImm, Pointer, Var
from tenloom.ir.stmt import Buffer, Evaluate, Let, PrimFunc, Requirement, sequence
from tenloom.ir.visit import buffers_written, expressions, subexpressions
from tenloom.passes.peeling import peel_last_iterations
from tenloom.passes.pipeline import PASSES, Pass, lower_function
from tenloom.passes.sorts import expand_sorts
from tenloom.passes.unswitch import unswitch_loops
from tenloom.runtime.artifact import Artifact
from tenloom.runtime.c.host import symbol_of
from tenloom.runtime.c.sources import LayerCost, Port, Sources
from tenloom.runtime.signature import Fault
from tenloom.target.machine import Machine, host

# These lay out vector registers.
_FOR_VECTORS = ("promote_accumulators", "privatize_lanes")
C_PASSES = (
    Pass("expand_sorts", 0, expand_sorts),
    *(step for step in PASSES if step.name not in _FOR_VECTORS),
    Pass("peel_last_iterations", 1, peel_last_iterations),
    Pass("unswitch_loops", 1, unswitch_loops),
)


def _port(param: Buffer | Var, written: Collection[Buffer]) -> Port:
    if isinstance(param, Var):
        return Port(param.name, passed_as(param), None, False)
    shape = tuple(extent.value if isinstance(extent, IntImm) else -1 for extent in param.shape)
    return Port(param.name, param.dtype, shape, param in written)


def _sources(lowered: Lowered, machine: Machine, name: str) -> Sources:
    function, project = lowered.function, Project(machine)
    written = buffers_written(function.body)
    ports = project.ports = [_port(param, written) for param in (*function.params, *sizes_of(function))]
    made = project.add_function("compute", function, {each for pair in lowered.in_place for each in pair})
    scratch, end = [], 0
    for dtype, size in made.scratch:
        scratch.append(InArena(end + -end % alignment_of(dtype), dtype))
        end = scratch[-1].offset + size
    project.arena_bytes = end = end + -end % max([4, *(dtypes.size_of(dtype) for dtype, _ in made.scratch)])
    results = ", ".join(str(port).rpartition(": ")[2] for port in ports if port.is_output)
    project.costs.append(LayerCost(name, results, 0, end, end, 0))
    about = comment(f"{name}: {results}")
    project.write_entry = lambda writer: writer.layer(0, made, [*range(len(ports)), *scratch], about)
    return project.sources(name)


@deep_recursion()
def sources_of(function: PrimFunc, machine: Machine, name: str = "kernel") -> Sources:
    """Lower a function, and return its C."""
    return _sources(Lowered(lower_function(function, machine, C_PASSES), ()), machine, name)


def _caller(function: PrimFunc, sources: Sources, position: int) -> PrimFunc:
    """Return a function for this machine that checks the same arguments as any other, and passes them to the C."""
    sizes, written = sizes_of(function), buffers_written(function.body)
    operands: list[Expr] = [
        Pointer(each, [ZERO], "rw" if each in written else "r")
        if isinstance(each, Buffer)
        else ops.cast(passed_as(each), each)
        for each in (*function.params, *sizes)
    ]
    narrow = [var for var in sizes if passed_as(var) == "int32"]
    fits = [Requirement(var <= 2**31 - 1, f"the size {var.name} does not fit int32") for var in narrow]
    status = Var("status", "int32", holds_data=True)
    checks = [Evaluate(assertion(~status.equal(at), each.parts[0])) for at, each in enumerate(sources.faults, 1)]
    body = Let(status, call_extern("int32", symbol_of(position), *operands), sequence(checks))
    return PrimFunc(function.params, body, (*function.requirements, *fits))


def c_code(functions: Mapping[str, Lowered], machine: Machine) -> Artifact:
    """Return the C of some functions, by name, and the code through which this machine calls it."""
    names: dict[str, str] = {}
    for key in functions:
        name = prefix_from(key)
        names[key] = f"{name[:40]}_{len(names)}" if name in names.values() else name
    sources = {key: _sources(each, machine, names[key]) for key, each in functions.items()}
    callers = {
        key: Lowered(_caller(function, sources[key], position), in_place)
        for position, (key, (function, in_place)) in enumerate(functions.items())
    }
    artifact = native_code(callers, host(), optimize=False)
    own = {fault.parts: fault for each in sources.values() for fault in each.faults}
    faults = tuple(own.get(fault.parts, fault) for fault in artifact.faults if fault.kind != "symbol")
    parts = subexpressions(*(expr for each in functions.values() for expr in expressions(each.function.body)))
    called = {text_of(part.args[0]) for part in parts if part.op in NATIVE_CALLS} - C99.helpers.keys()
    faults += tuple(Fault("symbol", (name,)) for name in sorted(called))
    return replace(artifact, faults=faults, c=tuple(sources.values()))


BACKEND = Backend(C_PASSES, lambda functions, target: c_code(functions, target.machine))
