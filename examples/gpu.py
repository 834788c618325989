"""A matmul with a ReLU, scheduled for a GPU: run on whatever device is here, and compiled for Hopper.

It needs: pip install "tenloom[cuda,opencl]", and a GPU or else apt-get install pocl-opencl-icd
"""

import numpy as np

import tenloom
from tenloom import nd, te, topi

A, B = te.placeholder((100, 64), name="A"), te.placeholder((64, 48), name="B")
C = topi.nn.relu(topi.nn.matmul(A, B))

kind = "cuda" if tenloom.device("cuda").exist else "opencl"
f, device = tenloom.kernel([A, B, C], kind), tenloom.device(kind)

rng = np.random.default_rng(0)
a, b = rng.standard_normal((100, 64), "float32"), rng.standard_normal((64, 48), "float32")
c = nd.empty((100, 48), "float32", device)
f(nd.array(a, device), nd.array(b, device), c)
np.testing.assert_allclose(c.numpy(), np.maximum(a @ b, 0), atol=1e-4)
print(f"right on {device.device_name}")

source = tenloom.kernel([A, B, C], "cuda -arch=sm_90").imported_modules[0].get_source()
print(f"{len(source.splitlines())} lines of CUDA, which NVRTC has compiled")
