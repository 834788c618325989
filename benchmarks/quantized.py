"""int8 models, quantized by ONNX Runtime's tool, beside our float32 and its int8. Needs the `networks` extra.

    python benchmarks/quantized.py [NETWORK.FORM]...

A form is a key of `FORMS`, as in `resnet50.qdq`.
"""

import functools
import logging
import statistics
import sys

import numpy as np
from networks import FOLDER, example_inputs, network_path
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

import tenloom
from tenloom.api.references import onnx_runtime_session
from tenloom.cli.measure import take_turns
from tenloom.target.machine import thread_count

FORMS = {
    "qdq": {"quant_format": QuantFormat.QDQ, "activation_type": QuantType.QUInt8, "per_channel": True},
    "qlinear": {"quant_format": QuantFormat.QOperator, "activation_type": QuantType.QUInt8, "per_channel": True},
    "default": {},  # QDQ, with int8 activations and one scale for each tensor.
    "dynamic": None,
}
STANDARD = (
    *(f"{name}.{form}" for name in ("resnet50", "mobilenet_v2") for form in ("qdq", "qlinear", "default")),
    "efficientnet_b0.qdq",
    "minilm.dynamic",
)
_TURNS = 7


class _Examples(quantization.CalibrationDataReader):
    def __init__(self, name):
        self._batches = (example_inputs(name, length) for length in (32, 64, 96, 128))

    def get_next(self):
        return next(self._batches, None)


def quantized_path(name, form):
    """Return a quantized network's file, making it on first use."""
    path = FOLDER / f"{name}.{form}.onnx"
    if not path.exists():
        logging.disable(logging.WARNING)
        scratch = path.with_suffix(".part")
        quantization.quant_pre_process(network_path(name), scratch, skip_symbolic_shape=True)
        if FORMS[form] is None:
            quantization.quantize_dynamic(scratch, scratch)
        else:
            quantization.quantize_static(scratch, scratch, _Examples(name), **FORMS[form])
        scratch.replace(path)
    return path


def _compare(name, form):
    inputs, path = example_inputs(name), quantized_path(name, form)
    shapes = {key: value.shape for key, value in inputs.items()}
    ours, in_floats = tenloom.compile(path, shapes), tenloom.compile(network_path(name), shapes)
    peer = onnx_runtime_session(path, optimize=True, threads=thread_count())
    calls = [functools.partial(ours.run, inputs), functools.partial(in_floats.run, inputs)]
    calls.append(functools.partial(peer.run, None, inputs))
    result, exact, theirs = (call()[0] for call in calls)
    times = [statistics.median(each) * 1e3 for each in take_turns(calls, thread_count(), _TURNS)]
    errors = [np.linalg.norm(each - exact) / np.linalg.norm(exact) for each in (result, theirs)]
    print(
        f"{name + '.' + form:22}",
        "int8 {:6.2f} ms, float32 {:6.2f} ms, ONNX Runtime's int8 {:6.2f} ms;".format(*times),
        "from float32's result: ours {:.3f}, its {:.3f}".format(*errors),
    )


if __name__ == "__main__":
    for each in sys.argv[1:] or STANDARD:
        _compare(*each.split("."))
