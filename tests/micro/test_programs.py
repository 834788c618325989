"""Models with state, branches and loops as C, on this machine and on boards."""

import subprocess

import numpy as np
import pytest
from fuzzing import c_code
from fuzzing.tflite_layers import assert_matches
from fuzzing.tflite_programs import Program, assert_program_matches, build
from support.boards import emulated, host
from support.needs import needs_program
from support.tflite_models import Reference

import tenloom

pytestmark = pytest.mark.usefixtures("strict_compiler")


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *((name, "float32") for name in ("bidirectional_lstm", "branches", "loops", "nested_control", "suppression")),
        ("sequence_rnn", "hybrid"),
        ("svdf", "int8"),
        ("detection", "uint8"),
    ],
)
def test_a_program_matches(name, kind):
    assert_program_matches(name, kind, 3, "cortex-m4")


@pytest.fixture(scope="module")
def lstm():
    content = build("sequence_lstm", "int8", 0, steps=7, batch=1, features=19, cells=21, cifg=False, projection=False)
    return content, tenloom.compile(content, target="cortex-m4")


@pytest.mark.parametrize("board", [emulated, lambda **options: host(sanitize=True, **options)])
def test_a_board_keeps_state_until_it_is_reset(lstm, board):
    content, model = lstm
    reference = Reference(content)
    inputs = list(map(reference.random_inputs, range(3)))
    expected = [reference.run(each)[0] for each in inputs]

    def expect(*runs):
        for at in runs:
            np.testing.assert_array_equal(session.run(inputs[at]).outputs[0], expected[at], strict=True)

    with board(flags=c_code.WARNINGS).open(model) as session:
        expect(0)
        after_one = session.state
        expect(1, 2)
        session.reset()
        expect(0, 1, 2)
        session.reset(after_one)
        with pytest.raises(tenloom.ArgumentError, match="there is no state 'other'"):
            session.reset({"other": 0})
        expect(1, 2)


def test_a_layer_in_a_loop_is_counted_at_every_trip(lstm):
    content, model = lstm
    run = emulated().run(model, Reference(content).random_inputs())
    assert 0.95 * run.count < sum(layer.count for layer in run.layers) <= run.count
    assert run.multiply_adds == 7 * 4 * 21 * (19 + 21)


def test_check_runs_a_model_with_state_on_a_board(lstm):
    emulated()
    assert tenloom.check(lstm[1], board="emulator").errors == (0,)


def test_an_integer_lstm_has_no_floating_point(lstm):
    assert "float" not in lstm[1].sources.text


def test_the_self_test_covers_state_and_can_be_repeated(tmp_path):
    tenloom.compile(build("variables", "float32", 0), target="c").export(tmp_path)
    main = "int32_t model_selftest(void);\nint main(void) { return model_selftest() || model_selftest(); }\n"
    (tmp_path / "main.c").write_text(f'#include "model.h"\n{main}')
    command = [needs_program("cc"), *c_code.WARNINGS, "-DTENLOOM_NO_MAIN", *tmp_path.glob("*.c"), "-o", "test", "-lm"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "test"], capture_output=True, check=False).returncode == 0


def test_a_tensor_that_grows_in_a_loop_is_refused():
    with pytest.raises(tenloom.TenloomError, match="depends on data, which plain C does not allow"):
        tenloom.compile(build("tensor_list", "float32", 0), target="c")


def test_a_layer_that_only_touches_the_arena_is_not_optimized_away():
    """GCC 12 took one of this model's layers for a pure function."""
    assert_program_matches("detection", "uint8", 0, "c")


def test_equal_layers_in_different_loops():
    m = Program("float32", 0)
    x = m.data((1, 5, 6))
    for _ in range(3):
        operands = [x, m.matrix(6, 6), m.matrix(6, 6), m.bias(6), m.variable((1, 6))]
        x = m.op("UNIDIRECTIONAL_SEQUENCE_RNN", operands, m.like(x), "SequenceRNN", activation="TANH")
    assert assert_matches(m.finish(x), False, "c").sources.faults == ()


@pytest.mark.slow
def test_the_kernels_of_a_loop_are_tuned_as_they_are_compiled(lstm):
    content, _ = lstm
    result = tenloom.tune(content, trials=2, target="cortex-m4", board=emulated())
    model = assert_matches(content, model=tenloom.compile(content, target="cortex-m4", records=result))
    assert all(trial.outcome == "ok" for trial in result.trials)
    assert {each.name for each in result.winners} <= {kernel.title for kernel in model._compilation.kernels}
