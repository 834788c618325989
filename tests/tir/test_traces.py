"""Traces as Python and as JSON: recorded, built by hand, edited, stored and damaged."""

import builtins
import copy
import json
import random
from pathlib import Path

import numpy as np
import pytest
from support.blocks import (
    assert_computes,
    block_names,
    loops_of,
    matmul,
    matmul_relu,
    refused,
    relu_of_product,
    schedule,
)

from tenloom import FormatError, MismatchError, ScheduleError, te, tir
from tenloom.ir.equality import assert_structural_equal
from tenloom.script import tir as T
from tenloom.tir.schedule import BlockRV, Instruction, InstructionKind, LoopRV, Trace
from tenloom.tir.schedule.instruction import KINDS
from tenloom.tir.schedule.testing import verify_trace_roundtrip

# Written by the first release, from `matmul_relu(8, 12, 10)`. Every later release must replay it.
STORED = json.loads(Path(__file__).with_name("trace_format_1.json").read_text())


def tiled():
    sch = schedule(matmul(32, 10, 13))
    block = sch.get_block("C")
    i, j, _ = sch.get_loops(block)
    outer, _ = sch.split(i, sch.sample_perfect_tile(i, 2, decision=[4, 8]))
    sch.sample_categorical([2, 4], [0.1, 0.9], decision=1)
    sch.split(j, [None, 4])
    sch.cache_read(block, 0, "shared")
    sch.annotate(block, "note", "text")
    sch.enter_postproc()
    sch.parallel(outer)
    return sch


def test_as_python():
    assert tiled().trace.as_python() == [
        'b0 = sch.get_block(name="C", func_name="main")',
        "l1, l2, l3 = sch.get_loops(block=b0)",
        "v4, v5 = sch.sample_perfect_tile(loop=l1, n=2, max_innermost_factor=16, decision=[4, 8])",
        "l6, l7 = sch.split(loop=l1, factors=[v4, v5], preserve_unit_iters=True, disable_predication=False)",
        "v8 = sch.sample_categorical(candidates=[2, 4], probs=[0.10000000000000001, 0.90000000000000002], decision=1)",
        "l9, l10 = sch.split(loop=l2, factors=[None, 4], preserve_unit_iters=True, disable_predication=False)",
        'b11 = sch.cache_read(block=b0, read_buffer_index=0, storage_scope="shared")',
        'sch.annotate(block_or_loop=b0, ann_key="note", ann_val="text")',
        "sch.enter_postproc()",
        "sch.parallel(loop=l6)",
    ]


def test_as_json():
    assert tiled().trace.as_json(remove_postproc=True) == [
        [
            ["GetBlock", [], ["C", "main"], ["b0"]],
            ["GetLoops", ["b0"], [], ["l1", "l2", "l3"]],
            ["SamplePerfectTile", ["l1"], [2, 16], ["v4", "v5"]],
            ["Split", ["l1", "v4", "v5"], [True, False], ["l6", "l7"]],
            ["SampleCategorical", [], [[2, 4], [0.1, 0.9]], ["v8"]],
            ["Split", ["l2", "None", 4], [True, False], ["l9", "l10"]],
            ["CacheRead", ["b0", []], [0, "shared", 2], ["b11"]],
            ["Annotate", ["b0", '"text"'], ["note"], []],
        ],
        [[2, [4, 8]], [4, 1]],
    ]


def test_a_printed_trace_is_a_function():
    sch, namespace, fresh = tiled(), {"tir": tir}, schedule(matmul(32, 10, 13))
    exec(str(sch.trace), namespace)
    namespace["apply_trace"](fresh)
    assert_structural_equal(fresh.mod, sch.mod)
    assert str(Trace([], {})) == "# from tvm import tir\ndef apply_trace(sch: tir.Schedule) -> None:\n  pass"


def test_simplified_drops_what_nothing_uses():
    sch = tiled()
    sch.get_loops("C")
    kinds = [inst.kind.name for inst in sch.trace.simplified(remove_postproc=False).insts]
    assert kinds[3:] == ["Split", "Split", "CacheRead", "Annotate", "EnterPostproc", "Parallel"]
    shorter = sch.trace.simplified(remove_postproc=True)
    assert (len(shorter.insts), list(shorter.decisions.values())) == (7, [[4, 8]])


def test_with_decision_and_a_decision_provider():
    trace = tiled().trace
    sample = trace.insts[2]
    edited, provided = schedule(matmul(32, 10, 13)), schedule(matmul(32, 10, 13))
    trace.with_decision(sample, [16, 2], remove_postproc=True).apply_to_schedule(edited, remove_postproc=False)
    trace.apply_to_schedule(provided, True, lambda inst, inputs, attrs, old: [16, 2] if inst is sample else old)
    assert loops_of(edited, "C") == loops_of(provided, "C") == "i_0:16 i_1:2 j_0:3 j_1:4 k:13"
    assert "T.parallel" not in edited.mod.script() + provided.mod.script()
    assert trace.get_decision(sample) == [4, 8]
    with pytest.raises(ScheduleError, match="not a sampling instruction"):
        trace.with_decision(trace.insts[0], 1)


def instruction(kind, inputs=(), attrs=(), outputs=()):
    return Instruction(kind=InstructionKind.get(kind), inputs=inputs, attrs=attrs, outputs=outputs)


def test_a_trace_built_by_hand():
    block, loops, factor = BlockRV(), [LoopRV() for _ in range(5)], tir.Var("v", "int32")
    trace = Trace([instruction("GetBlock", [], ["C", "main"], [block])], {})
    trace.append(instruction("GetLoops", [block], [], loops[:3]))
    trace.append(instruction("SampleCategorical", [], [[T.int32(3)], [T.float32(1)]], [factor]), decision=T.int32(0))
    trace.append(instruction("Split", [loops[1], None, factor], [T.bool(True)], loops[3:]))
    trace.append(last := instruction("Split", [loops[0], None, T.int32(2)], [], [LoopRV(), LoopRV()]))
    assert str(trace.insts[1]) == "_, _, _ = sch.get_loops(block=_)"
    assert trace.as_python()[2] == "v4 = sch.sample_categorical(candidates=[3], probs=[1], decision=0)"
    direct, stored = schedule(matmul()), schedule(matmul())
    Trace.apply_json_to_schedule(json.loads(json.dumps(trace.as_json())), stored)
    assert trace.pop().same_as(last)
    trace.apply_to_schedule(direct, remove_postproc=False)
    assert loops_of(direct, "C") == "i:7 j_0:4 j_1:3 k:13"
    assert loops_of(stored, "C") == "i_0:4 i_1:2 j_0:4 j_1:3 k:13"
    assert Trace().pop() is None


def test_mistakes_in_a_trace_built_by_hand():
    with pytest.raises(ScheduleError, match="no instruction 'Spilt'"):
        InstructionKind.get("Spilt")
    with pytest.raises(ScheduleError, match="has 0 attrs"):
        instruction("Bind", [LoopRV()])
    with pytest.raises(ScheduleError, match="no earlier one makes"):
        Trace([instruction("Parallel", [LoopRV()])]).as_json()


def test_the_trace_of_a_schedule_is_a_copy():
    sch = tiled()
    sch.trace.pop()
    assert sch.trace.insts[-1].kind.name == "Parallel"


def test_a_replay_that_fails_takes_no_step():
    sch = schedule(matmul_relu())
    with refused(sch, r"(?s)gives 2 results here, not 3.*instruction 1 of the trace: l1, l2, l3 = sch.get_loops"):
        tiled().trace.apply_to_schedule(sch)


def test_a_round_trip_shows_the_first_difference():
    with pytest.raises(MismatchError, match=r"(?s)first difference.*14.*13"):
        verify_trace_roundtrip(tiled(), matmul(32, 10, 14), text_format="json")


@pytest.mark.parametrize("value", ["", '"', '""', "b0", "None", "a\\n\n'\"", "é😀", float("inf"), -0.5, True, [[], {}]])
def test_any_annotation_survives(value):
    sch = schedule(original := matmul())
    sch.annotate("C", 'key"\n', value)
    for form in ["python", "json"]:
        replay = verify_trace_roundtrip(sch, original, text_format=form)
        assert replay.get(replay.get_block("C")).attrs == {'key"\n': value}


def test_a_symbolic_factor_survives():
    n, m = te.size_var("n"), te.size_var("m")
    A = te.placeholder((n, m), name="A")
    sch = schedule(original := te.create_prim_func([A, te.compute((n * m,), lambda i: A[i // m, i % m], name="B")]))
    sch.split(sch.get_loops("B")[0], [n, m])
    assert 'sch.size("m")' in sch.trace.as_python()[-1]
    assert_computes(sch, original, np.ravel, shapes=[(3, 5), (15,)])


def test_the_stored_trace():
    sch = schedule(original := matmul_relu(8, 12, 10))
    Trace.apply_json_to_schedule(STORED, sch)
    assert sch.trace.as_json() == STORED
    assert block_names(sch)[-4:] == ["Y_init", "A_local", "Y_update", "C"]
    assert_computes(sch, original, relu_of_product)


def test_older_traces_have_fewer_attributes_and_numbers_for_flags():
    steps = [["GetBlock", [], ["C", "main"], ["b0"]], ["GetLoops", ["b0"], [], ["l1", "l2", "l3"]]]
    steps += [["Split", ["l1", "None", 2], [], ["l4", "l5"]], ["Fuse", ["l2", "l3"], [1], ["l6"]]]
    sch = schedule(matmul())
    Trace.apply_json_to_schedule([steps, []], sch)
    assert loops_of(sch, "C") == "i_0:4 i_1:2 j_k_fused:130"


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ("[[], []]", "json.loads"),
        ({}, r"not \[instructions, decisions\]"),
        ([[["Parallel", ["l0"], [], []]], []], "(?s)instruction 0.*not a handle that an earlier instruction made"),
        ([[["__init__", [], [], []]], []], "no instruction '__init__'"),
        ([[["GetBlock", [], ["C"], ["b0"]]] * 2, []], "(?s)instruction 1.*not a new name"),
        ([[["GetBlock", [], ["C"], ["b0"]]], [[0, 1]]], "not the index of a sampling instruction"),
        ([[["Reorder", nested(5000), [], []]], []], "nested more than 64 deep"),
        ([[["EnterPostproc", [], [], []]] * 100_001, []], "more than 100000 instructions"),
    ],
    ids=range(8),
)
def test_malformed_json(document, message):
    with pytest.raises(FormatError, match=message):
        Trace.from_json(document)


def _slots(value):
    for key, item in enumerate(value) if isinstance(value, list) else value.items() if isinstance(value, dict) else ():
        yield value, key
        yield from _slots(item)


JUNK = [None, True, -1, 0, 3, 2**63, 10**400, 1.5, float("nan"), "", "b0", "l2", "v4", "None", '"C"', "1 + 1", [], [[]]]
JUNK += [{}, {"add": [1]}, {"floordiv": [1, 0]}, {"size": "n"}, {"float": "x"}, {"index_map": [2, ["i0"]]}, *KINDS]


def test_damaged_json_is_replayed_or_refused_and_never_evaluated(monkeypatch):
    original, rng, replayed = matmul_relu(8, 12, 10), random.Random(0), 0
    for _ in range(300):
        document = copy.deepcopy(STORED)
        holder, key = rng.choice(list(_slots(document)))
        if rng.random() < 0.2:
            del holder[key]
        else:
            holder[key] = rng.choice(JUNK if rng.random() < 0.2 else JUNK[: -len(KINDS)])
        sch = tir.Schedule(original)
        with monkeypatch.context() as patch:
            for name in ["eval", "exec", "compile"]:
                patch.setattr(builtins, name, None)
            try:
                Trace.apply_json_to_schedule(document, sch)
                replayed += 1
            except (FormatError, ScheduleError):
                assert sch.trace.insts == []
    assert 0 < replayed < 100
