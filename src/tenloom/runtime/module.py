"""Compiled modules: calling them, reading them, storing them and loading them back."""

import functools
import os
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tenloom.base.errors import ArgumentError, FormatError, TargetError, explain, user_line
from tenloom.base.files import extension, replacing
from tenloom.runtime import llvm, native, timing
from tenloom.runtime.artifact import Artifact, find_artifacts
from tenloom.runtime.c.sources import Sources
from tenloom.runtime.device import Device, cpu, require
from tenloom.runtime.function import Function
from tenloom.runtime.gpu.function import GpuFunction, Loaded
from tenloom.runtime.gpu.sources import DeviceModule
from tenloom.runtime.signature import Signature
from tenloom.target.machine import Machine, arch_of, host, system_of


def obstacle(artifact: Artifact | Machine) -> str | None:
    """Say why this machine cannot run some code, if it cannot."""
    machine = host()
    if (arch_of(artifact.triple), system_of(artifact.triple)) != (machine.arch, machine.system):
        return f"it is built for {artifact.triple}, and this machine is {machine.triple}"
    missing = sorted(set(artifact.features) - machine.features)
    return f"it needs {', '.join(missing)}, which this CPU lacks" if missing else None


def _one_at_a_time(launch: native.Launcher) -> native.Launcher:
    """C has one static arena."""
    lock = threading.Lock()

    def locked(args: tuple[Any, ...]) -> Any:
        with lock:
            return launch(args)

    return locked


def _functions(artifact: Artifact) -> dict[str, Function]:
    @functools.cache
    def linked() -> llvm.LinkedCode:
        symbols = [signature.symbol for signature in artifact.signatures]
        if artifact.c:
            from tenloom.runtime.c import host  # Its imports are slow, and rarely needed.

            return host.linked(artifact.c, [artifact.code], symbols)
        return llvm.LinkedCode(artifact.code, symbols)

    def runnable(signature: Signature) -> llvm.LinkedCode:
        if why := obstacle(artifact):
            raise TargetError(
                explain(f"{signature.name} cannot run here: {why}", user_line(), 'Build it with target="llvm".')
            )
        return linked()

    def link(signature: Signature) -> native.Launcher:
        launch = native.launcher(runnable(signature), signature.symbol, signature.parameters)
        return _one_at_a_time(launch) if artifact.c else launch

    if (code := artifact.device) is not None:
        load = functools.cache(functools.partial(Loaded, code))
        return {
            each.name: GpuFunction(
                each, artifact.faults, code, functools.cache(functools.partial(runnable, each)), load
            )
            for each in artifact.signatures
        }
    return {each.name: Function(each, artifact.faults, functools.partial(link, each)) for each in artifact.signatures}


class Module:
    """Compiled functions. Calling the module calls the first."""

    def __init__(self, artifacts: Sequence[Artifact], definition: Any = None, rounding: float = 0.0) -> None:
        self._artifacts = tuple(artifacts)
        self._definition = definition  # What `tenloom.check` compares with.
        self._rounding = rounding  # That of any narrower arithmetic in the place of the definition's float32.
        self._functions = {name: function for artifact in artifacts for name, function in _functions(artifact).items()}
        self.entry_name, self.entry_func = next(iter(self._functions.items()))

    def __call__(self, *args: Any) -> Any:
        function = self.entry_func
        outcome = function._launch(args)
        return None if outcome is None else function._recover(args, outcome)

    def __getitem__(self, name: str) -> Function:
        if name not in self._functions:
            raise ArgumentError(
                explain(f"there is no function {name!r}", user_line(), f"The module has: {', '.join(self._functions)}.")
            )
        return self._functions[name]

    def __repr__(self) -> str:
        return f"<Module {'; '.join(str(function._signature) for function in self._functions.values())}>"

    @property
    def imported_modules(self) -> list[DeviceModule]:
        """The GPU kernels that this module launches, if it launches any."""
        return [DeviceModule(artifact.device) for artifact in self._artifacts if artifact.device is not None]

    @property
    def sources(self) -> Sources:
        """The `.c` and the `.h` of the first function, if it was built for a `c` target."""
        if not self._artifacts[0].c:
            raise TargetError.here("this module has no C", 'Build it for the target "c", or one like "cortex-m4".')
        return self._artifacts[0].c[0]

    def time_evaluator(
        self, func_name: str, dev: Device | None = None, number: int = 10, repeat: int = 1, min_repeat_ms: float = 0
    ) -> Callable[..., timing.BenchmarkResult]:
        """Return a function that takes a kernel's arguments and times it.

        After one run to warm up, each of `repeat` results is the mean of `number` runs. `number` grows
        until a repeat lasts `min_repeat_ms`.
        """
        require(dev or cpu())
        return timing.evaluator(self[func_name], number, repeat, min_repeat_ms)

    def get_source(self, fmt: str = "") -> str:
        """Return the optimised LLVM IR (`ll`, the default), the assembly (`asm`), or a back end's own listing.

        For a `c` target, return the C.
        """
        if c := [each.text for artifact in self._artifacts for each in artifact.c]:
            if fmt not in ("", "c"):
                raise ArgumentError.here(f"there is no source in the format {fmt!r}", 'This module is "c".')
            return "\n".join(c)
        if fmt in ("", "ll"):
            return "\n".join(artifact.source for artifact in self._artifacts)
        if fmt in ("asm", "s"):
            return "\n".join(
                llvm.emit(each.source, each.triple, each.features, assembly=True).decode() for each in self._artifacts
            )
        listings = [listing for artifact in self._artifacts for listing in artifact.listings]
        if found := [text for name, text in listings if name == fmt]:
            return "\n".join(found)
        formats = " and ".join(f'"{name}"' for name in ("ll", "asm", *dict(listings)))
        raise ArgumentError.here(f"there is no source in the format {fmt!r}", f"The formats are {formats}.")

    def export_library(
        self, file_name: str | os.PathLike[str], fcompile: Callable[..., Any] | None = None, **options: Any
    ) -> None:
        """Write a shared library, a `.o` or a `.tar` that `load_module` reads. Only the library needs a linker.

        `fcompile(output, objects, **options)` replaces the linker. Otherwise `cc=` names it, and
        `options=` lists its flags.
        """
        from tenloom.runtime.export import export  # Its imports are slow, and rarely needed.

        export(self._artifacts, Path(file_name), fcompile, options)

    def save(self, file_name: str | os.PathLike[str], fmt: str = "") -> None:
        """Write an object file (`o`) or a source (`ll`, `asm`, `c`). The default is the file's suffix."""
        from tenloom.runtime.export import object_file

        path = Path(file_name)
        fmt = fmt or extension(path).lstrip(".")
        if fmt == "o" and len(self._artifacts) > 1:
            raise ArgumentError("this module holds several builds, so it is not one object file. Use export_library.")
        data = object_file(self._artifacts[0]) if fmt == "o" else self.get_source(fmt).encode()
        with replacing(path) as scratch:
            scratch.write_bytes(data)


def load_module(path: str | os.PathLike[str]) -> Module:
    """Load a shared library, a `.o` or a `.tar` that Tenloom exported. Its code runs, so it must be trusted."""
    artifacts = list(find_artifacts(Path(path).read_bytes(), str(path)))
    if not artifacts:
        raise FormatError(f"{path} holds no Tenloom kernels. Make it with export_library.")
    for artifact in artifacts:
        if why := obstacle(artifact):
            raise TargetError(f"{path} cannot run here: {why}. Build it again for this machine.")
    return Module(artifacts)
