"""`tvm.script.tir`."""

from tenloom.classic import absent
from tenloom.classic.tvm.script._forms import FORMS
from tenloom.script import tir as _tir
from tenloom.script.tir import *  # noqa: F403

globals().update(FORMS)

__all__: list[str] = []
__all__ += sorted({*_tir.__all__, *FORMS})

__getattr__ = absent.attributes(__name__)
