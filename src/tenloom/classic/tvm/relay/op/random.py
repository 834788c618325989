"""`tvm.relay.op.random`, also `tvm.relay.random`. Each operator also returns the key to use next."""

import operator

import numpy as np

from tenloom.base.errors import ArgumentError
from tenloom.relay.expr import Constant
from tenloom.relay.op.defining import from_topi
from tenloom.topi import generators

__all__ = ["multinomial", "normal", "threefry_generate", "threefry_key", "threefry_split", "uniform"]

multinomial = from_topi("random.multinomial", generators.multinomial)
normal = from_topi("random.normal", generators.normal)
threefry_generate = from_topi("random.threefry_generate", generators.random_bits)
threefry_split = from_topi("random.threefry_split", generators.split_key)
uniform = from_topi("random.uniform", generators.uniform)


def threefry_key(seed: int) -> Constant:
    """Return the key for a seed of up to 256 bits."""
    if not 0 <= (seed := operator.index(seed)) < 2**256:
        raise ArgumentError.here(f"the seed {seed} is not from 0 up to 2**256")
    rest = np.array([0, 0, 0, 0, 1 << 63, 0], "uint64")
    return Constant(np.concatenate([np.frombuffer(seed.to_bytes(32, "little"), "<u8"), rest]))
