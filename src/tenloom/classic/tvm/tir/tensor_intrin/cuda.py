"""`tvm.tir.tensor_intrin.cuda`: a constant such as `WMMA_FILL_16x16x16_F32_INTRIN` for each fragment instruction."""

import itertools
from typing import Any

from tenloom.base.errors import ArgumentError
from tenloom.classic import absent
from tenloom.tir import TensorIntrin, intrinsics
from tenloom.tir.intrinsics import fragment_fill as get_wmma_fill_intrin
from tenloom.tir.intrinsics import fragment_load as get_wmma_load_intrin
from tenloom.tir.intrinsics import fragment_product as get_wmma_sync_intrin
from tenloom.tir.intrinsics import fragment_store as get_wmma_store_intrin

_SHAPE = 16, 16, 16
_SHORT = {"float16": "f16", "float32": "f32", "int8": "s8", "int32": "s32"}
_SHARED = {"shared": "", "shared.dyn": "_DYN"}


def _name(instruction: str, *parts: str) -> str:
    return "_".join(["wmma", instruction, "16x16x16", *filter(None, parts)]).replace(".", "_")


def _register(constant: str, name: str, functions: intrinsics.Functions) -> None:
    globals()[f"WMMA_{constant}_INTRIN"] = intrinsics.registered(name, functions)


def _register_all() -> None:
    for (factor, total), trans in itertools.product(
        [("float16", "float32"), ("float16", "float16"), ("int8", "int32")], ("", "trans")
    ):
        types, functions = _SHORT[factor] * 2 + _SHORT[total], get_wmma_sync_intrin(*_SHAPE, factor, total, bool(trans))
        _register(f"SYNC_16x16x16_{types}{'_TRANS' * bool(trans)}", _name("sync", types, trans), functions)
    for dtype, side, trans, scope in itertools.product(("float16", "int8"), "ab", ("", "trans"), _SHARED):
        constant = f"LOAD_16x16x16_{_SHORT[dtype].upper()}_{side.upper()}{'_TRANS' * bool(trans)}{_SHARED[scope]}"
        functions = get_wmma_load_intrin(*_SHAPE, dtype, scope, side == "b", bool(trans))
        _register(constant, _name("load", _SHORT[dtype], side, trans, scope), functions)
    for dtype in ("float32", "float16", "int32"):
        short = _SHORT[dtype]
        _register(f"FILL_16x16x16_{short.upper()}", _name("fill", short), get_wmma_fill_intrin(*_SHAPE, dtype))
        for scope in (*_SHARED, "global"):
            constant = f"STORE_16x16x16_{short.upper()}_{scope.upper().replace('.', '_')}"
            _register(constant, _name("store", short, scope), get_wmma_store_intrin(*_SHAPE, dtype, scope))


_register_all()


def get_wmma_intrin_group(
    load_scope: str, store_scope: str, in_dtype: str, out_dtype: str, trans_b: bool
) -> dict[str, str]:
    """Return the names of the five intrinsics that make up a matrix product."""
    factor, total, trans = _SHORT.get(in_dtype, in_dtype), _SHORT.get(out_dtype, out_dtype), "trans" * bool(trans_b)
    group = {
        "init": _name("fill", total),
        "load_a": _name("load", factor, "a", load_scope),
        "load_b": _name("load", factor, "b", trans, load_scope),
        "compute": _name("sync", factor * 2 + total, trans),
        "store": _name("store", total, store_scope),
    }
    for name in group.values():
        if TensorIntrin.get(name, allow_missing=True) is None:
            raise ArgumentError.here(f"there is no intrinsic {name}", "Factors are float16 or int8, in shared memory.")
    return group


def shared_16x16_to_ldmatrix_32x8_layout(i: Any, j: Any) -> tuple[Any, Any]:
    """Return the thread of a warp, and the register there, that hold an element of a tile of 16-bit values."""
    return i % 8 * 4 + j % 8 // 2, j // 8 * 4 + i // 8 * 2 + j % 2


def shared_16x32_to_ldmatrix_32x16_layout(i: Any, j: Any) -> tuple[Any, Any]:
    """Return the same for a wide tile of bytes."""
    return i % 8 * 4 + j % 16 // 4, j // 16 * 8 + i // 8 * 4 + j % 4


def shared_32x16_to_ldmatrix_32x16_layout(i: Any, j: Any) -> tuple[Any, Any]:
    """Return the same for a tall tile of bytes."""
    return j % 8 * 4 + i % 16 // 4, j // 8 * 8 + i // 16 * 4 + i % 4


__getattr__ = absent.attributes(__name__)
