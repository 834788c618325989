"""`torch.compile(backend="tenloom")` beside eager PyTorch and Inductor with freezing, in float32.

    python benchmarks/pytorch.py [NETWORK...] [--threads N] [--without-inductor]

Needs the `networks` extra, and a C++ compiler for Inductor. The weights are random, and results are compared first.
Each first call has a process of its own, with empty caches and then with full ones. Its time includes the import of
the backend. PyTorch's own tracing is the first call of its backend `aot_eager`.
"""

import argparse
import compileall
import functools
import importlib.util
import operator
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit

import torch

NETWORKS = {"bert": "BERT-base", "resnet50": "ResNet-50", "vit": "ViT-B/16", "whisper": "Whisper-tiny encoder"}
TOLERANCE = 1e-4
MEAN_RATIO, LEAST_RATIO = 2, 1.2
COLD_SHARE, LATER_SECONDS = 0.5, 1
CALL_MICROSECONDS, CALL_WEIGHTS = 20, 200


def network(name):
    """Return a module, as transformers makes it, and its input."""
    import transformers

    torch.manual_seed(0)
    if name == "bert":
        return transformers.BertModel(transformers.BertConfig()).eval(), torch.randint(1000, 20000, (1, 128))
    if name == "whisper":
        return transformers.WhisperModel(transformers.WhisperConfig()).encoder.eval(), torch.randn(1, 80, 3000)
    config = transformers.AutoConfig.for_model(name.removesuffix("50"), num_labels=1000)
    module = transformers.AutoModelForImageClassification.from_config(config).eval()
    if name == "resnet50":  # Real batch statistics keep the activations from vanishing.
        for layer in module.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.train().momentum = 1.0
        module(torch.randn(2, 3, 224, 224))
    return module.eval(), torch.randn(1, 3, 224, 224)


def compiled(module, backend):
    if backend != "inductor":
        return torch.compile(module, backend=backend, options={"fallback": False} if backend == "tenloom" else None)
    from torch._inductor import config

    # Dynamo reads this setting too, so the option of the same name is not enough.
    return config.patch(freezing=True)(torch.compile(module).__call__)


def first_call(name, backend):
    module, x = network(name)
    start = time.perf_counter()
    compiled(module, backend)(x)
    return time.perf_counter() - start


def first_call_elsewhere(name, backend):
    command = [sys.executable, __file__, name, "--threads", str(torch.get_num_threads()), "--first-call", backend]
    return float(subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.split()[-1])


def first_calls(names, has_inductor):
    # pip compiles a package to bytecode as it installs it, unless the installation is editable.
    compileall.compile_dir(importlib.util.find_spec("tenloom").submodule_search_locations[0], quiet=1)
    print("| First call, s | Tenloom | Inductor | Share | Later process | Tracing | Beyond it |")
    for name in names:
        with tempfile.TemporaryDirectory() as os.environ["TENLOOM_CACHE"]:
            cold, later, tracing = (first_call_elsewhere(name, each) for each in ("tenloom", "tenloom", "aot_eager"))
        with tempfile.TemporaryDirectory() as os.environ["TORCHINDUCTOR_CACHE_DIR"]:
            inductor = first_call_elsewhere(name, "inductor") if has_inductor else float("nan")
        figures = cold, inductor, cold / inductor, later, tracing, later - tracing
        print(f"| {NETWORKS[name]} |", *(f"{each:.2f} |" for each in figures), flush=True)
    del os.environ["TENLOOM_CACHE"], os.environ["TORCHINDUCTOR_CACHE_DIR"]
    print(f"targets: a share of at most {COLD_SHARE}, and at most {LATER_SECONDS} s beyond tracing\n")


def speed(name, has_inductor, turns):
    """Return the faster peer's time over ours."""
    from tenloom.cli.measure import take_turns  # Not at the top, since a first call's time includes this import.

    torch.compiler.reset()
    module, x = network(name)
    engines = [compiled(module, "tenloom"), module, *([compiled(module, "inductor")] if has_inductor else [])]
    calls = [functools.partial(each, x) for each in engines]
    ours, expected, *_ = (call()[0] for call in calls)
    error = float((ours - expected).norm() / expected.norm())
    if not error <= TOLERANCE:
        raise SystemExit(f"{name} differs from eager PyTorch by {error:.1e}")
    own, *peers = times = take_turns(calls, torch.get_num_threads(), turns)
    ratio = min(statistics.median(map(operator.truediv, peer, own)) for peer in peers)
    cells = [f"{statistics.median(each) * 1e3:.3g}" for each in times] + ["-"] * (not has_inductor)
    print("|", " | ".join([NETWORKS[name], *cells, f"{ratio:.2f}", f"{error:.0e}"]), "|", flush=True)
    return ratio


def cost_of_a_call(turns):
    """The baseline has the same guards, and a backend that does nothing. Our time includes the arithmetic."""
    torch.compiler.reset()
    module, x = torch.nn.Sequential(*(torch.nn.Linear(2, 2) for _ in range(CALL_WEIGHTS // 2))), torch.ones(1, 2)
    engines = compiled(module, "tenloom"), torch.compile(module, backend=lambda graph, inputs: lambda *args: (x,))
    calls = [functools.partial(each, x) for each in engines]
    torch.testing.assert_close(calls[0](), module(x))
    times = [[min(timeit.repeat(call, number=200, repeat=3)) / 200 for call in calls] for _ in range(turns)]
    ours, guards = (min(each) * 1e6 for each in zip(*times, strict=True))
    print(f"a call with {CALL_WEIGHTS} weights: {ours:.1f} us, which is {ours - guards:.1f} beyond PyTorch's guards")
    print(f"target: at most {CALL_MICROSECONDS} us")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("networks", nargs="*", default=list(NETWORKS))
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--turns", type=int, default=7)
    parser.add_argument("--without-inductor", action="store_true")
    parser.add_argument("--only", choices=["speed", "first-call", "overhead"])
    parser.add_argument("--first-call", metavar="BACKEND", help="print the seconds of one first call in this process")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    has_inductor = not options.without_inductor
    if options.first_call:
        print(first_call(options.networks[0], options.first_call))
        return
    if options.only in (None, "speed"):
        print("| Network | Tenloom, ms | Eager, ms | Inductor, ms | Ratio | Error |")
        ratios = [speed(name, has_inductor, options.turns) for name in options.networks]
        print(f"geometric mean {statistics.geometric_mean(ratios):.2f}")
        print(f"targets: a mean of at least {MEAN_RATIO}, and none below {LEAST_RATIO}\n")
    if options.only in (None, "first-call"):
        first_calls(options.networks, has_inductor)
    if options.only in (None, "overhead"):
        cost_of_a_call(options.turns)


if __name__ == "__main__":
    with torch.no_grad():
        main()
