"""A small int8 network as C for a Cortex-M4: its sources, its RAM and flash, and a budget that it does not fit."""

import tempfile

import numpy as np

from tenloom import relay
from tenloom.micro import BudgetError
from tenloom.relay import qnn

rng = np.random.default_rng(0)
image = relay.var("image", shape=(1, 16, 16, 3), dtype="int8")
x = qnn.Quantized(image, 0.02, -5)
for inputs, filters, stride in (3, 8, 1), (8, 16, 2), (16, 4, 2):
    weights = qnn.Quantized(relay.const(rng.integers(-127, 128, (filters, 3, 3, inputs), "int8")), 0.002)
    sums = qnn.conv(x, weights, strides=stride, padding=1, data_layout="NHWC", kernel_layout="OHWI")
    x = qnn.requantize(sums, qnn.Encoding(0.03, 4, "int8"), "double")
model = relay.build(relay.Function([image], x.values), "cortex-m4")

print(model.report)
with tempfile.TemporaryDirectory() as folder:
    print(*(path.name for path in model.within(ram=8 * 1024).export(folder, "tiny")))
try:
    model.within(ram=2 * 1024)
except BudgetError as error:
    print(error)
