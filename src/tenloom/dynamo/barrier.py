"""A write barrier on PyTorch's storages, which notices the writes that a tensor's version does not count.

For copy-on-write, PyTorch calls a hook on a storage before it hands out a pointer that may be written through, and then
removes the hook. So while ours is in place, no new writer has come. Only C++ can set it, and we need no C++ compiler:
the fields are found by looking at tensors of our own, and tried on one before any other is touched.
"""

from __future__ import annotations

import ctypes
import functools
import string
import struct
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from tenloom.base import system
from tenloom.runtime import cache, native
from tenloom.runtime.llvm import LinkedCode
from tenloom.runtime.systems import system_for
from tenloom.target.machine import host

LIBRARIES = Path(torch.__file__).parent / "lib"
# The library, and its name for `c10::impl::cow::materialize_cow`.
_HOOK_LIBRARY, _COPY_ON_WRITE_HOOK = (
    ("c10.dll", "?materialize_cow@cow@impl@c10@@YAXPEAUStorageImpl@3@@Z")
    if sys.platform == "win32"
    else (f"libc10{system_for(host().triple).library_suffix}", "_ZN3c104impl3cow15materialize_cowEPNS_11StorageImplE")
)
_SAMPLE_BYTES = 8

# Of a tuple of tensors. It changes when one of them may have, and is 0 if a barrier is down.
Signature = Callable[[tuple[Any, ...]], int]


class _Fields(NamedTuple):
    """Offsets in bytes."""

    tensor: int  # In the Python object.
    storage: int  # In the tensor.
    storage_offset: int
    counter: int
    version: int  # In the counter.
    data: int  # In the storage.
    owner: int
    has_hook: int
    hook: int


def _word(address: int) -> int:
    return ctypes.c_uint64.from_address(address).value


def _offsets(address: int, size: int, value: int, kind: str = "Q") -> list[int]:
    """Return where a value lies in an object."""
    items = memoryview(ctypes.string_at(address, size)).cast(kind)  # type: ignore[call-overload]
    return [at * items.itemsize for at, item in enumerate(items) if item == value]


def _find_fields() -> _Fields:
    """Raises ValueError, LookupError, AttributeError or OSError for a PyTorch that is built otherwise."""
    whole = torch.zeros(4099, dtype=torch.float32, device="cpu")
    tensor, storage = whole[1237:], whole.untyped_storage()
    (in_object,) = _offsets(id(tensor), torch._C.TensorBase.__basicsize__, tensor._cdata)
    (in_tensor,) = _offsets(tensor._cdata, 64, storage._cdata)
    storage_offset = _offsets(tensor._cdata, 168, tensor.storage_offset())[-1]
    # `detach` shares the counter of versions, and `data` does not.
    first, second, third = aliases = tensor.detach(), tensor.detach(), tensor.data
    words = [[_word(each._cdata + at) for each in aliases] for at in range(0, 56, 8)]
    (counter,) = (8 * at for at, (a, b, c) in enumerate(words) if a == b != c)
    for _ in range(37):
        first.add_(1)
    version = _offsets(_word(second._cdata + counter), 24, second._version, "I")[0]
    data, owner = _offsets(storage._cdata, 64, whole.data_ptr())
    before = ctypes.string_at(storage._cdata, 96)
    third._lazy_clone()
    theirs = system.loaded_library(LIBRARIES / _HOOK_LIBRARY)[_COPY_ON_WRITE_HOOK]
    (hook,) = _offsets(storage._cdata, 96, ctypes.cast(theirs, ctypes.c_void_p).value or 0)
    after = ctypes.string_at(storage._cdata, hook)
    (has_hook,) = (at for at in range(max(data, owner) + 8, hook) if (before[at], after[at]) == (0, 1))
    return _Fields(in_object, in_tensor, storage_offset, counter, version, data, owner, has_hook, hook)


class Barrier:
    """Sets and reads the barriers of storages on the CPU."""

    def __init__(self, fields: _Fields) -> None:
        self._fields, machine = fields, host()
        source = string.Template(Path(__file__).with_suffix(".ll").read_text(encoding="utf-8"))
        text = f'target triple = "{machine.triple}"\n{source.substitute(fields._asdict())}'
        self._code = LinkedCode(cache.compiled(text, machine).code, ["tenloom_write_hook", "tenloom_signature_method"])
        self._code.keep_forever()  # Storages may call the hook until the process ends.
        self._hook, self._method = self._code.addresses.values()
        # A barrier that is raised again looks as if it had never been down, so signatures depend on this count.
        self._raisings, self._zero = ctypes.c_int64(), ctypes.c_int64()

    def _has_hook(self, storage: torch.UntypedStorage) -> ctypes.c_bool:
        return ctypes.c_bool.from_address(storage._cdata + self._fields.has_hook)

    def address(self, storage: torch.UntypedStorage) -> int:
        """Return where a storage's data lies. Asking PyTorch would count as a write."""
        return _word(storage._cdata + self._fields.data)

    def owns_memory(self, storage: torch.UntypedStorage) -> bool:
        """Tell whether a storage's memory was allocated for it, and not borrowed."""
        return _word(storage._cdata + self._fields.owner) == self.address(storage)

    def is_up(self, storage: torch.UntypedStorage) -> bool:
        """Tell whether no writer has come since `put_up`."""
        return _word(storage._cdata + self._fields.hook) == self._hook and self._has_hook(storage).value

    def put_up(self, storage: torch.UntypedStorage) -> bool:
        """Raise a storage's barrier, unless someone else has a hook there. Tell whether it is up."""
        hook = ctypes.c_uint64.from_address(storage._cdata + self._fields.hook)
        if hook.value not in (0, self._hook):
            return False
        self._raisings.value += 1
        hook.value, self._has_hook(storage).value = self._hook, True
        return True

    def signature(self, tensors: Sequence[tuple[int, int, int]], *, counts_raisings: bool = True) -> Signature:
        """Return the signature of some tensors: for each, its position, and the bytes of an element and of all."""
        words = [ctypes.addressof(self._raisings if counts_raisings else self._zero), len(tensors)]
        for position, element, size in tensors:
            words += position, element, max(-1, (size - _SAMPLE_BYTES) // 2)
        builtin: Signature = native.new_builtin(self._method, struct.pack(f"{len(words)}q", *words), self)
        return builtin

    def _works(self) -> bool:
        tensor = torch.ones(16, dtype=torch.float32, device="cpu")
        signature = self.signature([(0, 4, 64)])
        self.put_up(tensor.untyped_storage())
        first = signature((tensor,))
        tensor.sum()
        second = signature((tensor,))
        tensor.data[0] = 2
        return first == second != 0 and signature((tensor,)) == 0


@functools.cache
def barrier() -> Barrier | None:
    """Return the barrier, or None if this PyTorch has no such hook."""
    with torch.inference_mode(False):
        try:
            fields = _find_fields()
        except (ValueError, LookupError, AttributeError, OSError):
            return None
        found = Barrier(fields)
        return found if found._works() else None
