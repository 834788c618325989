"""`tvm.contrib.tedd`. Graphviz itself reads every graph that is made here."""

import json
import random
import re
import sys
import types
import warnings
from xml.etree import ElementTree

import pytest
from fuzzing import te_programs
from fuzzing.te_steps import Stepper
from support.needs import needs_package
from view.examples import AWKWARD_NAMES, named, recording, tiled_matmul

import tenloom
from tenloom import te
from tenloom.classic.tvm.contrib import tedd

VIEWS = [tedd.viz_dataflow_graph, tedd.viz_itervar_relationship_graph, tedd.viz_schedule_tree]


def drawn(view, schedule):
    """The DOT text, and the lines of text in its picture. Graphviz warns of a port or a label that is wrong."""
    text = view(schedule, output_dot_string=True)
    svg = needs_package("pygraphviz").AGraph(string=text).draw(format="svg", prog="dot")
    return text, [each.text for each in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]


def row_sums():
    A = te.placeholder((te.var("n"), te.var("m"), 4), name="A")
    r = te.reduce_axis((0, A.shape[1]), "r")
    B = te.compute((A.shape[0], 4), lambda i, j: te.sum(A[i, r, j], axis=r), name="B")
    return te.create_schedule(B.op), A, B


def test_dataflow_numbers_inputs_in_order_of_use():
    A, B = te.placeholder((3, 5), name="A"), te.placeholder((3, 5), "int8", name="B")
    C = te.compute((3, 5), lambda i, j: B[i, j] + A[i, j] * B[i, j], name="C")
    text, shown = drawn(tedd.viz_dataflow_graph, te.create_schedule(C.op))
    assert text.startswith('digraph "Dataflow Graph"')
    assert re.findall(r"\S+ -> \S+", text) == [
        "Stage_0:O_0 -> Tensor_0_0",
        "Stage_1:O_0 -> Tensor_1_0",
        "Stage_2:O_0 -> Tensor_2_0",
        "Tensor_0_0 -> Stage_2:I_0",
        "Tensor_1_0 -> Stage_2:I_1",
    ]
    assert "Tensor_0_0 [label=<[3, 5]<br/>int8>" in text
    assert {"A", "B", "C"} <= set(shown)


def test_relationships_hold_every_axis_with_its_position_and_range():
    s, _, B = row_sums()
    s[B].split(B.op.reduce_axis[0], 16)
    s[B].fuse(*B.op.axis)
    text, _ = drawn(tedd.viz_itervar_relationship_graph, s)
    for expected in [
        'digraph "IterVar Relationship Graph"',
        "subgraph cluster_legend",
        "subgraph cluster_Stage_0",
        r"IterVar_1_0 .*>-1<.*>i\(kDataPar\)<br/>T.Range\(0, n\)",
        r"IterVar_1_4 .*>2<.*>r.inner\(kCommReduce\)<br/>T.Range\(0, 16\)",
        "Split_Relation_1_0 +.+>Split",
        "IterVar_1_2:itervar -> Split_Relation_1_0:Input",
        "Split_Relation_1_0:Outer -> IterVar_1_3:itervar",
        "IterVar_1_1:itervar -> Fuse_Relation_1_1:Inner",
        "Fuse_Relation_1_1:Fused -> IterVar_1_5:itervar",
    ]:
        assert re.search(expected, text), expected


def test_the_tree_shows_scopes_threads_bodies_and_attachments():
    s, A, B = row_sums()
    cache = s.cache_read(A, "shared", [B])
    s[B].bind(B.op.axis[0], te.thread_axis("blockIdx.x"))
    s[B].vectorize(B.op.axis[1])
    s[cache].compute_at(s[B], B.op.axis[0])
    text, _ = drawn(tedd.viz_schedule_tree, s.normalize())
    for expected in [
        r"Stage_1 .*A\.shared<br/>Scope: shared.+>0<.+>ax0\(kDataPar\)<br/>T.Range\(i, i \+ 1\)",
        r"Stage_1 .*>2<.+>\[A\[ax0, ax1, ax2\]\]",
        r"Stage_2 .*\(blockIdx.x\).*j\(kVectorized\).*r\(kCommReduce\)",
        "label=ROOT",
        "Stage_1 -> Stage_2:IterVar_2_0",
        r'Stage_2 -> ROOT \[color="#000000"\]',
    ]:
        assert re.search(expected, text), expected


def test_a_schedule_that_is_not_legal_yet_draws_without_ranges():
    s, A, B = row_sums()
    cache = s.cache_read(A, "local", [B])
    s[cache].compute_at(s[B], B.op.axis[0])
    s[B].transform_layout(lambda i, j: [i // 2, j, i % 2])
    with pytest.warns(UserWarning, match="i was replaced afterwards") as caught:
        assert all("range(N/A)" in drawn(view, s)[1] for view in VIEWS[1:])
    assert [each.filename for each in caught] == [__file__] * 2


@pytest.mark.parametrize("seed", range(25))
def test_every_snapshot_of_a_random_schedule_draws(seed):
    program, choices = te_programs.make(seed), random.Random(seed)
    with recording():
        s = te.create_schedule([each.op for each in program.outputs])
    stepper = Stepper(s, program, choices, threads=seed % 3 == 0)
    for _ in range(10):
        try:
            stepper.step()
        except tenloom.ScheduleError:
            continue
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "ranges are not shown")
        for snapshot in s.schedule_record:
            texts = [view(snapshot.normalize(), False, "", True) for view in VIEWS]
            graphs = [needs_package("pygraphviz").AGraph(string=text) for text in texts]
            assert graphs[2].number_of_edges() == len(snapshot.stages)
        assert all(s.stages[-1].name in drawn(view, s)[1] for view in VIEWS)


@pytest.mark.parametrize("name", AWKWARD_NAMES)
@pytest.mark.parametrize("view", VIEWS)
def test_names_stay_text(view, name):
    assert name.replace("\n", r"\n").replace("\x1b", r"\x1b") in drawn(view, named(name))[1]


def test_files_hold_dot_or_a_picture_by_their_suffix(tmp_path):
    needs_package("pygraphviz")
    s, _ = tiled_matmul()
    for name, start in [("tree.dot", b'digraph "Schedule Tree"'), ("tree.svg", b"<?xml"), ("tree.png", b"\x89PNG")]:
        assert tedd.viz_schedule_tree(s, dot_file_path=tmp_path / name) is None
        assert (tmp_path / name).read_bytes().startswith(start)


def test_a_notebook_is_sent_svg(monkeypatch):
    needs_package("pygraphviz")
    sent = []
    display = types.SimpleNamespace(display=lambda bundle, raw: sent.append(bundle))
    monkeypatch.setitem(sys.modules, "IPython.display", display)
    tedd.viz_dataflow_graph(tiled_matmul()[0], show_svg=True)
    assert ">C.local</text>" in sent[0]["image/svg+xml"]


def test_only_pictures_need_graphviz(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    s, _ = tiled_matmul()
    tedd.viz_schedule_tree(s, dot_file_path=tmp_path / "tree.dot")
    with pytest.raises(tenloom.TenloomError, match=r'pip install "tenloom\[view\]"'):
        tedd.viz_schedule_tree(s, dot_file_path=tmp_path / "tree.svg")
    assert [each.name for each in tmp_path.iterdir()] == ["tree.dot"]


def test_json_refers_to_things_by_position():
    s, _, B = row_sums()
    outer, inner = s[B].split(B.op.axis[1], 2)
    stage = json.loads(tedd.dump_json(s, need_range=True))["stages"][1]
    assert stage["relations"] == [{"type": "Split_Relation", "parent": [1, 1], "outer": [1, 3], "inner": [1, 4]}]
    assert [axis["index"] for axis in stage["all_itervars"]] == [0, -1, 3, 1, 2]
    assert (stage["input_tensors"], stage["all_itervars"][3]["range"]) == ([[0, 0]], "T.Range(0, 2)")
    assert "T.Range" not in tedd.dump_json(s, need_range=False)
    assert tedd.itervar_equal(outer, s[B].leaf_iter_vars[1])
    assert not tedd.itervar_equal(outer, inner)
