"""A QDQ model, as quantizers write them: float operators between conversions, which are computed in integers."""

import numpy as np
import onnx

import tenloom

network = onnx.parser.parse_model("""
    <ir_version: 8, opset_import: ["" : 17]>
    net (uint8[1, 64, 28, 28] pixels) => (uint8[1, 64, 28, 28] result)
    <float scale = {0.05}, float weight_scale = {0.001}, uint8 zero = {100}> {
        image = DequantizeLinear(pixels, scale, zero)
        filters = DequantizeLinear(weights, weight_scale)
        edges = Conv<pads = [1, 1, 1, 1]>(image, filters)
        features = Relu(edges)
        result = QuantizeLinear(features, scale, zero)
    }
""")
random = np.random.default_rng(0)
weights = random.integers(-127, 128, (64, 64, 3, 3), "int8")
network.graph.initializer.append(onnx.numpy_helper.from_array(weights, "weights"))
inputs = {"pixels": random.integers(0, 256, (1, 64, 28, 28), "uint8")}

for disabled in ([], ["FakeQuantizationToInteger"]):
    with tenloom.PassContext(disabled_pass=disabled):
        model = tenloom.compile(network)
    tenloom.check(model, inputs)
    print("In floats:" if disabled else "In integers:")
    for layer in model.profile(inputs):
        print(f"{layer.seconds * 1e6:8.1f} us  {', '.join(layer.operators)}")
