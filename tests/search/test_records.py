"""The file of records, and which record a kernel takes from it."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support.tuning import matmul, winner_for

import tenloom
from tenloom import FormatError, Records, Target, te
from tenloom.search.automatic import AutomaticSpace
from tenloom.search.records import Outcome, append_record, read_records
from tenloom.search.workloads import workload_of, workload_of_function

SAMPLE = Path(__file__).with_name("format_1.jsonl")
SAMPLE_TARGET = "llvm -mtriple=x86_64-linux-gnu -mcpu=haswell -num-cores=2"


def space_for(target="llvm", args=None):
    target = Target(target)
    return AutomaticSpace(args or matmul(64, 64, 64), target.machine, target.model)


def taken(records, target="llvm", args=None):
    """The record that a matmul uses, after checking that its schedule is that record's."""
    records = Records(records)
    schedule = tenloom.auto_schedule(args or matmul(64, 64, 64), target, records=records)
    [(_, record)] = records.used
    if record and record.trace and args is None:
        assert schedule.trace == te.Trace.from_json(record.trace)
    return record


def test_the_first_format_still_loads_and_gives_the_same_program():
    records = read_records(SAMPLE)
    assert [(each.outcome, each.winner) for each in records] == [("ok", False), ("wrong", False), ("ok", True)]
    assert records[-1].speedup == pytest.approx(1.25)
    assert taken(SAMPLE, SAMPLE_TARGET).origin == f"{SAMPLE}:3"
    args = matmul(64, 64, 64)
    tenloom.check(tenloom.build(tenloom.auto_schedule(args, SAMPLE_TARGET, records=SAMPLE), args))
    assert [json.loads(line) for line in SAMPLE.read_text().splitlines()] == [each.to_json() for each in records]


def test_a_workload_is_known_by_its_structure_and_not_by_its_names():
    def key(*shape, constant=False, **options):
        _, b, c = matmul(*shape, **options)
        return workload_of([c], [b] if constant else [])

    usual = key(64, 64, 64)
    assert key(64, 64, 64, names="xyz") == usual
    others = [key(64, 64, 65), key(64, 64, 64, dtype="int32"), key(64, 64, 64, constant=True), key(te.var("m"), 64, 64)]
    assert len({usual.key, *(each.key for each in others)}) == 5
    assert [each.family == usual.family for each in others] == [True, False, True, True]
    assert key(te.var("rows"), 64, 64) == others[-1]

    a, b, _ = matmul(64, 64, 64)
    k = te.reduce_axis((0, 64))
    assert workload_of([te.compute((64, 64), lambda i, j: te.sum(a[i, k] * b[j, k], k))]).key != usual.key
    assert workload_of([te.compute((64, 64), lambda i, j: te.max(a[i, k] * b[k, j], k))]).key != usual.key
    loops = [workload_of_function(te.create_prim_func(each)) for each in (matmul(), matmul(names="xyz"), matmul(38))]
    assert loops[0] == loops[1] != loops[2]


def test_a_record_fits_the_same_program_under_other_names():
    args = matmul(64, 64, 64, names=["left", "right", "product"])
    winner = winner_for(space_for())
    assert taken([winner], args=args) == winner
    assert tenloom.lower(tenloom.auto_schedule(args, records=[winner]), args).script() != (
        tenloom.lower(tenloom.auto_schedule(args), args).script()
    )


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: b"\xef\xbb\xbf" + text,
        lambda text: text.replace(b"\n{", b"\n\xef\xbb\xbf{"),
        lambda text: b"\n\n" + text.replace(b"\n", b"  \n\t\n"),
        lambda text: "# café\n".encode("latin-1") + text.replace(b"\n", b"\n  # tuned on Monday\n"),
        lambda text: text.rstrip(),
    ],
    ids=["crlf", "bom", "joined", "blank", "comments", "unended"],
)
def test_a_file_as_editors_save_it_reads_the_same_and_can_be_added_to(change, tmp_path):
    path, clean = tmp_path / "log", read_records(SAMPLE)
    path.write_bytes(change(SAMPLE.read_bytes()))
    assert read_records(path) == clean
    append_record(path, clean[0])
    assert read_records(path) == [*clean, clean[0]]


def altered(**changes):
    return json.dumps({**read_records(SAMPLE)[0].to_json(), **changes}).encode()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (altered()[:90], "cut short"),
        (b'{"input": ["llvm", "mm", [64], {}], "version": 0.2}', "not a tuning record"),
        (b"\xff\xfe\x00", "not JSON"),
        (b"[" * 100_000, "not JSON"),
        (altered(version=2), "version 2"),
        (altered(seconds=float("nan")), "seconds"),
        (altered(seconds=None), "seconds"),
        (altered(seconds=-1), "seconds"),
        (altered(choices={"a": "b"}), "choices"),
        (altered(outcome=["ok"]), "outcome"),
        (altered(workload={"key": 1}), "workload"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_torn_or_foreign_line_is_named_and_the_rest_loads(line, cause, tmp_path):
    first, *rest = SAMPLE.read_bytes().splitlines()
    (tmp_path / "log").write_bytes(b"\n".join([first, b"", line, *rest]))
    with pytest.warns(UserWarning, match=f"log, line 3, is skipped: .*{cause}") as warned:
        assert read_records(tmp_path / "log") == read_records(SAMPLE)
    assert len(warned) == 1


def test_another_kind_of_file_is_refused_and_left_alone(tmp_path):
    path = tmp_path / "notes.txt"
    path.write_text("shopping list\n")
    with pytest.raises(FormatError, match=r"notes\.txt is not a file of tuning records"):
        tenloom.tune(matmul(), trials=1, records=path)
    assert path.read_text() == "shopping list\n"
    with pytest.raises(FileNotFoundError):
        tenloom.kernel(matmul(), records=tmp_path / "absent.jsonl")


def test_writers_never_mix_their_lines(tmp_path):
    source = """
import dataclasses, sys
from tenloom.search.records import append_record, read_records
record = dataclasses.replace(read_records(sys.argv[1])[0], message=sys.argv[3] * 70_000)
print(flush=True)
input()
for _ in range(100):
    append_record(sys.argv[2], record)
"""
    command = [sys.executable, "-c", source, SAMPLE, tmp_path / "log"]
    writers = [subprocess.Popen([*command, each], stdin=subprocess.PIPE, stdout=subprocess.PIPE) for each in "ab"]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.write(b"\n")
        writer.stdin.flush()
    for writer in writers:
        writer.communicate(timeout=120)
    assert (
        sorted(each.message for each in read_records(tmp_path / "log")) == ["a" * 70_000] * 100 + ["b" * 70_000] * 100
    )


def test_the_fastest_is_taken_from_a_file_a_list_or_an_iterator(tmp_path):
    trials = [replace(winner_for(space_for(), cost, at), winner=False) for at, cost in enumerate([0.3, 0.1, 0.2])]
    for trial in trials:
        append_record(tmp_path / "log", trial)
    assert (
        taken(tmp_path / "log") == taken(trials) == taken(iter(trials)) == taken([str(tmp_path / "log")]) == trials[1]
    )


def test_a_record_of_another_target_is_not_applied():
    targets = "llvm -mtriple=aarch64-linux-gnu -num-cores=2", SAMPLE_TARGET
    arm, x86 = (winner_for(space_for(target), seconds) for target, seconds in zip(targets, (0.1, 0.9), strict=True))
    assert (taken([arm, x86], SAMPLE_TARGET), taken([arm, x86], targets[0])) == (x86, arm)
    assert taken([arm, x86], SAMPLE_TARGET.replace("=2", "=8")) is None
    assert taken([arm, x86], f"{SAMPLE_TARGET} -model=laptop") is None


def test_the_latest_winner_stands_over_trials_and_nothing_found_wrong_is_taken():
    old, new = (replace(winner_for(space_for(), 0.5, at), time=at, program=str(at)) for at in range(2))
    lucky = replace(winner_for(space_for(), 0.01, 2), winner=False, time=5)
    assert taken([new, old, lucky]) == new
    assert taken([new, old, replace(new, winner=False, outcome=Outcome.WRONG)]) == old
    assert taken([replace(lucky, outcome=Outcome.WRONG)]) is None


def test_a_record_that_cannot_be_replayed_leaves_the_default_with_a_warning():
    winner = winner_for(space_for())
    for trace in ({"format": "other"}, {**winner.trace, "steps": winner.trace["steps"] + [{"do": "cache_read"}]}):
        with pytest.warns(UserWarning, match="does not use its record"):
            assert taken([replace(winner, trace=trace)]) is None


def test_entered_records_reach_kernels_until_the_block_ends():
    winner, args = winner_for(space_for()), matmul(64, 64, 64)
    with Records(winner) as records:
        kernel = tenloom.kernel(args, name="product")
        tenloom.kernel(matmul(3, 3, 3), name="small")
        tenloom.auto_schedule(args, records=[])
    tenloom.auto_schedule(args)
    assert list(map(str, records.used)) == ["product: a record, 2.00 times as fast as the default", "small: no record"]
    a, b = np.random.default_rng(0).integers(-9, 9, (2, 64, 64)).astype("f")
    kernel(a, b, c := np.full((64, 64), np.nan, "f"))
    np.testing.assert_array_equal(c, a @ b)
