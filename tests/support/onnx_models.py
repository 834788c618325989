"""Small ONNX models, written in ONNX's own text syntax, and ONNX Runtime's opinion of them."""

import numpy as np
import onnx

import tenloom
from support.needs import needs_package

_DOMAINS = {"com.microsoft": 1, "ai.onnx.ml": 5}


def parsed(text, opset=21, **weights):
    """A model from the text of its graph and functions. The domain `mine` is for a test's own operators."""
    others = "".join(f', "{name}" : {version}' for name, version in _DOMAINS.items() if f"{name}." in text)
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}, "mine" : 1{others}]>\n{text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    return model


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype("float32")


def expected(model, inputs):
    runtime = needs_package("onnxruntime")
    options = runtime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    return runtime.InferenceSession(model.SerializeToString(), options).run(None, inputs)


def assert_agrees(model, *each_inputs, **options):
    """Compile once, and compare with ONNX Runtime on each set of inputs. Returns the compiled model."""
    return _compared(tenloom.compile(model, **options), model, each_inputs)


def assert_saved_agrees(model, folder, *each_inputs, **options):
    """The same for a build that was saved and loaded, and so cannot compile another."""
    tenloom.compile(model, **options).save(folder / "net.tlm")
    return _compared(tenloom.load(folder / "net.tlm"), model, each_inputs)


def _compared(compiled, model, each_inputs):
    for inputs in each_inputs:
        for ours, theirs in zip(compiled.run(inputs), expected(model, inputs), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=2e-5, strict=True)
    return compiled


def is_one_build(compiled):
    return type(compiled) is tenloom.Model
