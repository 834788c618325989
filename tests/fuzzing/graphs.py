"""Fuzzes the graph compiler: whichever passes run, a random graph computes what NumPy says."""

import random

import numpy as np
from fuzzing.graph_steps import Grower
from fuzzing.variations import random_target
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


def fuzz(seed, most_steps=12):
    """Builds one graph and runs it on two sets of inputs, the second in an arena full of NaNs."""
    choices = random.Random(seed)
    grower = Grower(choices)
    for _ in range(choices.randint(2, most_steps)):
        grower.grow()
    outputs = [grower.values[-1], *choices.choices(grower.values, k=choices.choice((0, 0, 1, 2)))]
    function = relay.Function(grower.params, relay.Tuple(value.expr for value in outputs))
    context, target = _context(choices), random_target(choices)
    try:
        with context:
            model = relay.build(function, target)
        for sample in (0, 1, 0):
            results = model.run({name: fenced(array) for name, array in grower.inputs[sample].items()})
            scale = max(np.abs(value.samples[sample]).max() for value in grower.values)
            for result, value in zip(results, outputs, strict=True):
                np.testing.assert_allclose(result, value.samples[sample], rtol=1e-4, atol=5e-5 * scale)
                assert result.shape == value.samples[sample].shape
            for scratch in model._executor.spare:
                scratch.arena[:] = 0xFF
    except Exception as error:
        error.add_note(f"seed {seed}, {target}, {context}\n{function}")
        raise


def checked(seed):
    """A short graph under `tenloom.check`, whose outliers and large means need its allowance for rounding."""
    choices = random.Random(f"checked {seed}")
    grower = Grower(choices)
    for _ in range(choices.randint(1, 3)):
        grower.grow()
    function, target = relay.Function(grower.params, grower.values[-1].expr), random_target(choices)
    first = zip(grower.params[0].checked_type.shape, grower.values[0].samples[0].shape, strict=True)
    sizes = {size.name: value for size, value in first if size.free}
    try:
        tenloom.check(tenloom.compile(function, target=target), sizes=sizes, seed=seed)
    except Exception as error:
        error.add_note(f"seed {seed}, {target}, {sizes}\n{function}")
        raise
