"""`tvm.target.tag`."""

from collections.abc import Mapping
from typing import Any

from tenloom.base.errors import TargetError
from tenloom.target import Target
from tenloom.target.tags import HOSTS, TAGS

__all__ = ["list_tags", "register_tag"]


def list_tags() -> dict[str, Target]:
    """Return the target of every tag."""
    return {name: Target(name) for name in TAGS}


def register_tag(name: str, config: Mapping[str, Any], override: bool = False) -> Target:
    """Give a target a name, and return it."""
    if name in TAGS and not override:
        raise TargetError.here(f"the tag {name} is registered already", "Pass override=True.")
    target = Target(config)
    TAGS[name], HOSTS[name] = str(target), target.host
    return Target(name)
