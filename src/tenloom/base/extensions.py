"""Whether users' own code has changed what models mean in this process."""

import sys
import threading

from tenloom.base.errors import is_users

_extended = threading.Event()


def note_registration() -> None:
    """Call this from a decorator that registers an operator or a converter."""
    if is_users(sys._getframe(2)):
        _extended.set()


def is_extended() -> bool:
    """Tell whether anything has been registered from outside this package."""
    return _extended.is_set()
