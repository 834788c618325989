"""The memory planner, at fixed and symbolic sizes."""

import itertools
import random

import numpy as np
import pytest

from tenloom import relay, te
from tenloom.ir.expr import index_const
from tenloom.ir.visit import substitute
from tenloom.model.host import Bind
from tenloom.model.memory import Block, Policy, live_bytes, pack


def checked_size(blocks, packing, sizes):
    sizes = dict(sizes)
    for var, source in (each for each in packing.statements if isinstance(each, Bind)):
        sizes[var] = substitute(source, sizes)
    starts = {block: int(substitute(packing.offsets[block], sizes)) for block in blocks}
    ends = {block: starts[block] + max(int(substitute(block.size, sizes)), 0) for block in blocks}
    total = int(substitute(packing.size, sizes))
    assert all(starts[block] % block.alignment == 0 and 0 <= starts[block] <= ends[block] <= total for block in blocks)
    for a, b in itertools.combinations(blocks, 2):
        if a.first <= b.last and b.first <= a.last:
            assert min(ends[a], ends[b]) <= max(starts[a], starts[b])
    return total


@pytest.mark.parametrize("seed", range(30))
def test_blocks_that_are_live_together_never_overlap_at_any_size(seed):
    choices, n = random.Random(seed), te.size_var("n", "int64")
    sizes = [*map(index_const, (0, 1, 1000, 4096)), n * 4, n * n * 3, n * 64 + 7, n * 8 - 40]
    starts = [choices.randrange(20) for _ in range(25)]
    blocks = [Block(choices.choice(sizes), 64, first, first + choices.choice((0, 1, 1, 2, 9))) for first in starts]
    packing = pack(blocks, Policy(lambda dtype: 64, effort=seed * 100))
    for size in (0, 1, 37, 100_000):
        checked_size(blocks, packing, {n: index_const(size)})


def test_a_chain_wastes_nothing_and_any_other_plan_little():
    for seed in range(60):
        rng, is_chain = random.Random(seed), seed % 2
        spans = [(at, min(11, at + (1 if is_chain else rng.choice((0, 1, 1, 2, 5))))) for at in range(12)]
        blocks = [
            Block(index_const(rng.randrange(500) * 4), 4 if is_chain else rng.choice((4, 8)), *span) for span in spans
        ]
        size = checked_size(blocks, pack(blocks, Policy(lambda dtype: 4, effort=400_000)), {})
        assert size <= max(live_bytes(blocks, 12)) * (1 if is_chain else 1.15)


def test_a_large_output_is_reused_only_after_its_last_view_is_dropped():
    x = relay.var("x", shape=(1 << 21,))
    model, zeros = relay.build(relay.Function([x], x + relay.const(1.0))), np.zeros(1 << 21, "float32")
    view = model.run({"x": zeros})[0][5:9]
    address = view.ctypes.data - 20
    (second,) = model.run({"x": zeros + 1})
    assert view.tolist() == [1] * 4
    del view
    (third,) = model.run({"x": zeros + 2})
    assert third.ctypes.data == address
    assert (second == 2).all()
    assert (third == 3).all()
