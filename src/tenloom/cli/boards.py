"""What `--board` means to the commands that take it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import tenloom
from tenloom.base.errors import ArgumentError
from tenloom.base.files import extension
from tenloom.cli.scripts import from_script

if TYPE_CHECKING:
    from tenloom.micro.boards import Board, Run


def board_and_target(
    name: str | None, target: str | None, threads: int | None = None
) -> tuple[Board | None, str | None]:
    """Return the board that `--board` and `--target` ask for, if any, and the target to compile for."""
    given: Any = name
    if name is not None:
        path, _, defined = name.rpartition(":")
        if extension(name) == ".py":
            raise ArgumentError(f"say which board in the file, as in {name}:my_board")
        if extension(path) == ".py":
            given = from_script(path, defined)
            if target is None:
                raise ArgumentError("a board of your own needs --target, such as cortex-m4")
        target = target or ("cortex-m4" if name == "emulator" else "c")
    if target is None or (name is None and tenloom.Target(target).kind.name != "c"):
        return None, target
    if threads:
        raise ArgumentError("C runs on one core. Leave --threads out.")
    from tenloom.micro.boards.choosing import board_for  # Slow to import.

    return board_for(given, tenloom.Target(target).machine), target


def cost_text(board: Board, run: Run) -> str:
    """Describe what a run took."""
    stack = f", and {run.stack_bytes:,} bytes of stack" if run.stack_bytes else ""
    return f"{run.count:,} {run.unit} on {board.name}{stack}"


def cost_as_json(board: Board, run: Run) -> dict[str, Any]:
    """Describe what a run took, for `--json`."""
    return {"board": board.name, "unit": run.unit, "count": run.count, "stack_bytes": run.stack_bytes}
