"""What can go wrong between Python and a board."""

from tenloom.base.errors import TenloomError


class BoardError(TenloomError):
    """Firmware could not be built, flashed or reached, or it faulted."""


class BoardTimeout(BoardError, TimeoutError):
    """A board, or one of its tools, did not answer in time."""
