"""A few seeds of the fuzzers that check whole models on hard inputs, and the command that runs every fuzzer."""

import importlib
import re
from pathlib import Path

import pytest
from fuzzing import graphs, layers, onnx_graphs
from fuzzing.variations import verifying_everything
from support import needs_package
from support.programs import vector_add

import tenloom
from tenloom import te
from tenloom.ir.stmt import PROVED_SAFE, Store
from tenloom.te.emit import to_function

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("run", [onnx_graphs.slices, onnx_graphs.recurrences, graphs.checked])
def test_random_models_pass_their_check(run, seed):
    needs_package("onnxruntime")
    with verifying_everything():
        run(seed)


@pytest.mark.parametrize("seed", range(len(layers.KINDS)), ids=layers.KINDS)
@pytest.mark.slow
def test_each_kind_of_layer_agrees_with_onnx_runtime(seed):
    with verifying_everything():
        layers.run(seed)


def test_the_fuzzers_verify_what_lowering_trusts():
    args = vector_add(8)
    function = to_function(te.create_schedule(args[-1].op), args)
    output = function.params[2]
    past_the_end = function.with_body(Store(output, (te.const(8),), te.const(1.0))).with_attr(PROVED_SAFE, True)
    tenloom.lower(past_the_end)
    with verifying_everything(), pytest.raises(AssertionError, match="the verifier refuses"):
        tenloom.lower(past_the_end)


def test_the_command_survives_a_case_that_dies(monkeypatch, capsys):
    monkeypatch.syspath_prepend(BENCHMARKS)
    fuzz = importlib.import_module("fuzz")
    start = fuzz.Worker.start

    def killing_the_first(worker, case):
        start(worker, case)
        if case[1] == 7:
            worker.process.kill()

    monkeypatch.setattr(fuzz.Worker, "start", killing_the_first)
    assert fuzz.fuzz(range(7, 9), ["te"], jobs=1, timeout=100) == 1
    printed = capsys.readouterr().out
    assert "fuzz.py --kind te --first 7 --cases 1\n  the process ended with the status -9" in printed
    assert re.search(r"all +2 cases +1 faults", printed)
