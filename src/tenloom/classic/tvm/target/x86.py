"""`tvm.target.x86`."""

from tenloom.target.target import resolve

__all__ = ["get_simd_32bit_lanes"]


def get_simd_32bit_lanes() -> int:
    """Return how many float32 a vector of the enclosing target holds."""
    return resolve(None).host_machine.lanes("float32")
