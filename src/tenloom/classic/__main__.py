"""Runs a classic program: `python -m tenloom.classic script.py`, or `-m module`, or `-c code`."""

import linecache
import os
import runpy
import sys

_USAGE = "usage: python -m tenloom.classic (script.py | -m module | -c code) [arguments ...]"
_PYTEST_PLUGIN = "tenloom.classic.tvm.testing._hooks"


def main(arguments: list[str]) -> None:
    """Run a program as `python` itself would, with the alias on."""
    match arguments:
        case ["-m", module, *rest]:
            sys.argv = [module, *(["-p", _PYTEST_PLUGIN] if module == "pytest" else []), *rest]
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case ["-c", code, *rest]:
            sys.argv = ["-c", *rest]
            # Script is parsed from its source, so that must be kept.
            linecache.cache["<command>"] = len(code), None, code.splitlines(keepends=True), "<command>"
            exec(compile(code, "<command>", "exec"), {"__name__": "__main__"})
        case ["-h" | "--help"]:
            print(_USAGE)
        case [script, *_] if not script.startswith("-"):
            if not os.path.exists(script):
                sys.exit(f"error: there is no file {script}")
            sys.argv, sys.path[0] = arguments, os.path.dirname(os.path.abspath(script))
            runpy.run_path(script, run_name="__main__")
        case _:
            sys.exit(_USAGE)


if __name__ == "__main__":
    main(sys.argv[1:])
