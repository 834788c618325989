"""`vta.testing.simulator`."""

from tenloom.vta.simulator import clear_stats, stats

__all__ = ["clear_stats", "enabled", "stats"]


def enabled() -> bool:
    """Tell whether there is a simulator. It is always there."""
    return True
