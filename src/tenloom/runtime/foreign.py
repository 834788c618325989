"""Calls from generated code to C functions: those that this process has loaded, and those in imported LLVM IR."""

import contextlib
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tenloom.base import dtypes, system
from tenloom.base.errors import ProgramError, explain, user_line
from tenloom.runtime import llvm
from tenloom.runtime.signature import Fault
from tenloom.target.machine import Machine, arch_of

# An LLVM result type and parameter types.
_Types = tuple[str, tuple[str, ...]]

_UNARY = "sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"
_MORE_UNARY = "erf erfc lgamma tgamma fabs floor ceil trunc round rint nearbyint"
_BINARY = "pow atan2 fmod remainder hypot fmin fmax fdim copysign nextafter"
# A call of one of these at another type would return nonsense.
MATH_LIBRARY: dict[str, _Types] = {
    name + suffix: (kind, (kind,) * count)
    for names, count in ((_UNARY, 1), (_MORE_UNARY, 1), (_BINARY, 2), ("fma", 3))
    for name in names.split()
    for suffix, kind in (("", "double"), ("f", "float"))
}

_FLOAT_TYPES = {"float32": "float", "float64": "double"}
_OTHER_TYPES = {"void": "void", "handle": "ptr", "bool": "i1", **_FLOAT_TYPES}
_DTYPE_NAMES = {kind: dtype for dtype, kind in _OTHER_TYPES.items()} | {f"i{n}": f"int{n}" for n in (8, 16, 32, 64)}
_TRIAL = """from tenloom.runtime import llvm
llvm.emit(sys.stdin.buffer.read().decode(), sys.argv[1], sys.argv[2:])"""


def _refuse(what: str, *details: str) -> ProgramError:
    return ProgramError(explain(what, user_line(), *details))


def native_type(dtype: str) -> str:
    """Return the LLVM type in which a C function takes or returns a value."""
    return _OTHER_TYPES.get(dtype) or f"i{dtypes.BITS[dtype]}"


def _spelled(name: str, types: _Types) -> str:
    result, *params = (_DTYPE_NAMES.get(kind, kind) for kind in (types[0], *types[1]))
    return f"{result} {name}({', '.join(params)})"


def is_loaded(symbol: str) -> bool:
    """Tell whether this process has a symbol for generated code to use."""
    return system.symbol_address(symbol) is not None


def missing_symbol(symbol: str) -> ProgramError:
    """Return the error for a function that nothing defines."""
    remedy = "Load its library with ctypes.CDLL(path, ctypes.RTLD_GLOBAL), or define it with the import_llvm pragma."
    return _refuse(f"there is no native function {symbol!r}", remedy)


def require_symbols(faults: Iterable[Fault]) -> None:
    """Raise if some code calls a function that this process does not have."""
    for fault in faults:
        if fault.kind == "symbol" and not is_loaded(fault.parts[0]):
            raise missing_symbol(fault.parts[0])


class Foreign:
    """The C functions that one LLVM module calls, and the IR that defines some of them."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._imports: list[str] = []
        self._defined: dict[str, _Types] = {}
        self._called: dict[str, _Types] = {}
        self._declared: set[str] = set()

    @contextlib.contextmanager
    def _parsed(self, text: str, context: Any) -> Iterator[Any]:
        try:
            module = llvm.binding().parse_assembly(text, context)
            module.verify()
        except RuntimeError as error:
            raise _refuse("import_llvm is not given valid LLVM IR", *str(error).strip().splitlines()) from None
        with module:
            if module.triple and module.triple.split("-")[0] not in ("unknown", *self._arch_names()):
                raise _refuse(f"import_llvm is given IR for {module.triple}, but the target is {self._machine.triple}")
            module.triple, module.data_layout = self._machine.triple, ""
            yield module

    def _arch_names(self) -> tuple[str, ...]:
        arch = arch_of(self._machine.triple)
        return {"aarch64": (arch, "arm64"), "arm": (arch, "armv7", "armv7a", "armv7l")}.get(arch, (arch,))

    def add_import(self, text: str) -> None:
        """Make the functions that some LLVM IR defines callable."""
        if text in self._imports:
            return
        with llvm.binding().create_context() as context, self._parsed(text, context) as module:
            source = str(module)
            for value in (*module.functions, *module.global_variables):
                if value.is_declaration:
                    self._declared.add(value.name)
            for function in module.functions:
                if not function.is_declaration and function.linkage.name not in ("internal", "private"):
                    result = str(function.global_value_type).split(" (")[0]
                    self._defined[function.name] = result, tuple(str(each.type) for each in function.arguments)
        if re.search(r"@llvm\.(?!lifetime|fmuladd|mem|dbg)|\basm\b", source):
            self._try_apart(source)
        self._imports.append(text)

    def _try_apart(self, source: str) -> None:
        """LLVM ends its process on an instruction that the machine lacks, so another process finds out."""
        command = [sys.executable, "-c", f"import sys; sys.path[:] = {sys.path!r}; {_TRIAL}"]
        command += [self._machine.triple, *sorted(self._machine.features)]
        trial = subprocess.run(command, input=source.encode(), capture_output=True, check=False)
        if trial.returncode:
            why = trial.stderr.decode(errors="replace").strip().splitlines()[:3]
            raise _refuse("the IR given to import_llvm cannot be compiled for this target", *why)

    def call(self, name: str, result: str, args: Sequence[tuple[str, str]], *, discarded: bool) -> tuple[str, str]:
        """Return the declaration and the instruction for a call on (dtype, operand) pairs."""
        params = tuple(native_type(dtype) for dtype, _ in args)
        types = native_type(result), params
        known = self._defined.get(name) or MATH_LIBRARY.get(name) or self._called.get(name) or types
        if known[1] != params or (known[0] != types[0] and not discarded):
            remedy = "Convert the arguments with .astype(), or call the function that has their types."
            raise _refuse(f"the call is {_spelled(name, types)}, but the function is {_spelled(name, known)}", remedy)
        self._called[name] = known
        operands = ", ".join(f"{native_type(dtype)}{_extension(dtype, name)} {operand}" for dtype, operand in args)
        return f"declare {known[0]} @{name}({', '.join(params)})", f"call {known[0]} @{name}({operands})"

    def needed(self) -> list[str]:
        """Return the symbols that the process must supply."""
        wanted = (self._called.keys() | self._declared) - self._defined.keys()
        return sorted(name for name in wanted if not name.startswith("llvm."))

    def linked(self, text: str) -> str:
        """Return a module with the imports inside it, where they can be inlined and clash with nothing."""
        if not self._imports:
            return text
        binding = llvm.binding()
        with binding.create_context() as context, binding.parse_assembly(text, context) as module:
            own = {function.name for function in module.functions if not function.is_declaration}
            for imported in self._imports:
                with self._parsed(imported, context) as other:
                    try:
                        module.link_in(other, preserve=True)
                    except RuntimeError as error:
                        raise _refuse("the IR given to import_llvm cannot be linked", str(error)) from None
            for value in (*module.functions, *module.global_variables):
                if not value.is_declaration and value.name not in own and not value.name.startswith("llvm."):
                    value.linkage = "internal"
            return str(module)


def _extension(dtype: str, name: str) -> str:
    """C passes a narrow integer widened to 32 bits."""
    if name.startswith("llvm.") or dtypes.BITS.get(dtype, 64) >= 32:
        return ""
    return " signext" if dtype in dtypes.SIGNED else " zeroext"
