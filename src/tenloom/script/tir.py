"""The words of script. Import this as `T`. docs/script.md describes them."""

from typing import TYPE_CHECKING
from typing import Any as _Any

from tenloom.base import dtypes as _dtypes
from tenloom.script import decorators as _decorators
from tenloom.script import forms as _forms
from tenloom.script import scalars as _scalars
from tenloom.target import Target as _Target

_SAME_NAME = {
    _decorators: "prim_func macro",
    _forms: "alloc_buffer allocate allocate_const axis block block_attr buffer_store decl_buffer env_thread evaluate "
    "func_attr grid handle init lane_reduced launch_thread match_buffer meta_var parallel reads require scope "
    "serial thread_binding unroll vectorized where writes",
    _scalars: "address_of call_packed cast const reinterpret ret type_annotation var",
}
_WORDS: dict[str, _Any] = {
    **{name: getattr(module, name) for module, names in _SAME_NAME.items() for name in names.split()},
    **{dtype: _scalars.ScalarType(dtype) for dtype in _dtypes.BITS},
    **{f"{dtype}x{n}": _scalars.ScalarType(f"{dtype}x{n}") for dtype in _dtypes.BITS for n in (2, 4, 8, 16, 32, 64)},
    **_scalars.FUNCTIONS,
    "Assert": _forms.assertion,
    "Buffer": _forms.buffer_type,
    "Cast": _scalars.cast_to,
    "LetStmt": _forms.let,
    "Ptr": _forms.handle,
    "Range": lambda begin, end: (begin, end),
    "assume": lambda condition: _forms.assertion(condition, "an assumption does not hold"),
    "attr": _forms.attr,
    "boolean": _scalars.ScalarType("bool"),
    "buffer_decl": _forms.buffer_type,
    "target": _Target,
    "tvm_access_ptr": _scalars.access_ptr,
    "tvm_call_packed": _scalars.call_packed,
    "tvm_storage_sync": _scalars.storage_sync,
    "uint1": _scalars.ScalarType("bool"),
}

globals().update(_WORDS)
__all__ = sorted(_WORDS)

if TYPE_CHECKING:

    def __getattr__(name: str) -> _Any: ...
