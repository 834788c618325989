"""Writes a model as a shared library and a C header, which need no Python.

The library is the model's object code, the thread pool, `library.c`, and the whole saved model. So the
constants are used where they lie, and `tenloom.load` opens a library as it does a saved model.
With builds for several CPUs, each has its code and a `library.c`, and `fleet.c` chooses among them.
"""

import itertools
import math
import os
import re
import string
import tarfile
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tenloom.base import dtypes
from tenloom.base.errors import ArgumentError, TenloomError, explain, user_line
from tenloom.base.files import extension, refuse_foreign_source, replacing
from tenloom.base.limits import MAX_RANK
from tenloom.runtime import cache, native
from tenloom.runtime.export import link_library
from tenloom.runtime.fleet import merit
from tenloom.runtime.program import RESERVE, Program, Tables, TensorSpec
from tenloom.runtime.signature import POOL_KEEPS, Fault
from tenloom.runtime.systems import system_for
from tenloom.target import cpus
from tenloom.target.capabilities import CAPABILITIES
from tenloom.target.machine import CACHE_LINE_BYTES, MAX_THREADS, arch_of, describe, system_of

# Code reaches data by 32-bit offsets, so the weights must come after all else. Only x86's linkers know their section.
_NEAR_BYTES = 1 << 30
_WEIGHTS_LAST = "SECTIONS { .lrodata ALIGN(CONSTANT(MAXPAGESIZE)) : { *(.lrodata) } } INSERT AFTER .bss;\n"
# Windows loads no larger image, and the linker of macOS has no section that lies after all others.
_MOST_BYTES = dict.fromkeys(("windows", "macos"), 1792 << 20)

_NAME = re.compile(r"(?!tenloom)[a-z][a-z0-9_]*", re.IGNORECASE | re.ASCII)
_STATUSES = {"bounds": "TENLOOM_OUT_OF_BOUNDS", "memory": "TENLOOM_OUT_OF_MEMORY"}
_RUNTIME_SYMBOLS = (
    "parallel_for",
    "call",
    "prepare_pool",
    "acquire",
    "release",
    "reset_pool",
    "set_threads",
    "prepare_workspace",
    "reserve",
    "nanoseconds",
)
_FUNCTIONS = ("shapes", "run", "open", "close", "step", "reset", "error", "set_threads", "limit_threads")


def _quoted(text: str) -> str:
    """Return a literal that C and the assembler both read as this text. A question mark could begin a trigraph."""
    data = text.encode(errors="surrogateescape")
    escaped = (chr(byte) if 32 <= byte < 127 and byte not in b'"\\?' else f"\\{byte:03o}" for byte in data)
    return f'"{"".join(escaped)}"'


def _filled(template: str, values: Mapping[str, Any]) -> str:
    return string.Template(Path(__file__).with_name(template).read_text(encoding="utf-8")).substitute(values)


def _rows(rows: Iterable[Sequence[Any]]) -> str:
    return "\n".join(f"    {{{', '.join(map(str, row))}}}," for row in rows)


def _spec_rows(specs: Sequence[TensorSpec]) -> str:
    def row(spec: TensorSpec) -> Sequence[Any]:
        shape = ", ".join(str(size) if isinstance(size, int) else "-1" for size in spec.shape) or 0
        size = dtypes.size_of(dtypes.storage(spec.dtype))
        return _quoted(spec.name), _quoted(spec.dtype), size, len(spec.shape), f"{{{shape}}}"

    return _rows([*map(row, specs), ("NULL", "NULL", 0, 0, "{0}")])


def _tables(program: Program) -> Tables:
    return program.tables or Tables(1, (), 0, (), [None] * len(program.outputs), ())


def _table_values(program: Program) -> dict[str, Any]:
    def listed(positions: Iterable[int | None]) -> str:
        return ", ".join(str(-1 if at is None else at) for at in (*positions, None))

    tables = _tables(program)
    kept = [(each.position, -1 if each.axis is None else each.axis, int(each.is_entropy)) for each in tables.states]
    return {
        "HAS_TABLES": int(program.tables is not None),
        "RESERVE": RESERVE,
        "SCRATCH_WORDS": tables.scratch_words,
        "STATE_WORDS": tables.state_words,
        "SCRATCH_REGIONS": listed(tables.scratch_regions),
        "STATE_REGIONS": listed(tables.state_regions),
        "HELD_OUTPUTS": listed(tables.outputs),
        "KEPT": _rows([*kept, (-1, -1, 0)]),
    }


def _header(program: Program, name: str) -> str:
    counts = {"INPUT_COUNT": len(program.inputs), "OUTPUT_COUNT": len(program.outputs)}
    specs = {"INPUTS": _spec_rows(program.inputs), "OUTPUTS": _spec_rows(program.outputs)}
    states = [each.tensor for each in _tables(program).states]
    counts["STATE_COUNT"], specs["STATES"] = len(states), _spec_rows(states)
    return _filled("library.h", {"NAME": name, "MAX_RANK": MAX_RANK, **counts, **specs})


def _fault_tables(program: Program) -> dict[str, str]:
    def row(fault: Fault) -> Sequence[str]:
        return _STATUSES.get(fault.kind, "TENLOOM_BAD_ARGUMENT"), f"{{{', '.join(map(_quoted, fault.parts))}}}"

    artifacts = program.entry, *program.kernels
    first_faults = list(itertools.accumulate(len(each.faults) for each in artifacts))
    layers = [(_quoted(f"{layer} failed: "), first_faults[layer.kernel]) for layer in program.layers]
    return {
        "FAULTS": _rows(row(fault) for each in artifacts for fault in each.faults),
        "LAYERS": _rows([('""', 0), *layers]),
    }


def _feature_tests(arch: str, features: Sequence[str]) -> str:
    if arch == "x86_64":
        tests = {each: f'(__builtin_cpu_init(), __builtin_cpu_supports("{each}"))' for each in features}
    else:
        tests = {each: 'HAS_CAPABILITY({}, {:#x}, "{}")'.format(*how) for each, how in CAPABILITIES[arch].items()}
    return "\n".join(f'    require({tests[each]}, "{each}");' for each in features if each in tests)


def _assembly(lines: Iterable[str]) -> str:
    return "\n".join(_quoted(line + "\n") for line in lines) or '""'


def _outermost(triple: str, name: str, saved: str) -> list[str]:
    """Return the assembly that a library has once: the saved model, and its list of exports."""
    own = system_for(triple)
    symbol = f"{own.symbol_prefix}tenloom_saved_model"
    embedding = [f".balign {CACHE_LINE_BYTES}", f".globl {symbol}", f"{symbol}:", f".incbin {_quoted(saved)}"]
    visibility = own.visibility(hidden=["tenloom_saved_model"], exported=[f"{name}_{each}" for each in _FUNCTIONS])
    return [own.data_section, *embedding, own.end_section, *visibility]


def _library_source(program: Program, name: str, constants_offset: int, assembly: Sequence[str]) -> str:
    own = [signature.symbol for each in (program.entry, *program.kernels) for signature in each.signatures]
    system = system_for(program.entry.triple)
    hidden = system.visibility(hidden=[*own, *(f"tenloom_{each}" for each in _RUNTIME_SYMBOLS)])
    stored = [dtypes.storage(spec.dtype) for spec in (*program.inputs, *program.outputs)]
    values = {
        "NAME": name,
        "SUFFIX": own[0].removeprefix("tenloom_model_run"),
        "HEADER": _header(program, name),
        "SYSTEM": system.source(".c"),
        "ASSEMBLY": _assembly([*hidden, *assembly]),
        "DTYPES": ", ".join(str(dtypes.dlpack_code(dtype)) for dtype in stored) or 0,
        "FEATURE_TESTS": _feature_tests(arch_of(program.entry.triple), program.entry.features),
        "SIZE_COUNT": program.size_count,
        "CONSTANTS_OFFSET": constants_offset,
        "CONSTANT_BYTES": program.constants.size,
        "MAX_THREADS": MAX_THREADS,
        "POOL_KEEPS": POOL_KEEPS,
        "INT64": dtypes.dlpack_code("int64"),
        "UINT8": dtypes.dlpack_code("uint8"),
    }
    return _filled("library.c", values | _fault_tables(program) | _table_values(program))


def _fleet_source(builds: Mapping[str, Program], name: str, assembly: Sequence[str]) -> str:
    first = next(iter(builds.values()))
    choices = (
        f"{_feature_tests(arch_of(build.entry.triple), build.entry.features)}\n    CONSIDER({own})"
        for own, build in builds.items()
    )
    values = {
        "NAME": name,
        "HEADER": _header(first, name),
        "SYSTEM": system_for(first.entry.triple).source(".c"),
        "ASSEMBLY": _assembly(assembly),
        "DECLARATIONS": "\n".join(f"FUNCTIONS(DECLARE, {own})" for own in builds),
        "CHOICES": "\n".join(choices),
    }
    return _filled("fleet.c", values)


def _write_sources(builds: Sequence[Program], name: str, folder: Path, *, movable: bool) -> list[Path]:
    """Return the files to compile. If they are `movable`, the compiler must run in their folder."""
    machine = describe(builds[0].entry.triple, None, (), 1)
    baseline = replace(machine, features=frozenset(cpus.BASELINE_FEATURES[machine.arch]))
    runtime = cache.compiled(native.runtime_source(baseline, native.STANDALONE), baseline, optimize=False)
    saved = folder / "model.tlm"
    with saved.open("wb") as stream:
        offset = builds[0].write(stream, *builds[1:])
    assembly = _outermost(machine.triple, name, saved.name if movable else os.fspath(saved))
    # C tells CPUs apart only by their features.
    distinct = {build.entry.features: build for build in reversed(builds)}.values()
    linked = sorted(distinct, key=lambda build: (merit(build.entry.features), -builds.index(build)), reverse=True)
    if len(linked) == 1:
        sources = {"library.c": _library_source(linked[0], name, offset, assembly)}
    else:
        named = {f"tenloom_build{number}": build for number, build in enumerate(linked)}
        sources = {f"{own}.c": _library_source(build, own, offset, ()) for own, build in named.items()}
        sources["library.c"] = _fleet_source(named, name, assembly)
    artifacts = [runtime, *(each for build in linked for each in (build.entry, *build.kernels))]
    files = {folder / f"code{position}.o": each.code for position, each in enumerate(artifacts)}
    files |= {folder / file: text.encode() for file, text in sources.items()}
    for path, content in files.items():
        path.write_bytes(content)
    return list(files)


def _check(builds: Sequence[Program]) -> None:
    if len({(arch_of(each.entry.triple), system_of(each.entry.triple)) for each in builds}) > 1:
        raise TenloomError(
            "a library is for one architecture and one system, and this model has builds for several. Save it."
        )
    for program in builds:
        if program.constants.size > _MOST_BYTES.get(system := system_of(program.entry.triple), math.inf):
            raise TenloomError(f"a library for {system} holds at most {_MOST_BYTES[system] >> 20} MiB. Save the model.")
        for layer in program.layers:
            if any(fault.kind == "python" for fault in program.kernels[layer.kernel].faults):
                what = f"{layer} calls Python, which an exported library cannot do"
                raise TenloomError(f"{what}. Save the model instead.")


def _function_prefix(path: Path, name: str | None) -> str:
    if name is None:
        stem = re.sub(r"\W", "_", re.split(r"(?i)\.so", path.stem)[0], flags=re.ASCII)
        return stem if _NAME.fullmatch(stem) else f"model_{stem}"
    if not _NAME.fullmatch(name):
        why = "Use a letter and then letters, digits and underscores. Names that begin with tenloom are taken."
        raise ArgumentError(explain(f"{name!r} cannot begin the names of C functions", user_line(), why))
    return name


def _write_archive(builds: Sequence[Program], path: Path, name: str, header: bool) -> None:
    with tempfile.TemporaryDirectory() as folder, replacing(path) as scratch, tarfile.open(scratch, "w") as archive:
        _write_sources(builds, name, Path(folder), movable=True)
        if header:
            Path(folder, f"{name}.h").write_text(_header(builds[0], name), encoding="ascii")
        for member in sorted(Path(folder).iterdir()):
            archive.add(member, member.name)


def export_model(
    builds: Sequence[Program],
    path: Path,
    link: Callable[..., Any] | None,
    name: str | None,
    header: bool,
    options: dict[str, Any],
) -> None:
    """Write a library and, if `header`, the `.h` beside it. If that fails, old files stay whole."""
    _check(builds)
    program, name, header_path = builds[0], _function_prefix(path, name), path.with_suffix(".h")
    system = system_for(program.entry.triple)
    if extension(path) in (".h", ".o", ".tlm"):
        what = f"a model cannot be exported as {path.name}"
        raise ArgumentError.here(what, f"End it with {system.library_suffix}, or with .tar for the files to link.")
    if link is None and extension(path) == ".tar":
        if options:
            raise ArgumentError(explain(f"{path.name} is not linked, so it takes no {min(options)}=", user_line()))
        _write_archive(builds, path, name, header)
        return
    if header:
        refuse_foreign_source(header_path)
    options = {**options, "options": ["-O1", *system.link_flags, *(options.get("options") or ())]}
    with tempfile.TemporaryDirectory() as folder:
        sources = _write_sources(builds, name, Path(folder), movable=False)
        is_linux, is_x86 = system_of(program.entry.triple) == "linux", program.entry.triple.startswith("x86")
        if program.constants.size > _NEAR_BYTES and is_linux and not is_x86:
            Path(folder, "order.ld").write_text(_WEIGHTS_LAST, encoding="ascii")
            options["options"] += ["-T", os.fspath(Path(folder, "order.ld"))]
        link_library(path, sources, program.entry.triple, link, options)
    if header:
        with replacing(header_path) as scratch:
            scratch.write_text(_header(program, name), encoding="ascii")
