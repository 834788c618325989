"""An int8 convolution on the simulated VTA accelerator: its instructions, its cycles, and the same on a slower bus."""

import tenloom
from tenloom import te, topi, vta

image, filters = te.placeholder((1, 64, 14, 14), "int8", "image"), te.placeholder((64, 64, 3, 3), "int8", "filters")
sums = topi.nn.conv2d(image, filters, strides=1, padding=1, dilation=1, out_dtype="int32")
result = topi.cast(topi.clip(topi.right_shift(sums, 10), 0, 127), "int8")

for log_bus_width in (6, 3):
    with vta.Environment(TARGET="tsim", LOG_BUS_WIDTH=log_bus_width) as env:
        convolution = tenloom.kernel([image, filters, result], env.target)
        tenloom.check(convolution)
    [program] = vta.programs(convolution)
    timeline = vta.simulator.timeline(program)
    multiplying = sum(each.end - each.start for each in timeline.units["compute"] if each.kind == "gemm")
    print(f"{env.BUS_WIDTH}-bit bus: {timeline.cycles:,} cycles, {multiplying / timeline.cycles:.0%} of them in GEMM")

print("The stream ends:", *str(program).splitlines()[-6:], sep="\n  ")
