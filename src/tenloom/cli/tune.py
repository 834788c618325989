"""`tenloom tune`."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

import tenloom
from tenloom.base.errors import ArgumentError
from tenloom.base.files import extension
from tenloom.cli import options
from tenloom.cli.arrays import values_of
from tenloom.cli.boards import board_and_target
from tenloom.cli.models import is_compiled, source_of
from tenloom.cli.networks import NETWORKS
from tenloom.cli.output import print_json, print_table, reporting, say
from tenloom.cli.scripts import from_script
from tenloom.cli.workloads import FAMILIES
from tenloom.search.records import Outcome, cost_text
from tenloom.search.strategies import STRATEGIES

_SOURCES = (
    f"A model's file, a network ({', '.join(NETWORKS)}), a kernel ({', '.join(FAMILIES)}) with --shape, "
    "or FILE.py:NAME for a list of tensors there, or a function that returns one."
)


def _source(name: str, shapes: Sequence[str]) -> tuple[Any, dict[str, Any]]:
    """Return what to tune, and the keywords for importing it."""
    if name in FAMILIES and not Path(name).exists():
        if len(shapes) != 1:
            raise typer.BadParameter(f"{name} needs one, such as {FAMILIES[name].standard[0]}", param_hint="--shape")
        return FAMILIES[name].case(shapes[0]).program(), {}
    if extension(name) == ".py":
        raise typer.BadParameter(f"say what to tune in it, as in {name}:my_kernel")
    path, _, defined = name.rpartition(":")
    importing = {"shapes": options.parse_shapes(shapes)} if shapes else {}
    source = from_script(path, defined) if extension(path) == ".py" else source_of(name)
    if is_compiled(source):
        raise ArgumentError(f"{name} is compiled already. Tune what it was compiled from.")
    return source, importing


def tune(
    source: Annotated[str, typer.Argument(help=_SOURCES)],
    seconds: Annotated[float | None, typer.Option(help="The budget. Default: 30, unless --trials is given.")] = None,
    trials: Annotated[int | None, typer.Option(min=1, help="The budget, in candidates.")] = None,
    records: Annotated[Path, typer.Option(help="The file to append to, and to resume from.")] = Path("tuning.jsonl"),
    shape: Annotated[
        list[str] | None, typer.Option(help="For a kernel, its shape; for a model, NAME=SIZES, which may be repeated.")
    ] = None,
    value: options.Values = None,
    size: options.Sizes = None,
    target: options.TargetName = None,
    board: options.BoardName = None,
    threads: options.Threads = None,
    precision: options.Level = None,
    weights: options.Weights = None,
    strategy: Annotated[str, typer.Option(help=f"One of: {', '.join(STRATEGIES)}.")] = "auto",
    check: Annotated[bool, typer.Option(help="Check every candidate's results.")] = True,
    timeout: Annotated[
        float | None, typer.Option(help="The most seconds for one call of a candidate. Default: 10.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Chooses the random inputs and the search's luck.")] = 0,
    cluster: Annotated[str | None, typer.Option(help="A Dask scheduler's address.")] = None,
    device: Annotated[str | None, typer.Option(help="The Dask resource of the workers that may time.")] = None,
    tls_ca_file: Annotated[Path | None, typer.Option(help="The authority that signed the cluster's keys.")] = None,
    tls_cert: Annotated[Path | None, typer.Option(help="The certificate to show the cluster.")] = None,
    tls_key: Annotated[Path | None, typer.Option(help="That certificate's key.")] = None,
    as_json: options.AsJson = False,
) -> None:
    """Search for faster schedules of a model or a kernel. Ctrl-C loses nothing, and running again resumes."""
    if cluster is None and (device or tls_ca_file or tls_cert or tls_key):
        raise typer.BadParameter("--device and the --tls options need --cluster")
    if strategy not in STRATEGIES:
        raise typer.BadParameter(f"it may be: {', '.join(STRATEGIES)}", param_hint="--strategy")
    for option, amount in {"--seconds": seconds, "--timeout": timeout}.items():
        if amount is not None and not 0 < amount < math.inf:
            raise typer.BadParameter("it must be a positive number", param_hint=option)
    further = options.parse_precision(precision, weights)
    with reporting():
        program, importing = _source(source, shape or ())
        chosen, target = board_and_target(board, target, threads)
        planned = tenloom.Target(target or "llvm")
        try:
            result = tenloom.tune(
                program,
                seconds,
                trials=trials,
                records=records,
                target=f"{planned} -num-cores={threads}" if threads else planned,
                values=values_of(value) or None,
                sizes=options.parse_sizes(size),
                strategy=strategy,
                check_correctness=check,
                timeout=timeout,
                cluster=None if cluster is None else tenloom.Cluster(cluster, device, tls_ca_file, tls_cert, tls_key),
                board=chosen,
                seed=seed,
                progress=True,
                **importing,
                **further,
            )
        except KeyboardInterrupt:
            say(f"Stopped. Every finished trial is in {records}.", stderr=True)
            raise
        if as_json:
            fields = "name", "default_seconds", "seconds", "speedup", "choices"
            kernels = [{name: getattr(each, name) for name in fields} for each in result.winners]
            failed = sum(each.outcome is not Outcome.OK for each in result.trials)
            totals = {"trials": len(result.trials), "failed": failed, "seconds": result.seconds}
            print_json(
                {"source": source, "records": str(records), **totals, "speedup": result.speedup, "kernels": kernels}
            )
            return
        rows = [
            [
                each.name,
                cost_text(each.default_seconds, each.unit) if each.default_seconds else "failed",
                cost_text(each.seconds or 0, each.unit),
                f"{each.speedup:.2f}" if each.speedup else "",
            ]
            for each in result.winners
        ]
        print_table(f"{source}: {result}", ["kernel", "default", "tuned", "speedup"], rows)
        flags = "".join(f" --{name} {given}" for name, given in further.items())
        keywords = "".join(f", {name}={given!r}" for name, given in further.items())
        say(f"Build with --records {records}{flags}, or records={str(records)!r}{keywords}.")
