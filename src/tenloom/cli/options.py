"""The arguments that several commands share, and what their text means."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from tenloom.base.files import extension
from tenloom.base.precision import LEVELS, WEIGHTS
from tenloom.cli.networks import NETWORKS
from tenloom.target.machine import MAX_THREADS

ModelName = Annotated[
    str,
    typer.Argument(
        metavar="MODEL", help=f"A model's file, a saved or exported model, or one of: {', '.join(NETWORKS)}."
    ),
]
Shapes = Annotated[
    list[str] | None,
    typer.Option(
        "--shape",
        metavar="NAME=SIZES",
        help="Compile for an input's shape (image=1x3x224x224) or a symbolic size (batch=1). May be repeated.",
    ),
]
Sizes = Annotated[
    list[str] | None,
    typer.Option("--size", metavar="NAME=N", help="A symbolic size of the random inputs. May be repeated."),
]
Values = Annotated[
    list[str] | None,
    typer.Option(
        "--value",
        metavar="NAME=VALUE",
        help="Make an input a constant: JSON (shape=[3,-1]) or a .npy file. May be repeated.",
    ),
]
States = Annotated[
    list[str] | None,
    typer.Option(
        "--state", metavar="INPUT=OUTPUT", help="Carry an output to an input at the next run. May be repeated."
    ),
]
InputFiles = Annotated[
    list[str] | None,
    typer.Option(
        "--input",
        "-i",
        metavar="[NAME=]FILE",
        help="An input as .npy, or several as .npz. May be repeated. Default: random inputs.",
    ),
]
Seed = Annotated[int, typer.Option(min=0, help="Chooses the random inputs.")]
TargetName = Annotated[str | None, typer.Option("--target", help="The target to compile for. Default: this machine.")]
BoardName = Annotated[
    str | None,
    typer.Option(
        "--board",
        help="Where C runs: emulator, host, sanitizers, or FILE.py:NAME. Default: the emulator for a Cortex-M target.",
    ),
]
Threads = Annotated[int | None, typer.Option(min=1, max=MAX_THREADS, help="Default: one for each physical core.")]
Records = Annotated[Path | None, typer.Option(help="A file of tuning records to compile with.")]
Level = Annotated[
    str | None,
    typer.Option(
        "--precision", metavar="|".join(LEVELS), help="The arithmetic that may stand for float32. Default: highest."
    ),
]
Weights = Annotated[
    str | None,
    typer.Option(
        "--weights", metavar="|".join(WEIGHTS), help="How a model's weights are stored. Default: as they are."
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one line of JSON for each result.")]

_SIZE = "[0-9]{1,18}"


def _named(texts: Sequence[str] | None, option: str, pattern: str, example: str) -> dict[str, str]:
    found = {}
    for text in texts or ():
        name, _, value = text.rpartition("=")  # A name may hold anything.
        value = value.strip()
        if not name or not re.fullmatch(pattern, value):
            raise typer.BadParameter(f"{text!r} is not like {example}", param_hint=option)
        if name in found:
            raise typer.BadParameter(f"{name!r} is given twice", param_hint=option)
        found[name] = value
    return found


def parse_shapes(texts: Sequence[str] | None) -> dict[str, int | tuple[int, ...]]:
    """Return `--shape` as `tenloom.compile` takes it. A comma at the end makes one size a shape."""
    given = _named(
        texts, "--shape", f"{_SIZE}([x\N{MULTIPLICATION SIGN},]{_SIZE})*,?", "image=1x3x224x224, vector=16, or batch=1"
    )
    return {
        name: int(value) if value.isdecimal() else tuple(map(int, re.findall(_SIZE, value)))
        for name, value in given.items()
    }


def parse_sizes(texts: Sequence[str] | None) -> dict[str, int]:
    """Return the value of each size that `--size` names."""
    return {name: int(value) for name, value in _named(texts, "--size", _SIZE, "length=128").items()}


def parse_states(texts: Sequence[str] | None) -> dict[str, Any]:
    """Return what `--state` adds to the arguments of `tenloom.compile`."""
    return {"state": _named(texts, "--state", ".+", "past=present")} if texts else {}


def parse_precision(level: str | None, weights: str | None) -> dict[str, Any]:
    """Return what `--precision` and `--weights` add to the arguments of `tenloom.compile`."""
    for option, given, known in (("--precision", level, LEVELS), ("--weights", weights, WEIGHTS)):
        if given is not None and given not in known:
            raise typer.BadParameter(f"it may be: {', '.join(known)}", param_hint=option)
    return {name: given for name, given in (("precision", level), ("weights", weights)) if given is not None}


def parse_bytes(text: str | None, option: str) -> int | None:
    """Return a number of bytes, in which K is 1024 and M is 1024 K."""
    found = re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]{1,6})?) ?(?:([KM])i?)?B?", text or "", re.IGNORECASE)
    if text is not None and (found is None or not float(found[1])):
        raise typer.BadParameter(f"{text!r} is not like 20000, 64K or 1.5M", param_hint=option)
    return None if found is None else int(float(found[1]) * 1024 ** " KM".index((found[2] or " ").upper()))


def parse_values(texts: Sequence[str] | None) -> dict[str, Any]:
    """Return the numbers, or the path of the file, that `--value` gives for each input."""
    example = "shape=[3,-1], scale=0.5 or table=a.npy"
    given = _named(texts, "--value", ".+", example)
    try:
        return {name: Path(text) if extension(text) == ".npy" else json.loads(text) for name, text in given.items()}
    except (ValueError, RecursionError):
        raise typer.BadParameter(f"it is not like {example}", param_hint="--value") from None
