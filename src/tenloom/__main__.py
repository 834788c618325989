"""`python -m tenloom` is the `tenloom` command."""

from tenloom.cli.main import app

app(prog_name="tenloom")
