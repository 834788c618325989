"""`tvm.target`."""

from tenloom.classic import absent as _absent
from tenloom.classic.tvm.target import _members, codegen, tag, target
from tenloom.classic.tvm.target.tag import list_tags, register_tag
from tenloom.classic.tvm.target.target import *  # noqa: F403

__all__ = ["codegen", "list_tags", "register_tag", "tag", "target"]
__all__ += target.__all__
__getattr__ = _absent.attributes(__name__)

_members.install()
