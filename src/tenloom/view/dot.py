"""The three graphs of a te schedule as DOT, with the ids and labels of classic TVM's TEDD, and as pictures."""

import html
import textwrap
from collections.abc import Iterable, Iterator, Sequence

from tenloom.base.errors import TenloomError, explain
from tenloom.base.text import printable, shortened
from tenloom.view.structure import AxisShown, RelationShown, StageShown

_KIND_COLOURS = {
    "kDataPar": "#FFFFFF",
    "kThreadIndex": "#D5C8F2",
    "kCommReduce": "#FAD9B5",
    "kOrdered": "#F6C6CE",
    "kOpaque": "#DADDE1",
    "kUnrolled": "#F5ECA9",
    "kVectorized": "#BFE8CB",
    "kParallelized": "#BFDBF7",
    "kTensorized": "#B5E6E6",
}
_HEADING = "#EEF0F3"
_LONGEST_TEXT, _LINE_WIDTH = 2000, 120


def _escaped(text: str) -> str:
    lines = textwrap.wrap(shortened(printable(text), _LONGEST_TEXT), _LINE_WIDTH)
    # Graphviz gives a backslash a meaning even here, as in \N for the node's id.
    return "<br/>".join(html.escape(line).replace("\\", "\\\\") for line in lines)


def _cell(markup: str, **attributes: object) -> str:
    given = "".join(f' {key.upper()}="{value}"' for key, value in attributes.items())
    return f"<TD{given}>{markup}</TD>"


def _table(name: str, rows: Iterable[Sequence[str]]) -> str:
    body = "".join(f"<TR>{''.join(row)}</TR>" for row in rows if row)
    return f'{name} [label=<<TABLE BORDER="0" CELLBORDER="1" CELLSPACING="0" CELLPADDING="4">{body}</TABLE>>]'


def _cluster(name: str, label: str, lines: Iterable[str]) -> list[str]:
    return [f"subgraph cluster_{name} {{", f'\tlabel=<{label} > color="#A0A6AD"', *(f"\t{each}" for each in lines), "}"]


def _legend() -> list[str]:
    rows = [[_cell(kind, bgcolor=colour)] for kind, colour in _KIND_COLOURS.items()]
    return _cluster("legend", "Legend", [_table("legend", rows)])


def _graph(title: str, lines: Iterable[str], direction: str = "TB") -> str:
    font = 'fontname="Helvetica" fontsize=11'
    head = [f"graph [rankdir={direction} {font}]", f"node [shape=plain {font}]"]
    return "".join([f'digraph "{title}" {{\n', *(f"\t{line}\n" for line in (*head, *lines)), "}\n"])


def _stage_label(stage: StageShown) -> str:
    return f"{_escaped(stage.name)}<br/>Scope: {_escaped(stage.scope)}"


def range_text(axis: AxisShown) -> str:
    """Return an axis's range as classic TVM prints it."""
    if axis.span is None:
        return "range(N/A)"
    start, extent = axis.span
    return f"T.Range({start}, {extent if start == '0' else f'{start} + {extent}'})"


def _axis_row(axis: AxisShown, port: str) -> list[str]:
    notes = "".join(f"<br/>({_escaped(note)})" for note in (axis.thread, axis.intrinsic) if note)
    label = f"{_escaped(axis.name)}({axis.kind})<br/>{_escaped(range_text(axis))}{notes}"
    return [_cell(str(axis.position)), _cell(label, port=port, bgcolor=_KIND_COLOURS[axis.kind])]


def _ported(name: str, label: str, above: Sequence[str], below: Sequence[str]) -> str:
    """Return a table with a label between two rows of ports, which stretch to one width."""
    width = max(len(above), 1) * max(len(below), 1)
    first, last = (
        [_cell(each.removeprefix(prefix), port=each, colspan=width // len(row)) for each in row]
        for row, prefix in ((above, "I_"), (below, "O_"))
    )
    return _table(name, [first, [_cell(label, colspan=width, bgcolor=_HEADING)], last])


def dataflow_graph(stages: Sequence[StageShown]) -> str:
    """Return the stages, and the tensors that pass between them."""
    nodes, edges = [], []
    for number, stage in enumerate(stages):
        inputs, outputs = (
            [f"I_{at}" for at in range(len(stage.inputs))],
            [f"O_{at}" for at in range(len(stage.outputs))],
        )
        nodes.append(_ported(f"Stage_{number}", _stage_label(stage), inputs, outputs))
        for at, tensor in enumerate(stage.outputs):
            label = f"[{_escaped(', '.join(tensor.shape))}]<br/>{tensor.dtype}"
            nodes.append(f"Tensor_{number}_{at} [label=<{label}> shape=oval]")
            edges.append(f"Stage_{number}:O_{at} -> Tensor_{number}_{at}")
        edges += [f"Tensor_{s}_{output} -> Stage_{number}:I_{at}" for at, (s, output) in enumerate(stage.inputs)]
    return _graph("Dataflow Graph", [*nodes, *edges])


def _relation(stage: int, number: int, relation: RelationShown) -> Iterator[str]:
    if relation.splits:
        kind, above, below = "Split", ["Input"], ["Outer", "Inner"]
    else:
        middle = [f"Middle{at}" for at in range(1, len(relation.sources) - 1)]
        kind, above, below = "Fuse", ["Outer", *middle, "Inner"][: len(relation.sources)], ["Fused"]
    name = f"{kind}_Relation_{stage}_{number}"
    yield _ported(name, kind, above, below)
    # The attributes repeat the ports with a side, without which arrows bend round to the nearest one.
    for port, axis in zip(above, relation.sources, strict=True):
        yield f'IterVar_{stage}_{axis}:itervar -> {name}:{port} [tailport="itervar:s" headport="{port}:n"]'
    for port, axis in zip(below, relation.results, strict=True):
        yield f'{name}:{port} -> IterVar_{stage}_{axis}:itervar [tailport="{port}:s" headport="itervar:n"]'


def axis_graph(stages: Sequence[StageShown]) -> str:
    """Return every axis that each stage has had, and the splits and fusions between them."""
    lines = _legend()
    for number, stage in enumerate(stages):
        inside = [_table(f"IterVar_{number}_{at}", [_axis_row(axis, "itervar")]) for at, axis in enumerate(stage.axes)]
        inside += [line for at, relation in enumerate(stage.relations) for line in _relation(number, at, relation)]
        # Graphviz leaves out a cluster that holds nothing.
        lines += _cluster(f"Stage_{number}", _stage_label(stage), inside or [f'Stage_{number} [label=""]'])
    return _graph("IterVar Relationship Graph", lines)


def schedule_tree(stages: Sequence[StageShown]) -> str:
    """Return each stage's loops, and the loop that each stage is computed in."""
    nodes, edges = [*_legend(), "ROOT [label=ROOT shape=oval]"], []
    for number, stage in enumerate(stages):
        rows = [[_cell(_stage_label(stage), colspan=2, bgcolor=_HEADING)]]
        rows += [_axis_row(stage.axes[at], f"IterVar_{number}_{at}") for at in stage.loops]
        if stage.body:
            note = "<br/>(inlined)" * (stage.role == "inlined")
            rows.append([_cell(_escaped(f"[{', '.join(stage.body)}]") + note, colspan=2)])
        nodes.append(_table(f"Stage_{number}", rows))
        if stage.attachment is None:
            edges.append(f'Stage_{number} -> ROOT [color="#000000"]')
            continue
        parent, axis = stage.attachment
        # An axis that was split after the attachment has no row to point at.
        port = f":IterVar_{parent}_{axis}" * (axis in stages[parent].loops)
        edges.append(f'Stage_{number} -> Stage_{parent}{port} [color="#1F6FEB"{" style=dashed" * (not port)}]')
    return _graph("Schedule Tree", [*nodes, *edges], "BT")


def picture(dot: str, kind: str) -> bytes:
    """Lay a graph out with Graphviz, as `svg` or `png`."""
    try:
        import pygraphviz
    except ImportError:
        what = f"drawing a graph as {kind.upper()} needs Graphviz"
        raise TenloomError(explain(what, "", 'Run: pip install "tenloom[view]"')) from None
    return bytes(pygraphviz.AGraph(string=dot).draw(format=kind, prog="dot"))
