"""Models exported for 32-bit Arm and for RISC-V, and run under QEMU."""

import functools

import numpy as np
import pytest
from support import needs_program
from support.libraries import assert_wrote, c_runner
from support.models import text_model, text_outputs, tokens

from tenloom import relay, te

OUT_OF_BOUNDS, WRONG_CPU = 2, 4
# Each target, with Debian's name for its tools, and QEMU's for it and for a CPU.
ARM = "llvm -mtriple=armv7l-linux-gnueabihf", "arm-linux-gnueabihf", "arm", "cortex-a9"
RISCV = "llvm -mtriple=riscv64-linux-gnu", "riscv64-linux-gnu", "riscv64", "rv64"


def runner(build, folder, target, tools, emulated, cpu):
    run = c_runner(build(target), folder, f"{tools}-gcc")
    qemu = [needs_program(f"qemu-{emulated}"), "-L", f"/usr/{tools}", "-E", "TENLOOM_NUM_THREADS=3", "-cpu"]
    return lambda *inputs, cpu=cpu: run(*inputs, emulator=[*qemu, cpu])


@pytest.mark.parametrize("machine", [ARM, RISCV], ids=["arm", "riscv"])
def test_a_model_runs_on_threads_and_reports_a_fault(machine, tmp_path):
    run = runner(text_model, tmp_path, *machine)
    assert_wrote(run(tokens(2, 1031)), text_outputs(tokens(2, 1031)))
    done = run(np.array([[3, 77]]))
    assert done.returncode == OUT_OF_BOUNDS
    assert b"embed ids" in done.stderr and b"77" in done.stderr


@pytest.mark.parametrize(
    ("machine", "option", "cpu", "lacking"),
    [(ARM, "-mcpu=cortex-a53", "max", b"hwdiv-arm, vfp4"), (RISCV, "", "rv64", b"")],
    ids=["arm", "riscv"],
)
def test_a_convolution_a_sort_and_narrow_floats(machine, option, cpu, lacking, tmp_path):
    rng = np.random.default_rng(0)
    data, weights = rng.integers(-4, 5, (2, 5, 9, 9)).astype("f4"), rng.integers(-4, 5, (7, 5, 2, 2)).astype("f4")
    x = relay.var("x", shape=(te.size_var("batch"), 5, 9, 9))
    y = relay.nn.relu(relay.nn.conv2d(x, relay.const(weights)))
    outputs = relay.Tuple([relay.sort(relay.reshape(y, (0, -1))), y.astype("float16")])
    target, *tools, _ = machine
    build = functools.partial(relay.build, relay.Function([x], outputs))
    run = runner(build, tmp_path, f"{target} {option}", *tools, cpu)
    windows = np.lib.stride_tricks.sliding_window_view(data, (2, 2), (2, 3))
    expected = np.einsum("nchwij,ocij->nohw", windows, weights).clip(0)
    assert_wrote(run(data), [np.sort(expected.reshape(2, -1)), expected.astype("float16")])
    if lacking:
        done = run(data, cpu=machine[-1])
        assert (done.returncode, done.stderr) == (WRONG_CPU, b"this model needs %s, which this CPU lacks\n" % lacking)
