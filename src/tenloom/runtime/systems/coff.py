"""Links x86-64 COFF objects into this process, on Windows.

llvmlite has no JITLink there. Its older linker allocates sections one by one, which can land too far apart to reach.
Here all the objects share one block, and reach the functions of DLLs through stubs in it.
"""

import ctypes
import mmap
import struct
import weakref
from collections.abc import Iterator, Sequence
from ctypes import c_size_t, c_void_p
from dataclasses import dataclass
from typing import NamedTuple

from tenloom.base.system import windows

_HEADER = struct.Struct("<HH4xII4x")  # The machine, the number of sections, and the place and number of symbols.
_SECTION = struct.Struct("<8s8xIII4xH2xI")
_SYMBOL = struct.Struct("<8sIh2xBB")
_RELOCATION = struct.Struct("<IIH")
_AMD64, _EXTERNAL = 0x8664, 2
_ADDR64, _REL32, _REL32_5 = 1, 4, 9

# Flags of a section.
_NOT_LOADED, _MANY_RELOCATIONS, _EXECUTABLE, _WRITABLE = 0x02000A00, 0x01000000, 0x20000000, 0x80000000
_UNWIND_TABLES = b".pdata", b".xdata"  # Nothing unwinds through a kernel.

_READ, _READ_WRITE, _READ_EXECUTE, _ANY_EXECUTE = 0x02, 0x04, 0x20, 0xF0
_RESERVE_AND_COMMIT, _RELEASE = 0x3000, 0x8000

_STUB = struct.Struct("<8sQ")
_JUMP = b"\xff\x25\x02\x00\x00\x00\xcc\xcc"  # To the address that follows. It changes no register.
_IMPORT_SLOT = "__imp_"
_ALIASES = {"___chkstk_ms": "__chkstk"}  # MinGW's name for the stack probe.


@dataclass
class _Section:
    content: bytes
    alignment: int
    protection: int
    relocations: list[tuple[int, ...]]
    offset: int = 0  # In the block.


class _Symbol(NamedTuple):
    name: str
    section: _Section | None  # None if another object or a DLL defines it.
    value: int
    is_external: bool


class _Object:
    """The sections of an object file that are loaded, by their numbers, and its symbols."""

    def __init__(self, data: bytes) -> None:
        machine, section_count, symbols_at, symbol_count = _HEADER.unpack_from(data)
        if machine != _AMD64:
            raise RuntimeError("it is not COFF object code for x86-64")
        self.sections = dict(_sections(data, section_count))
        self.symbols: dict[int, _Symbol] = {}
        names_at, index = symbols_at + symbol_count * _SYMBOL.size, 0
        while index < symbol_count:
            name, value, number, kind, auxiliary = _SYMBOL.unpack_from(data, symbols_at + index * _SYMBOL.size)
            if name.startswith(bytes(4)):
                start = names_at + int.from_bytes(name[4:], "little")
                name = data[start : data.index(0, start)]
            text = name.rstrip(b"\0").decode(errors="replace")
            self.symbols[index] = _Symbol(text, self.sections.get(number), value, kind == _EXTERNAL)
            index += 1 + auxiliary

    def references(self) -> Iterator[tuple[_Section, int, _Symbol, int]]:
        """Yield each relocation's section, place, symbol and type."""
        for section in self.sections.values():
            for place, index, kind in section.relocations:
                yield section, place, self.symbols[index], kind


def _sections(data: bytes, count: int) -> Iterator[tuple[int, _Section]]:
    table = data[_HEADER.size : _HEADER.size + count * _SECTION.size]
    for number, (name, size, start, first, entries, flags) in enumerate(_SECTION.iter_unpack(table), 1):
        if flags & _NOT_LOADED or name.startswith(_UNWIND_TABLES):
            continue
        if flags & _MANY_RELOCATIONS:  # The first entry holds their number, and counts itself.
            first, entries = first + _RELOCATION.size, _RELOCATION.unpack_from(data, first)[0] - 1
        relocations = list(_RELOCATION.iter_unpack(data[first : first + entries * _RELOCATION.size]))
        protection = _READ_EXECUTE if flags & _EXECUTABLE else _READ_WRITE if flags & _WRITABLE else _READ
        alignment = max(16, 1 << (flags >> 20 & 15) >> 1)
        yield number, _Section(data[start : start + size] if start else bytes(size), alignment, protection, relocations)


def _is_code(address: int) -> bool:
    region = windows.region_at(address)
    return bool(region and region.protection & _ANY_EXECUTE)


def _imported(name: str) -> _Symbol:
    """Return a stub for a symbol of a DLL. The address in it also serves as the symbol's import slot."""
    plain = name.removeprefix(_IMPORT_SLOT)
    if (address := windows.symbol_address(_ALIASES.get(plain, plain))) is None:
        raise RuntimeError(f"no loaded library has the symbol {plain}")
    if name == plain and not _is_code(address):
        raise RuntimeError(f"{name} is data in a DLL, so it must be declared dllimport")
    stub = _Section(_STUB.pack(_JUMP, address), 16, _READ_EXECUTE, [])
    return _Symbol(name, stub, 0 if name == plain else len(_JUMP), True)


def _lay_out(sections: Sequence[_Section]) -> tuple[bytearray, list[tuple[int, int, int]]]:
    """Give each section its offset. Return the block, and the start, the size and the protection of its parts."""
    block, parts = bytearray(), []
    for protection in _READ_EXECUTE, _READ, _READ_WRITE:
        start = len(block)
        for section in (each for each in sections if each.protection == protection):
            block += bytes(-len(block) % section.alignment)
            section.offset = len(block)
            block += section.content
        block += bytes(-len(block) % mmap.PAGESIZE)
        parts += [(start, len(block) - start, protection)] * (len(block) > start)
    return block, parts


def _offset(symbol: _Symbol) -> int:
    assert symbol.section is not None
    return symbol.section.offset + symbol.value


def _relocate(block: bytearray, base: int, place: int, kind: int, target: int) -> None:
    """The place and the target are offsets in the block. What is at the place already is added."""
    if kind == _ADDR64:
        form, value = "<q", base + target
    elif _REL32 <= kind <= _REL32_5:
        form, value = "<i", target - (place + 4 + kind - _REL32)
    else:
        raise RuntimeError(f"it has a COFF relocation of type {kind}, which is not supported")
    struct.pack_into(form, block, place, value + struct.unpack_from(form, block, place)[0])


class Image:
    """Objects that are linked and loaded, until this is collected. What cannot be linked raises RuntimeError."""

    def __init__(self, codes: Sequence[bytes], symbols: Sequence[str]) -> None:
        objects = [_Object(code) for code in codes]
        sections = [section for each in objects for section in each.sections.values()]
        references = [reference for each in objects for reference in each.references()]
        defined = {s.name: s for each in objects for s in each.symbols.values() if s.section and s.is_external}
        if missing := set(symbols) - defined.keys():
            raise RuntimeError(f"it does not define {min(missing)}")
        undefined = {symbol.name for _, _, symbol, _ in references if not symbol.section} - defined.keys()
        stubs = {name: _imported(name) for name in undefined}
        block, parts = _lay_out([*sections, *(stub.section for stub in stubs.values() if stub.section)])
        size, defined = c_size_t(len(block)), defined | stubs

        base = windows.call("VirtualAlloc", None, size, _RESERVE_AND_COMMIT, _READ_WRITE, result=c_void_p)
        self._free = weakref.finalize(self, windows.call, "VirtualFree", c_void_p(base), c_size_t(0), _RELEASE)
        self._free.atexit = False  # Another thread may still be running it.
        for section, place, symbol, kind in references:
            target = _offset(symbol if symbol.section else defined[symbol.name])
            _relocate(block, base, section.offset + place, kind, target)
        ctypes.memmove(base, bytes(block), len(block))
        for start, length, protection in parts:
            windows.call("VirtualProtect", c_void_p(base + start), c_size_t(length), protection, (ctypes.c_ulong * 1)())
        windows.call("FlushInstructionCache", c_void_p(-1), c_void_p(base), size)
        self.addresses: dict[str, int] = {name: base + _offset(defined[name]) for name in symbols}

    def keep_forever(self) -> None:
        """Never unload this code."""
        self._free.detach()
