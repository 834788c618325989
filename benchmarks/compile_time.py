"""Times `tenloom.compile` from an empty cache, each time in a new process, beside another checkout if one is given.

    python benchmarks/compile_time.py [--against CHECKOUT] [--repeats N] [MODEL...]

A model is a file, or a name from `networks.py`. Python's bytecode is cached, as it is in an installed package.
Importing `tenloom` and `onnx` is timed apart. The target is 2.5 times as fast as commit 364947a in geometric mean.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import networks

MODELS = "resnet18", "resnet50", "mobilenet_v2", "minilm", "vit_small", networks.WHISPER

TIMED = """
import os, sys, time
start = time.perf_counter()
import onnx
from tenloom import compile
imported, used = time.perf_counter(), sum(os.times()[:4])
compile(sys.argv[1])
print(imported - start, time.perf_counter() - imported, sum(os.times()[:4]) - used)
"""


class Seconds(NamedTuple):
    importing: float
    compiling: float
    cpu: float  # Of compiling, on all threads and processes.


def timed(checkout, model, bytecode):
    with tempfile.TemporaryDirectory() as cache:
        settings = {"PYTHONPATH": str(checkout / "src"), "TENLOOM_CACHE": cache, "PYTHONPYCACHEPREFIX": bytecode}
        environment = os.environ | settings | {"PYTHONDONTWRITEBYTECODE": ""}
        output = subprocess.check_output([sys.executable, "-P", "-c", TIMED, model], env=environment, text=True)
    return Seconds(*map(float, output.split()))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--against", type=Path, help="the root of another checkout")
    parser.add_argument("--repeats", type=int, default=3, help="the quickest counts")
    options = parser.parse_args()
    paths = [Path(each) if Path(each).is_file() else networks.network_path(each) for each in options.models]
    checkouts, gains = [Path(__file__).parents[1], *filter(None, [options.against])], []
    print(
        "| Model | Importing | Compiling | CPU time |",
        *["Other: compiling | CPU time | Speed-up |"] * len(checkouts[1:]),
    )
    print("|---" * (1 + 3 * len(checkouts)) + "|")
    with tempfile.TemporaryDirectory() as bytecode:
        for checkout in checkouts:
            timed(checkout, paths[0], bytecode)
        for path in paths:
            rounds = [[timed(each, path, bytecode) for each in checkouts] for _ in range(options.repeats)]
            ours, *others = (Seconds(*map(min, zip(*runs, strict=True))) for runs in zip(*rounds, strict=True))
            cells = [f"{seconds:.2f} s" for seconds in ours]
            for other in others:
                whole = (other.importing + other.compiling) / (ours.importing + ours.compiling)
                gains.append((other.compiling / ours.compiling, whole))
                cells += f"{other.compiling:.2f} s", f"{other.cpu:.2f} s", f"{gains[-1][0]:.2f}"
            print("|", " | ".join([path.stem, *cells]), "|", flush=True)
    if gains:
        alone, whole = map(statistics.geometric_mean, zip(*gains, strict=True))
        print(f"\nSpeed-up in geometric mean: {alone:.2f}, or {whole:.2f} with the imports")


if __name__ == "__main__":
    main()
