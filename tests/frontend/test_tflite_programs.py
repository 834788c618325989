"""TFLite models with state, control flow and shapes from data, against LiteRT's reference kernels."""

import numpy as np
import pytest
from fuzzing.tflite_layers import assert_matches
from fuzzing.tflite_programs import PROGRAMS, Program, assert_program_matches, build
from support.tflite_models import Reference

import tenloom
from tenloom.base.errors import ProgramError
from tenloom.frontend import UnsupportedError
from tenloom.frontend.tflite import from_tflite, variables

CASES = [(name, kind) for name, (kinds, *_) in PROGRAMS.items() for kind in kinds]


@pytest.mark.parametrize(("name", "kind"), CASES)
def test_a_program_matches(name, kind):
    assert_program_matches(name, kind, seed=CASES.index((name, kind)))


@pytest.mark.parametrize("kind", ["float32", "int8"])
@pytest.mark.parametrize("cifg", [False, True])
def test_an_lstm_with_every_part(kind, cifg):
    assert_program_matches("sequence_lstm", kind, 1, cifg=cifg, peepholes=True, projection=True, norm=True, steps=7)


@pytest.mark.parametrize("regular", [False, True])
def test_both_kinds_of_detection(regular):
    assert_program_matches("detection", "float32", 0, regular=regular, boxes=40, classes=3, most=20, least=0.5)


@pytest.mark.parametrize("sigma", [None, 0, 0.5])
def test_hard_and_soft_suppression(sigma):
    assert_program_matches("suppression", "float32", 2, sigma=sigma, boxes=70, most=80)


@pytest.mark.parametrize(("name", "kind"), [("variables", "float32"), ("lstm", "int8")])
def test_state_is_saved_reset_and_moved_between_sessions(tmp_path, name, kind):
    content = build(name, kind, 0)
    tenloom.compile(content).save(tmp_path / "net.tlm")
    model = assert_matches(content, kind == "int8", model=tenloom.load(tmp_path / "net.tlm"))
    inputs, session = Reference(content).random_inputs(), model.session()
    (first, *_), moved = session.run(inputs), model.session(session.state)
    second = session.run(inputs)[0]
    np.testing.assert_array_equal(moved.run(inputs)[0], second)
    assert not np.array_equal(first, second)
    model.reset()
    assert_matches(content, kind == "int8", model=model)


@pytest.mark.parametrize(
    ("name", "kind"),
    [("svdf", "int8"), ("nested_control", "float32"), ("detection", "uint8"), ("selections", "float32")],
)
@pytest.mark.parametrize("against", ["litert", "reference"])
@pytest.mark.slow
def test_check_agrees(name, kind, against):
    assert tenloom.check(tenloom.compile(build(name, kind, 0)), against=against).reference == against


def test_check_notices_state_that_is_not_kept(monkeypatch):
    content = build("rnn", "float32", 0)
    with monkeypatch.context() as patch:
        patch.setattr(variables.Variables, "assign", lambda *_: None)
        model = tenloom.compile(content)
    with pytest.raises(tenloom.MismatchError):
        tenloom.check(model)


def test_check_leaves_the_state_alone():
    content = build("variables", "float32", 0)
    tenloom.check(model := tenloom.compile(content))
    assert_matches(content, False, model=model)


@pytest.mark.parametrize(("name", "culprit"), [("selections", "WHERE"), ("computed_arguments", "RANGE")])
def test_plain_c_takes_no_shapes_from_data(name, culprit):
    with pytest.raises(UnsupportedError, match=f"{culprit} with a shape that depends on data, which plain C does not"):
        tenloom.compile(build(name, "float32", 0), target="cortex-m4")


def test_a_subgraph_that_calls_itself_is_refused():
    m = Program("float32", 0)
    flag = m.less(m.number(4), m.constant(2))
    results = m.branch(flag, lambda flag: m.branch(flag, lambda x: [x], lambda x: [x], flag), lambda x: [x], flag)
    for graph in m.model.subgraphs[1:]:
        for op in graph.operators:
            op.builtinOptions.thenSubgraphIndex = op.builtinOptions.elseSubgraphIndex = 1
    with pytest.raises(UnsupportedError, match="IF that calls itself"):
        from_tflite(m.finish(*results))


def test_a_variable_that_is_never_assigned_is_refused():
    m = Program("float32", 0)
    with pytest.raises(ProgramError, match="'total' is read before it is assigned"):
        from_tflite(m.finish(m.apply("READ_VARIABLE", m.handle("total"), dtype="float32")))


def test_a_sequence_can_have_any_length_but_its_state_fixes_the_batch():
    content = build("sequence_lstm", "int8", 0, steps=7, batch=2, time_major=False)
    assert tenloom.check(tenloom.compile(content, {"t0": (None, "steps", None)}), sizes={"steps": 11}).errors == (0,)
    with pytest.raises(UnsupportedError, match="with a batch of 3, since the file gives its state a batch of 2"):
        from_tflite(content, {"t0": (3, None, None)})
