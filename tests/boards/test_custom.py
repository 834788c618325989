"""A user's board: its steps, a serial port, and lines that misbehave."""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.boards import by_hand, emulated, host, processes_in
from support.needs import needs_package

from tenloom import ArgumentError
from tenloom.micro.boards import BoardError, BoardTimeout, CustomBoard
from tenloom.micro.boards.processes import Process

# Newlines, and bytes that a terminal would act on.
X = np.array([0x0A0D0A0D, 0x11130304, 0x7F1A1C00, -1, 0x314C5489, 5, 6], "int32")
COPY = by_hand(
    "for (volatile uint32_t i = 0; i < n; i++) {} for (int i = 0; i < 7; i++) y[i] = x[i]; TENLOOM_AFTER_LAYER(0);",
    layers=1,
)
UART_BUILD = [
    "arm-none-eabi-gcc", "-O2", "-mcpu=cortex-m3", "-std=c11", "-Wall", "-Wextra", "-Werror", "-nostartfiles",
    "--specs=nano.specs", "-Wl,--section-start=.vectors=0", "harness.c", "model.c", "uart_board.c", "-o", "a.elf",
]  # fmt: skip
UART_RUN = [
    "qemu-system-arm", "-M", "mps2-an385", "-display", "none", "-monitor", "none", "-nic", "none", "-serial", "stdio",
    "-icount", "shift=6", "-kernel", "a.elf",
]  # fmt: skip


def test_a_board_on_a_serial_port():
    emulated()
    needs_package("serial")
    import tty

    with contextlib.ExitStack() as stack:
        chip, port = os.openpty()
        stack.callback(os.close, chip)
        stack.callback(os.close, port)
        tty.setraw(port)

        def flash(folder):
            process = subprocess.Popen(UART_RUN, cwd=folder, stdin=chip, stdout=chip, stderr=subprocess.DEVNULL)
            stack.enter_context(process)
            stack.callback(process.kill)

        files = [Path(__file__).with_name("uart_board.c")]
        board = CustomBoard("uart", files=files, build=UART_BUILD, flash=flash, serial=os.ttyname(port), baud=9600)
        with board.open(COPY) as session:
            short, long = session.run([X, 10]), session.run([X, 10_000])
    np.testing.assert_array_equal(short.outputs[0], X)
    assert (short.unit, short.stack_bytes) == ("cycles", None)
    assert 0 < short.layers[0].count < long.layers[0].count / 100


@pytest.fixture(scope="module")
def firmware(tmp_path_factory):
    folder = tmp_path_factory.mktemp("firmware")
    host().open(COPY, folder).close()
    return folder / "firmware"


def prebuilt(firmware, **steps):
    steps = {"build": lambda folder: shutil.copy(firmware, folder), "flash": None, "serial": ["./firmware"], **steps}
    return CustomBoard("mine", **steps)


class Unreliable:
    """A line that loses its first request, and then damages one byte in some direction."""

    def __init__(self, folder, damage=None):
        self.process, self.damage, self.writes = Process(["./firmware"], folder, is_line=True), damage, 0
        self.close = self.process.close

    def write(self, data):
        self.writes += 1
        if self.damage == "request" and X.tobytes() in data:
            data = data.replace(X.tobytes(), (X ^ 1).tobytes())
        return None if self.writes == 1 else self.process.write(data)

    def read(self, size):
        data = self.process.read(size)
        if self.damage == "unplugged" and self.writes > 4:
            raise OSError("device disconnected")
        return data.replace(b"\x0d\x0a", b"\x0a\x0a") if self.damage == "answer" else data


def test_a_greeting_is_repeated(firmware):
    np.testing.assert_array_equal(prebuilt(firmware, serial=Unreliable).run(COPY, [X, 0]).outputs[0], X)


@pytest.mark.parametrize(
    ("damage", "words"),
    [("request", "reached the board damaged"), ("answer", "arrived damaged"), ("unplugged", "device disconnected")],
)
def test_damage_on_the_line_is_noticed(firmware, damage, words):
    with pytest.raises(BoardError, match=words):
        prebuilt(firmware, serial=lambda folder: Unreliable(folder, damage)).run(COPY, [X, 0])


def test_a_flash_that_did_not_take_is_noticed(firmware):
    with pytest.raises(BoardError, match="firmware of another model"):
        prebuilt(firmware).open(by_hand("y[0] = 1;"))


def test_a_board_that_only_prints_is_quoted(firmware, tmp_path):
    with pytest.raises(BoardTimeout, match=r"(?s)did not answer in 1 s.*\| panic\\x1b"):
        prebuilt(firmware, serial=["yes", "panic\x1b"], timeout=1).open(COPY, tmp_path)
    assert processes_in(tmp_path) == []


def test_steps_that_fail_or_hang_are_named_and_leave_nothing(firmware, tmp_path):
    with pytest.raises(
        BoardError, match=r"(?s)flashing the firmware for mine failed: sh exited with status 3.*no probe"
    ):
        prebuilt(firmware, flash=["sh", "-c", "echo no' 'probe; exit 3"]).open(COPY)
    with pytest.raises(BoardTimeout, match=r"building the firmware for mine did not end in 0\.3 s"):
        prebuilt(firmware, build=["sh", "-c", "sleep 60 & sleep 60"], tool_timeout=0.3).open(COPY, tmp_path)
    with pytest.raises(BoardError, match="cannot start no-such-flasher"):
        prebuilt(firmware, flash=["no-such-flasher"]).open(COPY)
    needs_package("serial")
    with pytest.raises(BoardError, match="cannot open the serial port of mine"):
        prebuilt(firmware, serial=tmp_path / "ttyACM0").open(COPY)
    assert processes_in(tmp_path) == []


def test_a_missing_pyserial_says_what_to_install(firmware, monkeypatch):
    monkeypatch.setitem(sys.modules, "serial", None)
    with pytest.raises(BoardError, match=r"tenloom\[serial\]"):
        prebuilt(firmware, serial="ttyACM0").open(COPY)


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        ({"build": "make all"}, "a word in each"),
        ({"flash": []}, "flash is empty"),
        ({"unit": "ticks"}, "The units are"),
        ({"baud": 9600}, "for a serial port's name"),
        ({"files": ["absent.c"]}, "does not exist"),
        ({"timeout": 0}, "positive number of seconds"),
    ],
)
def test_bad_steps_are_refused_at_once(steps, words):
    with pytest.raises(ArgumentError, match=words):
        prebuilt(None, **steps)
