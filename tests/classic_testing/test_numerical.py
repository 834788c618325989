"""The checks of gradients and of index expressions."""

import numpy as np
import pytest

from tenloom import te
from tenloom.classic.tvm import testing


def test_a_wrong_gradient_is_found():
    x = np.linspace(-2, 2, 6).reshape(2, 3)
    testing.check_numerical_grads(lambda x: np.sin(x).sum(), {"x": x}, {"x": np.cos(x)})
    with pytest.raises(AssertionError, match="from its finite differences"):
        testing.check_numerical_grads(lambda x: np.sin(x).sum(), [x], [-np.cos(x)])


def test_expressions_are_compared_by_value():
    n = te.var("n")
    testing.assert_prim_expr_equal(2 * (n + 1), n + 2 + n)
    with pytest.raises(ValueError, match="are not equal"):
        testing.assert_prim_expr_equal(n, n + 1)
