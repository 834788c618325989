"""`tvm.contrib.tedd`: the dataflow graph, the axis relationships and the tree of a te schedule."""

import json
import os
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tenloom.base.errors import ArgumentError, TenloomError
from tenloom.base.files import extension, replacing
from tenloom.te import IterVar, Schedule
from tenloom.view import dot
from tenloom.view.structure import AxisShown, RelationShown, StageShown, structure_of

__all__ = ["dump_json", "itervar_equal", "viz_dataflow_graph", "viz_itervar_relationship_graph", "viz_schedule_tree"]

_Path = str | os.PathLike[str]


def _stages(sch: Schedule, with_ranges: bool) -> Sequence[StageShown]:
    if not isinstance(sch, Schedule):
        what = f"tedd draws a te.Schedule, not a {type(sch).__name__}"
        raise ArgumentError.here(what, "tenloom.view shows block schedules and models too.")
    stages, problem = structure_of(sch, with_ranges=with_ranges)
    if problem:
        warnings.warn(f"ranges are not shown, since bounds cannot be inferred yet: {problem}", stacklevel=4)
    return stages


def _display(text: str) -> None:
    try:
        from IPython.display import display
    except ImportError:
        remedy = 'Outside one, pass dot_file_path="graph.svg".'
        raise TenloomError.here("show_svg=True draws in a notebook, and needs IPython", remedy) from None
    display({"image/svg+xml": dot.picture(text, "svg").decode()}, raw=True)


def _view(
    draw: Callable[[Sequence[StageShown]], str], sch: Schedule, show_svg: bool, path: _Path, wanted: bool
) -> str | None:
    text = draw(_stages(sch, with_ranges=draw is not dot.dataflow_graph))
    if path:
        kind = extension(path).lstrip(".")
        with replacing(Path(path)) as scratch:
            scratch.write_bytes(dot.picture(text, kind) if kind in ("svg", "png") else text.encode())
    if show_svg:
        _display(text)
    return text if wanted else None


def viz_dataflow_graph(
    sch: Schedule, show_svg: bool = False, dot_file_path: _Path = "", output_dot_string: bool = False
) -> str | None:
    """Draw the stages and their tensors. A path that ends in `.svg` or `.png` gets a picture, and any other DOT."""
    return _view(dot.dataflow_graph, sch, show_svg, dot_file_path, output_dot_string)


def viz_itervar_relationship_graph(
    sch: Schedule, show_svg: bool = False, dot_file_path: _Path = "", output_dot_string: bool = False
) -> str | None:
    """Draw how each stage's axes were split and fused. The arguments are as for `viz_dataflow_graph`."""
    return _view(dot.axis_graph, sch, show_svg, dot_file_path, output_dot_string)


def viz_schedule_tree(
    sch: Schedule, show_svg: bool = False, dot_file_path: _Path = "", output_dot_string: bool = False
) -> str | None:
    """Draw each stage's loops and where it is computed. The arguments are as for `viz_dataflow_graph`."""
    return _view(dot.schedule_tree, sch, show_svg, dot_file_path, output_dot_string)


def itervar_equal(iv_a: IterVar, iv_b: IterVar) -> bool:
    """Tell whether two axes are the same one."""
    return iv_a.var is iv_b.var


def _axis_json(axis: AxisShown) -> dict[str, Any]:
    return {
        "type": "IterVar",
        "index": axis.position,
        "name": axis.name,
        "itervar_type": axis.kind,
        "range": dot.range_text(axis),
        "properties": {"thread": axis.thread or None, "intrin": axis.intrinsic or None},
    }


def _relation_json(stage: int, relation: RelationShown) -> dict[str, Any]:
    sources, results = ([[stage, axis] for axis in side] for side in (relation.sources, relation.results))
    if relation.splits:
        return {"type": "Split_Relation", "parent": sources[0], "outer": results[0], "inner": results[1]}
    ends = {"outer": sources[0], "inner": sources[-1]} if sources else {}
    return {"type": "Fuse_Relation", **ends, "parts": sources, "fused": results[0]}


def _stage_json(number: int, stage: StageShown) -> dict[str, Any]:
    return {
        "type": "Stage",
        "name": stage.name,
        "attaching_to": stage.attachment,
        "compute": f"[{', '.join(stage.body)}]" if stage.body else None,
        "properties": {"scope": stage.scope},
        "all_itervars": [_axis_json(axis) for axis in stage.axes],
        "relations": [_relation_json(number, relation) for relation in stage.relations],
        "input_tensors": stage.inputs,
        "output_tensors": [
            {"type": "Tensor", "shape": f"[{', '.join(each.shape)}]", "data_type": each.dtype} for each in stage.outputs
        ],
    }


def dump_json(sch: Schedule, need_range: bool) -> str:
    """Return what the graphs are drawn from. An axis or a tensor is referred to as `[stage, position]`."""
    stages = [_stage_json(number, stage) for number, stage in enumerate(_stages(sch, need_range))]
    return json.dumps({"type": "Schedule", "stages": stages})
