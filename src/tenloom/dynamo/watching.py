"""Knows what weights hold, and reads one again only if it may have been written."""

from __future__ import annotations

import ctypes
import functools
import threading
import weakref
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
import xxhash

from tenloom.base import system
from tenloom.dynamo.barrier import Barrier
from tenloom.dynamo.layouts import span_bytes

_lock = threading.RLock()
# For each storage whose barrier we raised, by the start and the size of a tensor in it: its signature and its digest.
_digests: weakref.WeakKeyDictionary[Any, dict[tuple[int, int], tuple[int, bytes]]] = weakref.WeakKeyDictionary()
# How many holders each had when we raised it.
_holders: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()


def _memory(address: int, size: int) -> Any:
    return (ctypes.c_char * size).from_address(address)


def borrowed(tensor: torch.Tensor) -> torch.Tensor:
    """Return a view to read while a tensor lives. Its storage is a new one, so nothing done to it lowers a barrier."""
    flat = torch.frombuffer(_memory(tensor.const_data_ptr(), span_bytes(tensor)), dtype=tensor.dtype)
    return flat.as_strided(tensor.shape, tensor.stride())


def _has_no_other_writer(barrier: Barrier, storage: torch.UntypedStorage, files: Callable[[], list[range]]) -> bool:
    """Tell whether every write to a storage must pass its barrier. NumPy's do not, nor another process's."""
    holders = torch._C._storage_Use_Count(storage._cdata)
    # PyTorch forbids resizing once NumPy has seen a storage. That array would be a holder beside the tensor and us.
    if not storage.resizable() and holders > 2:
        return False
    if not barrier.is_up(storage):
        if holders > _holders.get(storage, holders):  # The new one may have kept the pointer, as DLPack does.
            return False
        _holders[storage] = holders
    return barrier.owns_memory(storage) or any(barrier.address(storage) in each for each in files())


class Snapshot(NamedTuple):
    """What some bytes of a storage held. It does not keep them alive."""

    barrier: Barrier
    storage: weakref.ref[torch.UntypedStorage]
    start: int
    size: int
    digest: bytes

    def is_current(self) -> bool:
        """Tell whether they still exist, and hold the same."""
        with _lock:
            barrier, storage = self.barrier, self.storage()
            if storage is None or storage.nbytes() < self.start + self.size:
                return False
            known = _digests.get(storage, {}).get((self.start, self.size)) if barrier.is_up(storage) else None
            memory = _memory(barrier.address(storage) + self.start, self.size)
            return self.digest == (known[1] if known else xxhash.xxh3_128_digest(memory))


class Watch:
    """Watches the weights at some positions among a graph's arguments. `weights` gives tensors of their layouts."""

    def __init__(self, barrier: Barrier, weights: Mapping[int, torch.Tensor]) -> None:
        rows = [(position, each.element_size(), span_bytes(each)) for position, each in weights.items()]
        self._barrier, self._rows, self.signature = barrier, rows, barrier.signature(rows)
        self._own_signatures = [barrier.signature([row], counts_raisings=False) for row in rows]

    def read(self, args: tuple[Any, ...]) -> tuple[int, dict[int, Snapshot]]:
        """Return the signature, and what the weights hold for as long as it stays. Those it cannot watch are absent."""
        barrier, files, watched, snapshots = self._barrier, functools.cache(system.private_file_mappings), [], {}
        with _lock:
            for (position, element, size), own in zip(self._rows, self._own_signatures, strict=True):
                storage, start = args[position].untyped_storage(), args[position].storage_offset() * element
                if storage.nbytes() < start + size:
                    continue
                known = _digests.get(storage, {}).get((start, size))
                if known is None or known[0] != own(args):
                    if not _has_no_other_writer(barrier, storage, files):
                        continue
                    if not barrier.is_up(storage):
                        _digests.pop(storage, None)
                        if not barrier.put_up(storage):
                            continue
                watched.append((position, storage, start, size, own))
            # Taken before the contents, so that a write by another thread meanwhile changes it.
            signature = self.signature(args) if len(watched) == len(self._rows) else 0
            for position, storage, start, size, own in watched:
                digests, mark = _digests.setdefault(storage, {}), own(args)
                known = digests.get((start, size))
                if known is None or known[0] != mark or not mark:
                    known = mark, xxhash.xxh3_128_digest(_memory(barrier.address(storage) + start, size))
                    digests[start, size] = known if mark else (-1, known[1])
                snapshots[position] = Snapshot(barrier, weakref.ref(storage), start, size, known[1])
        return signature, snapshots
