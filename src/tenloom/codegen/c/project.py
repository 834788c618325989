"""Puts functions, constants, one arena and an entry function together as a `.c` and a `.h`."""

import itertools
import math
import re
import textwrap
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from tenloom.arith.values import Interval
from tenloom.base import dtypes
from tenloom.base.errors import ArgumentError, TargetError
from tenloom.base.text import shortened
from tenloom.codegen.c import operators
from tenloom.codegen.c.entry import EntryWriter
from tenloom.codegen.c.functions import PlainWriter, WrittenFunction, declaration
from tenloom.codegen.c.plain_dialect import C99, HINTS, MATH
from tenloom.codegen.c.source import Names, SourceFile, stored_as
from tenloom.ir.expr import Expr, Var
from tenloom.ir.stmt import Buffer, PrimFunc
from tenloom.runtime.c.sources import LayerCost, Port, Sources
from tenloom.target.machine import Machine

Array = np.ndarray[Any, Any]

MAX_ARENA_BYTES = 2**31 - 1
MAX_CONSTANT_BYTES = 64 << 20
_LONGEST_PREFIX = 48

_AFTER_LAYER = """#ifdef TENLOOM_AFTER_LAYER
void TENLOOM_AFTER_LAYER(int32_t layer);
#define TL_DONE(layer) TENLOOM_AFTER_LAYER(layer)
#else
#define TL_DONE(layer) ((void)0)
#endif"""


def alignment_of(dtype: str) -> int:
    """Return what a tensor's offset in the arena is a multiple of. Words of narrow elements load faster so."""
    return max(4, dtypes.size_of(dtype))


def comment(text: str) -> str:
    """Return a comment of one line, whatever the text."""
    safe = re.sub(r"[^ -~]|[*\\?]", "_", shortened(text, 160).replace("\N{HORIZONTAL ELLIPSIS}", "..."))
    return f"/* {safe} */"


def prefix_from(text: str) -> str:
    """Return something like a text that can begin the names in a project."""
    stem = re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")[: _LONGEST_PREFIX - 2]
    return stem if stem[:1].isalpha() else f"m_{stem}".rstrip("_")


def checked_prefix(name: Any) -> str:
    """Return what a user gave to begin the names in a project."""
    if not isinstance(name, str) or not re.fullmatch(f"[A-Za-z][A-Za-z0-9_]{{0,{_LONGEST_PREFIX - 1}}}", name):
        remedy = f"Use a letter, and then letters, digits and underscores, {_LONGEST_PREFIX} in all at most."
        raise ArgumentError.here(f"{name!r} cannot begin the names of C functions", remedy)
    return name


def initializer(array: Array) -> str:
    """Return the braces that hold an array's elements, as they are stored. Some need `math.h`."""
    flat = np.ascontiguousarray(array).reshape(-1)
    dtype = stored_as(flat.dtype.name)
    flat = flat.view(dtype) if flat.size else np.zeros(1, dtype)
    if dtype in dtypes.FLOATS:
        words = {"nan": "NAN", "inf": "INFINITY", "-inf": "-INFINITY"}
        items = [words.get(text) or text + "f" * (dtype == "float32") for text in map(str, flat)]
    elif dtypes.BITS[dtype] < 32:
        items = list(map(str, flat.tolist()))
    else:
        source = SourceFile(C99)
        items = [operators.constant(source, value, dtype).text for value in flat.tolist()]
    count = max(1, 116 // (max(map(len, items)) + 2))
    rows = [", ".join(items[start : start + count]) for start in range(0, len(items), count)]
    return f"{{{rows[0]}}}" if len(items) <= 4 and len(rows) == 1 else "{\n  " + ",\n  ".join(rows) + "\n}"


def array_definition(name: str, array: Array) -> str:
    """Return the definition of a constant, which a linker leaves in flash."""
    kind = C99.types[stored_as(array.dtype.name)]
    aligned = " TL_ALIGNED" * (array.itemsize < 4)
    return f"static const {kind} {name}[{max(array.size, 1)}]{aligned} = {initializer(array)};"


class Project:
    """The parts of a kernel or a model. Its name is given last, so one project can be written under several."""

    def __init__(self, machine: Machine) -> None:
        self._cpu = "" if machine.cpu == "generic" else machine.cpu
        self._source, self._names = SourceFile(C99), Names(C99)
        self._source.require(f"#include <stdbool.h>\n\n{HINTS}\n{_AFTER_LAYER}")
        self._constants: list[str] = []
        self.constant_bytes = 0
        self.ports: Sequence[Port] = ()
        self.encodings: Mapping[str, tuple[float, int]] = {}  # The scale and the zero point of some ports.
        self.costs: list[LayerCost] = []
        self.write_entry: Callable[[EntryWriter], None] = lambda writer: None
        self.states: list[tuple[Port, int]] = []  # Each with its offset in the arena.
        self.arena_bytes = 0

    def add_function(
        self,
        name: str,
        function: PrimFunc,
        aliased: Collection[Buffer] = (),
        known: Mapping[Buffer, Interval] | None = None,
        about: str = "",
        trips: Mapping[Var, Expr] | None = None,
    ) -> WrittenFunction:
        """Write a lowered function. `known` bounds the elements of its constants, and `trips` its loop counters."""
        writer = PlainWriter(self._source, function, known or {})
        return writer.write(self._names.fresh(name), aliased, about and comment(about), trips or {})

    def add_constant(self, name: str, array: Array) -> str:
        """Define an array, and return its name."""
        self.constant_bytes += -(-array.nbytes // 4) * 4
        if self.constant_bytes > MAX_CONSTANT_BYTES:
            what = f"the constants take more than {MAX_CONSTANT_BYTES >> 20} MiB, which is too much to write as C"
            raise TargetError.here(what, 'Use the target "llvm", and export_library.')
        if array.dtype.name in ("float32", "float64") and not np.isfinite(array).all():
            self._source.require(MATH)
        name = self._names.fresh(name)
        self._constants.append(f"{comment(f'{array.dtype.name}{list(array.shape)}')}\n{array_definition(name, array)}")
        return name

    def sources(self, name: str) -> Sources:
        """Return the files, in which `name` begins every symbol that a linker or an includer sees."""
        checked_prefix(name)
        if self.arena_bytes > MAX_ARENA_BYTES:
            raise TargetError.here(f"the arena would take {self.arena_bytes} bytes, and C's limit is {MAX_ARENA_BYTES}")
        names = Names(
            C99, self._names.taken | {f"{name}_run", f"{name}_reset", f"{name}_state", f"{name}_arena", "status"}
        )
        params = {names.fresh(port.name): _type_of(port) for port in self.ports}
        head = declaration(f"int32_t {name}_run", params)
        banner = comment(f"Generated by Tenloom{self._cpu and ' for '}{self._cpu}. It is C99, and runs on any CPU.")
        writer = EntryWriter(self._source, f"{name}_arena", list(params), names.taken)
        entry = self._entry(writer, head, list(params))
        parts = [f'{banner}\n#include "{name}.h"', self._source.text().rstrip(), *self._constants]
        parts += [*self._arena(name, writer.arena_dtypes), entry]
        parts += self._state_functions(name)
        header = self._header(name, head, params, bool(writer.arena_dtypes))
        files = {f"{name}.c": "\n\n".join(parts) + "\n", f"{name}.h": f"{banner}\n{header}"}
        sizes, faults = (self.arena_bytes, self.constant_bytes), tuple(self._source.faults)
        states = tuple(port for port, _ in self.states)
        return Sources(name, self._cpu, files, tuple(self.ports), tuple(self.costs), *sizes, faults, states)

    def _state_functions(self, name: str) -> list[str]:
        offsets = ", ".join(str(offset) for _, offset in self.states)
        reset = f"void {name}_reset(void) {{ memset(&{name}_arena, 0, sizeof {name}_arena); }}"
        body = f"  static const int32_t offsets[] = {{{offsets}}};\n  return (char*)&{name}_arena + offsets[index];"
        return [reset, f"void* {name}_state(int32_t index) {{\n{body}\n}}"] if self.states else []

    def _arena(self, name: str, used: set[str]) -> list[str]:
        members = [
            f"  {C99.types[kind]} {kind}[{max(1, -(-self.arena_bytes // dtypes.size_of(kind)))}];"
            for kind in sorted(used | {"int32"})
        ]
        about = comment("Every intermediate tensor and all scratch. Those that are never live together share bytes.")
        return ["\n".join([about, "static union {", *members, f"}} {name}_arena;"])] if used else []

    def _entry(self, writer: EntryWriter, head: str, params: Sequence[str]) -> str:
        self.write_entry(writer)
        writer.lines.lines[:0] = ["int32_t status;"] * writer.has_status
        writer.lines.mention_unused(params)
        body = textwrap.indent("\n".join([*writer.lines.lines, "return 0;"]), "  ")
        return f"{head} {{\n{body}\n}}"

    def _header(self, name: str, head: str, params: Mapping[str, str], has_arena: bool) -> str:
        macro, counts = name.upper(), {False: itertools.count(), True: itertools.count()}
        lines = [f"#ifndef TENLOOM_{name}_H", f"#define TENLOOM_{name}_H", ""]
        lines += ["#include <stdbool.h>"] * ("bool" in params.values()) + ["#include <stdint.h>", ""]
        for port, own in zip(self.ports, params, strict=True):
            if port.shape is not None:
                label = f"{macro}_{'OUTPUT' if port.is_output else 'INPUT'}{next(counts[port.is_output])}"
                defined = (
                    f"#define {label}_ELEMENTS {port.bytes // dtypes.size_of(port.dtype)} " if port.is_fixed else ""
                )
                lines.append(defined + comment(str(port._replace(name=own))))
                if port.name in self.encodings and math.isfinite(self.encodings[port.name][0]):
                    scale, zero = self.encodings[port.name]
                    meaning = comment("An element stands for scale times (element - zero point).")
                    lines.append(f"#define {label}_SCALE ({np.float32(scale)!s}f) {meaning}")
                    lines.append(f"#define {label}_ZERO_POINT ({zero})")
        lines += [f"#define {macro}_ARENA_BYTES {self.arena_bytes}"]
        lines += [f"#define {macro}_CONSTANT_BYTES {self.constant_bytes}", ""]
        lines += ["#ifdef __cplusplus", 'extern "C" {', "#endif", ""]
        lines.append(comment("Tensors are dense and row-major. An output must not overlap another tensor."))
        lines += [comment("It has one static arena, so it must not be called again while it runs.")] * has_arena
        lines.append(comment("It returns 0" + (", or else:" if self._source.faults else ".")))
        lines += [comment(f"  {at} if {fault.parts[0]}") for at, fault in enumerate(self._source.faults, 1)]
        lines.append(f"{head};")
        if self.states:
            lines += ["", comment("Each run starts from the state that the one before left. This makes it zeros.")]
            lines += [f"void {name}_reset(void);", "", comment("Returns where a state lies, to read or to write it:")]
            lines += [comment(f"  {at} is {port}") for at, (port, _) in enumerate(self.states)]
            lines.append(f"void* {name}_state(int32_t index);")
        return "\n".join([*lines, "", "#ifdef __cplusplus", "}", "#endif", "", "#endif", ""])


def _type_of(port: Port) -> str:
    if port.shape is None:
        return C99.types[port.dtype]
    return f"{'const ' * (not port.is_output)}{C99.types[stored_as(port.dtype)]}*"
