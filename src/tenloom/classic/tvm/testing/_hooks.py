"""The pytest plugin. It lives apart from `plugin.py`, so that it loads once however often and by whatever name.

PYTEST_DONT_REWRITE
"""

from typing import Any

import pytest

from tenloom.classic.tvm import runtime
from tenloom.classic.tvm.testing._features import target_marks
from tenloom.classic.tvm.testing.utils import DEVICE_KINDS, chosen_targets, kind_of

_FOREIGN_KINDS = ("nvptx", "hexagon", "webgpu")


def pytest_configure(config: pytest.Config) -> None:
    """Register the marks."""
    for mark in ("gpu: uses a GPU", "slow: takes long"):
        config.addinivalue_line("markers", mark)


@pytest.fixture
def dev(target: Any) -> Any:
    """The device of the test's target."""
    return runtime.device(kind_of(target))


def _gives_target(mark: pytest.Mark) -> bool:
    names = mark.args[0] if mark.args else mark.kwargs["argnames"]
    return "target" in ([name.strip() for name in names.split(",")] if isinstance(names, str) else names)


def _noted(test: Any, attribute: str, target: Any) -> bool:
    return not {kind_of(target), str(target)}.isdisjoint(getattr(test, attribute, ()))


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """Run a test that takes a `target` once for each, unless something else gives it one."""
    if "target" not in metafunc.fixturenames or metafunc._arg2fixturedefs.get("target"):
        return
    if not any(map(_gives_target, metafunc.definition.iter_markers("parametrize"))):
        targets = [each for each in chosen_targets() if not _noted(metafunc.function, "excluded_targets", each)]
        cases = [pytest.param(each, id=each, marks=target_marks(each)) for each in targets]
        metafunc.parametrize("target", cases, scope="session")


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """Skip the cases whose device is missing, and mark those that are known to fail."""
    for item in items:
        case, test = getattr(item, "callspec", None), getattr(item, "function", None)
        if case is None:
            continue
        for attribute, mark in (("skipped_cases", pytest.mark.skip), ("failing_cases", pytest.mark.xfail)):
            if case.id in getattr(test, attribute, ()):
                item.add_marker(mark(reason=getattr(test, attribute)[case.id]))
        target = case.params.get("target")
        if target is None or (isinstance(target, dict) and "kind" not in target):
            continue
        if kind_of(target) in (*DEVICE_KINDS, *_FOREIGN_KINDS):
            for each in target_marks(target):
                item.add_marker(each)
        if _noted(test, "excluded_targets", target):
            item.add_marker(pytest.mark.skip(reason=f"{kind_of(target)} is excluded"))
        if _noted(test, "failing_targets", target):
            item.add_marker(pytest.mark.xfail(reason=f"known to fail on {kind_of(target)}"))
