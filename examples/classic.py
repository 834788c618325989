"""A program for classic TVM. Without the first import, run it as `python -m tenloom.classic classic.py`."""

import tenloom.classic  # noqa: F401  # isort: skip

import numpy as np
import tvm
import tvm.testing
from tvm import te

n = te.var("n")
A, B = te.placeholder((n,), name="A"), te.placeholder((n,), name="B")
C = te.compute(A.shape, lambda i: A[i] + B[i], name="C")
s = te.create_schedule(C.op)
outer, inner = s[C].split(C.op.axis[0], factor=8)
s[C].parallel(outer)
s[C].vectorize(inner)
print(tvm.lower(s, [A, B, C], simple_mode=True))

add = tvm.build(s, [A, B, C], tvm.target.Target("llvm"), name="add")
device = tvm.cpu(0)
a, b, c = (tvm.nd.array(np.random.default_rng(seed).random(1001, "float32"), device) for seed in range(3))
add(a, b, c)
tvm.testing.assert_allclose(c.numpy(), a.numpy() + b.numpy())
