"""Fuzzes the graph compiler: whichever passes run, a random graph computes what NumPy says.

PYTHONPATH=tests python -m fuzzing.graphs FIRST COUNT    runs it for as long as one likes
"""

import random
import sys
import traceback

import numpy as np
from fuzzing.graph_steps import Grower
from support.programs import runnable_targets
from support.values import fenced

import tenloom
from tenloom import relay
from tenloom.relay.passes.pipeline import PASSES


def _context(choices):
    optional = sorted({each.info.name for each in PASSES})
    return choices.choice(
        [
            *[tenloom.PassContext()] * 5,
            tenloom.PassContext(opt_level=0),
            tenloom.PassContext(disabled_pass=choices.sample(optional, 2)),
            tenloom.PassContext(config={"relay.FuseOps.max_depth": choices.randint(2, 4)}),
        ]
    )


def fuzz(seed):
    """Builds one graph and runs it on two sets of inputs, the second in an arena full of NaNs."""
    choices = random.Random(seed)
    grower = Grower(choices)
    for _ in range(choices.randint(2, 12)):
        grower.grow()
    outputs = [grower.values[-1], *choices.choices(grower.values, k=choices.choice((0, 0, 1, 2)))]
    function = relay.Function(grower.params, relay.Tuple(value.expr for value in outputs))
    context, target = _context(choices), choices.choice(["llvm", *runnable_targets().values()])
    try:
        with context:
            model = relay.build(function, f"{target} -num-cores={choices.choice((1, 2, 5))}")
        for sample in (0, 1, 0):
            results = model.run({name: fenced(array) for name, array in grower.inputs[sample].items()})
            scale = max(np.abs(value.samples[sample]).max() for value in grower.values)
            for result, value in zip(results, outputs, strict=True):
                np.testing.assert_allclose(result, value.samples[sample], rtol=1e-4, atol=5e-5 * scale)
                assert result.shape == value.samples[sample].shape
            for arena in model._spare_arenas:
                arena[:] = 0xFF
    except Exception as error:
        error.add_note(f"seed {seed}, {target}, {context}\n{function}")
        raise


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    failed = []
    for seed in range(first, first + count):
        print(f"seed {seed}", end="\r", flush=True)
        try:
            fuzz(seed)
        except Exception:
            traceback.print_exc(limit=-4)
            failed.append(seed)
    print(f"{len(failed)} of {count} failed: {failed}")
    sys.exit(bool(failed))
