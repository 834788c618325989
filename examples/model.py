"""An ONNX network: compiled once for every batch size, checked, profiled, saved and loaded."""

import numpy as np
import onnx

import tenloom

network = onnx.parser.parse_model("""
    <ir_version: 8, opset_import: ["" : 17]>
    net (float[batch, 3, 32, 32] image) => (float[batch, 10] classes) {
        edges = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(image, filters)
        features = Relu(edges)
        pooled = ReduceMean<axes = [2, 3], keepdims = 0>(features)
        scores = MatMul(pooled, weights)
        classes = Softmax(scores)
    }
""")
random = np.random.default_rng(0)
for name, shape in {"filters": (32, 3, 3, 3), "weights": (32, 10)}.items():
    network.graph.initializer.append(onnx.numpy_helper.from_array(random.standard_normal(shape, "float32") / 8, name))
onnx.save(network, "net.onnx")

model = tenloom.compile("net.onnx")
report = tenloom.check(model)
print(f"{model} differs from {report.reference} by {report.errors[0]:.0e}")

inputs = {"image": random.standard_normal((5, 3, 32, 32), "float32")}
for layer in model.profile(inputs):
    print(f"{layer.seconds * 1e6:6.1f} us  {', '.join(layer.operators)}")

model.save("net.tlm")
[classes] = tenloom.load("net.tlm").run(inputs)
np.testing.assert_array_equal(classes, model.run(inputs)[0])
