"""What a model's page says of control flow, variants, arithmetic and the roofline."""

import numpy as np
import onnx
import pytest
from support.onnx_models import normal, parsed
from typer.testing import CliRunner
from view.examples import with_a_variant, with_control_flow

import tenloom
from tenloom import relay
from tenloom.cli.main import app
from tenloom.runtime.model import LayerProfile
from tenloom.target.target import Target
from tenloom.view.content import Roof, Roofline, Usage
from tenloom.view.roofline import measured, roofline_of


def content_of(model, **options):
    return tenloom.view(model, **options)._content


@pytest.mark.slow
def test_branches_and_loops_are_listed_and_follow_the_given_inputs():
    content = content_of(with_control_flow(), inputs={"n": np.array(0), "c": np.array(False)})
    lines = [each.text.partition("  # ") for each in content.overview.program]
    first = [text for text, _, _ in lines].index("if c:")
    assert [text for text, _, _ in lines[first - 1 : first + 5]] == [
        "    t4 = matmul_tanh(t2 | t4)",
        "if c:",
        "    t5 = sin(t2 | t4)",
        "else:",
        "    t6 = exp(t2 | t4)",
        "t7 = not_equal(t5 | t6)",
    ]
    assert [time == "not run" for _, _, time in lines[first - 1 : first + 4]] == [True, False, True, False, False]
    assert any(text.startswith("while ") for text, _, _ in lines)
    assert any("= read_size(" in text for text, _, _ in lines)
    assert {"1 branch", "1 loop"} <= set(content.facts)
    assert (3, 3, None, "back") in content.overview.graph.edges


def test_a_state_is_in_the_graph():
    source = parsed("g (float[4] x, float[4] total) => (y, next) { next = Add(x, total) y = Exp(next) }")
    graph = content_of(tenloom.compile(source, state={"total": "next"})).overview.graph
    (state,) = (at for at, node in enumerate(graph.nodes) if node.kind == "state")
    assert (graph.nodes[state].rows[0].text, any(edge.source == state for edge in graph.edges)) == ("total", True)


def test_each_build_is_timed_on_the_inputs_that_fit_it():
    model = with_a_variant()
    main = content_of(model, inputs={"a": normal(5, 3), "b": normal(5, 3)})
    (variant,) = main.variants
    assert variant.build == "Variant 1: a: float32[n, 3], b: float32[1, 3]"
    assert ("m = 5" in main.facts, "n = 5" in variant.facts, main.notes + variant.notes) == (True, True, ())
    # These sizes are the variant's, whose times must not pass for the main build's.
    main = content_of(model, sizes={"n": 5, "m": 1})
    assert [each.overview.usages[0].seconds is None for each in (main, *main.variants)] == [True, False]
    assert ".py:" not in main.notes[0]


def test_a_model_that_is_compiled_as_it_runs_shows_the_builds_that_it_has():
    text = "g (float[2, 6, 4] x, int64[1] axes) => (y) { y = ReduceSum <keepdims=0> (x, axes) }"
    model = tenloom.compile(parsed(text))
    with pytest.raises(tenloom.ArgumentError, match="Run it first"):
        tenloom.view(model)
    for axis in (0, 2):
        model.run({"x": normal(2, 6, 4), "axes": np.array([axis])})
    first = content_of(model)
    assert [(each.build.split(", x")[0], each.overview.usages[0].result) for each in (first, *first.variants)] == [
        ("Variant 1: axes = [0]", "float32[6, 4]"),
        ("Variant 2: axes = [2]", "float32[2, 6]"),
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ("float32", "")),
        ({"precision": "high"}, ("int16", "")),
        ({"weights": "int8"}, ("float32", "int8")),
        ({"precision": "high", "weights": "int4"}, ("int16", "int4")),
    ],
)
def test_a_kernel_has_its_arithmetic_and_the_format_of_its_weights(options, expected):
    x = relay.var("x", shape=(64, 256))
    graph = relay.Function([x], relay.nn.dense(x, relay.const(normal(256, 256))))
    model = tenloom.compile(graph, target="llvm -mtriple=x86_64-linux-gnu -mcpu=znver4", **options)
    assert [(each.arithmetic, each.weights) for each in content_of(model).overview.usages] == [expected]


def test_a_kernel_is_set_against_the_lower_roof_for_its_arithmetic():
    roofline = Roofline(10, (Roof("float32", 100), Roof("int8", 400)))

    def share(arithmetic, operations, size):
        calls = [LayerProfile("", (), "", 0.5, operations // 2, size // 2)] * 2
        usage = measured(Usage("", (), "", arithmetic, ""), calls, roofline)
        return pytest.approx(usage.of_roofline), usage.bound

    assert share("float32", 80 * 10**9, 10**9) == (0.8, "compute")
    assert share("int8", 80 * 10**9, 10**9) == (0.2, "compute")
    assert share("int8", 80 * 10**9, 3 * 10**9) == (0.3, "memory")
    assert share("int64", 0, 5 * 10**9) == (0.5, "memory")


def test_narrow_arithmetic_has_a_higher_roof():
    layers = [LayerProfile("", (), "", 1, 1, 1, name) for name in ("int8", "int16", "bool", "float32")]
    machine = Target("llvm -mtriple=x86_64-linux-gnu -mcpu=znver4").machine
    roofs = dict(roofline_of(layers, machine, 1).roofs)
    assert {name: rate / roofs["float32"] for name, rate in roofs.items()} == {"float32": 1, "int16": 2, "int8": 4}


def test_the_command_times_a_model_on_given_inputs(tmp_path):
    onnx.save(parsed("g (float[n] x) => (y) { y = Exp(x) }"), tmp_path / "net.onnx")
    np.save(tmp_path / "x.npy", normal(7))
    words = ["view", str(tmp_path / "net.onnx"), "--input", str(tmp_path / "x.npy"), "--diff"]
    assert "n = 7" in CliRunner().invoke(app, words).stdout
