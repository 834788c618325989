"""The tags that say what kind of stage an operation is."""

from tenloom.topi.stages import BROADCAST, COMM_REDUCE, COMM_REDUCE_IDX, ELEMWISE, INJECTIVE

__all__ = ["BROADCAST", "COMM_REDUCE", "COMM_REDUCE_IDX", "ELEMWISE", "INJECTIVE", "is_broadcast", "is_injective"]


def is_broadcast(tag: str) -> bool:
    """Tell whether each element comes from those at its own position, with broadcasting."""
    return tag.startswith((ELEMWISE, BROADCAST))


def is_injective(tag: str) -> bool:
    """Tell whether each element comes from a few others, with no reduction."""
    return is_broadcast(tag) or tag.startswith(INJECTIVE)
