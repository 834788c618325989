"""Runs the tests that need an NVIDIA GPU on a stand-in for its driver, in a process of their own.

That checks the logic of the CUDA runtime and of the CUDA source. It says nothing of NVRTC's code or of hardware.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.needs import needs_package, needs_program

import tenloom

HERE = Path(__file__).parent
FILES = ["test_arithmetic.py", "test_calls.py", "test_schedules.py", "test_tensor_cores.py", "fake/protocol.py"]
FILES += [
    f"../gpu_auto/test_{name}.py"
    for name in ("attention", "host_programs", "models", "tensor_cores", "torch_compile", "warpgroups")
]
# A stored cubin is real, and PyTorch and CuPy need a real driver.
POSSIBLE = "not format_2 and not torch_tensors and not cupy and not test_a_real"


@pytest.mark.slow
@pytest.mark.parametrize("name", FILES)
def test_the_cuda_cases_pass_on_a_fake_driver(name):
    needs_program("g++"), needs_package("cuda.bindings")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "fake_cuda", "-m", "gpu", "-k", POSSIBLE, HERE / name]
    path = os.pathsep.join(filter(None, [str(HERE / "fake"), os.environ.get("PYTHONPATH")]))
    result = subprocess.run(command, env={**os.environ, "PYTHONPATH": path}, capture_output=True, text=True)
    assert result.returncode == 0 and "skipped" not in result.stdout, result.stdout + result.stderr


def test_with_no_driver_the_error_says_so():
    needs_package("cuda.bindings")
    if tenloom.device("cuda").exist:
        pytest.skip("needs a machine with no NVIDIA GPU")
    with pytest.raises(tenloom.TargetError, match=r"(?s)cuda\(0\) is not available.*(No NVIDIA driver|NO_DEVICE)"):
        tenloom.nd.empty((1,), "int8", tenloom.device("cuda"))
