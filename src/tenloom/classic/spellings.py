"""Old names for methods, attributes and keywords, added to Tenloom's own classes."""

import functools
import operator
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from tenloom.base.errors import ArgumentError
from tenloom.classic import block_spellings, ir_spellings, modules
from tenloom.ir.expr import Expr, Load, Var
from tenloom.ir.stmt import Block, BlockAxis, For, If, IRModule, Seq
from tenloom.runtime import Module, NDArray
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
        "_create_view": modules.create_view,
        "asnumpy": NDArray.numpy,
        "ctx": property(lambda array: array.device),
        "context": property(lambda array: array.device),
        "to_dlpack": lambda array: array.__dlpack__(),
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
    for owner, members in (*_ADDED.items(), *ir_spellings.ADDED.items(), *block_spellings.ADDED.items()):
        for name, member in members.items():
            setattr(owner, name, member)
