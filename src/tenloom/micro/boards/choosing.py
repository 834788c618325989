"""Which board to use: one that is given, one by name, or the one that suits a target."""

from collections.abc import Callable
from typing import Any

from tenloom.base.errors import ArgumentError
from tenloom.micro.boards.board import Board
from tenloom.micro.boards.emulated import EmulatedBoard
from tenloom.micro.boards.host import HostBoard
from tenloom.target.machine import Machine

BOARDS: dict[str, Callable[[], Board]] = {
    "emulator": EmulatedBoard,
    "host": HostBoard,
    "sanitizers": lambda: HostBoard(sanitize=True),
}


def board_named(board: Any) -> Board:
    """Return a board, which may be given by its name."""
    if isinstance(board, str) and board in BOARDS:
        return BOARDS[board]()
    if not isinstance(board, Board):
        raise ArgumentError.here(f"there is no board {board!r:.80}", f"Give a Board, or one of: {', '.join(BOARDS)}.")
    return board


def board_for(board: Any, machine: Machine) -> Board | None:
    """Return the board that is given. With none, C for a Cortex-M gets the emulator, and other C the host."""
    if not machine.is_plain_c:
        if board is not None:
            raise ArgumentError.here("a board runs C, and the target is not C", 'Use "c", or one like "cortex-m4".')
        return None
    if board is None:
        board = "emulator" if machine.cpu.startswith("cortex-m") else "host"
    return board_named(board)
