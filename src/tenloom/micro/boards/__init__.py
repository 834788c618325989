"""Running generated C for real: on an emulated Cortex-M4, on this machine, or on a board of your own."""

from tenloom.micro.boards.board import Board
from tenloom.micro.boards.custom import CustomBoard
from tenloom.micro.boards.emulated import EmulatedBoard
from tenloom.micro.boards.errors import BoardError, BoardTimeout
from tenloom.micro.boards.host import HostBoard
from tenloom.micro.boards.session import LayerCount, Run, Session

__all__ = [
    "Board", "BoardError", "BoardTimeout", "CustomBoard", "EmulatedBoard", "HostBoard", "LayerCount", "Run", "Session",
]  # fmt: skip
