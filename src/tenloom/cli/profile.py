"""`tenloom profile`."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tenloom.base import progress
from tenloom.base.text import counted, duration_text, shortened
from tenloom.cli import options
from tenloom.cli.arrays import inputs_for
from tenloom.cli.boards import board_and_target, cost_as_json, cost_text
from tenloom.cli.models import open_model, precision_of, precision_text, shapes_text
from tenloom.cli.output import print_json, print_table, reporting, say
from tenloom.runtime.model import Array, Model
from tenloom.runtime.peak import peak_gflops
from tenloom.target.machine import thread_count

if TYPE_CHECKING:
    from tenloom.micro.boards import Board, Run

_RUNS = 20
_LONGEST_NAME = 40


def _rates(seconds: float, operations: int, peak: float) -> dict[str, Any]:
    gflops = operations / seconds / 1e9 if operations and seconds else None
    return {"seconds": seconds, "operations": operations, "gflops": gflops, "share_of_peak": gflops and gflops / peak}


def _cells(rates: dict[str, Any], total: float) -> list[str]:
    speed = [f"{rates['gflops']:.1f}", f"{rates['share_of_peak']:.0%}"] if rates["gflops"] else ["", ""]
    return [duration_text(rates["seconds"]), f"{rates['seconds'] / total:.1%}" if total else "", *speed]


def _median_run(board: Board, model: Model, inputs: dict[str, Array], runs: int | None) -> Run:
    """Instructions and cycles are the same at every run, so by default they are counted once."""
    with board.open(model) as session:
        done = [session.run(inputs) for _ in range(runs or (_RUNS if board.unit == "nanoseconds" else 1))]
    return sorted(done, key=lambda each: each.count)[len(done) // 2]


def _profile_on_board(model: str, board: Board, run: Run, top: int | None, as_json: bool) -> None:
    listed = sorted(run.layers, key=lambda each: -each.count)[:top] if top else run.layers
    if as_json:
        totals = {**cost_as_json(board, run), "multiply_adds": run.multiply_adds}
        print_json({"model": model, **totals, "layers": list(map(dataclasses.asdict, listed))})
        return
    lines = [
        *map(dataclasses.astuple, listed),
        (f"all {counted(len(run.layers), 'layer')}", "", run.multiply_adds, run.count),
    ]
    rows = [
        [shortened(name, _LONGEST_NAME), result, f"{count:,}", f"{count / max(run.count, 1):.1%}"]
        + ([f"{multiply_adds:,}", f"{count / multiply_adds:.2f}"] if multiply_adds else ["", ""])
        for name, result, multiply_adds, count in lines
    ]
    headings = "layer", "result", run.unit, "of all", "multiply-adds", "for each"
    print_table(f"{model}: {cost_text(board, run)}", headings, rows, words=2)
    if run.unit == "instructions":
        say("These are instructions, not cycles: on a chip, loads, branches and slow flash cost more.")


def profile(
    model: options.ModelName,
    top: Annotated[int | None, typer.Option(min=1, help="List only this many layers, the slowest first.")] = None,
    runs: Annotated[
        int | None, typer.Option(min=1, help=f"Take the median of this many runs. Default: {_RUNS}.")
    ] = None,
    files: options.InputFiles = None,
    size: options.Sizes = None,
    threads: options.Threads = None,
    shape: options.Shapes = None,
    value: options.Values = None,
    target: options.TargetName = None,
    board: options.BoardName = None,
    records: options.Records = None,
    precision: options.Level = None,
    weights: options.Weights = None,
    as_json: options.AsJson = False,
) -> None:
    """Time each kernel of a model, and set its rate against this machine's measured peak, or count on a board."""
    with reporting():
        chosen, target = board_and_target(board, target, threads)
        further = options.parse_precision(precision, weights)
        compiled = open_model(model, shape, value, target, records, threads, **further).model
        inputs, threads = inputs_for(compiled, files, size, 0, timed=True), threads or thread_count()
        if chosen is not None:
            _profile_on_board(model, chosen, _median_run(chosen, compiled, inputs, runs), top, as_json)
            return
        progress.report("measuring the peak", 0, 1)
        peak = peak_gflops(threads)
        progress.report("measuring the peak", 1, 1)
        layers = compiled.profile(inputs, runs or _RUNS)
        total = _rates(sum(each.seconds for each in layers), sum(each.operations for each in layers), peak)
        listed = sorted(layers, key=lambda each: -each.seconds)[:top] if top else layers
        entries = [each._asdict() | _rates(each.seconds, each.operations, peak) for each in listed]
        shapes = {name: array.shape for name, array in inputs.items()}

        if as_json:
            setting = {"model": model, "shapes": shapes, "threads": threads, "peak_gflops": peak}
            print_json({**setting, **precision_of(compiled), **total, "layers": entries})
            return
        rows = [
            [
                each["name"],
                ", ".join(each["operators"]),
                each["result"],
                each["arithmetic"],
                *_cells(each, total["seconds"]),
            ]
            for each in entries
        ]
        rows.append([f"all {len(layers)} layers", "", "", "", *_cells(total, total["seconds"])])
        headings = "layer", "operators", "result", "arithmetic", "time", "of all", "GFLOP/s", "of peak"
        title = f"{model} on {shapes_text(shapes)}{precision_text(**precision_of(compiled))}"
        print_table(title, headings, rows, words=4)
        say(f"The peak is {peak:.0f} GFLOP/s of float32 on {counted(threads, 'thread')}, measured just now.")
