"""Runs Tenloom from a checkout, in an environment of its own. It needs only Python.

python run.py test [pytest arguments]    the quick tests, on every core. `-m slow` runs the others
python run.py bench resnet18             or any other arguments of the `tenloom` command
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
OLDEST_PYTHON = (3, 11)


def prepare(extra):
    """Make the environment, and install the project with an extra unless that is up to date."""
    if not PYTHON.exists():
        print(f"Making an environment in {ENVIRONMENT}", file=sys.stderr)
        try:
            venv.create(ENVIRONMENT, clear=True, symlinks=sys.platform != "win32", with_pip=True)
        except (SystemExit, KeyboardInterrupt, subprocess.CalledProcessError):
            PYTHON.unlink(missing_ok=True)  # So that the next run starts again.
            sys.exit(
                "error: the environment was not made. On Debian and Ubuntu, Python needs the package python3-venv."
            )

    # An editable install points at this folder, so moving the checkout outdates it too.
    wanted = hashlib.sha256(bytes(ROOT) + (ROOT / "pyproject.toml").read_bytes()).hexdigest()
    stamp = ENVIRONMENT / f"installed-{extra}"
    if not stamp.exists() or stamp.read_text() != wanted:
        print(f"Installing tenloom[{extra}]", file=sys.stderr)
        install = [PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "-e", f".[{extra}]"]
        if subprocess.call(install, cwd=ROOT, stdout=sys.stderr):
            sys.exit("error: the installation failed. pip's reason is above.")
        stamp.write_text(wanted)


def main(arguments):
    """Return the exit status of the tests, or of the `tenloom` command."""
    if sys.version_info < OLDEST_PYTHON:
        sys.exit("error: Tenloom needs Python {}.{} or later.".format(*OLDEST_PYTHON))
    if arguments[:1] == ["test"]:
        prepare("test")
        environment = {**os.environ, "PYTHONUTF8": "1"}  # Tests read text with the default encoding.
        defaults = ["-n", "auto", "-ra", "-m", "not slow"]
        return subprocess.call([PYTHON, "-m", "pytest", *defaults, *arguments[1:]], cwd=ROOT, env=environment)
    prepare("bench")
    return subprocess.call([PYTHON, "-m", "tenloom", *(arguments or ["--help"])])


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
