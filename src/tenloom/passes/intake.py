"""What every function goes through before lowering begins."""

from tenloom.analysis.verify import verify
from tenloom.ir.stmt import PrimFunc


def admit(function: PrimFunc) -> PrimFunc:
    """Refuse a function that is wrong, and return it in the form that the passes expect."""
    verify(function)
    return function
