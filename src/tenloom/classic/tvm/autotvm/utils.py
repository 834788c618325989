"""`tvm.autotvm.utils`."""

from tenloom.classic.tuning.logs import require_among
from tenloom.classic.tvm.topi.utils import get_const_int, get_const_tuple

__all__ = ["format_si_prefix", "get_const_int", "get_const_tuple"]

_PREFIXES = "yzafpn\xb5m kMGTPEZY"


def format_si_prefix(x: float, si_prefix: str) -> float:
    """Return a number in the units of a prefix such as `G`."""
    require_among("si_prefix", si_prefix or " ", _PREFIXES)
    return float(x) / 1000.0 ** (_PREFIXES.index(si_prefix or " ") - _PREFIXES.index(" "))
