"""Loops written as script, a block schedule with a sampled tile, and its trace replayed from JSON."""

import json

import numpy as np

import tenloom
from tenloom import tir
from tenloom.script import tir as T


@T.prim_func
def product(A: T.Buffer((60, 40), "float32"), B: T.Buffer((40, 48), "float32"), C: T.Buffer((60, 48), "float32")):
    for i, j, k in T.grid(60, 48, 40):
        with T.block("C"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, k])
            with T.init():
                C[vi, vj] = T.float32(0)
            C[vi, vj] = C[vi, vj] + A[vi, vk] * B[vk, vj]


schedule = tir.Schedule(product, seed=1)
i, j, k = schedule.get_loops("C")
outer, inner = schedule.split(j, schedule.sample_perfect_tile(j, 2))
schedule.reorder(outer, k, inner)
schedule.vectorize(inner)
schedule.parallel(i)
print(schedule.trace)

stored = json.dumps(schedule.trace.as_json())
replayed = tir.Schedule(product)
tir.schedule.Trace.apply_json_to_schedule(json.loads(stored), replayed)
print(replayed.mod.script())

random = np.random.default_rng(0)
a, b, c = (random.random(shape, "float32") for shape in [(60, 40), (40, 48), (60, 48)])
tenloom.build(replayed.mod)(a, b, c)
np.testing.assert_allclose(c, a @ b, rtol=1e-5)
