"""`tvm.testing.plugin`: gives pytest's tests a `target` and a `dev`.

PYTEST_DONT_REWRITE
"""

pytest_plugins = ["tenloom.classic.tvm.testing._hooks"]
