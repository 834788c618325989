"""Whisper-tiny's and T5-small's decoders, as in `examples/encoder_decoder.py`, beside ONNX Runtime in float32.

    python benchmarks/encoder_decoders.py

Each side generates 64 tokens. ONNX Runtime's outputs are its next inputs, with no copy. Needs the `networks` extra.
"""

import functools
import operator
import runpy
import statistics
import warnings
from pathlib import Path

import networks
import numpy as np
import onnxruntime
import torch
import transformers

from tenloom.cli.measure import take_turns
from tenloom.target.machine import thread_count

EXAMPLE = runpy.run_path(Path(__file__).parents[1] / "examples/encoder_decoder.py")
TOKENS = 64
MODELS = {
    "openai/whisper-tiny": ("AutoModelForSpeechSeq2Seq", lambda: {"input_features": torch.randn(1, 80, 3000)}),
    "google-t5/t5-small": ("AutoModelForSeq2SeqLM", lambda: {"input_ids": torch.randint(2, 9999, (1, 64))}),
}
BUILDS = {"float32": {}, "high": {"precision": "high"}, "int8": {"weights": "int8"}}


def peer(name, model, example):
    path, (_, past, cross) = networks.FOLDER / f"{Path(name).name}_step.onnx", example
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        sizes = None, [{2: torch.export.Dim("seen")}] * len(past), [None] * len(cross)
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            step = EXAMPLE["Step"](model).eval()
            torch.onnx.export(step, example, path, dynamic_shapes=sizes, external_data=False, verbose=False)
    session = onnxruntime.InferenceSession(path)
    names, fixed = [each.name for each in session.get_inputs()], [each.contiguous().numpy() for each in cross]

    def greedy(start):
        tokens, cache = [start], [each[:, :, :0].numpy() for each in past]
        for _ in range(TOKENS):
            logits, *cache = session.run(None, dict(zip(names, [np.array([tokens[-1:]]), *cache, *fixed], strict=True)))
            tokens.append(int(logits.argmax()))
        return tokens[1:]

    return greedy


def main():
    for name, (kind, inputs) in MODELS.items():
        torch.manual_seed(0)
        model = getattr(transformers, kind).from_pretrained(name, attn_implementation="eager").eval()
        example, start = EXAMPLE["example_inputs"](model, **inputs()), model.config.decoder_start_token_id
        steps = [EXAMPLE["compiled_step"](model, example, **options) for options in BUILDS.values()]
        calls = [functools.partial(EXAMPLE["greedy"], step, start, example[2], TOKENS) for step in steps]
        theirs = functools.partial(peer(name, model, example), start)
        if calls[0]() != theirs():
            raise SystemExit(f"{name} gives other tokens than ONNX Runtime")
        *ours, slow = take_turns([*calls, theirs], thread_count(), 5)
        print(f"{name}: ONNX Runtime gives {TOKENS / statistics.median(slow):.0f} tokens a second")
        for title, own in zip(BUILDS, ours, strict=True):
            ratio = statistics.median(map(operator.truediv, slow, own))
            print(f"    {title}: {TOKENS / statistics.median(own):.0f}, {ratio:.2f} times", flush=True)


if __name__ == "__main__":
    main()
