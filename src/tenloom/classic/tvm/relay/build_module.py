"""`tvm.relay.build_module`: building graphs, and evaluating them."""

import contextlib
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tenloom.base.context import PassContext
from tenloom.base.errors import ArgumentError, ProgramError, TargetError
from tenloom.classic import absent
from tenloom.classic.spellings import renaming
from tenloom.classic.tvm.relay._deferred import is_deferred, made_static
from tenloom.classic.tvm.relay._registered import with_registered_rewrites
from tenloom.classic.tvm.relay._rewrites import as_function_call
from tenloom.classic.tvm.relay._specializing import SpecializingExecutable
from tenloom.classic.tvm.relay.backend._options import Executor, Runtime
from tenloom.classic.tvm.relay.backend.executor_factory import CFactoryModule, ExecutorFactoryModule
from tenloom.classic.tvm.runtime._system_library import registered
from tenloom.classic.tvm.runtime.vm import Executable, VirtualMachine
from tenloom.classic.tvm.target._members import canon_multi_target
from tenloom.ir.stmt import IRModule
from tenloom.relay.expr import Expr, Function, Tuple, Var, const
from tenloom.relay.functions import bind_parameters, main_function, written_function
from tenloom.relay.macros import expanded
from tenloom.relay.passes import pipeline
from tenloom.relay.types import TupleType, Type
from tenloom.relay.visit import bind, free_vars, rewrite
from tenloom.runtime import Device, cpu
from tenloom.runtime.device import require
from tenloom.runtime.module import obstacle
from tenloom.target.machine import CACHE_LINE_BYTES
from tenloom.target.target import Target, resolve

__all__ = ["BuildModule", "bind_params_by_name", "build", "build_config", "create_executor", "optimize"]

_KINDS = ("debug", "graph", "vm", "aot")


def _target(target: Any, host: Any) -> Target:
    """Return the one target of a string, a `Target`, a list, or a dictionary by device."""
    distinct = set(canon_multi_target(resolve(None) if target is None else target, host) or ())
    if len(distinct) != 1:
        raise TargetError.here(f"a model is built for one target, not {len(distinct)}")
    return resolve(distinct.pop())


def _is_bare_metal(target: Target, runtime: Runtime) -> bool:
    """Tell whether a model is plain C. For `llvm` with the runtime `crt`, this machine's compiler makes its code."""
    return target.kind.name == "c" or (
        target.kind.name == "llvm" and runtime.name == "crt" and not obstacle(target.machine)
    )


def _check_options(executor: Executor, runtime: Runtime, target: Target) -> None:
    if not isinstance(executor, Executor) or not isinstance(runtime, Runtime):
        remedy = 'Write executor=relay.backend.Executor("graph"), and runtime=relay.backend.Runtime("cpp").'
        raise ArgumentError.here(f"the executor is {executor!r}, and the runtime {runtime!r}", remedy)
    if PassContext.current()._option("tir.usmp.algorithm"):
        warnings.warn("tir.usmp.algorithm has no effect: Tenloom has one memory planner", stacklevel=4)
    if _is_bare_metal(
        target, runtime
    ):  # It needs no runtime, links statically, and takes bare pointers of any alignment.
        return
    options = {**executor._attrs, **runtime._attrs}
    unmet = [f"the runtime {runtime.name}"] * (runtime.name != "cpp")
    unmet += ["unpacked-api"] * bool(options.get("unpacked-api"))
    unmet += ["interface-api"] * (options.get("interface-api", "packed") != "packed")
    unmet += [name for name, value in options.items() if "alignment" in name and CACHE_LINE_BYTES % max(value, 1)]
    if unmet:
        remedy = 'For bare metal, build for a C target, such as tvm.target.target.micro("host").'
        what = f"a model for {target.kind.name} cannot be built with {', '.join(unmet)}"
        raise TargetError.here(what, remedy, "For a library with a C header, use tenloom.compile(...).export_library.")


def bind_params_by_name(func: Function, params: Mapping[str, Any] | None) -> Function:
    """Make the inputs that `params` names into constants. An array of another dtype is converted as `const` would."""
    wanted = {param.name_hint: getattr(param.type_annotation, "dtype", None) for param in func.params}
    values = dict(params or {})
    for name in wanted.keys() & values.keys():
        if not isinstance(values[name], Expr) and str(getattr(values[name], "dtype", "")) != wanted[name]:
            values[name] = const(np.asarray(values[name]))
    return bind_parameters(func, values)


def _static(source: Any, params: Mapping[str, Any] | None) -> Function:
    """Return the function to build, with its parameters as constants and the registered rewrites applied."""
    function = made_static(expanded(bind_params_by_name(written_function(source), params)))
    if is_deferred(function):
        what = "a shape in this function depends on data, so it cannot be built ahead of time"
        raise ProgramError.here(what, 'Run it with relay.vm.compile, or with create_executor("vm").')
    return main_function(with_registered_rewrites(function))


def _with_plain_inputs(function: Function) -> Function:
    """Give each tensor of a tuple an input of its own, and each input a name of its own."""
    inputs: dict[str, Var] = {}

    def plain(name: str, kind: Type) -> Expr:
        if isinstance(kind, TupleType):
            return Tuple([plain(f"{name}_{position}", field) for position, field in enumerate(kind.fields)])
        while name in inputs:
            name += "_"
        return inputs.setdefault(name, Var(name, kind))

    kinds = zip(function.params, function.checked_type.arg_types, strict=True)
    operands = bind(Tuple(function._operands), {param: plain(param.name_hint, kind) for param, kind in kinds}).fields
    return function._with(inputs.values(), operands)


def _build(
    ir_mod: Any,
    target: Any = None,
    target_host: Any = None,
    executor: Any = None,
    runtime: Any = None,
    params: Mapping[str, Any] | None = None,
    mod_name: str = "default",
    *,
    workspace_memory_pools: Any = None,
    constant_memory_pools: Any = None,
) -> ExecutorFactoryModule:
    """Compile a module's `main`, or a function. The inputs that `params` names become constants."""
    absent.options(
        "relay.build", workspace_memory_pools=workspace_memory_pools, constant_memory_pools=constant_memory_pools
    )
    if isinstance(executor, Mapping):  # Before v0.9, `params` and `mod_name` came next after `target_host`.
        executor, params = None, executor
    if isinstance(runtime, str) and executor is None:
        runtime, mod_name = None, runtime
    executor, runtime = Executor("graph") if executor is None else executor, runtime or Runtime("cpp")
    _check_options(executor, runtime, target := _target(target, target_host))
    function = _static(ir_mod, params)
    plain = _with_plain_inputs(function)
    kind = CFactoryModule if _is_bare_metal(target, runtime) else ExecutorFactoryModule
    return registered(kind(function, plain, target, executor, runtime, mod_name), target, runtime)


build = renaming(_build, mod="ir_mod", func="ir_mod")


def optimize(mod: Any, target: Any = None, params: Mapping[str, Any] | None = None) -> tuple[IRModule, dict[str, Any]]:
    """Return a graph as `build` compiles it, after every pass. Its parameters are constants, so none is left over."""
    _target(target, None).machine  # noqa: B018  (The passes are the same for every target that can be built.)
    kernels = pipeline.optimize(_static(mod, params))
    return IRModule({"main": rewrite(kernels, lambda node, original: as_function_call(node))}), {}


def _optimize_for(mod: Any, target: Any = None, target_host: Any = None, params: Any = None) -> Any:
    return optimize(mod, _target(target, target_host), params)


class BuildModule:
    """Builds a graph, and keeps the result."""

    optimize = staticmethod(renaming(_optimize_for, func="mod"))
    _built: ExecutorFactoryModule | None = None

    def build(
        self, mod: Any, target: Any = None, target_host: Any = None, executor: Any = None, runtime: Any = None,
        workspace_memory_pools: Any = None, constant_memory_pools: Any = None, params: Any = None,
        mod_name: str | None = None,
    ) -> tuple[Any, ...]:  # fmt: skip
        """Return the graph's JSON, the library and the parameters."""
        pools = {"workspace_memory_pools": workspace_memory_pools, "constant_memory_pools": constant_memory_pools}
        self._built = _build(mod, target, target_host, executor, runtime, params, mod_name or "default", **pools)
        return self._built.get_executor_config(), self._built, self.get_params()

    def get_module(self) -> ExecutorFactoryModule:
        """Return the library."""
        if self._built is None:
            raise ArgumentError.here("nothing has been built yet", "Call build first.")
        return self._built

    def get_graph_json(self) -> str:
        """Return the kernel calls."""
        return self.get_module().get_graph_json()

    def get_params(self) -> dict[str, Any]:
        """Return the constants after folding."""
        return self.get_module().get_params()

    def get_function_metadata(self) -> dict[str, Any]:
        """Return what is known of each kernel."""
        return self.get_module().function_metadata

    def get_irmodule(self) -> dict[Target, IRModule]:
        """Return the kernels' loops, by target."""
        return self.get_module().lowered_ir_mods


def build_config(opt_level: int = 2, required_pass: Any = None, disabled_pass: Any = None) -> PassContext:
    """Return a `PassContext`, by its earlier name."""
    return PassContext(opt_level, required_pass, disabled_pass)


def executable_of(function: Function, target: Any, params: Mapping[str, Any] | None) -> Executable:
    """Compile a function for the virtual machine. Any later build has the `PassContext` of this one."""
    context = PassContext.current()

    def built(each: Function) -> ExecutorFactoryModule:
        with contextlib.nullcontext() if PassContext.current() is context else context:
            return _build(each, target)

    return SpecializingExecutable(bind_params_by_name(function, params), built)


class Evaluator:
    """Evaluates expressions. Every kind compiles them, and `debug` does so with no optional pass."""

    def __init__(
        self,
        kind: str = "debug",
        mod: Any = None,
        device: Device | None = None,
        target: Any = "llvm",
        params: Mapping[str, Any] | None = None,
    ) -> None:
        if kind not in _KINDS:
            raise ArgumentError.here(f"there is no executor {kind!r}", f"Use {', '.join(_KINDS)}.")
        self.mod, self.device, self.target = mod, require(device or cpu()), _target(target, None)
        self._kind, self._params = kind, params

    def _compiled(self, function: Function) -> Callable[..., Any]:
        unoptimised = PassContext(0, config=PassContext.current().config)
        with unoptimised if self._kind == "debug" else contextlib.nullcontext():
            return VirtualMachine(executable_of(function, self.target, self._params), self.device).run

    def evaluate(self, expr: Any = None, binds: Mapping[Var, Expr] | None = None) -> Any:
        """Return an expression's value, or for a function, by default `main`, something to call with arrays."""
        if isinstance(expr, str) and isinstance(self.mod, IRModule):
            expr = self.mod[expr]
        expr = expr if isinstance(expr, Expr) else written_function(self.mod if expr is None else expr)
        expr = bind(expr, binds) if binds else expr
        compiled = self._compiled(expr._as_function())
        return compiled if isinstance(expr, Function) or free_vars(expr) else compiled()


create_executor = renaming(Evaluator, ctx="device")
