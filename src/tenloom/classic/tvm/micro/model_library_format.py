"""`tvm.micro.model_library_format`: a `.tar` of a model's C, in version 7 of the classic layout."""

import datetime
import json
import os
from pathlib import Path
from typing import Any

from tenloom.base.errors import ArgumentError
from tenloom.classic.tvm.relay.backend.executor_factory import CFactoryModule
from tenloom.classic.tvm.runtime._c_library import STORED_NAME, all_sources, stored
from tenloom.classic.tvm.runtime._models import write_archive
from tenloom.classic.tvm.runtime.params import save_param_dict
from tenloom.codegen.c.plain_dialect import C99
from tenloom.codegen.c.source import Names
from tenloom.relay.printer import to_text
from tenloom.runtime.c.host import object_code
from tenloom.runtime.c.sources import Port, Sources

__all__ = ["autotvm_build_func", "export_model_library_format"]

_GENERATED_VERSION = 7
_CPU = 1  # DLPack's number.
_SOURCES, _HEADERS = "codegen/host/src", "codegen/host/include"


def _fields(module: CFactoryModule, *, outputs: bool) -> dict[str, Port]:
    """Name the members of the C interface's two structures, as classic TVM does."""
    chosen, names = [port for port in module.sources.ports if port.is_output == outputs], Names(C99)
    wanted = module.output_names if outputs else [port.name for port in chosen]
    return dict(zip(map(names.fresh, wanted), chosen, strict=True))


def _interface(module: CFactoryModule) -> dict[str, str]:
    """Return the files that define `tvmgen_NAME_run`, which takes structures of pointers."""
    sources, prefix = module.sources, f"tvmgen_{module.sources.name}"
    sides = {"inputs": _fields(module, outputs=False), "outputs": _fields(module, outputs=True)}
    head = f"int32_t {prefix}_run(struct {prefix}_inputs *inputs, struct {prefix}_outputs *outputs)"
    header = [f"#ifndef {prefix.upper()}_H_", f"#define {prefix.upper()}_H_", "#include <stdint.h>", ""]
    header += ["#ifdef __cplusplus", 'extern "C" {', "#endif", ""]
    for side, fields in sides.items():
        header += [f"#define {prefix.upper()}_{name.upper()}_SIZE {port.bytes}" for name, port in fields.items()]
        header += [f"struct {prefix}_{side} {{", *(f"  void *{name};" for name in fields or ["unused"]), "};", ""]
    header += [f"#define {prefix.upper()}_WORKSPACE_SIZE {sources.arena_bytes}", f"{head};", ""]
    header += ["#ifdef __cplusplus", "}", "#endif", "#endif", ""]
    arguments = ", ".join(f"{side}->{name}" for side, fields in sides.items() for name in fields)
    code = [f'#include "{prefix}.h"', f'#include "{sources.name}.h"', "", f"{head} {{", "  (void)inputs;"]
    code += [f"  return {sources.entry}({arguments});", "}", ""]
    return {f"{_HEADERS}/{prefix}.h": "\n".join(header), f"{_SOURCES}/{sources.name}_lib1.c": "\n".join(code)}


def _code(sources: Sources) -> dict[str, str]:
    return {
        f"{_SOURCES}/{sources.name}_lib0.c": sources.text,
        f"{_HEADERS}/{sources.name}.h": sources.files[f"{sources.name}.h"],
    }


def _memory(module: CFactoryModule) -> dict[str, Any]:
    sources = module.sources

    def sizes(*, outputs: bool) -> dict[str, Any]:
        fields = _fields(module, outputs=outputs)
        return {name: {"dtype": port.dtype, "size": port.bytes} for name, port in fields.items()}

    main = {
        "device": _CPU,
        "workspace_size_bytes": sources.arena_bytes,
        "constants_size_bytes": sources.constant_bytes,
        "io_size_bytes": sum(port.bytes for port in sources.ports),
        "inputs": sizes(outputs=False),
        "outputs": sizes(outputs=True),
    }
    layers = [
        {"function_name": layer.name, "workspace": [{"device": _CPU, "workspace_size_bytes": layer.scratch_bytes}]}
        for layer in sources.layers
    ]
    return {"functions": {"main": [main], "operator_functions": layers}}


def _model(module: CFactoryModule, now: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return a model's entry in the metadata, and its files."""
    sources, name = module.sources, module.sources.name
    files: dict[str, Any] = {
        **_code(sources),
        f"parameters/{name}.params": save_param_dict(module.get_params()),
        f"src/{name}.relay": to_text(module.ir_mod, with_data=False),
    }
    files |= {f"executor-config/graph/{name}.graph": module.graph_json} if module.executor.name == "graph" else {}
    files |= _interface(module) if module.executor.name == "aot" else {}
    if module.target[0].kind.name == "llvm":  # Such an archive has object code in the place of the kernels' source.
        del files[f"{_SOURCES}/{name}_lib0.c"]
        files[f"codegen/host/lib/{name}_lib0.o"] = object_code(sources)
    entry = {
        "model_name": module.libmod_name,
        "export_datetime": now,
        "memory": _memory(module),
        "target": list(map(str, module.target)),
        "executors": [module.executor.name],
        "style": "full-model",
        "external_dependencies": [],
    }
    return entry, files


def export_model_library_format(mods: Any, file_name: str | os.PathLike[str]) -> str | os.PathLike[str]:
    """Write one model or several from `relay.build`, or the kernels from one `tvm.build`. Return the path."""
    modules = list(mods) if isinstance(mods, list | tuple) else [mods]
    names = [each.name for module in modules for each in all_sources(module)]
    if not modules or len(set(names)) < len(names):
        raise ArgumentError.here(f"the modules are named {names}", "Give one or more, each with its own mod_name=.")
    now = datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%d %H:%M:%SZ")
    files: dict[str, Any] = {}
    entries = {}
    for module in modules:
        if isinstance(module, CFactoryModule):
            entries[module.libmod_name], own = _model(module, now)
            files |= own
            continue
        for each in all_sources(module):
            memory = {each.name: [{"device": _CPU, "workspace_size_bytes": each.arena_bytes}]}
            entry = {"model_name": each.name, "export_datetime": now, "memory": memory, "style": "operator"}
            entries[each.name] = {**entry, "target": [f"c -mcpu={each.cpu}" if each.cpu else "c"], "executors": []}
            files |= _code(each)
    if len(modules) == 1:  # A project holds one.
        files[STORED_NAME] = stored(modules[0])
    files["metadata.json"] = json.dumps({"version": _GENERATED_VERSION, "modules": entries}, indent=2, sort_keys=True)
    write_archive(Path(file_name), {f"./{name}": content for name, content in files.items()})
    return file_name


def autotvm_build_func(module: Any, file_name: str | os.PathLike[str]) -> None:
    """What an AutoTVM builder is given when a board is to measure."""
    export_model_library_format(module, file_name)


vars(autotvm_build_func)["output_format"] = "model-library-format"
