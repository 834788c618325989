"""Measures what seeing a network's schedules costs: keeping their record, and writing their page.

python benchmarks/views.py [NETWORK]
"""

import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import tenloom
from tenloom import relay
from tenloom.relay import testing

TURNS = 3


def cold_build(network, *, recording):
    """Returns the model, and the seconds that it takes to build with an empty cache."""
    graph, params = network
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TENLOOM_CACHE"] = cache
        with tenloom.PassContext(opt_level=3, config={"te.keep_schedule_record": recording}):
            start = time.perf_counter()
            model = relay.build(graph, params=params)
            return model, time.perf_counter() - start


def report(what, value, most, unit):
    print(f"{what:<22}{value:6.1f} {unit:<3} target: at most {most}{'' if value <= most else '  MISSED'}")
    return value <= most


def main(name="mobilenet"):
    network = testing.network(name)
    model, _ = cold_build(network, recording=False)  # The first build also loads LLVM.
    pairs = [[cold_build(network, recording=on)[1] for on in (False, True)] for _ in range(TURNS)]
    print(f"{name} builds in {statistics.median(plain for plain, _ in pairs):.2f} s")
    added = 100 * (statistics.median(recorded / plain for plain, recorded in pairs) - 1)

    with tempfile.TemporaryDirectory() as folder:
        os.environ["TENLOOM_CACHE"], path = folder, Path(folder, "page.html")
        start = time.perf_counter()
        tenloom.view(model, path)
        seconds, megabytes = time.perf_counter() - start, path.stat().st_size / 1e6
    met = [
        report("recording adds", added, 10, "%"),
        report("writing the page", seconds, 20, "s"),
        report("the page's size", megabytes, 10, "MB"),
    ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
