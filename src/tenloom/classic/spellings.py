"""Old names for methods, attributes and keywords, added to Tenloom's own classes."""

import functools
import operator
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

from tenloom.base.errors import ArgumentError
from tenloom.classic import block_spellings, ir_spellings, modules
from tenloom.ir.expr import Expr, Load, Var
from tenloom.ir.stmt import Block, BlockAxis, For, If, IRModule, Seq
from tenloom.runtime import Device, Module, NDArray
from tenloom.runtime.device import _ALIASES, _NAMES, device
from tenloom.te import IterVar, thread_axis
from tenloom.tir.schedule import Schedule

# Classic TVM's numbers for the kinds of axis.
_DATA_PARALLEL, _THREAD_INDEX, _REDUCTION = 0, 1, 2


def renaming(function: Callable[..., Any], **new_names: str) -> Callable[..., Any]:
    """Return a function that also takes some keywords by their old names."""

    @functools.wraps(function)
    def renamed(*args: Any, **keywords: Any) -> Any:
        for old, new in new_names.items():
            if old in keywords:
                if new in keywords:
                    raise ArgumentError(f"{function.__name__} got both {old}= and {new}=, which mean the same")
                keywords[new] = keywords.pop(old)
        return function(*args, **keywords)

    return renamed


def stands_for(is_instance: Callable[[Any], bool]) -> Callable[[Callable[..., Any]], Any]:
    """Make a function into a class, of which some existing objects count as instances."""

    def as_class(make: Callable[..., Any]) -> Any:
        members = {
            "__call__": lambda cls, *args, **keywords: make(*args, **keywords),
            "__instancecheck__": lambda cls, value: is_instance(value),
        }
        return type("Constructor", (type,), members)(make.__name__, (), {"__doc__": make.__doc__})

    return as_class


def add_members(table: Mapping[Any, Mapping[str, Any]]) -> None:
    """Give each class of a table some members."""
    for owner, members in table.items():
        for name, member in members.items():
            setattr(owner, name, member)


def _aliases(**ours: str) -> dict[str, Any]:
    return {old: property(operator.attrgetter(new)) for old, new in ours.items()}


def _operand(position: int) -> property:
    def get(expr: Expr) -> Expr:
        if position >= len(expr.args):
            raise AttributeError(f"`{expr}` has no such operand")
        return expr.args[position]

    return property(get)


def _iter_type(axis: IterVar) -> int:
    return _THREAD_INDEX if axis.thread_tag else _REDUCTION if axis.reduces else _DATA_PARALLEL


_ADDED: dict[type, dict[str, Any]] = {
    NDArray: {
        "__setitem__": modules.assign,
        "_create_view": modules.create_view,
        "asnumpy": NDArray.numpy,
        "ctx": property(lambda array: array.device),
        "context": property(lambda array: array.device),
        "to_dlpack": lambda array: array.__dlpack__(),
    },
    Device: {
        "MASK2STR": _NAMES,
        "STR2MASK": {name: device(name).device_type for name in (*_NAMES.values(), *_ALIASES)},
        **{
            f"kDL{name}": device(name.lower()).device_type
            for name in ("CPU", "CUDA", "OpenCL", "Vulkan", "Metal", "ROCM")
        },
    },
    Module: {
        "time_evaluator": renaming(modules.time_evaluator, ctx="dev", device="dev"),
        "get_function": modules.get_function,
        "implements_function": modules.implements_function,
        "import_module": modules.import_module,
        "imported_modules": property(modules.imported_modules),
        "export_library": modules.export_library,
        "type_key": property(lambda module: "c" if any(each.c for each in module._artifacts) else "llvm"),
    },
    IRModule: {"astext": lambda module, show_meta_data=True: module.script()},
    Expr: {"a": _operand(0), "b": _operand(1)},
    Var: {"type_annotation": property(lambda var: SimpleNamespace(dtype=var.dtype))},
    Load: _aliases(buffer="source", producer="source"),
    For: {
        **_aliases(loop_var="var", for_type="kind"),
        "thread_binding": property(lambda loop: thread_axis(loop.thread) if loop.thread else None),
    },
    Block: _aliases(name_hint="name", iter_vars="axes"),
    BlockAxis: {
        **_aliases(dom="domain"),
        "iter_type": property(lambda axis: _REDUCTION if axis.reduces else _DATA_PARALLEL),
    },
    Schedule: {"blockize": renaming(Schedule.blockize, loop="target")},
    If: _aliases(then_case="body", else_case="otherwise"),
    Seq: _aliases(seq="stmts"),
    IterVar: {
        "iter_type": property(_iter_type),
    },
}


def install() -> None:
    """Add the old names."""
    for table in (_ADDED, ir_spellings.ADDED, block_spellings.ADDED):
        add_members(table)
