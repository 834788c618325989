"""Compiles PyTorch's own samples of each core ATen operator, and compares them with eager mode.

    python benchmarks/aten_operators.py [NAME ...] [--samples N] [--jobs N] [--verbose]

The samples come from the `OpInfo` database in PyTorch's wheel, which needs the `networks` extra. An entry is taken if
it has a core operator's name, or is among the first to call one that has no entry of its own. Each real dtype that it
supports gets `--samples` of its samples, evenly spaced, and float32 four times as many. 0 takes them all.
A sample agrees, is refused with an error that names the cause, or is a fault: a wrong result or any other exception.
"""

import argparse
import collections
import contextlib
import multiprocessing
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

import tenloom

HALVES = torch.float16, torch.bfloat16
DTYPES = (
    torch.float32,
    torch.float64,
    *HALVES,
    torch.int64,
    torch.int32,
    torch.int16,
    torch.int8,
    torch.uint8,
    torch.bool,
)
TOLERANCES = {torch.float64: 1e-9, torch.float32: 2e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}
ENTRIES_FOR_AN_OPERATOR = 3
SAMPLES_IN_A_BUILD = 12
# Only the shapes and dtypes of their results are defined.
UNDEFINED = {"empty", "empty_strided", "empty_like", "new_empty", "rand_like", "randn", "randn_like", "resize_"}


def core_operators():
    """Return the names of the operators that have a core overload."""
    packets = [getattr(torch.ops.aten, name) for name in torch.ops.aten]
    packets += [
        getattr(torch.ops.aten, name.removeprefix("aten::").partition(".")[0])
        for name in torch._C._dispatch_get_all_op_names()
        if name.startswith("aten::")
    ]
    packets = [each for each in packets if isinstance(each, torch._ops.OpOverloadPacket)]
    return {x.__name__ for x in packets if any(torch.Tag.core in getattr(x, name).tags for name in x.overloads())}


class Recording(TorchDispatchMode):
    """Collects the names of the operators that are called."""

    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.names.add(function.overloadpacket.__name__)
        return function(*args, **(kwargs or {}))


def samples_of(entry, dtype):
    torch.manual_seed(0)
    return [((x.input, *x.args), x.kwargs) for x in entry.sample_inputs("cpu", dtype)]


def names_of(entry):
    last = entry.name.removeprefix("nn.functional.")
    return {entry.aten_name, last, f"_{last}"}


def chosen_entries():
    """Return the places of the entries to try, and the core operators that none of them calls."""
    core = core_operators()
    chosen = {at for at, entry in enumerate(op_db) if names_of(entry) & core}
    callers = {name: [] for name in core - {name for at in chosen for name in names_of(op_db[at])}}
    for at, entry in enumerate(op_db):
        if entry.supports_dtype(torch.float32, "cpu"):
            samples = samples_of(entry, torch.float32)
            samples = samples[:: len(samples) // 24 + 1]
            with Recording() as called, contextlib.suppress(Exception):
                for args, kwargs in samples:
                    entry(*args, **kwargs)
            for name in called.names & callers.keys():
                callers[name].append((len(called.names), at))
    chosen |= {at for found in callers.values() for _, at in sorted(found)[:ENTRIES_FOR_AN_OPERATOR]}
    return sorted(chosen), sorted(name for name, found in callers.items() if not found)


class Calls(torch.nn.Module):
    """Calls an entry on several samples, whose tensors are the module's inputs."""

    def __init__(self, entry, samples):
        super().__init__()
        leaves, structure = pytree.tree_flatten(samples)

        def call(tensors):
            given = iter(tensors)
            found = pytree.tree_unflatten([next(given) if torch.is_tensor(x) else x for x in leaves], structure)
            results = [entry(*args, **kwargs) for args, kwargs in found]
            return [[x for x in pytree.tree_leaves(each) if x is not None] for each in results]

        self.call, self.tensors = call, lambda: tuple(x.clone() for x in leaves if torch.is_tensor(x))

    def forward(self, *tensors):
        return self.call(tensors)


def compare(entry, ours, theirs, dtype):
    for a, b in zip(map(torch.as_tensor, ours), map(torch.as_tensor, theirs), strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype), f"{a.dtype}{a.shape} is not {b.dtype}{b.shape}"
        if entry.name not in UNDEFINED and "dropout" not in entry.name:
            share = max(TOLERANCES.get(dtype, 0), TOLERANCES[b.dtype]) if b.is_floating_point() else 0
            # A sum is only as exact as its largest terms.
            scale = b.double().nan_to_num(0, 0, 0).abs().median().item() if b.numel() else 0
            torch.testing.assert_close(a, b, rtol=share, atol=share * max(scale, 1), equal_nan=True)


def judge(entry, sample, ours, theirs, dtype):
    """Raise unless a sample's results agree, as far as PyTorch defines them."""
    if entry.name == "topk" and ours[0].ndim:  # Any of equal elements may be taken.
        (x, _, *rest), _ = sample
        ours, theirs = [ours[0], x.gather(rest[0] if rest else -1, ours[1])], [theirs[0]] * 2
    try:
        compare(entry, ours, theirs, dtype)
    except AssertionError:
        if dtype not in HALVES and (dtype != torch.uint8 or "bilinear" not in entry.full_name):
            raise
        # Some of PyTorch's kernels round each partial sum to the narrow dtype, so its own float32 decides.
        wide = Calls(
            entry, [pytree.tree_map_only(torch.Tensor, lambda x: x.float() if x.dtype == dtype else x, sample)]
        )
        exact = [x if dtype in HALVES else x.round() for x in wide(*wide.tensors())[0]]
        compare(entry, ours, [a.to(b.dtype) for a, b in zip(exact, theirs, strict=True)], dtype)


def outcomes(entry, samples, dtype):
    """Yield each sample's outcome, and why. Samples share a build until one of them fails."""
    module = Calls(entry, samples)
    try:
        model = tenloom.compile(module, example_inputs=module.tensors())
        for sample, ours, theirs in zip(samples, model(*module.tensors()), module(*module.tensors()), strict=True):
            judge(entry, sample, ours, theirs, dtype)
    except Exception as error:
        if len(samples) > 1:
            for sample in samples:
                yield from outcomes(entry, [sample], dtype)
        else:
            shown = pytree.tree_map_only(torch.Tensor, lambda x: f"{x.dtype}{list(x.shape)}", samples[0])
            is_refusal = isinstance(error, tenloom.frontend.UnsupportedError)
            why = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
            yield ("refused", why) if is_refusal else ("fault", f"{why} for {shown}")
    else:
        yield from [("agrees", "")] * len(samples)


def runs_eagerly(entry, sample):
    module = Calls(entry, [sample])
    try:
        module(*module.tensors())
    except Exception:
        return False
    return True


@torch.no_grad()
def try_entry(at, count):
    """Return an entry's name, and how many of its samples had each outcome and reason."""
    warnings.simplefilter("ignore")
    entry, found = op_db[at], collections.Counter()
    for dtype in (each for each in DTYPES if entry.supports_dtype(each, "cpu")):
        samples = [each for each in samples_of(entry, dtype) if runs_eagerly(entry, each)]
        wanted = min(count * (4 if dtype == torch.float32 else 1) or len(samples), len(samples))
        # Each dtype starts elsewhere, so that together they try more of the samples.
        samples = [samples[(n * len(samples) // wanted + DTYPES.index(dtype)) % len(samples)] for n in range(wanted)]
        for first in range(0, wanted, SAMPLES_IN_A_BUILD):
            found.update(outcomes(entry, samples[first : first + SAMPLES_IN_A_BUILD], dtype))
    return entry.full_name, found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--samples", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--verbose", action="store_true", help="also say why samples are refused")
    arguments, totals = parser.parse_args(), collections.Counter()
    warnings.simplefilter("ignore")
    if arguments.names:
        chosen = [at for at, entry in enumerate(op_db) if {entry.name, entry.full_name} & set(arguments.names)]
    else:
        chosen, uncalled = chosen_entries()
        print(f"{len(chosen)} entries for {len(core_operators())} core operators. None calls {', '.join(uncalled)}.")
    with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn")) as pool:
        for name, found in pool.map(try_entry, chosen, [arguments.samples] * len(chosen)):
            for (outcome, why), count in found.items():
                totals[outcome] += count
                if outcome == "fault" or (outcome == "refused" and arguments.verbose):
                    print(f"{name}: {count} {outcome}: {why}", flush=True)
    print(f"{totals['agrees']} samples agree, {totals['refused']} are refused, and {totals['fault']} are faults.")
    return totals["fault"] > 0


if __name__ == "__main__":
    sys.exit(main())
