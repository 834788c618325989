"""A program that runs the model in a folder with LiteRT's reference kernels. It does not import Tenloom."""

import os
import sys
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType


def run(folder: Path, runs: int, cleared: list[int]) -> None:
    """Read `model.tflite` and `inputs.npz`, and write the outputs of the last run to `outputs.npz`.

    The tensors `cleared` start as zeros, since LiteRT writes only a part of them.
    """
    interpreter = Interpreter(
        model_content=(folder / "model.tflite").read_bytes(),
        experimental_op_resolver_type=OpResolverType.BUILTIN_REF,
        experimental_preserve_all_tensors=bool(cleared),
    )
    with np.load(folder / "inputs.npz") as given:
        inputs = [(each["index"], x) for each, x in zip(interpreter.get_input_details(), given.values(), strict=True)]
    for number, array in inputs:
        interpreter.resize_tensor_input(number, np.array(array.shape, "int32"))
    interpreter.allocate_tensors()
    for _ in range(runs):
        for number, array in inputs:
            interpreter.set_tensor(number, array)
        for number in cleared:
            interpreter.tensor(number)().fill(0)
        interpreter.invoke()
    outputs = [  # An empty tensor cannot be fetched.
        interpreter.get_tensor(each["index"]) if all(each["shape"]) else np.empty(each["shape"], each["dtype"])
        for each in interpreter.get_output_details()
    ]
    np.savez(folder / "outputs.npz", *outputs)


def main(folder: Path, runs: int, *cleared: int) -> None:
    """Run once for each line of the standard input, and answer with a line."""
    answers = os.dup(sys.stdout.fileno())
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # LiteRT may print.
    for _ in sys.stdin:
        run(folder, runs, list(cleared))
        os.write(answers, b"\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
