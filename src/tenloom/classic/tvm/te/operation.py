"""`tvm.te.operation`."""

import functools
from collections.abc import Sequence
from typing import Any

from tenloom import te
from tenloom.base.errors import ProgramError
from tenloom.classic.block_spellings import as_nodes, require_index_dtype
from tenloom.ir.calls import assertion
from tenloom.ir.expr import Var
from tenloom.ir.serialize import load_json, save_json
from tenloom.ir.specializing import with_values
from tenloom.ir.stmt import ROOT_ATTRS, Block, Buffer, Evaluate, PrimFunc, Stmt, sequence
from tenloom.ir.visit import buffers_written
from tenloom.te import (
    Tensor,
    extern,
    placeholder,
    reduce_axis,
    scan,
    size_var,
    thread_axis,
    var,
)

__all__ = [
    "compute", "create_prim_func", "extern", "extern_primfunc", "placeholder", "reduce_axis", "scan", "size_var",
    "thread_axis", "var",
]  # fmt: skip


@functools.wraps(te.compute)
def compute(
    shape: Any, fcompute: Any, name: str = "compute", tag: str = "", attrs: Any = None, *args: Any, **options: Any
) -> Any:
    return te.compute(shape, fcompute, name, tag, as_nodes(attrs), *args, **options)


def create_prim_func(ops: Sequence[Any], index_dtype_override: Any = None) -> PrimFunc:
    """Return the function that takes these tensors and variables in order, with one block for each compute."""
    require_index_dtype(index_dtype_override)
    return te.create_prim_func(ops)


def extern_primfunc(input_tensors: Sequence[Tensor], primfunc: PrimFunc, **options: Any) -> Any:
    """Define the tensors that a function writes, given one for each of the buffers that it only reads."""
    # A copy, since the function may be used again in the same program.
    own: PrimFunc = load_json(save_json(PrimFunc(primfunc.params, primfunc.body, primfunc.requirements)))
    buffers = [each for each in own.params if isinstance(each, Buffer)]
    outputs = [each for each in buffers if each in buffers_written(own.body)]
    inputs = [each for each in buffers if each not in outputs]
    if len(buffers) < len(own.params) or len(inputs) != len(input_tensors) or not outputs:
        what = f"a function of {len(inputs)} inputs and {len(outputs)} outputs gets {len(input_tensors)} tensors"
        raise ProgramError.here(what, "It must take only buffers, and cannot update an input in place.")
    sizes = {
        size: actual
        for buffer, tensor in zip(inputs, input_tensors, strict=True)
        for size, actual in zip(buffer.shape, tensor.shape, strict=False)
        if isinstance(size, Var)
    }
    fixed = dict(zip(own.params, (sized := with_values(own, sizes)).params, strict=True))
    checks: list[Stmt] = [Evaluate(assertion(each.condition, each.message)) for each in sized.requirements]
    root = primfunc.attrs.get(ROOT_ATTRS)
    body = sequence([*checks, Block("root", (), sized.body, attrs=root) if root else sized.body])
    ins, outs = ([fixed[each] for each in group] for group in (inputs, outputs))
    shapes = [each.shape for each in outs if isinstance(each, Buffer)]
    return extern(shapes, input_tensors, lambda *_: body, in_buffers=ins, out_buffers=outs, **options)
