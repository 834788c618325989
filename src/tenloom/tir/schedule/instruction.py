"""The steps of a trace."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tenloom.base.errors import ScheduleError
from tenloom.ir.equality import plain_value
from tenloom.ir.expr import Var
from tenloom.tir.schedule.handles import BlockRV, Identity, LoopRV
from tenloom.tir.schedule.trace_text import Names, python_value

# Stored traces must keep replaying, and later instructions depend on the loops and buffers that earlier ones made. So a
# primitive whose result changes keeps the old one under its `version`, the last attribute, which version 1 leaves out.
VERSION = 2


@dataclass(frozen=True, eq=False, repr=False)
class InstructionKind(Identity):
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
        _kind("GetOutputBlocks", "get_output_blocks", "scope_block", "", "b*", version=1),
        _kind("SamplePerfectTile", "sample_perfect_tile", "loop", "n", "v*", max_innermost_factor=16),
        _kind("SamplePartitionedTile", "sample_partitioned_tile", "loop", "n partition_pos innerpart_factor", "v*"),
        _kind("SampleCategorical", "sample_categorical", "", "candidates probs", "v"),
        _kind("SampleComputeLocation", "sample_compute_location", "block", "", "l"),
        _kind("Split", "split", "loop factors...", "", "l*", preserve_unit_iters=True, disable_predication=False),
        _kind("Fuse", "fuse", "*loops", "", "l", preserve_unit_iters=True),
        _kind("Merge", "merge", "*loops", "", "l"),
        _kind("LoopPartition", "loop_partition", "loop factors...", "", "l*", preserve_unit_iters=True),
        _kind("ReorderBlockIterVar", "reorder_block_iter_var", "block new_order"),
        _kind("Reorder", "reorder", "*ordered_loops"),
        _kind("AddUnitLoop", "add_unit_loop", "block_or_loop", "", "l"),
        _kind("Parallel", "parallel", "loop"),
        _kind("Vectorize", "vectorize", "loop"),
        _kind("Unroll", "unroll", "loop"),
        _kind("Bind", "bind", "loop", "thread_axis"),
        _kind("ComputeAt", "compute_at", "block loop", preserve_unit_loops=False, index=-1),
        _kind("ReverseComputeAt", "reverse_compute_at", "block loop", preserve_unit_loops=False, index=-1, version=1),
        _kind("ComputeInline", "compute_inline", "block"),
        _kind("ReverseComputeInline", "reverse_compute_inline", "block"),
        _kind("CacheRead", "cache_read", "block consumer_blocks", "read_buffer_index storage_scope", "b", version=1),
        _kind("CacheWrite", "cache_write", "block consumer_blocks", "write_buffer_index storage_scope", "b", version=1),
        _kind("ReindexCacheRead", "reindex_cache_read", "block index_map", "read_buffer_index storage_scope", "b"),
        _kind("ReindexCacheWrite", "reindex_cache_write", "block index_map", "write_buffer_index storage_scope", "b"),
        _kind("CacheInplace", "cache_inplace", "block", "read_buffer_index storage_scope", "b*"),
        _kind("CacheIndex", "cache_index", "block", "storage_scope", "b*", cse_thresh=0),
        _kind("ReadAt", "read_at", "loop block", "read_buffer_index storage_scope", "b"),
        _kind("WriteAt", "write_at", "loop block", "write_buffer_index storage_scope", "b"),
        _kind("ReIndex", "reindex", "block", "buffer_index buffer_index_type", "b"),
        _kind("DecomposeReduction", "decompose_reduction", "block loop", "", "b"),
        _kind("RFactor", "rfactor", "loop", "factor_axis", "b", version=1),
        _kind("Blockize", "blockize", "target", "", "b", preserve_unit_iters=True),
        _kind("Tensorize", "tensorize", "block_or_loop", "tensor_intrin", preserve_unit_iters=True),
        _kind("Annotate", "annotate", "block_or_loop ann_val", "ann_key"),
        _kind("Unannotate", "unannotate", "block_or_loop", "ann_key", version=1),
        _kind("StorageAlign", "storage_align", "block", "buffer_index axis factor offset", version=1),
        _kind("SetScope", "set_scope", "block", "buffer_index storage_scope"),
        _kind(
            "TransformLayout",
            "transform_layout",
            "block index_map",
            "buffer_index buffer_index_type",
            pad_value=None,
            assume_injective_transform=False,
        ),
        _kind("TransformBlockLayout", "transform_block_layout", "block index_map", version=1),
        _kind("PadEinsum", "pad_einsum", "block", "padding"),
        _kind("DecomposePadding", "decompose_padding", "block loop", "", "b"),
        _kind("RollingBuffer", "rolling_buffer", "block", "write_buffer_index"),
        _kind("SetAxisSeparator", "set_axis_separator", "block", "buffer_index buffer_index_type axis_separators"),
        _kind("UnsafeSetDType", "unsafe_set_dtype", "block", "buffer_index dtype"),
        _kind("UnsafeHideBufferAccess", "unsafe_hide_buffer_access", "block buf_type buf_index_array"),
        _kind("EnterPostproc", "enter_postproc"),
    )
}

# How `buffer_index_type` is stored.
BUFFER_ROLES = ("read", "write")


class Instruction(Identity):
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
        for name in (
            "ann_val",
            "consumer_blocks",
            "index_map",
            "pad_value",
            "assume_injective_transform",
            "axis_separators",
        ):
            if name in keywords:
                keywords[name] = keywords.pop(name)
        if keywords.get("consumer_blocks") == []:
            del keywords["consumer_blocks"]
        return positional, keywords

    def _as_python(self, names: Names, decision: Any) -> str:
        """Return the call that this stands for, as a statement on a schedule named `sch`."""
        positional, keywords = self.arguments()
        if keywords.get("version") == VERSION:
            del keywords["version"]
        if decision is not None:
            keywords["decision"] = decision
        texts = {name: python_value(value, names) for name, value in keywords.items()}
        if isinstance(probs := keywords.get("probs"), list) and all(isinstance(each, int | float) for each in probs):
            texts["probs"] = f"[{', '.join(f'{each:.17g}' for each in probs)}]"
        parts = [
            *(python_value(value, names) for value in positional),
            *(f"{name}={text}" for name, text in texts.items()),
        ]
        call = f"sch.{self.kind.method}({', '.join(parts)})"
        outputs = [names.get(output, "_") for output in self.outputs]
        if not outputs:
            return call
        is_single_of_list = len(outputs) == 1 and self.kind.returns.endswith("*")
        return f"{', '.join(outputs)}{',' * is_single_of_list} = {call}"

    def __repr__(self) -> str:
        return self._as_python({}, None)
