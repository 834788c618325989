"""Script in a file or a notebook: the decorators, and the Python values that a function can see."""

import ast
import builtins
import contextlib
import functools
import inspect
import sys
from collections import ChainMap
from collections.abc import Mapping
from types import FrameType, FunctionType
from typing import Any

from tenloom.base.errors import explain, user_line
from tenloom.ir.expr_text import identifier
from tenloom.ir.stmt import IRModule, PrimFunc
from tenloom.script.macros import Macro
from tenloom.script.members import Deferred, Members
from tenloom.script.parser import Parser
from tenloom.script.source import ScriptError, ScriptSource, parsing


def _definition(function: Any, form: str) -> tuple[ScriptSource, ast.FunctionDef]:
    function = function.__func__ if isinstance(function, staticmethod) else function
    if isinstance(function, FunctionType) and function.__name__ != "<lambda>":
        source = ScriptSource.of_function(function)
        node = source.parse()[0]
        if isinstance(node, ast.FunctionDef):
            return source, node
    raise ScriptError(explain(f"@T.{form} goes on a function that is written with `def`", user_line()))


def _captured(function: FunctionType) -> "ChainMap[str, Any]":
    """Return the names that a function's body can see."""
    enclosed = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # It has no value yet.
            enclosed[name] = cell.cell_contents
    return ChainMap(enclosed, function.__globals__, vars(builtins))


def _enclosing_locals(function: FunctionType) -> dict[str, Any]:
    """Return the variables around a definition. A postponed annotation may use some that no closure holds."""
    found: dict[str, Any] = {}
    inner = function.__code__
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if any(constant is inner for constant in frame.f_code.co_consts):
            found, inner = {**frame.f_locals, **found}, frame.f_code
        frame = frame.f_back
    return found


def named(function: PrimFunc, name: str, private: bool) -> PrimFunc:
    """Give a function its name as its `global_symbol`, unless it has one or is private."""
    if private and "global_symbol" in function.attrs:
        raise ScriptError(explain(f"{name} is private, so it cannot have a global_symbol", user_line()))
    return function if private or "global_symbol" in function.attrs else function.with_attr("global_symbol", name)


def module_of(members: Mapping[str, Any]) -> IRModule:
    """Return the module of a class's functions. One whose symbol cannot be a Python name goes by that symbol."""
    functions, module = {}, Members(dict(members))
    for name in members:
        if isinstance(member := module.parsed(name), PrimFunc):
            symbol = str(member.attrs.get("global_symbol", name))
            functions[symbol if identifier(symbol) == name else name] = member
    return IRModule(functions)


def prim_func(func: Any = None, private: bool = False, check_well_formed: bool = True) -> Any:
    """Parse a function as script. It is never run, and the Python values around it are its constants.

    A `private` one gets no `global_symbol`. Without `check_well_formed`, it may use what nothing defines.
    """
    if func is None:
        return functools.partial(prim_func, private=private, check_well_formed=check_well_formed)
    source, node = _definition(func, "prim_func")
    function = getattr(func, "__func__", func)
    names = _captured(function)
    types = {name: kind for name, kind in inspect.get_annotations(function).items() if not isinstance(kind, str)}
    around = _enclosing_locals(function)

    def parse(module: Mapping[str, Members]) -> PrimFunc:
        made = parsing(lambda: Parser(source, {**names, **module}).function(node, types, check_well_formed, around))
        return named(made, node.name, private)

    owner = function.__qualname__.rpartition(".")[0].rpartition(".")[2]
    return Deferred(lambda members: parse({owner: members})) if mentions(node, owner) else parse({})


def mentions(node: ast.AST, name: str) -> bool:
    """Tell whether a definition uses a name that it does not define."""
    uses = [each.ctx for each in ast.walk(node) if isinstance(each, ast.Name) and each.id == name]
    is_parameter = any(isinstance(each, ast.arg) and each.arg == name for each in ast.walk(node))
    return bool(uses) and not is_parameter and all(isinstance(each, ast.Load) for each in uses)


def macro(func: Any = None, hygienic: bool = True) -> Any:
    """Define statements to be parsed wherever they are called. They see the caller's names only if not `hygienic`."""
    if func is None:
        return functools.partial(macro, hygienic=hygienic)
    source, node = _definition(func, "macro")
    names = _captured(func)
    made = Macro(source, node, inspect.signature(func), names if hygienic else None)
    names.maps[0].setdefault(node.name, made)  # So that it can call itself.
    return made


def ir_module(mod: Any = None, check_well_formed: bool = True) -> Any:
    """Make a module of a class whose methods are `@T.prim_func`s. Each of those has been checked as it was parsed."""
    if mod is None:
        return functools.partial(ir_module, check_well_formed=check_well_formed)
    if not isinstance(mod, type):
        raise ScriptError(explain("@ir_module goes on a class", user_line()))
    members = {name: getattr(member, "__func__", member) for name, member in vars(mod).items()}
    for name, member in members.items():
        if isinstance(member, FunctionType) and not name.startswith("__"):
            raise ScriptError(explain(f"{mod.__name__}.{name} is plain Python", user_line(), "Add @T.prim_func."))
    return module_of(members)
