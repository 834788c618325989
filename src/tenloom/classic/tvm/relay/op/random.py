"""`tvm.relay.op.random`, also `tvm.relay.random`. Each operator also returns the key to use next."""

import numpy as np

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
    """Return the key for a seed that is not negative."""
    return Constant(np.frombuffer(seed.to_bytes(8 * generators.KEY_WORDS, "little"), "uint64"))
