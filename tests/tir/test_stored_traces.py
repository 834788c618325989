"""Traces that commit 364947a wrote, with the functions that it made of them. Never regenerate the samples."""

import json
from pathlib import Path

import numpy as np
import pytest
from support.blocks import assert_computes, block_names, refused, row_sums, schedule

from tenloom import tir
from tenloom.classic.tvm.meta_schedule.database import JSONDatabase
from tenloom.interp import interpret
from tenloom.ir.equality import assert_structural_equal
from tenloom.script import from_source
from tenloom.tir.schedule import Trace
from tenloom.tir.schedule.testing import verify_trace_roundtrip

SAMPLES = list(map(json.loads, Path(__file__).with_name("traces_version_1.jsonl").read_text().splitlines()))


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample["name"])
def test_version_1_replays_as_it_did(sample):
    for name, sources in sample["intrinsics"].items():
        tir.TensorIntrin.register(name, *map(from_source, sources), override=True)
    sch = schedule(original := from_source(sample["function"]))
    Trace.apply_json_to_schedule(sample["trace"], sch)
    assert sch.trace.as_json() == sample["trace"]
    if sample["result"] is not None:
        assert_structural_equal(sch.mod["main"], from_source(sample["result"]))

    def unscheduled(*inputs):
        last = original.params[-1]
        interpret(original, *inputs, output := np.empty([int(size) for size in last.shape], last.dtype))
        return output

    assert_computes(sch, original, unscheduled)


def test_a_tuning_record_of_version_1():
    database = JSONDatabase(path_tuning_record=Path(__file__).with_name("record_version_1.jsonl"))
    sch = database.query_schedule(row_sums(), "llvm -mtriple=x86_64-linux-gnu -mcpu=haswell -num-cores=2")
    assert block_names(sch) == ["B_rf_init", "B_rf_update", "B"]
    assert_computes(sch, row_sums(), lambda a: a.sum(1))


def test_one_trace_holds_both_versions():
    sch = schedule(row_sums())
    old = sch.rfactor(sch.get_loops("B")[1], 0, version=1)
    new = sch.rfactor(sch.get_loops("B")[1], 0)
    assert sch.get(old).init is not None and sch.get(new).init is None
    assert [attrs for kind, _, attrs, _ in sch.trace.as_json()[0] if kind == "RFactor"] == [[0], [0, 2]]
    verify_trace_roundtrip(sch, row_sums())


@pytest.mark.parametrize("version", [0, 3, "2", None])
def test_an_unknown_version_is_refused(version):
    steps = [["GetBlock", [], ["B"], ["b0"]], ["CacheRead", ["b0"], [0, "local", version], ["b1"]]]
    sch = schedule(row_sums())
    with refused(sch, "version is"):
        Trace.apply_json_to_schedule([steps, []], sch)
