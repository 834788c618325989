"""The long run of the schedule fuzzers, which the tests run for a few seeds.

    python benchmarks/fuzz_schedules.py [--api te|tir|tangles|gpu|gpu-rules] [--first SEED] [--count N]

`tangles` tries every block primitive on awkward programs, `gpu` runs thread-bound schedules on OpenCL, and
`gpu-rules` does so for the automatic ones. Each runs only when it is named.
To see one failure in full, give its seed and a count of 1.
"""

import argparse
import importlib
import os
import pathlib
import sys
import tempfile
import time
import traceback

sys.path.insert(0, str(pathlib.Path(__file__).resolve().parent.parent / "tests"))

FUZZERS = {"te": "te_schedules", "tir": "tir_schedules", "tangles": "tir_tangles", "gpu": "gpu_schedules"}
FUZZERS |= {"gpu-rules": "gpu_automatic"}
REPORT_EVERY = 500


def fuzz(api, seeds):
    """Run one fuzzer, print each failure and the running totals, and return how many seeds failed."""
    run = importlib.import_module(f"fuzzing.{FUZZERS[api]}").run
    accepted = refused = failures = 0
    for done, seed in enumerate(seeds, 1):
        try:
            taken, turned_down = run(seed)
            accepted, refused = accepted + taken, refused + turned_down
        except Exception as fault:
            failures += 1
            summary = f"{type(fault).__name__}: {' '.join(str(fault).split())[:200]}"
            print(f"{api} seed {seed}:", traceback.format_exc() if len(seeds) == 1 else summary, flush=True)
        if done % REPORT_EVERY == 0 or done == len(seeds):
            print(
                f"{api}: {done} schedules, {failures} failed; {accepted} of {accepted + refused} steps accepted "
                f"({accepted / max(accepted + refused, 1):.1%}); {time.process_time():.0f} s of CPU",
                flush=True,
            )
    return failures


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--api", choices=FUZZERS, help="only this one")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=10_000, help="schedules for each API")
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.count)
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TENLOOM_CACHE"] = cache
        return sum(fuzz(api, seeds) for api in ([options.api] if options.api else ["te", "tir"]))


if __name__ == "__main__":
    sys.exit(bool(main()))
