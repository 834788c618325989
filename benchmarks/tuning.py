"""What tuning costs and what it gains. Run it on a machine that is doing nothing else.

    python benchmarks/tuning.py rate                  checked trials a second on a 256x256x256 matmul
    python benchmarks/tuning.py kernels [SHAPE...]    each standard matmul and convolution, beside its peer
    python benchmarks/tuning.py model [NAME]          a network of networks.py, by default resnet50
    python benchmarks/tuning.py metaschedule PYTHON   best speed against seconds, beside TVM's MetaSchedule

`--seconds` changes the budget of each search. PYTHON is that of an environment of its own, made with
`pip install apache-tvm==0.27.* apache-tvm-ffi==0.1.14.post1 xgboost-cpu cloudpickle psutil pytest scipy tornado`.
"""

import argparse
import contextlib
import functools
import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import networks
import numpy as np
import psutil

import tenloom
from tenloom.cli.measure import measure_kernel, race
from tenloom.cli.workloads import FAMILIES, constant_shape
from tenloom.target.machine import host

TURNS = 15

METASCHEDULE = """
import sys, tvm
from tvm import te
from tvm.s_tir import meta_schedule

folder, (size, cores) = sys.argv[1], map(int, sys.argv[2:])
A, B, k = te.placeholder((size, size)), te.placeholder((size, size)), te.reduce_axis((0, size))
C = te.compute((size, size), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k))
target = tvm.target.Target({"kind": "llvm", "mcpu": tvm.target.codegen.llvm_get_system_cpu(), "num-cores": cores})
open(folder + "/started", "w").close()
# Its builders spend most of their usual time-out on imports.
options = {"builder": meta_schedule.builder.LocalBuilder(timeout_sec=600), "num_trials_per_iter": 16, "seed": 1}
meta_schedule.tune_tir(te.create_prim_func([A, B, C]), target, folder, 100_000, **options)
"""


def rate(options):
    result = tenloom.tune(FAMILIES["matmul"].case("256x256x256").program(), options.seconds or 20)
    print(f"{result}\n{len(result.trials) / result.seconds:.1f} checked trials a second on {host().cores} cores")


def kernels(options):
    """Each winner's choices are shown, since one that keeps winning belongs in the rules."""
    threads, ratios, gains = host().cores, [], []
    print(f"{'':26}{'trials':>7}{'/default':>9}{'/peer':>7}  choices")
    for family in ("matmul", "conv2d"):
        for shape in FAMILIES[family].standard:
            if options.names and shape not in options.names:
                continue
            case = FAMILIES[family].case(shape)
            result = tenloom.tune(case.program(), options.seconds or 30)
            arrays = [np.random.default_rng(0).random(constant_shape(each), np.float32) for each in case.fixed()]
            calls = [functools.partial(tenloom.kernel(case.program(), records=each), *arrays) for each in (result, [])]
            choices = result.winners[0].choices
            gains.append(race(*calls, threads, 3 * TURNS)[2] if choices else 1)
            ratios.append(measure_kernel(family, shape, case, tenloom.Target("llvm"), result, threads, TURNS).ratio)
            row = f"{family + ' ' + shape:26}{len(result.trials):7}{gains[-1]:9.2f}{ratios[-1]:7.2f}"
            print(f"{row}  {choices or 'the default'}", flush=True)
    print(f"{'geometric mean':33}{statistics.geometric_mean(gains):9.2f}{statistics.geometric_mean(ratios):7.2f}")


def model(options):
    for name in options.names or ["resnet50"]:
        path, inputs = networks.network_path(name), networks.example_inputs(name)
        shapes = {key: array.shape for key, array in inputs.items()}
        result = tenloom.tune(path, options.seconds or 300, shapes=shapes)
        for winner in result.winners:
            print(f"{winner.seconds * 1e6:8.0f} us {winner.speedup:5.2f}  {winner.name}  {winner.choices or ''}")
        tuned, default = (tenloom.compile(path, shapes, records=each) for each in (result, []))
        tenloom.check(tuned, inputs)
        calls = [functools.partial(each.run, inputs) for each in (tuned, default)]
        seconds, default_seconds, gain = race(*calls, host().cores, 3 * TURNS)
        print(f"{name}, kernel by kernel: {result}")
        print(f"{name}, whole: {default_seconds * 1e3:.2f} ms, tuned {seconds * 1e3:.2f} ms, a gain of {gain - 1:.1%}")


def _our_trials(args, seconds):
    trials, start = [], time.monotonic()
    tenloom.tune(args, seconds, on_trial=lambda each: trials.append((time.monotonic() - start, each.seconds)))
    return trials


def _their_trials(python, size, seconds):
    """Return when each trial reached MetaSchedule's database, counted from after its imports, and its time."""
    trials = []
    with tempfile.TemporaryDirectory() as folder, open(Path(folder, "output"), "w+") as output:
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        environment["TVM_NUM_THREADS"] = str(host().cores)  # By default it takes half of them.
        command = [python, "-c", METASCHEDULE, folder, str(size), str(host().cores)]
        search, start = subprocess.Popen(command, env=environment, stdout=output, stderr=output), None
        database = Path(folder, "database_tuning_record.json")
        try:
            while start is None or time.monotonic() < start + seconds:
                time.sleep(0.5)
                if search.poll() is not None:
                    raise SystemExit(f"MetaSchedule stopped:\n{Path(output.name).read_text()[-2000:]}")
                start = start or (time.monotonic() if Path(folder, "started").exists() else None)
                for line in database.read_text().split("\n")[len(trials) : -1] if database.exists() else ():
                    trials.append((time.monotonic() - start, statistics.mean(json.loads(line)[1][1])))
        finally:
            if search.poll() is None:
                for process in [*psutil.Process(search.pid).children(recursive=True), search]:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        process.kill()
            search.wait()
    return trials


def metaschedule(options):
    """Each side's speeds are those that it measured itself."""
    if len(options.names) != 1:
        raise SystemExit("give the Python of an environment that has apache-tvm")
    size, seconds = options.size, options.seconds or 600
    case = FAMILIES["matmul"].case(f"{size}x{size}x{size}")
    peer = measure_kernel("matmul", "", case, tenloom.Target("llvm"), None, host().cores, TURNS)
    sides = {
        "Tenloom": _our_trials(case.program(), seconds),
        "MetaSchedule": _their_trials(*options.names, size, seconds),
    }
    print(
        f"matmul {size}x{size}x{size}, best GFLOP/s (trials). {peer.peer}: {case.flops / peer.peer_seconds / 1e9:.1f}"
    )
    print(f"{'seconds':>8}" + "".join(f"{side:>18}" for side in sides))
    for mark in [*(each for each in (3, 10, 30, 60, 120, 300, 600, 1800) if each < seconds), seconds]:
        cells = []
        for trials in sides.values():
            times = [each or np.inf for when, each in trials if when <= mark]
            cells.append(f"{case.flops / min(times) / 1e9:.1f} ({len(times)})" if times else "-")
        print(f"{mark:8g}" + "".join(f"{cell:>18}" for cell in cells))


if __name__ == "__main__":
    parts = {each.__name__: each for each in (rate, kernels, model, metaschedule)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--seconds", type=float)
    parser.add_argument("--size", type=int, default=1024, help="of the matmul that MetaSchedule tunes")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TENLOOM_CACHE"] = cache  # Candidates that were compiled before would flatter the figures.
        parts[given.part](given)
