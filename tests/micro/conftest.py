"""What the tests of C share."""

import pytest
from support.needs import needs_program


@pytest.fixture
def strict_compiler(monkeypatch):
    """Makes any warning in the C that this process compiles an error."""
    monkeypatch.setenv("CC", f"{needs_program('cc')} -Wall -Wextra -Werror -pedantic")
