"""Quantize a convolution to int8, run it in integers, and see how close it stays to the float one."""

import numpy as np

import tenloom
from tenloom import relay
from tenloom.relay import qnn

rng = np.random.default_rng(0)
image = rng.uniform(0, 1, (1, 8, 32, 32)).astype("float32")
weights = rng.normal(0, 0.1, (16, 8, 3, 3)).astype("float32")

x = relay.var("x", shape=image.shape)
(exact,) = tenloom.compile(relay.nn.relu(relay.nn.conv2d(x, weights, padding=1))).run({"x": image})

# Per-channel scales. The result's zero point is its minimum, so saturating is the ReLU.
scales = np.abs(weights).max(axis=(1, 2, 3)) / 127
filters = qnn.Quantized(np.round(weights / scales[:, None, None, None]).astype("int8"), scales, axis=0)
result = qnn.Encoding(exact.max() / 255, -128)

sums = qnn.conv(qnn.quantize(x, qnn.Encoding(1 / 255, -128), "even"), filters, padding=1)
model = tenloom.compile(qnn.dequantize(qnn.requantize(sums, result, rounding="double")))
(close,) = model.run({"x": image})

worst = np.abs(close - exact).max() / result.scale
print(f"The int8 layer is within {worst:.1f} steps of the float one, out of 255.")
assert worst < 3
