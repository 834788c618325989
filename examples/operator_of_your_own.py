"""A new graph operator in a few lines of `te`. It is scheduled and fused like any other."""

import numpy as np

from tenloom import relay, te


@relay.operator("my.min_plus")
def min_plus(first, second):
    k = te.reduce_axis((0, first.shape[1]), "k")
    return te.compute((first.shape[0], second.shape[1]), lambda i, j: te.min(first[i, k] + second[k, j], axis=k))


# Each squaring doubles the number of roads that a route may take.
roads = routes = relay.var("roads", shape=(50, 50))
for _ in range(6):
    routes = min_plus(routes, routes)
model = relay.build(relay.Function([roads], routes))

lengths = np.random.default_rng(0).integers(1, 100, (50, 50)).astype("float32") * (1 - np.eye(50, dtype="float32"))
[shortest] = model.run({"roads": lengths})
for town in range(50):
    lengths = np.minimum(lengths, lengths[:, town, None] + lengths[town])
np.testing.assert_array_equal(shortest, lengths)
print(f"No two towns are more than {shortest.max():.0f} apart.")
