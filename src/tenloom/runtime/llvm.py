"""All use of LLVM itself: optimising IR, making object code, and linking it into this process."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

from tenloom.base import system
from tenloom.target import cpus
from tenloom.target.machine import Machine, arch_of, system_of

# "few" only tidies, "all" is LLVM's O2 without its vectorizers and unrolling, and "vectorizing" is the whole of it.
Passes = Literal["few", "all", "vectorizing"]
_FEW_PASSES = ("always_inliner", "sroa", "simplify_cfg", "instruction_combine")
_SYSTEM_NAMES = ("linux", "windows", "darwin", "macos", "ios")


@functools.cache
def binding() -> Any:
    """Return llvmlite's binding, which is slow to import, ready for use."""
    import llvmlite.binding as llvm

    # A child forked while another thread is inside LLVM would wait for this lock for ever.
    lock = llvm.ffi.lib._lock._lock
    system.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm


def _with_vendor(triple: str) -> str:
    """LLVM reads a triple's parts by position. They decide the object format and how arguments are passed."""
    arch, _, rest = triple.partition("-")
    matters = system_of(triple) != "linux" or arch_of(triple) == "arm"
    return f"{arch}-unknown-{rest}" if matters and rest.startswith(_SYSTEM_NAMES) else triple


@contextlib.contextmanager
def _parsed(text: str, triple: str, features: Sequence[str], level: int = 2) -> Iterator[tuple[Any, Any]]:
    llvm = binding()
    backend = llvm.Target.from_triple(_with_vendor(triple)).create_target_machine(
        cpu=cpus.BASELINE_CPU[arch_of(triple)],
        features=",".join(f"+{feature}" for feature in features),
        opt=level,
        reloc="pic",
        codemodel="small",
        abiname=cpus.RISCV_ABI if arch_of(triple) == "riscv64" else "",
    )
    # A context of its own, since the global one never frees its constants and types.
    with backend, llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple, module.data_layout = _with_vendor(module.triple), str(backend.target_data)
        module.verify()
        yield module, backend


def _optimize(module: Any, backend: Any, passes: Passes) -> None:
    llvm = binding()
    options = llvm.create_pipeline_tuning_options(2)
    options.loop_vectorization = options.slp_vectorization = passes == "vectorizing"
    options.loop_unrolling = options.loop_interleaving = passes == "vectorizing"
    builder = llvm.create_pass_builder(backend, options)
    manager = llvm.create_new_module_pass_manager() if passes == "few" else builder.getModulePassManager()
    for name in _FEW_PASSES if passes == "few" else ():
        getattr(manager, f"add_{name}_pass")()
    manager.run(module, builder)
    # llvmlite never frees a module pass manager. The function's name is spelled as it is there.
    llvm.ffi.lib.LLVMPY_DisposeNewModulePassManger(manager)
    manager.detach()


def _is_valid(module: Any) -> bool:
    try:
        module.verify()
    except RuntimeError:
        return False
    return True


def compile_ir(text: str, machine: Machine, *, optimize: bool, passes: Passes = "all") -> tuple[bytes, str]:
    """Return the object code for some IR, and the IR that it was made from after optimisation."""
    with _parsed(text, machine.triple, sorted(machine.features), 2 if optimize else 0) as (module, backend):
        if optimize:
            _optimize(module, backend, passes)
        if optimize and passes == "vectorizing" and not _is_valid(module):
            # LLVM's SLP vectorizer can put a use before its definition, which would abort the process.
            return compile_ir(text, machine, optimize=True, passes="all")
        source = str(module)
        return backend.emit_object(module), source


def emit(text: str, triple: str, features: Sequence[str], *, assembly: bool = False) -> bytes:
    """Return the object code, or the assembly, of IR that is already optimised."""
    with _parsed(text, triple, features) as (module, backend):
        return bytes(backend.emit_assembly(module).encode() if assembly else backend.emit_object(module))


class _JitLinked:
    """ELF or Mach-O objects, linked by LLVM."""

    def __init__(self, codes: Sequence[bytes], symbols: Sequence[str]) -> None:
        llvm = binding()
        library = llvm.JITLibraryBuilder().add_current_process()
        for part in codes:
            library.add_object_img(part)
        for symbol in symbols:
            library.export_symbol(symbol)
        # An engine of its own, since a shared one keeps some memory for every library it has seen.
        # JITLink maps each object in one piece. The older linker's sections can land too far apart to reach.
        self._engine = llvm.create_lljit_compiler(use_jit_link=True)
        self._tracker = library.link(self._engine, "code")
        self.addresses: dict[str, int] = {symbol: self._tracker[symbol] for symbol in symbols}

    def keep_forever(self) -> None:
        """Never unload this code, not even while Python shuts down."""
        self._tracker.detach()
        self._engine.detach()

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if is_finalizing():  # llvmlite may be gone already.
            return
        # The tracker points into the engine, so it must go first.
        for part in ("_tracker", "_engine"):
            if hasattr(self, part):
                getattr(self, part).close()


if sys.platform == "win32":
    from tenloom.runtime.systems.coff import Image as _Image
else:
    _Image = _JitLinked


class LinkedCode(_Image):
    """Object code loaded into this process, with the `addresses` of some symbols. It is unloaded when collected."""

    def __init__(self, code: bytes | Sequence[bytes], symbols: Sequence[str]) -> None:
        super().__init__([code] if isinstance(code, bytes) else code, symbols)
