"""Compares pretrained networks with ONNX Runtime, each compiled once. Needs the `networks` extra, and downloads them.

python benchmarks/real_weights.py [NAME...]
"""

import sys

from networks import example_inputs, network_path

import tenloom

TOLERANCE = 1e-4
# The numbers of tokens that each is tried at. An image has none.
LENGTHS = {"microsoft-resnet50": [0], "minilm": [7, 128, 384], "distilgpt2": [7, 128, 384]}


def main(names):
    for name in names:
        model = tenloom.compile(network_path(name))
        assert type(model) is tenloom.Model, f"{name} needs more than one build: {model}"
        for length in LENGTHS.get(name, [0]):
            report = tenloom.check(model, example_inputs(name, length), against="onnxruntime", tolerance=TOLERANCE)
            print(
                name,
                next(iter(report.shapes.values())),
                f"differs by {max(report.errors):.1e} in relative norm",
                flush=True,
            )


if __name__ == "__main__":
    main(sys.argv[1:] or LENGTHS)
