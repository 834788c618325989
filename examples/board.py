"""An int8 convolution on an emulated Cortex-M4: its results, and its instructions with and without a schedule.

It needs: apt-get install qemu-system-arm gcc-arm-none-eabi libnewlib-arm-none-eabi
"""

import numpy as np

import tenloom
from tenloom import te, topi
from tenloom.micro.boards import EmulatedBoard

image, filters = te.placeholder((1, 12, 12, 16), "int8", "image"), te.placeholder((3, 3, 16, 8), "int8", "filters")
sums = topi.nn.conv2d_nhwc(image, filters, stride=1, padding=1, dilation=1, out_dtype="int32")

plain = tenloom.build(te.create_schedule(sums.op), [image, filters, sums], "cortex-m4")
scheduled = tenloom.kernel([image, filters, sums], "cortex-m4")

rng, board = np.random.default_rng(0), EmulatedBoard()
inputs = [rng.integers(-128, 128, shape, "int8") for shape in ((1, 12, 12, 16), (3, 3, 16, 8))]
before, after = board.run(plain, inputs), board.run(scheduled, inputs)

assert np.array_equal(before.outputs[0], after.outputs[0])
print(f"{before.count:,} instructions as plain loops, and {after.count:,} with the automatic schedule")
