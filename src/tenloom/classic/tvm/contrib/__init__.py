"""`tvm.contrib`. Each submodule is imported on first use."""

from tenloom.classic import absent as _absent

__getattr__ = _absent.attributes(__name__)
