"""`tenloom selftest`. Its checks of CUDA run on the fake driver."""

import getpass
import json
import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest
from support import faulty_checks
from support.needs import needs_opencl, needs_package, needs_program
from typer.testing import CliRunner

from tenloom.cli.main import app
from tenloom.cli.selftest import runner
from tenloom.cli.selftest.report import scrubbed


def selftest(folder, *args):
    """The exit status, and the report."""
    result = CliRunner().invoke(app, ["selftest", "-o", str(folder / "report.json"), *args], catch_exceptions=False)
    return result.exit_code, json.loads((folder / "report.json").read_text())


def statuses(report):
    return [each["status"] for each in report["checks"]]


def with_checks(monkeypatch, *names):
    monkeypatch.setattr(runner, "GROUPS", {"cpu": ("llvm", {name: getattr(faulty_checks, name) for name in names})})


@pytest.mark.slow
def test_the_cpu_and_opencl_pass_and_are_timed(tmp_path):
    needs_opencl()
    status, report = selftest(tmp_path, "cpu", "opencl/attention-decode", "opencl/state")
    assert (status, report["passed"], set(statuses(report))) == (0, True, {"passed"})
    assert all(each["seconds"] > 0 for each in report["checks"])
    assert report["devices"].keys() == {"cpu", "opencl"}


@pytest.mark.slow
def test_it_goes_on_after_a_crash_a_hang_and_an_error_and_leaks_nothing(tmp_path, monkeypatch):
    with_checks(monkeypatch, "crashes", "hangs", "raises", "is_wrong", "passes")
    monkeypatch.setattr(runner, "_SECONDS_FOR_ONE", 8)
    status, report = selftest(tmp_path)
    assert (status, report["passed"]) == (3, False)
    assert statuses(report) == ["failed", "timed out", "failed", "wrong", "passed"]
    assert report["checks"][2]["detail"] == "OSError: <name>@<name> cannot open <path>"


@pytest.mark.slow
def test_the_time_limit_holds(tmp_path, monkeypatch):
    with_checks(monkeypatch, "hangs", "passes")
    status, report = selftest(tmp_path, "--seconds", "3")
    assert status == 1 and statuses(report) in (["timed out", "not run"], ["timed out"])


def test_private_words_are_removed():
    text = rf"{getpass.getuser()} on {platform.node()}: '{Path.cwd()}', C:\Users\x\a.cl, /opt/x.so, ../y and 1 GB/s"
    assert scrubbed(text) == "<name> on <name>: '<path>', <path>, <path>, <path> and 1 GB/s"


def test_an_unknown_name_and_an_unwritable_report_are_refused_at_once(tmp_path):
    assert CliRunner().invoke(app, ["selftest", "tpu"]).exit_code == 2
    assert CliRunner().invoke(app, ["selftest", "-o", str(tmp_path / "absent" / "report.json")]).exit_code == 1


@pytest.mark.slow
def test_cuda_and_tensor_cores_pass_on_a_fake_driver(tmp_path):
    needs_program("g++"), needs_package("cuda.bindings")
    (tmp_path / "sitecustomize.py").write_text("import fake_cuda")
    folders = [tmp_path, Path(__file__).parents[1] / "gpu" / "fake", os.environ.get("PYTHONPATH")]
    names = ["cuda/network", "cuda/control", "cuda/state", "cuda/bounds", "tensor-cores/wmma", "tensor-cores/wgmma"]
    command = [sys.executable, "-m", "tenloom", "selftest", *names]
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, filter(None, folders)))}
    result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert result.returncode == 0 and "11 passed." in result.stdout, result.stdout + result.stderr
