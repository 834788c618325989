"""`tvm.tir.schedule.transform`."""

from tenloom.classic import absent
from tenloom.tir.schedule import tile_with_tensor_intrin

__all__ = ["tile_with_tensor_intrin"]


__getattr__ = absent.attributes(__name__)
