"""Tuning, checking and the commands, on a board."""

import json
import tempfile

import numpy as np
import onnx
import pytest
from support.boards import emulated, host, processes_in
from support.models import small_cnn
from typer.testing import CliRunner

import tenloom
from tenloom import te
from tenloom.cli.main import app
from tenloom.micro.boards import BoardError, CustomBoard, EmulatedBoard


def product():
    A, B = te.placeholder((7, 22), "int8", "A"), te.placeholder((9, 22), "int8", "B")
    k = te.reduce_axis((0, 22), "k")
    C = te.compute((7, 9), lambda i, j: te.sum(A[i, k].astype("int32") * B[j, k].astype("int32"), k), "C")
    return [A, B, C]


class Sabotaged(EmulatedBoard):
    """Puts a statement at the start of the entry of each program that it builds, from a list."""

    _builds_side_by_side = False

    def __init__(self, *statements):
        super().__init__()
        self.statements = list(statements)

    def _write(self, sources, folder):
        super()._write(sources, folder)
        path, statement = folder / "model" / f"{sources.name}.c", self.statements.pop(0) if self.statements else ""
        head, entry, rest = path.read_text().rpartition(f"{sources.entry}(")
        path.write_text(head + entry + rest.replace("{", "{" + statement, 1))


def test_the_winner_takes_the_instructions_that_its_record_says(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    board, args = emulated(), product()
    result = tenloom.tune(args, trials=5, target="cortex-m4")
    [winner] = result.winners
    assert {trial.outcome for trial in result.trials} == {"ok"}
    assert len({trial.seconds for trial in result.trials}) > 1
    inputs = [np.ones(tuple(map(int, arg.shape)), "int8") for arg in args[:2]]
    for records, seconds in ((None, winner.default_seconds), (result, winner.seconds)):
        kernel = tenloom.kernel(args, "cortex-m4", records=records)
        assert board.run(kernel, inputs).count == round(seconds * 1e9)
    assert tenloom.check(kernel, board="emulator").compared == 63
    assert processes_in(tmp_path) == []
    assert list(tmp_path.iterdir()) == []


def test_a_candidate_that_is_wrong_or_faults_on_the_board_costs_one_trial():
    emulated()
    board = Sabotaged("", "return 0;", "__builtin_trap();", "nonsense")
    result = tenloom.tune(product(), trials=4, target="cortex-m4", board=board)
    assert [trial.outcome for trial in result.trials] == ["ok", "wrong", "run-error", "build-error"]
    assert "undefined instruction" in result.trials[2].message
    assert result.speedup == 1
    with pytest.raises(tenloom.MismatchError, match="never written"):
        tenloom.check(tenloom.kernel(product(), "cortex-m4"), board=Sabotaged("return 0;"))


@pytest.mark.posix
def test_a_board_that_cannot_be_flashed_ends_the_search():
    board = CustomBoard("unplugged", build=["true"], flash=["false"], serial=["cat"])
    with pytest.raises(BoardError, match="flashing the firmware for unplugged failed"):
        tenloom.tune(product(), trials=50, target="cortex-m4", board=board)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"board": "emulator"}, "the target is not C"),
        ({"board": "uno", "target": "c"}, "there is no board 'uno'"),
        ({"cluster": "tcp://127.0.0.1:1", "target": "c"}, "not on a cluster"),
    ],
)
def test_a_board_that_does_not_suit_is_refused(options, words):
    with pytest.raises(tenloom.ArgumentError, match=words):
        tenloom.tune(product(), trials=1, **options)


def test_the_commands_take_a_board(tmp_path, monkeypatch):
    def command(line, status=0):
        result = CliRunner().invoke(app, [*line.split(), "--shape", "batch=1"], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.stderr if status else result.stdout

    emulated(), host()
    monkeypatch.chdir(tmp_path)
    onnx.save(small_cnn(), "net.onnx")
    (tmp_path / "mine.py").write_text("from tenloom.micro.boards import HostBoard\nboard = HostBoard(flags=['-O0'])")
    assert "It ran on mps2-an386" in command("check net.onnx --board emulator")
    ran = json.loads(command("run net.onnx --target cortex-m4 --json"))
    profile = json.loads(command("profile net.onnx --board emulator --json"))
    assert (ran["unit"], ran["count"]) == ("instructions", profile["count"])
    assert 0 <= profile["count"] - sum(layer["count"] for layer in profile["layers"]) < 20
    assert "nanoseconds on host" in command("profile net.onnx --target c --board mine.py:board --top 1 --runs 2")
    assert "needs --target" in command("run net.onnx --board mine.py:board", status=1)
    assert "one core" in command("run net.onnx --board host --threads 2", status=1)
    assert "tenloom profile" in command("bench net.onnx --target cortex-m4", status=1)
