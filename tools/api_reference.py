"""An MkDocs hook: a line `::: MODULE` becomes the signatures and docstrings of the names in that module's `__all__`.

It inspects the imported objects, because many operators are made by factories that static analysis cannot see into.
"""

import functools
import inspect
import pkgutil
import re
import textwrap


def _signature(name, value, *, is_method):
    """Return the call as a user writes it: no annotations, no `self` and no private parameters."""
    parameters = list(inspect.signature(value).parameters.values())[is_method:]
    shown = [each.replace(annotation=each.empty) for each in parameters if not each.name.startswith("_")]
    text = re.sub(r"<(?:function|class) '?([\w.<>]+?)'?(?: at 0x\w+)?>", r"\1", str(inspect.Signature(shown)))
    return textwrap.fill(name + text, 100, subsequent_indent="    ")


def _members(cls):
    """Return the public methods and properties that a class defines, or inherits from within the package."""
    owners = [each for each in reversed(cls.__mro__) if each.__module__.startswith("tenloom")]
    found = {name: value for owner in owners for name, value in vars(owner).items() if not name.startswith("_")}
    kinds = property | functools.cached_property | staticmethod | classmethod
    return {name: value for name, value in found.items() if inspect.isfunction(value) or isinstance(value, kinds)}


def _entry(path, value, level, *, is_method=False):
    name = path.rpartition(".")[2]
    yield f'{"#" * level} `{name}` {{ id="{path}" }}'
    has_constructor = inspect.isclass(value) and any(map(inspect.isfunction, (value.__init__, value.__new__)))
    if has_constructor or (callable(value) and not inspect.isclass(value)):
        yield f"```py\n{_signature(name, value, is_method=is_method)}\n```"
    # A constant would give the docstring of its type.
    is_documented = callable(value) or isinstance(value, property | functools.cached_property)
    yield (inspect.getdoc(value) or "") if is_documented else f"`{value!r}`"
    has_members = inspect.isclass(value) and not issubclass(value, Exception)
    for member, raw in _members(value).items() if has_members else ():
        yield from _entry(f"{path}.{member}", getattr(value, member), level + 1, is_method=inspect.isfunction(raw))


def _module(path):
    module = pkgutil.resolve_name(path)
    yield f'## `{path}` {{ id="{path}" }}'
    yield inspect.getdoc(module)
    for name in sorted(set(module.__all__), key=str.lower):
        if not inspect.ismodule(value := getattr(module, name)):
            yield from _entry(f"{path}.{name}", value, 3)


def on_page_markdown(markdown, **_):
    return re.sub(r"^::: (\S+)$", lambda line: "\n\n".join(_module(line[1])), markdown, flags=re.MULTILINE)
