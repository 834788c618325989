"""Links an exported kernel into a C program and runs it, natively or under an emulator."""

import subprocess
from pathlib import Path

import numpy as np

from support.needs import needs_program


def c_program(module, folder, compiler="gcc", emulator=()):
    """Returns a function that takes the arrays of the module's `kernel`, and returns the last afterwards."""
    module.export_library(folder / "kernel.o")
    sources = [Path(__file__).with_name("caller.c"), folder / "kernel.o"]
    flags = ["-Wl,--fatal-warnings", "-lm", *(["-static"] if emulator else [])]
    subprocess.run([needs_program(compiler), *sources, "-o", folder / "caller", *flags], check=True)

    def call(*arrays):
        described = [("iuf".index(each.dtype.kind), 8 * each.itemsize, each.ndim, *each.shape) for each in arrays]
        shapes = [str(number) for numbers in described for number in numbers]
        data = b"".join(array.tobytes() for array in arrays)
        done = subprocess.run([*emulator, folder / "caller", *shapes], input=data, stdout=subprocess.PIPE, check=True)
        return np.frombuffer(done.stdout[-arrays[-1].nbytes :], arrays[-1].dtype).reshape(arrays[-1].shape)

    return call
