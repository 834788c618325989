"""Buffers, statements and functions. All are immutable and compare by identity."""

from __future__ import annotations

import enum
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from tenloom.base.errors import ProgramError
from tenloom.base.notebook import repr_as_html
from tenloom.ir import ops, vectors
from tenloom.ir.expr import FALSE, TRUE, ZERO, Expr, Immutable, Load, Pointer, Var, node


@dataclass(frozen=True, eq=False, slots=True)
class Range:
    """The integers from `min` up to, not including, `min + extent`."""

    min: Expr
    extent: Expr


@dataclass(frozen=True, eq=False, slots=True)
class Buffer(Immutable):
    """A row-major array. It is dense, unless it is a view or is allocated with `alignments`.

    `strides` and `elem_offset` say where a view lies in the memory beneath it. Lowering gives a variable
    there its value, and refuses a constant that is not true. An argument is always dense, at offset 0.
    """

    name: str
    shape: tuple[Expr, ...]
    dtype: str
    scope: str = "global"
    # Each (dimension, factor, offset) pads that dimension's stride until `stride % factor == offset`.
    alignments: tuple[tuple[int, int, int], ...] = ()
    strides: tuple[Expr, ...] = ()
    elem_offset: Expr = ZERO
    offset_factor: int = 1  # What a view's offset must be a multiple of.

    READ, WRITE = 1, 2  # The bits of an access mask.

    def access_ptr(self, access_mask: str | int, offset: Any = 0) -> Expr:
        """Return the address `offset` elements past the first, for a call that reads ("r") or writes ("w")."""
        access = {1: "r", 2: "w", 3: "rw"}.get(access_mask, "") if isinstance(access_mask, int) else access_mask
        access = "rw" if access == "wr" else access
        if access not in ("r", "w", "rw"):
            raise ProgramError.here(f"the access mask is {access_mask!r}", 'Use "r", "w" or "rw".')
        first = Pointer(self, [ZERO] * len(self.shape), access)
        distance = ops.as_index(ops.convert_index(offset, "an offset"))
        return first if distance is ZERO else node("offset_pointer", "handle", first, distance)

    @property
    def data(self) -> Expr:
        """The address that `elem_offset` counts from."""
        return self.access_ptr("rw", -self.elem_offset)

    def _aligned(self, dimension: int, factor: int, offset: int) -> Buffer:
        others = [each for each in self.alignments if each[0] != dimension]
        return replace(self, alignments=(*others, (dimension, factor, offset % factor)))

    def _whole(self) -> BufferRegion:
        return BufferRegion(self, tuple(Range(ZERO, extent) for extent in self.shape))

    def vload(self, begin: Any, dtype: str | None = None) -> Any:
        """Return the element at a position, or for a vector dtype so many neighbours from there on."""
        element, lanes = vectors.split_dtype(dtype)
        if element not in (None, self.dtype):
            raise ProgramError.here(f"{self.name} holds {self.dtype}, not {element}", "Convert it with .astype().")
        return self._elements(begin, lanes)

    def vstore(self, begin: Any, value: Any) -> Stmt:
        """Return the statement that writes the element at a position, or a vector from there on."""
        target = self._elements(begin, value.lanes if isinstance(value, vectors.Vector) else None)
        return assignment(target, vectors.cast(self.dtype, value))

    def _elements(self, begin: Any, lanes: Any) -> Any:
        indices = list(begin) if isinstance(begin, list | tuple) else [begin]
        if lanes is not None and indices and not any(isinstance(each, vectors.Vector) for each in indices):
            if len(indices) > 1 and ops.binary("gt", lanes, self.shape[-1]) is TRUE:  # It runs on into the next rows.
                indices = [ops.row_major(self._position(tuple(indices)), self.shape)]
            indices[-1] = vectors.ramp(indices[-1], 1, lanes)
        return vectors.lanewise(lambda *at: Load(self, self._position(at)), *indices)

    def _position(self, indices: tuple[Any, ...]) -> tuple[Expr, ...]:
        if len(indices) not in (1, len(self.shape)):
            raise ProgramError.here(f"{self.name} needs {len(self.shape)} indices, not {len(indices)}")
        return tuple(ops.convert_index(index, f"an index of {self.name}") for index in indices)

    def __getitem__(self, indices: Any) -> Expr:
        element: Expr = self.vload(indices)
        return element

    __iter__ = None


@dataclass(frozen=True, eq=False, slots=True)
class BufferRegion:
    """A box within a buffer."""

    buffer: Buffer
    region: tuple[Range, ...]


# The scope of a small buffer whose rows are whole vectors. Reading or rewriting their spare lanes is harmless.
REGISTER_SCOPE = "register"
_MEMORIES = ("global", "shared", "local", "warp")
_FRAGMENTS = ("wmma.matrix_a", "wmma.matrix_b", "wmma.accumulator")


def checked_scope(scope: Any) -> str:
    """Return a storage scope that a user gave: a known one, with or without a suffix such as `.dyn`."""
    pattern = rf"({'|'.join(_MEMORIES)})(\.[\w-]+)?"
    if not isinstance(scope, str) or not (scope in _FRAGMENTS or re.fullmatch(pattern, scope)):
        raise ProgramError(f"{scope!r} is not a storage scope. The scopes are: {', '.join(_MEMORIES + _FRAGMENTS)}.")
    return scope


# The annotations that lowering acts on, with or without the prefix `pragma_`.
PRAGMAS = ("auto_unroll_max_step", "unroll_explicit", "import_llvm")
# These say where threads start, how iterations are dealt, and that threads wait after a loop. The pool always
# starts at the parallel loop and waits after it, and it deals iterations as they are needed, so any result is the same.
PARALLEL_PRAGMAS = ("parallel_launch_point", "parallel_stride_pattern", "parallel_barrier_when_finish")
# Those that back ends have added. They take no value, and other back ends run their loops as they stand.
BACKEND_PRAGMAS: list[str] = []


def register_pragma(name: str) -> None:
    """Let schedules mark a loop for a back end's own pass."""
    if name not in BACKEND_PRAGMAS:
        BACKEND_PRAGMAS.append(name)


class LoopKind(enum.Enum):
    """How a loop's iterations run. The value is the loop's name in printed IR."""

    SERIAL = "serial"
    PARALLEL = "parallel"
    UNROLLED = "unroll"
    VECTORIZED = "vectorized"
    # The iterations fill vector lanes, which are then combined into one element.
    LANE_REDUCED = "lane_reduced"
    # Each iteration is one GPU block or thread, or one virtual thread. `For.thread` says which.
    THREAD = "thread_binding"

    @property
    def fills_lanes(self) -> bool:
        """Whether the loop becomes vector instructions."""
        return self in (LoopKind.VECTORIZED, LoopKind.LANE_REDUCED)


class Stmt(Immutable):
    """A statement."""

    __slots__ = ()

    def same_as(self, other: object) -> bool:
        """Tell whether `other` is this very statement."""
        return self is other

    def __repr__(self) -> str:
        from tenloom.ir.printer import format_stmt

        return format_stmt(self)


@dataclass(frozen=True, eq=False, slots=True, repr=False)
class Store(Stmt):
    """Writes one element. As in a load, a single index counts in row-major order."""

    buffer: Buffer
    indices: tuple[Expr, ...]
    value: Expr


@dataclass(frozen=True, eq=False, slots=True, repr=False)
class Evaluate(Stmt):
    """Evaluates an expression for its effect."""

    value: Expr


@dataclass(frozen=True, eq=False, slots=True, repr=False)
class For(Stmt):
    """A loop. An extent below one means no iterations."""

    var: Var
    min: Expr
    extent: Expr
    body: Stmt
    kind: LoopKind = LoopKind.SERIAL
    limit: int | None = None  # A constant that a variable extent never exceeds.
    pragmas: Mapping[str, Any] = field(default_factory=dict)
    origin: str = ""  # The call that chose `kind`, for error messages.
    thread: str = ""  # For `LoopKind.THREAD`: one of `THREAD_TAGS`.

    def spanning(self, start: Expr, extent: Expr, body: Stmt) -> For:
        """Return the same kind of loop with other bounds and body. This is faster than `dataclasses.replace`."""
        return For(self.var, start, extent, body, self.kind, self.limit, self.pragmas, self.origin, self.thread)


THREAD_TAGS = (
    *(f"{kind}.{axis}" for kind in ("blockIdx", "threadIdx", "vthread") for axis in "xyz"),
    "vthread",
    "cthread",
)


@dataclass(frozen=True, eq=False, slots=True, repr=False)
class While(Stmt):
    """Repeats a statement while a condition holds."""

    condition: Expr
    body: Stmt


@dataclass(frozen=True, eq=False, slots=True, repr=False)
class View(Stmt):
    """Gives `body` a buffer that is a box within another. Leading dimensions of extent one may be dropped."""

    buffer: Buffer
    source: BufferRegion
    body: Stmt


@dataclass(frozen=True, eq=False, slots=True, repr=False)
class If(Stmt):
    """Runs one of two statements."""

    condition: Expr
    body: Stmt
    otherwise: Stmt | None = None


@dataclass(frozen=True, eq=False, slots=True, repr=False)
class Seq(Stmt):
    """Statements in order."""

    stmts: tuple[Stmt, ...]


@dataclass(frozen=True, eq=False, slots=True, repr=False)
class Let(Stmt):
    """Names a value for the length of `body`."""

    var: Var
    value: Expr
    body: Stmt


@dataclass(frozen=True, eq=False, slots=True, repr=False)
class Allocate(Stmt):
    """Gives `body` uninitialized buffers.

    A buffer with a window is touched only inside it, so only the window needs memory. A window's
    extents do not depend on loop variables.
    """

    buffers: tuple[Buffer, ...]
    body: Stmt
    windows: Mapping[Buffer, tuple[Range, ...]] = field(default_factory=dict)


@dataclass(frozen=True, eq=False, slots=True)
class BlockAxis:
    """A coordinate of a block's instances, and its value in terms of the loops around it."""

    var: Var
    domain: Range
    value: Expr
    reduces: bool = False


@dataclass(frozen=True, eq=False, slots=True, repr=False)
class Block(Stmt):
    """One computation, apart from the loops that drive it. It runs where `predicate` holds.

    Instances that differ in a spatial axis write different elements. Those that differ only in reducing
    axes accumulate into the same element, in any order, and `init` runs before the one whose reducing axes
    are all at their start. `reads` and `writes` are the regions that were declared, if any were.
    """

    name: str
    axes: tuple[BlockAxis, ...]
    body: Stmt
    predicate: Expr = TRUE
    init: Stmt | None = None
    reads: tuple[BufferRegion, ...] | None = None
    writes: tuple[BufferRegion, ...] | None = None
    attrs: Mapping[str, Any] = field(default_factory=dict)

    def same_as(self, other: object) -> bool:
        """Tell whether `other` is this very block. Writing out the regions that were left to infer makes no other."""
        if not isinstance(other, Block) or self.name != other.name:
            return False
        regions = ((self.reads, other.reads), (self.writes, other.writes))
        parts = all(
            getattr(self, part) is getattr(other, part) for part in ("axes", "body", "predicate", "init", "attrs")
        )
        return parts and all(ours is theirs or None in (ours, theirs) for ours, theirs in regions)


@dataclass(frozen=True, eq=False, slots=True)
class Requirement:
    """A condition on sizes that is checked when a function is entered."""

    condition: Expr
    message: str


# The attribute of a function whose accesses are known to be in bounds and free of races already.
PROVED_SAFE = "tenloom.proved_safe"
# The attribute of a block that such a proof does not cover, since a user wrote its statements.
HAND_WRITTEN = "tenloom.hand_written"
# The annotation by which a block of script pads the strides of the buffers that it writes.
BUFFER_DIM_ALIGN = "buffer_dim_align"
# The attribute of a block whose declared regions leave some of its accesses out, on purpose.
HIDES_ACCESSES = "tenloom.hides_accesses"
# The attribute of a function whose schedule comes from the automatic rules, or from tuning them.
BY_RULES = "tenloom.by_rules"
# The pragma of a parallel loop that uses one thread unless a condition on sizes holds.
PARALLEL_IF = "parallel_if"
# The attribute of a function that holds the attributes of its implicit root block.
ROOT_ATTRS = "root_attrs"


@dataclass(frozen=True, eq=False, slots=True, repr=False)
class PrimFunc(Immutable):
    """A function over buffers and scalars. Sizes are read from the buffers' shapes."""

    params: tuple[Buffer | Var, ...]
    body: Stmt
    requirements: tuple[Requirement, ...] = ()
    attrs: Mapping[str, Any] = field(default_factory=dict)

    def with_attr(self, key: str | Mapping[str, Any], value: Any = None) -> PrimFunc:
        """Return this function with one attribute set, or with all those of a dictionary."""
        return replace(self, attrs={**self.attrs, **({key: value} if isinstance(key, str) else key)})

    def without_attr(self, key: str) -> PrimFunc:
        """Return this function without an attribute."""
        return replace(self, attrs={name: each for name, each in self.attrs.items() if name != key})

    def specialize(self, param_map: Mapping[Any, Any]) -> PrimFunc:
        """Return this function with values for some scalar parameters, which are removed, or sizes.

        An array parameter maps to a `tir.decl_buffer`, whose shape fixes its sizes.
        """
        from tenloom.ir.specializing import specialized

        return specialized(self, param_map)

    def same_as(self, other: object) -> bool:
        """Tell whether `other` is this very function."""
        return self is other

    def with_body(self, new_body: Stmt) -> PrimFunc:
        """Return this function with another body, of which nothing has been proved."""
        return replace(self, body=new_body, attrs={key: each for key, each in self.attrs.items() if key != PROVED_SAFE})

    def script(self) -> str:
        """Return the function as text."""
        from tenloom.ir.printer import format_function

        return format_function(self, self.attrs.get("global_symbol", "main"))

    def show(self) -> None:
        """Print the function."""
        print(self.script())

    def __reduce__(self) -> tuple[Any, ...]:
        from tenloom.ir.serialize import load_json, save_json

        return load_json, (save_json(self),)

    __repr__ = script
    _repr_html_ = repr_as_html


class FunctionName(str):
    """The name of a function in a module."""

    __slots__ = ()

    @property
    def name_hint(self) -> str:
        """The name as plain text."""
        return str(self)


class FunctionTable(dict[str, Any]):
    """The functions of a module."""

    def items(self) -> list[tuple[str, Any]]:  # type: ignore[override]
        """Return a list, so that the module can be changed while that is gone through."""
        return [(FunctionName(name) if type(name) is str else name, function) for name, function in super().items()]


class IRModule(Mapping[str, Any]):
    """Functions by name: of loops, or of graph operators."""

    def __init__(self, functions: Mapping[str, Any] | None = None) -> None:
        self.functions: dict[str, Any] = FunctionTable(functions or {})

    @staticmethod
    def from_expr(expr: Any) -> IRModule:
        """Return a module of one function, under its `global_symbol` or else as `main`."""
        function = expr if isinstance(expr, PrimFunc) else expr._as_function()
        return IRModule({function.attrs.get("global_symbol", "main"): function})

    def __getitem__(self, name: str) -> Any:
        return self.functions[name]

    def __setitem__(self, name: str, function: Any) -> None:
        self.functions[name] = function if isinstance(function, PrimFunc) else function._as_function()

    def __iter__(self) -> Iterator[str]:
        return iter(self.functions)

    def __len__(self) -> int:
        return len(self.functions)

    def script(self) -> str:
        """Return every function as text."""
        from tenloom.ir.printer import format_module

        loops = IRModule({name: function for name, function in self.items() if isinstance(function, PrimFunc)})
        graphs = [function._text(name) for name, function in self.items() if name not in loops]
        return "\n\n".join([*graphs, format_module(loops)] if loops or not graphs else graphs)

    def show(self) -> None:
        """Print every function."""
        print(self.script())

    __repr__ = script
    _repr_html_ = repr_as_html


NOTHING = Seq(())


def sequence(stmts: Iterable[Stmt]) -> Stmt:
    """Join statements into one, flattening nested sequences."""
    flat = [part for stmt in stmts for part in (stmt.stmts if isinstance(stmt, Seq) else (stmt,))]
    return NOTHING if not flat else flat[0] if len(flat) == 1 else Seq(tuple(flat))


def guarded(condition: Expr, body: Stmt) -> Stmt:
    """Run `body` only if `condition` holds."""
    if condition is FALSE or body is NOTHING:
        return NOTHING
    return body if condition is TRUE else If(condition, body)


def assignment(target: Any, value: Any) -> Stmt:
    """Write a value of the right dtype to an element, or to a vector of them. All lanes are read first."""
    if not isinstance(target, vectors.Vector):
        return Store(target.source, target.indices, ops.convert(value))
    value = vectors.lanewise(lambda _, each: each, target, value)

    def in_lanes(write: Callable[[Expr], Stmt]) -> For:
        lane = Var("lane")
        return For(lane, ZERO, target.lanes, write(lane), LoopKind.VECTORIZED)

    cell = target.lane(probe := Var("lane"))
    assert isinstance(cell, Load)
    if any(vectors.reads_elsewhere(index, cell) for index in cell.indices):
        raise ProgramError.here(f"the positions of a vector store to {cell.source.name} are read from that buffer")
    is_scatter = any(index.reads and probe in index.free for index in cell.indices)
    if not (value.lane(probe).reads if is_scatter else vectors.reads_elsewhere(value.lane(probe), cell)):
        return in_lanes(lambda at: assignment(target.lane(at), value.lane(at)))
    held = Buffer("lanes", (target.lanes,), cell.dtype)
    steps = (
        in_lanes(lambda at: Store(held, (at,), value.lane(at))),
        in_lanes(lambda at: assignment(target.lane(at), held[at])),
    )
    return Allocate((held,), Seq(steps))
