"""A kernel of your own, with no schedule: squared distances between two sets of points, for any number of points."""

import numpy as np

import tenloom
from tenloom import te

points = te.placeholder((te.size_var("n"), 96), name="points")
centres = te.placeholder((96, 200), name="centres")
k = te.reduce_axis((0, 96), "k")


def distance(i, j):
    difference = points[i, k] - centres[k, j]
    return te.sum(difference * difference, axis=k)


distances = te.compute((points.shape[0], 200), distance, name="distances")
kernel = tenloom.kernel([points, centres, distances])
tenloom.check(kernel)

random = np.random.default_rng(0)
x, c = random.standard_normal((1001, 96), "float32"), random.standard_normal((96, 200), "float32")
result = np.empty((1001, 200), "float32")
kernel(x, c, result)
np.testing.assert_allclose(result, np.square(x[:, :, None] - c).sum(1), rtol=1e-5)

timing = kernel.time_evaluator(kernel.entry_name, tenloom.cpu())(x, c, result)
print(f"{timing.median * 1e6:.0f} us, with this schedule:")
print(tenloom.auto_schedule([points, centres, distances]).trace.as_python())
