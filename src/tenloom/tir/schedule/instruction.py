"""The steps of a trace, and the handles that they pass to one another."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tenloom.base.errors import ScheduleError
from tenloom.ir.equality import plain_value
from tenloom.ir.expr import Expr, Immutable, Var
from tenloom.ir.visit import subexpressions
from tenloom.tir.schedule.index_map import IndexMap


class _Identity(Immutable):
    def same_as(self, other: object) -> bool:
        """Tell whether `other` is this very object."""
        return self is other

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class BlockRV(_Identity):
    """A handle to a block. It stays valid for as long as the block exists, however the block changes."""


class LoopRV(_Identity):
    """A handle to a loop. It stays valid until the loop is split, fused or removed."""


class ExprRV(Var):
    """A handle to a sampled integer. Arithmetic on it may be given wherever an integer may."""

    __slots__ = ()

    def __init__(self, name: str = "v", dtype: Any = "int32") -> None:
        super().__init__(name, dtype)


Handle = BlockRV | LoopRV | ExprRV


@dataclass(frozen=True, eq=False, repr=False)
class InstructionKind(_Identity):
    """How one primitive is recorded: which of its arguments are inputs, and which are constant attributes."""

    name: str
    method: str
    # The last may gather the remaining inputs: `factors...` into a list, `*loops` as positional arguments.
    inputs: tuple[str, ...] = ()
    attrs: tuple[str, ...] = ()
    # Attributes that older traces leave out, with their values then.
    defaults: Mapping[str, Any] = field(default_factory=dict)
    returns: str = ""  # The prefix of the handles that it returns, with a star if it returns a list.
    is_pure: bool = False  # Whether it leaves the function as it is.
    samples: bool = False

    @staticmethod
    def get(name: str) -> InstructionKind:
        """Return the kind of a name, such as `Split`."""
        if not isinstance(name, str) or name not in KINDS:
            raise ScheduleError.here(f"there is no instruction {name!r}", f"There are: {', '.join(KINDS)}.")
        return KINDS[name]

    def __repr__(self) -> str:
        return f"InstructionKind({self.name})"


def _kind(
    name: str, method: str, inputs: str = "", attrs: str = "", returns: str = "", **defaults: Any
) -> InstructionKind:
    pure, samples = name.startswith(("Get", "Sample")), name.startswith("Sample")
    return InstructionKind(
        name, method, (*inputs.split(),), (*attrs.split(), *defaults), defaults, returns, pure, samples
    )


KINDS = {
    kind.name: kind
    for kind in (
        _kind("GetBlock", "get_block", "", "name", "b", func_name="main"),
        _kind("GetLoops", "get_loops", "block", "", "l*"),
        _kind("GetChildBlocks", "get_child_blocks", "block_or_loop", "", "b*"),
        _kind("GetProducers", "get_producers", "block", "", "b*"),
        _kind("GetConsumers", "get_consumers", "block", "", "b*"),
        _kind("GetOutputBlocks", "get_output_blocks", "scope_block", "", "b*"),
        _kind("SamplePerfectTile", "sample_perfect_tile", "loop", "n", "v*", max_innermost_factor=16),
        _kind("SampleCategorical", "sample_categorical", "", "candidates probs", "v"),
        _kind("SampleComputeLocation", "sample_compute_location", "block", "", "l"),
        _kind("Split", "split", "loop factors...", "", "l*", preserve_unit_iters=True, disable_predication=False),
        _kind("Fuse", "fuse", "*loops", "", "l", preserve_unit_iters=True),
        _kind("Reorder", "reorder", "*ordered_loops"),
        _kind("AddUnitLoop", "add_unit_loop", "block_or_loop", "", "l"),
        _kind("Parallel", "parallel", "loop"),
        _kind("Vectorize", "vectorize", "loop"),
        _kind("Unroll", "unroll", "loop"),
        _kind("Bind", "bind", "loop", "thread_axis"),
        _kind("ComputeAt", "compute_at", "block loop", preserve_unit_loops=False, index=-1),
        _kind("ReverseComputeAt", "reverse_compute_at", "block loop", preserve_unit_loops=False, index=-1),
        _kind("ComputeInline", "compute_inline", "block"),
        _kind("ReverseComputeInline", "reverse_compute_inline", "block"),
        _kind("CacheRead", "cache_read", "block consumer_blocks", "read_buffer_index storage_scope", "b"),
        _kind("CacheWrite", "cache_write", "block consumer_blocks", "write_buffer_index storage_scope", "b"),
        _kind("ReIndex", "reindex", "block", "buffer_index buffer_index_type", "b"),
        _kind("DecomposeReduction", "decompose_reduction", "block loop", "", "b"),
        _kind("RFactor", "rfactor", "loop", "factor_axis", "b"),
        _kind("Blockize", "blockize", "target", "", "b", preserve_unit_iters=True),
        _kind("Tensorize", "tensorize", "block_or_loop", "tensor_intrin", preserve_unit_iters=True),
        _kind("Annotate", "annotate", "block_or_loop ann_val", "ann_key"),
        _kind("Unannotate", "unannotate", "block_or_loop", "ann_key"),
        _kind("StorageAlign", "storage_align", "block", "buffer_index axis factor offset"),
        _kind("SetScope", "set_scope", "block", "buffer_index storage_scope"),
        _kind(
            "TransformLayout",
            "transform_layout",
            "block index_map",
            "buffer_index buffer_index_type",
            pad_value=None,
            assume_injective_transform=False,
        ),
        _kind("TransformBlockLayout", "transform_block_layout", "block index_map"),
        _kind("PadEinsum", "pad_einsum", "block", "padding"),
        _kind("EnterPostproc", "enter_postproc"),
    )
}

# How `buffer_index_type` is stored.
BUFFER_ROLES = ("read", "write")


class Instruction(_Identity):
    """One call of a primitive."""

    _place: tuple[str, int] | None = None  # The user's file and line, if a schedule recorded it.

    def __init__(
        self, kind: InstructionKind, inputs: Sequence[Any], attrs: Sequence[Any], outputs: Sequence[Any]
    ) -> None:
        if not isinstance(kind, InstructionKind):
            raise ScheduleError.here(f"{kind!r} is not a kind of instruction", "Use InstructionKind.get.")
        self.kind, self.inputs, self.attrs, self.outputs = kind, list(inputs), list(attrs), list(outputs)
        gathers = any("*" in name or "..." in name for name in kind.inputs)
        fewest = len(kind.inputs) - (gathers or "consumer_blocks" in kind.inputs)
        for what, names, count, least, most in (
            ("inputs", kind.inputs, len(self.inputs), fewest, len(self.inputs) if gathers else len(kind.inputs)),
            ("attrs", kind.attrs, len(self.attrs), len(kind.attrs) - len(kind.defaults), len(kind.attrs)),
        ):
            if not least <= count <= most:
                expected = f"Its {what} are: {', '.join(names) or 'none'}."
                raise ScheduleError.here(f"a {kind.name} instruction has {count} {what}", expected)
        if not all(isinstance(output, BlockRV | LoopRV | Var) for output in self.outputs):
            raise ScheduleError.here(
                f"an output of {kind.name} is not a handle", "Use BlockRV(), LoopRV() or ExprRV()."
            )

    def arguments(self) -> tuple[list[Any], dict[str, Any]]:
        """Return the positional and the keyword arguments of the call that this stands for."""
        positional, keywords = [], dict[str, Any]()
        for position, name in enumerate(self.kind.inputs):
            if name.startswith("*"):
                positional = self.inputs[position:]
            elif name.endswith("..."):
                keywords[name.rstrip(".")] = self.inputs[position:]
            elif position < len(self.inputs):
                keywords[name] = self.inputs[position]
        for position, name in enumerate(self.kind.attrs):
            value = plain_value(self.attrs[position]) if position < len(self.attrs) else self.kind.defaults[name]
            is_flag = isinstance(self.kind.defaults.get(name), bool) and isinstance(value, int) and value in (0, 1)
            keywords[name] = bool(value) if is_flag else value
        if "buffer_index_type" in keywords:
            role, index = keywords.pop("buffer_index_type"), keywords.pop("buffer_index")
            keywords["buffer"] = (BUFFER_ROLES[role] if isinstance(role, int) and role in (0, 1) else role, index)
        for name in ("ann_val", "consumer_blocks", "index_map", "pad_value", "assume_injective_transform"):
            if name in keywords:
                keywords[name] = keywords.pop(name)
        if keywords.get("consumer_blocks") == []:
            del keywords["consumer_blocks"]
        return positional, keywords

    def __repr__(self) -> str:
        from tenloom.tir.schedule.trace_text import python_line

        return python_line(self, {}, None)


def handles_in(value: Any) -> Iterator[Any]:
    """Yield the handles, and any other variables, in an input."""
    if isinstance(value, BlockRV | LoopRV):
        yield value
    elif isinstance(value, Expr):
        yield from (part for part in subexpressions(value) if isinstance(part, Var))
    elif isinstance(value, IndexMap):
        yield from (
            var for var in handles_in(value.final_indices) if not any(var is own for own in value.initial_indices)
        )
    elif isinstance(value, list | tuple | Mapping):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from handles_in(item)
