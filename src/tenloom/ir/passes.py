"""Passes as objects. A pass is called on a module, of loops or of graphs, and returns a new one."""

import copy
import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from tenloom.base.context import PassContext
from tenloom.base.errors import ArgumentError
from tenloom.ir.stmt import PrimFunc

__all__ = [
    "ModulePass", "Pass", "PassInfo", "PrimFuncPass", "PrintIR", "Sequential", "module_pass", "pass_decorator",
    "prim_func_pass",
]  # fmt: skip


@dataclass(frozen=True)
class PassInfo:
    """A pass's name, the level from which a `Sequential` runs it, and the passes that it expects before it."""

    opt_level: int
    name: str
    required: tuple[str, ...] = ()


class Pass:
    """A change to a module. A subclass defines `transform`."""

    def __init__(self, info: PassInfo) -> None:
        self.info = info

    def transform(self, module: Any, context: PassContext) -> Any:
        """Return the changed module."""
        return module

    def __call__(self, mod: Any) -> Any:
        """Run the pass, whatever its level, unless an instrument forbids it."""
        context = PassContext.current()
        if self.info.name not in context.required_pass and not all(context._notify("should_run", mod, self.info)):
            return mod
        context._notify("run_before_pass", mod, self.info)
        result = self.transform(mod, context)
        context._notify("run_after_pass", result, self.info)
        return result

    def _returned(self, result: Any, expected: type) -> Any:
        if not isinstance(result, expected):
            what = f"the pass {self.info.name} returned {type(result).__name__}, not {expected.__name__}"
            raise ArgumentError.here(what)
        return result

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.info.name}, opt_level={self.info.opt_level})"


class ModulePass(Pass):
    """Runs `function(module, context)`."""

    def __init__(self, function: Callable[..., Any], info: PassInfo) -> None:
        super().__init__(info)
        self._function = function

    def transform(self, module: Any, context: PassContext) -> Any:
        return self._returned(self._function(module, context), type(module))


class PrimFuncPass(ModulePass):
    """Runs `function(prim_func, module, context)` on each function of loops in a module."""

    def transform(self, module: Any, context: PassContext) -> Any:
        if not hasattr(module, "functions"):
            what = f"the pass {self.info.name} takes a module, not {type(module).__name__}"
            raise ArgumentError.here(what, "Wrap a function with IRModule.from_expr.")
        result = copy.copy(module)
        result.functions = functions = copy.copy(module.functions)
        for name, function in module.items():
            if isinstance(function, PrimFunc):
                functions[name] = self._returned(self._function(function, module, context), PrimFunc)
        return result


class Sequential(Pass):
    """Runs, in order, those of its passes that the `PassContext` enables."""

    def __init__(
        self,
        passes: Iterable[Pass] | None = None,
        opt_level: int = 0,
        name: str = "sequential",
        required: Iterable[str] | None = None,
    ) -> None:
        super().__init__(PassInfo(opt_level, name, tuple(required or ())))
        self.passes = list(passes or ())
        for each in self.passes:
            if not isinstance(each, Pass):
                raise ArgumentError.here(f"{each!r} is not a pass", "Wrap it with module_pass.")

    def transform(self, module: Any, context: PassContext) -> Any:
        for each in self.passes:
            if context._enables(each.info.name, each.info.opt_level):
                module = each(module)
        return module


def pass_decorator(kind: type[ModulePass], method: str) -> Callable[..., Any]:
    """Return a decorator that makes a `kind` of pass from a function, or a class of them from a class with `method`."""

    def decorator(
        pass_func: Any = None, opt_level: int = 0, name: str | None = None, required: Iterable[str] | None = None
    ) -> Any:
        if pass_func is None:
            return functools.partial(decorator, opt_level=opt_level, name=name, required=required)
        if not callable(pass_func):
            raise ArgumentError.here(f"a pass is made from a function or a class, not {pass_func!r}")
        info = PassInfo(opt_level, name or getattr(pass_func, "__name__", "pass"), tuple(required or ()))
        if not isinstance(pass_func, type):
            return kind(pass_func, info)

        def initialize(self: Any, *args: Any, **keywords: Any) -> None:
            self._instance = pass_func(*args, **keywords)
            kind.__init__(self, getattr(self._instance, method), info)

        def delegate(self: Any, attribute: str) -> Any:
            return getattr(object.__getattribute__(self, "_instance"), attribute)

        members = {"__init__": initialize, "__getattr__": delegate, "__doc__": pass_func.__doc__}
        return type(pass_func.__name__, (kind,), members)

    return decorator


module_pass = pass_decorator(ModulePass, "transform_module")
prim_func_pass = pass_decorator(PrimFuncPass, "transform_function")


def PrintIR(header: str = "") -> Pass:
    """Return a pass that prints the module and leaves it as it is."""

    def show(module: Any, context: PassContext) -> Any:
        print(f"PrintIR({header}):\n{module}")
        return module

    return ModulePass(show, PassInfo(0, "PrintIR"))
