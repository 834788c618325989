"""The operators behind selections whose size depends on data, and random numbers. Importers put them together."""

from tenloom.relay.op.defining import from_topi
from tenloom.topi import random, selection

argwhere = from_topi("argwhere", selection.argwhere)
lexsort = from_topi("lexsort", selection.lexsort)
suppress_overlaps = from_topi("suppress_overlaps", selection.suppress_overlaps)
decay_overlaps = from_topi("decay_overlaps", selection.decay_overlaps)
kept_rows = from_topi("kept_rows", selection.kept_rows)
random_uniform = from_topi("random_uniform", random.random_uniform)
random_normal = from_topi("random_normal", random.random_normal)
