"""A short search for a faster convolution. Each candidate's result is checked, and the records are used again."""

import tenloom
from tenloom import te, topi

image, filters = te.placeholder((1, 24, 20, 20), name="image"), te.placeholder((40, 24, 3, 3), name="filters")
features = topi.nn.relu(topi.nn.conv2d_nchw(image, filters, stride=1, padding=1, dilation=1))

print(tenloom.tune([image, filters, features], trials=6, records="tuning.jsonl"))

records = tenloom.Records("tuning.jsonl")
tenloom.check(tenloom.kernel([image, filters, features], records=records))
print(*records.used)
