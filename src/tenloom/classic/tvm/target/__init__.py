"""`tvm.target`."""

from tenloom.classic import absent as _absent
from tenloom.classic import paths as _paths
from tenloom.classic.tvm.target import _generic, _members, codegen, tag, target
from tenloom.classic.tvm.target._generic import *  # noqa: F403
from tenloom.classic.tvm.target.tag import list_tags, register_tag
from tenloom.classic.tvm.target.target import *  # noqa: F403

__all__ = ["codegen", "list_tags", "register_tag", "tag", "target"]
__all__ += target.__all__
__all__ += _generic.__all__
__getattr__ = _absent.attributes(__name__)

_members.install()
_paths.add_submodule(__name__, "generic_func", _generic)
