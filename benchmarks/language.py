"""A language model beside llama.cpp: prompts, decoding, batches, KL divergence, sizes and starting.

    python benchmarks/language.py HuggingFaceTB/SmolLM2-360M-Instruct [--gguf BF16.gguf Q8_0.gguf Q4_0.gguf]

The files are the same model for llama.cpp, and need `llama-cpp-python`, built for this CPU. The sides take turns.
KL divergence is from our float32, over the last 256 of 768 tokens of Python's manual.
"""

import argparse
import functools
import os
import pydoc_data.topics
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import tenloom
from tenloom.target.machine import thread_count
from tenloom.view import roofline

ROWS = {"high": {"precision": "high"}, "int8": {"weights": "int8"}, "int4": {"weights": "int4"}}
PROMPT, DECODED, SCORED, LONG, BATCH = 512, 48, 256, 4096, 8


class Ours:
    def __init__(self, lm):
        self.session = lm.session()
        self.feed, self.rewind = self.session.feed, self.session.rewind


class Peer:
    def __init__(self, path):
        import llama_cpp

        threads = dict.fromkeys(["n_threads", "n_threads_batch"], thread_count())
        self.net = llama_cpp.Llama(path, n_ctx=LONG + 256, n_batch=PROMPT, flash_attn=True, verbose=False, **threads)
        self.logits = functools.partial(llama_cpp.llama_get_logits_ith, self.net.ctx, -1)

    def feed(self, tokens):
        self.net.eval(tokens)
        return np.ctypeslib.as_array(self.logits(), (self.net.n_vocab(),)).copy()

    def rewind(self, length):
        self.net.n_tokens = length


def seconds(call, *arguments):
    start = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - start


def decode(side, tokens):
    return np.array([side.feed([each]) for each in tokens])


def log_probabilities(side, text):
    side.rewind(0)
    side.feed(text[:PROMPT])
    logits = decode(side, text[PROMPT : PROMPT + SCORED]).astype("float64")
    return logits - np.logaddexp.reduce(logits, 1, keepdims=True)


def rates(sides, text, length, turns):
    """Return each side's tokens a second: for a prompt of some length, and then one at a time."""
    found = [([], []) for _ in sides]
    for turn in range(turns):
        for side, (prompts, steps) in zip(sides, found, strict=True):
            time.sleep(0.2)
            side.rewind(length if turn and length > PROMPT else 0)
            if not turn or length <= PROMPT:
                prompts.append(length / seconds(side.feed, text[:length]))
            steps.append(DECODED / seconds(decode, side, text[length : length + DECODED]))
    return [tuple(map(statistics.median, each)) for each in found]


def batch_gain(lm, text):
    def gain(length):
        first = lm.session()
        first.feed(text[:length])
        sessions = [first.fork() for _ in range(BATCH)]
        many, one = (min(seconds(lm.feed, own, [[x]] * len(own)) for x in text[:16]) for own in (sessions, [first]))
        return f"{BATCH * one / many:.1f} times after {length} tokens"

    return f"{gain(32)}, and {gain(PROMPT)}"


def in_new_process(program, cache):
    """Return the seconds from before Tenloom is imported to the end of a program's first line."""
    timed = f"import time; start = time.perf_counter(); import tenloom; {program}"
    timed = timed.replace("\n", "; print(time.perf_counter() - start); ")
    return float(
        subprocess.check_output(
            [sys.executable, "-c", timed], env=os.environ | {"TENLOOM_CACHE": cache, "PYTHONDONTWRITEBYTECODE": ""}
        )
    )


def measure(name, title, gguf, text, reference, turns):
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "model.tlm"))
        compiling = in_new_process(f"lm = tenloom.language_model({name!r}, **{ROWS[title]})\nlm.save({path!r})", folder)
        starting = in_new_process(f"next(tenloom.load({path!r}).generate('Why is the sky blue?'))\n", folder)
        lm, sizes = tenloom.load(path), [os.path.getsize(each) for each in (path, gguf) if each]
    sides = [Ours(lm), *([Peer(gguf)] if gguf else [])]
    short, long = (rates(sides, text, length, turns) for length in (PROMPT, LONG))
    for who, side, (prompt, decoding), (_, late), size in zip(
        (title, "llama.cpp"), sides, short, long, sizes, strict=False
    ):
        divergence = (np.exp(reference) * (reference - log_probabilities(side, text))).sum(1).mean()
        print(f"| {who} | {prompt:.0f} | {decoding:.1f} | {late:.1f} | {divergence:.2g} | {size / 1e6:.1f} |")
    share = short[0][1] * lm.model._program.constants.nbytes / roofline.bandwidth.__wrapped__(29)
    print(f"    decoding reads weights at {share:.0%} of a read loop; a batch gives {batch_gain(lm, text)}")
    print(f"    {compiling:.1f} s to compile, and {starting:.2f} s to the first token from a file", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--gguf", nargs="+", help="One for each row.")
    parser.add_argument("--turns", type=int, default=3)
    options = parser.parse_args()
    wide = tenloom.language_model(options.name)
    text = wide.tokenizer.encode(" ".join(pydoc_data.topics.topics.values())[:40_000])
    reference = log_probabilities(Ours(wide), text)
    ((prompt, decoding),) = rates([Ours(wide)], text, PROMPT, options.turns)
    print("| | Prompt | Decoding | After 4,096 | KL | MB |")
    print(f"| default | {prompt:.0f} | {decoding:.1f} |\n    a batch gives {batch_gain(wide, text)}", flush=True)
    for title, gguf in zip(options.rows, options.gguf or [None] * len(options.rows), strict=True):
        measure(options.name, title, gguf, text, reference, options.turns)


if __name__ == "__main__":
    main()
