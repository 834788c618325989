"""Streams that are written or edited by hand: what they compute, how long they take, and what is wrong with them."""

import dataclasses
import itertools
from pathlib import Path

import numpy as np
import pytest
from support.accelerator import build, convolution, elementwise, random_inputs, verify

import tenloom
from tenloom import vta
from tenloom.vta import simulator

SAMPLE = (Path(__file__).parent / "format_1.vta").read_text()


def sample_arrays():
    return np.array([[1, 2], [3, 4]], "int8"), np.array([[5, 6], [-7, 100]], "int8"), np.full((3, 2), 77, "int8")


def test_the_stored_sample_takes_the_cycles_that_are_worked_out_here():
    x, w, y = sample_arrays()
    simulator.clear_stats()
    with vta.Environment(TARGET="tsim"):
        simulator.run(SAMPLE, x, w, y)
    np.testing.assert_equal(y, (np.pad(x, [(0, 1), (0, 0)]).astype(int) @ w.T - 1).astype("int8"))
    # The bus carries 2 bytes a cycle, so an instruction arrives every 8. A copy starts 10 cycles late.
    units = simulator.timeline(SAMPLE).units
    assert {name: [each[:3] for each in lane] for name, lane in units.items()} == {
        "load": [(8, 8 + 10 + 2 + 1, "load inp"), (21, 21 + 10 + 2, "load wgt")],
        "compute": [
            (24, 24 + 10 + 2, "load uop"), (36, 36 + 3 + 4, "reset"), (43, 50, "gemm"), (50, 57, "alu"),
            (64, 70, "stall"), (70, 71, "finish"),
        ],
        "store": [(56, 57, "stall"), (57, 57 + 10 + 3, "store")],
    }  # fmt: skip
    assert simulator.stats() == {
        "inp_load_nbytes": 4, "wgt_load_nbytes": 4, "acc_load_nbytes": 0, "uop_load_nbytes": 4, "out_store_nbytes": 6,
        "gemm_counter": 3, "alu_counter": 3, "cycle_count": 71,
        "load_busy_cycles": 25, "load_stall_cycles": 0, "load_busy_percent": 35,
        "compute_busy_cycles": 34, "compute_stall_cycles": 6, "compute_busy_percent": 47,
        "store_busy_cycles": 13, "store_stall_cycles": 1, "store_busy_percent": 18,
        "gemm_busy_cycles": 3, "gemm_busy_percent": 4,
    }  # fmt: skip


def test_a_second_virtual_thread_hides_the_copies():
    cycles = {}
    for name, threads in itertools.product(("convolution", "sum"), (1, 2)):
        if name == "sum":
            (s, args), reference = elementwise(lambda a, b: a + b, (64, 16), tile=8, threads=threads), np.add
        else:
            s, args, reference = convolution((6, 6), (1, 4, 4), tile=(1, 2, 6, 6, 1), threads=threads)
        with vta.Environment(TARGET="tsim"):
            cycles[name, threads] = verify(build(s, args), args, reference)["cycle_count"]
    assert cycles["convolution", 2] < 0.7 * cycles["convolution", 1]
    assert cycles["sum", 2] < 0.9 * cycles["sum", 1]


def without(program, *removed):
    instructions = list(program.instructions)
    for position, side, unit in removed:
        kept = tuple(each for each in getattr(instructions[position], side) if each != unit)
        instructions[position] = instructions[position]._replace(**{side: kept})
    return dataclasses.replace(program, instructions=tuple(instructions))


def test_every_token_is_needed_and_its_removal_is_caught():
    s, args, _ = convolution((4, 4), (1, 2, 2), tile=(1, 1, 2, 4, 1), threads=2)
    [program] = vta.programs(build(s, args))
    numbered, pairs = list(enumerate(program.instructions)), []
    for giver, taker in itertools.permutations(("load", "compute", "store"), 2):
        pushes = [(at, "push", taker) for at, each in numbered if each.unit == giver and taker in each.push]
        pops = [(at, "pop", giver) for at, each in numbered if each.unit == taker and giver in each.pop]
        pairs += zip(pushes, pops, strict=True)
    assert len(pairs) > 16
    arrays = random_inputs(args)
    for push, pop in pairs:
        for removed, error in (
            ([push], vta.DeadlockError),
            ([pop], vta.StreamError),
            ([push, pop], vta.MissingTokenError),
        ):
            with pytest.raises(error):
                simulator.run(without(program, *removed), *arrays)
    np.testing.assert_equal(arrays, random_inputs(args))


@pytest.mark.parametrize(
    ("old", "new", "error", "message"),
    [
        (" pop=load", "", vta.MissingTokenError, r"from the load unit to the compute unit(?s:.*)instruction 4: GEMM"),
        ("FINISH pop=store", "FINISH", vta.MissingTokenError, "before the results are stored"),
        ("; a third", "push=compute,compute ;", vta.MissingTokenError, "is missing"),
        ("imm=-1 push=store", "imm=-1 push=store,load", vta.MissingTokenError, "load unit never takes"),
        (" push=store", "", vta.DeadlockError, "The store unit waits for a token from the compute unit"),
        ("pop=compute push", "pop=load push", vta.StreamError, "no neighbour named 'load'"),
        ("FINISH pop=store", "NOP pop=store", vta.StreamError, "one FINISH"),
        ("STORE sram=0", "STORE sram=16383", vta.StreamError, "blocks 16383 to 16385 of the accumulator"),
        ("dram=0 rows=1 width=3", "dram=1 rows=1 width=3", vta.StreamError, "block 3 of y, which has 3"),
        ("reset uop=0", "reset uop=1", vta.StreamError, "never loaded"),
        ("src=0,1", "src=0,-1", vta.StreamError, "blocks -2 to 0 of the input"),
        ("reset uop=0 count=1 loops=1,3", "reset uop=0 count=1 loops=99999,99999", vta.StreamError, "steps"),
        ("ALU add", "ALU xor", vta.StreamError, "The ALU has"),
        ("tensor=w", "tensor=v", vta.StreamError, "no tensor v"),
        (".vta 1", ".vta 2", tenloom.FormatError, "that this release reads"),
        ("imm=-1", "imm=one", tenloom.FormatError, "(?s)line 12.*not a number"),
        ("rows=2 ", "", tenloom.FormatError, "LOAD needs rows"),
        ("x int8 4", "x int8 6", tenloom.ArgumentError, "x must be a contiguous array of 6 int8"),
    ],
)
def test_a_faulty_listing(old, new, error, message):
    assert SAMPLE.count(old) == 1
    with pytest.raises(error, match=message):
        simulator.run(SAMPLE.replace(old, new), *sample_arrays())


def test_a_full_queue_holds_up_the_fetch():
    waiting = "LOAD inp sram=0 tensor=- dram=0 rows=0 width=1 stride=0"
    for count, outcome in ((512, None), (513, vta.DeadlockError)):
        lines = [".vta 1", f"{waiting} pop=compute", *[waiting] * (count - 1), "NOP push=load", "FINISH"]
        if outcome is None:
            assert len(simulator.timeline("\n".join(lines)).units["load"]) == count + 1
        else:
            with pytest.raises(outcome):
                simulator.run("\n".join(lines))


def test_a_listing_reads_back_as_itself():
    [program] = vta.programs(build(*convolution(threads=2)[:2]))
    again = vta.Program.parse(str(program))
    assert (again.instructions, again.uops, again.tensors) == (program.instructions, program.uops, program.tensors)


@pytest.mark.parametrize("seed", range(4))
def test_random_sweeps_equal_one_step_at_a_time(seed):
    rng, blocks = np.random.default_rng(seed), 12
    x, w = rng.integers(-128, 128, (blocks, 2, 4), "int8"), rng.integers(-128, 128, (blocks, 4, 4), "int8")
    start, uops = rng.integers(-9, 9, (blocks, 2, 4), "int32"), rng.integers(0, 4, (8, 3))
    lines = [".vta 1", ".machine LOG_BATCH=1 LOG_BLOCK=2"]
    lines += [f".tensor {name} {each.dtype} {each.size}" for name, each in zip("xwsy", (x, w, start, x), strict=True)]
    lines += [f".uop {dst} {src} {wgt}" for dst, src, wgt in uops]
    for buffer, name, width in (("inp", "x", blocks), ("acc", "s", blocks), ("uop", "uops", 8), ("wgt", "w", blocks)):
        lines.append(f"LOAD {buffer} sram=0 tensor={name} dram=0 rows=1 width={width} stride=0")
    lines[-1] += " push=compute"
    lines.append("NOP pop=load")
    acc = start.copy()
    for op in rng.choice(["gemm", "gemm", "add", "max", "min", "mul"], 12):
        first, count, loops, steps = (
            rng.integers(4),
            rng.integers(1, 5),
            rng.integers(1, 4, 2),
            rng.integers(0, 3, (3, 2)),
        )
        fields = [
            f"{name}={a},{b}" for name, (a, b) in zip(("loops", "dst", "src", "wgt"), (loops, *steps), strict=True)
        ]
        lines.append(f"{'GEMM' if op == 'gemm' else f'ALU {op}'} uop={first} count={count} {' '.join(fields)}")
        for i, j, uop in itertools.product(*map(range, loops), uops[first : first + count]):
            dst, src, wgt = uop + steps @ (i, j)
            if op == "gemm":
                acc[dst] += x[src].astype("int32") @ w[wgt].T
            else:
                acc[dst] = {"add": np.add, "max": np.maximum, "min": np.minimum, "mul": np.multiply}[op](
                    acc[dst], acc[src]
                )
    lines += ["NOP push=store", f"STORE sram=0 tensor=y dram=0 rows=1 width={blocks} stride=0 pop=compute push=compute"]
    y = np.empty_like(x)
    simulator.run("\n".join([*lines, "FINISH pop=store"]), x, w, start, y)
    np.testing.assert_equal(y, acc.astype("int8"))
