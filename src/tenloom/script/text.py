"""Script in a string. Nothing in it is run: imports and decorators are recognised, not executed."""

import ast
import inspect
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from tenloom.base.errors import explain, user_line
from tenloom.ir.stmt import IRModule, PrimFunc
from tenloom.script import decorators, ir, tir
from tenloom.script.evaluate import SEALED_BUILTINS, Budget, Evaluator
from tenloom.script.macros import Macro
from tenloom.script.members import Deferred, Members
from tenloom.script.parser import Parser
from tenloom.script.source import ScriptError, ScriptSource, parsing

_SCRIPT = SimpleNamespace(tir=tir, ir=ir, ir_module=ir.ir_module)
_PACKAGE = SimpleNamespace(script=_SCRIPT)
_PACKAGES = {"tvm": _PACKAGE, "tenloom": _PACKAGE}
_GIVEN = {**SEALED_BUILTINS, **_PACKAGES, "T": tir, "tir": tir, "I": ir, "ir_module": ir.ir_module}
_OPTIONS = {
    decorators.prim_func: {"private": False, "check_well_formed": True},
    decorators.macro: {"hygienic": True},
    decorators.ir_module: {"check_well_formed": True},
}


class _Reader(Evaluator):
    """Reads the statements around and between functions."""

    def definitions(self, nodes: list[ast.stmt], well_formed: bool, owner: str = "") -> dict[str, Any]:
        made = {}
        for node in nodes:
            match node:
                case ast.FunctionDef() | ast.ClassDef():
                    if node.name in made:
                        raise self.source.error(node, f"{node.name} is defined twice")
                    self.names[node.name] = made[node.name] = self._definition(node, well_formed, owner)
                case ast.Import() | ast.ImportFrom():
                    self._import(node)
                case ast.Assign(targets=[target]):
                    self.names.update(self.unpacked(target, self.value(node.value)))
                case ast.Pass() | ast.Expr(value=ast.Constant()):
                    pass
                case _:
                    raise self.source.error(node, "only definitions, constants and imports can be outside a function")
        return made

    def _import(self, node: ast.Import | ast.ImportFrom) -> None:
        within = (node.module or "").split(".") if isinstance(node, ast.ImportFrom) else []
        if within == ["__future__"]:
            return
        for alias in node.names:
            path = [*within, *alias.name.split(".")]
            found = SimpleNamespace(**{name: self.names.maps[-1][name] for name in _PACKAGES})
            for part in path:
                if not isinstance(found, SimpleNamespace) and found is not ir:
                    found = SimpleNamespace()
                if part.startswith("_") or part not in getattr(found, "__all__", vars(found)):
                    remedy = "Only the script language can be. Pass other values in extra_vars."
                    raise self.source.error(node, f"{'.'.join(path)} cannot be imported", remedy)
                found = getattr(found, part)
            if within or alias.asname:
                self.names[alias.asname or alias.name] = found

    def _decorator(self, node: ast.FunctionDef | ast.ClassDef) -> tuple[Any, dict[str, Any]]:
        wanted = [decorators.ir_module] if isinstance(node, ast.ClassDef) else [decorators.prim_func, decorators.macro]
        written = node.decorator_list[0] if len(node.decorator_list) == 1 else None
        call = written if isinstance(written, ast.Call) and not written.args else None
        decorator: Any = written and self.value(call.func if call else written)
        if not any(decorator is each for each in wanted):
            form = "@I.ir_module" if isinstance(node, ast.ClassDef) else "@T.prim_func"
            raise self.source.error(node, f"{node.name} needs one decorator: {form}")
        options = dict(_OPTIONS[decorator])
        for keyword in call.keywords if call else ():
            if keyword.arg not in options or not isinstance(choice := self.value(keyword.value), bool):
                raise self.source.error(keyword, f"the options are True or False, for: {', '.join(options)}")
            options[keyword.arg] = choice
        return decorator, options

    def _definition(self, node: ast.FunctionDef | ast.ClassDef, well_formed: bool, owner: str) -> Any:
        decorator, options = self._decorator(node)
        well_formed = well_formed and options.get("check_well_formed", True)
        if isinstance(node, ast.ClassDef):
            members = _Reader(self.source, self.names, self.budget).definitions(node.body, well_formed, node.name)
            return decorators.module_of(members)
        if decorator is decorators.macro:
            return Macro(self.source, node, self._signature(node), self.names if options["hygienic"] else None)
        names = dict(self.names)

        def parse(module: Mapping[str, Members]) -> PrimFunc:
            function = Parser(self.source, {**names, **module}, self.budget).function(node, {}, well_formed, {})
            return decorators.named(function, node.name, options["private"])

        return Deferred(lambda members: parse({owner: members})) if decorators.mentions(node, owner) else parse({})

    def _signature(self, node: ast.FunctionDef) -> inspect.Signature:
        spec, parameter = node.args, inspect.Parameter
        names = [arg.arg for arg in (*spec.posonlyargs, *spec.args)]
        if spec.kwarg or spec.kwonlyargs or len({*names, spec.vararg and spec.vararg.arg}) <= len(names):
            raise self.source.error(node, "a macro in a string takes distinct positional parameters")
        defaults = [parameter.empty] * (len(names) - len(spec.defaults)) + self.items(spec.defaults)
        plain = [parameter(n, parameter.POSITIONAL_OR_KEYWORD, default=d) for n, d in zip(names, defaults, strict=True)]
        return inspect.Signature(
            plain + ([parameter(spec.vararg.arg, parameter.VAR_POSITIONAL)] if spec.vararg else [])
        )


def from_source(
    program: str, extra_vars: Mapping[str, Any] | None = None, check_well_formed: bool = True
) -> PrimFunc | IRModule:
    """Parse text, and return the last function or module in it. `T`, `I` and `extra_vars` need no import."""
    source = ScriptSource.of_text(program)
    nodes = source.parse()
    reader = _Reader(source, {**_GIVEN, **(extra_vars or {})}, Budget(source))
    made = parsing(lambda: reader.definitions(nodes, check_well_formed))
    found = [each for each in made.values() if isinstance(each, PrimFunc | IRModule)]
    if not found:
        raise ScriptError(explain("the script has no @T.prim_func and no @I.ir_module", user_line()))
    return found[-1]
