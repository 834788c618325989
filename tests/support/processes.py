"""Runs Python in a process of its own, for what is decided once a process or might kill it."""

import os
import subprocess
import sys
import textwrap


def run_python(source, *arguments, **environment):
    """Runs `source` with extra environment variables and returns what it prints. It must succeed."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(source), *map(str, arguments)],
        env={**os.environ, **{name: str(value) for name, value in environment.items()}},
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert done.returncode == 0, f"exit status {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done.stdout
