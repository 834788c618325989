"""C programs that use exported models."""

import subprocess
from pathlib import Path

from support import needs_program

STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]
RUNNER = Path(__file__).parents[1] / "models" / "run_model.c"


def link(folder, source, *libraries, compiler="gcc"):
    program = folder / "program"
    command = [needs_program(compiler), *STRICT, source, f"-I{folder}", *(folder / each for each in libraries)]
    subprocess.run([*command, "-pthread", "-o", program], check=True)
    return program


def c_runner(model, folder, compiler="gcc", emulator=()):
    """Returns a function that runs `run_model.c` on some arrays, with an empty environment."""
    model.export_library(folder / "net.so", cc=needs_program(compiler), options=[*STRICT[:3], "-Wl,-z,defs"])
    program = link(folder, RUNNER, "net.so", compiler=compiler)

    def run(*arrays, emulator=emulator):
        shapes = [str(number) for array in arrays for number in (array.ndim, *array.shape)]
        data = b"".join(array.tobytes() for array in arrays)
        return subprocess.run([*emulator, program, *shapes], input=data, capture_output=True, env={}, timeout=120)

    return run


def assert_wrote(done, arrays):
    assert (done.returncode, done.stderr) == (0, b"")
    assert done.stdout == b"".join((array + 0).tobytes() for array in arrays)
