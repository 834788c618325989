"""`tenloom generate`."""

from pathlib import Path
from typing import Annotated

import typer

from tenloom.cli import options
from tenloom.cli.output import reporting, require_folder


def generate(
    model: Annotated[str, typer.Argument(help="A hub name, a folder, an ONNX decoder or a saved language model.")],
    prompt: Annotated[str | None, typer.Argument(help="Leave it out to only compile and save.")] = None,
    max_tokens: Annotated[int, typer.Option(min=0, help="The most tokens to generate.")] = 256,
    temperature: Annotated[float | None, typer.Option(help="Default: the likeliest token.")] = None,
    top_k: Annotated[int | None, typer.Option(help="Draw from so many of the likeliest tokens.")] = None,
    top_p: Annotated[float | None, typer.Option(help="Draw from the likeliest tokens with this probability.")] = None,
    seed: Annotated[int | None, typer.Option(help="Make the draws repeatable.")] = None,
    stop: Annotated[list[str] | None, typer.Option(help="End before this text. May be repeated.")] = None,
    chat: Annotated[bool | None, typer.Option(help="Use the chat template. Default: if there is one.")] = None,
    precision: options.Level = None,
    weights: options.Weights = None,
    threads: options.Threads = None,
    save: Annotated[Path | None, typer.Option(help="Write the compiled model, with its tokenizer.")] = None,
    trust_remote_code: Annotated[bool, typer.Option("--trust-remote-code", help="Run the model's own code.")] = False,
) -> None:
    """Generate text with a language model."""
    from tenloom.language.sources import language_model

    if prompt is None and save is None:
        raise typer.BadParameter("give a prompt, or --save")
    with reporting():
        if save:
            require_folder(save)
        further = options.parse_precision(precision, weights)
        compiled = language_model(model, threads=threads, trust_remote_code=trust_remote_code, **further)
        if save:
            compiled.save(save)
    if prompt is not None:
        with reporting():
            choice = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "seed": seed}
            for piece in compiled.generate(prompt, max_tokens, stop=stop, chat=chat, **choice):
                print(piece, end="", flush=True)
            print()
