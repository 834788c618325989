"""`tenloom profile`."""

from typing import Annotated, Any

import typer

from tenloom.base import progress
from tenloom.base.text import counted, duration_text
from tenloom.cli import options
from tenloom.cli.models import inputs_for, open_model, shapes_text
from tenloom.cli.output import print_json, print_table, reporting, say
from tenloom.runtime.peak import peak_gflops
from tenloom.target.machine import thread_count


def _rates(seconds: float, operations: int, peak: float) -> dict[str, Any]:
    gflops = operations / seconds / 1e9 if operations and seconds else None
    return {"seconds": seconds, "operations": operations, "gflops": gflops, "share_of_peak": gflops and gflops / peak}


def _cells(rates: dict[str, Any], total: float) -> list[str]:
    speed = [f"{rates['gflops']:.1f}", f"{rates['share_of_peak']:.0%}"] if rates["gflops"] else ["", ""]
    return [duration_text(rates["seconds"]), f"{rates['seconds'] / total:.1%}" if total else "", *speed]


def profile(
    model: options.ModelName,
    top: Annotated[int | None, typer.Option(min=1, help="List only this many layers, the slowest first.")] = None,
    runs: Annotated[int, typer.Option(min=1, help="Each time is the median of this many runs.")] = 20,
    files: options.InputFiles = None,
    size: options.Sizes = None,
    threads: options.Threads = None,
    shape: options.Shapes = None,
    value: options.Values = None,
    target: options.TargetName = None,
    records: options.Records = None,
    as_json: options.AsJson = False,
) -> None:
    """Time each kernel of a model, and set its rate against this machine's measured peak."""
    with reporting():
        compiled = open_model(model, shape, value, target, records, threads).model
        inputs, threads = inputs_for(compiled, files, size, 0, timed=True), threads or thread_count()
        progress.report("measuring the peak", 0, 1)
        peak = peak_gflops(threads)
        progress.report("measuring the peak", 1, 1)
        layers = compiled.profile(inputs, runs)
        total = _rates(sum(each.seconds for each in layers), sum(each.operations for each in layers), peak)
        listed = sorted(layers, key=lambda each: -each.seconds)[:top] if top else layers
        entries = [each._asdict() | _rates(each.seconds, each.operations, peak) for each in listed]
        shapes = {name: array.shape for name, array in inputs.items()}

        if as_json:
            setting = {"model": model, "shapes": shapes, "threads": threads, "peak_gflops": peak}
            print_json({**setting, **total, "layers": entries})
            return
        rows = [
            [each["name"], ", ".join(each["operators"]), each["result"], *_cells(each, total["seconds"])]
            for each in entries
        ]
        rows.append([f"all {len(layers)} layers", "", "", *_cells(total, total["seconds"])])
        headings = "layer", "operators", "result", "time", "of all", "GFLOP/s", "of peak"
        print_table(f"{model} on {shapes_text(shapes)}", headings, rows, words=3)
        say(f"The peak is {peak:.0f} GFLOP/s of float32 on {counted(threads, 'thread')}, measured just now.")
