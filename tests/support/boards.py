"""Boards whose tools are installed, and C of the tests' own for them to run."""

import os
from pathlib import Path

from support.needs import needs_program
from tenloom.micro.boards import EmulatedBoard, HostBoard
from tenloom.runtime.c.sources import LayerCost, Port, Sources


def emulated(**options):
    needs_program("arm-none-eabi-gcc")
    needs_program("qemu-system-arm")
    return EmulatedBoard(**options)


def host(**options):
    needs_program("cc")
    return HostBoard(**options)


def by_hand(body, *, size=7, layers=0, cpu="", faults=(), before=""):
    """Sources whose function has `const int32_t *x` and `int32_t *y` of some size, and a scalar `n`."""
    declaration = "int32_t probe_run(const int32_t *x, uint32_t n, int32_t *y)"
    files = {
        "probe.h": f"#include <stdint.h>\n{declaration};\n",
        "probe.c": f'#include "probe.h"\n{before}\n{declaration} {{\n{body}\nreturn 0;\n}}\n',
    }
    ports = Port("x", "int32", (size,), False), Port("n", "uint32", None, False), Port("y", "int32", (size,), True)
    costs = tuple(LayerCost(f"layer{number}", "", 1, 0, 0, 0) for number in range(layers))
    return Sources("probe", cpu, files, ports, costs, 0, 0, faults)


def processes_in(folder):
    """The ids of the live processes that work in a folder, as all of a board's do."""
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            if os.readlink(entry / "cwd").startswith(str(folder)):
                found.append(int(entry.name))
        except OSError:
            continue
    return found
