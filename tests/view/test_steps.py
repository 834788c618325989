"""What `tenloom.view` gathers, read through the terminal's form and the page's content."""

import contextlib
import html
import itertools
import random
import re

import numpy as np
import onnx
import pytest
from fuzzing import te_programs
from fuzzing.te_steps import Stepper
from support.processes import run_python
from typer.testing import CliRunner
from view.examples import AWKWARD_NAMES, block_matmul, illegal_half_way, matmul, named, network, recording, tiled_matmul

import tenloom
from tenloom import relay, te, tir
from tenloom.cli.main import app


def history(subject, **options):
    (only,) = tenloom.view(subject, **options)._content.histories
    return only


def marked(step, mark):
    return [line.text.strip() for line in step.loops if line.mark == mark]


def test_a_te_schedule_needs_no_record():
    steps = history(tiled_matmul()[0]).steps
    assert [step.primitive for step in steps] == ["start", "cache_write", "tile", "compute_at", "reorder", "vectorize"]
    assert steps[2].call == "i_outer, j_outer, i_inner, j_inner = s[C].tile(i, j, 4, 16)"
    ((place, text),) = steps[2].sources
    assert re.fullmatch(r"examples\.py:\d+", place)
    assert text == "_, column, _, _ = s[C].tile(*C.op.axis, 4, 16)"
    assert marked(steps[5], "-") == ["for j.c in range(16):"] * 2
    assert marked(steps[5], "+") == ["for j.c in vectorized(16):"] * 2


def test_buffers_have_the_size_that_is_allocated():
    steps = history(tiled_matmul()[0]).steps
    assert steps[0].buffers[1] == ("B", "input", "global", "float32[40, 64]", "10 KiB", "")
    assert [steps[at].buffers[-1][1:] for at in (2, 3)] == [
        ("temporary", "local", "float32[48, 64]", "12 KiB", ""),
        ("temporary", "local", "float32[4, 16]", "256 B", "j.outer"),
    ]


def test_the_code_at_the_end_is_what_build_makes():
    s, args = tiled_matmul()
    lowered, ir, assembly = history(s).code
    assert lowered.text == tenloom.lower(s, args).script()
    assert ir.text == tenloom.build(s, args, name="main").get_source()
    assert "tenloom_kernel_main:" in assembly.text


def test_the_code_for_a_gpu_is_that_of_its_kernels():
    a = te.placeholder((64,), name="A")
    b = te.compute((64,), lambda i: a[i] + 1, name="B")
    s = te.create_schedule(b.op)
    s[b].bind(b.op.axis[0], te.thread_axis("threadIdx.x"))
    _, kernels = history(s, target="opencl").code
    assert kernels.text == tenloom.build(s, [a, b], "opencl", name="main").imported_modules[0].get_source()


def test_a_block_schedule_names_handles_for_their_loops():
    sch = block_matmul()
    steps = history(sch).steps
    assert [step.primitive for step in steps[1:]] == [
        "sample_perfect_tile", "split", "reorder", "cache_write", "reverse_compute_at", "parallel",
    ]  # fmt: skip
    assert steps[2].call.startswith("j_0, j_1 = sch.split(loop=j, factors=[4, 16]")
    assert steps[6].sources[0].text == "sch.parallel(i)"
    assert [step.changes for step in steps[1:3]] == [False, True]
    assert steps[5].buffers[-1][2:5] == ("local", "float32[1, 16]", "64 B")
    assert [line.text for line in steps[-1].script if line.mark != "-"] == sch.mod["main"].script().splitlines()


def test_a_trace_shows_the_steps_that_it_had_when_it_was_taken():
    (s, (_, _, C)), sch = tiled_matmul(), block_matmul()
    traces, expected = [s.trace, sch.trace], [history(s).steps, history(sch).steps]
    s[C].unroll(s[C].leaf_iter_vars[-1])
    sch.unroll(sch.get_loops("C")[-1])
    assert [history(trace).steps for trace in traces] == expected


def test_an_automatic_schedule_shows_the_rules_lines():
    args = matmul()
    step = history(tenloom.auto_schedule(args)).steps[-1]
    user, rule = step.sources
    assert history(args).steps[-1].sources == (rule,)
    assert user.place.startswith("test_steps.py:")
    assert f"{step.primitive}(" in rule.text


def test_steps_that_cannot_be_lowered_are_shown_with_the_reason():
    _, B, C = matmul()
    s = te.create_schedule(C.op)
    s[C].prefetch(s.cache_read(B, "local", [C]), C.op.axis[0], 1)
    s[C].split(C.op.axis[0], 8)
    shown = history(s, measure=True)
    assert "loop was replaced afterwards" in shown.steps[3].problem
    assert "for i_inner in range(8):" in marked(shown.steps[3], "+")
    assert "for j in range(64):" in marked(shown.steps[3], " ")
    assert [step.time.seconds is None for step in shown.steps] == [False, False, False, True]
    assert "loop was replaced afterwards" in shown.code[0].text


def cited(text):
    return re.findall(r"[\w<>]+(?:\.py)?:\d+", text)


def test_an_illegal_steps_reason_cites_that_steps_line():
    steps = history(illegal_half_way(), measure=True).steps
    assert [cited(step.problem) for step in steps] == [[], [], *[[steps[2].sources[0].place]] * 2, []]
    assert steps[3].time.obstacle == steps[3].problem


def test_a_pragma_on_an_illegal_schedule_counts_as_a_change():
    _, _, C = matmul()
    s = te.create_schedule(C.op)
    s[C].reduce_in_lanes(s[C].split(*C.op.reduce_axis, 8)[0])
    s[C].pragma(C.op.axis[0], "auto_unroll_max_step", 8)
    last = history(s).steps[-1]
    assert (bool(last.problem), last.changes) == (True, True)


def test_no_reason_cites_the_call_of_view(tmp_path):
    (tmp_path / "bad.py").write_text(
        "from tenloom import te\n"
        'A = te.placeholder((64,), name="A")\n'
        'B = te.compute((64,), lambda i: A[i] + 1, name="B")\n'
        "s = te.create_schedule(B.op)\n"
        "s[B].prefetch(A, B.op.axis[0], 1)\n"
        "s[B].split(B.op.axis[0], 8)\n"
    )
    printed = CliRunner().invoke(app, ["view", str(tmp_path / "bad.py"), "--diff"]).stdout
    assert cited(printed) == ["bad.py:5", "bad.py:6", "bad.py:5"]

    sch = block_matmul()
    sch.bind(sch.get_loops("C")[1], "threadIdx.x")
    shown = history(sch, measure=True)
    reasons = [shown.steps[-1].time.obstacle, shown.code[-1].text]
    assert all(reason and set(cited(reason)) <= {x.sources[0].place for x in shown.steps[1:]} for reason in reasons)


def test_a_gpu_schedule_is_shown_though_it_cannot_be_built_here():
    _, _, C = matmul()
    s = te.create_schedule(C.op)
    s[C].bind(C.op.axis[0], te.thread_axis("blockIdx.x"))
    shown = history(s)
    assert marked(shown.steps[1], "+") == ["for i in blockIdx.x(48):"]
    assert [code.title for code in shown.code] == ["Lowered", "Not compiled"]


@pytest.mark.parametrize("seed", range(20))
def test_random_schedules_end_in_their_own_program(seed):
    program = te_programs.make(seed)
    s = te.create_schedule([each.op for each in program.outputs])
    stepper = Stepper(s, program, random.Random(seed), threads=seed % 3 == 0)
    for _ in range(8):
        with contextlib.suppress(tenloom.ScheduleError):
            stepper.step()
    steps = history(s).steps
    assert len(steps) == 1 + len(s.trace)
    for before, after in itertools.pairwise(step for step in steps if not step.problem):
        kept = [line.text.strip() for line in before.loops if line.mark != "-"]
        assert [line.text.strip() for line in after.loops if line.mark != "+"] == kept
    assert all(stage.name in repr(s) for stage in s.stages)


def test_symbolic_sizes_are_measured_at_given_values():
    s, _ = tiled_matmul(te.var("rows"))
    assert all(step.time is None for step in history(s).steps)
    assert all(step.time.seconds > 0 for step in history(s, measure=True, sizes={"rows": 9}).steps)


def test_scalars_and_inner_results_need_no_args():
    scale, X = te.var("scale", "float32"), te.placeholder((5,), name="X")
    Y = te.compute((5,), lambda i: X[i] * scale, name="Y")
    Z = te.compute((5,), lambda i: Y[i] + 1, name="Z")
    s = te.create_schedule(Z.op)
    assert [each.role for each in history(s).steps[0].buffers] == ["input", "output", "temporary"]
    assert [each.role for each in history(s, args=[X, Y, Z, scale]).steps[0].buffers] == ["input", "output", "output"]


def test_a_models_kernels_have_times_and_histories():
    content = tenloom.view(relay.build(network()))._content
    usages, graph = content.overview.usages, content.overview.graph
    assert [usage.layers for usage in usages] == [("image",), ("back",), ("scores",)]
    assert usages[0].gflops == pytest.approx((2 * 32 + 1) * 512 / usages[0].seconds / 1e9)
    assert sorted(edge[:2] for edge in graph.edges) == [(0, 1), (1, 2), (2, 4), (3, 0), (3, 1)]
    assert all(len(each.steps) > 2 and "define" in each.code[1].text for each in content.histories)


def test_a_models_steps_are_measured_without_the_packing_of_its_weights():
    x = relay.var("x", shape=(32, 16))
    graph = relay.Function([x], relay.nn.dense(x, relay.const(np.ones((32, 16), np.float32))))
    last = history(graph, measure=True).steps[-1]
    assert last.time.seconds > 0
    assert "constant" in [each.role for each in last.buffers]
    assert any(line.text.endswith("# done while compiling") for line in last.loops)


def test_a_saved_model_has_its_table(tmp_path):
    relay.build(network()).save(tmp_path / "net.tlm")
    content = tenloom.view(tmp_path / "net.tlm")._content
    assert (len(content.overview.usages), content.histories) == (3, ())
    assert "no schedules" in content.notes[0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: tenloom.view(s, "page.txt"), "End it in .html"),
        (lambda s: tenloom.view(s, matmul()), "go in args="),
        (lambda s: tenloom.view(s, measure=True), "needs a value for rows"),
        (lambda s: tenloom.view(s, measure=True, sizes={"row": 1}), "sizes are: rows"),
        (lambda s: tenloom.view(s, measure=True, sizes={"rows": -1}), "whole number"),
        (lambda s: tenloom.view(s, sizes={"rows": 1}), "measure=True"),
        (lambda s: tenloom.view(block_matmul(), args=[]), "only a te schedule"),
        (lambda s: tenloom.view(te.Trace.from_json(s.trace.as_json())), "does not know its program"),
        (lambda s: tenloom.view(tir.schedule.Trace()), "does not know its program"),
        (lambda s: tenloom.view(tenloom.kernel(matmul())), "keeps no schedule"),
        (
            lambda s: tenloom.view(relay.build(network()), target="llvm -mtriple=aarch64-linux-gnu -mcpu=cortex-a53"),
            "not compiled for",
        ),
        (lambda s: tenloom.view(s, inputs={}), "only a model takes inputs="),
        (lambda s: tenloom.view(network(), inputs={"x": 1}), "The inputs are: image"),
        (lambda s: tenloom.view(network(), inputs=[1]), "the inputs are a list"),
        (lambda s: tenloom.view(network(), sizes={"n": 1}), "no size named 'n'"),
        (lambda s: tenloom.view(np.zeros(3)), "cannot view a ndarray"),
    ],
)
def test_bad_calls_say_why(call, message):
    with pytest.raises(tenloom.ArgumentError, match=message):
        call(tiled_matmul(te.var("rows"))[0])


@pytest.mark.parametrize("first", ["", "import tenloom.view.dot", "import tenloom.classic.tvm.contrib.tedd"])
def test_view_is_callable_whatever_was_imported_and_needs_no_graphviz(first):
    code = f"""
import sys
sys.modules["pygraphviz"] = None
{first}
import tenloom
from tenloom import te, view
assert view is tenloom.view
print(view(te.create_schedule(te.compute((3,), lambda i: i, name="count").op)))
"""
    assert "<Page of count, 0 steps>" in run_python(code)


def test_the_terminal_gets_coloured_diffs(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    tenloom.view(tiled_matmul()[0]).show()
    printed = capsys.readouterr().out
    assert re.search(r"\x1b\[31m- +for j.c in range\(16\):.*\n\x1b\[32m\+ +for j.c in vectorized", printed)


@pytest.mark.parametrize("name", AWKWARD_NAMES)
def test_names_stay_text_in_a_terminal(name, capsys):
    tenloom.view(named(name)).show()
    assert "\x1b" not in (printed := capsys.readouterr().out)
    assert name.replace("\n", r"\n").replace("\x1b", r"\x1b") + ".inner in range(4)" in printed


def test_a_schedule_prints_as_its_plan():
    assert repr(tiled_matmul()[0]).splitlines() == [
        "# schedule(A, B, C.local, C)",
        "for i_outer in range(12):",
        "    for j_outer in range(4):",
        "        for k in range(40):",
        "            for i_c in range(...):",
        "                for j_c in vectorized(...):",
        "                    C_local[i_c, j_c] = sum(A[i_c, k] * B[k, j_c], axis=[k])  # local",
        "        for i_inner in range(4):",
        "            for j_inner in range(16):",
        "                C[i, j] = C_local[i, j]",
    ]


def test_notebooks_get_highlighted_code():
    s, sch = named("<b>"), block_matmul()
    for value in (s, s.trace, sch, sch.trace, sch.mod, sch.mod["main"]):
        shown = value._repr_html_()
        assert "<b>" not in shown
        assert html.unescape(re.sub("<[^>]*>", "", shown)).strip() == repr(value).strip()


SCRIPT = """
import tvm
from tvm import te

A = te.placeholder((64,), name="A")
B = te.compute((64,), lambda i: A[i] + 1, name="B")
plain = te.create_schedule(B.op)
s = te.create_schedule(B.op)
s[B].split(B.op.axis[0], 8)  # in eights
print("noise")
"""


def test_the_command_runs_a_script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "add.py").write_text("\ufeff" + SCRIPT, "utf-8", newline="\r\n")
    diff = CliRunner().invoke(app, ["view", "add.py", "--diff"])
    assert diff.stdout.startswith("add.py, 1 step\n")
    assert "+ for i.outer in range(8):" in diff.stdout
    assert not list(tmp_path.glob("*.html"))
    assert CliRunner().invoke(app, ["view", "add.py"]).stdout == "Wrote add.html\n"
    assert "# in eights" in (tmp_path / "add.html").read_text("utf-8")
    assert "0 steps" in CliRunner().invoke(app, ["view", "add.py:plain", "--diff"]).stdout
    missing = CliRunner().invoke(app, ["view", "add.py:t"])
    assert (missing.exit_code, "plain, s" in missing.stderr) == (1, True)


def test_the_command_compiles_a_model(tmp_path):
    kind = onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, ["batch", 8])
    x, y = (onnx.helper.make_value_info(name, kind) for name in "xy")
    graph = onnx.helper.make_graph([onnx.helper.make_node("Softmax", ["x"], ["y"], "scores")], "net", [x], [y])
    onnx.save(onnx.helper.make_model(graph), tmp_path / "net.onnx")
    words = ["view", str(tmp_path / "net.onnx"), "--size", "batch=3", "--diff", "-o", str(tmp_path / "page.html")]
    printed = CliRunner().invoke(app, words).stdout
    assert re.search(r"softmax: float32\[batch, 8\], 1 call, \d", printed)
    assert '"scores"' in (tmp_path / "page.html").read_text("utf-8")


def test_a_model_for_another_machine_is_shown_without_times():
    content = tenloom.view(network(), target="llvm -mtriple=aarch64-apple-darwin")._content
    assert "cannot run here" in content.notes[0]
    assert {usage.seconds for usage in content.overview.usages} == {None}
    assert "fmla" in content.histories[0].code[-1].text


def test_a_warm_cache_gives_the_same_histories():
    with recording():
        cold, warm = (relay.build(network())._program.blueprint.kernels for _ in range(2))
    assert [each.schedule.primitive_record for each in warm] == [each.schedule.primitive_record for each in cold]
    assert all(len(each.schedule.schedule_record) > 2 for each in warm)


def test_a_schedule_past_the_limit_is_refused():
    tensor = te.placeholder((2,))
    for _ in range(500):
        tensor = -tensor
    s = te.create_schedule(tensor.op)
    for stage in s.stages[1:]:
        stage.compute_root()
    with pytest.raises(tenloom.ArgumentError, match="500 steps of 501 stages"):
        tenloom.view(s)
